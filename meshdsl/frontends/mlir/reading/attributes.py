"""Python values from the attributes and operands of ops."""

import math
import re
from collections.abc import Sequence
from typing import TypeVar

import numpy as np
from mlir import ir

from meshdsl.errors import Error, Location
from meshdsl.frontends.mlir.source import SourceModule
from meshdsl.graph.building.views import Indices
from meshdsl.mlir.indices import Index
from meshdsl.mlir.traversal import constant_of
from meshdsl.scalar.expressions import Attributes, Scalar, binary, constant
from meshdsl.support.element_types import DTYPES, Array

_T = TypeVar("_T")
_RESOURCE_HEADER_DIGITS = 8  # A blob starts with its alignment.


def printed(op: ir.Operation) -> Attributes:
    """The attributes that belong to the op itself: those with a dialect's prefix are remarks."""
    return tuple((name, str(value)) for name, value in op.attributes.items() if "." not in name)


def integers(op: ir.Operation, name: str) -> list[int]:
    return list(op.attributes[name]) if name in op.attributes else []


def segments(op: ir.Operation) -> list[list[ir.Value]]:
    operands = iter(op.operands)
    return [[next(operands) for _ in range(size)] for size in op.attributes["operandSegmentSizes"]]


def mixed(numbers: Sequence[int], values: Sequence[ir.Value]) -> list[Index]:
    """A list of static numbers, with its dynamic entries taken from operands."""
    dynamic = iter(values)
    return [next(dynamic) if ir.ShapedType.is_dynamic_size(each) else each for each in numbers]


def mixed_lists(op: ir.Operation, *names: str) -> list[list[Index]]:
    """The `static_NAME` attributes, with their dynamic entries from the op's last operand segments."""
    dynamic = segments(op)[-len(names) :]
    return [
        mixed(integers(op, f"static_{name}"), values) for name, values in zip(names, dynamic, strict=True)
    ]


def gather_address(table_rank: int, dims: list[int], keys: Sequence[_T], rest: Sequence[_T]) -> list[_T]:
    """The table's element for `tensor.gather` or `tensor.scatter`: `keys` along `dims`, and else `rest`."""
    others = (each for dim, each in enumerate(rest) if len(rest) < table_rank or dim not in dims)
    return [keys[dims.index(dim)] if dim in dims else next(others) for dim in range(table_rank)]


def reassociation(op: ir.Operation) -> list[list[int]]:
    return [[dim.value for dim in group] for group in op.attributes["reassociation"]]


def affine_value(expression: ir.AffineExpr, dims: Indices) -> Scalar:
    if isinstance(expression, ir.AffineDimExpr):
        return dims[int(expression.position)]
    if isinstance(expression, ir.AffineConstantExpr):
        return constant(expression.value)
    a, b = affine_value(expression.lhs, dims), affine_value(expression.rhs, dims)
    if isinstance(expression, ir.AffineModExpr):
        return a % b
    names = {
        ir.AffineAddExpr: "arith.addi",
        ir.AffineMulExpr: "arith.muli",
        ir.AffineFloorDivExpr: "arith.floordivsi",
        ir.AffineCeilDivExpr: "arith.ceildivsi",
    }
    return binary(names[type(expression)], a, b)


def resource_key(attribute: ir.Attribute) -> str:
    """As it is printed, which may be in quotes."""
    return str(attribute).removeprefix("dense_resource<").partition(">")[0]


def elements(attribute: ir.Attribute, module: SourceModule) -> Array | None:
    """The contents of a constant, bit for bit, if they are at hand."""
    element, shape = str(attribute.type.element_type), tuple(attribute.type.shape)
    if not isinstance(attribute, ir.DenseElementsAttr):
        key = resource_key(attribute)
        if key.strip('"') in module.parameters:
            return module.parameters[key.strip('"')]
        if key not in module.resources:
            return None
        data = bytes.fromhex(module.resources[key][_RESOURCE_HEADER_DIGITS:])
        if len(data) != math.prod(shape) * DTYPES[element].itemsize:
            raise Error(
                f"the resource {key} has {len(data)} bytes, unlike a {attribute.type}. Export it again.",
                Location(module.file),
            )
        return np.frombuffer(data, DTYPES[element]).reshape(shape)
    return dense_elements(attribute)


def dense_elements(attribute: ir.Attribute) -> Array:
    element, shape = str(attribute.type.element_type), tuple(attribute.type.shape)
    if element != "bf16":
        return np.broadcast_to(np.array(attribute).view(DTYPES[element]), shape)
    return printed_elements(str(attribute), element, shape)


def printed_elements(printed: str, element: str, shape: tuple[int, ...]) -> Array:
    """The first `dense<…>` in some text, for the types that the bindings have no buffer for."""
    text = printed.partition("dense<")[2].partition(">")[0]
    if text.startswith('"0x'):
        return np.frombuffer(bytes.fromhex(text[3:-1]), DTYPES[element]).reshape(shape)
    part = element.removeprefix("complex<").removesuffix(">")
    numbers = [ir.FloatAttr.parse(f"{word} : {part}").value for word in re.findall(r"[^\s,()\[\]]+", text)]
    flat = np.array(numbers).astype(DTYPES[part]).view(DTYPES[element])
    return np.resize(flat, shape)


def integer_of(value: ir.Value) -> int | None:
    attribute = constant_of(value)
    return attribute.value if isinstance(attribute, ir.IntegerAttr) else None
