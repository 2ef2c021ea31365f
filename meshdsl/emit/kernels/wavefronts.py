"""Emit a split wavefront: one loop over a table, each row of which has a tile and the messages after it."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from mlir import ir
from mlir.dialects import tensor

from meshdsl.emit.communication.functions import define_rounds
from meshdsl.emit.communication.tables import tabulate_by_round
from meshdsl.emit.kernels.loop_opt.wavefront_tiles import TileBounds
from meshdsl.emit.kernels.nests import NestEmitter
from meshdsl.emit.rank_tables import per_rank, table
from meshdsl.emit.symbols import ModuleBuilder
from meshdsl.graph.kernels import NestBody
from meshdsl.graph.statements import Body, Buffer
from meshdsl.mlir.attributes import EXCHANGE
from meshdsl.mlir.build import cast, copy_into, named
from meshdsl.mlir.control import for_with_results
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
            given = function.arguments[: len(tensors)]
            results = self._loop(given, inner)
            # The copies vanish, and tell bufferization that the results are the arguments.
            function.results = [
                copy_into(*x).result for x in zip(results, given[-len(results) :], strict=True)
            ]
        if step.exchange:
            function.definition.attributes[EXCHANGE] = ir.Attribute.parse(
                str(next(self._functions.exchanges))
            )
        call = function.call(operands)
        return call, list(call.results)

    def _loop(self, tensors: Sequence[ir.Value], scope: Scope) -> list[ir.Value]:
        step, moves = self._step, self._step.moves
        inputs, outputs = tensors[: -len(step.results)], tensors[-len(step.results) :]
        stages: dict[tuple[int, int], tuple[int, int]] = {}
        if step.exchange:
            tables, stages = tabulate_by_round(list(moves.values()), step.exchange)
            types = [outputs[at].type for at in moves]
            run_stages = define_rounds(
                self._functions, f"{step.name}.rounds", list(moves.values()), step.exchange, types, tables
            )
        rows, firsts = self._schedule(stages)
        schedule = table(rows, "tiles")

        def turn(number: ir.Value, carried: list[ir.Value]) -> list[ir.Value]:
            values = []
            for column, name in enumerate(_COLUMNS):
                with named(name):
                    values.append(tensor.extract(schedule, [number, index(column)]))
            emitter = _TileEmitter(step, self._functions, values[:-2])
            _, computed = emitter.emit([*inputs, *carried], Scope(outer=scope))
            results = [cast(new, old.type) for new, old in zip(computed, carried, strict=True)]
            if step.exchange:
                call = run_stages.call([*(results[at] for at in moves), *values[-2:]])
                for at, result in zip(moves, call.results, strict=True):
                    results[at] = result
            return results

        return for_with_results(per_rank(firsts[:-1], "tile"), per_rank(firsts[1:], "tile"), outputs, turn)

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
