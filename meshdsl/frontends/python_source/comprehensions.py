"""A list comprehension, or a `sum` of a generator, as a function with a loop that can stay one."""

import ast

from meshdsl.frontends.python_source.syntax import HIDDEN, assign, at, function, has, load, read_names

_ITEMS, _SO_FAR = f"{HIDDEN}items", f"{HIDDEN}so_far"
NAME = "<comprehension>"


def can_outline(node: ast.ListComp | ast.GeneratorExp) -> bool:
    return (
        "super" not in read_names(node)
        and not has([node], ast.NamedExpr, ast.Await)
        and not any(each.is_async for each in node.generators)
    )


def as_list_function(node: ast.ListComp) -> ast.FunctionDef:
    append = ast.Call(ast.Attribute(load(_SO_FAR), "append", ast.Load()), [node.elt], [])
    return _outlined(node, ast.List([], ast.Load()), ast.Expr(append))


def as_sum_function(node: ast.ListComp | ast.GeneratorExp) -> ast.FunctionDef:
    return _outlined(node, ast.Constant(0), assign(_SO_FAR, ast.BinOp(load(_SO_FAR), ast.Add(), node.elt)))


def _outlined(node: ast.ListComp | ast.GeneratorExp, start: ast.expr, step: ast.stmt) -> ast.FunctionDef:
    """It takes the outermost iterable, which Python evaluates in the enclosing scope."""
    for clause in reversed(node.generators):
        for test in reversed(clause.ifs):
            step = ast.If(test, [step], [])
        step = ast.For(
            clause.target, load(_ITEMS) if clause is node.generators[0] else clause.iter, [step], []
        )
    return at(node, function(NAME, [_ITEMS], [assign(_SO_FAR, start), step, ast.Return(load(_SO_FAR))]))
