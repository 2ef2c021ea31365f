"""Print scalar expressions in infix form, with a name for each shared subexpression."""

import json
import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from itertools import count

import numpy as np

from meshdsl.scalar.evaluation import FLOAT_PREDICATES, INTEGER_PREDICATES
from meshdsl.scalar.expressions import READ, Apply, Scalar, Symbol, Variable, post_order
from meshdsl.support.element_types import DTYPES

_SELECT, _COMPARISON, _BITWISE, _SUM, _PRODUCT, _ATOM = range(6)
"""Precedences, from the loosest."""
_INFIX = {
    **dict.fromkeys(("arith.addi", "arith.addf", "complex.add"), ("+", _SUM)),
    **dict.fromkeys(("arith.subi", "arith.subf", "complex.sub"), ("-", _SUM)),
    **dict.fromkeys(("arith.muli", "arith.mulf", "complex.mul"), ("*", _PRODUCT)),
    **dict.fromkeys(("arith.divf", "complex.div"), ("/", _PRODUCT)),
    "arith.floordivsi": ("//", _PRODUCT),
    "arith.andi": ("&", _BITWISE),
    "arith.ori": ("|", _BITWISE),
    "arith.xori": ("^", _BITWISE),
}
_RELATIONS = {"eq": "==", "ne": "!=", "slt": "<", "sle": "<=", "sgt": ">", "sge": ">=",
              "oeq": "==", "une": "!=", "olt": "<", "ole": "<=", "ogt": ">", "oge": ">="}  # fmt: skip
_MAX_INLINE = 72
"""A subexpression with more characters gets a name, even if it is used once."""


class Names:
    """Gives each object a name that no other has, as close to its hint as can be."""

    def __init__(self, temporary: str = "") -> None:
        self._temporary = temporary
        self._given: dict[Hashable, str] = {}
        self._taken: set[str] = set()
        self._next: Counter[str] = Counter()

    def __call__(self, owner: Hashable, hint: str = "") -> str:
        """`%hint`, then `%hint_1` and so on. Without a hint, `%0`, `%1` and so on, after `temporary`."""
        if owner not in self._given:
            for number in count(self._next[hint]):
                name = (f"{hint}_{number}" if number else hint) if hint else f"{self._temporary}{number}"
                if name not in self._taken:
                    break
            self._next[hint] = number + 1
            self._taken.add(name)
            self._given[owner] = "%" + show_name(name)
        return self._given[owner]


def show_name(name: str) -> str:
    """In quotes, unless it is a plain word."""
    return name if re.fullmatch(r"[\w$.#]+", name) else json.dumps(name, ensure_ascii=False)


def print_scalars(
    roots: Iterable[Scalar], names: Names, leaf: Callable[[Scalar], str] | None = None
) -> tuple[list[str], list[str]]:
    """The lines `%n = ...` that define shared or long subexpressions, and then the text of each root.

    Symbols print by `names`, and variables by their own names. `leaf` prints any other leaf, such as a load.
    """
    roots = list(roots)
    order = list(post_order(roots))
    uses = Counter([*roots, *(x for each in order if isinstance(each, Apply) for x in each.operands)])
    lines: list[str] = []
    printed: dict[Scalar, tuple[str, int]] = {}
    for each in order:
        if isinstance(each, Apply):
            text, _ = printed[each] = _applied(each, [printed[operand] for operand in each.operands])
            is_trivial = each.name == READ or (each.type == "index" and len(text) < _MAX_INLINE // 4)
            if each.operands and not is_trivial and (uses[each] > 1 or len(text) > _MAX_INLINE):
                printed[each] = names(object()), _ATOM
                lines.append(f"{printed[each][0]} = {text}")
        elif isinstance(each, Variable):
            printed[each] = show_name(each.name), _ATOM
        elif isinstance(each, Symbol):
            printed[each] = names(each, each.name), _ATOM
        else:
            printed[each] = leaf(each) if leaf else names(each), _ATOM
    return lines, [printed[root][0] for root in roots]


def show_scalar(
    scalar: Scalar, names: Names | None = None, leaf: Callable[[Scalar], str] | None = None
) -> str:
    """On one line, such as `%0 * %0 where %0 = %x + 1.0`."""
    lines, (text,) = print_scalars([scalar], names or Names(), leaf)
    return f"{text} where {'; '.join(lines)}" if lines else text


def _applied(op: Apply, operands: list[tuple[str, int]]) -> tuple[str, int]:
    """The op's text and precedence, from those of its operands."""

    def operand(at: int, least: int) -> str:
        text, precedence = operands[at]
        return text if precedence >= least else f"({text})"

    name, attributes = op.name.partition(".")[2], dict(op.attributes)
    if op.name == "arith.constant":
        text = attributes["value"].partition(" : ")[0]
        if text.startswith("0x") and op.type in DTYPES:
            dtype = DTYPES[op.type]
            return str(np.array(int(text, 16), f"u{dtype.itemsize}").view(dtype)[()]), _ATOM
        return repr(float(text)) if re.fullmatch(r"-?\d\.\d+e[+-]\d+", text) else text, _ATOM
    if op.name == READ:
        return f"{operands[0][0]}[{', '.join(text for text, _ in operands[1:])}]", _ATOM
    if op.name == "arith.select":
        return "{} ? {} : {}".format(*(operand(at, _COMPARISON) for at in range(3))), _SELECT
    if op.name in ("arith.cmpi", "arith.cmpf"):
        predicate = (INTEGER_PREDICATES if name == "cmpi" else FLOAT_PREDICATES)[op.predicate]
        return f"{operand(0, _SUM)} {_RELATIONS.get(predicate, predicate)} {operand(1, _SUM)}", _COMPARISON
    if op.name in _INFIX:
        sign, precedence = _INFIX[op.name]
        return f"{operand(0, max(precedence, _SUM))} {sign} {operand(1, precedence + 1)}", precedence
    name = name if op.name.startswith(("arith.", "math.")) else op.name
    if not op.operands or op.type != op.operands[0].type:
        name += f"<{op.type}>"
    arguments = [*(text for text, _ in operands), *(f"{key} = {value}" for key, value in op.attributes)]
    return f"{name}({', '.join(arguments)})" + (f"#{op.position}" if len(op.types) > 1 else ""), _ATOM
