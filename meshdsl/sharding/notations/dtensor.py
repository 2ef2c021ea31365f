"""PyTorch's DTensor placements, such as `[Shard(0), Replicate()]`."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from meshdsl.errors import Error, caller
from meshdsl.sharding.distribution import Distribution
from meshdsl.sharding.grid import Grid
from meshdsl.sharding.notations.regridding import check_on_all_ranks, check_same_owners
from meshdsl.sharding.notations.scanner import Scanner
from meshdsl.sharding.notations.spec import ShardingSpec, ceil_cut, check_dimensions, given_mesh
from meshdsl.support.imports import require


@dataclass(frozen=True)
class PlacementsSpec(ShardingSpec):
    dims: tuple[int | None, ...]
    """For each axis of the mesh, the dimension that it splits. A negative one counts from the end."""
    needs_mesh = True

    @property
    def dimensions(self) -> int:
        return max((-dim if dim < 0 else dim + 1 for dim in self.dims if dim is not None), default=0)

    def fit(self, grid: Grid | None, shape: tuple[int, ...]) -> Distribution:
        grid = given_mesh(grid)
        if len(self.dims) != len(grid.axes):
            raise Error(
                f"there are {len(self.dims)} placements, but the mesh has the axes {list(grid.axes)}. "
                "Give one for each axis.",
                caller(),
            )
        check_dimensions(self.dimensions, shape, padded=True)
        cuts = []
        for at, extent in enumerate(shape):
            axes = tuple(
                axis for axis, dim in zip(grid.axes, self.dims, strict=True) if dim in (at, at - len(shape))
            )
            cuts.append(ceil_cut(axes, extent, *(grid.axes[axis] for axis in axes)))
        return Distribution(grid, shape, tuple(cuts))


def parse(placements: object) -> PlacementsSpec:
    """From placements or their text. PyTorch's objects are read as they print, so it need not be imported."""
    if isinstance(placements, Iterable) and not isinstance(placements, str):
        placements = f"[{', '.join(each if isinstance(each, str) else repr(each) for each in placements)}]"
    scanner = Scanner(placements, "list of DTensor placements", "[Shard(0), Replicate()]")
    opening, closing = "()" if scanner.sees("(") else "[]"
    dims = scanner.items(opening, lambda: _placement(scanner), closing)
    scanner.end()
    return PlacementsSpec(tuple(dims))


def write(sharding: Distribution) -> tuple[Any, ...]:
    check_on_all_ranks(sharding, "DTensor")
    split = {axis: dim for dim, cut in enumerate(sharding.cuts) if cut for axis in cut.axes}
    spec = PlacementsSpec(tuple(map(split.get, sharding.grid.axes)))
    check_same_owners(sharding, spec.fit(sharding.grid, sharding.shape), "DTensor")
    tensor = require("torch.distributed.tensor", "torch")
    return tuple(tensor.Replicate() if dim is None else tensor.Shard(dim) for dim in spec.dims)


def _placement(scanner: Scanner) -> int | None:
    if scanner.sees("P"):
        raise Error("Partial is an unreduced sum, and no sharding. Redistribute the tensor first.", caller())
    if scanner.word(r"(?:Shard|Replicate|S|R)\b", "Shard or Replicate").startswith("R"):
        if scanner.take("("):
            scanner.expect(")")
        return None
    scanner.expect("(")
    if scanner.take("dim"):
        scanner.expect("=")
    dim = -scanner.number() if scanner.take("-") else scanner.number()
    scanner.expect(")")
    return dim
