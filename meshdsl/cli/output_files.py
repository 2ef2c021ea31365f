"""Check a command's output files early, so that a bad path doesn't waste a run."""

import argparse
import os
from collections.abc import Mapping
from pathlib import Path

from meshdsl.errors import Error, Location
from meshdsl.runtime.stores.formats import store_path
from meshdsl.support import inputs, outputs
from meshdsl.support.files import write_error

STANDARD_OUTPUT = "-"
OUTPUTS = {"output": outputs.RESULTS, "json": outputs.JSON, "html": outputs.HTML, "trace": outputs.TRACE}


def chosen_targets(options: argparse.Namespace, *flags: str) -> dict[str, str]:
    """The file of each flag that was given. No two flags may name the same file."""
    targets = {flag: getattr(options, flag) for flag in flags if getattr(options, flag) is not None}
    taken: dict[str, str] = {}
    for flag, target in targets.items():
        if (place := os.path.realpath(target)) in taken:
            where = Location("standard output" if target == STANDARD_OUTPUT else target)
            raise Error(f"this is taken by --{taken[place]}. Give --{flag} another file.", where)
        if stored := flag == "output" and store_path(target):
            check_writable(str(stored.file / "zarr.json" if stored.file.is_dir() else stored.file))
        elif target != STANDARD_OUTPUT:
            check_writable(target)
        taken[place] = flag
    return targets


def check_writable(file: str) -> None:
    path = Path(file) if Path(file).exists() else Path(os.path.realpath(file)).parent
    if not Path(file).exists() and not path.is_dir():
        raise write_error(file, "there is no such folder")
    if Path(file).is_dir() or not os.access(path, os.W_OK):
        raise write_error(file, "it is a folder, or you have no permission")


def check_targets(targets: Mapping[str, str]) -> None:
    """Call this after the plan is loaded, when the command's input files are known."""
    for flag, target in targets.items():
        if stored := flag == "output" and store_path(target):
            if stored.file.exists() and inputs.was_read(stored.file):
                raise Error("this is an input. Give the output another path.", Location(target))
        elif target != STANDARD_OUTPUT:
            outputs.check(target, OUTPUTS[flag])
