"""Match reduction chains: the additions, or the multiplications, that update an accumulator."""

from mlir import ir

from meshdsl.lowering.scalars import floats
from meshdsl.mlir.traversal import producer, users

FEW_TERMS = 8
"""Up to this many terms are added sequentially, as NumPy does."""
LANES_BLOCK = 256
"""In vectors, so many terms give each lane at most the 16 that NumPy's pairwise sum adds sequentially."""

_SUBTRACTIONS = ("arith.subf", "complex.sub")
_KINDS = {
    **dict.fromkeys(("arith.addf", "complex.add", *_SUBTRACTIONS), "sum"),
    "arith.mulf": "product",
}


def reduction_chain(total: ir.Value, last_user: ir.Operation) -> list[ir.Operation]:
    """The ops from an accumulator to this user. Empty if anything else uses a value on the way."""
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


def allow_reassociation(steps: list[ir.Operation]) -> None:
    """Sets the `fastmath` flags that let LLVM vectorise a chain, and fuse multiplications into a sum."""
    for step in steps:
        if is_sum(steps):
            floats.with_fastmath(step.result, "reassoc", "contract")
            for term in step.operands:
                if producer(term, "arith.mulf"):
                    floats.with_fastmath(term, "contract")
        # A lane of a product could overflow, where the factors in their order don't.
        elif floats.allowed(step, floats.MOVE_FACTORS):
            floats.with_fastmath(step.result, "reassoc")
