"""Contractions reach BLAS where it can take them, if the script leaves out the micro-kernel."""

from dataclasses import replace

import numpy as np
import pytest

from meshdsl.lowering.compiler import default_script
from meshdsl.lowering.stages import bufferize, lower_to_loops
from meshdsl.runtime.run import run
from meshdsl.support.element_types import DTYPES
from tests.runtime.jobs import TIME_LIMIT, generic, local_job

SIZES = {"i": 5, "j": 7, "k": 9, "b": 3, "l": 2, "0": 1}


def loops(job):
    return lower_to_loops(bufferize(job.spmd_ir, job.entry), script=job.script).text


def by_blas(job):
    return replace(job, script=default_script().replace("meshdsl.lower_products", "meshdsl.lower_to_blas"))


def product(maps, element="f32", sizes=SIZES, start="0.0"):
    shapes = [[sizes[loop] for loop in each] for each in maps.replace("->", ",").split(",")]
    x, w, y = ("x".join(map(str, [*shape, element])) for shape in shapes)
    body = f"%p = arith.mulf %a, %b : {element}\n%r = arith.addf %p, %o : {element}"
    code = f"""
      %start = arith.constant {start} : {element}
      %empty = tensor.empty() : tensor<{y}>
      %filled = linalg.fill ins(%start : {element}) outs(%empty : tensor<{y}>) -> tensor<{y}>
    """ + generic("%y_end", [f"%x : {x}", f"%w : {w}"], f"%filled : {y}", body, maps=maps)
    random = np.random.default_rng(0)
    args = [random.integers(-4, 5, shape).astype(DTYPES[element]) for shape in shapes[:2]]
    return by_blas(local_job(code, inputs={"x": x, "w": w}, results={"y": y})), args


@pytest.mark.slow
@pytest.mark.parametrize(
    ("maps", "element", "routine"),
    [
        ("ik,kj->ij", "f32", "sgemm"),
        ("ki,jk->ij", "f64", "dgemm"),
        ("ik,kj->ji", "f32", "sgemm"),
        ("bik,bkj->bij", "f32", "sgemm"),
        ("0ik,bjk->bij", "f32", "sgemm"),
        ("ilk,lkj->ij", "f64", "dgemm"),
        ("ik,k->i", "f32", "sgemv"),
        ("k,kj->j", "f64", "dgemv"),
        ("bik,kb->ib", "f64", "dgemv"),
        ("ikb,kjb->ijb", "f32", None),
        ("ik,kj->ij", "f16", None),
    ],
)
def test_forms(maps, element, routine):
    job, args = product(maps, element)
    assert f"@scipy_cblas_{routine}" in loops(job) if routine else "cblas" not in loops(job)
    np.testing.assert_array_equal(
        run(job, args, timeout=TIME_LIMIT), np.einsum(maps.replace("0", "z"), *args)
    )


def test_only_a_fill_of_zero_is_left_to_blas():
    assert "meshdsl_kernel" not in loops(product("ik,kj->ij")[0])
    job, (x, w) = product("ik,kj->ij", start="2.0")
    np.testing.assert_array_equal(run(job, [x, w], timeout=TIME_LIMIT), x @ w + 2)


@pytest.mark.slow
@pytest.mark.parametrize(("rows", "depth"), [(4, 3), (1, 1), (0, 3), (4, 0)])
@pytest.mark.parametrize("routine", ["@scipy_cblas_dgemm", "@meshdsl_multiply"])
def test_windows_of_any_size(rows, depth, routine):
    code = """
      %m = tensor.extract %sizes[%c0] : tensor<2xindex>
      %k = tensor.extract %sizes[%c1] : tensor<2xindex>
      %left = tensor.extract_slice %x[1, 2] [%m, %k] [2, 1] : tensor<9x8xf64> to tensor<?x?xf64>
      %right = tensor.extract_slice %x[3, 1] [%k, 5] [1, 1] : tensor<9x8xf64> to tensor<?x5xf64>
      %column = tensor.extract_slice %x[2, 6] [%k, 1] [1, 1] : tensor<9x8xf64> to tensor<?xf64>
      %zero = arith.constant 0.0 : f64
      %block = tensor.empty(%m) : tensor<?x5xf64>
      %zeros = linalg.fill ins(%zero : f64) outs(%block : tensor<?x5xf64>) -> tensor<?x5xf64>
      %p = linalg.matmul ins(%left, %right : tensor<?x?xf64>, tensor<?x5xf64>)
          outs(%zeros : tensor<?x5xf64>) -> tensor<?x5xf64>
      %y1 = tensor.insert_slice %p into %y[1, 1] [%m, 5] [1, 1] : tensor<?x5xf64> into tensor<6x7xf64>
      %line = tensor.empty(%m) : tensor<?xf64>
      %cleared = linalg.fill ins(%zero : f64) outs(%line : tensor<?xf64>) -> tensor<?xf64>
      %q = linalg.matvec ins(%left, %column : tensor<?x?xf64>, tensor<?xf64>)
          outs(%cleared : tensor<?xf64>) -> tensor<?xf64>
      %y_end = tensor.insert_slice %q into %y1[0, 6] [%m, 1] [1, 1] : tensor<?xf64> into tensor<6x7xf64>
    """
    job = local_job(code, inputs={"sizes": "2xindex", "x": "9x8xf64"}, mutable={"y": "6x7xf64"})
    job = by_blas(job) if "blas" in routine else job
    assert routine in loops(job)
    assert "@scipy_cblas_dgemv" in loops(job)
    x, y = np.arange(72.0).reshape(9, 8), np.full((6, 7), np.nan)
    expected = y.copy()
    left = x[1 : 1 + 2 * rows : 2, 2 : 2 + depth]
    expected[1 : 1 + rows, 1:6] = left @ x[3 : 3 + depth, 1:6]
    expected[:rows, 6] = left @ x[2 : 2 + depth, 6]
    run(job, [np.array([rows, depth]), x, y], timeout=TIME_LIMIT)
    np.testing.assert_array_equal(y, expected)
