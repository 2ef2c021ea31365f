"""On plain values a rewritten function does what the original does, and only its own source is used."""

import linecache
import runpy
import subprocess
import sys

import numpy as np
import pytest

import meshdsl as md
from meshdsl.frontends.numpy.python import runtime
from meshdsl.frontends.python_source.conversion import converted
from tests.frontends.python.plain_functions import FUNCTIONS
from tests.harness import ROOT, TIME_LIMIT

CLIPPED = "def f(x):\n    if x[0] > 0:\n        x = x * {}\n    return x\n"


def outcomes(function):
    def outcome(n):
        try:
            return function(n)
        except NameError:  # An unbound variable may have become a closure's.
            return NameError
        except Exception as error:
            return type(error), error.args

    return repr([outcome(n) for n in (0, 1, 2, 3, 5)])


@pytest.mark.parametrize("function", FUNCTIONS)
def test_outside_a_trace(function):
    rewritten = converted(function, runtime)
    assert rewritten.__code__ is not function.__code__
    assert outcomes(rewritten) == outcomes(function)


@pytest.mark.parametrize("function", FUNCTIONS)
def test_inside_a_trace(function):
    expected = outcomes(function)

    def traced(x):
        assert outcomes(function) == expected
        return x + 1

    md.trace(traced, np.ones(2))


def test_an_edited_file_is_not_mistaken_for_the_source(tmp_path):
    (file := tmp_path / "edited.py").write_text(CLIPPED.format(2))
    function = runpy.run_path(str(file))["f"]
    file.write_text(CLIPPED.format(30))
    with pytest.raises(md.Error, match="branches on data"):
        md.trace(function, np.ones(2))
    assert "scf.if" in md.trace(runpy.run_path(str(file))["f"], np.ones(2)).source.text


@pytest.mark.parametrize("text", [None, "def f(:", "\0", ""])
def test_a_loop_unrolls_if_its_file_is_gone_or_broken(tmp_path, text):
    (file := tmp_path / "lost.py").write_text("def f(x):\n    for i in range(3):\n        x[i] += i\n")
    function = runpy.run_path(str(file))["f"]
    file.unlink() if text is None else file.write_text(text)
    linecache.clearcache()
    assert converted(function, runtime) is None
    assert "scf.for" not in md.trace(function, np.ones(3)).source.text


@pytest.mark.slow
def test_cells_of_a_notebook():
    cells = [
        "import numpy as np, meshdsl as md; mesh = md.Topology.uniform(1).mesh(x=1)",
        CLIPPED.format(2),
        f"%pwd\n{CLIPPED.format(3)}\nimport asyncio; await asyncio.sleep(0)",
        "def g(x):\n    return f(x) if x[1] > 0 else x",
        "h = lambda x: g(x) if x[2] > 0 else x",
        "print(md.plan(md.trace(h, np.ones(3)), mesh).run(np.ones(3)))",
    ]
    script = (
        "from IPython.core.interactiveshell import InteractiveShell\n"
        f"for cell in {cells!r}: InteractiveShell.instance().run_cell(cell).raise_error()"
    )
    run = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, timeout=TIME_LIMIT, cwd=ROOT
    )
    assert run.stdout.endswith("[3. 3. 3.]\n"), run.stdout + run.stderr
