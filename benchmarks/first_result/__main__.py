"""`python -m benchmarks.first_result [programs]`: the wait for the first result, beside Numba."""

import argparse
import random
import sys

from benchmarks.first_result import beside_numba
from benchmarks.first_result.programs import NAMES

parser = argparse.ArgumentParser(prog="python -m benchmarks.first_result")
parser.add_argument("programs", nargs="*", help=f"of {', '.join(NAMES)}; default: all")
parser.add_argument("--sample", type=int, metavar="N", help="only N of them, drawn with a fixed seed")
parser.add_argument("--turns", type=int, default=1, help="processes for each program and side; default: 1")
options = parser.parse_args()
names = options.programs or NAMES
if unknown := [name for name in names if name not in NAMES]:
    parser.error(f"there is no program {unknown[0]}. Choose from {', '.join(NAMES)}.")
if options.turns < 1:
    parser.error("--turns must be at least 1.")
if options.sample is not None:
    if not 1 <= options.sample <= len(names):
        parser.error(f"--sample must be from 1 to {len(names)}.")
    names = random.Random(0).sample(names, options.sample)
sys.exit(not beside_numba.main(names, options.turns))
