"""Emit a loop nest as a call, whose bounds, origins and windows the script replaces by this rank's."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from mlir import ir

from meshdsl.emit.kernels.loop_opt.driver import optimize_loops
from meshdsl.emit.kernels.loop_opt.thread_loops import MIN_ACCESSES, threaded_loops
from meshdsl.emit.kernels.reshapes import only_reshapes
from meshdsl.emit.kernels.statements import StatementWriter
from meshdsl.emit.kernels.windows import extend_periodically
from meshdsl.emit.rank_tables import per_rank
from meshdsl.emit.rewrites import LocalRange
from meshdsl.emit.symbols import EmittedFunction, ModuleBuilder
from meshdsl.graph.kernels import Kernel, NestBody
from meshdsl.graph.statements import Body, Buffer, For, If, bodies, with_bodies
from meshdsl.mlir.attributes import LONG_SUMS, NEST, RESHAPE
from meshdsl.mlir.build import as_type, cast, mark, tensor_type
from meshdsl.mlir.indices import DYNAMIC, index
from meshdsl.mlir.scalars import Scope
from meshdsl.scalar.expressions import Scalar, Symbol, Variable, as_scalar, binary, compare
from meshdsl.sharding.boxes import Boxes
from meshdsl.spmd.kernel_partition import KernelSplit
from meshdsl.spmd.steps import KernelStep
from meshdsl.support.element_types import Integers

_LONG_SUM = 16


class RankParameter(NamedTuple):
    """An operand of the nest's function, with its value for the whole nest and for each rank's piece."""

    symbol: Symbol
    whole: int
    by_rank: Integers


class CallEmitter:
    """For a kernel that is a call, which takes whole local tensors and returns its outputs."""

    def __init__(self, run: KernelStep, functions: ModuleBuilder) -> None:
        self._run, self._kernel, self._functions = run, run.split.kernel, functions

    def ranges(self, name: str) -> list[LocalRange]:
        return []

    def local_results(self, pieces: Sequence[ir.Value], targets: Sequence[ir.Value]) -> list[ir.Value]:
        return list(pieces)


class NestEmitter(CallEmitter):
    def __init__(self, run: KernelStep, body: NestBody, functions: ModuleBuilder) -> None:
        super().__init__(run, functions)
        self._body = body
        self._parameters: list[RankParameter] = []

    def emit_global(
        self, tensors: Sequence[ir.Value], scope: Scope
    ) -> tuple[ir.Operation, range, list[ir.Value]]:
        """The call on whole tensors, the positions of the operands to replace, and its results."""
        kernel, windows, origins = self._kernel, [], {}
        for tensor, operand, local, buffer in zip(
            tensors, kernel.operands, self._run.operands, self._body.buffers, strict=True
        ):
            reach = Boxes.whole(buffer.shape, 1)
            for access in operand.reads:
                reach = reach.hull(KernelSplit.unsplit(kernel).reach(access, buffer.shape))
            tensor, whole = extend_periodically(tensor, reach)
            stored = local.storage.boxes
            origins[buffer] = [
                self._parameter(f"{buffer.name}.origin{dim}", int(low), stored.low[:, dim])
                for dim, low in enumerate(whole.low[0])
            ]
            shape = np.where((stored.sizes == whole.sizes).all(axis=0), whole.sizes[0], DYNAMIC)
            windows.append(cast(tensor, tensor_type(shape.tolist(), buffer.element)))
        body = optimize_loops(self._restricted())
        function = self._function(body, origins, [window.type for window in windows])
        parameters = [index(parameter.whole) for parameter in self._parameters]
        call = function.call([*parameters, *windows, *map(scope, kernel.symbols)])
        results = [
            cast(result, tensor.type)
            for result, tensor in zip(call.results, tensors[len(kernel.inputs) :], strict=True)
        ]
        return call, range(len(self._parameters) + len(windows)), results

    def local_operands(self, tensors: Sequence[ir.Value]) -> list[ir.Value]:
        return [*(index(per_rank(parameter.by_rank)) for parameter in self._parameters), *tensors]

    def _parameter(self, name: str, whole: int, by_rank: Integers) -> Scalar:
        if (by_rank == whole).all():
            return as_scalar(whole)
        self._parameters.append(RankParameter(Symbol("index", name), whole, by_rank))
        return self._parameters[-1].symbol

    def _restricted(self) -> Body:
        split = self._run.split
        limits = {
            variable: (
                self._parameter(f"{loop.name}.lower", loop.span.start, split.pieces.low[:, at]),
                self._parameter(f"{loop.name}.upper", loop.span.stop, split.pieces.high[:, at]),
            )
            for at, (variable, loop) in enumerate(zip(self._body.variables, self._kernel.loops, strict=True))
            if loop.splittable
        }
        body = _within(self._body.statements, limits)
        if split.active.all():
            return body
        is_active = compare("ne", self._parameter("active", 1, split.active.astype(np.int64)), 0)
        return (If(is_active, body, (), self._kernel.location),)

    def _function(
        self, body: Body, origins: dict[Buffer, list[Scalar]], window_types: list[ir.Type]
    ) -> EmittedFunction:
        parameters = [parameter.symbol for parameter in self._parameters]
        buffers, symbols = self._body.buffers, self._kernel.symbols
        types = [*(as_type(x.type) for x in parameters), *window_types, *(as_type(x.type) for x in symbols)]
        names = [each.name for group in (parameters, buffers, symbols) for each in group]
        with self._functions.define(f"{self._kernel.name}.nest", types, names, inline=False) as function:
            mark(function.definition, NEST)
            if _has_long_sums(self._kernel):
                mark(function.definition, LONG_SUMS)
            if only_reshapes(self._run, self._body):
                mark(function.definition, RESHAPE)
            values = iter(function.arguments)
            scope = Scope({parameter: next(values) for parameter in parameters})
            tensors = {buffer: next(values) for buffer in buffers}
            scope.values.update(zip(symbols, values, strict=True))
            shared = threaded_loops(body) if self._kernel.operations >= MIN_ACCESSES / 4 else ()
            StatementWriter(body, origins, shared).write(body, scope, tensors)
            function.results = [tensors[buffer] for buffer in buffers[len(self._kernel.inputs) :]]
        return function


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
            lower, upper = limits[statement.variable]
            lower = binary("arith.maxsi", statement.lower, lower)
            upper = binary("arith.minsi", statement.upper, upper)
            statement = replace(statement, lower=lower, upper=upper)
        result.append(statement)
    return tuple(result)
