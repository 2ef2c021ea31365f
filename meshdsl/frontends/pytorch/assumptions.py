"""Notice, before a run, that the call would now find other things in Python than it did when it was traced.

A program with state refuses to run then, since it would spoil that state. Any other warns.
"""

import warnings
from collections.abc import Callable, Collection
from functools import partial
from types import FunctionType
from typing import Any

import torch
from torch import Tensor

from meshdsl.errors import Error, caller
from meshdsl.frontends.python_code import codes_in, is_library
from meshdsl.frontends.python_state.places import Place
from meshdsl.frontends.pytorch.calls import FlatCall
from meshdsl.frontends.pytorch.deep_snapshot import DeepSnapshot
from meshdsl.frontends.pytorch.inventory import Inventory
from meshdsl.frontends.pytorch.live_state import TRACE_AGAIN, Check, version_of

_NUMBERS = (bool, int, float)
_WARNED: dict[Any, Any] = {}


def assumptions(call: FlatCall, tensors: Collection[Tensor], refuses: bool) -> list[Check]:
    """`tensors` are those that the program holds on to."""
    snapshot, report = call.snapshot_state(), _refuse if refuses else _warn
    inventory = Inventory(snapshot)
    checks: list[Check] = [
        partial(_check_mode, report, inventory.modules[module], module, flag)
        for module, flag in call.outcome.modes.assumed.items()
        if module in inventory.modules
    ]
    checks += [
        partial(_check_memory, report, inventory.names[each], each, each.data_ptr())
        for each in tensors
        if each in inventory.names and each.layout == torch.strided
    ]
    held, mentioned = set(tensors), _mentioned(snapshot, inventory)
    for place, contents in snapshot.recorded:
        for key, old in contents.items():
            if isinstance(old, Tensor) and old in held:
                checks.append(partial(_check_binding, report, snapshot.path_of(place, key), place, key, old))
            elif isinstance(old, (torch.nn.Module, *_NUMBERS)):
                # Whether the call reads these is a guess, and no run is refused on a guess.
                path = snapshot.path_of(place, key)
                if isinstance(old, torch.nn.Module) or _is_read(path, mentioned, call.outcome.changed):
                    checks.append(partial(_check_binding, _warn, path, place, key, old))
    return checks


def unchanged(name: str, tensor: Tensor) -> Check:
    """For a tensor that a constant of the program was computed from."""
    then = version_of(tensor)

    def check() -> None:
        if version_of(tensor) != then:
            _warn(f'"{name}" has changed, but the program has its old values. Make it a buffer of a module.')

    return check


def _mentioned(snapshot: DeepSnapshot, inventory: Inventory) -> set[object]:
    """The names in the user's functions that the call may lead to, and the settings of PyTorch's layers."""
    functions = [
        (_last_name(path), thing.__code__)
        for path, thing in snapshot.objects
        if isinstance(thing, FunctionType) and not is_library(thing.__code__.co_filename)
    ]
    names: set[object] = {"", "forward", "__call__"}
    while reached := [x for x in functions if x[0] in names or x[1].co_name in names]:
        functions = [each for each in functions if each not in reached]
        for code in (inner for _, outer in reached for inner in codes_in(outer)):
            names.update(code.co_names, code.co_freevars, (x for x in code.co_consts if isinstance(x, str)))
    return names.union(*(getattr(each, "__constants__", ()) for each in inventory.modules))


def _is_read(path: str, mentioned: Collection[object], changed: Collection[str]) -> bool:
    """Modes and an optimiser's settings have checks of their own."""
    name = _last_name(path)
    return name in mentioned and name != "training" and "param_groups" not in path and path not in changed


def _last_name(path: str) -> str:
    return path.rpartition(".")[2]


def _check_mode(report: Callable[[str], None], name: str, module: torch.nn.Module, then: bool) -> None:
    if module.training != then:
        now, old = ("eval", "train") if then else ("train", "eval")
        report(
            f'"{name or type(module).__name__}" is in {now}() mode, but the program was made for {old}(). '
            f"Call {old}() before the run, or make a plan for each mode."
        )


def _check_memory(report: Callable[[str], None], name: str, tensor: Tensor, address: int) -> None:
    if tensor.data_ptr() != address:
        report(f'"{name}" has been given other memory than the program reads. {TRACE_AGAIN}')


def _check_binding(report: Callable[[str], None], path: str, place: Place, key: object, old: object) -> None:
    """A variable that was deleted, or now holds another kind of thing, has been put to another use."""
    new = place.read().get(key)
    if isinstance(old, _NUMBERS):
        if isinstance(new, _NUMBERS) and new is not old and new != old:
            report(f'"{path}" has changed, but stays {old} in the program. Make it a tensor, and pass that.')
    elif new is not old and isinstance(new, Tensor | torch.nn.Module):
        report(f'"{path}" has been replaced since the program was made. Change it in place, or plan again.')


def _refuse(problem: str) -> None:
    raise Error(problem, caller())


def _warn(problem: str) -> None:
    where = caller()
    file, line = (where.file, where.line) if where else ("<torch>", 0)
    warnings.warn_explicit(problem, UserWarning, file, line or 0, registry=_WARNED)
