"""Parse StableHLO in a child process, so that a crash in jaxlib's MLIR can't end the user's."""

import os
import pickle
import subprocess

from meshdsl.errors import Error, Location
from meshdsl.frontends.stablehlo.hlo import HloFunction
from meshdsl.support.child_errors import TIME_LIMIT, first_diagnostics
from meshdsl.support.imports import require
from meshdsl.support.process_group import python_module, run_in_group


def parse(data: bytes, file: str) -> dict[str, HloFunction]:
    """The functions in text, bytecode or a portable artifact."""
    require("jaxlib", "jax")
    command, variables = python_module("meshdsl.frontends.stablehlo.jaxlib_reader")
    try:
        done = run_in_group([*command, file], data, TIME_LIMIT, env=os.environ | variables)
    except subprocess.TimeoutExpired:
        raise Error(f"jaxlib did not read this within {TIME_LIMIT:g} s.", Location(file)) from None
    if done.returncode:
        raise Error(
            f"jaxlib crashed on this StableHLO. Export it again.\n{first_diagnostics(done.stderr)}",
            Location(file),
        )
    answer: dict[str, HloFunction] | Error = pickle.loads(done.stdout)
    if isinstance(answer, Error):
        raise answer
    return answer
