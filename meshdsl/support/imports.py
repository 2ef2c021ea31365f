"""Import the modules of an optional extra."""

from importlib import import_module
from types import ModuleType

from meshdsl.errors import Error, caller


def require(module: str, extra: str) -> ModuleType:
    try:
        return import_module(module)
    except ImportError as error:
        raise Error(
            f'{module} can\'t be imported ({error}). In a clone of meshdsl, run: pip install ".[{extra}]"',
            caller(),
        ) from None
