"""Make a sharding from a pattern, and from whatever is known of its mesh and its tensor's shape."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any, TypeAlias

from meshdsl.errors import Error, caller
from meshdsl.sharding.boxes import Box
from meshdsl.sharding.grid import Grid
from meshdsl.sharding.notations.regridding import regrid, try_regrid
from meshdsl.sharding.notations.spec import ShardingSpec
from meshdsl.sharding.sharding import Sharding
from meshdsl.support import limits

_LARGEST_EXTENT = 2**62


@dataclass(frozen=True)
class UnboundSharding:
    """An imported sharding that lacks its shape or its mesh. `mesh.shard` supplies them."""

    pattern: ShardingSpec
    mesh: Grid | None = field(default=None, repr=False)

    @property
    def boxes(self) -> tuple[Box, ...]:
        raise Error("boxes need a tensor's shape and a mesh. Import the sharding with both.", caller())

    def fitted(self, mesh: Grid, shape: Sequence[int]) -> Sharding:
        return _fitted(self.pattern, mesh, _extents(shape))

    def example(self, mesh: Grid | None = None) -> Sharding:
        """On a tensor that every notation cuts alike, because all of its pieces are equal."""
        count, mesh = min(self.pattern.dimensions, limits.DIMENSIONS), mesh or self.mesh
        extent = self.pattern.fit(mesh, (1,) * count).grid.size
        return _fitted(self.pattern, mesh, (extent,) * count)

    def to_hlo(self) -> str:
        return self.example().to_hlo()

    def to_shardy(self, symbol: str | None = None) -> str:
        return self.example().to_shardy(symbol)

    def to_partition_spec(self) -> Any:
        return self.example().to_partition_spec()

    def to_dtensor(self) -> tuple[Any, ...]:
        return self.example().to_dtensor()


Imported: TypeAlias = Sharding | UnboundSharding


def imported(pattern: ShardingSpec | tuple[ShardingSpec, ...], mesh: object, shape: object) -> Any:
    """An `Imported`, or a tuple of them for a tuple of patterns, which takes a shape for each."""
    if isinstance(shape, Grid) or (shape is None and isinstance(mesh, tuple | list)):
        mesh, shape = shape, mesh
    if mesh is not None and not isinstance(mesh, Grid):
        raise Error(f"{type(mesh).__name__} is no mesh. Get one from topology.mesh(x=4).", caller())
    if isinstance(pattern, tuple):
        shapes = [None] * len(pattern) if shape is None else shape
        if not isinstance(shapes, Sequence) or len(shapes) != len(pattern):
            raise Error(f"this is a tuple of {len(pattern)} shardings. Give a shape for each.", caller())
        return tuple(imported(each, mesh, its) for each, its in zip(pattern, shapes, strict=True))
    if mesh is None and pattern.needs_mesh:
        return UnboundSharding(pattern)
    if shape is None:
        unfitted = UnboundSharding(pattern, mesh)
        unfitted.example()  # Refuse now what fits no tensor.
        return unfitted
    return _fitted(pattern, mesh, _extents(shape))


def _fitted(pattern: ShardingSpec, mesh: Grid | None, shape: tuple[int, ...]) -> Sharding:
    sharding = pattern.fit(mesh, shape)
    if mesh is None:
        return sharding
    # Devices in an order that the mesh's axes don't give still have boxes, and can be exported.
    return (
        (try_regrid(sharding, mesh) or sharding)
        if sharding.grid.size == mesh.size
        else regrid(sharding, mesh)
    )


def _extents(shape: object) -> tuple[int, ...]:
    extents = list(shape) if isinstance(shape, Iterable) else [None]
    valid = [int(each) for each in extents if isinstance(each, Integral) and 0 <= int(each) < _LARGEST_EXTENT]
    if len(valid) < len(extents) or len(valid) > limits.DIMENSIONS:
        raise Error(f"{shape!r} is no shape. Give whole numbers from 0 up, as in shape=(8, 4).", caller())
    return tuple(valid)
