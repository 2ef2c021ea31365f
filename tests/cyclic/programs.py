"""Factorisations and solves as people write them, whose work shrinks with every step."""

import numpy as np


def lu(A):
    for k in range(len(A) - 1):
        A[k + 1 :, k] /= A[k, k]
        A[k + 1 :, k + 1 :] -= np.outer(A[k + 1 :, k], A[k, k + 1 :])


def pivoted_lu(A, pivots):
    for k in range(len(A) - 1):
        p = k + np.argmax(np.abs(A[k:, k]))
        pivots[k] = p
        A[[k, p]] = A[[p, k]]
        A[k + 1 :, k] /= A[k, k]
        A[k + 1 :, k + 1 :] -= np.outer(A[k + 1 :, k], A[k, k + 1 :])


def cholesky(A):
    for k in range(len(A)):
        A[k, k] = np.sqrt(A[k, k])
        A[k + 1 :, k] /= A[k, k]
        A[k + 1 :, k + 1 :] -= np.outer(A[k + 1 :, k], A[k + 1 :, k])


def solves(A, x):
    for k in range(len(A)):
        x[k + 1 :] -= A[k + 1 :, k] * x[k]
    for k in range(len(A) - 1, -1, -1):
        x[k] /= A[k, k]
        x[:k] -= A[:k, k] * x[k]


def blocked_lu(A, b):
    n = len(A)
    for k in range(0, n, b):
        end = min(k + b, n)
        for j in range(k, end):
            A[j + 1 :, j] /= A[j, j]
            A[j + 1 :, j + 1 : end] -= np.outer(A[j + 1 :, j], A[j, j + 1 : end])
        for j in range(k, end):
            A[j + 1 : end, end:] -= np.outer(A[j + 1 : end, j], A[j, end:])
        A[end:, end:] -= A[end:, k:end] @ A[k:end, end:]


def lower_cholesky(n):
    """Right-looking, in MLIR. It updates only the lower triangle."""
    matrix = f"memref<{n}x{n}xf64>"
    return f"""
func.func @cholesky(%A: {matrix}) {{
  affine.for %k = 0 to {n} {{
    %square = affine.load %A[%k, %k] : {matrix}
    %root = math.sqrt %square : f64
    affine.store %root, %A[%k, %k] : {matrix}
    affine.for %i = affine_map<(k) -> (k + 1)>(%k) to {n} {{
      %a = affine.load %A[%i, %k] : {matrix}
      %scaled = arith.divf %a, %root : f64
      affine.store %scaled, %A[%i, %k] : {matrix}
    }}
    affine.for %i = affine_map<(k) -> (k + 1)>(%k) to {n} {{
      affine.for %j = affine_map<(k) -> (k + 1)>(%k) to affine_map<(i) -> (i + 1)>(%i) {{
        %left = affine.load %A[%i, %k] : {matrix}
        %right = affine.load %A[%j, %k] : {matrix}
        %old = affine.load %A[%i, %j] : {matrix}
        %product = arith.mulf %left, %right : f64
        %new = arith.subf %old, %product : f64
        affine.store %new, %A[%i, %j] : {matrix}
      }}
    }}
  }}
  return
}}"""


def positive_definite(n):
    factor = np.random.default_rng(n).standard_normal((n, n))
    return factor @ factor.T + n * np.eye(n)
