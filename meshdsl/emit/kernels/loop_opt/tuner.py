"""Choose what to do with each loop of a nest, from the outside in."""

import math
from functools import cached_property

from meshdsl.emit.kernels.loop_opt import lanes
from meshdsl.emit.kernels.loop_opt.contractions import Contraction, in_boxes
from meshdsl.emit.kernels.loop_opt.tiles import untiled
from meshdsl.emit.kernels.loop_opt.totals import with_total_apart
from meshdsl.graph.analysis.dependences import Dependences
from meshdsl.graph.analysis.facts import LoopFacts
from meshdsl.graph.statements import (
    Body,
    For,
    Statement,
    accesses,
    bodies,
    declared,
    stores,
    walk,
    with_bodies,
)

SMALLEST_CONTRACTION = 512
"""With fewer iterations, a call costs more than it saves."""


def tuned(body: Body) -> Body:
    return _Tuner(body).tuned(body)


class _Tuner:
    def __init__(self, body: Body) -> None:
        self._body, self._scratch = body, declared(body)

    @cached_property
    def _dependences(self) -> Dependences:
        return Dependences(self._body)

    def tuned(self, body: Body) -> Body:
        result: list[Statement] = []
        for statement in body:
            better = self._loop(statement) if isinstance(statement, For) and accesses([statement]) else None
            result += better or [with_bodies(statement, list(map(self.tuned, bodies(statement))))]
        return tuple(result)

    def _loop(self, loop: For) -> Body | None:
        if boxes := self._boxes(loop):
            return boxes
        inner = [each for each in walk(loop.body) if isinstance(each, For)]
        if not inner:
            return None if loop.values is not None else with_total_apart(self._facts(loop))
        width = self._width(loop)
        if not width or any(map(self._boxes, inner)):
            return None
        if width == lanes.NARROW and lanes.WIDE in map(self._width, inner):
            return None
        return lanes.in_lanes(self._facts(loop), width)

    def _boxes(self, loop: For) -> Body | None:
        if len(stores([loop])) != 1 or any(each.buffer in self._scratch for each in accesses([loop])):
            return None
        if not (contraction := Contraction.of(loop) or untiled(loop)):
            return None
        iterations = math.prod(self._facts(each).most_trips for each in walk([loop]) if isinstance(each, For))
        return in_boxes(contraction) if iterations >= SMALLEST_CONTRACTION else None

    def _width(self, loop: For) -> int | None:
        return lanes.best_width(loop, self._dependences)

    def _facts(self, loop: For) -> LoopFacts:
        return LoopFacts(loop, self._dependences)
