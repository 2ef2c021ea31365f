"""Live variable analysis, for a function whose jumps have been lowered."""

import ast
from typing import NamedTuple

from meshdsl.frontends.python_source.jumps import GuardedFor
from meshdsl.frontends.python_source.syntax import FUNCTIONS, bound_names, in_scope, read_names

Names = frozenset[str]
_CONSUMERS = frozenset(["all", "any", "dict", "list", "max", "min", "set", "sorted", "sum", "tuple"])
"""These are done with a generator when they return."""


class LiveNames(NamedTuple):
    """The variables whose values may still be read, around a branch or a loop."""

    entering: Names
    """At the start of the branch, or of an iteration."""
    leaving: Names
    """At the end of the statement."""
    testing: Names = frozenset()
    """At the test of a loop."""


def live_names(body: list[ast.stmt]) -> dict[ast.stmt, LiveNames]:
    """For each branch and loop. What a nested function captures counts as live everywhere."""
    nodes = list(in_scope(body))
    calls = (each for each in nodes if isinstance(each, ast.Call) and read_names(each.func) <= _CONSUMERS)
    consumed = {each for call in calls for each in call.args}
    closures = [
        node
        for node in nodes
        if isinstance(node, (*FUNCTIONS, ast.ClassDef))
        or (isinstance(node, ast.GeneratorExp) and node not in consumed)
    ]
    found: dict[ast.stmt, LiveNames] = {}
    _Analysis(_reads(*closures), found).block(body, frozenset())
    return found


def _reads(*nodes: ast.AST | None) -> Names:
    return frozenset().union(*(read_names(each) for each in nodes if each))


def _surely_bound(node: ast.stmt) -> set[str]:
    match node:
        case ast.Assign():
            return bound_names(node.targets)
        case ast.AnnAssign() if node.value:
            return bound_names([node.target])
        case ast.FunctionDef() | ast.Import() | ast.ImportFrom():
            return bound_names([node])
    return set()


class _Analysis(NamedTuple):
    always: Names
    found: dict[ast.stmt, LiveNames] | None
    """None in a pass that only looks for what a loop's body reads."""

    def block(self, body: list[ast.stmt], live: Names) -> Names:
        for node in reversed(body):
            live = self._statement(node, live | self.always)
        return live | self.always

    def _statement(self, node: ast.stmt, live: Names) -> Names:
        match node:
            case ast.If():
                entering = self.block(node.body, live) | self.block(node.orelse, live)
                self._record(node, LiveNames(entering, live))
                return entering | _reads(node.test)
            case GuardedFor():
                return self._loop(node, node.guard, live) | _reads(node.iter)
            case ast.While():
                return self._loop(node, node.test, live)
            case ast.With():  # It may end at any statement, by dropping an exception.
                inside = self._replace(always=self.always | live).block(node.body, live)
                return inside | _reads(*node.items)
            case ast.Try():
                live = self.block(node.finalbody, live)
                handler = self._replace(always=self.always | live) if node.finalbody else self
                handled = live.union(*(handler.block(x.body, live) | _reads(x.type) for x in node.handlers))
                return self._replace(always=self.always | handled).block(node.body + node.orelse, live)
            case ast.Match():
                cases = (self.block(x.body, live) | _reads(x.pattern, x.guard) for x in node.cases)
                return live.union(*cases) | _reads(node.subject)
        return live - _surely_bound(node) | _reads(node)

    def _loop(self, node: GuardedFor | ast.While, test: ast.expr | None, live: Names) -> Names:
        target = node.target if isinstance(node, GuardedFor) else None

        def iteration(analysis: _Analysis, after: Names) -> Names:
            inside = analysis.block(node.body, after)
            return inside - (bound_names([target] if target else []) - self.always) | _reads(target)

        testing = live | _reads(test) | iteration(self._replace(found=None), frozenset())
        if self.found is not None:
            self._record(node, LiveNames(iteration(self, testing), live, testing))
        return testing

    def _record(self, node: ast.stmt, live: LiveNames) -> None:
        if self.found is not None:
            self.found[node] = live
