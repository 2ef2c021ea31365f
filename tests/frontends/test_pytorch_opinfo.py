"""A seeded sample of the sweep over PyTorch's OpInfo, on two ranks."""

import random
from importlib import import_module

import pytest

pytest.importorskip("torch_mlir")
pytest.importorskip("expecttest")
opinfo = import_module("tests.conformance.opinfo")

TYPES = ["float32", "int64", "bfloat16"]


def test_a_sample_of_ops_is_right_or_refused():
    names = sorted(f"{info.full_name} {dtype}" for info in opinfo.op_db for dtype in TYPES)
    chosen = set(random.Random(0).sample(names, 18))
    found = list(opinfo.sweep(opinfo.entries(TYPES, 1, 0, chosen.__contains__), ranks=2, seed=0))
    assert [each for each in found if each[1] == "wrong"] == []
    assert sum(verdict == "right" for _, verdict, _ in found) >= 8
