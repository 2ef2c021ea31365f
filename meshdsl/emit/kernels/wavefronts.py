"""Emit a split wavefront: one loop over a table, each row of which has a tile and the messages after it."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from mlir import ir
from mlir.dialects import bufferization, tensor

from meshdsl.emit.communication.functions import bind_interpreter, buffer_of, flattened
from meshdsl.emit.communication.tables import tabulate_by_round
from meshdsl.emit.kernels.loop_opt.wavefront_tiles import TileBounds
from meshdsl.emit.kernels.nests import NestEmitter
from meshdsl.emit.rank_tables import per_rank, table
from meshdsl.emit.symbols import ModuleBuilder
from meshdsl.graph.kernels import NestBody
from meshdsl.graph.statements import Body, Buffer
from meshdsl.mlir.build import cast
from meshdsl.mlir.control import for_loop
from meshdsl.mlir.indices import index
from meshdsl.mlir.scalars import Scope
from meshdsl.scalar.expressions import Scalar
from meshdsl.spmd.cyclic_loops import followed_by_operand
from meshdsl.spmd.wavefronts.steps import WavefrontStep
from meshdsl.support.element_types import Integers

_COLUMNS = (*TileBounds._fields, "skipped_rows", "first_stage", "end_stage")


class WavefrontEmitter:
    def __init__(self, step: WavefrontStep, functions: ModuleBuilder) -> None:
        self._step, self._functions, self._kernel = step, functions, step.split.kernel

    def emit(self, tensors: Sequence[ir.Value], scope: Scope) -> tuple[ir.Operation, list[ir.Value]]:
        """The call on local tensors, and its results."""
        step, symbols = self._step, self._kernel.symbols
        operands = [*tensors, *map(scope, symbols)]
        names = [*(each.tensor.name for each in step.operands), *(each.name for each in symbols)]
        types = [each.type for each in operands]
        with self._functions.define(f"{step.name}.wavefront", types, names, inline=False) as function:
            inner = Scope(dict(zip(symbols, function.arguments[len(tensors) :], strict=True)))
            self._loop(function.arguments[: len(tensors)], inner)
            function.results = function.arguments[len(self._kernel.inputs) : len(tensors)]
        function.mark_accesses(
            ["read"] * len(self._kernel.inputs) + ["read-write"] * len(step.results) + ["none"] * len(symbols)
        )
        if step.exchange:
            self._functions.number_exchange(function)
        call = function.call(operands)
        return call, list(call.results)

    def _loop(self, tensors: Sequence[ir.Value], scope: Scope) -> None:
        """Messages arrive in the outputs' buffers, so each tile takes its tensors from those anew."""
        step, moves = self._step, self._step.moves
        inputs, outputs = tensors[: -len(step.results)], tensors[-len(step.results) :]
        buffers, stages = list(map(buffer_of, outputs)), dict[tuple[int, int], tuple[int, int]]()
        if step.exchange:
            tables, stages = tabulate_by_round(list(moves.values()), step.exchange)
            flat = [flattened(outputs[at], move.source) for at, move in moves.items()]
            interpreter, arguments = bind_interpreter(
                self._functions, step.name, flat, tables, None, step.exchange
            )
        rows, firsts = self._schedule(stages)
        schedule = table(rows, "tiles")
        with for_loop(per_rank(firsts[:-1], "tile"), per_rank(firsts[1:], "tile"), name="tile") as number:
            *tile, first, end = (tensor.extract(schedule, [number, index(at)]) for at in range(len(_COLUMNS)))
            contents = [
                bufferization.to_tensor(each.type, buffer, restrict=True, writable=True)
                for each, buffer in zip(outputs, buffers, strict=True)
            ]
            _, results = _TileEmitter(step, self._functions, tile).emit(
                [*inputs, *contents], Scope(outer=scope)
            )
            for result, each, buffer in zip(results, outputs, buffers, strict=True):
                bufferization.materialize_in_destination(None, cast(result, each.type), buffer, writable=True)
            if step.exchange:
                interpreter.call([*arguments, first, end])

    def _schedule(self, stages: dict[tuple[int, int], tuple[int, int]]) -> tuple[Integers, Integers]:
        """The table, and where each rank's rows begin. A round that follows no tile gets an empty one."""
        split, tiles = self._step.split, self._step.pipelines.tiles
        dealing, firsts = split.order[split.wavefront.row] if split.order else None, tiles.bounds[:, 0]
        skipped = firsts - dealing.local(firsts) if dealing else np.zeros_like(firsts)
        turns: dict[tuple[int, int], list[list[int]]] = defaultdict(list)
        keys = zip(tiles.ranks.tolist(), tiles.rounds.tolist(), strict=True)
        for key, row in zip(keys, np.column_stack([tiles.bounds, skipped]).tolist(), strict=True):
            turns[key].append([*row, 0, 0])
        for key, ends in stages.items():
            turns[key] = turns[key] or [[0] * len(_COLUMNS)]
            turns[key][-1][-2:] = ends
        ranks, rows = zip(*((key[0], row) for key in sorted(turns) for row in turns[key]), strict=True)
        return np.array(rows), np.searchsorted(ranks, np.arange(split.grid.size + 1))


class _TileEmitter(NestEmitter):
    """The nest for one row of the table."""

    def __init__(self, step: WavefrontStep, functions: ModuleBuilder, row: Sequence[ir.Value]) -> None:
        body = step.split.kernel.body
        assert isinstance(body, NestBody)
        super().__init__(step, body, (), functions)
        *bounds, self._skipped = map(self._parameter, _COLUMNS, row)
        self._tile = TileBounds(*bounds)

    def _bounds(self, at: int) -> tuple[Scalar, Scalar]:
        """The tile bounds the rows."""
        assert isinstance(self._step, WavefrontStep)
        pieces, name = self._step.split.uncut_rows.pieces, self._kernel.loops[at].name
        lower, upper = (per_rank(ends[:, at], "bound") for ends in (pieces.low, pieces.high))
        return self._parameter(f"{name}.lower", lower), self._parameter(f"{name}.upper", upper)

    def _dealt(self, body: Body, origins: dict[Buffer, list[Scalar]], scope: Scope) -> Body:
        """A tile lies in one block, so an operand that is dealt with the rows only has another origin."""
        operands = zip(self._kernel.operands, self._step.operands, self._body.buffers, strict=True)
        for operand, local, buffer in operands:
            for dim, dealing in enumerate(local.storage.boxes.order):
                if dealing and (follows := followed_by_operand(self._kernel)[operand][dim]):
                    origins[buffer][dim] = origins[buffer][dim] + self._skipped + follows[1]
        return body
