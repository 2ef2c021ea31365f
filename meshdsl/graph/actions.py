"""What a program does with the values that it outputs. It is plain data, so that a saved plan can hold it."""

import json
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import asdict, dataclass
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from meshdsl.errors import Error, Location

Conversion = Literal["str", "repr", "format", "%"]
Method = Literal[
    "zfill", "rjust", "ljust", "center", "strip", "lstrip", "rstrip", "replace", "upper", "lower"
]
Destination = Literal["stdout", "stderr", "log", "warning", "save", "savez", "savez_compressed", "savetxt"]
PrintOptions = tuple[tuple[str, bool | int | float | str | None], ...]

_CONVERSIONS: dict[str, Callable[..., str]] = {
    "str": str,
    "repr": repr,
    "format": format,
    "%": lambda value, specifier: specifier % (value,),
}


class TextStep(NamedTuple):
    """Turns a value into text, or text into other text."""

    name: Conversion | Method
    arguments: tuple[str | int, ...] = ()

    def apply(self, value: Any) -> str:
        return (_CONVERSIONS.get(self.name) or getattr(str, self.name))(value, *self.arguments)


@dataclass(frozen=True)
class TextField:
    """The place of a value in a text."""

    operand: int
    steps: tuple[TextStep, ...]
    print_options: PrintOptions = ()
    """Those of NumPy's that the program sets itself."""

    def filled(self, value: Any) -> str:
        options: dict[str, Any] = dict(self.print_options)
        with np.printoptions(**options) if options else nullcontext():  # It would reset a formatter.
            for step in self.steps:
                value = step.apply(value)
        return str(value)


Template = tuple[str | TextField, ...]


def filled(template: Template, values: Sequence[Any]) -> str:
    return "".join(each if isinstance(each, str) else each.filled(values[each.operand]) for each in template)


class OutputOperand(NamedTuple):
    dtype: str
    """With its sign, which the IR's types lack."""
    kind: Literal["array", "scalar", "python"]

    def as_given(self, array: Any) -> Any:
        """The array as the type of object that the user's function would have had."""
        return array if self.kind == "array" else array[()] if self.kind == "scalar" else array.item()


@dataclass(frozen=True)
class OutputAction:
    destination: Destination
    """A stream, a logger, `warnings`, or the function of NumPy that writes a file."""
    text: Template
    """What is printed, or the file's name."""
    operands: tuple[OutputOperand, ...]
    arrays: tuple[str, ...] = ()
    """A name for each of the first operands, which go into the file."""
    options: tuple[tuple[str, Template], ...] = ()
    """The keywords of `np.savetxt`, the logger and the level, or the category."""

    @property
    def writes_file(self) -> bool:
        return self.destination.startswith("save")

    @property
    def outline(self) -> str:
        return "".join(each if isinstance(each, str) else "{}" for each in self.text)

    def __str__(self) -> str:
        return f"{self.destination} {json.dumps(self.outline)}"

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str, types: Sequence[np.dtype[Any]], location: Location) -> Self:
        """`types` are those of the tensors that it is given."""
        import msgspec  # Ranks read no JSON, and start sooner without it.

        try:
            action = msgspec.convert(json.loads(text), cls)
            action._check(types)
        except (ValueError, TypeError, RecursionError, msgspec.ValidationError) as error:
            raise Error(f"this output is damaged: {error}. Trace the function again.", location) from None
        return action

    def _check(self, types: Sequence[np.dtype[Any]]) -> None:
        names = [(each.name, f"u{each.name}") for each in types]
        if len(names) != len(self.operands) or len(self.arrays) > len(names):
            raise ValueError("it has the wrong number of operands")
        if any(each.dtype not in allowed for each, allowed in zip(self.operands, names, strict=True)):
            raise ValueError("its operands have other types")
        for template in (self.text, *dict(self.options).values()):
            if any(isinstance(x, TextField) and x.operand not in range(len(names)) for x in template):
                raise ValueError("its text shows an operand that it lacks")
        for each in self.operands:
            np.dtype(each.dtype)
