"""One first call, in a process of its own. Arguments: the compiler, the program, and a folder.

The folder holds the call's arguments, and gets its times and what it computed.
"""

import inspect
import pickle
import sys
import time
from pathlib import Path

from benchmarks.first_result.programs import function_of


def with_meshdsl(function):
    import meshdsl as md

    return md.jit(md.Topology.uniform(2).mesh(x=2))(function)


def with_numba(function):
    import numba

    for name in function.__code__.co_names:  # Numba calls only functions that are decorated too.
        if inspect.isfunction(callee := function.__globals__.get(name)):
            function.__globals__[name] = numba.njit(callee)
    return numba.njit(function)


def main(compiler, name, folder):
    args = pickle.loads(Path(folder, "arguments").read_bytes())
    compiled = {"meshdsl": with_meshdsl, "Numba": with_numba}[compiler](function_of(name))
    called = time.time()
    result = compiled(*args)
    Path(folder, "outcome").write_bytes(pickle.dumps((called, time.time(), [result, *args])))


if __name__ == "__main__":
    main(*sys.argv[1:])
