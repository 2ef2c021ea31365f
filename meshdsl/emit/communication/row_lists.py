"""The lists of rows that an inspection makes and an indexed exchange follows.

The runtime keeps them in one block of words. It begins with where each list starts: for each rank of the
group the rows that this rank uses of theirs, and then those that they use of this rank's.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from mlir import ir
from mlir.dialects import bufferization

from meshdsl.emit.communication.all_to_all import Extents, own_group
from meshdsl.emit.symbols import EmittedFunction, ModuleBuilder
from meshdsl.mlir.attributes import KEEP_BLOCK, KEPT_BLOCK
from meshdsl.mlir.calls import call_external
from meshdsl.mlir.control import for_loop
from meshdsl.mlir.indices import Index, index, minus, plus, times
from meshdsl.spmd.indexed_operands import RowLayout
from meshdsl.spmd.indexed_steps import IndexedStep

USED, SERVED = 0, 1
"""The two sides of the lists."""


class RowLists:
    def __init__(self, functions: ModuleBuilder, address: ir.Value, peers: int) -> None:
        self._module, self.address, self._peers = functions.module.operation, address, peers

    @classmethod
    def of(cls, functions: ModuleBuilder, layout: RowLayout, words: Index | None = None) -> "RowLists":
        """Given a number of words, a new block takes the place of the old."""
        number = index(functions.kept_blocks.setdefault(layout, len(functions.kept_blocks)))
        name, arguments = (KEPT_BLOCK, [number]) if words is None else (KEEP_BLOCK, [number, index(words)])
        (address,) = call_external(functions.module.operation, name, arguments, [ir.IndexType.get()])
        return cls(functions, address, layout.grid.extent(layout.operand.cut.axes))

    def __getitem__(self, at: Index) -> ir.Value:
        return call_external(self._module, "meshdsl_word", [self.address, index(at)], [ir.IndexType.get()])[0]

    def __setitem__(self, at: Index, word: Index) -> None:
        call_external(self._module, "meshdsl_set_word", [self.address, index(at), index(word)])

    def count(self, side: int) -> Index:
        return minus(self[(side + 1) * self._peers], self[side * self._peers])

    def extents(self, side: int, width: Index) -> Extents:
        return lambda peer: times(
            minus(self[plus(side * self._peers, peer)], self[side * self._peers]), width
        )

    @contextmanager
    def rows(self, side: int) -> Iterator[tuple[ir.Value, ir.Value]]:
        """Loops over one side's rows, and yields each with its number."""
        first = self[side * self._peers]
        with for_loop(0, self.count(side), name="number") as number:
            yield number, self[plus(first, number)]


@contextmanager
def exchange_function(
    functions: ModuleBuilder, step: IndexedStep, operands: Sequence[ir.Value], accesses: Sequence[str]
) -> Iterator[EmittedFunction]:
    with functions.define(f"{step.name}.{step.kind}", [x.type for x in operands], inline=False) as function:
        yield function
    function.mark_accesses(accesses)
    if step.exchange:
        functions.number_exchange(function)


def buffer_of(tensor: ir.Value) -> ir.Value:
    type = ir.MemRefType.get(tensor.type.shape, tensor.type.element_type)
    return bufferization.to_buffer(type, tensor, read_only=True)


def group_of(layout: RowLayout) -> ir.Value:
    """A buffer with the ranks of this rank's group, by their positions."""
    return own_group(layout.grid.groups(layout.operand.cut.axes))
