"""StableHLO that JAX doesn't write, but other exporters do."""

import numpy as np
import pytest

import meshdsl as md
from tests.harness import TIME_LIMIT, assert_same, fast_links, mesh_of, sizes
from tests.tensor.functions import assert_reads_back

pytest.importorskip("jax")

X = np.random.default_rng(0).standard_normal((4, 6)).astype(np.float32)
V = np.float32([1, 2, 3, 4, 5, 6])
Z = np.complex128([1 + 2j, 1 - 1j, -8, 3j])
N = np.int32([1, 2])
BITS = np.arange(16).reshape(2, 8) % 3 == 0
ARGUMENTS = """%x: tensor<4x6xf32>, %v: tensor<6xf32>, %z: tensor<4xcomplex<f64>>, %n: tensor<2xi32>,
    %bits: tensor<2x8xi1>"""
SHARED = """
  %w = stablehlo.reverse %z, dims = [0] : tensor<4xcomplex<f64>>
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %none = stablehlo.constant dense<0> : tensor<2xi32>
  %shape = stablehlo.constant dense<[4, 6]> : tensor<2xi32>
  %squares = stablehlo.multiply %x, %x : tensor<4x6xf32>
"""
STATISTICS = "tensor<6xf32>, tensor<6xf32>"
NORM = "{epsilon = 0.5 : f32, feature_index = 1 : i64}"


def standardised(mean, variance):
    return (X - mean) / np.sqrt(variance + 0.5)


def spread():
    padded = np.zeros((8, 18), np.float32)
    padded[1::2, 2::3] = X
    return padded


def norm_gradient():
    normal, incoming = standardised(V, V), X * X
    rest = incoming - incoming.mean(0) - normal * (incoming * normal).mean(0)
    return rest * V / np.sqrt(V + 0.5)


# Each makes %r, of the given type, and names of its own that begin with %t.
CASES = [
    ("%r = stablehlo.get_dimension_size %x, dim = 1 : (tensor<4x6xf32>) -> tensor<i32>", "i32", np.int32(6)),
    ("%r = stablehlo.maximum %z, %w : tensor<4xcomplex<f64>>", "4xcomplex<f64>", np.maximum(Z, Z[::-1])),
    ("%r = stablehlo.minimum %z, %w : tensor<4xcomplex<f64>>", "4xcomplex<f64>", np.minimum(Z, Z[::-1])),
    ("%r = stablehlo.cbrt %z : tensor<4xcomplex<f64>>", "4xcomplex<f64>", Z ** (1 / 3)),
    (
        "%r = stablehlo.bitcast_convert %bits : (tensor<2x8xi1>) -> tensor<2xui8>",
        "2xui8",
        np.packbits(BITS, bitorder="little"),
    ),
    (
        """%t = stablehlo.bitcast_convert %n : (tensor<2xi32>) -> tensor<2x32xi1>
        %r = stablehlo.bitcast_convert %t : (tensor<2x32xi1>) -> tensor<2x32xi1>""",
        "2x32xi1",
        np.eye(2, 32, dtype=bool),
    ),
    (
        "%r = stablehlo.bitcast_convert %z : (tensor<4xcomplex<f64>>) -> tensor<4x2xcomplex<f32>>",
        "4x2xcomplex<f32>",
        Z.view(np.complex64).reshape(4, 2),
    ),
    (
        """%t = stablehlo.bitcast_convert %z : (tensor<4xcomplex<f64>>) -> tensor<4x2xcomplex<f32>>
        %r = stablehlo.bitcast_convert %t : (tensor<4x2xcomplex<f32>>) -> tensor<4xcomplex<f64>>""",
        "4xcomplex<f64>",
        Z,
    ),
    (
        f"""%t:3 = "stablehlo.batch_norm_training"(%x, %v, %v) {NORM}
            : (tensor<4x6xf32>, {STATISTICS}) -> (tensor<4x6xf32>, {STATISTICS})
        %r = "stablehlo.batch_norm_inference"(%t#0, %v, %v, %t#1, %t#2) {NORM}
            : (tensor<4x6xf32>, {STATISTICS}, {STATISTICS}) -> tensor<4x6xf32>""",
        "4x6xf32",
        (standardised(X.mean(0), X.var(0)) * V + V - X.mean(0)) / np.sqrt(X.var(0) + 0.5) * V + V,
    ),
    (
        f"""%r, %t:2 = "stablehlo.batch_norm_grad"(%x, %v, %v, %v, %squares) {NORM}
            : (tensor<4x6xf32>, tensor<6xf32>, {STATISTICS}, tensor<4x6xf32>)
            -> (tensor<4x6xf32>, {STATISTICS})""",
        "4x6xf32",
        norm_gradient(),
    ),
    (
        """%r = stablehlo.einsum %x, %squares, config = "ab,...b->...a"
            : (tensor<4x6xf32>, tensor<4x6xf32>) -> tensor<4x4xf32>""",
        "4x4xf32",
        (X * X) @ X.T,
    ),
    (
        '%r = stablehlo.unary_einsum %x, config = "ab->b" : (tensor<4x6xf32>) -> tensor<6xf32>',
        "6xf32",
        X.sum(0),
    ),
    (
        """%r = "stablehlo.torch_index_select"(%x, %n) {dim = 1 : i64, batch_dims = 0 : i64}
            : (tensor<4x6xf32>, tensor<2xi32>) -> tensor<4x2xf32>""",
        "4x2xf32",
        X[:, N],
    ),
    (
        """%r = "stablehlo.map"(%x) ({ ^bb0(%ta: tensor<f32>):
          %tb = stablehlo.reshape %ta : (tensor<f32>) -> tensor<1xf32>
          %tc = stablehlo.reshape %tb : (tensor<1xf32>) -> tensor<f32>
          %td = stablehlo.compare GT, %tc, %zero : (tensor<f32>, tensor<f32>) -> tensor<i1>
          %te = "stablehlo.if"(%td) ({ stablehlo.return %tc : tensor<f32> },
            { stablehlo.return %zero : tensor<f32> }) : (tensor<i1>) -> tensor<f32>
          stablehlo.return %te : tensor<f32>
        }) {dimensions = array<i64: 0, 1>} : (tensor<4x6xf32>) -> tensor<4x6xf32>""",
        "4x6xf32",
        np.maximum(X, 0),
    ),
    (
        """%ta = stablehlo.dynamic_iota %shape, dim = 0 : (tensor<2xi32>) -> tensor<4x6xf32>
        %tb = stablehlo.dynamic_broadcast_in_dim %v, %shape, dims = [1]
            : (tensor<6xf32>, tensor<2xi32>) -> tensor<4x6xf32>
        %r = stablehlo.add %ta, %tb : tensor<4x6xf32>""",
        "4x6xf32",
        np.arange(4, dtype=np.float32)[:, None] + V,
    ),
    (
        """%r = stablehlo.real_dynamic_slice %x, %n, %shape, %n
            : (tensor<4x6xf32>, tensor<2xi32>, tensor<2xi32>, tensor<2xi32>) -> tensor<3x2xf32>""",
        "3x2xf32",
        X[1:, 2::2],
    ),
    (
        """%r = stablehlo.dynamic_pad %x, %zero, %n, %none, %n
            : (tensor<4x6xf32>, tensor<f32>, tensor<2xi32>, tensor<2xi32>, tensor<2xi32>)
            -> tensor<8x18xf32>""",
        "8x18xf32",
        spread(),
    ),
    (
        """%ta = stablehlo.after_all : !stablehlo.token
        %tb = stablehlo.tuple %x, %ta, %v : tuple<tensor<4x6xf32>, !stablehlo.token, tensor<6xf32>>
        %r = stablehlo.get_tuple_element %tb[2]
            : (tuple<tensor<4x6xf32>, !stablehlo.token, tensor<6xf32>>) -> tensor<6xf32>""",
        "6xf32",
        V,
    ),
    (
        """%t = "stablehlo.async_start"(%v) ({ ^bb0(%ta: tensor<6xf32>):
          %tb = stablehlo.slice %ta [1:3] : (tensor<6xf32>) -> tensor<2xf32>
          stablehlo.return %tb : tensor<2xf32>
        }) : (tensor<6xf32>) -> !stablehlo.future<tensor<2xf32>>
        %r = "stablehlo.async_done"(%t) : (!stablehlo.future<tensor<2xf32>>) -> tensor<2xf32>""",
        "2xf32",
        V[1:3],
    ),
    (
        """%r, %t = chlo.scan(%v) inits(%zero) dimension=0 attributes {is_reverse = true} {
        ^bb0(%ta: tensor<f32>, %tb: tensor<f32>):
          %tc = stablehlo.add %ta, %tb : tensor<f32>
          stablehlo.return %tc, %tc : tensor<f32>, tensor<f32>
        } : (tensor<6xf32>, tensor<f32>) -> (tensor<6xf32>, tensor<f32>)""",
        "6xf32",
        V[::-1].cumsum()[::-1],
    ),
    ("%r = stablehlo.constant dense_resource<weights> : tensor<6xf32>", "6xf32", V),
]


def test_static_ops_give_what_the_specification_says():
    ops = (text.replace("%r", f"%r{at}").replace("%t", f"%t{at}_") for at, (text, *_) in enumerate(CASES))
    types = ", ".join(f"tensor<{type}>" for _, type, _ in CASES)
    program = md.Program.parse(
        f"func.func @main({ARGUMENTS}) -> ({types}) {{{SHARED}"
        + "\n".join(ops)
        + f"\nreturn {', '.join(f'%r{at}' for at in range(len(CASES)))} : {types}\n}}\n"
        + f'{{-# dialect_resources: {{builtin: {{weights: "0x04000000{V.tobytes().hex()}"}}}} #-}}'
    )
    assert_reads_back(program)
    results = md.plan(program, fast_links(2).mesh(x=2)).run(X, V, Z, N, BITS, timeout=TIME_LIMIT)
    for actual, (_, _, expected) in zip(results, CASES, strict=True):
        assert actual.dtype == expected.dtype
        assert_same(actual, expected)


def test_a_tuple_is_its_tensors_and_each_keeps_its_sharding():
    pair, rows, columns = (
        "tuple<tensor<4x6xf32>, tensor<4x6xf32>>",
        "{devices=[2,1]0,1}",
        "{devices=[1,2]0,1}",
    )
    program = md.Program.parse(f"""
    func.func @main(%p: {pair} {{mhlo.sharding = "{{{rows}, {columns}}}"}}) -> {pair} {{
      %a = stablehlo.get_tuple_element %p[0] : ({pair}) -> tensor<4x6xf32>
      %b = stablehlo.get_tuple_element %p[1] : ({pair}) -> tensor<4x6xf32>
      %q = stablehlo.tuple %a, %b {{mhlo.sharding = "{{{columns}, {rows}}}"}} : {pair}
      return %q : {pair}
    }}""")
    plan = md.plan(program, mesh_of(x=2))
    assert [sizes(plan, each) for each in ("p.0", "p.1", *program.results)] == [
        [2, 2],
        [4, 4],
        [4, 4],
        [2, 2],
    ]


def test_quantized_types_are_refused_by_name():
    with pytest.raises(md.Error, match=r":2: .*quantized types"):
        md.Program.parse("""func.func @main(%x: tensor<f32>) {
          %q = stablehlo.uniform_quantize %x : (tensor<f32>) -> tensor<!quant.uniform<i8:f32, 0.5>>
          return
        }""")
