"""What front ends ask about the Python that they are given."""

import contextlib
import dis
import inspect
import sysconfig
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from types import CodeType

import numpy as np

OWN_FILES = (f"{Path(__file__).parents[1]}/", f"{Path(np.__file__).parent}/", contextlib.__file__)
"""The prefixes of the files whose frames lie between the user's code and a tracer."""
_INSTALLED = tuple(f"{sysconfig.get_path(kind)}/" for kind in ("stdlib", "purelib", "platlib"))


def is_library(file: str) -> bool:
    return file.startswith(OWN_FILES + _INSTALLED)


def is_in_site_packages(file: str) -> bool:
    """By its name alone, since a file may have been exported on another machine."""
    return "-packages" in file


@lru_cache(maxsize=256)
def instructions(code: CodeType) -> list[dis.Instruction]:
    return [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]


def codes_in(code: CodeType) -> Iterator[CodeType]:
    yield code
    for inner in filter(inspect.iscode, code.co_consts):
        yield from codes_in(inner)
