"""Name the functions and special cases of the array API that the NumPy sweep misses.

python -m tests.conformance.array_api_coverage CHECKOUT

The checkout is one of data-apis/array-api-tests with its submodule. Its requirements must be installed.
"""

import os
import re
import sys
from importlib import import_module
from operator import attrgetter

import numpy as np

from tests.conformance.numpy_cases import all_cases, special_values


def main(checkout):
    sys.path.insert(0, checkout)
    os.environ["ARRAY_API_TESTS_MODULE"] = "numpy"
    stubs, special = (import_module(f"array_api_tests.{name}") for name in ("stubs", "test_special_cases"))
    texts = " ".join({each.text for each in all_cases()})
    called = {id(attrgetter(name)(np)) for name in re.findall(r"np\.([\w.]+)\(", texts)}
    names = [each.__name__ for group in stubs.category_to_funcs.values() for each in group]
    missed = [name for name in names if id(getattr(np, name, None)) not in called]
    print(f"{len(names) - len(missed)} of {len(names)} functions are called. Not: {', '.join(missed)}")

    reals, complexes = (special_values(np.dtype(each)).tolist() for each in ("f8", "c16"))
    pairs = [(a, b) for a in reals for b in reals]
    met = {
        each.id: any(map(each.values[2].cond, complexes if each.values[2].is_complex else reals))
        for each in special.unary_params
    } | {each.id: any(each.values[2].cond(*pair) for pair in pairs) for each in special.binary_params}
    unmet = [name for name, found in met.items() if not found]
    print(f"{len(met) - len(unmet)} of {len(met)} special cases occur. Not: {', '.join(unmet)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
