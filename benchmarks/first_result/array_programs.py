"""Array-style NumPy programs that Numba compiles as they are, and small arguments for each."""

import numpy as np


def heat(u, rate, steps):
    for _ in range(steps):
        u[1:-1, 1:-1] += rate * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * u[1:-1, 1:-1])


def wave(u, courant, steps):
    before = u.copy()
    for _ in range(steps):
        after = np.zeros_like(u)
        after[1:-1] = 2 * u[1:-1] - before[1:-1] + courant**2 * (u[:-2] - 2 * u[1:-1] + u[2:])
        before, u = u, after
    return u


def shallow_water(h, u, v, dt, steps):
    for _ in range(steps):
        u[1:-1, :] -= 9.81 * dt * (h[1:, :] - h[:-1, :])
        v[:, 1:-1] -= 9.81 * dt * (h[:, 1:] - h[:, :-1])
        h -= dt * (u[1:, :] - u[:-1, :] + v[:, 1:] - v[:, :-1])


def poisson(f, tolerance):
    u = np.zeros_like(f)
    change = 1.0
    while change > tolerance:
        new = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] + f[1:-1, 1:-1])
        change = np.abs(new - u[1:-1, 1:-1]).max()
        u[1:-1, 1:-1] = new
    return u


def conjugate_gradients(a, b, tolerance):
    x, r, p = np.zeros_like(b), b.copy(), b.copy()
    squares = r @ r
    for _ in range(len(b)):
        q = a @ p
        step = squares / (p @ q)
        x += step * p
        r -= step * q
        previous, squares = squares, r @ r
        if np.sqrt(squares) < tolerance:
            break
        p = r + squares / previous * p
    return x


def elimination(a):
    for k in range(len(a) - 1):
        a[k + 1 :, k] /= a[k, k]
        a[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :, k], a[k, k + 1 :])


def csr_product(start, columns, values, x):
    y = np.empty(len(start) - 1)
    for i in range(len(y)):
        y[i] = np.sum(values[start[i] : start[i + 1]] * x[columns[start[i] : start[i + 1]]])
    return y


def n_body(position, velocity, mass, dt, steps):
    for _ in range(steps):
        apart = position[np.newaxis, :, :] - position[:, np.newaxis, :]
        pull = mass / ((apart**2).sum(axis=2) + 0.01) ** 1.5
        velocity += dt * (apart * pull[:, :, np.newaxis]).sum(axis=1)
        position += dt * velocity


def mandelbrot(x, y, steps):
    c = x[np.newaxis, :] + 1j * y[:, np.newaxis]
    z, counts = np.zeros_like(c), np.zeros(c.shape, np.int64)
    for _ in range(steps):
        inside = np.abs(z) < 2
        z = np.where(inside, z * z + c, z)
        counts += inside
    return counts


def mlp(x, w1, b1, w2, b2):
    scores = np.exp(np.maximum(x @ w1 + b1, 0) @ w2 + b2)
    return scores / scores.sum(axis=1).reshape(-1, 1)


def logistic_regression(x, labels, rate, steps):
    w = np.zeros(x.shape[1])
    for _ in range(steps):
        error = 1 / (1 + np.exp(-(x @ w))) - labels
        w -= rate * (x.T @ error) / len(x)
    return w


def k_means(points, centres, steps):
    for _ in range(steps):
        distances = ((points[:, np.newaxis, :] - centres[np.newaxis, :, :]) ** 2).sum(axis=2)
        nearest = np.argmin(distances, axis=1)
        for k in range(len(centres)):
            members = nearest == k
            centres[k] = (points * members[:, np.newaxis]).sum(axis=0) / max(members.sum(), 1)


def _positive_definite(n, rng):
    a = rng.random((n, n))
    return a + a.T + n * np.eye(n)


def _sparse(n, rng):
    start = np.concatenate([[0], np.cumsum(rng.integers(0, 8, n))])
    return start, rng.integers(0, n, start[-1]), rng.random(start[-1])


ARGUMENTS = {
    heat: lambda rng: [rng.random((64, 64)), 0.2, 100],
    wave: lambda rng: [np.hanning(1000), 0.5, 100],
    shallow_water: lambda rng: [rng.random((64, 64)), np.zeros((65, 64)), np.zeros((64, 65)), 0.05, 100],
    poisson: lambda rng: [rng.random((32, 32)), 1e-4],
    conjugate_gradients: lambda rng: [_positive_definite(64, rng), rng.random(64), 1e-10],
    elimination: lambda rng: [_positive_definite(64, rng)],
    csr_product: lambda rng: [*_sparse(200, rng), rng.random(200)],
    n_body: lambda rng: [rng.random((32, 3)), np.zeros((32, 3)), rng.random(32), 0.001, 20],
    mandelbrot: lambda rng: [np.linspace(-2, 0.5, 64), np.linspace(-1.2, 1.2, 48), 30],
    mlp: lambda rng: [rng.normal(0, 0.3, shape) for shape in [(32, 64), (64, 128), 128, (128, 10), 10]],
    logistic_regression: lambda rng: [rng.normal(size=(200, 16)), rng.random(200).round(), 0.5, 100],
    k_means: lambda rng: [rng.random((200, 4)), rng.random((5, 4)), 10],
}
