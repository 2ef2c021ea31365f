"""Loops and branches that carry no values."""

from collections.abc import Iterator
from contextlib import contextmanager

from mlir import ir
from mlir.dialects import arith

from meshdsl.emit.builders import op, region
from meshdsl.mlir.index_values import index


@contextmanager
def loop(name: str, first: ir.Value, end: ir.Value) -> Iterator[ir.Value]:
    with region(op("scf.for", [first, end, index(1)], regions=1), 0, [first.type], [name]) as (variable,):
        yield variable
        op("scf.yield")


def branches(flag: ir.Value) -> Iterator[bool]:
    """Builds an `scf.if` on whether an index is nonzero. Each turn of the caller's loop fills one branch."""
    branch = op("scf.if", [arith.cmpi(arith.CmpIPredicate.ne, flag, index(0))], regions=2)
    for number in range(2):
        with region(branch, number, []):
            yield number == 0
            op("scf.yield")
