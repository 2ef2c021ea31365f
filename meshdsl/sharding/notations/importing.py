"""Make a sharding from a spec, and from whatever is known of its mesh and its tensor's shape."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any, TypeAlias

from meshdsl.errors import Error, caller
from meshdsl.sharding.boxes import Box
from meshdsl.sharding.distribution import Distribution
from meshdsl.sharding.grid import Grid
from meshdsl.sharding.notations.exporting import Exportable
from meshdsl.sharding.notations.regridding import regrid, try_regrid
from meshdsl.sharding.notations.spec import ShardingSpec
from meshdsl.support import limits

_LARGEST_EXTENT = 2**62


@dataclass(frozen=True)
class UnboundSharding(Exportable):
    """An imported sharding that lacks its shape or its mesh. `mesh.shard` supplies them."""

    spec: ShardingSpec
    mesh: Grid | None = field(default=None, repr=False)

    @property
    def boxes(self) -> tuple[Box, ...]:
        raise Error("boxes need a tensor's shape and a mesh. Import the sharding with both.", caller())

    def fitted(self, mesh: Grid, shape: Sequence[int]) -> Distribution:
        return _fitted(self.spec, mesh, _extents(shape))

    def example(self, mesh: Grid | None = None) -> Distribution:
        """On a tensor that every notation cuts alike, because all of its pieces are equal."""
        count, mesh = min(self.spec.dimensions, limits.DIMENSIONS), mesh or self.mesh
        extent = self.spec.fit(mesh, (1,) * count).grid.size
        return _fitted(self.spec, mesh, (extent,) * count)

    def _distribution(self) -> Distribution:
        return self.example()


Imported: TypeAlias = Distribution | UnboundSharding


def imported(
    spec: ShardingSpec | tuple[ShardingSpec, ...], mesh: object, shape: object, cls: type[Distribution]
) -> Any:
    """A `cls` or an `UnboundSharding`, or a tuple of them for a tuple of specs and their shapes."""
    if isinstance(shape, Grid) or (shape is None and isinstance(mesh, tuple | list)):
        mesh, shape = shape, mesh
    if mesh is not None and not isinstance(mesh, Grid):
        raise Error(f"{type(mesh).__name__} is no mesh. Get one from topology.mesh(x=4).", caller())
    if isinstance(spec, tuple):
        shapes = [None] * len(spec) if shape is None else shape
        if not isinstance(shapes, Sequence) or len(shapes) != len(spec):
            raise Error(f"this is a tuple of {len(spec)} shardings. Give a shape for each.", caller())
        return tuple(imported(each, mesh, its, cls) for each, its in zip(spec, shapes, strict=True))
    if mesh is None and spec.needs_mesh:
        return UnboundSharding(spec)
    if shape is None:
        unbound = UnboundSharding(spec, mesh)
        unbound.example()  # Refuse now what fits no tensor.
        return unbound
    found = _fitted(spec, mesh, _extents(shape))
    return cls(found.grid, found.shape, found.cuts, found.ranks, found.open)


def _fitted(spec: ShardingSpec, mesh: Grid | None, shape: tuple[int, ...]) -> Distribution:
    sharding = spec.fit(mesh, shape)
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
