"""A plan's steps: what every rank does, in order, to its own part of each tensor."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TypeAlias

from meshdsl.collectives.selection import Exchange
from meshdsl.graph.ir import Argument, Control
from meshdsl.graph.kernels import Kernel, Tensor
from meshdsl.graph.statements import Check
from meshdsl.scalar.expressions import Symbol
from meshdsl.sharding.boxes import Boxes
from meshdsl.sharding.grid import Axes
from meshdsl.sharding.sharding import Sharding
from meshdsl.spmd.kernel_partition import Split
from meshdsl.spmd.resharding import Delivery
from meshdsl.support.element_types import Mask


class Allocation:
    """The boxes that ranks have room for. Values that take one another's place share it, so it only grows."""

    def __init__(self, boxes: Boxes) -> None:
        self._boxes = boxes
        self._merged_into: Allocation | None = None

    @property
    def root(self) -> "Allocation":
        storage = self
        while storage._merged_into:
            storage = storage._merged_into
        return storage

    @property
    def boxes(self) -> Boxes:
        return self.root._boxes

    def include(self, boxes: Boxes) -> None:
        self.root._boxes = self.boxes.hull(boxes)

    def merge(self, other: "Allocation") -> None:
        if other.root is not self.root:
            self.include(other.boxes)
            other.root._merged_into = self.root


@dataclass(frozen=True, eq=False)
class Local:
    """A tensor as the ranks hold it at one point of the program."""

    tensor: Tensor
    storage: Allocation
    valid: tuple[Boxes, ...]
    """The elements whose values are there."""
    sharding: Sharding | None = None
    """Who owns what. A copy that was fetched for one kernel has no owners."""
    partial: Axes = ()


@dataclass(frozen=True, eq=False)
class Allocate:
    result: Local


@dataclass(frozen=True, eq=False)
class Move:
    """An exchange, with any copying within ranks."""

    source: Local
    result: Local
    in_place: bool
    delivery: Delivery
    exchange: Exchange | None
    cause: str
    is_halo: bool = False

    @property
    def kind(self) -> str:
        return "halo" if self.is_halo else self.exchange.kind if self.exchange else "copy"


@dataclass(frozen=True, eq=False)
class Together:
    """Moves in place that share one exchange, whose demand has their pieces one after another."""

    moves: tuple[Move, ...]
    exchange: Exchange


@dataclass(frozen=True, eq=False)
class Relabel:
    """The same elements in the same place, under another name or with other owners."""

    source: Local
    result: Local


@dataclass(frozen=True, eq=False)
class Seed:
    """All but the first ranks of a reduction replace their part by the identity."""

    source: Local
    result: Local
    first: Mask
    combiner: str


@dataclass(frozen=True, eq=False)
class Run:
    split: Split
    operands: tuple[Local, ...]
    results: tuple[Local, ...]


@dataclass(frozen=True, eq=False)
class Stack:
    """Each rank's partial result becomes its own layer of a tensor with one more dimension."""

    source: Local
    result: Local


@dataclass(frozen=True, eq=False)
class Select:
    """A selection's body merges the layers of its stacked partial results, in order."""

    kernel: Kernel
    operands: tuple[Local, ...]
    results: tuple[Local, ...]


@dataclass(frozen=True, eq=False)
class ReadScalar:
    source: Local
    symbol: Symbol


@dataclass(frozen=True, eq=False)
class Finish:
    """Waits for exchanges, which have travelled since their own steps, and gives their buffers back."""

    exchanges: tuple[Move | Together, ...]
    beside: tuple[Run, ...]
    sources: tuple[Local, ...]
    results: tuple[Local, ...]


@dataclass(eq=False)
class Region:
    parameters: list[Local] = field(default_factory=list)
    steps: list["SpmdOp"] = field(default_factory=list)
    yields: list[Local] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class ControlOp:
    control: Control
    inits: list[Local]
    regions: list[Region]
    results: list[Local]


SpmdOp: TypeAlias = (
    Allocate
    | Move
    | Together
    | Finish
    | Relabel
    | Seed
    | Run
    | Stack
    | Select
    | ReadScalar
    | Check
    | ControlOp
)


@dataclass(frozen=True, eq=False)
class Port:
    """An argument or a parameter, as it comes in and, if it changes, as it goes back."""

    argument: Argument
    given: Local
    final: Local | None


@dataclass(frozen=True, eq=False)
class SpmdProgram:
    name: str
    arguments: list[Port]
    parameters: list[Port]
    steps: list[SpmdOp]
    results: list[Local]
    shardings: dict[Tensor, Sharding]

    @property
    def ports(self) -> list[Port]:
        return [*self.arguments, *self.parameters]


def moves_of(step: Move | Together) -> tuple[Move, ...]:
    return step.moves if isinstance(step, Together) else (step,)


def walk(
    steps: list[SpmdOp], count: float = 1, estimated: bool = False
) -> Iterator[tuple[SpmdOp, float, bool]]:
    """Every step at any depth, with how often it runs and whether that is an estimate."""
    for step in steps:
        yield step, count, estimated
        if isinstance(step, ControlOp):
            for region in step.regions:
                yield from walk(
                    region.steps, count * step.control.repeats, estimated or step.control.estimated
                )
