"""Plans that version 0.1.0 saved must open and give the same results for good. Never save them again.

`NAME.npz` has the arguments as `in0…`, and as `out0…` the results and then the arguments after the run.
"""

import json
import re
from pathlib import Path

import numpy as np
import pytest

import meshdsl as md
from tests.harness import TIME_LIMIT, as_tuple, assert_same

FOLDER = Path(__file__).with_name("released")
NAMES = ["complex_weights", "jacobi", "lookups", "lu", "torch_encoder", "traced_heat"]


def numbered(arrays, stem):
    return [arrays[f"{stem}{at}"] for at in range(sum(key.startswith(stem) for key in arrays))]


@pytest.mark.parametrize("name", NAMES)
def test_it_makes_the_same_decisions_and_gives_the_same_results(name, tmp_path):
    plan = md.Plan.load(released := FOLDER / f"{name}.plan.json")
    plan.save(again := tmp_path / "again.json")
    for key in ("axes", "slots", "directives", "topology"):
        assert json.loads(again.read_text())[key] == json.loads(released.read_text())[key]
    weights = md.Plan.load(again).program.source.parameters
    np.testing.assert_equal(dict(weights), dict(plan.program.source.parameters))
    with np.load(FOLDER / f"{name}.npz") as arrays:
        args, expected = numbered(arrays, "in"), numbered(arrays, "out")
    results = as_tuple(plan.run(*args, timeout=TIME_LIMIT))
    for actual, wanted in zip([*results, *args], expected, strict=True):
        assert_same(actual, wanted, 1e-5 if wanted.dtype == np.float32 else 1e-12)


@pytest.mark.parametrize("name", NAMES)
def test_it_holds_no_path_of_a_machine(name):
    assert not re.findall(r'"~?/\w[^"]*|-packages', (FOLDER / f"{name}.plan.json").read_text())
