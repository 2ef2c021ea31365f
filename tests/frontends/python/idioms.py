"""Small functions as people write them, in groups. Each takes a vector `x`, a matrix `a` and integers `keys`.

Their loops have at least 40 iterations, so that one which unrolls gives a warning.
"""

import cmath
import itertools
import math
from collections import defaultdict

import numpy as np

N = 41
GROUPS = defaultdict(list)


def arguments():
    rng = np.random.default_rng(1)
    return rng.uniform(-1, 1, N), rng.uniform(-1, 1, (N, N)) + N * np.eye(N), rng.integers(0, N, N)


def idiom(group):
    return lambda function: GROUPS[group].append(function) or function


@idiom("iteration")
def time_loop(x, a, keys):
    t, dt = 0, 0.01
    for _ in range(50):
        x = x + dt * math.sin(t) * np.roll(x, 1)
        t += dt
    return x, t


@idiom("iteration")
def weak_types(x, a, keys):
    y, t = x.astype(np.float32), 0.5
    for step in range(1, 50):
        y = y * t + 1 / step
        t *= 0.99
    return y


@idiom("iteration")
def rows_and_pairs(x, a, keys):
    total = 0
    for row in a:
        row *= 0.5
    for at, (value, key) in enumerate(zip(x, keys[::-1], strict=True), 1):
        total += at * value * key
    for value in reversed(x):
        total = total / 2 + value
    return total, at


@idiom("iteration")
def steps_and_products(x, a, keys):
    for i in range(N - 1, 0, -2):
        x[i] -= x[i - 1]
    for i, j in itertools.product(range(N), range(1, N, 3)):
        a[i, j] += i - j
    for at in np.ndindex(a.shape):
        a[at] *= x[at[0]]


@idiom("iteration")
def plain_tables(x, a, keys):
    weights, table = [0.5 + i for i in range(N)], np.random.default_rng(0).random(N)
    for i in range(N):
        x[i] *= weights[i] + table[-1 - i] + (1, -1)[i % 2]
    for weight in weights:
        x *= 1 + 1 / weight


@idiom("iteration")
def counted_while(x, a, keys):
    t, steps = 0.0, 0
    while t < 1:
        x[1:] += 0.01 * (x[:-1] - x[1:])
        t += 0.015
        steps += 1
    return steps


@idiom("iteration")
def converging(x, a, keys):
    u, error, count = np.zeros(N), np.inf, 0
    while error > 1e-12 and count < 500:
        new = u + (x - a @ u) / (2 * N)
        error, u = np.abs(new - u).max(), new
        count += 1
    return u, count


@idiom("iteration")
def first_time_differs(x, a, keys):
    last, total = None, 0
    for i in range(N + 1):
        row = a[i % N] * 2
        if last is not None:
            total = total + row * last
        last = row
    return total


@idiom("aliases")
def swapped(x, a, keys):
    old, new = x, a[0]
    for _ in range(41):
        new[1:-1] = (old[2:] + old[:-2]) / 2
        old, new = new, old
    old[0] = 7
    return old


@idiom("aliases")
def swapped_until_done(x, a, keys):
    old, new = x, x.copy()
    while True:
        new[1:-1] = (old[2:] + old[:-2] + old[1:-1]) / 3
        old, new = new, old
        if abs(old - new).max() < 1e-2:
            break
    return old


@idiom("aliases")
def three_levels(x, a, keys):
    before, now, after = x.copy(), x.copy(), np.zeros(N)
    for _ in range(44):
        after[1:-1] = 2 * now[1:-1] - before[1:-1] + 0.1 * np.diff(now, 2)
        before, now, after = now, after, before
    return before, now, after


@idiom("aliases")
def written_then_rebound(x, a, keys):
    for t in range(45):
        x[0] = t
        x = (x + np.roll(x, 1)) / 2
    return x


@idiom("aliases")
def rebound_in_a_branch(x, a, keys):
    u = 2 * x
    for _ in range(45):
        if u[1] > 3:
            u = u / 2
        u[1:] += 1
    return u


@idiom("aliases")
def previous(x, a, keys):
    before = x
    for _ in range(45):
        before, x = x, x + 0.1 * (x - before) + 0.01
    return before, x


class Oscillator:
    def __init__(self, x):
        self.x, self.v, self.__time, self.log = x.copy(), np.zeros_like(x), 0.0, {"steps": 0}
        for i in range(N):
            self.v[i] = i / N

    def advance(self, dt):
        self.v -= dt * self.x
        self.x = self.x + dt * self.v
        self.__time += dt
        self.log["steps"] += 1
        return self.__time


class Damped(Oscillator):
    def advance(self, dt):
        if self.v.max() > 0.9:
            self.v *= 0.99
            return super().advance(dt / 2)
        return super().advance(dt)


@idiom("aliases")
def methods(x, a, keys):
    system = Damped(x)
    for _ in range(60):
        time = system.advance(0.05)
    return system.x, time, system.log["steps"]


@idiom("aliases")
def lists_of_arrays(x, a, keys):
    weights, calls = [x, a[0]], 0

    def gradient(w):
        nonlocal calls
        calls += 1
        return w**3

    for _ in range(45):
        weights = [w - 1e-4 * gradient(w) for w in weights]
    return weights, calls


@idiom("branches")
def on_elements(x, a, keys):
    count = 0
    for i in range(N):
        if x[i] < -0.5:
            x[i] = 0
        elif (x[i] < 0.5 and keys[i] % 2 == 0) or not keys[i] < 35:
            x[i] *= 2
            count += 1
        else:
            a[i, i] = x[i] if x[i] > 0 else -1
    return count


@idiom("branches")
def guarded_neighbours(x, a, keys):
    out = np.zeros_like(a)
    for i in range(N):
        for j in range(N):
            if 0 < i < N - 1 and a[i + 1, j] > a[i - 1, j]:
                continue
            out[i, j] = a[i - 1, j] + a[i, (j + 1) % N]
    return out


@idiom("branches")
def on_arrays(x, a, keys):
    for t in range(50):
        norm = np.linalg.norm(x)
        if norm > 4:
            x = x / norm
        x = x * 1.1
        if t % 10 == 0:
            a[0] += x
    return x, norm or 1


def _position(values, bound):
    for at, value in enumerate(values):
        if value > bound:
            return at
    return -1


def _sign(value):
    if value > 0:
        return 1
    if value < 0:
        return -1
    return 0


@idiom("branches")
def early_returns(x, a, keys):
    return _position(x, 0.9), _position(x, 2), _sign(x[0]), _sign(x[2]), _sign(x[0] * 0)


@idiom("branches")
def returns_its_state(x, a, keys):
    for count in range(1000):
        x *= 0.9
        if x.max() < 0.01:
            return x, count
    raise RuntimeError("it has not converged")


@idiom("branches")
def loop_else(x, a, keys):
    for i in range(N):
        for j in range(i):
            if keys[j] == keys[i]:
                break
        else:
            x[i] = 9


@idiom("branches")
def escape_times(x, a, keys):
    for i in range(N):
        z, c = 0j, complex(x[i], 0.6)
        for n in range(60):  # noqa: B007
            if abs(z) > 2:
                break
            z = z * z + c
        keys[i] = n


@idiom("branches")
def insertion_sort(x, a, keys):
    for i in range(1, len(x)):
        key, j = x[i], i - 1
        while j >= 0 and x[j] > key:
            x[j + 1] = x[j]
            j -= 1
        x[j + 1] = key


@idiom("branches")
def bisection(x, a, keys):
    low, high = 0.0, 8.0
    assert a[0, 0] > 0, "it has no root"
    while high - low > 1e-13:
        middle = (low + high) / 2
        if middle * middle > a[0, 0]:
            high = middle
        else:
            low = middle
    return low


@idiom("numbers")
def extrema(x, a, keys):
    best, where, least = -math.inf, 0, 100
    for i in range(N):
        least = min(least, keys[i], 30)
        if abs(x[i]) > best:
            best, where = abs(x[i]), i
        x[i] = max(x[i], 0) + x[max(i - 1, 0)]
    return best, where, least, max(x), min(keys), sum(x), any(x > 9), all(v < 99 for v in x[:3])


@idiom("numbers")
def conversions(x, a, keys):
    counts = np.zeros(8, int)
    for i in range(N):
        counts[int((x[i] + 1) * 4)] += 1
        keys[i] = round(x[i] * 9) + math.floor(x[i] * 9) - math.ceil(x[i]) + divmod(i, 7)[1] + bool(keys[i])
        a[0, i] = float(keys[i]) + 2**-i + (-1) ** i + i // -3
    return counts


@idiom("numbers")
def functions(x, a, keys):
    for i in range(N):
        v = x[i]
        a[0, i] = math.sqrt(abs(v)) + math.exp(v) + math.log(i + 1, 2) + math.atan2(v, i) + math.erf(v)
        a[1, i] = math.hypot(v, 1, i) + math.pow(2, v) + math.copysign(1, v) + cmath.exp(1j * v).real
        a[2, i] = math.isnan(v) + math.isclose(v, x[0]) + math.acos(v) + math.fmod(i, 2.5)


@idiom("numbers")
def congruential(x, a, keys):
    seed = 1
    for t in range(300):
        seed = (1103515245 * seed + 12345) % 2**31
        x[t % N] += seed / 2**31
    return seed
