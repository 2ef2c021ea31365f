"""Ops of `arith`, `math` and their like, on scalars and on tensors."""

import re

from mlir import ir

from meshdsl.errors import Error
from meshdsl.frontends.mlir.reading.attributes import elements, printed, printed_elements
from meshdsl.frontends.mlir.reading.reader import Handler, MlirReader, is_tensor
from meshdsl.frontends.mlir.source import UNDEFINED_VALUES
from meshdsl.graph.analysis.reductions import zero
from meshdsl.graph.building.builder import storable
from meshdsl.graph.building.index_arithmetic import without_bit_tricks
from meshdsl.graph.building.views import Irregular, ScalarOrView, View
from meshdsl.graph.statements import Check
from meshdsl.scalar.expressions import Scalar, apply, constant

_INDEX_OPS = ("add", "sub", "mul", "divs", "divu", "rems", "remu", "floordivs", "ceildivs", "mins", "maxs")
_AS_ARITH = {
    **{f"index.{name}": f"arith.{name}i" for name in _INDEX_OPS},
    "index.constant": "arith.constant",
    "index.casts": "arith.index_cast",
}
"""The analysis of subscripts knows only `arith`."""


def _elementwise(reader: MlirReader, op: ir.Operation) -> list[ScalarOrView]:
    if any(isinstance(value.type, ir.MemRefType | ir.VectorType) for value in op.results):
        raise Irregular(f"{op.name} gives a {op.results[0].type}")
    operands = [reader.lowered[operand] for operand in op.operands]
    views = [operand for operand in operands if isinstance(operand, View)]
    if not views:
        return [*_applied(op, list(reader.scalars(op.operands)), [str(value.type) for value in op.results])]
    for view in views[1:]:
        reader.check_agree(views[0].shape, view.shape)
    results = [reader.declare_result(value, views[0].shape) for value in op.results]
    with reader.loops(views[0].shape) as indices:
        scalars = [reader.load(each, indices) if isinstance(each, View) else each for each in operands]
        values = _applied(op, scalars, [result.buffer.element for result in results])
        for result, value in zip(results, values, strict=True):
            reader.store(result, indices, value)
    return [*results]


def _applied(op: ir.Operation, operands: list[Scalar], types: list[str]) -> list[Scalar]:
    # Overflow flags only license undefined results, and would keep equal subscripts apart.
    attributes = tuple(
        pair for pair in printed(op) if pair[0] != "overflowFlags" and "fastmath<none>" not in pair[1]
    )
    name = _AS_ARITH.get(op.name, op.name)
    if types == ["index"] and (plain := without_bit_tricks(name, operands)):
        return [plain]
    return [apply(name, operands, *types, attributes=attributes, position=at) for at in range(len(types))]


def _change_sign(reader: MlirReader, op: ir.Operation) -> list[ScalarOrView]:
    """`arith` takes only signless integers, so those with a sign are cast to them and back."""
    types = [str(value.type) for value in (*op.operands, *op.results)]
    if (
        len(op.operands) != 1
        or len(types) != 2
        or len({re.sub(r"[su](?=i\d)", "", each) for each in types}) > 1
    ):
        raise Irregular(f"{op.name} has no description as a kernel")
    return _elementwise(reader, op)


def _constant(reader: MlirReader, op: ir.Operation) -> ScalarOrView | list[ScalarOrView]:
    if not is_tensor(op.result):
        return _elementwise(reader, op)
    return constant_view(reader, reader.module.name(op.result), op, "value", op.result.type)


def constant_view(reader: MlirReader, name: str, op: ir.Operation, key: str, type: ir.Type) -> View:
    """The contents of the op's attribute `key`."""
    element, shape = storable(str(type.element_type)), tuple(type.shape)
    # The bindings can't hand out a dense attribute of complex numbers.
    if element.startswith("complex") and "dense<" in (text := op.get_asm(use_local_scope=True)):
        return reader.parameter(name, shape, element, printed_elements(text, element, shape), is_fixed=True)
    attribute = op.attributes[key]
    if isinstance(attribute, ir.DenseElementsAttr) and attribute.is_splat and element[0] in "ifb":
        value = apply(
            "arith.constant", (), element, attributes=(("value", str(attribute.get_splat_value())),)
        )
        return reader.generate(name, list(map(constant, shape)), element, lambda _: value)
    if (data := elements(attribute, reader.module)) is None:
        raise Error(
            f'the contents of "{name}" are not in the file. Export it as dense, with its resources.',
            reader.location,
        )
    is_fixed = reader.module.is_exported or isinstance(attribute, ir.DenseElementsAttr)
    return reader.parameter(name, shape, element, data, is_fixed)


def _undefined(reader: MlirReader, op: ir.Operation) -> ScalarOrView:
    if is_tensor(op.result):
        return reader.declare_result(op.result, list(map(constant, op.result.type.shape)))
    return zero(storable(str(op.result.type)))


def _assert(reader: MlirReader, op: ir.Operation) -> None:
    reader.emit(Check(reader.scalar(op.operands[0]), f"{reader.location}: {op.attributes['msg'].value}"))


HANDLERS: dict[str, Handler] = {
    **dict.fromkeys(("arith", "math", "complex", "index"), _elementwise),
    **dict.fromkeys(UNDEFINED_VALUES, _undefined),
    "arith.constant": _constant,
    "builtin.unrealized_conversion_cast": _change_sign,
    "cf.assert": _assert,
}
