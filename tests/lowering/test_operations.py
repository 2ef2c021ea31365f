"""Every kind of op and element type that an SPMD program may hold."""

import numpy as np
import pytest
from mlir import ir

from meshdsl.errors import Error
from meshdsl.lowering.backend import to_object_file
from meshdsl.lowering.compiler import compile_spmd
from meshdsl.lowering.stages import bufferize, lower_to_loops
from meshdsl.mlir.context import mlir_context
from meshdsl.mlir.tools import run_tool
from meshdsl.runtime.run import run
from meshdsl.support.child_errors import ToolError
from meshdsl.support.element_types import DTYPES
from meshdsl.support.passes import recorded_dumps
from tests.runtime.jobs import TIME_LIMIT, elementwise, generic, local_job


def test_conversions_from_double():
    x = np.array([0.1, -3.7, 1e30])
    for element in ("f16", "bf16"):
        result = elementwise([f"%r = arith.truncf %a : f64 to {element}"], x, "f64", element)
        with np.errstate(over="ignore"):
            np.testing.assert_array_equal(result, x.astype(DTYPES[element]))


def test_complex_numbers():
    x = np.array([1 + 2j, -0.5j, 3], np.complex64)
    operations = ["mul %a, %a", "exp %a", "sqrt %a", "tanh %a", "log %a", "pow %a, %a"]
    results = elementwise([f"%r = complex.{each} : complex<f32>" for each in operations], x, "complex<f32>")
    np.testing.assert_allclose(
        results, [x * x, np.exp(x), np.sqrt(x), np.tanh(x), np.log(x), x**x], rtol=1e-5
    )


def test_booleans():
    code = f"""
      %table = arith.constant dense<[true, false, false, true, true]> : tensor<5xi1>
      %ones = arith.constant dense<true> : tensor<5xi1>
      {generic("%either", ["%x : 5xi1", "%table : 5xi1"], "%y : 5xi1", "%r = arith.xori %a, %b : i1")}
      %flag = tensor.extract %ones[%c1] : tensor<5xi1>
      %y_end = tensor.insert %flag into %either[%c0] : tensor<5xi1>
    """
    x = np.array([True, True, False, False, True])
    y = run(local_job(code, inputs={"x": "5xi1"}, results={"y": "5xi1"}), [x], timeout=TIME_LIMIT)
    assert y.view(np.uint8).tolist() == [1, 1, 0, 1, 0]


def test_tensor_operations_and_look_ups():
    look_up = "%r = tensor.extract %padded[%a] : tensor<6xf32>"
    code = f"""
      %nine = arith.constant 9.0 : f32
      %padded = tensor.pad %x low[1] high[2] {{
      ^bb0(%i: index):
        tensor.yield %nine : f32
      }} : tensor<3xf32> to tensor<6xf32>
      %empty = tensor.empty() : tensor<3xf32>
      {generic("%found", ["%rows : 3xindex"], "%empty : 3xf32", look_up)}
      %sum = arith.addf %found, %x : tensor<3xf32>
      %both = tensor.concat dim(0) %sum, %x : (tensor<3xf32>, tensor<3xf32>) -> tensor<6xf32>
      %y_end = tensor.expand_shape %both [[0, 1]] output_shape [2, 3] : tensor<6xf32> into tensor<2x3xf32>
    """
    job = local_job(code, inputs={"x": "3xf32", "rows": "3xindex"}, results={"y": "2x3xf32"})
    y = run(job, [np.float32([1, 2, 3]), np.array([5, 3, 1])], timeout=TIME_LIMIT)
    assert y.tolist() == [[10, 5, 4], [1, 2, 3]]


def test_a_strided_convolution():
    code = """
      %y_end = linalg.conv_2d_nhwc_hwcf
          {strides = dense<2> : tensor<2xi64>, dilations = dense<1> : tensor<2xi64>}
          ins(%x, %w : tensor<1x7x7x2xf32>, tensor<3x3x2x16xf32>) outs(%y : tensor<1x3x3x16xf32>)
          -> tensor<1x3x3x16xf32>
    """
    job = local_job(code, inputs={"x": "1x7x7x2xf32", "w": "3x3x2x16xf32"}, mutable={"y": "1x3x3x16xf32"})
    random = np.random.default_rng(0)
    x, w = (random.integers(-3, 4, shape).astype(np.float32) for shape in [(1, 7, 7, 2), (3, 3, 2, 16)])
    y = np.zeros((1, 3, 3, 16), np.float32)
    run(job, [x, w, y], timeout=TIME_LIMIT)
    windows = np.lib.stride_tricks.sliding_window_view(x, (3, 3), (1, 2))[:, ::2, ::2]
    np.testing.assert_array_equal(y, np.einsum("nhwcij,ijcf->nhwf", windows, w))


def test_a_function_on_memrefs_keeps_its_order_and_may_take_any_name():
    functions = """
    memref.global "private" constant @weights : memref<2xf64> = dense<[2.0, 3.0]>
    func.func private @exp(%u: memref<40xf64>) {
      %weights = memref.get_global @weights : memref<2xf64>
      %scale = memref.alloca() : memref<f64>
      %w = affine.load %weights[1] : memref<2xf64>
      affine.store %w, %scale[] : memref<f64>
      %low = memref.subview %u[0] [39] [1] : memref<40xf64> to memref<39xf64, strided<[1]>>
      %high = memref.subview %u[1] [39] [1] : memref<40xf64> to memref<39xf64, strided<[1], offset: 1>>
      linalg.copy ins(%low : memref<39xf64, strided<[1]>>)
          outs(%high : memref<39xf64, strided<[1], offset: 1>>)
      affine.for %i = 0 to 40 {
        %s = affine.load %scale[] : memref<f64>
        %v = affine.load %u[%i] : memref<40xf64>
        %e = math.exp %v : f64
        %p = arith.mulf %e, %s : f64
        affine.store %p, %u[%i] : memref<40xf64>
      }
      return
    }
    func.func private @whole(%u: tensor<40xf64> {bufferization.access = "read-write"}) -> tensor<40xf64> {
      %memory = bufferization.to_buffer %u read_only : tensor<40xf64> to memref<40xf64>
      call @exp(%memory) : (memref<40xf64>) -> ()
      return %u : tensor<40xf64>
    }
    """
    code = "%u_end = call @whole(%u) : (tensor<40xf64>) -> tensor<40xf64>"
    u = np.arange(1.0, 41.0)
    run(local_job(code, functions, mutable={"u": "40xf64"}), [u], timeout=TIME_LIMIT)
    np.testing.assert_allclose(u, 3 * np.e)


@pytest.mark.parametrize(("maps", "result"), [("ij->ij", "99x1000"), ("ij->i", "99"), ("ji->i", "1000")])
def test_kernels_are_vectorised_without_overlap_checks(maps, result):
    code = generic(
        "%y_end", ["%x : 99x1000xf32"], f"%y : {result}xf32", "%r = arith.addf %o, %a : f32", maps=maps
    )
    job = local_job(code, inputs={"x": "99x1000xf32"}, mutable={"y": f"{result}xf32"})
    loops = lower_to_loops(bufferize(job.spmd_ir, job.entry)).text
    with recorded_dumps() as dumps, mlir_context():
        to_object_file(ir.Module.parse(loops).operation)
    [llvm] = [each.text for each in dumps if each.after == "optimise-llvm"]
    lanes = " x double>" if maps == "ij->i" else " x float>"  # A long sum is carried wider.
    assert any("fadd" in line and lanes in line for line in llvm.splitlines())
    assert not any(word in llvm for word in ("memcheck", "masked.gather", " nnan", " ninf"))


def test_invalid_programs_are_errors():
    with pytest.raises(Error, match="not valid MLIR"):
        compile_spmd("func.func @main( {", "main")
    with pytest.raises(Error, match='Did you mean "main"'):
        compile_spmd("func.func @main() { return }", "mian")


def test_a_tool_that_fails_or_overruns_is_an_error():
    with pytest.raises(ToolError, match=r"mlir-opt failed:\n.*error: "):
        run_tool("mlir-opt", [], "nonsense")
    with pytest.raises(ToolError, match="did not finish"):
        run_tool("mlir-opt", [], "", timeout=1e-6)
