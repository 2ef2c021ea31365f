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
class SpmdValue:
    """A tensor as the ranks hold it at one point of the program."""

    tensor: Tensor
    storage: Allocation
    valid: tuple[Boxes, ...]
    """The elements whose values are there."""
    sharding: Sharding | None = None
    """Who owns what. A copy that was fetched for one kernel has no owners."""
    partial: Axes = ()


@dataclass(frozen=True, eq=False)
class AllocateStep:
    result: SpmdValue


@dataclass(frozen=True, eq=False)
class ExchangeStep:
    """An exchange, with any copying within ranks."""

    source: SpmdValue
    result: SpmdValue
    in_place: bool
    delivery: Delivery
    exchange: Exchange | None
    cause: str
    is_halo: bool = False

    @property
    def kind(self) -> str:
        return "halo" if self.is_halo else self.exchange.kind if self.exchange else "copy"


@dataclass(frozen=True, eq=False)
class CombinedExchangeStep:
    """Moves in place that share one exchange, whose demand has their pieces one after another."""

    moves: tuple[ExchangeStep, ...]
    exchange: Exchange


@dataclass(frozen=True, eq=False)
class RelabelStep:
    """The same elements in the same place, under another name or with other owners."""

    source: SpmdValue
    result: SpmdValue


@dataclass(frozen=True, eq=False)
class IdentityInitStep:
    """All but the first ranks of a reduction replace their part by the identity."""

    source: SpmdValue
    result: SpmdValue
    first: Mask
    combiner: str


@dataclass(frozen=True, eq=False)
class KernelStep:
    split: Split
    operands: tuple[SpmdValue, ...]
    results: tuple[SpmdValue, ...]


@dataclass(frozen=True, eq=False)
class StackStep:
    """Each rank's partial result becomes its own layer of a tensor with one more dimension."""

    source: SpmdValue
    result: SpmdValue


@dataclass(frozen=True, eq=False)
class SelectionMergeStep:
    """A selection's body merges the layers of its stacked partial results, in order."""

    kernel: Kernel
    operands: tuple[SpmdValue, ...]
    results: tuple[SpmdValue, ...]


@dataclass(frozen=True, eq=False)
class ReadScalarStep:
    source: SpmdValue
    symbol: Symbol


@dataclass(frozen=True, eq=False)
class WaitStep:
    """Waits for exchanges, which have travelled since their own steps, and gives their buffers back."""

    exchanges: tuple[ExchangeStep | CombinedExchangeStep, ...]
    beside: tuple[KernelStep, ...]
    sources: tuple[SpmdValue, ...]
    results: tuple[SpmdValue, ...]


@dataclass(eq=False)
class SpmdRegion:
    parameters: list[SpmdValue] = field(default_factory=list)
    steps: list["SpmdStep"] = field(default_factory=list)
    yields: list[SpmdValue] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class ControlStep:
    control: Control
    inits: list[SpmdValue]
    regions: list[SpmdRegion]
    results: list[SpmdValue]


SpmdStep: TypeAlias = (
    AllocateStep
    | ExchangeStep
    | CombinedExchangeStep
    | WaitStep
    | RelabelStep
    | IdentityInitStep
    | KernelStep
    | StackStep
    | SelectionMergeStep
    | ReadScalarStep
    | Check
    | ControlStep
)


@dataclass(frozen=True, eq=False)
class SpmdArgument:
    """An argument or a parameter, as it comes in and, if it changes, as it goes back."""

    argument: Argument
    given: SpmdValue
    final: SpmdValue | None


@dataclass(frozen=True, eq=False)
class SpmdProgram:
    name: str
    arguments: list[SpmdArgument]
    parameters: list[SpmdArgument]
    steps: list[SpmdStep]
    results: list[SpmdValue]
    shardings: dict[Tensor, Sharding]

    @property
    def ports(self) -> list[SpmdArgument]:
        return [*self.arguments, *self.parameters]


def moves_of(step: ExchangeStep | CombinedExchangeStep) -> tuple[ExchangeStep, ...]:
    return step.moves if isinstance(step, CombinedExchangeStep) else (step,)


def walk(
    steps: list[SpmdStep], count: float = 1, estimated: bool = False
) -> Iterator[tuple[SpmdStep, float, bool]]:
    """Every step at any depth, with how often it runs and whether that is an estimate."""
    for step in steps:
        yield step, count, estimated
        if isinstance(step, ControlStep):
            for region in step.regions:
                yield from walk(
                    region.steps, count * step.control.repeats, estimated or step.control.estimated
                )
