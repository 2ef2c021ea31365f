"""The spec of a tensor that is not split, which both HLO and Shardy can write."""

from dataclasses import dataclass

from meshdsl.errors import Error, caller
from meshdsl.sharding.distribution import Distribution
from meshdsl.sharding.grid import Grid
from meshdsl.sharding.notations.regridding import row_major
from meshdsl.sharding.notations.scanner import device_count
from meshdsl.sharding.notations.spec import ShardingSpec


@dataclass(frozen=True)
class UnshardedSpec(ShardingSpec):
    """On one device, or on all."""

    device: int | None = None
    open: bool = False
    group: int | None = None
    """XLA's `shard_as`: an open tensor must be split as the others of its group are."""

    @property
    def dimensions(self) -> int:
        return 0

    def fit(self, grid: Grid | None, shape: tuple[int, ...]) -> Distribution:
        least = device_count([(self.device or 0) + 1])
        if grid and grid.size < least:
            raise Error(f"the mesh has no rank {self.device}. Use one of at least {least} ranks.", caller())
        return Distribution(
            grid or row_major({"devices": least}),
            shape,
            (None,) * len(shape),
            None if self.device is None else (self.device,),
            tuple(range(len(shape))) if self.open else (),
        )
