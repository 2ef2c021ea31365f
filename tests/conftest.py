import pytest

import meshdsl as md
from tests.programs.refusals import Refusals


def pytest_addoption(parser):
    parser.addoption("--update-golden", action="store_true", help="rewrite the golden files")


@pytest.fixture
def golden(request):
    """Compares a text with the file of that name in `golden/`, beside the test."""

    def compare(name, text):
        path, text = request.path.with_name("golden") / name, text.rstrip("\n") + "\n"
        if request.config.getoption("--update-golden"):
            path.parent.mkdir(exist_ok=True)
            path.write_text(text)
        assert text == path.read_text(), "If the change is meant, run pytest with --update-golden."

    return compare


@pytest.fixture(scope="session", autouse=True)
def _environment(tmp_path_factory):
    """The tests, and the processes that they start, verify every IR and keep out of the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MESHDSL_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("MESHDSL_VERIFY_IR", "1")
        patch.setenv("MESHDSL_PROGRESS", "off")  # Or what they print would depend on how long they take.
        yield


@pytest.fixture(autouse=True)
def _no_terminal(monkeypatch):
    """Tables would be wrapped to the width that pytest hands to its workers."""
    monkeypatch.delenv("COLUMNS", raising=False)


@pytest.fixture
def attempt():
    """For fuzzing: calls a reader, and gives None if it refuses. The test fails unless enough got through."""
    accepted = []

    def call(read, *args):
        try:
            result = read(*args)
        except md.Error:
            accepted.append(False)
            return None
        accepted.append(True)
        return result

    yield call
    assert sum(accepted) >= 0.05 * len(accepted), f"only {sum(accepted)} of {len(accepted)} inputs were read"


@pytest.fixture(scope="module")
def refusals():
    yield (counted := Refusals())
    counted.check()
