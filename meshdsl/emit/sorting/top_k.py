"""Keep the first k of a stream of entries, most of which one comparison rules out."""

from mlir import ir

from meshdsl.emit.sorting.entries import Row, population
from meshdsl.emit.sorting.quicksort import Quicksort
from meshdsl.emit.sorting.rows import new_row
from meshdsl.graph.routines.sort import TopK
from meshdsl.mlir.control import for_loop, for_with_results, if_then
from meshdsl.mlir.indices import Index, index, is_less, is_nonzero, minus, plus, select


class CandidateBuffer:
    """Its first k entries are in order, and are the first so far. Those that beat the last of them follow."""

    def __init__(self, quicksort: Quicksort, like: Row, k: int) -> None:
        self._quicksort, self._format, self._k = quicksort, quicksort.format, k
        self._row = new_row(like, TopK.capacity(k))

    def start(self) -> ir.Value:
        """Fills it with entries that precede no other. Returns their count, as `add` does."""
        format = self._format
        with for_loop(0, self._k, format.lanes) as at:
            last = format.load(self._row, at, format.first_lanes(0))
            format.store(last, self._row, at, format.first_lanes(format.lanes))
        return index(self._k)

    def add(self, row: Row, length: Index, count: ir.Value) -> ir.Value:
        format, k = self._format, self._k

        def step(at: ir.Value, counts: list[ir.Value]) -> list[ir.Value]:
            entry = format.load(row, at, format.first_lanes(minus(length, at)))
            beats = format.precedes(entry, format.broadcast(format.get(self._row, k - 1)))
            count = plus(*counts, added := population(beats))
            is_full = is_less(TopK.capacity(k) - format.lanes, count)
            with if_then(is_nonzero(added)):
                format.compress(entry, self._row, counts[0], beats)
                with if_then(is_full):
                    self._quicksort.sort(self._row, 0, count)
            return [select(is_full, k, count)]

        return for_with_results(0, length, [count], step, format.lanes)[0]

    def finish(self, count: ir.Value, target: Row) -> None:
        self._quicksort.sort(self._row, 0, count)
        with for_loop(0, self._k) as at:
            self._format.put(self._format.get(self._row, at), target, at)
