"""What front ends ask about the Python that they are given."""

import contextlib
import dis
import inspect
import sys
import sysconfig
from collections.abc import Container, Iterator
from functools import lru_cache
from pathlib import Path
from types import CodeType
from typing import Any

import numpy as np

OWN_FILES = (f"{Path(__file__).parents[1]}/", f"{Path(np.__file__).parent}/", contextlib.__file__)
"""The prefixes of the files whose frames lie between the user's code and a tracer."""
_INSTALLED = tuple(f"{sysconfig.get_path(kind)}/" for kind in ("stdlib", "purelib", "platlib"))
_IS_IMMUTABLE_TYPE, _IS_HEAP_TYPE = 1 << 8, 1 << 9


def is_library(file: str) -> bool:
    return file.startswith(OWN_FILES + _INSTALLED)


def is_users_scope(scope: dict[str, Any], packages: Container[str]) -> bool:
    """Of a module's variables. An installed package counts only if it is one of these."""
    package = str(scope.get("__name__")).partition(".")[0]
    if package in ("numpy", "jax", "meshdsl", *sys.builtin_module_names):
        return False
    return package in packages or not is_library(str(scope.get("__file__")))


def is_users_class(kind: type, packages: Container[str]) -> bool:
    if kind.__module__ == "builtins":  # So is a class that `exec` defines in a nameless scope.
        return is_written_in_python(kind)
    module = sys.modules.get(kind.__module__)
    return is_users_scope(vars(module) if module else {"__name__": kind.__module__}, packages)


def is_written_in_python(kind: type) -> bool:
    return bool(kind.__flags__ & _IS_HEAP_TYPE and not kind.__flags__ & _IS_IMMUTABLE_TYPE)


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
