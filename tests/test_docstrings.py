"""The examples in docstrings run. They start with the names that the package's own example defines."""

import doctest
import re
import subprocess
import sys
from importlib import import_module

import pytest

import meshdsl as md
from tests.harness import ROOT, TIME_LIMIT

FLAGS = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
EXAMPLES = {
    test.name: test
    for path in sorted((ROOT / "meshdsl").rglob("*.py"))
    if ">>> " in path.read_text() and path.name != "__init__.py"
    for test in doctest.DocTestFinder().find(
        import_module(".".join(path.relative_to(ROOT).with_suffix("").parts))
    )
    if test.examples
}


def run(test, names):
    """The names that are defined afterwards."""
    test.globs, report = dict(names), []
    outcome = doctest.DocTestRunner(verbose=False, optionflags=FLAGS).run(
        test, out=report.append, clear_globs=False
    )
    assert not outcome.failed, "".join(report)
    return test.globs


def run_first_example():
    test = doctest.DocTestParser().get_doctest(md.__doc__, {}, "meshdsl", md.__file__, 0)
    return run(test, {"__name__": "__main__"})


@pytest.fixture(scope="module")
def predefined():
    return run_first_example()


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_runs(name, predefined, tmp_path, monkeypatch):
    source = "".join(example.source for example in EXAMPLES[name].examples)
    for framework in re.findall(r"(?m)^(?:import|from) (torch|jax)\b", source):
        pytest.importorskip(framework)
    monkeypatch.chdir(tmp_path)
    if ".compile(" in source:  # It starts MPI, which must stay out of this process.
        monkeypatch.setenv("PYTHONPATH", str(ROOT))
        subprocess.run([sys.executable, "-m", "tests.test_docstrings", name], check=True, timeout=TIME_LIMIT)
    else:
        run(EXAMPLES[name], predefined)


if __name__ == "__main__":
    run(EXAMPLES[sys.argv[1]], run_first_example())
