"""Numbers that differ between ranks: constant tables, which each rank indexes by its own number."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np
from mlir import ir
from mlir.dialects import arith, shard, tensor

from meshdsl.mlir.attributes import GRID
from meshdsl.mlir.build import named
from meshdsl.mlir.indices import DYNAMIC, Index
from meshdsl.support.element_types import Integers

_MADE: ContextVar[dict[ir.Block, dict[str | bytes, ir.Value]] | None] = ContextVar("look_ups", default=None)


@contextmanager
def sharing_look_ups() -> Iterator[None]:
    """For code that is only added to. Each block then looks a table up once."""
    token = _MADE.set({})
    try:
        yield
    finally:
        _MADE.reset(token)


def table(values: Integers, name: str) -> ir.Value:
    type = ir.RankedTensorType.get(values.shape, ir.IndexType.get())
    with named(name):
        return arith.constant(
            type, ir.DenseElementsAttr.get(np.ascontiguousarray(values, np.int64), type=type)
        )


def per_rank(values: Integers, name: str) -> Index:
    """This rank's entry of a table, which is a constant if all ranks agree."""
    contents = np.asarray(values, np.int64).tobytes()
    if contents[8:] == contents[:-8]:
        return int(values[0])
    at, made = ir.InsertionPoint.current, _MADE.get()
    # Only at the end of a block is all that it holds already defined.
    known = made.setdefault(at.block, {}) if made is not None and at.ref_operation is None else {}
    if "rank" not in known:
        with named("rank"):
            known["rank"] = shard.process_linear_index(GRID)
    if contents not in known:
        with named(name):
            known[contents] = tensor.extract(table(values, f"{name}s"), [known["rank"]])
    return known[contents]


def per_root(values: Integers, root: ir.Value, name: str) -> ir.Value:
    """This rank's entry in the row of a broadcast's root."""
    with named(name):
        return tensor.extract(table(values, f"{name}s"), [root, shard.process_linear_index(GRID)])


def columns(values: Integers, name: str) -> list[Index]:
    """This rank's row of a table."""
    return [per_rank(column, name) for column in values.T]


def common_shape(sizes: Integers) -> list[int]:
    """The static shape of a table of each rank's sizes. A dimension in which ranks differ is dynamic."""
    return [int(column[0]) if (column == column[0]).all() else DYNAMIC for column in sizes.T]
