"""Load a command's plan: from a schedule script, a saved plan, or an `.mlir` file and flags."""

import argparse
import json
import math
import os
import re
import runpy
import sys
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from meshdsl.api.mesh import Mesh, Topology
from meshdsl.api.planning import Plan, plan
from meshdsl.api.program import Program
from meshdsl.cli.arrays import read_inputs
from meshdsl.cli.flags import DEFAULT_RANKS, FLAGS, add_flags, directives_of, mesh_axes
from meshdsl.errors import Error, Location, is_own
from meshdsl.schedule.script.arguments import stated_mesh
from meshdsl.schedule.script.loading import read_schedule
from meshdsl.support.files import user_path
from meshdsl.support.inputs import watched
from meshdsl.support.passes import PRINT_IR


@dataclass(frozen=True)
class LoadedPlan:
    plan: Plan
    inputs: Sequence[Any] | None
    reference: Callable[..., Any] | None = None
    """A NumPy function that the results are checked against."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file",
        type=user_path,
        help="a script that leaves a variable `plan`, a saved plan, or a program as MLIR text or bytecode",
    )
    parser.add_argument(
        "--input",
        nargs="+",
        action="extend",
        type=user_path,
        metavar="FILE",
        help="an array for each argument (x.npy, x.zarr, run.h5/x, run.nc/x), or one .npz file or group",
    )
    parser.add_argument(
        "--print-ir",
        nargs="?",
        const="all",
        metavar="NAMES",
        help="print the IR after these stages and passes, with commas between; default: all",
    )
    add_flags(parser)


@watched()
def load(options: argparse.Namespace) -> LoadedPlan:
    if options.print_ir is not None:
        os.environ[PRINT_IR] = options.print_ir
    if Path(options.file).suffix.lower() == ".py":
        return _from_script(options)
    return _from_saved(options) if _is_saved_plan(Path(options.file)) else _from_flags(options)


def _refuse_flags(options: argparse.Namespace, what: str, *allowed: str) -> None:
    for flag in FLAGS:
        if flag.name not in allowed and flag.value(options) is not None:
            raise Error(f"{flag.name} is for .mlir files. {what} sets that itself.", Location(options.file))


def _is_saved_plan(path: Path) -> bool:
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as stream:
                start = stream.read(256)
            if re.match(r'\s*\{\s*"', start.decode(json.detect_encoding(start), "ignore")):
                return True
    return path.suffix.lower() == ".json"


def _from_saved(options: argparse.Namespace) -> LoadedPlan:
    _refuse_flags(options, "A saved plan", "--topology")
    saved = Plan.load(options.file)
    inputs = read_inputs(options.input, saved.program.formals) if options.input else None
    return LoadedPlan(saved.on(Topology.load(options.topology)) if options.topology else saved, inputs)


def _from_script(options: argparse.Namespace) -> LoadedPlan:
    _refuse_flags(options, "A script")
    variables = _run_script(options.file)
    if not isinstance(planned := variables.get("plan"), Plan):
        raise Error(
            "this script leaves no plan. End it with plan = md.plan(program, mesh, ...).",
            Location(options.file),
        )
    inputs = read_inputs(options.input, planned.program.formals) if options.input else variables.get("inputs")
    return LoadedPlan(planned, inputs, variables.get("reference"))


def _run_script(file: str) -> dict[str, Any]:
    if not Path(file).is_file():
        raise Error("there is no such script. Check the path.", Location(file))
    sys.path.insert(0, str(Path(file).parent))
    try:
        return runpy.run_path(file)
    except (Error, BrokenPipeError):
        raise
    except SyntaxError as error:
        raise Error(
            f"{error.msg}. Mend the script.", Location(error.filename or file, error.lineno or 0)
        ) from None
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        if any(is_own(frame.filename) for frame in frames[2:]):
            raise
        line = next((frame.lineno for frame in reversed(frames) if frame.filename == file), 0)
        raise Error(f"{type(error).__name__}: {error}. Mend the script.", Location(file, line or 0)) from None


def _scheduled_axes(files: list[str] | None) -> dict[str, int] | None:
    statements = (each for file in files or () for each in read_schedule(Path(file)).statements)
    return next((stated_mesh(each) for each in statements if each.verb == "on_mesh"), None)


def _from_flags(options: argparse.Namespace) -> LoadedPlan:
    program = Program.load(options.file, options.entry)
    if options.without_shardings:
        program = program.without_shardings()
    if inputs := read_inputs(options.input, program.formals) if options.input else None:
        program = program.specialize(*inputs)
    axes = mesh_axes(options.mesh) if options.mesh else _scheduled_axes(options.schedule)
    size = options.ranks if options.ranks is not None else math.prod(axes.values()) if axes else None
    if axes and size != math.prod(axes.values()):
        raise Error(
            f"the mesh has {math.prod(axes.values())} ranks, but --ranks says {size}. Leave out --ranks."
        )
    topology = (
        Topology.load(options.topology)
        if options.topology
        else Topology.uniform(DEFAULT_RANKS if size is None else size)
    )
    mesh = Mesh(topology, axes or {"x": topology.size if size is None else size})
    return LoadedPlan(plan(program, mesh, *directives_of(options, mesh)), inputs)
