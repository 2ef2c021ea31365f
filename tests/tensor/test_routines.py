"""Routine kernels, with routines that exist only here."""

from dataclasses import dataclass

import numpy as np
import pytest
from mlir.dialects import arith, memref

import meshdsl as md
from meshdsl.emit.routines.building import RoutineFrame, build_routine
from meshdsl.frontends.numpy.arrays import wrap_value
from meshdsl.graph.routines import routine as routines
from meshdsl.graph.routines.routine import Routine
from meshdsl.mlir.build import integer
from meshdsl.mlir.control import for_loop, loop_nest
from meshdsl.mlir.indices import index, minus, plus
from meshdsl.mlir.memrefs import address, allocate, sizes_of, volume
from meshdsl.tensor.ir import EmptyOp
from meshdsl.tensor.ops.routines import apply_routine
from tests.harness import TIME_LIMIT, fast_links


@dataclass(frozen=True)
class Reverse(Routine):
    """Gives each row backwards, and the number of each element's row."""

    name = "reverse"
    work: float = 1.0

    def operations(self, operands):
        return self.work * operands[0].size

    def scratch_bytes(self, windows):
        return 8 * windows[0].shape[1]


@build_routine.register
def _reverse(routine: Reverse, frame: RoutineFrame):
    (x,), (y, rows) = frame.inputs, frame.outputs
    length, element = x.type.shape[1], x.type.element_type
    scratch = allocate([length], element)
    with for_loop(0, sizes_of(x)[0]) as row:
        with for_loop(0, length) as at:
            value = memref.load(x, [row, at])
            frame.check(arith.cmpf(arith.CmpFPredicate.ORD, value, value), "a NaN can't be reversed")
            memref.store(value, scratch, [index(minus(length - 1, at))])
        number = arith.index_cast(integer(64), plus(row, frame.starts["b"]))
        with for_loop(0, length) as at:
            memref.store(memref.load(scratch, [at]), y, [row, at])
            memref.store(arith.sitofp(element, number), rows, [row, at])


@dataclass(frozen=True)
class AddNeighbours(Routine):
    """total[j] += x[i, j] * x[i + 2, j]"""

    name = "add_neighbours"


@build_routine.register
def _add_neighbours(routine: AddNeighbours, frame: RoutineFrame):
    (x,), (total,) = frame.inputs, frame.outputs
    rows, columns = sizes_of(x)
    with loop_nest([minus(rows, 2), columns]) as (i, j):
        term = arith.mulf(memref.load(x, [i, j]), memref.load(x, [plus(i, 2), j]))
        memref.store(arith.addf(memref.load(total, [j]), term), total, [j])


@dataclass(frozen=True)
class CopyInC(Routine):
    name = "copy_in_c"


@build_routine.register
def _copy_in_c(routine: CopyInC, frame: RoutineFrame):
    (x,), (y,) = frame.inputs, frame.outputs
    scratch = address(allocate(sizes_of(x), x.type.element_type))
    for target, source in ((scratch, address(x)), (address(y), scratch)):
        frame.call_external("memmove", [target, source, volume(x, 8)], [scratch.type])


def copy_in_c(x):
    return wrap_value(*apply_routine(CopyInC(), "i->i", [x.value()], [EmptyOp(x.shape, x.dtype)]))


def reverse(x, work=1.0):
    outputs = [EmptyOp(x.shape, x.dtype) for _ in range(2)]
    return list(map(wrap_value, apply_routine(Reverse(work), "bn->bn,bn", [x.value()], outputs, whole="n")))


def add_neighbours(x, start=None):
    start = EmptyOp(x.shape[1:], x.dtype) if start is None else start.value()
    return wrap_value(*apply_routine(AddNeighbours(), "(i+2)j->j", [x.value()], [start]))


@pytest.fixture(autouse=True)
def known_by_name(monkeypatch):
    monkeypatch.setattr(routines, "_routines", lambda: {each.name: each for each in (Reverse, AddNeighbours)})


def program(x):
    y, rows = reverse(x, work=2**20)
    z = reverse(x.T * 2)[0]
    state = md.loop(3, lambda _, state: reverse(state + 1)[0], x)
    return y, rows, z, state, add_neighbours(x), add_neighbours(x, x[0]), reverse(x[1:3])[1]


def expected(x):
    total, rows = (x[:-2] * x[2:]).sum(0), np.indices(x.shape)[0]
    return x[:, ::-1], rows, x.T[:, ::-1] * 2, x[:, ::-1] + 3, total, total + x[0], rows[:2]


@pytest.mark.parametrize("dims", [("x", None), (None, "x")])
def test_routines_are_split_saved_and_read_back(dims, tmp_path):
    x, mesh = np.arange(14.0).reshape(7, 2) ** 2, fast_links(3).mesh(x=3)
    traced = md.trace(program, x)
    plan = md.plan(traced, mesh, mesh.shard("x", *dims))
    plan.save(tmp_path / "plan.json")
    loaded = md.Plan.load(tmp_path / "plan.json")
    assert loaded == plan == md.plan(traced, mesh, mesh.from_transform(plan.transform_ir))
    assert "reverse over (b, sequential n)" in plan.transform_ir
    assert plan.explain()
    for actual, wanted in zip(loaded.run(x, timeout=TIME_LIMIT), expected(x), strict=True):
        np.testing.assert_array_equal(actual, wanted)


def test_a_routine_can_stop_the_run():
    x, mesh = np.array([[1.0, 2.0], [np.nan, 3.0]]), fast_links(2).mesh(x=2)
    plan = md.plan(md.trace(lambda x: reverse(x), x), mesh, mesh.shard("x", "x", None))
    with pytest.raises(md.Error, match=r"test_routines.py:\d+: a NaN can't be reversed"):
        plan.run(x, timeout=TIME_LIMIT)


def test_scratch_outlives_the_calls_that_get_its_address():
    x, mesh = np.arange(200_000.0), fast_links(2).mesh(x=2)
    plan = md.plan(md.trace(lambda x: copy_in_c(x), x), mesh, mesh.shard("x", "x"))
    np.testing.assert_array_equal(plan.run(x, timeout=TIME_LIMIT), x)


def test_scratch_counts_as_memory():
    mesh = fast_links(2).mesh(x=2)
    plan = md.plan(
        md.trace(lambda x: reverse(x), md.spec((4, 1000), float)), mesh, mesh.shard("x", "x", None)
    )
    assert plan.cost.memory == (8 * 1000 * (3 * 2 + 1),) * 2
