"""A multigrid solver for Poisson's equation in NumPy: hundreds of small kernels, of which few are equal."""

import numpy as np

import meshdsl as md

COLOURS = [(1, 1), (2, 2), (1, 2), (2, 1)]


def neighbours(u, rows, columns):
    """The sum of the four points around each of `u[rows, columns]`."""

    def moved(part, by):
        return slice(part.start + by, part.stop + by, part.step)

    return sum(u[moved(rows, by), columns] + u[rows, moved(columns, by)] for by in (-1, 1))


def relax(u, rhs):
    """Two sweeps of red-black Gauss-Seidel, written out. `rhs` has the grid's spacing in it."""
    for first_row, first_column in COLOURS * 2:
        rows, columns = slice(first_row, len(u) - 1, 2), slice(first_column, len(u) - 1, 2)
        u[rows, columns] = (neighbours(u, rows, columns) + rhs[rows, columns]) / 4


def defect(u, rhs):
    inner, result = slice(1, len(u) - 1), np.zeros_like(u)
    result[inner, inner] = rhs[inner, inner] + neighbours(u, inner, inner) - 4 * u[inner, inner]
    return result


def coarsened(fine):
    """Full weighting, times 4 for the wider spacing."""
    rows = fine[1:-2:2] + 2 * fine[2:-1:2] + fine[3::2]
    coarse = np.zeros((len(fine) // 2 + 1,) * 2)
    coarse[1:-1, 1:-1] = (rows[:, 1:-2:2] + 2 * rows[:, 2:-1:2] + rows[:, 3::2]) / 4
    return coarse


def refined(coarse):
    fine = np.zeros((2 * len(coarse) - 1,) * 2)
    fine[::2, ::2] = coarse
    fine[::2, 1::2] = (coarse[:, :-1] + coarse[:, 1:]) / 2
    fine[1::2] = (fine[:-1:2] + fine[2::2]) / 2
    return fine


def v_cycle(u, rhs):
    if len(u) == 3:
        u[1, 1] = rhs[1, 1] / 4
        return u
    relax(u, rhs)
    coarse = coarsened(defect(u, rhs))
    u += refined(v_cycle(np.zeros_like(coarse), coarse))
    relax(u, rhs)
    return u


def solve(rhs):
    def cycle(state):
        u = v_cycle(state[0], rhs)
        return u, np.abs(defect(u, rhs)).max()

    return md.while_loop(lambda state: state[1] > 1e-8, cycle, (np.zeros_like(rhs), np.float64(1)))[0]
