"""Builders that rearrange the lanes of vectors."""

from mlir import ir
from mlir.dialects import vector


def interleaved(first: ir.Value, second: ir.Value) -> list[ir.Value]:
    """Two vectors that take their lanes from these in turn."""
    count = first.type.shape[0]
    order = [lane + side * count for lane in range(count) for side in (0, 1)]
    return [vector.shuffle(first, second, part) for part in (order[:count], order[count:])]


def deinterleaved(first: ir.Value, second: ir.Value) -> list[ir.Value]:
    """The even lanes of both, and their odd lanes."""
    return [vector.shuffle(first, second, list(range(side, 2 * first.type.shape[0], 2))) for side in (0, 1)]


def transposed(rows: list[ir.Value]) -> list[ir.Value]:
    """Transposes a square of vectors. Each round interleaves its upper half with its lower half."""
    half = len(rows) // 2
    for _ in range(half.bit_length()):
        rows = [each for pair in zip(rows[:half], rows[half:], strict=True) for each in interleaved(*pair)]
    return rows
