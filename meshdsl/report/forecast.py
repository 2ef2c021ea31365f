"""Lay the predicted times of a plan's steps out on a clock, with the first iterations of each loop."""

from functools import cache
from typing import NamedTuple

import numpy as np

from meshdsl.collectives.algorithms.mpi_allreduce import LIBRARY
from meshdsl.collectives.selection import Exchange
from meshdsl.collectives.simulation.pricing import finish_times
from meshdsl.report.timeline import COUNTED, Activity, Span, Timeline
from meshdsl.spmd.analysis.time import Communication, Timing
from meshdsl.spmd.ir import SpmdStep, walk
from meshdsl.spmd.steps import ControlStep
from meshdsl.support.element_types import Floats

_ITERATIONS_SHOWN = 3
_MOST_CELLS = 2_000_000
"""Steps times ranks. Beyond this, loops show fewer iterations."""
_ROUNDING = 1e-9


class Visit(NamedTuple):
    """The start of an interval, and the steps that fill it, by their positions in the order of `walk`."""

    start: float
    steps: range


class Forecast:
    def __init__(self, timing: Timing) -> None:
        self.spmd, self.network = spmd, network = timing.spmd, timing.network
        self.now = 0.0
        self.visits: list[Visit] = []
        self._timing = timing
        self._numbers = {step: number for number, step in enumerate(timing.exchanges)}
        self._finish_times = cache(self._find_finish_times)
        counts = range(2, _ITERATIONS_SHOWN + 1)
        affordable = (shown for shown in counts if _visits(spmd.steps, shown) * network.size <= _MOST_CELLS)
        self._iterations = max(affordable, default=1)
        self._rows: list[tuple[Span, Floats, Floats]] = []
        self._totals = np.zeros((len(COUNTED), network.size))
        self._in_flight = 0.0
        self._add(spmd.steps, 1)

    def timeline(self) -> Timeline:
        shape = len(self._rows), self.network.size
        return Timeline(
            self.spmd.name,
            measured=False,
            seconds=self.now,
            hosts=self.network.nodes,
            spans=tuple(span for span, _, _ in self._rows),
            starts=np.array([starts for _, starts, _ in self._rows]).reshape(shape),
            stops=np.array([stops for _, _, stops in self._rows]).reshape(shape),
            totals=dict(zip(COUNTED, self._totals, strict=True)),
        )

    def _add(self, steps: list[SpmdStep], iterations: float) -> None:
        """Lays out one of the `iterations` of the loops around the steps, with its share of their time."""
        for step in steps:
            time = self._timing.steps[step]
            self.visits.append(Visit(self.now, range(time.position, time.position + 1)))
            if time.compute_seconds.any():
                span = Span("compute", step.name, {"source": str(step.location)})
                self._in_step(span, time.runs / iterations * time.compute_seconds)
            if exchange := self._timing.exchanges.get(step):
                self._exchange(self._numbers[step], exchange, exchange.count / iterations)
            if step.awaited:
                self._wait(step, time.runs / iterations * time.hidden_seconds)
            if isinstance(step, ControlStep):
                self._control(step, time.position, iterations)

    def _exchange(self, number: int, exchange: Communication, share: float) -> None:
        durations = share * exchange.seconds * self._finish_times(exchange.exchange)
        if exchange.overlapped:
            self._record(exchange_span("overlapped", number, exchange), self.now + self._in_flight, durations)
            self._in_flight += share * exchange.seconds
        else:
            self._in_step(exchange_span("communication", number, exchange), durations)

    def _wait(self, step: SpmdStep, hidden: float) -> None:
        names = [name_of(self._timing.exchanges[each]) for each in step.awaited]
        span = Span("communication", f"rest of {', '.join(dict.fromkeys(names))}", {})
        self._in_step(span, np.array([max(self._in_flight - hidden, 0.0)]))
        self._in_flight = 0.0

    def _control(self, loop: ControlStep, position: int, iterations: float) -> None:
        body, repeats = _body(loop), loop.control.repeats
        if repeats <= 1:
            self._add(body, iterations)
            return
        start, before = self.now, self._totals.copy()
        for _ in range(shown := min(int(repeats), self._iterations)):
            self._add(body, iterations * repeats)
        if (rest := repeats - shown) and (seconds := (self.now - start) * rest / shown):
            self.visits.append(Visit(self.now, range(position, position + len(list(walk([loop]))))))
            self._record(_summary(loop, rest), self.now, np.full(self.network.size, seconds))
            self._totals += (self._totals - before) * rest / shown
            self.now += seconds

    def _in_step(self, span: Span, durations: Floats) -> None:
        """Ranks that end early wait for the last."""
        durations, longest = np.broadcast_to(durations, self.network.size), float(durations.max())
        durations = np.where(durations < longest * (1 - _ROUNDING), durations, longest)
        self._record(span, self.now, durations)
        self._record(Span("waiting", f"after {span.name}", {}), self.now + durations, longest - durations)
        self.now += longest

    def _record(self, span: Span, start: float | Floats, durations: Floats) -> None:
        if durations.any():
            self._rows.append((span, np.broadcast_to(start, durations.shape), start + durations))
            if span.activity in COUNTED:
                self._totals[COUNTED.index(span.activity)] += durations

    def _find_finish_times(self, exchange: Exchange) -> Floats:
        """As fractions of the latest. The library's rounds are unknown, so all ranks take as long."""
        times = finish_times(self.network, exchange.rounds)
        return times / times.max() if exchange.algorithm != LIBRARY and times.any() else np.ones(len(times))


def name_of(exchange: Communication) -> str:
    return f"{exchange.kind} of {exchange.tensor}"


def exchange_span(activity: Activity, number: int, exchange: Communication) -> Span:
    details = {"algorithm": exchange.algorithm, "cause": exchange.cause}
    return Span(activity, name_of(exchange), {"exchange": number, **details})


def _summary(loop: ControlStep, runs: float) -> Span:
    control = loop.control
    iterations = round(runs * control.depth, 1)
    count = f"{'about ' * control.estimated}{iterations:.12g} more iteration{'s' * (iterations != 1)}"
    name = f"{count} of {control.loop.name}" if control.loop else count
    return Span("summary", name, {"iterations": iterations, "estimated": control.estimated})


def _body(loop: SpmdStep) -> list[SpmdStep]:
    return [step for region in loop.regions for step in region.steps]


def _visits(steps: list[SpmdStep], shown: int) -> int:
    inner = (min(max(int(step.repeats), 1), shown) * _visits(_body(step), shown) for step in steps)
    return len(steps) + sum(inner)
