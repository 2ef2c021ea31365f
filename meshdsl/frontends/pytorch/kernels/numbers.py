"""Elements of tensors, with PyTorch's arithmetic and conversions."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from meshdsl.frontends.stablehlo.numbers import bits, call, compare_floats, converted, kind, negated, number
from meshdsl.scalar.expressions import Scalar, compare, select
from meshdsl.support.element_types import DTYPES

NARROW_FLOATS = ("f16", "bf16")

_ARITHMETIC = {
    "add": {"f": "addf", "i": "addi", "u": "addi", "b": "ori"},
    "sub": {"f": "subf", "i": "subi", "u": "subi"},
    "mul": {"f": "mulf", "i": "muli", "u": "muli", "b": "andi"},
    "div": {"f": "divf", "i": "divsi", "u": "divui"},
    "rem": {"f": "remf", "i": "remsi", "u": "remui"},
    "max": {"f": "maximumf", "i": "maxsi", "u": "maxui", "b": "ori"},
    "min": {"f": "minimumf", "i": "minsi", "u": "minui", "b": "andi"},
}


def element_of(dtype: torch.dtype) -> str:
    """The MLIR name, in which unsigned integers say so."""
    name = str(dtype).removeprefix("torch.")
    return next(each for each in DTYPES if DTYPES[each].name == name)


def widened(element: str) -> str:
    """The type that PyTorch computes in."""
    return "f32" if element in NARROW_FLOATS else element


@dataclass(frozen=True)
class Number:
    """A Python number on the other side of an operator takes this one's type."""

    scalar: Scalar
    element: str
    known: Any = None
    """The Python number, if it is one."""

    @classmethod
    def of(cls, value: Any, element: str) -> "Number":
        return cls(number(bool(value) if element == "i1" else value, element), element, value)

    @property
    def is_float(self) -> bool:
        return kind(self.element) == "f"

    def like(self, value: "Number | float") -> "Number":
        return value if isinstance(value, Number) else Number.of(value, self.element)

    def call(self, name: str, *others: "Number | float") -> "Number":
        return Number(call(name, self.scalar, *(self.like(each).scalar for each in others)), self.element)

    def combine(self, name: str, other: "Number | float") -> "Number":
        """Integers divide towards zero, and the extrema of floats keep NaN."""
        if kind(self.element) == "c":
            return self.call(f"complex.{name}", other)
        return self.call(f"arith.{_ARITHMETIC[name][kind(self.element)]}", other)

    def compare(self, relation: str, other: "Number | float") -> "Number":
        a, b = self.scalar, self.like(other).scalar
        if self.is_float:
            return Number(compare_floats("une" if relation == "ne" else f"o{relation}", a, b), "i1")
        sign = "" if relation in ("eq", "ne") else "s" if kind(self.element) == "i" else "u"
        return Number(compare(sign + relation, a, b), "i1")

    def is_nan(self) -> "Number":
        return self.compare("ne", self) if self.is_float else Number.of(False, "i1")

    def to(self, element: str) -> "Number":
        if element == self.element:
            return self
        if self.is_float and kind(element) in "iu":
            return self._truncated("i32" if bits(element) < 32 or element == "i32" else "i64").to(element)
        if "f32" not in (self.element, element) and (
            self.element in NARROW_FLOATS or element in NARROW_FLOATS
        ):
            return self.to("f32").to(element)
        return Number(converted(self.scalar, self.element, element), element)

    def _truncated(self, element: str) -> "Number":
        """What doesn't fit gives the least integer, as PyTorch does on x86."""
        wide, least = self.to(widened(self.element)), int(np.iinfo(DTYPES[element]).min)
        return where(
            abs(wide) < -least, Number(call("arith.fptosi", wide.scalar, type=element), element), least
        )

    def __add__(self, other: "Number | float") -> "Number":
        return self.combine("add", other)

    def __sub__(self, other: "Number | float") -> "Number":
        return self.combine("sub", other)

    def __mul__(self, other: "Number | float") -> "Number":
        return self.combine("mul", other)

    def __truediv__(self, other: "Number | float") -> "Number":
        return self.combine("div", other)

    def __rtruediv__(self, other: float) -> "Number":
        return self.like(other) / self

    def __neg__(self) -> "Number":
        return self.call("arith.negf") if self.is_float else self.like(0) - self

    def __abs__(self) -> "Number":
        if kind(self.element) in "ub":
            return self
        return self.call("math.absf") if self.is_float else self.combine("max", -self)

    def __lt__(self, other: "Number | float") -> "Number":
        return self.compare("lt", other)

    def __gt__(self, other: "Number | float") -> "Number":
        return self.compare("gt", other)

    def __and__(self, other: "Number | float") -> "Number":
        return self.call("arith.andi", other)

    def __or__(self, other: "Number | float") -> "Number":
        return self.call("arith.ori", other)

    def __xor__(self, other: "Number | float") -> "Number":
        return self.call("arith.xori", other)

    def __invert__(self) -> "Number":
        return Number(negated(self.scalar), "i1") if self.element == "i1" else self ^ -1


def where(condition: Number, chosen: Number | float, otherwise: Number | float) -> Number:
    """At least one of the two must be a `Number`."""
    model = next(each for each in (chosen, otherwise) if isinstance(each, Number))
    scalar = select(condition.scalar, model.like(chosen).scalar, model.like(otherwise).scalar)
    return Number(scalar, model.element)


def from_index(index: Scalar) -> Number:
    return Number(call("arith.index_cast", index, type="i64"), "i64")


def neutral(combiner: str, element: str) -> Number:
    """The identity of "add", "mul", "max" or "min"."""
    if combiner in ("add", "mul"):
        return Number.of(int(combiner == "mul"), element)
    if kind(element) == "f":
        return Number.of(-math.inf if combiner == "max" else math.inf, element)
    if element == "i1":
        return Number.of(combiner == "min", element)
    limits = np.iinfo(DTYPES[element])
    return Number.of(limits.min if combiner == "max" else limits.max, element)
