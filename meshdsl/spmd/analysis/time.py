"""What a schedule costs on a network: its exchanges, its time, its work and its memory."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from meshdsl.collectives.algorithms.mpi_allreduce import repriced
from meshdsl.collectives.algorithms.sparse import Sparse
from meshdsl.collectives.rounds import Round
from meshdsl.collectives.selection import Exchange
from meshdsl.spmd.analysis import roofline
from meshdsl.spmd.analysis.peak_memory import peak_memory
from meshdsl.spmd.ir import (
    CombinedExchangeStep,
    ExchangeStep,
    KernelStep,
    SpmdProgram,
    WaitStep,
    moves_of,
    walk,
)
from meshdsl.support.display import Plottable
from meshdsl.topology.network import Network

HANDOVER_SECONDS = 5e-5
"""To hand exchanges to another thread, and to get them back."""


@dataclass(frozen=True)
class Communication(Plottable):
    """One exchange of a plan."""

    tensor: str
    kind: str
    cause: str
    count: int
    """How often it runs in one call."""
    estimated: bool
    """The count or the bytes depend on values at run time."""
    exchange: Exchange = field(repr=False)
    network: Network = field(repr=False)
    """What it is priced on, which need not be what it was chosen for."""
    overlapped: bool = False
    """It travels while kernels run."""

    @property
    def seconds(self) -> float:
        """The network's time for one run."""
        return self._priced.seconds

    @property
    def lower_bound(self) -> float:
        """Seconds that no algorithm can beat."""
        return self._priced.lower_bound

    @property
    def bottleneck(self) -> str | None:
        """The link that is busy for longest."""
        return self._priced.bottleneck

    @cached_property
    def _priced(self) -> Exchange:
        return repriced(self.exchange, self.network)

    @property
    def algorithm(self) -> str:
        return self.exchange.algorithm

    @property
    def alternatives(self) -> Sequence[Exchange]:
        """The other candidates, cheapest first."""
        others = (repriced(each, self.network) for each in self.exchange.alternatives)
        return sorted(others, key=lambda each: each.seconds)

    @property
    def rounds(self) -> Sequence[Round]:
        return self.exchange.rounds

    @property
    def nbytes(self) -> int:
        """What all ranks send in one run."""
        return self.exchange.nbytes

    def _picture(self) -> tuple[object, ...]:
        return "collectives", self._priced, self.alternatives


@dataclass(frozen=True)
class Cost:
    """Of one call, on arguments that are already placed."""

    seconds: float
    compute_seconds: float
    communication_seconds: float
    bytes_sent: int
    flops: tuple[float, ...]
    """For each rank. Integer operations count too."""
    memory: tuple[int, ...]
    """Each rank's peak, in bytes."""
    overlap_seconds: float = 0.0
    """What is saved by computing and communicating at once."""


def communication(schedule: SpmdProgram, network: Network) -> tuple[Communication, ...]:
    steps = []
    finishes = (step for step, _, _ in walk(schedule.steps) if isinstance(step, WaitStep))
    overlapped = {each for step in finishes for each in step.exchanges}
    for step, count, estimated in walk(schedule.steps):
        if isinstance(step, ExchangeStep | CombinedExchangeStep) and step.exchange:
            moves = moves_of(step)
            tensors = ", ".join(dict.fromkeys(move.result.tensor.name for move in moves))
            cause = moves[0].cause + f", with {len(moves) - 1} more" * (len(moves) > 1)
            runs = math.ceil(round(count, 6))
            steps.append(
                Communication(
                    tensors,
                    moves[0].kind,
                    cause,
                    runs,
                    estimated or isinstance(step.exchange, Sparse),
                    step.exchange,
                    network,
                    step in overlapped,
                )
            )
    return tuple(steps)


def cost(schedule: SpmdProgram, exchanges: Sequence[Communication], network: Network) -> Cost:
    runs = [(step.split, count) for step, count, _ in walk(schedule.steps) if isinstance(step, KernelStep)]
    computing, communicating = compute_seconds(schedule, network), _network_seconds(exchanges)
    flops = sum((count * roofline.operations(split) for split, count in runs), np.zeros(network.size))
    saved = overlap_seconds(schedule, network)
    return Cost(
        computing + communicating - saved,
        computing,
        communicating,
        sum(step.count * step.nbytes for step in exchanges),
        tuple(flops.round(6).tolist()),
        tuple(peak_memory(schedule, network.size).nbytes.tolist()),
        saved,
    )


def seconds(schedule: SpmdProgram, network: Network) -> float:
    one_by_one = compute_seconds(schedule, network) + _network_seconds(communication(schedule, network))
    return one_by_one - overlap_seconds(schedule, network)


def compute_seconds(schedule: SpmdProgram, network: Network) -> float:
    return float(
        sum(
            count * roofline.seconds(step.split, network)
            for step, count, _ in walk(schedule.steps)
            if isinstance(step, KernelStep)
        )
    )


def overlap_seconds(schedule: SpmdProgram, network: Network) -> float:
    finishes = ((step, count) for step, count, _ in walk(schedule.steps) if isinstance(step, WaitStep))
    return float(
        sum(count * hidden_seconds(step.exchanges, step.beside, network) for step, count in finishes)
    )


def hidden_seconds(
    exchanges: Sequence[ExchangeStep | CombinedExchangeStep], beside: Sequence[KernelStep], network: Network
) -> float:
    computing = sum(roofline.seconds(run.split, network) for run in beside)
    return max(min(hideable_seconds(exchanges, network), computing) - HANDOVER_SECONDS, 0.0)


def hideable_seconds(exchanges: Sequence[ExchangeStep | CombinedExchangeStep], network: Network) -> float:
    """Their time, less what their bytes take from the kernels on the way through memory."""
    priced = [repriced(each.exchange, network) for each in exchanges if each.exchange]
    return float(sum(each.seconds - 2 * each.nbytes / network.memory_bandwidth.sum() for each in priced))


def _network_seconds(exchanges: Sequence[Communication]) -> float:
    return float(sum(step.count * step.seconds for step in exchanges))
