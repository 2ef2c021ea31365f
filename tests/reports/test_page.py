"""The HTML report, as text and in a browser."""

import shutil
import sys
from html.parser import HTMLParser

import pytest

import meshdsl as md
from meshdsl.support.display import can_draw
from meshdsl.support.terminal import printable
from tests.harness import mesh_of
from tests.plans.generated import layers
from tests.reports.plans import MAKERS, ODD, example

OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


class Parsed(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.addresses, self.text = set(), [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.fixture
def no_matplotlib(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed")
    with playwright.sync_playwright() as driver:
        yield (launched := driver.chromium.launch(executable_path=chromium, args=OFFLINE))
        launched.close()


@pytest.mark.parametrize("name", MAKERS)
def test_without_the_extra_a_report_has_all_but_pictures(name, no_matplotlib):
    plan = example(name)
    page = Parsed(plan.to_html())
    assert page.tags.isdisjoint({"script", "img"}) and ".[notebook]" in page.text
    assert all(address.startswith(("#", "data:")) for address in page.addresses)
    assert all(printable(each["name"]) in page.text for each in plan.to_dict()["tensors"])
    assert all(each.algorithm in page.text for each in plan.communication)


def test_a_profile_must_be_one():
    with pytest.raises(md.Error, match="is no profile"):
        example("perceptron").to_html("report.html")


@pytest.mark.slow
def test_in_a_browser_names_are_text_and_nothing_is_fetched(browser, tmp_path):
    example("odd names").write_html(path := tmp_path / "report.html")
    page, requests, complaints = browser.new_page(), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.goto(path.as_uri())
    assert page.title() == page.inner_text("h1") == f"{printable(ODD)} on 2 ranks (x=2)"
    assert f"x{printable(ODD)}" in page.locator("#tensors td").all_inner_texts()
    assert not page.locator("script").count() and not complaints
    assert [each for each in requests if not each.startswith("data:")] == [path.as_uri()]
    widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
    assert len(widths) == 4 * can_draw() and all(widths)
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_in_a_browser_a_long_table_unfolds(browser, tmp_path, no_matplotlib):
    md.plan(md.Program.parse(layers(8, [8] * 21)), mesh_of(x=2)).write_html(path := tmp_path / "report.html")
    page = browser.new_page()
    page.goto(path.as_uri())
    assert page.locator("#kernels tbody tr:visible").count() == 20
    page.click("#kernels summary")
    assert page.locator("#kernels details tbody tr:visible").count() == 40
