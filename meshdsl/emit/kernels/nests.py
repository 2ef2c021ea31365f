"""Emit a loop nest as a call, which takes this rank's bounds, and its buffers with their origins."""

import math
from collections.abc import Sequence

import numpy as np
from mlir import ir

from meshdsl.emit.kernels.dealt_loops import DealtLoop, in_local_indices
from meshdsl.emit.kernels.loop_opt.driver import optimize_loops
from meshdsl.emit.kernels.loop_opt.thread_loops import MIN_ACCESSES, threaded_loops
from meshdsl.emit.kernels.loop_opt.wavefront_tiles import TileBounds, optimised_tile
from meshdsl.emit.kernels.ranges import loop_range
from meshdsl.emit.kernels.reshapes import only_reshapes
from meshdsl.emit.kernels.statements import StatementWriter
from meshdsl.emit.rank_tables import common_shape, per_rank
from meshdsl.emit.scopes import Slot
from meshdsl.emit.symbols import EmittedFunction, ModuleBuilder
from meshdsl.graph.kernels import Kernel, NestBody
from meshdsl.graph.statements import Body, Buffer, For, If, bodies, clamped, with_bodies
from meshdsl.mlir.attributes import LONG_SUMS, NEST, RESHAPE
from meshdsl.mlir.build import as_type, cast, mark, tensor_type
from meshdsl.mlir.indices import DYNAMIC, Index
from meshdsl.mlir.scalars import Scope
from meshdsl.scalar.expressions import Scalar, Symbol, Variable, as_scalar, compare, is_speculatable
from meshdsl.sharding.boxes import Boxes
from meshdsl.spmd.cyclic_loops import followed_by_operand
from meshdsl.spmd.kernel_partition import KernelSplit
from meshdsl.spmd.steps import KernelStep
from meshdsl.spmd.wavefronts.steps import WavefrontStep
from meshdsl.support.element_types import Integers

_LONG_SUM = 16


class NestEmitter:
    def __init__(
        self,
        step: KernelStep | WavefrontStep,
        body: NestBody,
        slots: Sequence[Slot],
        functions: ModuleBuilder,
    ) -> None:
        self._step, self._body, self._kernel = step, body, step.split.kernel
        self._slots, self._functions = slots, functions
        self._parameters: dict[Symbol, ir.Value] = {}
        """The numbers that differ between ranks."""
        self._tile = _whole_tile(step.split)

    def emit(self, tensors: Sequence[ir.Value], scope: Scope) -> tuple[ir.Operation, list[ir.Value]]:
        """The call on local tensors, and its results."""
        windows, origins = [], {}
        for tensor, local, buffer in zip(tensors, self._step.operands, self._body.buffers, strict=True):
            stored = local.storage.boxes
            origins[buffer] = [
                self._parameter(f"{buffer.name}.origin{dim}", per_rank(low, "origin"))
                for dim, low in enumerate(_local_origins(stored).T)
            ]
            # The nest may hold constant indices that only other ranks reach, and that a static shard lacks.
            shape = np.array(common_shape(stored.sizes))
            shape[shape < buffer.shape] = DYNAMIC
            windows.append(cast(tensor, tensor_type(shape.tolist(), buffer.element)))
        body = self._restricted()
        body = self._dealt(body, origins, scope) if self._step.split.order else body
        wavefront = self._kernel.wavefront
        body = (
            optimised_tile(body, wavefront, self._tile) if wavefront and self._tile else optimize_loops(body)
        )
        function = self._function(body, origins, [window.type for window in windows])
        call = function.call([*self._parameters.values(), *windows, *map(scope, self._kernel.symbols)])
        return call, list(call.results)

    def _parameter(self, name: str, value: Index) -> Scalar:
        if isinstance(value, int):
            return as_scalar(value)
        self._parameters[symbol := Symbol("index", name)] = value
        return symbol

    def _restricted(self) -> Body:
        split, variables = self._step.split, self._body.variables
        limits = {
            variables[at]: self._bounds(at) for at, loop in enumerate(self._kernel.loops) if loop.splittable
        }
        body = _within(self._body.statements, limits)
        if split.active.all():
            return body
        is_active = compare(
            "ne", self._parameter("active", per_rank(split.active.astype(np.int64), "flag")), 0
        )
        return (If(is_active, body, (), self._kernel.location),)

    def _dealt(self, body: Body, origins: dict[Buffer, list[Scalar]], scope: Scope) -> Body:
        """The origins of the dealt dimensions move into their subscripts, which so stay within bounds."""
        split, variables, loops = self._step.split, self._body.variables, {}
        for variable, loop, dealing in zip(variables, self._kernel.loops, split.order, strict=True):
            if dealing:
                positions, span = split.grid.positions(dealing.axes), loop.span
                position = self._parameter(f"{loop.name}.position", per_rank(positions, "position"))
                first, end = (dealing.local_bound(each, positions) for each in (span.start, span.stop))
                loops[variable] = DealtLoop(dealing, position, range(int(first.min()), int(end.max())))
        subscripts: dict[Buffer, list[Scalar | None]] = {}
        for operand, buffer in zip(self._kernel.operands, self._body.buffers, strict=True):
            subscripts[buffer] = [None] * len(buffer.shape)
            for dim, follows in enumerate(followed_by_operand(self._kernel)[operand]):
                if follows and split.order[follows[0]]:
                    subscripts[buffer][dim] = variables[follows[0]] - origins[buffer][dim]
                    origins[buffer][dim] = as_scalar(0)

        def hoisted(name: str, bound: Scalar) -> Scalar:
            """The analyses of the nest then needn't take its divisions apart."""
            is_invariant = all(isinstance(leaf, Symbol) for leaf in bound.leaves)
            if not (bound.leaves and is_invariant and is_speculatable(bound)):
                return bound
            return self._parameter(name, Scope(dict(self._parameters.items()), scope)(bound))

        return in_local_indices(body, loops, subscripts, hoisted)

    def _bounds(self, at: int) -> tuple[Scalar, Scalar]:
        split, loop = self._step.split, self._kernel.loops[at]
        low, high = split.undealt_pieces.low[:, at], split.undealt_pieces.high[:, at]
        lower: Index = loop.span.start
        upper: Index = loop.span.stop
        if (low != lower).any() or (high != upper).any():
            begin, end, _ = loop_range(split, at, self._slots, low, high)
            lower, upper = (
                (begin if (low != lower).any() else lower),
                (end if (high != upper).any() else upper),
            )
        return self._parameter(f"{loop.name}.lower", lower), self._parameter(f"{loop.name}.upper", upper)

    def _function(
        self, body: Body, origins: dict[Buffer, list[Scalar]], window_types: list[ir.Type]
    ) -> EmittedFunction:
        parameters, buffers, symbols = list(self._parameters), self._body.buffers, self._kernel.symbols
        types = [*(as_type(x.type) for x in parameters), *window_types, *(as_type(x.type) for x in symbols)]
        names = [each.name for group in (parameters, buffers, symbols) for each in group]
        with self._functions.define(f"{self._kernel.name}.nest", types, names, inline=False) as function:
            mark(function.definition, NEST)
            if _has_long_sums(self._kernel):
                mark(function.definition, LONG_SUMS)
            if isinstance(self._step, KernelStep) and only_reshapes(self._step, self._body):
                mark(function.definition, RESHAPE)
            values = iter(function.arguments)
            scope = Scope({parameter: next(values) for parameter in parameters})
            tensors = {buffer: next(values) for buffer in buffers}
            scope.values.update(zip(symbols, values, strict=True))
            is_long = self._kernel.operations >= MIN_ACCESSES / 4 and not self._tile
            shared = threaded_loops(body) if is_long else ()
            StatementWriter(body, origins, shared).write(body, scope, tensors)
            function.results = [tensors[buffer] for buffer in buffers[len(self._kernel.inputs) :]]
        return function


def _whole_tile(split: KernelSplit) -> TileBounds | None:
    """For a wavefront that is best run in blocks, even with all its rows on one rank."""
    if not (wavefront := split.kernel.wavefront) or not wavefront.is_cache_blocked or split.order:
        return None
    if not wavefront.has_products and any(loop.kind == "parallel" for loop in split.kernel.loops):
        return None  # Threads can share that loop, but not a block.
    rows, fronts = split.kernel.loops[wavefront.row].span, wavefront.fronts
    return TileBounds(*map(as_scalar, (rows.start, rows.stop, fronts.start, fronts.stop)))


def _local_origins(stored: Boxes) -> Integers:
    """Where each rank's buffer begins, in local indices along a dealt dimension."""
    low = stored.low.copy()
    for dim, dealing in enumerate(stored.order):
        if dealing:
            low[:, dim] -= dealing.origin(dealing.position_at(low[:, dim]))
    return low


def _has_long_sums(kernel: Kernel) -> bool:
    terms = math.prod(len(loop.span) for loop in kernel.loops if not loop.guard)
    sums = [each.result for each in kernel.outputs if each.combiner in ("arith.addf", "complex.add")]
    return bool(sums) and terms > _LONG_SUM * sum(each.buffer.size for each in sums)


def _within(body: Body, limits: dict[Variable, tuple[Scalar, Scalar]]) -> Body:
    """The body with some of its loops clamped to limits."""
    result = []
    for statement in body:
        statement = with_bodies(statement, [_within(inner, limits) for inner in bodies(statement)])
        if isinstance(statement, For) and statement.variable in limits:
            statement = clamped(statement, *limits[statement.variable])
        result.append(statement)
    return tuple(result)
