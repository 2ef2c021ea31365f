"""Constants, and ops that compute each element from the operands' at the same place."""

from collections.abc import Sequence
from functools import reduce

from mlir import ir

from meshdsl.errors import Error
from meshdsl.frontends.mlir.reading.attributes import dense_elements
from meshdsl.frontends.stablehlo.building import tensor_type
from meshdsl.frontends.stablehlo.complex_math import COMPLEX
from meshdsl.frontends.stablehlo.converter import Converter, Handler
from meshdsl.frontends.stablehlo.numbers import bits, call, converted, kind, number, parts, reinterpreted
from meshdsl.frontends.stablehlo.ops import CONSTRAINT, Op
from meshdsl.frontends.stablehlo.pointwise import POINTWISE
from meshdsl.frontends.stablehlo.tensors import LONGEST_INDEX_VECTOR, Tensor, dims, signless
from meshdsl.mlir.build import create
from meshdsl.scalar.expressions import Scalar, binary, compare, constant, select
from meshdsl.support.element_types import DTYPES, Array


def array(attribute: Array | str) -> Array:
    """The contents of a dense attribute. A splat has no dimensions."""
    if not isinstance(attribute, str):
        return attribute
    if not attribute.startswith("dense<"):
        raise Error("this constant's contents are held outside the module. Export it with dense constants.")
    dense = ir.Attribute.parse(attribute)
    if dense.is_splat:
        dense = ir.Attribute.parse(f"{attribute.rpartition(' : ')[0]} : tensor<{dense.type.element_type}>")
    return dense_elements(dense)


def parameter(converter: Converter, data: Array, element: str, name: str) -> Tensor:
    """A constant whose contents stay outside the IR."""
    key, type = f"{name}{len(converter.parameters)}", tensor_type(data.shape, signless(element))
    converter.parameters[key] = data.view(DTYPES[signless(element)])
    attribute = ir.Attribute.parse(f'dense_resource<"{key}"> : {type}')
    return converter.tensor(create("arith.constant", [], [type], value=attribute).result)


def _constant(converter: Converter, op: Op) -> Tensor:
    data, shape, element = array(op["value"]), op.result.shape, op.result.element
    if not data.shape:
        return Tensor(shape, number(data, element))
    if data.ndim > 1 or data.size > LONGEST_INDEX_VECTOR or kind(element) not in "iu" or op.result.name:
        return parameter(converter, data, element, "constant")
    # As a choice among numbers, it folds where it gives the offsets of a slice.
    chosen = number(data[0], element)
    for at in range(1, data.size):
        chosen = select(compare("eq", dims(1)[0], at), number(data[at], element), chosen)
    return Tensor(shape, chosen)


def _iota(converter: Converter, op: Op) -> Tensor:
    index, element = dims(len(op.result.shape))[op["iota_dimension"]], op.result.element
    whole = element if kind(element) in "iu" else "i32" if op.result.size < 2**31 else "i64"
    value = call("arith.index_cast", index, type=signless(whole))
    return Tensor(op.result.shape, converted(value, whole, element))


def _pointwise(converter: Converter, op: Op, *operands: Tensor) -> Tensor:
    elements = [each.expression for each in operands]
    if op.name in COMPLEX and kind(operands[0].element) == "c":
        return Tensor(op.result.shape, COMPLEX[op.name](*elements))
    return Tensor(op.result.shape, POINTWISE[op.name](op, *elements))


def _map(converter: Converter, op: Op, *operands: Tensor) -> Tensor:
    return Tensor(op.result.shape, *converter.applied(op.regions[0], *(each.expression for each in operands)))


def _bitcast(converter: Converter, op: Op, source: Tensor) -> Tensor:
    """A wide element is a last dimension of narrow ones, the least significant first."""
    shape, element = op.result.shape, op.result.element
    if shape == source.shape:
        return _pointwise(converter, op, source)
    at = dims(len(shape))
    if len(shape) > source.rank and kind(element) == "c":
        word = select(compare("eq", at[-1], 0), *parts(source.expression))
        halves = (_piece(word, constant(half), "f32") for half in (0, 1))
        return Tensor(shape, call("complex.create", *halves, type=element))
    if len(shape) > source.rank:
        return Tensor(shape, _piece(source.expression, at[-1], element))
    pieces = [source.at([*at, place]) for place in range(source.shape[-1])]
    if kind(element) == "c":
        words = (_joined(parts(each), "f64") for each in pieces)
        return Tensor(shape, call("complex.create", *words, type=element))
    return Tensor(shape, _joined(pieces, element))


def _piece(whole: Scalar, place: Scalar, element: str) -> Scalar:
    pattern = reinterpreted(whole, f"i{bits(whole.type)}")
    shift = call("arith.index_cast", place * bits(element), type=pattern.type)
    piece = call("arith.trunci", call("arith.shrui", pattern, shift), type=f"i{bits(element)}")
    return reinterpreted(piece, element)


def _joined(pieces: Sequence[Scalar], element: str) -> Scalar:
    width = bits(pieces[0].type)
    patterns = (
        call("arith.extui", reinterpreted(each, f"i{width}"), type=f"i{bits(element)}") for each in pieces
    )
    shifted = (binary("arith.shli", each, place * width) for place, each in enumerate(patterns))
    return reinterpreted(reduce(lambda a, b: call("arith.ori", a, b), shifted), element)


def _constraint(converter: Converter, op: Op, source: Tensor) -> Tensor:
    if not source.shape:
        return source
    value = converter.value(source)
    attributes = {name: ir.StringAttr.get(text) for name, text in op.attributes.items()}
    return converter.tensor(create("tensor.cast", [value], [value.type], **attributes).result)


HANDLERS: dict[str, Handler] = {
    **dict.fromkeys(POINTWISE, _pointwise),
    "bitcast_convert": _bitcast,
    "constant": _constant,
    "sdy.constant": _constant,
    "iota": _iota,
    "map": _map,
    CONSTRAINT: _constraint,
}
