"""Parallel loops: `scf.parallel` and `scf.forall`."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from mlir import ir

from meshdsl.frontends.mlir.reading.attributes import integers, mixed, segments
from meshdsl.frontends.mlir.reading.calls import inline
from meshdsl.frontends.mlir.reading.loops import filled_slots
from meshdsl.frontends.mlir.reading.movement import slice_of
from meshdsl.frontends.mlir.reading.reader import Handler, MlirReader
from meshdsl.graph.building.control_flow import read_slot, strided_loop, write_slots
from meshdsl.graph.building.views import ScalarOrView, View
from meshdsl.mlir.indices import Index
from meshdsl.mlir.traversal import terminator
from meshdsl.scalar.expressions import Scalar


@contextmanager
def _parallel_loops(reader: MlirReader, block: ir.Block, *bounds: Sequence[Index]) -> Iterator[list[Scalar]]:
    with reader.in_one_kernel(), ExitStack() as loops:
        yield [
            loops.enter_context(strided_loop(reader, reader.module.name(induction), *reader.scalars(limits)))
            for induction, *limits in zip(block.arguments, *bounds, strict=False)
        ]


def _parallel(reader: MlirReader, op: ir.Operation) -> list[ScalarOrView]:
    *bounds, inits = segments(op)
    block = op.regions[0].blocks[0]
    starts = [reader.lowered[init] for init in inits]
    totals = filled_slots(reader, list(op.results), starts)
    with _parallel_loops(reader, block, *bounds) as indices:
        terms = reader.read_block(block, indices)
        combiners = terminator(block).regions
        so_far = [read_slot(reader, *pair) for pair in zip(totals, starts, strict=True)]
        write_slots(
            reader,
            totals,
            [inline(reader, region, pair)[0] for region, *pair in zip(combiners, so_far, terms, strict=True)],
        )
    return [read_slot(reader, *pair) for pair in zip(totals, starts, strict=True)]


def _forall(reader: MlirReader, op: ir.Operation) -> list[View]:
    *dynamic, inits = segments(op)
    names = ("staticLowerBound", "staticUpperBound", "staticStep")
    bounds = [mixed(integers(op, name), values) for name, values in zip(names, dynamic, strict=True)]
    block, starts = op.regions[0].blocks[0], list(map(reader.view, inits))
    results = [
        reader.duplicate(start, reader.module.name(value))
        for start, value in zip(starts, op.results, strict=True)
    ]
    with _parallel_loops(reader, block, *bounds) as indices:
        reader.read_block(block, [*indices, *starts])
        for insert in terminator(block).regions[0].blocks[0].operations:
            part, shared = insert.operands[0], insert.operands[1]
            result = results[shared.arg_number - len(indices)]
            reader.copy(reader.view(part), slice_of(reader, insert.operation, result, part.type))
    return results


HANDLERS: dict[str, Handler] = {"scf.parallel": _parallel, "scf.forall": _forall}
