"""The predicted time of an SPMD program. One walk serves the planner, `plan.cost` and the timeline."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from meshdsl.collectives.algorithms.mpi_allreduce import repriced
from meshdsl.collectives.rounds import Round
from meshdsl.collectives.selection import Exchange
from meshdsl.spmd.analysis.peak_memory import peak_memory
from meshdsl.spmd.ir import SpmdProgram, SpmdStep, walk
from meshdsl.support.display import Plottable
from meshdsl.support.element_types import Floats
from meshdsl.topology.network import Network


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
    """The network that it is priced on. After `plan.on`, its algorithm was chosen for another."""
    overlapped: bool = False
    """It runs asynchronously, beside kernels."""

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
    """The predicted cost of one call, on arguments that are already placed."""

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


class StepTime(NamedTuple):
    position: int
    """In the order of `walk`."""
    runs: float
    """How often it runs in one call. A branch runs a fraction of a time."""
    compute_seconds: Floats
    """For each rank, in one run."""
    hidden_seconds: float
    """What overlap saves in one run."""


class Timing:
    """Each step starts when the one before has ended on all ranks, unless it is asynchronous."""

    def __init__(self, spmd: SpmdProgram, network: Network) -> None:
        self.spmd, self.network = spmd, network
        self.steps: dict[SpmdStep, StepTime] = {}
        self.exchanges: dict[SpmdStep, Communication] = {}
        asynchronous = spmd.asynchronous
        for position, (step, runs, estimated) in enumerate(walk(spmd.steps)):
            self.steps[step] = StepTime(
                position, runs, step.compute_seconds(network), step.hidden_seconds(network)
            )
            if step.exchange:
                self.exchanges[step] = Communication(
                    tensor=step.name,
                    kind=step.kind,
                    cause=str(step.cause),
                    count=math.ceil(round(runs, 6)),
                    estimated=estimated or step.estimated,
                    exchange=step.exchange,
                    network=network,
                    overlapped=step in asynchronous,
                )
        times = self.steps.values()
        self.compute_seconds = float(sum(each.runs * float(each.compute_seconds.max()) for each in times))
        self.communication_seconds = float(sum(each.count * each.seconds for each in self.exchanges.values()))
        self.overlap_seconds = float(sum(each.runs * each.hidden_seconds for each in times))
        self.seconds = self.compute_seconds + self.communication_seconds - self.overlap_seconds

    def cost(self) -> Cost:
        ranks = self.network.size
        flops = sum((time.runs * step.operations() for step, time in self.steps.items()), np.zeros(ranks))
        return Cost(
            self.seconds,
            self.compute_seconds,
            self.communication_seconds,
            sum(each.count * each.nbytes for each in self.exchanges.values()),
            tuple(flops.round(6).tolist()),
            tuple(peak_memory(self.spmd, ranks).nbytes.tolist()),
            self.overlap_seconds,
        )
