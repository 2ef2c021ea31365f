"""TSQR: the QR factorisation of a tall matrix, whose rows can be split."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from meshdsl.graph.routines.linalg import MatrixRoutine, Sizes
from meshdsl.graph.routines.routine import WindowType


@dataclass(frozen=True)
class TallQR(MatrixRoutine):
    """From A to R, packed by columns, and perhaps Q. The signs are arbitrary."""

    columns: int
    vectors: bool
    name = "tsqr"
    merges = True

    @property
    def terms(self) -> list[str]:
        return ["mn", "t", *["mn"] * self.vectors]

    def sizes(self, operands: Sequence[WindowType]) -> dict[str, int]:
        """One more number goes with the triangle."""
        return super().sizes(operands) | {"n": self.columns, "t": self.columns * (self.columns + 1) // 2 + 1}

    def work(self, sizes: Sizes) -> float:
        return (6 if self.vectors else 4) * sizes["m"] * self.columns * (self.columns + 32)

    def merge_operations(self, layers: WindowType, outputs: Sequence[WindowType]) -> float:
        stacked = self.work({"m": math.prod(layers.shape[:-1]) * self.columns})
        rotated = sum(2 * q.size * (self.columns + 8) for q in outputs[1:])
        return (stacked + rotated) * (4 if "complex" in layers.element else 1)
