"""Follow a running total through the additions, or the multiplications, that update it."""

from mlir import ir

from meshdsl.lowering.scalars import floats
from meshdsl.mlir.traversal import producer, users

FEW_TERMS = 8
"""NumPy too adds so many in turn."""
LANES_BLOCK = 256
"""In vectors, so many terms leave each lane no more than the 16 that NumPy's pairwise sum takes in turn."""

_SUBTRACTIONS = ("arith.subf", "complex.sub")
_KINDS = {
    **dict.fromkeys(("arith.addf", "complex.add", *_SUBTRACTIONS), "sum"),
    "arith.mulf": "product",
}


def accumulation(total: ir.Value, last_user: ir.Operation) -> list[ir.Operation]:
    """The ops that lead from the total to this user. None do, if anything else looks at it on the way."""
    steps = []
    while len(following := users(total)) == 1 and following[0].name in _KINDS:
        if following[0].name in _SUBTRACTIONS and following[0].operands[0] != total:
            return []
        steps.append(following[0])
        total = following[0].result
    return steps if following == [last_user] and len({_KINDS[step.name] for step in steps}) == 1 else []


def added_term(update: ir.Operation, total: ir.Value) -> ir.Value | None:
    """The `x` of an `arith.addf` or `arith.subf` that computes `total + x`, `x + total` or `total - x`."""
    first, second = update.operands
    if update.name == "arith.addf" and second == total:
        return first
    return second if first == total else None


def is_sum(steps: list[ir.Operation]) -> bool:
    return bool(steps) and _KINDS[steps[0].name] == "sum"


def free_order(steps: list[ir.Operation]) -> None:
    """Let a total be accumulated in vector lanes, and a sum take in a product without rounding it."""
    for step in steps:
        if is_sum(steps):
            floats.flagged(step.result, "reassoc", "contract")
            for term in step.operands:
                if producer(term, "arith.mulf"):
                    floats.flagged(term, "contract")
        # A lane of a product could overflow, where the factors in their order don't.
        elif floats.allowed(step, floats.MOVE_FACTORS):
            floats.flagged(step.result, "reassoc")
