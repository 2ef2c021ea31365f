"""Text with traced values in it. A placeholder stands for each, until an output takes the text.

Python joins strings without asking anyone, so three things keep a placeholder from passing for a value. Each
must reach an output. It has a NUL, which no file name may have. And it is short in a trace's first call,
but holds samples of the real text in the others, so what depends on its characters makes the calls differ.
"""

import operator
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, NoReturn, get_args

import numpy as np

from meshdsl.errors import Error, Location
from meshdsl.frontends.numpy.arrays import with_static_shape
from meshdsl.frontends.numpy.dispatch import TracedBase, implements
from meshdsl.frontends.numpy.frames import here, is_debugging, user_frames
from meshdsl.frontends.numpy.recording import (
    Origins,
    active,
    current,
    recording_call,
    refuse,
    retrace_with,
    uncatchable,
)
from meshdsl.frontends.python_code import is_library
from meshdsl.graph.actions import Method, OutputOperand, PrintOptions, Template, TextField, TextStep
from meshdsl.tensor.ir import Value

_FIRST_MARK = 0xF0000
"""The planes from here on are for private use."""
_MARK = re.compile("\0([\U000f0000-\U0010ffff])")
_CHOKED = re.compile(r"embedded null|\\x00\\U00(0f|10)")
"""In the message of an exception that a placeholder has caused."""
_SAMPLES = {
    "b": (True, False),
    "f": (-12345.5, 0.0, np.nan, np.inf, 6.789e-5),
    "c": (-1234.5 + 6789j, np.nan),
}
_SPECIFIER = re.compile(
    r"%(?:\((?P<key>[^)]*)\))?(?P<format>[-#0 +]*(?:\*|\d*)(?:\.(?:\*|\d*))?[hlL]?.)", re.S
)
ONLY_FOR_OUTPUT = (
    "the text of a traced value has no characters while tracing, and this needs them. Pass the text on as it "
    "is, pad it with a format such as {t:04d}, and compare the value instead of its text."
)

Operands = dict[tuple[Value, OutputOperand], int]
"""The position of each operand of an output."""


@dataclass(eq=False)
class Placeholder:
    value: Value
    """As it was when it was formatted."""
    operand: OutputOperand
    steps: tuple[TextStep, ...]
    print_options: PrintOptions
    origins: Origins
    location: Location | None
    text: str = ""
    is_used: bool = False

    def field(self, operands: Operands, first: int = 0) -> TextField:
        position = operands.setdefault((self.value, self.operand), first + len(operands))
        return TextField(position, self.steps, self.print_options)


class TracedText(str):
    """One placeholder by itself. Unlike a longer text, it can put off `str`'s methods until the run."""

    placeholder: Placeholder

    def after(self, step: TextStep) -> str:
        if not active():
            return step.apply(str(self))
        if any(not isinstance(each, int | str) or has_placeholder(each) for each in step.arguments):
            refuse(ONLY_FOR_OUTPUT)
        self.placeholder.is_used = True
        return _new_text(replace(self.placeholder, steps=(*self.placeholder.steps, step), is_used=False))

    def __format__(self, specification: str) -> str:
        return self.after(TextStep("format", (specification,)))

    def __repr__(self) -> str:
        return self.after(TextStep("repr"))


def _deferred(name: Method) -> Callable[..., str]:
    return lambda self, *arguments: self.after(TextStep(name, arguments))


def _needs_characters(text: TracedText, *_: Any) -> NoReturn:
    refuse(ONLY_FOR_OUTPUT, text.placeholder.origins)


def _query(name: str) -> Callable[..., Any]:
    """A library may ask, as `os.path.join` does for a leading slash. No number's text has one."""

    def ask(text: TracedText, *arguments: Any) -> Any:
        if (trace := active()) and not trace.call and trace.is_users(sys._getframe(1).f_globals):
            _needs_characters(text)
        return getattr(str, name)(text, *arguments)

    return ask


for _name in ("startswith", "endswith", "__getitem__", *(x for x in vars(str) if x.startswith("is"))):
    setattr(TracedText, _name, _query(_name))
for _name in get_args(Method):
    setattr(TracedText, _name, _deferred(_name))
for _name in ("eq", "ne", "lt", "le", "gt", "ge", "hash", "contains", "int", "float", "complex"):
    setattr(TracedText, f"__{_name}__", _needs_characters)


@implements(format)
def _as_text(thing: Any, step: TextStep) -> str:
    trace = active()
    if not trace or trace.call or is_debugging():
        return _description(thing)
    with recording_call("formatting"):
        array = with_static_shape(thing)
        value, operand = array.value(), OutputOperand(array.dtype.name, array.kind)
        placeholder = Placeholder(
            value, operand, (step,), _own_print_options(), array.origins(), _users_line()
        )
    return _new_text(placeholder)


def _users_line() -> Location | None:
    """A library, such as `pprint`, may be the one that formats."""
    frame = next((each for each in user_frames() if not is_library(each.f_code.co_filename)), None)
    return Location(frame.f_code.co_filename, frame.f_lineno) if frame else here()


def _description(thing: Any) -> str:
    shape = vars(thing).get("shape")
    return "<traced array>" if shape is None else f"<traced {thing.dtype}{list(shape)}>"


def _own_print_options() -> PrintOptions:
    """Those that the function has set. The others are the caller's, at each run."""
    before = current().print_options
    changed: dict[str, Any] = {
        name: each for name, each in np.get_printoptions().items() if each != before[name]
    }
    if not all(isinstance(each, int | float | str | None) for each in changed.values()):
        refuse("a program can't hold a formatter. Give it to np.set_printoptions outside the function.")
    return tuple(changed.items())


def _new_text(placeholder: Placeholder) -> str:
    trace = current()
    with recording_call("formatting"):
        samples = "".join(map(placeholder.field({}).filled, _samples(placeholder)))  # This checks the format.
        mark = chr(_FIRST_MARK + len(trace.placeholders))
    placeholder.text = f"\0{mark}{samples}{mark}" if trace.is_repeating else f"\0{mark}"
    trace.placeholders.append(placeholder)
    text = TracedText(placeholder.text)
    text.placeholder = placeholder
    return text


def _samples(placeholder: Placeholder) -> list[Any]:
    """Between them, their texts have the characters that the value's may have."""
    dtype, shape = np.dtype(placeholder.operand.dtype), (2,) * min(len(placeholder.value.shape), 2)
    is_character = any(str(x).endswith("c") for step in placeholder.steps[:1] for x in step.arguments)
    numbers = _SAMPLES.get(dtype.kind, (0, 123, 45, 67, 89, *[-1] * (dtype.kind == "i" and not is_character)))
    is_cut = any(step.name == "%" and str(step.arguments[0])[-1] in "diu" for step in placeholder.steps[:1])
    finite = (each for each in numbers if np.isfinite(each) or not is_cut)
    return [placeholder.operand.as_given(np.full(shape, each, dtype)) for each in finite]


def has_placeholder(thing: Any) -> bool:
    return isinstance(thing, str) and bool(_MARK.search(thing))


def _pieces(text: str) -> Iterator[str | Placeholder]:
    placeholders, start = current().placeholders, 0
    while found := _MARK.search(text, start):
        number = ord(found[1]) - _FIRST_MARK
        if number >= len(placeholders) or not text.startswith(placeholders[number].text, found.start()):
            refuse(ONLY_FOR_OUTPUT)
        placeholders[number].is_used = True
        yield from (text[start : found.start()], placeholders[number])
        start = found.start() + len(placeholders[number].text)
    yield text[start:]


def template(text: str, operands: Operands, first: int) -> Template:
    """The text as an output holds it. The values that it shows are added to `operands`, from `first` on."""
    pieces = list(filter(None, _pieces(text)))
    if ended := [x for x in pieces if isinstance(x, Placeholder) and x.value.block not in current().blocks]:
        refuse(
            "this text shows a value from a loop's body or a branch that has ended. "
            "Print it there, or pass the value on and format it here.",
            ended[0].origins,
        )
    return tuple(each if isinstance(each, str) else each.field(operands, first) for each in pieces)


def readable(text: str) -> str:
    """With a description in the place of each value: for a message that can't wait for the run."""
    return "".join(
        each if isinstance(each, str) else f"<traced {each.operand.dtype}{list(each.value.shape)}>"
        for each in _pieces(text)
    )


def percent_format(template: str, values: Any) -> str:
    """`template % values`, where the values may be traced."""
    remaining = list(values) if isinstance(values, tuple) else [values]

    def formatted(found: re.Match[str]) -> str:
        specifier, stars = f"%{found['format']}", found["format"].count("*")
        if specifier == "%%":
            return "%"
        if found["key"] is not None:
            remaining[:] = [values[found["key"]]]
        if len(remaining) <= stars:
            raise TypeError("not enough arguments for format string")
        *widths, value = (remaining.pop(0) for _ in range(stars + 1))
        if not isinstance(value, TracedBase | TracedText):
            return specifier % (*widths, value)
        step = TextStep("%", (_with_widths(specifier, widths),))
        return value.after(step) if isinstance(value, TracedText) else _as_text(value, step)

    text = _SPECIFIER.sub(formatted, template)
    if remaining and not isinstance(values, dict):
        raise TypeError("not all arguments converted during string formatting")
    return text


def _with_widths(specifier: str, widths: list[int]) -> str:
    for width in widths:
        specifier = specifier.replace("*", str(operator.index(width)), 1)
    return specifier


@contextmanager
def checking_placeholders() -> Iterator[None]:
    """Around a call of the user's function."""
    placeholders = current().placeholders
    start = len(placeholders)
    try:
        yield
    except Exception as error:
        if placeholders[start:] and not isinstance(error, Error) and _CHOKED.search(str(error)):
            _refuse_use(placeholders[-1])
        error.args = tuple(readable(each) if has_placeholder(each) else each for each in error.args)
        if isinstance(error, Error):
            error.message = readable(error.message)
        raise
    for each in placeholders[start:]:
        if not each.is_used:
            _refuse_use(each)


def _refuse_use(placeholder: Placeholder) -> NoReturn:
    retrace_with(placeholder.origins)
    message = (
        "this makes text of a traced value, which has none while tracing, and doesn't output it as it is. "
        "Make such text only where you pass it to print, logging, or np.save and its kin."
    )
    raise uncatchable(Error(message, placeholder.location))
