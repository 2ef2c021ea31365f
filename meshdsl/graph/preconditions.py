"""What a front end assumed of an argument, beyond its MLIR type.

It stands in the argument's attributes, so a saved plan keeps it.
"""

from collections.abc import Sequence
from typing import NamedTuple

from mlir import ir

_DTYPE, _STRIDES, _VALUE = "meshdsl.dtype", "meshdsl.strides", "meshdsl.value"


class Preconditions(NamedTuple):
    dtype: str | None = None
    """NumPy's name for the type of an integer, which MLIR leaves without a sign."""
    strides: tuple[int, ...] | None = None
    """In elements. With others, the source would have had a view for a copy, or a copy for a view."""
    value: int | None = None
    """That of a scalar, which the program has built in."""


def write_preconditions(function: ir.Operation, preconditions: Sequence[Preconditions]) -> None:
    """One for each argument."""
    dictionaries = []
    for at, (dtype, strides, value) in enumerate(preconditions):
        entries = _entries(function, at)
        if dtype and dtype.startswith(("int", "uint")):
            entries[_DTYPE] = ir.StringAttr.get(dtype)
        if strides is not None:
            entries[_STRIDES] = ir.DenseI64ArrayAttr.get(list(strides))
        if value is not None:
            entries[_VALUE] = ir.IntegerAttr.get(ir.IntegerType.get_signless(64), value)
        dictionaries.append(ir.DictAttr.get(entries))
    function.attributes["arg_attrs"] = ir.ArrayAttr.get(dictionaries)


def read_preconditions(function: ir.Operation, position: int) -> Preconditions:
    entries = _entries(function, position)
    dtype, strides, value = map(entries.get, (_DTYPE, _STRIDES, _VALUE))
    return Preconditions(
        dtype.value if isinstance(dtype, ir.StringAttr) else None,
        tuple(strides) if isinstance(strides, ir.DenseI64ArrayAttr) else None,
        value.value if isinstance(value, ir.IntegerAttr) else None,
    )


def retracing_advice(dtype: object) -> str:
    """For an integer that was built in with another value."""
    return f'Trace the function again: with that value, or with md.spec((), "{dtype}") to let it vary.'


def _entries(function: ir.Operation, position: int) -> dict[str, ir.Attribute]:
    if "arg_attrs" not in function.attributes:
        return {}
    return {each.name: each.attr for each in function.attributes["arg_attrs"][position]}
