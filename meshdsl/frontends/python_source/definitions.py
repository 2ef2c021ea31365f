"""Find a function's definition in its file or notebook cell, and make sure that it is the one that runs."""

import __future__

import ast
import copy
import dis
import linecache
import sys
import warnings
from collections.abc import Container, Iterator
from functools import lru_cache
from types import CodeType
from typing import Any, NamedTuple

from meshdsl.frontends.python_code import codes_in

_FUTURE_FLAGS = __future__.annotations.compiler_flag
_JUMPS = frozenset(dis.hasjrel + dis.hasjabs)


class Definition(NamedTuple):
    node: ast.FunctionDef | ast.Lambda
    class_name: str | None
    """Of the nearest class around it, with which private names are mangled."""


def compiled(tree: ast.Module, like: CodeType) -> CodeType:
    flags = like.co_flags & _FUTURE_FLAGS | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    with warnings.catch_warnings(action="ignore"):  # Python has given them when it compiled the original.
        code: CodeType = compile(tree, like.co_filename, "exec", flags, dont_inherit=True)
    return code


def definition_of(code: CodeType, scope: dict[str, Any]) -> Definition | None:
    """A tree of its own. None if there is no source, or if the file has been edited since it was loaded."""
    linecache.checkcache(code.co_filename)
    text = "".join(linecache.getlines(code.co_filename, scope)) or _command(code)
    texts = [text] if text else _timed_cells(code, scope)
    return next(filter(None, (_definition_in(each, code) for each in texts)), None)


def _definition_in(text: str, code: CodeType) -> Definition | None:
    try:
        tree = _parsed(text)
    except (SyntaxError, ValueError):
        return None
    for found in _definitions(tree, None):
        if _starts_as(found.node, code):
            # pytest compiles `assert` in its own way.
            asserts = {
                line
                for each in ast.walk(found.node)
                if isinstance(each, ast.Assert)
                for line in range(each.lineno, (each.end_lineno or 0) + 1)
            }
            twins = (x for x in _codes(text, code) if x.co_firstlineno == code.co_firstlineno)
            if _lies_in(code, found.node) and _outline(code, asserts) in (
                _outline(x, asserts) for x in twins
            ):
                return found._replace(node=copy.deepcopy(found.node))
    return None


def _command(code: CodeType) -> str:
    """The text of `python -c`."""
    is_command = code.co_filename == "<string>" and sys.argv[:1] == ["-c"]
    return sys.orig_argv[-len(sys.argv)] if is_command else ""


def _timed_cells(code: CodeType, scope: dict[str, Any]) -> Iterator[str]:
    """IPython keeps the text of a cell under `%%time` only in its history, as the argument of a call."""
    if code.co_filename == "<timed exec>" and "get_ipython" in scope:
        for cell in reversed(scope.get("_ih", ())):
            if cell.startswith("get_ipython().run_cell_magic('time',"):
                *_, text = ast.literal_eval(cell.removeprefix("get_ipython().run_cell_magic"))
                yield scope["get_ipython"]().transform_cell(text)


@lru_cache(maxsize=16)
def _parsed(text: str) -> ast.Module:
    with warnings.catch_warnings(action="ignore"):
        return ast.parse(text)


@lru_cache(maxsize=16)
def _compiled_file(text: str, empty: CodeType) -> list[CodeType]:
    return list(codes_in(compiled(_parsed(text), empty)))


def _codes(text: str, like: CodeType) -> list[CodeType]:
    try:
        return _compiled_file(text, compiled(ast.Module([], []), like))
    except SyntaxError:
        return []


def _definitions(node: ast.AST, class_name: str | None) -> Iterator[Definition]:
    """Inner ones first, since a lambda's code also lies in any lambda around it."""
    for child in ast.iter_child_nodes(node):
        yield from _definitions(child, node.name if isinstance(node, ast.ClassDef) else class_name)
    if isinstance(node, ast.FunctionDef | ast.Lambda):
        yield Definition(node, class_name)


def _starts_as(node: ast.FunctionDef | ast.Lambda, code: CodeType) -> bool:
    if isinstance(node, ast.Lambda):
        return (node.lineno, "<lambda>") == (code.co_firstlineno, code.co_name)
    return ((node.decorator_list[0] if node.decorator_list else node).lineno, node.name) == (
        code.co_firstlineno,
        code.co_name,
    )


def _lies_in(code: CodeType, node: ast.FunctionDef | ast.Lambda) -> bool:
    """Several lambdas can share a line, so their columns tell them apart."""
    if not isinstance(node, ast.Lambda):
        return True
    body = node.body
    starts = [(line, column) for line, _, column, end in code.co_positions() if line and column and end]
    span = (body.lineno, body.col_offset), (body.end_lineno or 0, body.end_col_offset or 0)
    return bool(starts) and span[0] <= min(starts) and max(starts) < span[1]


def _outline(code: CodeType, skipped_lines: Container[int]) -> list[object]:
    """Its instructions, without what depends on the other statements that were compiled along with it."""
    outline: list[object] = [code.co_argcount, code.co_kwonlyargcount, code.co_freevars]
    for each in dis.get_instructions(code):
        line = each.positions and each.positions.lineno
        if not line or line in skipped_lines or each.opname in ("PUSH_NULL", "EXTENDED_ARG", "NOP"):
            continue
        argument = None if each.opcode in _JUMPS else each.argval
        outline.append(
            (
                each.positions,
                each.opname.replace("LOAD_METHOD", "LOAD_ATTR"),
                _outline(argument, skipped_lines) if isinstance(argument, CodeType) else _constant(argument),
            )
        )
    return outline


def _constant(value: object) -> object:
    """1 and 1.0 are equal, and the order in which a set prints is not fixed."""
    return sorted(map(repr, value)) if isinstance(value, frozenset) else repr(value)
