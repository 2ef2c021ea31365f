"""Give the values and loops of a transformed program the source's names.

Of the values that came from one op, the one that the rest of the program uses keeps the name `h`. The linalg
ops that compute parts of it are `h#part`, so that their kernels are still called `h`. The rest are `h$1` and
so on. A loop over tiles takes the name of the loop that it cuts.
"""

from collections import defaultdict
from collections.abc import Iterator
from itertools import count

from mlir import ir

from meshdsl.frontends.mlir.locations import FUSED, TILE_LOOP
from meshdsl.frontends.mlir.reading.attributes import mixed_lists
from meshdsl.frontends.mlir.reading.tiles import destination, readers
from meshdsl.frontends.transform.provenance import (
    Provenance,
    SourceOp,
    induction_variables,
    is_induction_variable,
    is_new_loop,
    is_original,
    loop_axes,
)
from meshdsl.mlir.build import mark
from meshdsl.mlir.traversal import (
    ancestors,
    blocks,
    body,
    is_one_of,
    operations,
    ops_in,
    producer,
    terminator,
    users,
)

_COMPUTING = ("linalg", "scf.for", "scf.forall", "tensor.insert_slice")
_SLICES = ("tensor.extract_slice", "memref.subview")


def restore_names(module: ir.Operation, provenance: Provenance) -> None:
    """Replaces the serial numbers in the locations by names."""
    _erase_replaced(module, provenance)
    ops, numbers = list(operations(module)), count(1)
    names = _value_names(ops, provenance) | _loop_names(ops, provenance)
    for op in ops:
        if is_new_loop(op):
            mark(op, TILE_LOOP)
        # A part of a formula has to be stored: its shape may vary, and its place is the script's choice.
        if FUSED in op.attributes and (op.result not in names or _depth(op.result)):
            del op.attributes[FUSED]

    def name(value: ir.Value, source: SourceOp | None) -> str:
        if names.get(value) or not isinstance(value.type, ir.ShapedType):
            return names.get(value, "")
        stem = source.names[0].partition("#")[0] if source and source.names else ""
        return f"{stem}#part" if producer(value, *_COMPUTING) else f"{stem}${next(numbers)}"

    for op in ops:
        source, is_new = provenance.of(op), is_new_loop(op)
        where = source.location if source else None
        for argument in (each for block in blocks(op) for each in block.arguments):
            if is_new or not is_original(argument):
                argument.set_location(provenance.location(where, [name(argument, source)]))
        results = [name(each, source) for each in op.results]
        op.location = provenance.location(where, [*results, *_linalg_loops(op, source)])


def _erase_replaced(module: ir.Operation, provenance: Provenance) -> None:
    """Fusion leaves unused ops behind: the producer that it fused, or a copy of one that it couldn't."""
    ops = list(operations(module))
    originals = {provenance.of(op) for op in ops if op.results and not _depth(op.results[0])}
    for op in reversed(ops):
        source = provenance.of(op)
        if is_one_of(op, "linalg") and not any(map(readers, op.results)):
            _forward_shapes(op)
        if not source or not op.results or any(map(users, op.results)):
            continue
        is_copy = source in originals and source.kind == op.name and _depth(op.results[0])
        if op.name in _SLICES or (any(source.used) and (is_copy or is_one_of(op, "linalg", "tensor"))):
            op.erase()


def _forward_shapes(op: ir.Operation) -> None:
    """Tiling asks the fused op for its dynamic sizes. Its destinations have the same."""
    for result in op.results:
        if start := destination(result):
            result.replace_all_uses_with(start)


def _value_names(ops: list[ir.Operation], provenance: Provenance) -> dict[ir.Value, str]:
    candidates: dict[tuple[SourceOp, int], list[ir.Value]] = defaultdict(list)
    for value in (each for op in ops for each in op.results):
        inner = _computed_as(value, provenance)
        source = provenance.of(inner.owner.operation)
        if source and inner.result_number < len(source.names):
            is_exposed = any(provenance.of(user) is not source for user in users(value))
            if is_exposed or not (source.used[inner.result_number] or users(value)):
                candidates[source, inner.result_number].append(value)
    names = {}
    for (source, position), values in candidates.items():
        outermost = min(map(_depth, values))
        for value in (each for each in values if _depth(each) == outermost):
            names[value] = source.names[position]
    # If this script removed the loop that an earlier one made, what is left of it takes the name.
    parts: dict[str, list[ir.Value]] = defaultdict(list)
    for value, name in reversed(names.items()):
        parts[name.removesuffix("#part")].append(value)
    for name in parts.keys() - names.values():
        names[min(parts[name], key=lambda each: len(list(ancestors(each.owner.operation))))] = name
    return names


def _depth(value: ir.Value) -> int:
    return sum(map(is_new_loop, ancestors(value.owner.operation)))


def _computed_as(value: ir.Value, provenance: Provenance) -> ir.Value:
    """For a tensor that a transform puts together from tiles, the tile. One loop can give several ops'."""
    op, at = value.owner.operation, value.result_number
    source, parts = provenance.of(op), []
    if op.name == "scf.for" and is_new_loop(op):
        parts = [terminator(body(op)).operands[at]]
    elif op.name == "scf.forall" and is_new_loop(op):
        shared = body(op).arguments[len(induction_variables(op)) + at]
        parts = [
            each.operands[0] for each in ops_in(body(terminator(body(op)))) if each.operands[1] == shared
        ]
    elif op.name in ("tensor.insert_slice", "tensor.cast") and source and source.kind != op.name:
        parts = [op.operands[0]]
    return _computed_as(parts[0], provenance) if parts and producer(parts[0]) else value


def _linalg_loops(op: ir.Operation, source: SourceOp | None) -> list[str]:
    """A loop keeps its name wherever an interchange puts it, since it still runs along the same axes."""
    axes = loop_axes(op)
    if not source or not axes or not axes.keys() <= source.loops.keys():
        return []
    names = {position: source.loops[axis] for axis, position in axes.items()}
    return [names[position] for position in sorted(names)]


def _loop_names(ops: list[ir.Operation], provenance: Provenance) -> dict[ir.Value, str]:
    """Of the new loops. Consumers come last, so the op that was tiled overrules those fused into it."""
    names: dict[ir.Value, str] = {}
    for op in ops:
        if source := provenance.of(op):
            for at, each in enumerate(op.operands):
                if at in source.variables and op.name == source.kind and is_induction_variable(each):
                    names[each] = source.variables[at]
            loops = _linalg_loops(op, source)
            for (operand, _, dim), position in loop_axes(op).items():
                for variable in _tile_variables(op.operands[operand], dim):
                    names[variable] = loops[position] if loops else f"d{position}"
    for op in reversed(ops):
        for variable in induction_variables(op):
            if variable in names and op.operands:  # A loop over tiles gives this one its lower bound.
                for outer in _variables_in(op.operands[0]):
                    names.setdefault(outer, f"{names[variable]}.tile")
            names.setdefault(variable, "loop")
    return names


def _tile_variables(tile: ir.Value, dim: int) -> Iterator[ir.Value]:
    """The variables of the loops that move a tile along one of its dimensions."""
    while (op := producer(tile, *_SLICES, "tensor.pad", "tensor.cast")) and (
        op.operands[0].type.rank == tile.type.rank
    ):
        if op.name in _SLICES:
            offset = mixed_lists(op, "offsets", "sizes", "strides")[0][dim]
            yield from () if isinstance(offset, int) else _variables_in(offset)
        tile = op.operands[0]


def _variables_in(index: ir.Value) -> Iterator[ir.Value]:
    if is_induction_variable(index):
        yield index
    elif op := producer(index, "affine.apply", "affine.min", "affine.max", "arith.addi", "arith.muli"):
        for operand in op.operands:
            yield from _variables_in(operand)
