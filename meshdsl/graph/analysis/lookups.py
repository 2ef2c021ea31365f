"""Look-ups: accesses whose subscripts are loaded from an index array, and whether their table stays put."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from meshdsl.graph.statements import Access, Load, Store, transitive_leaves
from meshdsl.scalar.expressions import Scalar, Variable

_WIDE_ROW = 16
"""From this many elements, a row counts as an embedding's."""


class Lookup(NamedTuple):
    access: Access
    dims: list[int]
    """Those whose subscripts are loaded."""
    loops: dict[Variable, int]
    """The loops over the index arrays, with their extents."""

    @classmethod
    def of(cls, access: Access, extents: Mapping[Variable, int]) -> "Lookup | None":
        """`extents` has the loops around the access."""
        dims = [dim for dim, index in enumerate(access.indices) if loads_in(index)]
        leaves = transitive_leaves(load for dim in dims for load in loads_in(access.indices[dim]))
        loops = {variable: extent for variable, extent in extents.items() if variable in leaves}
        return cls(access, dims, loops) if loops else None

    def is_summed_by(self, store: Store) -> bool:
        """Whether several look-ups may end in one element, as in a reduction or a scatter."""
        kept = {leaf for index in store.indices for leaf in index.leaves}
        return any(extent > 1 and loop not in kept for loop, extent in self.loops.items())

    def is_direct(self, is_summed: bool) -> bool:
        """Whether it is best served by bringing the table to the loop, and not the indices to the table.

        That is so if there are at least as many look-ups as rows, but for an embedding's result.
        """
        rows, width, is_batched = 1, 1, False
        for dim, (index, extent) in enumerate(
            zip(self.access.indices, self.access.buffer.shape, strict=True)
        ):
            if dim in self.dims or not index.leaves.isdisjoint(self.loops):
                rows, is_batched = rows * extent, is_batched or dim not in self.dims
            elif index.leaves and dim > self.dims[-1]:
                width *= extent
        count = math.prod(self.loops.values())
        is_embedding = width >= _WIDE_ROW and not (is_summed or is_batched)
        return count == rows or (count > rows and not is_embedding)


def loads_in(scalar: Scalar) -> list[Load]:
    return [leaf for leaf in scalar.leaves if isinstance(leaf, Load)]


def is_indirect(access: Access) -> bool:
    return any(map(loads_in, access.indices))
