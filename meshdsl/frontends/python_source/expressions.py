"""Rewrite calls, subscripts and the operators that ask for a truth value, as calls of the runtime."""

import ast
import copy
from collections.abc import Callable
from itertools import pairwise

from meshdsl.frontends.python_source.comprehensions import as_list_function, as_sum_function, can_outline
from meshdsl.frontends.python_source.syntax import HIDDEN, at, has, load, parameters

RUNTIME = f"{HIDDEN}runtime"


def runtime_call(name: str, source: ast.AST, *args: ast.expr) -> ast.Call:
    return at(source, ast.Call(ast.Attribute(load(RUNTIME), name, ast.Load()), list(args), []))


def _later(value: ast.expr, *names: str) -> ast.Lambda:
    return at(value, ast.Lambda(parameters(*names), value))


def _can_defer(*nodes: ast.expr) -> bool:
    """These would bind or suspend in a lambda's scope."""
    return not has(nodes, ast.NamedExpr, ast.Yield, ast.YieldFrom, ast.Await)


def _with_identity(node: ast.Compare) -> ast.expr:
    match node:
        case ast.Compare(_, _, [ast.Constant(None)]):
            return node
        case ast.Compare(a, [ast.Is()], [b]):
            return runtime_call("is_identical", node, a, b)
        case ast.Compare(a, [ast.IsNot()], [b]):
            return runtime_call("not_", node, runtime_call("is_identical", node, a, b))
    return node


def _is_sum(node: ast.Call) -> bool:
    match node:
        case ast.Call(ast.Name("sum"), [ast.ListComp() | ast.GeneratorExp() as items], []):
            # A list holds arrays themselves, which a later item's call may update before they are added.
            may_change = isinstance(items, ast.ListComp) and has([items], ast.Call)
            return can_outline(items) and (isinstance(items.elt, ast.BinOp) or not may_change)
    return False


class ExpressionRewriter(ast.NodeTransformer):
    """For one function. It passes the functions inside to `nested`, and leaves classes alone."""

    def __init__(self, receiver: str | None, nested: Callable[[ast.FunctionDef | ast.Lambda], None]) -> None:
        self._receiver, self._nested = receiver, nested
        self.outlined: list[ast.FunctionDef] | None = None
        """Functions to define before the statement. None where no statement can be put."""

    def test(self, node: ast.expr) -> ast.expr:
        """For an expression of which only the truth counts."""
        if isinstance(node, ast.BoolOp) and _can_defer(node):
            return self._short_circuit(node, [runtime_call("truth", x, self.test(x)) for x in node.values])
        rewritten: ast.expr = self.visit(node)
        return rewritten

    def iterable(self, node: ast.expr) -> ast.expr:
        """For the header of a loop, where the runtime may see through a call such as `zip`."""
        if not isinstance(node, ast.Call) or (isinstance(node.func, ast.Name) and node.func.id == "super"):
            rewritten: ast.expr = self.visit(node)
            return rewritten
        node.func = runtime_call("iteration_of", node, self.visit(node.func))
        node.args, node.keywords = list(map(self.iterable, node.args)), list(map(self.visit, node.keywords))
        return node

    def visit_FunctionDef(self, node: ast.FunctionDef | ast.Lambda) -> ast.AST:
        self._nested(node)
        return node

    visit_Lambda = visit_FunctionDef

    def visit_ClassDef(self, node: ast.AST) -> ast.AST:
        return node

    visit_AsyncFunctionDef = visit_ClassDef

    def visit_Call(self, node: ast.Call) -> ast.AST:
        match node:
            case ast.Call(ast.Name("super"), []) if self._receiver:  # It would look in a generated frame.
                node.args = [at(node, load(name)) for name in ("__class__", self._receiver)]
        summing = self._summing(copy.deepcopy(node)) if _is_sum(node) and self.outlined is not None else None
        self.generic_visit(node)
        node.func = runtime_call("callee", node, node.func)
        return (
            at(node, ast.IfExp(runtime_call("is_sum", node, load("sum")), summing, node)) if summing else node
        )

    def _summing(self, call: ast.Call) -> ast.expr:
        (items,) = call.args
        assert isinstance(items, ast.ListComp | ast.GeneratorExp)
        return self._outlined_call(items, as_sum_function(items))

    def visit_ListComp(self, node: ast.ListComp) -> ast.AST:
        if self.outlined is None or not can_outline(node):
            return self.visit_GeneratorExp(node)
        return self._outlined_call(node, as_list_function(node))

    def visit_GeneratorExp(self, node: ast.AST) -> ast.AST:
        """A function outside it couldn't see its variables."""
        outlined, self.outlined = self.outlined, None
        self.generic_visit(node)
        self.outlined = outlined
        return node

    visit_SetComp = visit_DictComp = visit_GeneratorExp

    def _outlined_call(self, node: ast.ListComp | ast.GeneratorExp, definition: ast.FunctionDef) -> ast.expr:
        items = self.iterable(node.generators[0].iter)
        self._nested(definition)
        assert self.outlined is not None
        definition.name += str(len(self.outlined))
        self.outlined.append(definition)
        return at(node, ast.Call(load(definition.name), [items], []))

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        may_be_traced = isinstance(node.ctx, ast.Load) and has([node.slice], ast.Name)
        self.generic_visit(node)
        if may_be_traced:
            node.value = runtime_call("subscripted", node, node.value)
        return node

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        if isinstance(node.op, ast.Not):
            return runtime_call("not_", node, self.test(node.operand))
        return self.generic_visit(node)

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        if not _can_defer(node):
            return self.generic_visit(node)
        return self._short_circuit(node, list(map(self.visit, node.values)))

    def _short_circuit(self, node: ast.BoolOp, operands: list[ast.expr]) -> ast.expr:
        *firsts, result = operands
        for first in reversed(firsts):
            result = runtime_call(
                "and_" if isinstance(node.op, ast.And) else "or_", node, first, _later(result)
            )
        return result

    def visit_IfExp(self, node: ast.IfExp) -> ast.AST:
        if not _can_defer(node.body, node.orelse):
            return self.generic_visit(node)
        sides = (_later(self.visit(each)) for each in (node.body, node.orelse))
        return runtime_call("if_", node, self.test(node.test), *sides)

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        """`a < b < c` becomes `(lambda x, y: x < y and (lambda z: y < z)(c))(a, b)`."""
        is_chain = len(node.ops) > 1 and _can_defer(node)
        self.generic_visit(node)
        if not is_chain:
            return _with_identity(node)
        operands = [node.left, *node.comparators]
        names = [f"{HIDDEN}operand{position}" for position in range(len(operands))]
        tests = [
            _with_identity(at(node, ast.Compare(load(a), [op], [load(b)])))
            for op, (a, b) in zip(node.ops, pairwise(names), strict=True)
        ]
        result: ast.expr = tests.pop()
        while tests:
            last = len(tests) + 1
            rest = ast.Call(_later(at(node, result), names[last]), [operands[last]], [])
            result = runtime_call("and_", node, tests.pop(), _later(at(node, rest)))
        return at(node, ast.Call(_later(result, *names[:2]), operands[:2], []))

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        return runtime_call("modulo", node, node.left, node.right) if isinstance(node.op, ast.Mod) else node
