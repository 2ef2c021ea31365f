"""The split of a wavefront whose row loop is cut: who has which rows, and what they need at the start."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Concatenate, NamedTuple, ParamSpec, TypeVar

import numpy as np

from meshdsl.graph.kernels import KernelOutput, Operand
from meshdsl.graph.wavefronts import InitialRead, Wavefront
from meshdsl.sharding.boxes import Boxes
from meshdsl.sharding.cuts import Cut
from meshdsl.sharding.cyclic import Order
from meshdsl.sharding.sharding import Sharding
from meshdsl.spmd.cyclic_loops import Followed
from meshdsl.spmd.kernel_partition import KernelSplit, ReadSet
from meshdsl.support.element_types import Integers, Mask

_MOST_BLOCKS = 4096
"""Each may add a round, and so a row to the tables."""

Arguments = ParamSpec("Arguments")
Found = TypeVar("Found")


class RowBlocks(NamedTuple):
    """Runs of the row loop's iterations, in ascending order, with the position that has each."""

    starts: Integers
    stops: Integers
    owners: Integers


@dataclass(frozen=True)
class WavefrontSplit(KernelSplit):
    """A cyclic cut deals out the rows of the outputs, whichever way the loop goes through them."""

    tile: int = 0
    """How many columns of average work a rank computes between two rounds. 0 until it is chosen."""
    on_replicas: bool = False
    """Each rank works on its rows in a replica of the outputs, and gets the rest of them at the end."""

    @classmethod
    def of(cls, split: KernelSplit, tile: int = 0) -> KernelSplit:
        """The split itself, unless several ranks share a wavefront's rows."""
        if not (split.kernel.wavefront and split.coupled_cut):
            return split
        return cls(split.grid, split.kernel, split.cuts, partial=split.partial, tile=tile)

    @property
    def wavefront(self) -> Wavefront:
        assert self.kernel.wavefront
        return self.kernel.wavefront

    @property
    def cut(self) -> Cut:
        assert self.coupled_cut
        return self.coupled_cut

    @cached_property
    def uncut_rows(self) -> KernelSplit:
        """The split in which each rank runs all that its pipeline does."""
        return KernelSplit(
            self.grid, self.kernel, tuple(None if x is self.cut else x for x in self.cuts), self.ranks
        )

    @cached_property
    def active(self) -> Mask:
        return self.uncut_rows.active if self.cut.block else ~self.pieces.empty

    @cached_property
    def blocks(self) -> RowBlocks:
        return self.blocks_in(self.kernel.loops[self.wavefront.row].span)

    def blocks_in(self, rows: range) -> RowBlocks:
        if not (dealing := self.cut.dealing):
            starts, stops = self.cut.pieces(rows.start, rows.stop)
            owners = np.array(sorted(np.flatnonzero(starts < stops), key=starts.__getitem__), np.int64)
            return RowBlocks(starts[owners], stops[owners], owners)
        _, scale, offset = self.row_subscript(self._first_owned)
        boundary = -offset if scale > 0 else offset + 1
        edges = np.arange(rows.start - (rows.start - boundary) % dealing.block, rows.stop, dealing.block)
        starts = np.maximum(edges, rows.start)
        return RowBlocks(starts, np.append(starts[1:], rows.stop), dealing.owner(scale * starts + offset))

    def row_subscript(self, output: KernelOutput) -> tuple[int, int, int]:
        """The dimension that the rows lie along, and the scale and the offset of their indices."""
        subscript = output.writes[dim := output.owners[self.wavefront.row]]
        return dim, subscript.terms[0][1], subscript.low

    @property
    def _first_owned(self) -> KernelOutput:
        return next(each for each in self.kernel.outputs if self.wavefront.row in each.owners)

    def _following(self, dims: Followed) -> Order:
        """One dimension at most, so that a diagonal is read from its rows."""
        row, is_forwards = self.wavefront.row, self.row_subscript(self._first_owned)[1] > 0
        first = next((at for at, each in enumerate(dims) if each and each[0] == row and is_forwards), None)
        return super()._following(tuple(each if at == first else None for at, each in enumerate(dims)))

    def result(self, output: KernelOutput) -> Sharding:
        if self.on_replicas and self.needs_workspace(output):
            return Sharding.replicated(self.grid, output.result.shape)
        return super().result(output)

    @property
    def variants(self) -> list["WavefrontSplit"]:
        """Where later rows read most of what is written, little more completes the replicas."""
        is_dealt = self.wavefront.is_cache_blocked and any(map(self.needs_workspace, self.kernel.outputs))
        return [self, replace(self, on_replicas=True)] if is_dealt and not self.partial else [self]

    def need(self, operand: Operand) -> ReadSet:
        """Of an output, what other rows have yet to compute is only given room."""
        if not isinstance(operand, KernelOutput):
            need, updated = super().need(operand), [each.tensor for each in self.kernel.outputs]
            return need._replace(takes_replica=bool(need.window.order) and operand.tensor not in updated)
        if self.wavefront.row not in operand.owners:
            return super().need(operand)
        owned = self.result(operand).owned
        if self.cut.block:  # The steps fetch the rest themselves.
            return ReadSet(() if operand.tensor.undefined else (owned,), owned, reshards=True)
        window = super().need(operand).window
        parts = (owned, *(each & window for each in self._initial_parts(operand)))
        return ReadSet(() if operand.tensor.undefined else parts, window)

    def _initial_parts(self, output: KernelOutput) -> Iterator[Boxes]:
        """Those of other rows, and those of its own rows that a cut of another loop gives to others."""
        low, high = (ends[:, self.wavefront.row] for ends in (self.pieces.low, self.pieces.high))
        for read in self.initial_reads(output):
            is_behind = read.distances.start > 0
            first, last = (
                (low - read.distances[-1], low - 1) if is_behind else (high, high - 1 - read.distances[0])
            )
            yield initial_elements(read, first, last).only(self.active)
        dim = output.owners[self.wavefront.row]
        if sum(map(bool, self.cuts)) > 1:
            window, owned = KernelSplit.need(self, output).window, self.result(output).owned
            is_row = np.arange(len(output.writes)) == dim
            yield Boxes(np.where(is_row, owned.low, window.low), np.where(is_row, owned.high, window.high))

    def initial_reads(self, output: KernelOutput) -> list[InitialRead]:
        position = self.kernel.outputs.index(output)
        reads = () if output.tensor.undefined else self.wavefront.initial_reads
        return [each for each in reads if each.output == position]

    def needs_workspace(self, output: KernelOutput) -> bool:
        """Whether its rows are dealt, and yet must lie at their own indices, beside those of other ranks."""
        return bool(self.cut.block and self.wavefront.row in output.owners and not self.operand_order(output))

    @cached_property
    def memo(self) -> dict[object, Any]:
        """What `per_split` has worked out. A global cache would keep the kernel's weights alive."""
        return {}

    def with_tile(self, tile: int) -> "WavefrontSplit":
        return replace(self, tile=tile)

    @property
    def obstacle(self) -> str:
        """Why it can't run, if it can't, and what to do."""
        rows = self.kernel.loops[self.wavefront.row].span
        if self.order and any(x and x is not self.cut for x in self.cuts):
            return "it has a cyclic cut beside another. Give its loops ordinary cuts, or cut only its rows"
        if self.cut.block and len(rows) > _MOST_BLOCKS * self.cut.block:
            return (
                f"it would take too many rounds. Give its blocks {-(-len(rows) // _MOST_BLOCKS)} rows or more"
            )
        return ""


def per_split(
    analysis: Callable[Concatenate[WavefrontSplit, Arguments], Found],
) -> Callable[Concatenate[WavefrontSplit, Arguments], Found]:
    """Caches an analysis in the split, by its other positional arguments."""

    def cached(split: WavefrontSplit, /, *args: Arguments.args, **keywords: Arguments.kwargs) -> Found:
        if (key := (analysis, args)) not in split.memo:
            split.memo[key] = analysis(split, *args, **keywords)
        found: Found = split.memo[key]
        return found

    return cached


def initial_elements(read: InitialRead, first: Integers, last: Integers) -> Boxes:
    """For each pair of a first and a last row."""
    low, high = zip(*(each.hull(first, last) for each in read.elements), strict=True)
    return Boxes(np.column_stack(low), np.column_stack(high))
