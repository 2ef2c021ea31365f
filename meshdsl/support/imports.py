"""Import large modules quickly, and optional ones with a remedy."""

import gc
from importlib import import_module
from types import ModuleType

from meshdsl.errors import Error, caller
from meshdsl.support.gc_pause import uncollected


def import_quickly(name: str) -> ModuleType:
    """Imports make no garbage, and searching their objects for some would take a fifth of their time."""
    with uncollected():
        try:
            return import_module(name)
        finally:
            if not gc.get_freeze_count():  # This moves all objects to the oldest generation, unsearched.
                gc.freeze()
                gc.unfreeze()


def require(module: str, extra: str) -> ModuleType:
    try:
        return import_module(module)
    except ImportError as error:
        raise Error(
            f'{module} can\'t be imported ({error}). In a clone of meshdsl, run: pip install ".[{extra}]"',
            caller(),
        ) from None
