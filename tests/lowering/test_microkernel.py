"""Products and convolutions of every layout, with ragged edges and with their epilogues."""

import numpy as np
import pytest

from tests.lowering.kernels import PRODUCT, Kernel, Program, compile_for

BIASED_RELU = """%zero = arith.constant 0.0 : ELEMENT
  %sum = arith.addf %a, %b : ELEMENT
  %r = arith.maximumf %sum, %zero : ELEMENT"""
WINDOW = {"n": 2, "h": 7, "w": 9, "f": 21, "i": 3, "j": 2, "c": 5}

KERNELS = [
    Kernel("i,k; k,j; i,j", {"i": 53, "j": 70, "k": 530}),
    Kernel("k,i; j,k; i,j", {"i": 101, "j": 37, "k": 35}, "f64"),
    Kernel("i,k; k,j; i,j", {"i": 2400, "j": 3, "k": 2}),
    Kernel("i,k; k,j; i,j", {"i": 2, "j": 1100, "k": 3}),
    Kernel("b,s,h,e; b,t,h,e; b,h,s,t", {"b": 2, "h": 3, "s": 13, "t": 40, "e": 17}),
    Kernel("i,k,b; k,j,b; i,j,b", {"b": 3, "i": 5, "j": 7, "k": 9}),
    Kernel("n,2*h+i,2*w+j,c; i,j,c,f; n,h,w,f", WINDOW),
    Kernel("n,c,h+2*i,3*w+j; f,c,i,j; n,f,h,w", WINDOW | {"c": 90}),
    Kernel("n,g,c,h+i,w+j; g,f,c,i,j; n,g,f,h,w", WINDOW | {"g": 2}, "f64"),
]


def add_product(program, kernel, start, has_epilogue):
    """With a start other than 0, the epilogue also reverses the dimensions."""
    left, right = kernel.random(0), kernel.random(1)
    name = program.apply(kernel, program.given(kernel, left, right), PRODUCT, start)
    total = kernel.reduced(np.multiply(*kernel.spread(left, right))) + start
    if has_epilogue:
        loops = kernel.operands[2]
        subscripts = f"{','.join(loops)}; {loops[1]}; {','.join(loops[:: -1 if start else 1])}"
        kernel = Kernel(subscripts, {loop: kernel.sizes[loop] for loop in loops}, kernel.element)
        bias = kernel.random(1)
        name = program.apply(kernel, [name, program.argument(bias, kernel.types[1])], BIASED_RELU)
        total = kernel.reduced(np.maximum(np.add(*kernel.spread(total, bias)), 0))
    program.expect(name, kernel, total)


@pytest.mark.slow
@pytest.mark.parametrize(("start", "kernels"), [(0.0, KERNELS), (2.0, [KERNELS[x] for x in (0, 5, 7)])])
def test_layouts_with_an_epilogue(start, kernels):
    program = Program()
    for kernel in kernels:
        add_product(program, kernel, start, has_epilogue=True)
    program.check()


@pytest.mark.parametrize("start", [0.0, 2.0])
def test_the_fill_and_the_epilogue_are_part_of_the_product(start):
    program = Program()
    add_product(program, KERNELS[6], start, has_epilogue=True)
    assert "meshdsl_multiply" in (loops := program.loops())
    assert "meshdsl_kernel" not in loops


def test_a_shared_broadcast_and_a_transposed_result_take_no_buffer():
    program, sizes = Program(), {"b": 3, "i": 20, "j": 18, "k": 5}
    spread, product = Kernel("j,k; b,k,j", {x: sizes[x] for x in "bkj"}), Kernel("b,i,k; b,k,j; b,i,j", sizes)
    turn, w = Kernel("b,i,j; b,j,i", {x: sizes[x] for x in "bji"}), spread.random(0)
    weights = program.apply(spread, program.given(spread, w), "")
    for x in (product.random(0), product.random(0) + 1):
        name = program.apply(product, [*program.given(product, x), weights], PRODUCT, 0.0)
        program.expect(program.apply(turn, [name], "%r = arith.negf %a : f32"), turn, -w @ x.swapaxes(1, 2))
    assert "memref.alloc" not in program.buffers()
    program.check()


@pytest.mark.slow
@pytest.mark.parametrize("features", ["+avx", "+neon"])
def test_the_tiles_of_other_processors(features, monkeypatch):
    compile_for(monkeypatch, features)
    program = Program()
    for kernel in [*KERNELS[:2], KERNELS[7]]:
        add_product(program, kernel, 0.0, has_epilogue=False)
    program.check()


def test_an_epilogue_may_not_overwrite_what_the_product_still_reads():
    program, size = Program(), {"i": 100, "j": 100}
    square, double = Kernel("i,k; k,j; i,j", size | {"k": 100}), Kernel("i,j; i,j; i,j", size)
    x, add = square.random(0), "%r = arith.addf %a, %b : f32"
    given, result = program.argument(x, "100x100xf32"), program.result(4 * x @ x + 2 * x, "100x100xf32")
    program.code = (
        square.filled("%zeros", 0.0)
        + double.text("%twice", [given, given, "%y0"], add)
        + square.text("%square", ["%twice", "%twice", "%zeros"], PRODUCT)
        + double.text(result, ["%square", "%twice", "%twice"], add)
    )
    program.check()


@pytest.mark.slow
@pytest.mark.parametrize("element", ["bf16", "f16"])
def test_narrow_factors_are_widened_as_they_are_packed(element):
    program = Program()
    body = "%x = arith.extf %a : NARROW to ELEMENT\n%y = arith.extf %b : NARROW to ELEMENT\n"
    body = (body + PRODUCT.replace("%a, %b", "%x, %y")).replace("NARROW", element)
    for wide in [KERNELS[x] for x in ((0, 5, 6) if element == "bf16" else (1, 7))]:
        narrow = Kernel(wide.subscripts, wide.sizes, element)
        inputs = narrow.random(0), narrow.random(1)
        kernel = Kernel(wide.subscripts, wide.sizes, wide.element)
        kernel.types[:2] = narrow.types[:2]
        name = program.apply(kernel, program.given(kernel, *inputs), body, 0.0)
        program.expect(name, kernel, wide.reduced(np.multiply(*wide.spread(wide.random(0), wide.random(1)))))
    assert "meshdsl_kernel" not in program.loops()
    program.check()


def test_an_infinity_stays_in_its_row_and_column():
    program, kernel = Program(), Kernel("i,k; k,j; i,j", {"i": 7, "j": 19, "k": 4})
    left, right = np.ones((7, 4), np.float32), np.ones((4, 19), np.float32)
    left[6, 1], right[3, 18] = np.inf, np.nan
    name = program.apply(kernel, program.given(kernel, left, right), PRODUCT, 0.0)
    program.expect(name, kernel, kernel.reduced(np.multiply(*kernel.spread(left, right))))
    program.check()
