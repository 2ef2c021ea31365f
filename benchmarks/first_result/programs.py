"""The programs by name. Numba's environment imports this too, so it needs only NumPy."""

import numpy as np

from benchmarks.first_result.array_programs import ARGUMENTS
from tests.polybench.kernels import KERNELS, in_python

POLYBENCH_SIZE = 30
ARRAY_PROGRAMS = {function.__name__.replace("_", "-"): function for function in ARGUMENTS}
NAMES = [*KERNELS, *ARRAY_PROGRAMS]


def function_of(name):
    return in_python(name) if name in KERNELS else ARRAY_PROGRAMS[name]


def arguments_of(name):
    rng = np.random.default_rng(0)
    return KERNELS[name](POLYBENCH_SIZE, rng) if name in KERNELS else ARGUMENTS[ARRAY_PROGRAMS[name]](rng)
