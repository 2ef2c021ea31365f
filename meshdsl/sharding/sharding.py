"""`md.Sharding`: a tensor's distribution, with its conversions from and to other systems' notations."""

from collections.abc import Sequence
from typing import Any

from meshdsl.sharding.distribution import Distribution
from meshdsl.sharding.grid import Grid
from meshdsl.sharding.notations import dtensor, hlo, partition_spec, shardy
from meshdsl.sharding.notations.exporting import Exportable
from meshdsl.sharding.notations.importing import imported
from meshdsl.support.display import Plottable


class Sharding(Distribution, Exportable, Plottable):
    """Which box of a tensor each rank owns. `plan.sharding` and the `from_` methods make one.

    An import keeps its source's cuts. Without a shape or a mesh it has no boxes, but `mesh.shard` takes it
    and it can be exported. An export that would change an element's owner is refused.

    Example:
        >>> rows = plan.sharding("x")
        >>> rows, rows.boxes[1]
        (Sharding([8@data, 4]), (range(4, 8), range(0, 4)))
    """

    @classmethod
    def from_hlo(cls, text: str, mesh: Grid | None = None, shape: Sequence[Any] | None = None) -> Any:
        """Import an XLA sharding, or a tuple of them.

        Args:
            text: As HLO writes it. Its devices are ranks.
            mesh: The mesh to put it on.
            shape: The tensor's shape, or one for each sharding of a tuple.

        Example:
            >>> md.Sharding.from_hlo("{devices=[2,1]0,1}", mesh, (8, 4))
            Sharding([8@data, 4])
        """
        return imported(hlo.parse(text), mesh, shape, cls)

    @classmethod
    def from_shardy(cls, text: str, mesh: Grid | None = None, shape: Sequence[Any] | None = None) -> Any:
        """Import a Shardy sharding, or a `sharding_per_value` as a tuple.

        Args:
            text: A `#sdy.sharding<…>`. Its mesh is inlined, or an `sdy.mesh` before it, or else `mesh`.
            mesh: The mesh to put it on.
            shape: The tensor's shape, or one for each sharding of a tuple.

        Example:
            >>> md.Sharding.from_shardy('#sdy.sharding<@mesh, [{"data"}, {}]>', mesh, (8, 4))
            Sharding([8@data, 4])
        """
        return imported(shardy.parse(text), mesh, shape, cls)

    @classmethod
    def from_partition_spec(
        cls, spec: object, mesh: Grid | None = None, shape: Sequence[int] | None = None
    ) -> Any:
        """Import a JAX sharding.

        Args:
            spec: A `PartitionSpec`, its text, a tuple of its entries, or a `NamedSharding`.
            mesh: The mesh to put it on.
            shape: The tensor's shape.

        Example:
            >>> md.Sharding.from_partition_spec(("data", None), mesh, (8, 4))
            Sharding([8@data, 4])
        """
        return imported(partition_spec.parse(spec), mesh, shape, cls)

    @classmethod
    def from_dtensor(
        cls, placements: object, mesh: Grid | None = None, shape: Sequence[int] | None = None
    ) -> Any:
        """Import a PyTorch DTensor's placements.

        Args:
            placements: One for each axis of the mesh, as objects or as text.
            mesh: The mesh to put it on.
            shape: The tensor's shape.

        Example:
            >>> md.Sharding.from_dtensor("[Shard(0)]", mesh, (8, 4))
            Sharding([8@data, 4])
        """
        return imported(dtensor.parse(placements), mesh, shape, cls)

    def _distribution(self) -> Distribution:
        return self

    def _picture(self) -> tuple[object, ...]:
        return "tiles", self
