"""Replace `break`, `continue`, `return` and `assert` by flags and branches, so that a block has one exit."""

import ast
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

from meshdsl.frontends.python_source.syntax import HIDDEN, RESULT, assign, at, has, in_scope, load

_RETURNED = f"{HIDDEN}returned"


class GuardedFor(ast.For):
    """A loop that also ends, before it takes the next item, once its `guard` is false."""

    _fields = (*ast.For._fields, "guard")
    guard: ast.expr | None


class _Lowered(NamedTuple):
    statements: list[ast.stmt]
    flags: frozenset[str] = frozenset()
    """Those that it may set, to skip what follows it."""
    always_leaves: bool = False


@dataclass
class _Loop:
    broken: str
    continued: str
    returns: dict[str, ast.Return] = field(default_factory=dict)
    """Each is made after the loop, if its flag is set. So the loop needn't carry the function's result."""
    protections: int = 0
    """The `try` and `with` statements that are open in its body. A result must be computed inside them."""


def can_lower_jumps(body: list[ast.stmt]) -> bool:
    """No flag can drop an exception, as a jump out of a `finally` does, or be dropped with one."""
    managers = (each.context_expr for each in in_scope(body) if isinstance(each, ast.withitem))
    if any("suppress(" in ast.unparse(each) for each in managers):
        return False
    finals = [x for each in in_scope(body) if isinstance(each, ast.Try) for x in each.finalbody]
    return not has(finals, ast.Return, ast.Break, ast.Continue) and not has(body, ast.TryStar)


def lower_jumps(body: list[ast.stmt]) -> list[ast.stmt]:
    """The body of a function, with no jump inside a branch or a loop. Each `for` becomes a `GuardedFor`."""
    regions = (each for each in in_scope(body) if isinstance(each, ast.If | ast.For | ast.While))
    if not has(regions, ast.Return):
        return _Lowering(keeps_returns=True).block(body).statements
    lowered = _Lowering(keeps_returns=False).block([*body, at(body[-1], ast.Return(None))])
    return [
        at(body[0], assign(_RETURNED, False)),
        *lowered.statements,
        at(body[-1], ast.Return(load(RESULT))),
    ]


def _none_of(flags: frozenset[str]) -> ast.expr:
    tests: list[ast.expr] = [ast.UnaryOp(ast.Not(), load(flag)) for flag in sorted(flags)]
    return ast.BoolOp(ast.And(), tests) if len(tests) > 1 else tests[0]


def _setting(source: ast.stmt, *flags: str) -> _Lowered:
    return _Lowered([at(source, assign(flag, True)) for flag in flags], frozenset(flags[:1]), True)


def _leaves(body: list[ast.stmt]) -> bool:
    """Whether control never reaches the end of the body."""
    return any(
        isinstance(each, ast.Return | ast.Break | ast.Continue | ast.Raise)
        or (isinstance(each, ast.If) and _leaves(each.body) and _leaves(each.orelse))
        for each in body
    )


class _Lowering:
    def __init__(self, keeps_returns: bool) -> None:
        self._keeps_returns, self._numbers = keeps_returns, count()
        self._loops: list[_Loop] = []

    def _flag(self, name: str) -> str:
        return f"{HIDDEN}{name}{next(self._numbers)}"

    def block(self, body: list[ast.stmt]) -> _Lowered:
        done: list[ast.stmt] = []
        rest = list(body)
        while rest:
            first, *rest = rest
            if isinstance(first, ast.If) and has([first], ast.Return, ast.Break, ast.Continue):
                # What follows belongs to the side that gets there, which then needs no flag.
                if _leaves(first.body):
                    first.orelse, rest = first.orelse + rest, []
                elif _leaves(first.orelse):
                    first.body, rest = first.body + rest, []
            if isinstance(first, ast.For | ast.While):
                lowered, after = self._loop(first)
                rest = after + rest
            else:
                lowered = self._statement(first)
            done += lowered.statements
            if lowered.always_leaves:
                return lowered._replace(statements=done)
            if lowered.flags:
                later = self.block(rest)
                if later.statements:
                    done.append(at(first, ast.If(_none_of(lowered.flags), later.statements, [])))
                return _Lowered(done, lowered.flags | later.flags, later.always_leaves)
        return _Lowered(done)

    def _statement(self, node: ast.stmt) -> _Lowered:
        match node:
            case ast.Break():
                return _setting(node, self._loops[-1].broken)
            case ast.Continue():
                return _setting(node, self._loops[-1].continued)
            case ast.Return() if not self._keeps_returns:
                return self._return(node)
            case ast.Assert(test, message):
                error = ast.Call(load("AssertionError"), [message] if message else [], [])
                check = ast.If(ast.UnaryOp(ast.Not(), test), [ast.Raise(error, None)], [])
                return _Lowered([at(node, check if __debug__ else ast.Pass())])
            case ast.If():
                taken, otherwise = self.block(node.body), self.block(node.orelse)
                node.body, node.orelse = taken.statements, otherwise.statements
                return _Lowered([node], taken.flags | otherwise.flags)
            case ast.With() | ast.Try():
                return self._protected(node)
            case ast.Match():
                return _Lowered([node], frozenset().union(*map(self._in_place, node.cases)))
        return _Lowered([node])

    def _in_place(self, node: ast.AST, part: str = "body") -> frozenset[str]:
        lowered = self.block(getattr(node, part))
        setattr(node, part, lowered.statements)
        return lowered.flags

    def _return(self, node: ast.Return) -> _Lowered:
        if self._loops and not self._loops[-1].protections:
            self._loops[-1].returns[flag := self._flag("return")] = node
            return _setting(node, self._loops[-1].broken, flag)
        lowered = _setting(node, _RETURNED)
        lowered.statements.insert(0, at(node, assign(RESULT, node.value or ast.Constant(None))))
        return lowered

    def _protected(self, node: ast.With | ast.Try) -> _Lowered:
        for loop in self._loops:
            loop.protections += 1
        flags = leaving = self._in_place(node)
        if isinstance(node, ast.Try):
            flags = flags.union(*map(self._in_place, node.handlers), self._in_place(node, "orelse"))
            self._in_place(node, "finalbody")
            if leaving and node.orelse:
                node.orelse = [at(node, ast.If(_none_of(leaving), node.orelse, []))]
            for handler in node.handlers:  # The exception may have come on the way out.
                handler.body[:0] = [at(handler, assign(flag, False)) for flag in sorted(leaving)]
        for loop in self._loops:
            loop.protections -= 1
        return _Lowered([node], flags)

    def _loop(self, node: ast.For | ast.While) -> tuple[_Lowered, list[ast.stmt]]:
        """The loop, and the statements that must follow it, which are not lowered yet."""
        self._loops.append(loop := _Loop(self._flag("break"), self._flag("continue")))
        body = self.block(node.body)
        self._loops.pop()
        if loop.continued in body.flags:
            body.statements.insert(0, at(node, assign(loop.continued, False)))
        ends = body.flags - {loop.continued}
        new: GuardedFor | ast.While
        if isinstance(node, ast.For):
            new = GuardedFor(node.target, node.iter, body.statements, [])
            new.guard = _none_of(ends) if ends else None
        else:
            test = ast.BoolOp(ast.And(), [_none_of(ends), node.test]) if ends else node.test
            new = ast.While(test, body.statements, [])
        after: list[ast.stmt] = [at(x, ast.If(load(flag), [x], [])) for flag, x in loop.returns.items()]
        if node.orelse and loop.broken in ends:
            after.append(at(node, ast.If(_none_of(frozenset([loop.broken])), node.orelse, [])))
        else:
            after += node.orelse
        # No iteration begins with a flag set. Saying so spares the loop from carrying them.
        flags = sorted({loop.broken, *loop.returns, *ends}) if ends else []
        resets, new.body[:0] = ([at(node, assign(flag, False)) for flag in flags] for _ in range(2))
        return _Lowered([*resets, at(node, new)], ends - {loop.broken}), after
