"""Series of ops that run strip by strip, and series that must not."""

import re

import numpy as np
import pytest

from tests.lowering.kernels import PRODUCT, Kernel, Program, compile_for

SUM, MAXIMUM = (f"%r = arith.{name} %a, %o : f32" for name in ("addf", "maximumf"))
CAUSAL = """%s = linalg.index 2 : index
  %t = linalg.index 3 : index
  %is_future = arith.cmpi ugt, %t, %s : index
  %never = arith.constant 0xFF800000 : f32
  %r = arith.select %is_future, %never, %a : f32"""


def attention(length):
    program, rows = Program(), {"b": 2, "h": 3, "s": length, "t": length}
    scoring = Kernel("b,s,h,e; b,t,h,e; b,h,s,t", rows | {"e": 4})
    mixing = Kernel("b,h,s,t; b,t,h,e; b,s,h,e", rows | {"e": 4})
    reduction, by_row = Kernel("b,h,s,t; b,h,s", rows), Kernel("b,h,s,t; b,h,s; b,h,s,t", rows)
    q, k, v = np.random.default_rng(0).standard_normal((3, *scoring.shapes[0]), np.float32)
    scores = program.apply(scoring, program.given(scoring, q, k), PRODUCT, 0.0)
    masked = program.apply(Kernel("b,h,s,t; b,h,s,t", rows), [scores], CAUSAL)
    peaks = program.apply(reduction, [masked], MAXIMUM, "0xFF800000")
    powers = program.apply(by_row, [masked, peaks], "%d = arith.subf %a, %b : f32\n%r = math.exp %d : f32")
    totals = program.apply(reduction, [powers], SUM, 0.0)
    weights = program.apply(by_row, [powers, totals], "%r = arith.divf %a, %b : f32")
    mixed = program.apply(mixing, [weights, program.argument(v, mixing.types[1])], PRODUCT, 0.0)
    exact = np.tril(np.exp(np.einsum("bshe,bthe->bhst", q, k)))
    program.expect(mixed, mixing, np.einsum("bhst,bthe->bshe", exact / exact.sum(-1, keepdims=True), v))
    return program


def test_attention_never_holds_all_its_scores():
    sizes = re.findall(r'"memref.alloc"\(\).*-> memref<([\dx]+)xf32>', attention(1024).loops())
    assert 0 < max(np.prod(list(map(int, each.split("x")))) for each in sizes) <= 256 * 1024


@pytest.mark.slow
@pytest.mark.parametrize("length", [60, 262, 131])
def test_attention_in_strips(length, monkeypatch):
    compile_for(monkeypatch, "+avx")
    attention(length).check(1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("reader", ["i,j; j; i,j", "j,i; i; i,j", "i,j; i; i,j"])
def test_an_op_that_needs_other_rows_waits_for_them(reader, monkeypatch):
    compile_for(monkeypatch, "+avx")
    program, square = Program(), {"i": 200, "j": 200}
    doubling, rows, last = (Kernel(each, square) for each in ("i,j; i,j", "i,j; i", reader))
    x = rows.random(0)
    twice = program.apply(doubling, program.given(doubling, x), "%r = arith.addf %a, %a : f32")
    sums = program.apply(rows, [twice], SUM, 0.0)
    result = program.apply(last, [twice, sums], "%r = arith.subf %a, %b : f32")
    program.expect(result, last, last.reduced(np.subtract(*last.spread(2 * x, 2 * x.sum(1)))))
    program.check()
