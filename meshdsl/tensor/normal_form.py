"""Scalar ops in the form in which the MLIR importer gives them, which the graph's analyses expect."""

from collections.abc import Sequence
from functools import lru_cache

from mlir import ir

from meshdsl.graph.building.index_arithmetic import without_bit_tricks
from meshdsl.scalar.expressions import Apply, Scalar, apply
from meshdsl.tensor.ops.scalars import call


def normalized(op: Apply, operands: Sequence[Scalar]) -> Scalar:
    """The op on these operands. It needs an MLIR context."""
    if op.type == "index" and (plain := without_bit_tricks(op.name, operands)):
        return plain
    # MLIR would fold `(a + b) - b` and `log(exp(z))`, as `frontends.mlir.complex_folds` explains.
    if op.name == "complex.sub":
        return call("complex.add", operands[0], call("complex.neg", operands[1]))
    if op.name in ("complex.exp", "complex.log"):
        part = op.type.removeprefix("complex<").removesuffix(">")
        real, imaginary = (call(f"complex.{name}", *operands, type=part) for name in ("re", "im"))
        operands = [call("complex.create", call("math.copysign", real, real), imaginary, type=op.type)]
    attributes = tuple((name, _spelling(text)) for name, text in op.attributes)
    return apply(op.name, operands, *op.types, attributes=attributes, position=op.position)


@lru_cache(maxsize=4096)
def _spelling(attribute: str) -> str:
    """Expressions compare constants by their text, so each number needs one spelling: MLIR's."""
    return str(ir.Attribute.parse(attribute))
