"""Relaxation, line solves and alignment tables, as plain Python."""

import numpy as np


def gauss_seidel(u, f):
    for _ in range(3):
        for i in range(1, u.shape[0] - 1):
            for j in range(1, u.shape[1] - 1):
                u[i, j] = 0.25 * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1] - f[i, j])


def symmetric_sor_3d(u, omega):
    def relax(i, j, k):
        around = (
            u[i - 1, j, k]
            + u[i + 1, j, k]
            + u[i, j - 1, k]
            + u[i, j + 1, k]
            + u[i, j, k - 1]
            + u[i, j, k + 1]
        )
        u[i, j, k] += omega * (around / 6 - u[i, j, k])

    rows, columns, layers = (range(1, extent - 1) for extent in u.shape)
    for _ in range(2):
        for i in rows:
            for j in columns:
                for k in layers:
                    relax(i, j, k)
        for i in reversed(rows):
            for j in reversed(columns):
                for k in reversed(layers):
                    relax(i, j, k)


def until_the_sum_is_small(u):
    squares = 1.0
    while squares > 0.1:
        squares = 0.0
        for i in range(1, u.shape[0] - 1):
            for j in range(1, u.shape[1] - 1):
                change = 0.25 * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]) - u[i, j]
                u[i, j] += change
                squares += change * change
    return squares


def until_the_largest_is_small(u):
    largest = 1.0
    while largest > 0.05:
        largest = 0.0
        for i in range(1, u.shape[0] - 1):
            for j in range(1, u.shape[1] - 1):
                new = 0.25 * (u[i - 1, j + 1] + u[i + 1, j - 1] + u[i, j - 1] + u[i, j + 1])
                largest = max(largest, abs(new - u[i, j]))
                u[i, j] = new
    return largest


def thomas_by_lines(a, b, c, d):
    n, lines = d.shape
    for line in range(lines):
        for i in range(1, n):
            w = a[i, line] / b[i - 1, line]
            b[i, line] -= w * c[i - 1, line]
            d[i, line] -= w * d[i - 1, line]
        d[n - 1, line] /= b[n - 1, line]
        for i in range(n - 2, -1, -1):
            d[i, line] = (d[i, line] - c[i, line] * d[i + 1, line]) / b[i, line]


def thomas_by_rows(a, b, c, d):
    n = len(d)
    for i in range(1, n):
        w = a[i] / b[i - 1]
        b[i] -= w * c[i - 1]
        d[i] -= w * d[i - 1]
    d[n - 1] /= b[n - 1]
    for i in range(n - 2, -1, -1):
        d[i] = (d[i] - c[i] * d[i + 1]) / b[i]


def needleman_wunsch(s, t, scores):
    table = np.zeros((len(s) + 1, len(t) + 1), np.int32)
    table[0] = -2 * np.arange(len(t) + 1)
    for i in range(1, len(s) + 1):
        table[i, 0] = -2 * i
        for j in range(1, len(t) + 1):
            match = table[i - 1, j - 1] + scores[s[i - 1], t[j - 1]]
            table[i, j] = max(match, table[i - 1, j] - 2, table[i, j - 1] - 2)
    return table


def smith_waterman(s, t):
    h, e, f = (np.zeros((len(s) + 1, len(t) + 1), np.int64) for _ in range(3))
    best = np.int64(0)
    for i in range(1, len(s) + 1):
        for j in range(1, len(t) + 1):
            e[i, j] = max(e[i, j - 1] - 1, h[i, j - 1] - 3)
            f[i, j] = max(f[i - 1, j] - 1, h[i - 1, j] - 3)
            score = 2 if s[i - 1] == t[j - 1] else -1
            h[i, j] = max(0, h[i - 1, j - 1] + score, e[i, j], f[i, j])
            best = max(best, h[i, j])
    return best


def edit_distance(s, t):
    table = np.add.outer(np.arange(len(s) + 1), np.arange(len(t) + 1))
    for i in range(len(s)):
        for j in range(len(t)):
            if s[i] == t[j]:
                table[i + 1, j + 1] = table[i, j]
            else:
                table[i + 1, j + 1] = 1 + min(table[i, j], table[i, j + 1], table[i + 1, j])
    return table[-1, -1]


def banded_time_warping(x, y):
    cost = np.full((len(x) + 1, len(y) + 1), np.inf)
    cost[0, 0] = 0
    for i in range(1, len(x) + 1):
        for j in range(max(1, i - 8), min(len(y), i + 8) + 1):
            distance = abs(x[i - 1] - y[j - 1])
            cost[i, j] = distance + min(cost[i - 1, j], cost[i, j - 1], cost[i - 1, j - 1])
    return cost


def loops_of_unknown_length(a, b, c):
    for i in range(1, a.shape[0]):
        for j in range(1, a.shape[1]):
            a[i, j] = 0.5 * a[i - 1, j] + b[i - 1, j] + b[i, j - 1] + c[i - 1, j]
            b[i, j] = 3 * a[i, j]
            while abs(b[i, j]) > 1:
                b[i, j] *= 0.5
            for _ in range(int(2 * abs(a[i, j])) % 3):
                c[i, j] = 0.5 * c[i, j] + 0.1


LAST_TEMPORARY_IS_KEPT = """
func.func @f(%A: memref<12x12xf64>, %S: memref<f64>) {
  %w = memref.alloca() : memref<f64>
  %half = arith.constant 0.5 : f64
  affine.store %half, %w[] : memref<f64>
  affine.for %i = 1 to 12 {
    affine.for %j = 1 to 12 {
      %up = affine.load %A[%i - 1, %j] : memref<12x12xf64>
      affine.store %up, %w[] : memref<f64>
      affine.for %k = 0 to 2 {
        %left = affine.load %A[%i, %j - 1] : memref<12x12xf64>
        %old = affine.load %w[] : memref<f64>
        %sum = arith.addf %old, %left : f64
        %new = arith.mulf %sum, %half : f64
        affine.store %new, %w[] : memref<f64>
      }
      %value = affine.load %w[] : memref<f64>
      affine.store %value, %A[%i, %j] : memref<12x12xf64>
      affine.if affine_set<(i, j) : (i + j == 22)>(%i, %j) {
        %last = affine.load %w[] : memref<f64>
        affine.store %last, %S[] : memref<f64>
      }
    }
  }
  return
}
"""
