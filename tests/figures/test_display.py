import base64
import pickle
import re
import runpy
import subprocess
import sys
from html.parser import HTMLParser
from xml.etree import ElementTree

import matplotlib as mpl
import pytest
from IPython.core.formatters import DisplayFormatter
from matplotlib.figure import Figure

import meshdsl as md
from meshdsl.report.figures.highlighting import Mlir
from meshdsl.report.figures.style import to_svg
from tests.figures.drawn import schedule, tagged, words
from tests.harness import ROOT, TIME_LIMIT

ODD = r"<b>$\frac$&"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(html)
        self.close()

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


def displayed(thing):
    return DisplayFormatter().format(thing)[0]


def pictured(plan):
    mesh = plan.mesh
    collective = mesh.collective("all_reduce", next(iter(mesh.axes)), 4096)
    parts = [plan.timeline, plan.memory, plan.links, plan.communication[0], plan.sharding("x")]
    return [mesh.topology, mesh, collective, *parts]


@pytest.mark.slow
def test_objects_display_as_pictures():
    plan = schedule("mlp")
    for thing in [*pictured(plan), plan.plot_links()]:
        png = displayed(thing)["image/png"]
        assert (png if isinstance(png, bytes) else base64.b64decode(png)).startswith(b"\x89PNG")
    page = Page(displayed(plan)["text/html"])
    assert "img" in page.tags and plan.explain() in page.text
    page = Page(displayed(plan.program)["text/html"])
    assert "img" in page.tags and plan.program.source.text in page.text


def test_a_program_with_open_shapes_displays_its_source():
    program = md.Program.load(ROOT / "schedules/mlp.mlir")
    assert Page(displayed(program)["text/html"]).text == program.source.text
    with pytest.raises(md.Error, match="specialize"):
        program.plot()


@pytest.mark.parametrize("body", ["() { return }", "(%a: f32) -> f32 { return %a : f32 }"])
def test_a_plan_with_nothing_to_do_displays(body):
    plan = md.plan(md.Program.parse(f"func.func @f{body}"), md.Topology.uniform(2).mesh(x=2))
    assert "img" in Page(plan._repr_html_()).tags & Page(plan.program._repr_html_()).tags


def test_pictures_go_into_the_callers_axes_and_leave_its_settings_alone():
    settings = dict(mpl.rcParams.copy())
    for thing in pictured(schedule("mlp")):
        figure = Figure()
        ax = figure.add_subplot()
        assert thing.plot(ax=ax) is figure
        assert figure.axes == [ax] and ax.get_title("left")
    assert dict(mpl.rcParams.copy()) == settings


def test_ir_is_a_string_that_displays_highlighted():
    plan = schedule("mlp")
    for text in (plan.payload_ir, plan.transform_ir, plan.spmd_ir, plan.lowering_ir):
        assert isinstance(text, str) and type(pickle.loads(pickle.dumps(text))) is str
        assert Page(displayed(text)["text/html"]).text.rstrip() == text.rstrip()
    html = Mlir("%a = arith.addf %b, %c : tensor<4xf32> // sum")._repr_html_()
    styles = {word: style for style, word in re.findall(r'<span style="(.*?)">(.*?)</span>', html)}
    assert len({styles[word] for word in ("%a", "arith.addf", "4xf32", "// sum")}) == 4


def test_long_ir_is_cut_short_in_the_display():
    shown = displayed(Mlir("// a long comment\n" * 20_000))
    assert all("160,000 more characters" in shown[kind] for kind in ("text/html", "text/plain"))


@pytest.mark.slow
def test_names_stay_text():
    text = (
        (ROOT / "schedules/mlp.mlir").read_text().replace("@mlp", r'@"<b>$\\frac$&\07"').replace("%h", "%$h$")
    )
    program = md.Program.parse(text).specialize(*(md.spec((8, 8), "float32") for _ in range(3)))
    mesh = md.Topology.uniform(2).mesh(**{ODD: 2})
    plan = md.plan(program, mesh, mesh.shard("w1", None, ODD))
    for thing in (plan, program, Mlir(text)):
        page = Page(displayed(thing)["text/html"])
        assert "b" not in page.tags and "<b>$" in page.text
    for figure in (mesh.plot(), plan.plot(), plan.plot_tiles("w1"), program.plot()):
        with mpl.rc_context({"svg.fonttype": "none"}):
            svg = ElementTree.fromstring(to_svg(figure))
        assert any(ODD in (each.text or "") for each in svg.findall(".//{*}text"))
    assert "$h$" in words(figure, "name") and tagged(figure, "flow")


WITHOUT_THE_EXTRA = """
import runpy, sys
import meshdsl as md

plan = runpy.run_path("schedules/mlp.py")["plan"]
assert "matplotlib" not in sys.modules and "pygments" not in sys.modules
sys.modules["matplotlib"] = sys.modules["pygments"] = None
assert plan.mesh._repr_png_() is plan.mesh.topology._repr_png_() is plan.sharding("x")._repr_png_() is None
for thing, text in [(plan, "Exchanges"), (plan.program, "func.func"), (plan.payload_ir, "shard.grid")]:
    assert text in thing._repr_html_() and "<img" not in thing._repr_html_()
for method in (plan.plot, plan.plot_tiles, plan.plot_memory, plan.plot_links, plan.mesh.plot):
    try:
        method()
    except md.Error as error:
        print(error)
"""


@pytest.mark.slow
def test_without_the_extra_display_is_text_and_plots_name_the_remedy():
    done = subprocess.run(
        [sys.executable, "-c", WITHOUT_THE_EXTRA],
        cwd=ROOT,
        capture_output=True,
        text=True,
        timeout=TIME_LIMIT,
    )
    assert done.stdout.count('pip install ".[notebook]"') == 5, done.stderr


def test_the_readmes_picture_is_current():
    saved = (ROOT / "docs/mlp.svg").read_text(encoding="utf-8")
    fresh = runpy.run_path(str(ROOT / "docs/readme_picture.py"))["svg"]()
    old, new = (
        {each.text for each in ElementTree.fromstring(svg).findall(".//{*}text")} for svg in (saved, fresh)
    )
    assert old == new, "Run python docs/readme_picture.py"
    assert len(saved) < 100_000
    assert "(docs/mlp.svg)" in (ROOT / "README.md").read_text()
