"""`python -m benchmarks.polybench [kernels]`: PolyBench on 2 ranks, beside sequential C or from Python."""

import argparse
import sys

from benchmarks.polybench.sizes import ALL_SIZES, SEQUENTIAL_SIZES, SIZES
from benchmarks.ranks import launch

parser = argparse.ArgumentParser(prog="python -m benchmarks.polybench")
parser.add_argument(
    "kernels",
    nargs="*",
    help=f"of {', '.join(SIZES)}, and with --python {', '.join(SEQUENTIAL_SIZES)}; default: all",
)
modes = parser.add_mutually_exclusive_group()
modes.add_argument("--calibrated", action="store_true", help="plan for the measured machine")
modes.add_argument("--python", action="store_true", help="time the NumPy loops beside their twins in MLIR")
options = parser.parse_args()
known = ALL_SIZES if options.python else SIZES
if unknown := [name for name in options.kernels if name not in known]:
    parser.error(f"there is no kernel {unknown[0]}. Choose from {', '.join(known)}.")
if options.python:
    sys.exit(not launch(2, "benchmarks.polybench.beside_mlir", *options.kernels))
sys.exit(not launch(2, "benchmarks.polybench.beside_c", *sys.argv[1:]))
