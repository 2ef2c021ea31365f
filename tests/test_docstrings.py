"""Public names have docstrings, and the examples run. They go on from the package's own example."""

import doctest
import inspect
import re
import subprocess
import sys
from functools import cached_property
from importlib import import_module

import pytest

import meshdsl as md
from meshdsl.runtime.array import DistributedArray
from meshdsl.runtime.executable import Executable
from tests.harness import ROOT, TIME_LIMIT

API_PAGE = (ROOT / "docs/api.md").read_text()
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


def source_of(name):
    return "".join(example.source for example in EXAMPLES[name].examples)


STARTING_MPI = [name for name in EXAMPLES if ".compile(" in source_of(name)]


@pytest.mark.parametrize("name", [name for name in EXAMPLES if name not in STARTING_MPI])
def test_an_example_runs(name, predefined, tmp_path, monkeypatch):
    for framework in re.findall(r"(?m)^(?:import|from) (torch|jax)\b", source_of(name)):
        pytest.importorskip(framework)
    if ".plot" in source_of(name):
        pytest.importorskip("matplotlib")
    monkeypatch.chdir(tmp_path)
    run(EXAMPLES[name], predefined)


@pytest.mark.slow
def test_the_examples_that_start_mpi_run_in_a_process_of_their_own(tmp_path, monkeypatch):
    assert STARTING_MPI
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    subprocess.run(
        [sys.executable, "-m", "tests.test_docstrings"], cwd=tmp_path, check=True, timeout=TIME_LIMIT
    )


def public_names():
    """All of `md` and `md.random`, and the members that the reference pages show."""
    found = {f"md.{name}": getattr(md, name) for name in md.__all__}
    found |= {f"md.random.{name}": getattr(md.random, name) for name in md.random.__all__}
    for kind in (*filter(inspect.isclass, list(found.values())), Executable, DistributedArray):
        page = (ROOT / "docs/exploring.md").read_text() if kind is md.Table else API_PAGE
        for name in set(re.findall(r"[.`](\w+)", page)).intersection(dir(kind)):
            owner = next(each for each in kind.__mro__ if name in vars(each))
            member = getattr(kind, name)
            if owner.__module__.startswith("meshdsl") and (callable(member) or is_property(member)):
                found[f"{kind.__name__}.{name}"] = member
    return found | {"Executable.__call__": Executable.__call__}


def is_property(member):
    return isinstance(member, property | cached_property)


def shortcomings(name, member):
    text = member.__doc__ or ""
    if not text.strip():
        yield "a docstring"
    if is_property(member):
        return
    if ">>> " not in text:
        yield "an example"
    if inspect.isroutine(member) or f"`{name}(" in API_PAGE:  # Users make few of the classes themselves.
        for parameter in inspect.signature(member).parameters:
            if parameter != "self" and not re.search(rf"(?m)^ +\**{parameter}: ", text):
                yield f"{parameter} under Args"


def test_every_public_name_has_its_arguments_and_an_example():
    names = public_names()
    assert {"md.plan", "Mesh.shard", "Plan.cost", "Topology.ring", "Table.where"} <= set(names)
    assert {name: lacks for name, each in names.items() if (lacks := [*shortcomings(name, each)])} == {}


if __name__ == "__main__":
    first_names = run_first_example()
    for each in STARTING_MPI:
        run(EXAMPLES[each], first_names)
