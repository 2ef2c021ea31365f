"""Loops: `scf.for`, `scf.while`, `scf.parallel` and `scf.forall`."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

from mlir import ir

from meshdsl.frontends.mlir.locations import TILE_LOOP
from meshdsl.frontends.mlir.reading.attributes import integers, mixed, segments
from meshdsl.frontends.mlir.reading.buffer_rotation import BufferRotation, period_of
from meshdsl.frontends.mlir.reading.in_place import walks_over_tiles
from meshdsl.frontends.mlir.reading.movement import insert_tile
from meshdsl.frontends.mlir.reading.reader import UNKNOWN_MEMREF, Handler, MlirReader, is_memref, is_tensor
from meshdsl.frontends.mlir.reading.tiles import is_updated_by_tiles
from meshdsl.graph.building.control_flow import read_slot, write_slots
from meshdsl.graph.building.views import Irregular, ScalarOrView, View, static
from meshdsl.graph.statements import While
from meshdsl.mlir.indices import Index
from meshdsl.mlir.traversal import operations, terminator
from meshdsl.scalar.expressions import Scalar, apply, as_index, as_integer, binary, constant


@contextmanager
def _strided_loop(
    reader: MlirReader, induction: ir.Value, lower: Scalar, upper: Scalar, step: Scalar
) -> Iterator[Scalar]:
    """Emits a loop in steps of one, and gives the source's induction variable."""
    type = lower.type
    lower, upper, step = map(as_index, (lower, upper, step))
    unit = as_integer(step) == 1
    bounds = (lower, upper) if unit else (constant(0), binary("arith.ceildivsi", upper - lower, step))
    with reader.loop(reader.module.name(induction), *bounds) as variable:
        index = variable if unit else lower + variable * step
        yield index if type == "index" else apply("arith.index_cast", [index], type)


def _filled_slots(
    reader: MlirReader, values: Sequence[ir.Value], inits: Sequence[ScalarOrView]
) -> list[View]:
    slots = [reader.slot_for(*pair) for pair in zip(values, inits, strict=True)]
    write_slots(reader, slots, inits)
    return slots


def _for(reader: MlirReader, op: ir.Operation) -> list[ScalarOrView]:
    block, (lower, upper, step) = op.regions[0].blocks[0], reader.scalars(op.operands[:3])
    _, *parameters = block.arguments
    inits = [reader.lowered[each] for each in op.operands[3:]]
    memrefs = {at: reader.view(op.operands[3 + at]) for at, each in enumerate(parameters) if is_memref(each)}
    slots = {
        at: reader.updated(op.operands[3 + at], result)
        if is_tensor(result)
        else init
        if isinstance(init, View)
        else _filled_slots(reader, [result], [init])[0]
        for at, (init, result) in enumerate(zip(inits, op.results, strict=True))
        if at not in memrefs
    }
    reader.carried.update(parameters[at] for at in slots)

    def current(unread: Sequence[bool]) -> list[ScalarOrView]:
        """An unread scalar stays in its slot, which an inner loop then gets as its init."""
        return [
            memrefs.get(at) or (slots[at] if unread[at] or is_tensor(each) else reader.load(slots[at]))
            for at, each in enumerate(parameters)
        ]

    def iterate(index: Scalar) -> None:
        # A needless load of a scalar would look like a dependence between the iterations.
        unread = [not list(each.uses) or _is_forwarded_to_inner_loop(each) for each in parameters]
        yields = reader.read_block(block, [index, *current(unread)])
        write_slots(reader, list(slots.values()), [yields[at] for at in slots])
        if rotation:
            rotation.rotate(_views(yields, memrefs))
        else:
            memrefs.update(zip(list(memrefs), _views(yields, memrefs), strict=True))

    # Memrefs that swap roles are back in place after `period` iterations, so those are unrolled.
    period, rotation = _rotation_period(block, list(memrefs)), None
    if period > 1 and None in map(as_integer, (lower, upper, step)):
        period, rotation = 1, BufferRotation(reader, op, list(memrefs.values()))
    trips = len(range(*static([lower, upper, step]))) if period > 1 else 0
    end = lower + step * (trips - trips % period) if period > 1 else upper
    is_tiled = TILE_LOOP in op.attributes or walks_over_tiles(op)
    with (
        reader.in_one_kernel(is_tiled and not any(map(reader.module.is_intrinsic, operations(op)))),
        _strided_loop(reader, block.arguments[0], lower, end, step * period) as index,
    ):
        for turn in range(period):
            iterate(index + step * turn if turn else index)
    for turn in range(trips % period):
        iterate(end + step * turn)
    return current([isinstance(init, View) for init in inits])


def _views(lowered: Sequence[ScalarOrView], positions: Iterable[int]) -> list[View]:
    return [view for at in positions if isinstance(view := lowered[at], View)]


def _is_forwarded_to_inner_loop(parameter: ir.BlockArgument) -> bool:
    """Whether a carried value only goes through an inner loop, which can then keep it in the same buffer."""
    use, *others = parameter.uses
    inner, at = use.owner.operation, use.operand_number - 3
    if others or inner.name != "scf.for" or at < 0 or inner.block != parameter.owner:
        return False
    uses = [(each.owner.operation, each.operand_number) for each in inner.results[at].uses]
    return uses == [(terminator(parameter.owner), parameter.arg_number - 1)]


def _rotation_period(block: ir.Block, positions: list[int]) -> int:
    yields, parameters = list(terminator(block).operands), list(block.arguments)[1:]
    sources = {at: parameters.index(yields[at]) for at in positions if yields[at] in parameters}
    if sorted(sources.values()) != positions:
        raise Irregular(UNKNOWN_MEMREF)
    return period_of(sources)


def _while(reader: MlirReader, op: ir.Operation) -> list[ScalarOrView]:
    before, after = (region.blocks[0] for region in op.regions)
    parameters, inits = list(before.arguments), [reader.lowered[each] for each in op.operands]
    memrefs = [at for at, each in enumerate(parameters) if is_memref(each)]
    rotation = BufferRotation(reader, op, _views(inits, memrefs)) if memrefs else None

    def slots_for(values: Sequence[ir.Value], lowered: Sequence[ScalarOrView]) -> dict[int, View]:
        return {
            at: reader.slot_for(each, lowered[at]) for at, each in enumerate(values) if not is_memref(each)
        }

    def put(slots: dict[int, View], lowered: Sequence[ScalarOrView]) -> None:
        write_slots(reader, list(slots.values()), [lowered[at] for at in slots])

    def get(slots: dict[int, View], given: Sequence[ScalarOrView]) -> list[ScalarOrView]:
        return [read_slot(reader, slots[at], each) if at in slots else each for at, each in enumerate(given)]

    state = slots_for(parameters, inits)
    put(state, inits)
    with reader.nested() as test:
        condition, *passed = reader.read_block(before, get(state, inits))
    results = slots_for(list(op.results), passed)
    handed_on = _views(passed, [at for at in range(len(passed)) if at not in results])
    if any(view not in inits for view in handed_on):
        raise Irregular(UNKNOWN_MEMREF)
    with reader.nested() as passing:
        put(results, passed)
    with reader.nested() as body:
        yields = reader.read_block(after, get(results, passed))
        put(state, yields)
        if rotation:
            rotation.rotate(_views(yields, memrefs))
    assert isinstance(condition, Scalar)
    reader.emit(While((*test, *passing), condition, tuple(body), reader.location))
    return get(results, passed)


@contextmanager
def _parallel_loops(reader: MlirReader, block: ir.Block, *bounds: Sequence[Index]) -> Iterator[list[Scalar]]:
    with reader.in_one_kernel(), ExitStack() as loops:
        yield [
            loops.enter_context(_strided_loop(reader, induction, *reader.scalars(limits)))
            for induction, *limits in zip(block.arguments, *bounds, strict=False)
        ]


def _parallel(reader: MlirReader, op: ir.Operation) -> list[ScalarOrView]:
    *bounds, inits = segments(op)
    block = op.regions[0].blocks[0]
    starts = [reader.lowered[init] for init in inits]
    totals = _filled_slots(reader, list(op.results), starts)
    with _parallel_loops(reader, block, *bounds) as indices:
        terms = reader.read_block(block, indices)
        combiners = terminator(block).regions
        so_far = [read_slot(reader, *pair) for pair in zip(totals, starts, strict=True)]
        new = [
            reader.read_region(each, pair)[0] for each, *pair in zip(combiners, so_far, terms, strict=True)
        ]
        write_slots(reader, totals, new)
    return [read_slot(reader, *pair) for pair in zip(totals, starts, strict=True)]


def _forall(reader: MlirReader, op: ir.Operation) -> list[View]:
    *dynamic, inits = segments(op)
    names = ("staticLowerBound", "staticUpperBound", "staticStep")
    bounds = [mixed(integers(op, name), values) for name, values in zip(names, dynamic, strict=True)]
    block, starts = op.regions[0].blocks[0], list(map(reader.view, inits))
    results = []
    for at, (init, value) in enumerate(zip(inits, op.results, strict=True)):
        shared = block.arguments[len(bounds[0]) + at]
        if reader.module.is_transformed and is_updated_by_tiles(shared):
            starts[at] = reader.updated(init, value)
            reader.carried.add(shared)
            results.append(starts[at])
        else:
            results.append(reader.duplicate(starts[at], reader.module.name(value)))
    with _parallel_loops(reader, block, *bounds) as indices:
        reader.read_block(block, [*indices, *starts])
        for insert in terminator(block).regions[0].blocks[0].operations:
            insert_tile(reader, insert.operation, results[insert.operands[1].arg_number - len(indices)])
    return results


HANDLERS: dict[str, Handler] = {
    "scf.for": _for,
    "scf.while": _while,
    "scf.parallel": _parallel,
    "scf.forall": _forall,
}
