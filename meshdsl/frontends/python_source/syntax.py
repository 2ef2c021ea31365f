"""Build syntax trees, and find the names that they read and bind."""

import ast
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

Node = TypeVar("Node", bound=ast.AST)

HIDDEN = "."
"""The names of generated variables begin with it, so that none can be the user's."""
RESULT = f"{HIDDEN}result"
FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


def at(source: ast.AST, node: Node) -> Node:
    """The node, on the first line of its source."""
    line = getattr(source, "lineno", 1)
    vars(node).update(lineno=line, end_lineno=line, col_offset=0, end_col_offset=0)
    return ast.fix_missing_locations(node)


def load(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def assign(name: str, value: ast.expr | bool) -> ast.Assign:
    return ast.Assign(
        [ast.Name(name, ast.Store())], ast.Constant(value) if isinstance(value, bool) else value
    )


def parameters(*names: str) -> ast.arguments:
    return ast.arguments([], [ast.arg(name) for name in names], None, [], [], None, [])


def function(name: str, names: Sequence[str], body: list[ast.stmt]) -> ast.FunctionDef:
    (definition,) = ast.parse("def f(): pass").body  # Its fields differ among versions of Python.
    assert isinstance(definition, ast.FunctionDef)
    definition.name, definition.args, definition.body = name, parameters(*names), body or [ast.Pass()]
    return definition


def in_scope(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """The nodes at any depth, but not those inside a function or a class."""
    pending = list(nodes)[::-1]
    while pending:
        yield (node := pending.pop())
        if isinstance(node, ast.comprehension):  # Its target is a variable of its own.
            pending += [*node.ifs[::-1], node.iter]
        elif not isinstance(node, (*FUNCTIONS, ast.ClassDef)):
            pending += list(ast.iter_child_nodes(node))[::-1]


def has(nodes: Iterable[ast.AST], *kinds: type[ast.AST]) -> bool:
    return any(isinstance(each, kinds) for each in in_scope(nodes))


def bound_names(nodes: Iterable[ast.AST]) -> set[str]:
    """The variables of the enclosing function that the nodes may assign or delete."""
    names: set[str | None] = set()
    for node in in_scope(nodes):
        match node:
            case ast.Name(name, ast.Store() | ast.Del()) | ast.MatchMapping(rest=name):
                names.add(name)
            case ast.alias():
                names.add(node.asname or node.name.partition(".")[0])
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                names.add(node.name)
            case ast.ExceptHandler() | ast.MatchAs() | ast.MatchStar():
                names.add(node.name)
    return set(filter(None, names))


def read_names(node: ast.AST) -> set[str]:
    """The variables from outside that the node may read. For a nested function, it may give more."""
    match node:
        case ast.Name(name, ast.Load() | ast.Del()):
            return {name}
        case ast.AugAssign(ast.Name(name), _, value):
            return {name} | read_names(value)
        case ast.Nonlocal(names):
            return set(names)
    inside = set[str]().union(*map(read_names, ast.iter_child_nodes(node)))
    if isinstance(node, COMPREHENSIONS):
        return inside - bound_names(each.target for each in node.generators) | read_names(
            node.generators[0].iter
        )
    if isinstance(node, FUNCTIONS):
        return inside - local_names(node) | read_names(node.args)
    return inside


def statements_of(node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda) -> Sequence[ast.AST]:
    return [node.body] if isinstance(node, ast.Lambda) else node.body


def declared_names(nodes: Iterable[ast.AST], kind: type[ast.Global | ast.Nonlocal]) -> set[str]:
    return {name for each in in_scope(nodes) if isinstance(each, kind) for name in each.names}


def local_names(node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda) -> set[str]:
    body, given = (
        statements_of(node),
        {x.arg for x in ast.iter_child_nodes(node.args) if isinstance(x, ast.arg)},
    )
    return (given | bound_names(body)) - declared_names(body, ast.Global) - declared_names(body, ast.Nonlocal)
