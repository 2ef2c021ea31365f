"""Matrix products, convolutions and FFTs."""

import math
from collections.abc import Hashable
from itertools import count

from meshdsl.errors import Error
from meshdsl.frontends.stablehlo.converter import Converter, Handler
from meshdsl.frontends.stablehlo.hlo import HloOp
from meshdsl.frontends.stablehlo.reductions import window_of
from meshdsl.scalar.expressions import constant
from meshdsl.tensor.dtypes import DType, bits, kind, widened
from meshdsl.tensor.elements import read
from meshdsl.tensor.ir import Value
from meshdsl.tensor.ops import fft
from meshdsl.tensor.ops.contraction import ConvLayout, contract, convolve, einsum_labels
from meshdsl.tensor.ops.creation import cast, zeros
from meshdsl.tensor.ops.movement import broadcast, dynamic_pad, reverse
from meshdsl.tensor.ops.scalars import literal, to_index


def _accumulator(op: HloOp) -> DType:
    """As in XLA, floats are summed in the widest of the op's types, and at least in f32."""
    dtype = op.result.dtype
    alike = [widened(each.dtype) for each in (op.result, *op.operands[:2]) if kind(each.dtype) == kind(dtype)]
    return max(alike, key=bits) if kind(dtype) in "fc" else dtype


def _dot(converter: Converter, op: HloOp, *operands: Value) -> Value:
    """A label is a dimension of the result, or a number after those."""
    numbers, rank = op["dot_dimension_numbers"], len(op.result.shape)
    free, factors = count(len(numbers["lhs_batching_dimensions"])), []
    for side, operand in zip(("lhs", "rhs"), operands, strict=True):
        shared = dict(zip(numbers[f"{side}_batching_dimensions"], count()))
        shared.update(zip(numbers[f"{side}_contracting_dimensions"], count(rank)))
        factors.append(
            (operand, [shared[x] if x in shared else next(free) for x in range(len(operand.shape))])
        )
    summed = range(rank, rank + len(numbers["lhs_contracting_dimensions"]))
    return cast(contract(factors, range(rank), _accumulator(op), summed), op.result.dtype)


def _einsum(converter: Converter, op: HloOp, *operands: Value) -> Value:
    given, _, wanted = op["einsum_config"].replace(" ", "").partition("->")
    specs, shapes = [*given.split(","), wanted], [*(each.shape for each in operands), op.result.shape]
    labels = [einsum_labels(spec, len(shape)) for spec, shape in zip(specs, shapes, strict=False)]
    sizes: set[tuple[Hashable, int]] = set()
    for own, shape in zip(labels, shapes, strict=False):
        sizes |= {(label, size) for label, size in zip(own, shape, strict=False) if size != 1}
    if (
        len(specs) != 3
        or list(map(len, labels)) != list(map(len, shapes))
        or len({*labels[2]}) < len(labels[2])
        or len(dict(sizes)) < len(sizes)
    ):
        raise Error(f'"{op["einsum_config"]}" does not fit these shapes. Write it as in "ab,bc->ac".')
    result = contract(list(zip(operands, labels, strict=False)), labels[2], _accumulator(op))
    return broadcast(cast(result, op.result.dtype), op.result.shape, range(len(result.shape)))


def _convolution(
    converter: Converter, op: HloOp, image: Value, kernel: Value, padding: Value | None = None
) -> Value:
    numbers, shape = op["dimension_numbers"], op.result.shape

    def layout(tensor: str, *roles: str) -> ConvLayout:
        batch, feature = (numbers[f"{tensor}_{role}_dimension"] for role in roles or ("batch", "feature"))
        return ConvLayout(batch, feature, numbers[f"{tensor}_spatial_dimensions"])

    layouts = layout("input"), layout("kernel", "output_feature", "input_feature"), layout("output")
    of_image, of_kernel, of_result = layouts
    window = window_of(op, [kernel.shape[dim] for dim in of_kernel.spatial], "rhs_dilation", "lhs_dilation")
    if padding:
        padded, lows, gaps = list(image.shape), [constant(0)] * len(shape), [constant(1)] * len(shape)
        for at, (dim, each) in enumerate(zip(of_image.spatial, window, strict=True)):
            padded[dim] = (
                (shape[of_result.spatial[at]] - 1) * each.stride + (each.size - 1) * each.dilation + 1
            )
            lows[dim], gaps[dim] = (
                to_index(read(padding, [at, 0]), padding.dtype),
                constant(each.input_dilation),
            )
        image = dynamic_pad(image, literal(0, image.dtype), tuple(padded), lows, gaps)
        window = [each._replace(input_dilation=1) for each in window]
    flips = zip(of_kernel.spatial, op.attributes.get("window_reversal", ()), strict=False)
    kernel = reverse(kernel, [dim for dim, flipped in flips if flipped])
    groups = op["feature_group_count"], op["batch_group_count"]
    return cast(convolve(image, kernel, shape, layouts, window, _accumulator(op), *groups), op.result.dtype)


def _fft(converter: Converter, op: HloOp, x: Value) -> Value:
    form, lengths = op["fft_type"], op["fft_length"]
    if not op.result.size or not x.size:
        return zeros(op.result.shape, op.result.dtype)
    dims, inverse = range(len(x.shape) - len(lengths), len(x.shape)), form.startswith("I")
    scale = 1 / math.prod(lengths) if inverse else 1
    return fft.fftn(x, dims, inverse, scale, lengths[-1] if "R" in form else None)


HANDLERS: dict[str, Handler] = {
    **dict.fromkeys(("convolution", "dynamic_conv"), _convolution),
    "dot_general": _dot,
    "einsum": _einsum,
    "fft": _fft,
}
