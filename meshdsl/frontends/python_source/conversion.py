"""Compile the rewritten definition of a function, as a function with the original's globals and cells."""

import ast
from functools import lru_cache
from types import CellType, CodeType, FunctionType
from typing import Any, NamedTuple

from meshdsl.frontends.python_code import codes_in
from meshdsl.frontends.python_source.definitions import compiled, definition_of
from meshdsl.frontends.python_source.expressions import RUNTIME
from meshdsl.frontends.python_source.statements import rewrite
from meshdsl.frontends.python_source.syntax import HIDDEN, at, function

_DEFINITION = f"{HIDDEN}definition"


def converted(original: FunctionType, runtime: object) -> FunctionType | None:
    """None if its source can't be read. `runtime` has the functions that rewritten code calls."""
    if RUNTIME in original.__code__.co_freevars:
        return original
    if (code := _converted_code(_Source(original.__code__, original.__globals__))) is None:
        return None
    cells = dict(zip(original.__code__.co_freevars, original.__closure__ or (), strict=True))
    closure = tuple(
        CellType(runtime) if name == RUNTIME else cells.get(name, CellType()) for name in code.co_freevars
    )
    new = FunctionType(code, original.__globals__, original.__name__, original.__defaults__, closure)
    new.__kwdefaults__ = original.__kwdefaults__
    return new


class _Source(NamedTuple):
    """Compares by the identity of its code. Equal code objects may come from different files."""

    code: CodeType
    scope: dict[str, Any]

    def __hash__(self) -> int:
        return id(self.code)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Source) and other.code is self.code


@lru_cache(maxsize=1024)
def _converted_code(source: _Source) -> CodeType | None:
    code = source.code
    if (found := definition_of(*source)) is None:
        return None
    node, class_name = found
    rewrite(node)
    # The function keeps the values that it has for all that its header computes.
    node.args.defaults, node.args.kw_defaults = [], [None] * len(node.args.kwonlyargs)
    if isinstance(node, ast.FunctionDef):
        node.name, node.decorator_list = _DEFINITION, []
    statement = node if isinstance(node, ast.FunctionDef) else ast.Expr(node)
    outer: ast.stmt = function("<cells>", [RUNTIME, *code.co_freevars], [statement])
    if class_name:
        (holder,) = ast.parse("class _: pass").body
        assert isinstance(holder, ast.ClassDef)
        holder.name, holder.body, outer = class_name, [outer], holder
    codes = codes_in(compiled(ast.Module([at(node, outer)], []), code))
    new = next(each for each in codes if each.co_name in (_DEFINITION, "<lambda>"))
    return new.replace(co_name=code.co_name, co_qualname=code.co_qualname)
