"""`Number`: a scalar expression with its type and its framework's policy, so that ops read as formulas."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from meshdsl.scalar.expressions import Scalar, select
from meshdsl.tensor.dtypes import BOOL, DType, bits, element_type, kind, real_type, widened
from meshdsl.tensor.ops import scalars
from meshdsl.tensor.ops.casts import converted
from meshdsl.tensor.ops.policy import Policy


@dataclass(frozen=True)
class Number:
    """An operator is one native op. A Python number on its other side takes this one's type."""

    scalar: Scalar
    dtype: DType
    policy: Policy

    @classmethod
    def of(cls, value: Any, dtype: DType, policy: Policy) -> "Number":
        return cls(scalars.literal(value, dtype), dtype, policy)

    @property
    def kind(self) -> str:
        return kind(self.dtype)

    @property
    def known(self) -> Any:
        """Its Python number if it is a literal without an imaginary part, and otherwise None."""
        if self.kind == "c":
            return self.real.known if self.imag.known == 0 else None
        return scalars.literal_value(self.scalar, self.dtype)

    @property
    def real(self) -> "Number":
        if self.kind != "c":
            return self
        return Number(scalars.parts(self.scalar)[0], real_type(self.dtype), self.policy)

    @property
    def imag(self) -> "Number":
        if self.kind != "c":
            return self.like(0)
        return Number(scalars.parts(self.scalar)[1], real_type(self.dtype), self.policy)

    def like(self, value: "Number | complex") -> "Number":
        return value if isinstance(value, Number) else Number.of(value, self.dtype, self.policy)

    def to(self, dtype: DType) -> "Number":
        return Number(converted(self.scalar, self.dtype, dtype, self.policy), dtype, self.policy)

    def widened(self) -> "Number":
        """In the type that its framework computes in."""
        return self.to(widened(self.dtype)) if self.policy.widens_narrow_floats else self

    def view(self, letter: str) -> "Number":
        """Its bits as a signed (`i`) or an unsigned (`u`) integer."""
        dtype = np.dtype(f"{letter}{bits(self.dtype) // 8}")
        return Number(scalars.bitcast(self.scalar, dtype), dtype, self.policy)

    def checked(self, condition: "Number", message: str) -> "Number":
        return Number(scalars.checked(self.scalar, condition.scalar, message), self.dtype, self.policy)

    def call(self, op: str, *others: "Number | complex") -> "Number":
        """Applies an MLIR op, such as `arith.shli`, whose operands and result have one type."""
        operands = [self.like(each).scalar for each in others]
        return Number(scalars.call(op, self.scalar, *operands), self.dtype, self.policy)

    def native(self, name: str, *others: "Number | complex") -> "Number":
        """Applies one of `scalars.NATIVE_OPS`, such as `sqrt` or `maximum`."""
        operands = [self.like(each).scalar for each in others]
        return Number(scalars.arithmetic(name, self.dtype, self.scalar, *operands), self.dtype, self.policy)

    def compare(self, relation: str, other: "Number | complex") -> "Number":
        """`eq`, `ne`, `lt`, `le`, `gt` or `ge`. Complex numbers go by their real parts first."""
        other = self.like(other)
        if self.kind == "c":
            by_real, by_imag = (
                self.real.compare(relation, other.real),
                self.imag.compare(relation, other.imag),
            )
            return where(self.real.eq(other.real), by_imag, by_real)
        return Number(scalars.compare_as(relation, self.dtype, self.scalar, other.scalar), BOOL, self.policy)

    def eq(self, other: "Number | complex") -> "Number":
        return self.compare("eq", other)

    def ne(self, other: "Number | complex") -> "Number":
        return self.compare("ne", other)

    def is_nan(self) -> "Number":
        return self.ne(self) if self.kind in "fc" else Number.of(False, BOOL, self.policy)

    def is_infinite(self) -> "Number":
        if self.kind == "c":
            return self.real.is_infinite() | self.imag.is_infinite()
        return abs(self).eq(np.inf) if self.kind == "f" else Number.of(False, BOOL, self.policy)

    def __add__(self, other: "Number | complex") -> "Number":
        return self.native("add", other)

    def __sub__(self, other: "Number | complex") -> "Number":
        return self.native("subtract", other)

    def __rsub__(self, other: complex) -> "Number":
        return self.like(other) - self

    def __mul__(self, other: "Number | complex") -> "Number":
        return self.native("multiply", other)

    def __truediv__(self, other: "Number | complex") -> "Number":
        return self.native("divide", other)

    def __rtruediv__(self, other: complex) -> "Number":
        return self.like(other) / self

    def __neg__(self) -> "Number":
        return self.native("negative") if self.kind in "fc" else 0 - self

    def __abs__(self) -> "Number":
        if self.kind == "c":
            part = real_type(self.dtype)
            return Number(
                scalars.call("complex.abs", self.scalar, type=element_type(part)), part, self.policy
            )
        return self if self.kind in "ub" else self.native("absolute")

    def __lt__(self, other: "Number | float") -> "Number":
        return self.compare("lt", other)

    def __le__(self, other: "Number | float") -> "Number":
        return self.compare("le", other)

    def __gt__(self, other: "Number | float") -> "Number":
        return self.compare("gt", other)

    def __ge__(self, other: "Number | float") -> "Number":
        return self.compare("ge", other)

    def __and__(self, other: "Number | int") -> "Number":
        return self.native("bitwise_and", other)

    def __or__(self, other: "Number | int") -> "Number":
        return self.native("bitwise_or", other)

    def __xor__(self, other: "Number | int") -> "Number":
        return self.native("bitwise_xor", other)

    def __invert__(self) -> "Number":
        return self ^ -1


ScalarFormula = Callable[..., Number]
"""An elementwise op: it takes an element of each operand."""


def where(condition: Number, chosen: Number | complex, otherwise: Number | complex) -> Number:
    """At least one of the two choices must be a `Number`."""
    model = next(each for each in (chosen, otherwise) if isinstance(each, Number))
    scalar = select(condition.scalar, model.like(chosen).scalar, model.like(otherwise).scalar)
    return Number(scalar, model.dtype, model.policy)


def complex_number(real: Number, imag: Number) -> Number:
    dtype = np.dtype(f"c{2 * real.dtype.itemsize}")
    scalar = scalars.call("complex.create", real.scalar, imag.scalar, type=element_type(dtype))
    return Number(scalar, dtype, real.policy)


def unchanged(x: Number) -> Number:
    return x
