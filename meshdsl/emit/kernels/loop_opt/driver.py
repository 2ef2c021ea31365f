"""Choose an optimisation for each loop of a nest, from the outside in."""

import math
from functools import cached_property

from meshdsl.emit.kernels.loop_opt import unroll_and_jam
from meshdsl.emit.kernels.loop_opt.contractions import ContractionNest, cover_with_boxes
from meshdsl.emit.kernels.loop_opt.scalar_replacement import promote_accumulator
from meshdsl.emit.kernels.loop_opt.untiling import untiled
from meshdsl.graph.analysis.dependence_queries import LoopDependences
from meshdsl.graph.analysis.dependences import Dependences
from meshdsl.graph.statements import (
    Body,
    For,
    Statement,
    accesses,
    bodies,
    declared,
    for_loops,
    stores,
    with_bodies,
)

MIN_CONTRACTION = 512
"""With fewer iterations, a call costs more than it saves."""


def optimize_loops(body: Body) -> Body:
    return _LoopOptimizer(body).optimize_loops(body)


class _LoopOptimizer:
    def __init__(self, body: Body) -> None:
        self._body, self._scratch = body, declared(body)

    @cached_property
    def _dependences(self) -> Dependences:
        return Dependences(self._body)

    def optimize_loops(self, body: Body) -> Body:
        result: list[Statement] = []
        for statement in body:
            better = self._loop(statement) if isinstance(statement, For) and accesses([statement]) else None
            result += better or [with_bodies(statement, list(map(self.optimize_loops, bodies(statement))))]
        return tuple(result)

    def _loop(self, loop: For) -> Body | None:
        if boxes := self._boxes(loop):
            return boxes
        inner = for_loops(loop.body)
        if not inner:
            return None if loop.values is not None else promote_accumulator(self._deps(loop))
        width = self._width(loop)
        if not width or any(map(self._boxes, inner)):
            return None
        if width == unroll_and_jam.NARROW and unroll_and_jam.WIDE in map(self._width, inner):
            return None
        return unroll_and_jam.unroll_and_jam(self._deps(loop), width)

    def _boxes(self, loop: For) -> Body | None:
        if len(stores([loop])) != 1 or any(each.buffer in self._scratch for each in accesses([loop])):
            return None
        if not (contraction := ContractionNest.of(loop) or untiled(loop)):
            return None
        iterations = math.prod(self._deps(each).max_trips for each in for_loops([loop]))
        return cover_with_boxes(contraction) if iterations >= MIN_CONTRACTION else None

    def _width(self, loop: For) -> int | None:
        return unroll_and_jam.best_width(loop, self._dependences)

    def _deps(self, loop: For) -> LoopDependences:
        return LoopDependences(loop, self._dependences)
