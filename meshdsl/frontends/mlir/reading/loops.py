"""Sequential loops: `scf.for` and `scf.while`."""

from collections.abc import Iterable, Sequence

from mlir import ir

from meshdsl.frontends.mlir.reading.buffer_rotation import BufferRotation, period_of
from meshdsl.frontends.mlir.reading.in_place import walks_over_tiles
from meshdsl.frontends.mlir.reading.reader import UNKNOWN_MEMREF, Handler, MlirReader, is_memref, is_tensor
from meshdsl.graph.building.control_flow import read_slot, strided_loop, write_slots
from meshdsl.graph.building.views import Irregular, ScalarOrView, View, static
from meshdsl.graph.statements import While
from meshdsl.mlir.traversal import terminator
from meshdsl.scalar.expressions import Scalar, as_integer


def filled_slots(reader: MlirReader, values: Sequence[ir.Value], inits: Sequence[ScalarOrView]) -> list[View]:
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
        else filled_slots(reader, [result], [init])[0]
        for at, (init, result) in enumerate(zip(inits, op.results, strict=True))
        if at not in memrefs
    }
    reader.carried.update(parameters[at] for at in slots)

    def current(unread: Sequence[bool]) -> list[ScalarOrView]:
        return [
            memrefs.get(at) or (slots[at] if unread[at] else read_slot(reader, slots[at], init))
            for at, init in enumerate(inits)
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
    with (
        reader.in_one_kernel(walks_over_tiles(op)),
        strided_loop(reader, reader.module.name(block.arguments[0]), lower, end, step * period) as index,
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


HANDLERS: dict[str, Handler] = {"scf.for": _for, "scf.while": _while}
