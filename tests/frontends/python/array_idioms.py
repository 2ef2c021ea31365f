"""More idioms: slices that move, and lists that grow."""

import math

import numpy as np

from tests.frontends.python.idioms import N, idiom


@idiom("slices")
def elimination(x, a, keys):
    for k in range(N):
        pivot = k + np.argmax(np.abs(a[k:, k]))
        if pivot != k:
            a[[k, pivot]] = a[[pivot, k]]
        a[k + 1 :, k] /= a[k, k]
        a[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :, k], a[k, k + 1 :])


@idiom("slices")
def substitution(x, a, keys):
    for i in range(N):
        for j in range(i):
            a[i, j] = (a[i, j] - a[i, :j] @ a[:j, j]) / a[j, j]
    for i in range(N - 1, -1, -1):
        x[i] = (x[i] - np.dot(a[i, i + 1 :], x[i + 1 :])) / a[i, i]


@idiom("slices")
def mirrored(x, a, keys):
    for k in range(1, N):
        x[:k] += 0.1 * np.flip(x[:k]) + 0.01 * a[k, k - 1 :: -1]
        a[k:, k] = a[k, k:] = a[:, k] @ a[:, k:] / N**2


@idiom("slices")
def sparse_rows(x, a, keys):
    starts, y = np.cumsum(keys % 3) // 2, np.ndarray((N - 1,))
    for i in range(N - 1):
        columns = keys[starts[i] : starts[i + 1]]
        y[i] = a[0, starts[i] : starts[i + 1]] @ x[columns] + len(columns)
    return y


@idiom("slices")
def clipped_windows(x, a, keys):
    out = np.empty((4, N))
    for i in range(N):
        window = x[max(0, i - 3) : i + 4]
        out[0, i], out[1, i], out[2, i] = window.mean(), window.max(), window.std()
        out[3, i] = x[i - 5 : i].sum() + x[keys[i] : keys[i] + 6].sum() + window[-1] + window.size
    return out


@idiom("slices")
def batches(x, a, keys):
    w = np.zeros(N)
    for _ in range(40):
        for first in range(0, N, 3):
            rows = a[first : first + 3]
            w -= 1e-4 * rows.T @ (rows @ w - x[first : first + 3]) / len(rows)
    return w


@idiom("slices")
def reflections(x, a, keys):
    for k in range(N - 1):
        v = a[k:, k].copy()
        v[0] += math.copysign(np.linalg.norm(v), v[0])
        v /= np.linalg.norm(v)
        a[k:, k:] -= 2 * v.reshape(-1, 1) * (v @ a[k:, k:])[None, :]
        x[k] = (np.arange(k) * np.ones(k) * np.where(x[:k] > 0, x[:k], np.zeros_like(x[:k]))).sum() / N**2


@idiom("lists")
def histories(x, a, keys):
    energies, snapshots, log = [x @ x], [], {"steps": []}
    for t in range(500):
        x[1:] += 0.01 * (x[:-1] - x[1:])
        energies.append(x @ x)
        log["steps"].append((t, x[0]))
        if t % 100 == 0 or t == 499:
            snapshots.append(x.copy())
    return np.array(energies), snapshots, np.array(log["steps"]), energies[-2], len(energies)


@idiom("lists")
def trajectory(x, a, keys):
    path, losses = [x], []
    for _ in range(45):
        x = x + 0.1 * np.sin(x)
        path.append(x)
    for epoch in range(3):
        for i in range(epoch, N):
            losses.append(a[epoch, i] * x[i])
    return np.stack(path, axis=1), np.mean(losses)


@idiom("lists")
def comprehensions(x, a, keys):
    norms = np.array([np.abs(row[:i]).sum() for i, row in enumerate(a)])
    odd = np.array([x[i] * i for i in range(N) if i % 2])
    for i in range(N):
        x[i] -= sum(a[i, k] * x[k] for k in range(i)) / N
    return norms, odd, sum([v * v for v in x if v > 0]), sum(a[i, j] for i in range(N) for j in range(i))


@idiom("lists")
def batched(x, a, keys):
    out, covariance = np.empty_like(a), np.zeros_like(a)
    for i in range(N):
        hidden = np.tanh(a[i] @ a / N**2)
        out[i] = hidden @ a.T
    for i in range(N):
        covariance[i:, i] = covariance[i, i:] = a[:, i] @ a[:, i:] / (N - 1)
    return out, covariance
