"""Sequential loops: `scf.for` and `scf.while`."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from mlir import ir

from meshdsl.frontends.mlir.reading.reader import Handler, Meaning, Reader, is_memref, is_tensor
from meshdsl.frontends.mlir.reading.slots import filled_slots, new_slot, read_slots, write_slots
from meshdsl.frontends.mlir.reading.swapping import UNKNOWN_MEMREF, Swap, period_of
from meshdsl.frontends.mlir.reading.updates import walks_over_tiles
from meshdsl.frontends.mlir.reading.views import Irregular, View, static
from meshdsl.frontends.mlir.source import terminator
from meshdsl.graph.statements import While
from meshdsl.scalar.expressions import (
    Scalar,
    apply,
    as_index,
    as_integer,
    binary,
    constant,
)


@contextmanager
def stepping(
    reader: Reader, induction: ir.Value, lower: Scalar, upper: Scalar, step: Scalar
) -> Iterator[Scalar]:
    lower, upper, step = map(as_index, (lower, upper, step))
    unit = as_integer(step) == 1
    bounds = (lower, upper) if unit else (constant(0), binary("arith.ceildivsi", upper - lower, step))
    with reader.loop(reader.module.name(induction), *bounds) as variable:
        index = variable if unit else lower + variable * step
        yield (
            index
            if str(induction.type) == "index"
            else apply("arith.index_cast", [index], str(induction.type))
        )


def _for(reader: Reader, op: ir.Operation) -> list[Meaning]:
    block, (lower, upper, step) = op.regions[0].blocks[0], reader.scalars(op.operands[:3])
    _, *parameters = block.arguments
    inits = [reader.meanings[each] for each in op.operands[3:]]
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

    def current(values: Sequence[ir.Value], unread: Sequence[bool]) -> list[Meaning]:
        return [
            memrefs.get(at) or (slots[at] if unread[at] else read_slots(reader, [slots[at]], [value])[0])
            for at, value in enumerate(values)
        ]

    def iterate(index: Scalar) -> None:
        # A needless load of a scalar would look like a dependence between the iterations.
        unread = [not list(each.uses) or _is_left_to_inner_loop(each) for each in parameters]
        yields = reader.read_block(block, [index, *current(parameters, unread)])
        write_slots(reader, list(slots.values()), [yields[at] for at in slots])
        if swap:
            swap.hand_over(_views(yields, memrefs))
        else:
            memrefs.update(zip(list(memrefs), _views(yields, memrefs), strict=True))

    # Memrefs that swap roles are back in place after `period` iterations, so those are unrolled.
    period, swap = _rotation_period(block, list(memrefs)), None
    if period > 1 and None in map(as_integer, (lower, upper, step)):
        period, swap = 1, Swap(reader, op, list(memrefs.values()))
    trips = len(range(*static([lower, upper, step]))) if period > 1 else 0
    end = lower + step * (trips - trips % period) if period > 1 else upper
    with (
        reader.in_one_kernel(walks_over_tiles(op)),
        stepping(reader, block.arguments[0], lower, end, step * period) as index,
    ):
        for turn in range(period):
            iterate(index + step * turn if turn else index)
    for turn in range(trips % period):
        iterate(end + step * turn)
    return current(list(op.results), [isinstance(init, View) for init in inits])


def _views(meanings: Sequence[Meaning], positions: Iterable[int]) -> list[View]:
    return [view for at in positions if isinstance(view := meanings[at], View)]


def _is_left_to_inner_loop(parameter: ir.BlockArgument) -> bool:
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


def _while(reader: Reader, op: ir.Operation) -> list[Meaning]:
    before, after = (region.blocks[0] for region in op.regions)
    parameters, inits = list(before.arguments), [reader.meanings[each] for each in op.operands]
    memrefs = [at for at, each in enumerate(parameters) if is_memref(each)]
    swap = Swap(reader, op, _views(inits, memrefs)) if memrefs else None

    def slots_for(values: Sequence[ir.Value], meanings: Sequence[Meaning]) -> dict[int, View]:
        return {
            at: new_slot(reader, each, meanings[at]) for at, each in enumerate(values) if not is_memref(each)
        }

    def put(slots: dict[int, View], meanings: Sequence[Meaning]) -> None:
        write_slots(reader, list(slots.values()), [meanings[at] for at in slots])

    def get(slots: dict[int, View], values: Sequence[ir.Value], given: Sequence[Meaning]) -> list[Meaning]:
        return [
            read_slots(reader, [slots[at]], [each])[0] if at in slots else given[at]
            for at, each in enumerate(values)
        ]

    state = slots_for(parameters, inits)
    put(state, inits)
    with reader.nested() as test:
        condition, *passed = reader.read_block(before, get(state, parameters, inits))
    results = slots_for(list(op.results), passed)
    handed_on = _views(passed, [at for at in range(len(passed)) if at not in results])
    if any(view not in inits for view in handed_on):
        raise Irregular(UNKNOWN_MEMREF)
    with reader.nested() as passing:
        put(results, passed)
    with reader.nested() as body:
        yields = reader.read_block(after, get(results, list(op.results), passed))
        put(state, yields)
        if swap:
            swap.hand_over(_views(yields, memrefs))
    assert isinstance(condition, Scalar)
    reader.emit(While((*test, *passing), condition, tuple(body), reader.location))
    return get(results, list(op.results), passed)


HANDLERS: dict[str, Handler] = {"scf.for": _for, "scf.while": _while}
