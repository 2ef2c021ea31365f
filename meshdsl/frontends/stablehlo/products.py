"""Matrix products and convolutions."""

from collections.abc import Sequence

from meshdsl.errors import Error
from meshdsl.frontends.stablehlo.converter import Converter, Handler
from meshdsl.frontends.stablehlo.movement import padded, reshaped, reversed_along
from meshdsl.frontends.stablehlo.numbers import bits, converted, kind, number
from meshdsl.frontends.stablehlo.ops import Op
from meshdsl.frontends.stablehlo.pointwise import arithmetic
from meshdsl.frontends.stablehlo.reducers import TO_SINGLE
from meshdsl.frontends.stablehlo.tensors import Tensor, dims
from meshdsl.frontends.stablehlo.windows import edges, steps
from meshdsl.scalar.expressions import Scalar, constant


def _strided(converter: Converter, operand: Tensor) -> Tensor:
    return operand if operand.is_strided else converter.stored(operand)


def _sum_of_products(
    converter: Converter, op: Op, shape: Sequence[int], extents: Sequence[int], *factors: Scalar
) -> Tensor:
    """As in XLA, floats are summed in the widest of the op's types, and at least in f32."""
    element = op.result.element
    alike = [each.element for each in (op.result, *op.operands) if kind(each.element) == kind(element)]
    wide = max((TO_SINGLE.get(each, each) for each in alike), key=bits) if kind(element) in "fc" else element
    pair = (
        converted(each, operand.element, wide) for each, operand in zip(factors, op.operands, strict=True)
    )
    term = arithmetic("multiply", wide, *pair)
    if not extents:
        return Tensor(tuple(shape), converted(term, wide, element))
    (total,) = converter.reduced(
        shape, extents, [number(0, wide)], lambda so_far: [arithmetic("add", wide, *so_far, term)]
    )
    return Tensor(total.shape, converted(total.expression, wide, element))


def _dot(converter: Converter, op: Op, *operands: Tensor) -> Tensor:
    numbers, shape = op["dot_dimension_numbers"], op.result.shape
    extents = [operands[0].shape[dim] for dim in numbers["lhs_contracting_dimensions"]]
    batch = len(numbers["lhs_batching_dimensions"])
    free, factors = iter(dims(len(shape))[batch:]), []
    for side, operand in zip(("lhs", "rhs"), operands, strict=True):
        bound = dict(zip(numbers[f"{side}_batching_dimensions"], dims(batch), strict=True))
        bound.update(
            zip(numbers[f"{side}_contracting_dimensions"], dims(len(extents), len(shape)), strict=True)
        )
        at = [bound[dim] if dim in bound else next(free) for dim in range(operand.rank)]
        factors.append(_strided(converter, operand).at(at))
    return _sum_of_products(converter, op, shape, extents, *factors)


def _einsum(converter: Converter, op: Op, *operands: Tensor) -> Tensor:
    given, _, wanted = op["einsum_config"].replace(" ", "").partition("->")
    specs, shapes = [*given.split(","), wanted], [*(each.shape for each in operands), op.result.shape]
    labels = [_labels(spec, len(shape)) for spec, shape in zip(specs, shapes, strict=False)]
    extents: dict[str, int] = {}
    for own, shape in zip(labels, shapes, strict=False):
        extents |= {
            label: extent for label, extent in zip(own, shape, strict=False) if extents.get(label, 1) == 1
        }
    if (
        len(specs) != 3
        or len({*labels[2]}) < len(labels[2])
        or any(
            len(own) != len(shape)
            or any(extent not in (1, extents[label]) for label, extent in zip(own, shape, strict=True))
            for own, shape in zip(labels, shapes, strict=True)
        )
    ):
        raise Error(f'"{op["einsum_config"]}" does not fit these shapes. Write it as in "ab,bc->ac".')
    summed = [label for label in extents if label not in labels[2]]
    at = dict(zip([*labels[2], *summed], dims(len(extents)), strict=True))
    factors = (
        _strided(converter, operand).at(
            [
                at[label] if extent == extents[label] else 0
                for label, extent in zip(own, operand.shape, strict=True)
            ]
        )
        for operand, own in zip(operands, labels, strict=False)
    )
    return _sum_of_products(converter, op, op.result.shape, [extents[label] for label in summed], *factors)


def _labels(spec: str, rank: int) -> list[str]:
    """The dimensions that an ellipsis stands for are numbered from its end."""
    before, ellipsis, after = spec.partition("...")
    unnamed = rank - len(before + after) if ellipsis else 0
    return [*before, *map(str, range(-unnamed, 0)), *after]


def convolved(converter: Converter, op: Op, image: Tensor, kernel: Tensor) -> Tensor:
    numbers, shape = op["dimension_numbers"], list(op.result.shape)
    image_space, kernel_space, space = (
        numbers[f"{each}_spatial_dimensions"] for each in ("input", "kernel", "output")
    )
    count, feature = len(space), numbers["output_feature_dimension"]
    margins = dict(zip(image_space, edges(op, count), strict=True))
    gaps = dict(zip(image_space, steps(op, "lhs_dilation", count), strict=True))
    every = range(image.rank)
    image = padded(
        converter,
        image,
        number(0, image.element),
        [margins.get(dim, (0, 0)) for dim in every],
        [gaps.get(dim, 1) for dim in every],
    )
    flips = zip(kernel_space, op.attributes.get("window_reversal", ()), strict=False)
    kernel = reversed_along(kernel, [dim for dim, flipped in flips if flipped])

    # With groups, the result's features are two loops: the group, and the feature within it.
    groups = op["feature_group_count"] * op["batch_group_count"]
    members, channels = shape[feature] // groups, kernel.shape[numbers["kernel_input_feature_dimension"]]
    pieces = [groups, members] if groups > 1 and members > 1 else [shape[feature]]
    loops = [*shape[:feature], *pieces, *shape[feature + 1 :]]
    at = dims(len(loops))
    group = at[feature]
    if len(pieces) == 2:
        at[feature : feature + 2] = [group * members + at[feature + 1]]
    extents = [kernel.shape[dim] for dim in kernel_space]
    taps = dims(count, len(loops))
    channel: Scalar = constant(0)
    if channels != 1 or groups == 1:
        extents, channel = [*extents, channels], dims(1, len(loops) + count)[0]

    sample, batch = at[numbers["output_batch_dimension"]], shape[numbers["output_batch_dimension"]]
    if op["batch_group_count"] > 1:
        sample = group * batch + (sample if batch > 1 else 0)
    own_channel = group * channels + channel if op["feature_group_count"] > 1 else channel
    strides, dilations = steps(op, "window_strides", count), steps(op, "rhs_dilation", count)
    in_image = {
        numbers["input_batch_dimension"]: sample,
        numbers["input_feature_dimension"]: own_channel,
        **{image_space[n]: at[space[n]] * strides[n] + taps[n] * dilations[n] for n in range(count)},
    }
    in_kernel = {
        numbers["kernel_input_feature_dimension"]: channel,
        numbers["kernel_output_feature_dimension"]: at[feature],
        **dict(zip(kernel_space, taps, strict=True)),
    }
    factors = (
        _strided(converter, operand).at([where[dim] for dim in every])
        for operand, where in ((image, in_image), (kernel, in_kernel))
    )
    result = _sum_of_products(converter, op, loops, extents, *factors)
    return reshaped(converter, result, op.result.shape) if len(pieces) == 2 else result


HANDLERS: dict[str, Handler] = {"dot_general": _dot, "einsum": _einsum, "convolution": convolved}
