"""The methods that write a sharding in other systems' notations."""

from abc import ABC, abstractmethod
from typing import Any

from meshdsl.sharding.distribution import Distribution
from meshdsl.sharding.notations import dtensor, hlo, partition_spec, shardy


class Exportable(ABC):
    @abstractmethod
    def _distribution(self) -> Distribution: ...

    def to_hlo(self) -> str:
        """Export as XLA's text, with an explicit list of ranks.

        Example:
            >>> plan.sharding("x").to_hlo()
            '{devices=[2,1]0,1}'
        """
        return hlo.write(self._distribution())

    def to_shardy(self, symbol: str | None = None) -> str:
        """Export as Shardy's text.

        Args:
            symbol: The name by which to refer to the mesh. Without one, the mesh is inlined.

        Example:
            >>> plan.sharding("x").to_shardy("mesh")
            '#sdy.sharding<@mesh, [{"data"}, {}]>'
        """
        return shardy.write(self._distribution(), None if symbol is None else str(symbol).removeprefix("@"))

    def to_partition_spec(self) -> Any:
        """Export for a JAX mesh that has the same axes, and its devices placed as `mesh.ranks`.

        Example:
            >>> import jax
            >>> plan.sharding("x").to_partition_spec() == jax.sharding.PartitionSpec("data", None)
            True
        """
        return partition_spec.write(self._distribution())

    def to_dtensor(self) -> tuple[Any, ...]:
        """Export as the placements for a PyTorch `DeviceMesh` of `mesh.ranks`.

        Example:
            >>> import torch
            >>> plan.sharding("x").to_dtensor()
            (Shard(dim=0),)
        """
        return dtensor.write(self._distribution())
