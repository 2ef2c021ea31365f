"""Find when it shows that a loop or a branch gives a copy, where Python has one of several objects."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from meshdsl.errors import Error
from meshdsl.frontends.numpy.arrays import Traced
from meshdsl.frontends.numpy.frames import here
from meshdsl.frontends.numpy.python.numbers import truth
from meshdsl.frontends.numpy.recording import Origins, active, current, refuse, retrace_with
from meshdsl.frontends.python_state.places import contents_of
from meshdsl.frontends.python_state.snapshot import Snapshot


def containers_in(tree: Any) -> Iterator[Any]:
    """Its lists and dictionaries."""
    if issubclass(type(tree), list | dict):
        yield tree
    if issubclass(type(tree), list | dict | tuple):
        for child in tree.values() if isinstance(tree, dict) else tree:
            yield from containers_in(child)


def _refuse_at_end_if(has_shown: Callable[[], object], message: str, origins: Origins) -> None:
    where = here()

    def check() -> None:
        if has_shown():
            retrace_with(origins, message.partition(". ")[0])
            raise Error(message, where)

    current().final_checks.append(check)


def forbid_changes(title: str, containers: Iterable[Any], origins: Origins) -> None:
    """For the lists and dictionaries that a variable may be, and for the copies that it gets."""
    _refuse_at_end_if(
        Snapshot(filter(None, (contents_of(title, each) for each in containers))).changes,
        f"{title} is one of several lists or dictionaries here, and one of them changes. "
        "Copy them here, or keep their items in an array.",
        origins,
    )


def hide_layout(title: str, array: Traced, origins: Origins) -> None:
    """For an array whose layout in memory depends on the way that control has taken."""
    trace = current()
    array.aliases.laid_out_by |= {name := f"layout {len(trace.final_checks)}"}
    _refuse_at_end_if(
        lambda: name in trace.fixed_layouts,
        f"{title} has one of several layouts here, which decides whether reshaping it gives a view. "
        "Copy it here, with .copy().",
        origins,
    )


def is_identical(a: Any, b: Any) -> Any:
    """Python's `is`."""
    if a is b or Traced not in (type(a), type(b)) or not active():
        return a is b
    if isinstance(a, bool) and isinstance(b, bool):
        return truth(a == b)
    for each, other in ((a, b), (b, a)):
        if type(each) is Traced and each.chosen_by and each.__class__ is other.__class__:
            refuse("which object this is depends on data. Keep a flag that tells.", each.chosen_by)
    return False
