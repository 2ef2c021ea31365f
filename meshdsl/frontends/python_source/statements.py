"""Rewrite each branch and loop as nested functions, which a call of the runtime gets."""

import ast
from collections.abc import Sequence

from meshdsl.frontends.python_source.expressions import ExpressionRewriter, runtime_call
from meshdsl.frontends.python_source.jumps import GuardedFor, can_lower_jumps, lower_jumps
from meshdsl.frontends.python_source.liveness import live_names
from meshdsl.frontends.python_source.syntax import (
    HIDDEN,
    at,
    bound_names,
    declared_names,
    function,
    has,
    in_scope,
    load,
    read_names,
    statements_of,
)

_ITEM = f"{HIDDEN}item"
_READ_FRAMES = frozenset(["locals", "vars", "eval", "exec", "dir"])


def rewrite(node: ast.FunctionDef | ast.Lambda) -> None:
    """In place, with the functions inside it. A generator keeps its statements, which hold its `yield`s."""
    body = statements_of(node)
    calls = (
        each for each in in_scope(body) if isinstance(each, ast.Call) and isinstance(each.func, ast.Name)
    )
    if any(_looks_at_frame(each) for each in calls):
        return
    receiver = next((each.arg for each in node.args.posonlyargs + node.args.args), None)
    expressions = ExpressionRewriter(receiver, rewrite)
    if isinstance(node, ast.Lambda):
        node.body = expressions.visit(node.body)
    elif has(body, ast.Yield, ast.YieldFrom) or not can_lower_jumps(node.body):
        node.body = list(map(expressions.visit, node.body))
    else:
        docstring = node.body[: ast.get_docstring(node) is not None]
        node.body = docstring + _StatementRewriter(node.body, expressions).function_body()


def _looks_at_frame(call: ast.Call) -> bool:
    names = read_names(call.func) & _READ_FRAMES
    return bool(names) and not (call.args and names <= {"vars", "dir"})


def _names(names: Sequence[str] | set[str]) -> ast.expr:
    return ast.Tuple(
        [ast.Constant(each) for each in (sorted(names) if isinstance(names, set) else names)], ast.Load()
    )


class _StatementRewriter:
    def __init__(self, body: list[ast.stmt], expressions: ExpressionRewriter) -> None:
        self._expressions = expressions
        self._globals, self._nonlocals = declared_names(body, ast.Global), declared_names(body, ast.Nonlocal)
        self._locals = bound_names(body) - self._globals - self._nonlocals
        self._body = lower_jumps(body)
        self._live = live_names(self._body)

    def function_body(self) -> list[ast.stmt]:
        bound = bound_names(self._body) | self._locals
        return self._scope(self._body[0], bound, frozenset()) + self._block(self._body)

    def _scope(self, source: ast.AST, bound: set[str], live: frozenset[str]) -> list[ast.stmt]:
        """The declarations of a function that binds these names. Those that are dead outside are its own."""
        shared = sorted(bound & live - self._globals | self._nonlocals)
        own = sorted(bound - live - self._globals - self._nonlocals)
        declarations: list[ast.stmt] = [
            *([ast.Global(sorted(self._globals))] if self._globals else []),
            *([ast.Nonlocal(shared)] if shared else []),
            *(ast.AnnAssign(ast.Name(name, ast.Store()), ast.Constant(None), None, 1) for name in own),
        ]
        return [at(source, each) for each in declarations]

    def _block(self, body: list[ast.stmt]) -> list[ast.stmt]:
        statements: list[ast.stmt] = []
        outer = self._expressions.outlined
        for each in body:
            outlined = self._expressions.outlined = []
            rewritten = self._statement(each)
            statements += [*outlined, *rewritten]
        self._expressions.outlined = outer
        return statements

    def _statement(self, node: ast.stmt) -> list[ast.stmt]:
        match node:
            case ast.If():
                return self._if(node)
            case GuardedFor() | ast.While():
                return self._loop(node)
            case ast.Global() | ast.Nonlocal() | ast.AnnAssign(value=None):
                return [at(node, ast.Pass())]
            case ast.AnnAssign(target, _, ast.expr() as value):  # A nonlocal name can have no annotation.
                node = ast.copy_location(ast.Assign([target], value), node)
        self._parts(node)
        if isinstance(node, ast.Match) and has((each.pattern for each in node.cases), ast.MatchSingleton):
            node.subject = runtime_call("with_plain_flags", node, node.subject)
        if isinstance(node, ast.Try) and node.handlers:
            caught = sorted(name for each in node.handlers if each.type for name in read_names(each.type))
            handling = runtime_call("handling", node, *map(ast.Constant, caught))
            node.body = [at(node, ast.With([ast.withitem(handling, None)], node.body))]
        return [node]

    def _parts(self, node: ast.AST) -> None:
        """Rewrites the blocks and the expressions of a statement that stays what it is."""
        if not isinstance(node, ast.With | ast.Try | ast.Match | ast.ExceptHandler | ast.match_case):
            self._expressions.visit(node)
            return
        for name, value in ast.iter_fields(node):
            if name in ("body", "orelse", "finalbody"):
                setattr(node, name, self._block(value))
            elif name in ("items", "handlers", "cases"):
                for each in value:
                    self._parts(each)
            elif isinstance(value, ast.expr):
                setattr(node, name, self._expressions.visit(value))

    def _closure(
        self, name: str, source: ast.stmt, body: list[ast.stmt], live: frozenset[str], *given: str
    ) -> ast.FunctionDef:
        declarations = self._scope(source, bound_names(body), live)
        return at(source, function(f"<{name}>", given, declarations + self._block(body)))

    def _call(self, name: str, node: ast.stmt, *args: ast.expr | ast.FunctionDef) -> list[ast.stmt]:
        """Defines the functions among the arguments, and calls the runtime."""
        passed = (load(each.name) if isinstance(each, ast.FunctionDef) else each for each in args)
        call = at(node, ast.Expr(runtime_call(name, node, *passed)))
        return [*(each for each in args if isinstance(each, ast.FunctionDef)), call]

    def _dead(self, bound: set[str], live: frozenset[str]) -> set[str]:
        return bound - live - self._globals - self._nonlocals

    def _if(self, node: ast.If) -> list[ast.stmt]:
        live = self._live[node]
        dead = self._dead(bound_names(node.body + node.orelse), live.leaving)
        taken, otherwise = (
            self._closure(name, node, body, live.entering | live.leaving)
            for name, body in (("if", node.body), ("else", node.orelse))
        )
        return self._call("if_", node, self._expressions.test(node.test), taken, otherwise, _names(dead))

    def _loop(self, node: GuardedFor | ast.While) -> list[ast.stmt]:
        live, test = self._live[node], node.guard if isinstance(node, GuardedFor) else node.test
        binding = [at(node, ast.Assign([node.target], load(_ITEM)))] if isinstance(node, GuardedFor) else []
        bound, shared = bound_names([*binding, *node.body]), live.testing
        outputs = self._dead(bound | bound_names([test] if test else []), live.entering)
        roles = _names(outputs & live.leaving), _names(outputs - live.leaving)
        body = self._closure("loop", node, [*binding, *node.body], shared, *[_ITEM] * len(binding))
        tester: ast.expr | ast.FunctionDef = ast.Constant(None)
        if test:
            declarations = self._scope(node, bound_names([test]), shared)
            tester = at(
                node, function("<test>", [], [*declarations, ast.Return(self._expressions.test(test))])
            )
        if isinstance(node, ast.While):
            return self._call("while_", node, body, tester, *roles)
        indices = [each.id for each in in_scope([node.target]) if isinstance(each, ast.Name)]
        return self._call(
            "for_", node, self._expressions.iterable(node.iter), body, tester, *roles, _names(indices)
        )
