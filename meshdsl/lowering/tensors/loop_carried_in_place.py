"""Make each loop-carried tensor end its iteration in the buffer where it began.

Otherwise bufferization allocates and copies in every iteration: for an `scf.while`, all that it carries. Only
the entry function's loops are changed. Their tensors are shards, which keep their sizes.
"""

from dataclasses import dataclass

from mlir import ir

from meshdsl.lowering.buffers.rotation import rotate
from meshdsl.lowering.rtlib.linking import entry_function
from meshdsl.lowering.tensors.alias_sets import AliasSets
from meshdsl.lowering.tensors.destinations import redirect_destination
from meshdsl.mlir.build import copy_into
from meshdsl.mlir.traversal import blocks, nested, terminator


@dataclass(frozen=True, eq=False)
class _Slot:
    """A loop-carried value: a block's argument, and the terminator's operand that yields its next value."""

    start: ir.Value
    last: ir.Operation
    position: int

    @property
    def end(self) -> ir.Value:
        return self.last.operands[self.position]


def carry_in_place(module: ir.Operation) -> None:
    aliases = AliasSets(module)
    for loop in nested(entry_function(module), "scf.for", "scf.while"):
        for slots in _slots(aliases, loop):
            targets = _assign_buffers(aliases, slots)
            for slot, target in targets.items():
                if slot.end != target.start:
                    _compute_in(aliases, slot, target.start)
            for cycle in _cycles(targets):
                with ir.InsertionPoint(cycle[0].last):
                    rotation = rotate([slot.end for slot in (cycle[-1], *cycle[:-1])])
                for slot, result in zip(cycle, rotation.results, strict=True):
                    slot.last.operands[slot.position] = result


def _compute_in(aliases: AliasSets, slot: _Slot, target: ir.Value) -> None:
    redirect_destination(aliases, slot.end, target)
    if aliases.origin(slot.end) != target:
        # Bufferization may move the writer to the copy's target, so that must not be an outdated version.
        results = [result for op in slot.last.block.operations for result in op.results]
        versions = (each for each in reversed(results) if each.type == target.type)
        target = next((each for each in versions if aliases.origin(each) == target), target)
    with ir.InsertionPoint(slot.last):  # The copy vanishes if the tensor does get computed there.
        slot.last.operands[slot.position] = copy_into(slot.end, target).result


def _slots(aliases: AliasSets, loop: ir.Operation) -> list[list[_Slot]]:
    """For each block, the slots whose start and end are known to have one shape."""
    by_block = []
    for block in blocks(loop):
        starts, last = list(block.arguments)[loop.name == "scf.for" :], terminator(block)
        first = int(last.name == "scf.condition")
        if [each.type for each in starts] != [each.type for each in last.operands][first:]:
            return []
        by_block.append([_Slot(start, last, first + at) for at, start in enumerate(starts)])

    def keeps_shape(slots: tuple[_Slot, ...]) -> bool:
        type = slots[0].start.type
        return isinstance(type, ir.RankedTensorType) and (
            loop.name == "scf.for"
            or type.has_static_shape
            or any(aliases.origin(slot.end) == slot.start for slot in slots)
        )

    return [list(each) for each in zip(*filter(keeps_shape, zip(*by_block, strict=True)), strict=True)]


def _assign_buffers(aliases: AliasSets, slots: list[_Slot]) -> dict[_Slot, _Slot]:
    """Maps each slot to the one whose buffer is to hold its yielded value. No two share a target."""
    starting = {slot.start: slot for slot in slots}
    assigned: dict[_Slot, _Slot] = {}
    for slot in slots:
        target = starting.get(aliases.origin(slot.end))
        if target and target.start.type == slot.start.type:
            assigned.setdefault(target, slot)
    for slot in [each for each in slots if each not in assigned.values()]:
        target = slot
        while target in assigned:
            target = assigned[target]
        assigned[target] = slot
    return {slot: target for target, slot in assigned.items()}


def _cycles(targets: dict[_Slot, _Slot]) -> list[list[_Slot]]:
    """The groups of slots that swap buffers. Each slot is followed by its target."""
    cycles: list[list[_Slot]] = []
    for slot in targets:
        if targets[slot] != slot and not any(slot in cycle for cycle in cycles):
            cycles.append([slot])
            while (target := targets[cycles[-1][-1]]) != slot:
                cycles[-1].append(target)
    return cycles
