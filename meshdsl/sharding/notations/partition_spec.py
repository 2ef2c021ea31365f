"""JAX's PartitionSpec."""

import ast
from collections.abc import Iterable, Mapping
from typing import Any

from meshdsl.errors import Error, caller
from meshdsl.sharding.distribution import Distribution
from meshdsl.sharding.notations.named import AxisRef, NamedSpec, named
from meshdsl.sharding.notations.scanner import STRING, Scanner
from meshdsl.support.imports import require

_EXAMPLE = "PartitionSpec('x', None, ('y', 'z'))"


def parse(spec: Any) -> NamedSpec:
    """From a spec, its text, a tuple of its entries, or a `NamedSharding`."""
    mesh = None
    if hasattr(spec, "spec") and hasattr(spec, "mesh"):
        spec, mesh = spec.spec, tuple(spec.mesh.shape.items())
    if getattr(spec, "unreduced", None):
        raise Error("an unreduced sum is no sharding. Give that of the reduced tensor.", caller())
    if not isinstance(spec, Iterable) or isinstance(spec, Mapping):
        raise Error(f"{type(spec).__name__} is no PartitionSpec. Give one such as {_EXAMPLE}.", caller())
    entries = _read(spec) if isinstance(spec, str) else list(spec)
    open_dims = tuple(at for at, entry in enumerate(entries) if _is_unconstrained(entry))
    dims = tuple(() if at in open_dims else _axes(entry) for at, entry in enumerate(entries))
    return NamedSpec(dims, open_dims, padded=True, mesh=mesh)


def write(sharding: Distribution) -> Any:
    dims = [tuple(axis.name for axis in dim) for dim in named(sharding, "PartitionSpec").dims]
    spec = require("jax.sharding", "jax").PartitionSpec
    unsplit = [spec.UNCONSTRAINED if at in sharding.open else None for at in range(len(dims))]
    return spec(*(dim[0] if len(dim) == 1 else dim or unsplit[at] for at, dim in enumerate(dims)))


def _is_unconstrained(entry: object) -> bool:
    return entry is ... or repr(entry) in ("UNCONSTRAINED", "md.AUTO")


def _axes(entry: object) -> tuple[AxisRef, ...]:
    names = () if entry is None else entry if isinstance(entry, tuple | list) else (entry,)
    if not all(isinstance(name, str) for name in names):
        raise Error(
            f"{entry!r} names no axis. Give None, a name, a tuple of names or UNCONSTRAINED.", caller()
        )
    return tuple(map(AxisRef, names))


def _read(text: str) -> list[object]:
    scanner = Scanner(text, "PartitionSpec", _EXAMPLE)

    def name() -> object:
        literal = scanner.word(rf"{STRING}|'(?:[^'\\\n]|\\.)*'", "an axis's name in quotes")
        try:
            return ast.literal_eval(literal) if "\\" in literal else literal[1:-1]
        except (SyntaxError, ValueError):
            raise scanner.error("a name that Python can read, which ends") from None

    def entry() -> object:
        if scanner.sees("("):
            return scanner.items("(", name, ")")
        return None if scanner.take("None") else ... if scanner.take("UNCONSTRAINED") else name()

    scanner.word("PartitionSpec|P|", "")
    entries = scanner.items("(", entry, ")")
    scanner.end()
    return entries
