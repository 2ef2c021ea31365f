"""Constants, and ops that compute each element from the operands' at the same place."""

from collections.abc import Sequence
from functools import reduce

from mlir import ir

from meshdsl.errors import Error
from meshdsl.frontends.mlir.reading.attributes import dense_elements
from meshdsl.frontends.stablehlo.converter import Converter, Handler
from meshdsl.frontends.stablehlo.hlo import CONSTRAINT, HloOp
from meshdsl.frontends.stablehlo.scalar_rules import POINTWISE
from meshdsl.scalar.expressions import Scalar, binary, compare, constant, select
from meshdsl.support.element_types import DTYPES, Array
from meshdsl.tensor.builder import generate
from meshdsl.tensor.dtypes import FLOAT, FLOAT32, DType, bits, element_type, kind
from meshdsl.tensor.elements import as_read, read, variable, variables
from meshdsl.tensor.ir import AnnotateOp, ConstantOp, Value
from meshdsl.tensor.ops.casts import converted
from meshdsl.tensor.ops.creation import element
from meshdsl.tensor.ops.policy import XLA
from meshdsl.tensor.ops.scalars import bitcast, call, literal, parts

LONGEST_INDEX_VECTOR = 8


def dense_array(attribute: Array | str) -> Array:
    """The contents of a dense attribute. A splat has no dimensions."""
    if not isinstance(attribute, str):
        return attribute
    if not attribute.startswith("dense<"):
        raise Error("this constant's contents are held outside the module. Export it with dense constants.")
    dense = ir.Attribute.parse(attribute)
    if dense.is_splat:
        dense = ir.Attribute.parse(f"{attribute.rpartition(' : ')[0]} : tensor<{dense.type.element_type}>")
    return dense_elements(dense)


def index_vector(op: HloOp, dim: int, entries: Sequence[Scalar]) -> Value:
    """As a choice among its entries, it folds away where it gives the subscripts of a slice or a gather."""
    chosen = entries[0]
    for at, entry in enumerate(entries[1:], start=1):
        chosen = select(compare("eq", variable(dim), at), entry, chosen)
    vector = generate(op.result.shape, op.result.dtype, chosen)
    # The halves of a random key share all their rounds, which would each be stored if the halves were.
    vector.recomputes = len(entries)
    return vector


def _constant(converter: Converter, op: HloOp) -> Value:
    data, shape, dtype = dense_array(op["value"]), op.result.shape, op.result.dtype
    if not data.shape:
        return generate(shape, dtype, literal(data, dtype))
    if data.ndim > 1 or data.size > LONGEST_INDEX_VECTOR or dtype.kind not in "iu" or op.result.name:
        return ConstantOp(shape, dtype, data.view(dtype))
    return index_vector(op, 0, [literal(each, dtype) for each in data])


def _iota(converter: Converter, op: HloOp) -> Value:
    dtype = op.result.dtype
    whole = dtype if dtype.kind in "iu" else DTYPES["i32" if op.result.size < 2**31 else "i64"]
    index = call("arith.index_cast", variable(op["iota_dimension"]), type=element_type(whole))
    return generate(op.result.shape, dtype, converted(index, whole, dtype, XLA))


def _pointwise(converter: Converter, op: HloOp, *operands: Value) -> Value:
    expression = POINTWISE[op.name](op, *map(element, operands))
    return generate(op.result.shape, op.result.dtype, expression, moves=bool(as_read(expression)))


def _map(converter: Converter, op: HloOp, *operands: Value) -> Value:
    (expression,) = converter.apply(op.regions[0], *map(element, operands))
    return generate(op.result.shape, op.result.dtype, expression)


def _bitcast(converter: Converter, op: HloOp, source: Value) -> Value:
    """A wide element is a last dimension of narrow ones, the least significant first."""
    shape, dtype, at = op.result.shape, op.result.dtype, variables(len(op.result.shape))
    if shape == source.shape:
        return _pointwise(converter, op, source)
    if len(shape) > len(source.shape) and kind(dtype) == "c":
        word = select(compare("eq", at[-1], 0), *parts(element(source)))
        halves = (_piece(word, constant(half), FLOAT32) for half in (0, 1))
        return generate(shape, dtype, call("complex.create", *halves, type=element_type(dtype)))
    if len(shape) > len(source.shape):
        return generate(shape, dtype, _piece(element(source), at[-1], dtype))
    pieces = [read(source, [*at, place]) for place in range(source.shape[-1])]
    if kind(dtype) == "c":
        words = (_joined(parts(each), FLOAT) for each in pieces)
        return generate(shape, dtype, call("complex.create", *words, type=element_type(dtype)))
    return generate(shape, dtype, _joined(pieces, dtype))


def _as_bits(number: Scalar) -> Scalar:
    return bitcast(number, f"i{bits(DTYPES[number.type])}")


def _piece(whole: Scalar, place: Scalar, dtype: DType) -> Scalar:
    pattern = _as_bits(whole)
    shifted = call("arith.shrui", pattern, call("arith.index_cast", place * bits(dtype), type=pattern.type))
    return bitcast(call("arith.trunci", shifted, type=f"i{bits(dtype)}"), dtype)


def _joined(pieces: Sequence[Scalar], dtype: DType) -> Scalar:
    width = bits(dtype) // len(pieces)
    patterns = (call("arith.extui", _as_bits(each), type=f"i{bits(dtype)}") for each in pieces)
    shifted = (binary("arith.shli", each, place * width) for place, each in enumerate(patterns))
    return bitcast(reduce(lambda a, b: call("arith.ori", a, b), shifted), dtype)


def _constraint(converter: Converter, op: HloOp, source: Value) -> Value:
    return AnnotateOp(source.shape, source.dtype, source, op.attributes) if source.shape else source


HANDLERS: dict[str, Handler] = {
    **dict.fromkeys(POINTWISE, _pointwise),
    **dict.fromkeys(("constant", "sdy.constant"), _constant),
    **dict.fromkeys(("iota", "dynamic_iota"), lambda converter, op, *_: _iota(converter, op)),
    "bitcast_convert": _bitcast,
    "get_dimension_size": lambda _, op, x: generate(
        (), op.result.dtype, literal(x.shape[op["dimension"]], "i32")
    ),
    "map": _map,
    CONSTRAINT: _constraint,
}
