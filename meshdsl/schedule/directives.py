"""Directives: what a schedule demands of a plan."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum

from meshdsl.collectives.custom.algorithm import Algorithm
from meshdsl.errors import Location
from meshdsl.schedule.handles import KernelKey, LoopKey, TensorKey
from meshdsl.sharding.grid import Axes
from meshdsl.sharding.notations.spec import ShardingSpec


class Auto(Enum):
    """`md.AUTO` stands in for a dimension's axes in `mesh.shard`, and leaves that dimension to the planner.

    Example:
        >>> md.plan(program, mesh, mesh.shard("x", "data", md.AUTO)).sharding("x")
        Sharding([8@data, 4])
    """

    AUTO = "AUTO"

    def __repr__(self) -> str:
        return "md.AUTO"


AUTO = Auto.AUTO
"""In place of a dimension's axes in `mesh.shard`, it leaves that dimension to the planner."""


MOST_STEPS = 64
"""In one temporal block. Each step adds code."""
MOST_THREADS = 1024
"""For one rank."""


@dataclass(frozen=True)
class Shard:
    tensor: TensorKey
    dims: tuple[Axes | Auto, ...]
    """An empty tuple leaves a dimension unsplit."""
    sizes: tuple[tuple[int, tuple[int, ...]], ...] = ()
    """Dimensions that are cut by hand, each with the sizes of its pieces."""
    at: KernelKey | None = None
    reverse: tuple[int, ...] = ()
    """Dimensions whose last piece goes to the first position."""
    location: Location | None = field(default=None, compare=False)
    pattern: ShardingSpec | None = None
    """An imported sharding that awaits the tensor's shape. `dims` then only say which axes it uses."""


@dataclass(frozen=True)
class Pin:
    tensor: TensorKey
    rank: int
    location: Location | None = field(default=None, compare=False)


@dataclass(frozen=True)
class Tie:
    result: TensorKey
    argument: TensorKey
    location: Location | None = field(default=None, compare=False)


@dataclass(frozen=True)
class SplitLoops:
    loops: tuple[LoopKey, ...]
    axes: Axes
    location: Location | None = field(default=None, compare=False)


@dataclass(frozen=True)
class Distribute:
    """Fixes one kernel's split completely."""

    kernel: KernelKey
    loops: tuple[Axes, ...]
    points: tuple[tuple[int, tuple[int, ...]], ...] = ()
    """Loops that are cut by hand, each with the iterations at which a new piece begins."""
    reverse: tuple[int, ...] = ()
    rank: int | None = None
    partial: Axes = ()
    location: Location | None = field(default=None, compare=False)


@dataclass(frozen=True)
class Force:
    algorithm: str | Algorithm
    """The name of one of ours, or a user's that is frozen."""
    tensor: TensorKey | None = None
    kind: str | None = None
    location: Location | None = field(default=None, compare=False)


@dataclass(frozen=True)
class Deepen:
    loop: LoopKey
    steps: int
    location: Location | None = field(default=None, compare=False)


@dataclass(frozen=True)
class Overlap:
    wanted: bool
    location: Location | None = field(default=None, compare=False)


@dataclass(frozen=True)
class Tile:
    kernel: KernelKey
    sizes: tuple[int, ...]
    """0 leaves a loop whole."""
    location: Location | None = field(default=None, compare=False)


@dataclass(frozen=True)
class ExactFloats:
    location: Location | None = field(default=None, compare=False)


@dataclass(frozen=True)
class FastFloats:
    location: Location | None = field(default=None, compare=False)


@dataclass(frozen=True)
class LowerWith:
    text: str = field(repr=False)
    location: Location | None = field(default=None, compare=False)


@dataclass(frozen=True)
class UseThreads:
    count: int
    location: Location | None = field(default=None, compare=False)


CodegenDirective = Tile | ExactFloats | FastFloats | LowerWith | UseThreads
"""These steer the code generation of each rank, and not the planner."""

Directive = Shard | Pin | Tie | SplitLoops | Distribute | Force | Deepen | Overlap | CodegenDirective


def named_axes(directives: Sequence[Directive]) -> list[str]:
    groups = [dim for each in directives if isinstance(each, Shard) for dim in each.dims if dim is not AUTO]
    groups += [each.axes for each in directives if isinstance(each, SplitLoops)]
    groups += [axes for each in directives if isinstance(each, Distribute) for axes in each.loops]
    return list(dict.fromkeys(axis for axes in groups for axis in axes))
