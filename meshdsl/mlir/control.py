"""Builders for `scf.for`, `scf.while` and `scf.if`."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

from mlir import ir
from mlir.dialects import memref, scf

from meshdsl.mlir.build import named
from meshdsl.mlir.indices import Index, index, minimum, minus, plus


def before_yield(block: ir.Block) -> ir.InsertionPoint:
    """Terminates an empty block with `scf.yield`, and returns the insertion point before it."""
    return ir.InsertionPoint(scf.YieldOp([], ip=ir.InsertionPoint(block)))


@contextmanager
def for_loop(first: Index, end: Index, step: Index = 1, *, name: str = "") -> Iterator[ir.Value]:
    """Builds inside a loop without results. Yields its induction variable, which prints as `name`."""
    loop = scf.ForOp(index(first), index(end), index(step))
    if name:
        loop.induction_variable.set_location(named(name))
    with before_yield(loop.body):
        yield loop.induction_variable


@contextmanager
def loop_nest(sizes: Sequence[Index]) -> Iterator[list[ir.Value]]:
    """Builds inside one loop from 0 for each size, outermost first. Yields their induction variables."""
    with ExitStack() as nest:
        yield [nest.enter_context(for_loop(0, size)) for size in sizes]


def for_with_results(
    first: Index,
    end: Index,
    inits: Sequence[ir.Value],
    build: Callable[[ir.Value, list[ir.Value]], Sequence[ir.Value]],
    step: Index = 1,
) -> list[ir.Value]:
    """A loop with `iter_args`. `build` maps the induction variable and those to the yielded values."""
    loop = scf.ForOp(index(first), index(end), index(step), list(inits))
    with ir.InsertionPoint(loop.body):
        scf.YieldOp(list(build(loop.induction_variable, list(loop.inner_iter_args))))
    return list(loop.results)


def while_loop(
    inits: Sequence[Index], test: Callable[..., ir.Value], step: Callable[..., Sequence[Index]]
) -> list[ir.Value]:
    """An `scf.while`. Both functions take the carried values, and `step` gives the next ones."""
    firsts = list(map(index, inits))
    types = [each.type for each in firsts]
    loop = scf.WhileOp(types, firsts)
    with ir.InsertionPoint(before := loop.before.blocks.append(*types)):
        scf.condition(test(*before.arguments), list(before.arguments))
    with ir.InsertionPoint(after := loop.after.blocks.append(*types)):
        scf.YieldOp(list(map(index, step(*after.arguments))))
    return list(loop.results)


@contextmanager
def tile_loop(total: Index, size: Index) -> Iterator[tuple[Index, Index]]:
    """Loops over tiles, and yields each one's start and length. A single tile needs no loop."""
    if isinstance(total, int) and isinstance(size, int) and 0 < total <= size:
        yield 0, total
        return
    with for_loop(0, total, size) as start:
        yield start, tile_length(start, total, size)


def tile_length(start: Index, total: Index, size: Index) -> Index:
    is_even = isinstance(total, int) and isinstance(size, int) and total % size == 0
    return size if is_even else minimum(size, minus(total, start))


def if_then(condition: ir.Value) -> ir.InsertionPoint:
    return before_yield(scf.IfOp(condition).then_block)


def if_else(condition: ir.Value) -> tuple[ir.InsertionPoint, ir.InsertionPoint]:
    branch = scf.IfOp(condition, has_else=True)
    return before_yield(branch.then_block), before_yield(branch.else_block)


def each_branch(condition: ir.Value) -> Iterator[bool]:
    """Specialises code on a condition: `for holds in each_branch(c)` builds its body once in each branch."""
    for holds, branch in zip((True, False), if_else(condition), strict=True):
        with branch:
            yield holds


def execute_region(*ops: ir.Operation) -> ir.Operation:
    """An `scf.execute_region` without results. The ops are moved into it."""
    region = scf.ExecuteRegionOp([]).operation
    end = scf.YieldOp([], ip=ir.InsertionPoint(region.regions[0].blocks.append()))
    for op in ops:
        op.move_before(end)
    return region


class Counter:
    """A mutable index, which begins at 0. It spares loops and branches their results."""

    def __init__(self) -> None:
        block = ir.InsertionPoint.current.block
        while block.owner.operation.name.startswith(
            "scf."
        ):  # Inside a loop, each iteration would take more stack.
            block = block.owner.operation.block
        with ir.InsertionPoint.at_block_begin(block):
            self._cell = memref.alloca(ir.MemRefType.get([], ir.IndexType.get()), [], [])
        self.set(0)

    def get(self) -> ir.Value:
        return memref.load(self._cell, [])

    def set(self, number: Index) -> None:
        memref.store(index(number), self._cell, [])

    def add(self, number: Index) -> ir.Value:
        """Returns what it held before."""
        self.set(plus(before := self.get(), number))
        return before
