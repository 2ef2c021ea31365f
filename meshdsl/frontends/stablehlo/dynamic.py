"""Ops that take sizes as operands. Their results have static shapes here, which say what most sizes are."""

from collections.abc import Sequence
from dataclasses import replace

from meshdsl.frontends.stablehlo.converter import Converter, Handler
from meshdsl.frontends.stablehlo.indexing import gather_addressing, gathered
from meshdsl.frontends.stablehlo.numbers import clamped, every, number, to_index, within
from meshdsl.frontends.stablehlo.ops import Op, Shape
from meshdsl.frontends.stablehlo.products import convolved
from meshdsl.frontends.stablehlo.tensors import Tensor, dims
from meshdsl.frontends.stablehlo.windows import steps
from meshdsl.scalar.expressions import Scalar, binary, compare, constant, select


def _static(name: str, count: int) -> Handler:
    """The op of that name, on the first operands."""
    return lambda converter, op, *operands: converter.handlers[name](converter, op, *operands[:count])


def _entries(op: Op, vector: Tensor) -> list[Scalar]:
    return [to_index(vector.at([at]), op.operands[-1].element) for at in range(vector.shape[0])]


def _slice(
    converter: Converter, op: Op, source: Tensor, starts: Tensor, _: Tensor, strides: Tensor
) -> Tensor:
    each = zip(dims(source.rank), _entries(op, starts), _entries(op, strides), source.shape, strict=True)
    return source.view(
        op.result.shape, [clamped(at * stride + start, extent - 1) for at, start, stride, extent in each]
    )


def _placed(
    source: Tensor, filler: Scalar, shape: Shape, lows: Sequence[Scalar], strides: Sequence[Scalar]
) -> Tensor:
    """The source's elements at these offsets and distances, and the filler around them."""
    if 0 in source.shape:
        return Tensor(shape, filler)
    indices, conditions = [], []
    for at, low, stride, extent in zip(dims(source.rank), lows, strides, source.shape, strict=True):
        index = (at - low) // stride
        indices.append(clamped(index, extent - 1))
        conditions += [within(index, extent - 1), compare("eq", index * stride + low, at)]
    return Tensor(shape, select(every(conditions), source.at(indices), filler))


def _pad(
    converter: Converter, op: Op, source: Tensor, filler: Tensor, low: Tensor, _: Tensor, interior: Tensor
) -> Tensor:
    strides = [binary("arith.maxsi", gap + 1, 1) for gap in _entries(op, interior)]
    return _placed(source, filler.expression, op.result.shape, _entries(op, low), strides)


def _gather(converter: Converter, op: Op, table: Tensor, indices: Tensor, _: Tensor) -> Tensor:
    sizes = gather_addressing(op, indices).window_sizes(table.rank, op.result.shape)
    static = replace(op, attributes=op.attributes | {"slice_sizes": sizes})
    return gathered(converter, static, table, indices)


def _convolution(converter: Converter, op: Op, image: Tensor, kernel: Tensor, padding: Tensor) -> Tensor:
    numbers, count = op["dimension_numbers"], image.rank - 2
    shape, lows, gaps = list(image.shape), [constant(0)] * image.rank, [constant(1)] * image.rank
    for at, dim in enumerate(numbers["input_spatial_dimensions"]):
        places = op.result.shape[numbers["output_spatial_dimensions"][at]]
        taps = kernel.shape[numbers["kernel_spatial_dimensions"][at]]
        stride, gap, dilation = (
            steps(op, name, count)[at] for name in ("window_strides", "lhs_dilation", "rhs_dilation")
        )
        shape[dim] = (places - 1) * stride + (taps - 1) * dilation + 1
        lows[dim], gaps[dim] = to_index(padding.at([at, 0]), op.operands[2].element), constant(gap)
    image = _placed(image, number(0, image.element), tuple(shape), lows, gaps)
    static = replace(op, operands=op.operands[:2], attributes=op.attributes | {"lhs_dilation": [1] * count})
    return convolved(converter, static, image, kernel)


HANDLERS: dict[str, Handler] = {
    "get_dimension_size": lambda _, op, source: Tensor((), number(source.shape[op["dimension"]], "i32")),
    "set_dimension_size": _static("reshape", 1),
    "dynamic_broadcast_in_dim": _static("broadcast_in_dim", 1),
    "dynamic_iota": _static("iota", 0),
    "dynamic_reshape": _static("reshape", 1),
    "real_dynamic_slice": _slice,
    "dynamic_pad": _pad,
    "dynamic_gather": _gather,
    "dynamic_conv": _convolution,
}
