"""Make each tensor that a loop carries end its iteration in the buffer where it began.

Otherwise bufferization allocates and copies in every iteration: for an `scf.while`, all that it carries.
Only the entry function's loops are touched. Their tensors are shards, which keep their sizes.
"""

from dataclasses import dataclass

from mlir import ir

from meshdsl.lowering.support.linking import entry_function
from meshdsl.lowering.tensors.destinations import steer
from meshdsl.lowering.tensors.rotation import rotate
from meshdsl.lowering.tensors.storage import AliasSets
from meshdsl.mlir.build import copy_into
from meshdsl.mlir.traversal import blocks, nested, terminator


@dataclass(frozen=True, eq=False)
class _Slot:
    """A block's argument, and the operand of its terminator that takes the argument's place."""

    start: ir.Value
    last: ir.Operation
    position: int

    @property
    def end(self) -> ir.Value:
        return self.last.operands[self.position]


def carry_in_place(module: ir.Operation) -> None:
    storage = AliasSets(module)
    for loop in nested(entry_function(module), "scf.for", "scf.while"):
        for slots in _slots(storage, loop):
            homes = _homes(storage, slots)
            for slot, home in homes.items():
                if slot.end != home.start:
                    _bring_home(storage, slot, home.start)
            for cycle in _cycles(homes):
                with ir.InsertionPoint(cycle[0].last):
                    rotation = rotate([slot.end for slot in (cycle[-1], *cycle[:-1])])
                for slot, result in zip(cycle, rotation.results, strict=True):
                    slot.last.operands[slot.position] = result


def _bring_home(storage: AliasSets, slot: _Slot, home: ir.Value) -> None:
    steer(storage, slot.end, home)
    if storage.origin(slot.end) != home:
        # Bufferization may move the writer to the copy's target, so that must not be an outdated version.
        results = [result for op in slot.last.block.operations for result in op.results]
        versions = (each for each in reversed(results) if each.type == home.type)
        home = next((each for each in versions if storage.origin(each) == home), home)
    with ir.InsertionPoint(slot.last):  # The copy vanishes if the tensor does get computed there.
        slot.last.operands[slot.position] = copy_into(slot.end, home).result


def _slots(storage: AliasSets, loop: ir.Operation) -> list[list[_Slot]]:
    """For each block, the slots whose start and end are known to have one shape."""
    by_block = []
    for block in blocks(loop):
        starts, last = list(block.arguments)[loop.name == "scf.for" :], terminator(block)
        first = int(last.name == "scf.condition")
        if [each.type for each in starts] != [each.type for each in last.operands][first:]:
            return []
        by_block.append([_Slot(start, last, first + at) for at, start in enumerate(starts)])

    def keeps_shape(slots: tuple[_Slot, ...]) -> bool:
        kind = slots[0].start.type
        return isinstance(kind, ir.RankedTensorType) and (
            loop.name == "scf.for"
            or kind.has_static_shape
            or any(storage.origin(slot.end) == slot.start for slot in slots)
        )

    return [list(each) for each in zip(*filter(keeps_shape, zip(*by_block, strict=True)), strict=True)]


def _homes(storage: AliasSets, slots: list[_Slot]) -> dict[_Slot, _Slot]:
    """For each slot, the one in whose buffer its end is to lie. No two share a home."""
    starting = {slot.start: slot for slot in slots}
    tenants: dict[_Slot, _Slot] = {}
    for slot in slots:
        home = starting.get(storage.origin(slot.end))
        if home and home.start.type == slot.start.type:
            tenants.setdefault(home, slot)
    for slot in [each for each in slots if each not in tenants.values()]:
        home = slot
        while home in tenants:
            home = tenants[home]
        tenants[home] = slot
    return {slot: home for home, slot in tenants.items()}


def _cycles(homes: dict[_Slot, _Slot]) -> list[list[_Slot]]:
    """The groups of slots that trade buffers. Each slot is followed by its home."""
    cycles: list[list[_Slot]] = []
    for slot in homes:
        if homes[slot] != slot and not any(slot in cycle for cycle in cycles):
            cycles.append([slot])
            while (home := homes[cycles[-1][-1]]) != slot:
                cycles[-1].append(home)
    return cycles
