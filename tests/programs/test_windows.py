"""Convolution and pooling."""

import pytest

import meshdsl as md
from tests.harness import busiest_share, check, mesh_of
from tests.programs.texts import function, shaped
from tests.programs.traffic import sent


def windowed(op, image, weights, result, padding, stride=1, dilation=1, start="0.0"):
    """`padding` has an entry for each dimension of the image."""
    padded = [extent + 2 * each for extent, each in zip(image, padding, strict=True)]
    x, w, p, y = (shaped("tensor", shape, "f32") for shape in (image, weights, padded, result))
    body = f"""
    %start = arith.constant {start} : f32
    %padded = tensor.pad %x low{padding} high{padding} {{
    ^bb0({", ".join(f"%i{dim}: index" for dim in range(len(image)))}):
      tensor.yield %start : f32
    }} : {x} to {p}
    %init = tensor.splat %start : {y}
    %y = linalg.{op} {{strides = dense<{stride}> : tensor<2xi64>,
                       dilations = dense<{dilation}> : tensor<2xi64>}}
         ins(%padded, %w : {p}, {w}) outs(%init : {y}) -> {y}"""
    return function(f"%x: {x}, %w: {w}", body, f"%y : {y}")


def stem(batch, side, filters):
    shapes = [batch, side, side, 3], [7, 7, 3, filters], [batch, side // 2, side // 2, filters]
    return windowed("conv_2d_nhwc_hwcf", *shapes, [0, 3, 3, 0], stride=2)


def test_a_resnet_stem_sends_three_rows_one_way_and_two_the_other():
    mesh, row = mesh_of(x=2), 128 * 224 * 3 * 4
    plan = md.plan(md.Program.parse(stem(128, 224, 64)), mesh, mesh.shard("x", None, "x", None, None))
    assert sent(plan) == {(0, 1): 3 * row, (1, 0): 2 * row}


def test_a_small_stem_does_the_same_and_is_right():
    mesh, row = mesh_of(x=2), 2 * 16 * 3 * 4
    plan = check(stem(2, 16, 4), mesh, mesh.shard("x", None, "x", None, None))
    assert sent(plan) == {(0, 1): 3 * row, (1, 0): 2 * row}


@pytest.mark.slow
@pytest.mark.parametrize("loop", range(7), ids=["n", "h", "w", "f", "kh", "kw", "c"])
def test_a_strided_dilated_convolution_splits_on_any_loop(loop):
    text = windowed("conv_2d_nhwc_hwcf", [3, 11, 11, 3], [3, 3, 3, 3], [3, 6, 6, 3], [0, 2, 2, 0], 2, 2)
    mesh, loops = mesh_of(x=3), md.Program.parse(text).kernel("y").loops
    assert busiest_share(check(text, mesh, mesh.split(loops[loop], "x"))) < 0.4


@pytest.mark.parametrize("dim", [0, 1], ids=["batch", "groups"])
def test_a_grouped_convolution_sends_nothing(dim):
    text = windowed("conv_2d_ngchw_gfchw", [4, 3, 2, 6, 6], [3, 2, 2, 3, 3], [4, 3, 2, 6, 6], [0, 0, 0, 1, 1])
    mesh = mesh_of(x=3)
    plan = check(text, mesh, mesh.shard("x", *("x" if each == dim else None for each in range(5))))
    assert not plan.communication
    assert busiest_share(plan) <= 0.5


@pytest.mark.slow
@pytest.mark.parametrize(
    ("op", "weights", "start"),
    [
        ("pooling_nhwc_max", [3, 3], "0xFF800000"),
        ("pooling_nhwc_sum", [3, 3], "0.0"),
        ("depthwise_conv_2d_nhwc_hwc", [3, 3, 2], "0.0"),
    ],
)
def test_height_and_width_split_together(op, weights, start):
    mesh = mesh_of(x=2, y=2)
    text = windowed(op, [1, 12, 12, 2], weights, [1, 6, 6, 2], [0, 1, 1, 0], stride=2, start=start)
    plan = check(text, mesh, mesh.shard("x", None, "x", "y", None))
    assert plan.cost.bytes_sent == (4 * 6 + 1) * 2 * 4
    assert busiest_share(plan) == pytest.approx(1 / 4)


def test_a_computed_image_with_an_uneven_halo_is_padded():
    text = windowed("pooling_nhwc_sum", [2, 16, 16, 2], [3, 3], [2, 8, 8, 2], [0, 1, 1, 0], stride=2)
    text = text.replace(
        "%padded = tensor.pad %x", "%n = arith.negf %x : tensor<2x16x16x2xf32>\n%padded = tensor.pad %n"
    )
    text = text.replace("low[0, 1, 1, 0] high[0, 1, 1, 0]", "low[0, 0, 0, 0] high[0, 2, 2, 0]")
    mesh = mesh_of(x=3)
    check(text, mesh, mesh.shard("x", None, None, "x", None, sizes={2: [5, 6, 5]}))
