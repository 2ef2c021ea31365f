"""Verify statements on buffers, and the kernel graph: scopes, ranks, types and single assignment."""

from collections.abc import Iterable, Sequence

from meshdsl.graph.function import Function
from meshdsl.graph.ir import Alias, Control, Graph, Node, OutputNode, Read
from meshdsl.graph.kernels import Kernel, LinalgBody, NestBody, RoutineBody, Tensor
from meshdsl.graph.routines.routine import RoutineCall, WindowType
from meshdsl.graph.statements import (
    Assign,
    Body,
    Buffer,
    Check,
    Declare,
    For,
    If,
    Invoke,
    Load,
    Output,
    Store,
    While,
    accesses,
    operands,
)
from meshdsl.scalar.expressions import Scalar, Symbol
from meshdsl.support.passes import InvalidIR, expect

_Value = Buffer | Tensor | Scalar


def verify_function(function: Function) -> None:
    scope: set[_Value] = {*function.arguments, *function.parameters}
    _verify_body(function.body, scope)
    _use(function.results, scope)


def verify_statements(body: Body) -> None:
    """For a part of a function, whose buffers and symbols come from outside."""
    assigned = (buffer for each in body if isinstance(each, Assign) for buffer in each.targets)
    _verify_body(body, {*assigned, *(access.buffer for access in accesses(body))})


def verify_graph(graph: Graph) -> None:
    scope: set[_Value] = {each.tensor for each in (*graph.arguments, *graph.parameters)}
    _verify_nodes(graph.nodes, scope, set(scope))
    _use([*graph.results, *(each.final for each in graph.arguments if each.final)], scope)


def verify_kernel(kernel: Kernel) -> None:
    body, what = kernel.body, f'the kernel "{kernel.name}"'
    for operand in kernel.operands:
        for access_map in operand.reads:
            expect(len(access_map) == len(operand.tensor.shape), f"{what} has a read map of the wrong rank")
            loops = {loop for subscript in access_map for loop, _ in subscript.terms}
            expect(loops <= set(range(len(kernel.loops))), f"{what} has a subscript in a loop that it lacks")
    for output in kernel.outputs:
        expect(len(output.writes) == len(output.result.shape), f"{what} has a write map of the wrong rank")
        expect(_is_alike([output.tensor, output.result]), f"{what} changes the type of an output")
        for at, loop in enumerate(kernel.loops):
            expect(
                not loop.splittable
                or at in output.owners
                or at in output.lastprivate
                or bool(output.combiner),
                f'in {what}, iterations of "{loop.name}" race to write "{output.result.name}"',
            )
    if isinstance(body, LinalgBody):
        counts = len(body.variables), len(body.arguments), [value.type for value in body.values]
        wanted = len(kernel.loops), len(kernel.operands), [output.result.element for output in kernel.outputs]
        expect(counts == wanted, f"the body of {what} doesn't fit its loops and operands")
        _use(_leaves(body.values), {*body.variables, *filter(None, body.arguments)})
    elif isinstance(body, NestBody):
        _verify_body(body.statements, set(body.buffers))
    elif isinstance(body, RoutineBody):
        verify_call(body.call, [WindowType(x.tensor.shape, x.tensor.element) for x in kernel.operands])


def verify_call(call: RoutineCall, operands: Sequence[WindowType]) -> None:
    try:
        call.check(operands)
    except ValueError as error:
        raise InvalidIR(f"the call of {call} is invalid: {error}") from None


def _verify_body(body: Body, scope: set[_Value]) -> None:
    """Adds what the body defines to the scope. Each region gets a copy of that."""
    for statement in body:
        inner = set(scope) if isinstance(statement, For | If | While) else scope
        if isinstance(statement, While):
            _verify_body(statement.before, inner)
        _use(_leaves(operands(statement)), inner)
        match statement:
            case Load(buffer=buffer, indices=indices) | Store(buffer, indices):
                _use([buffer], scope)
                value = statement if isinstance(statement, Load) else statement.value
                found = [index.type for index in indices], value.type
                wanted = ["index"] * len(buffer.shape), buffer.element
                expect(found == wanted, f'an access doesn\'t fit the rank or the type of "{buffer.name}"')
                scope.update([statement] if isinstance(statement, Load) else [])
            case Output():
                _use(statement.buffers, scope)
            case Invoke():
                _use(statement.inputs + statement.outputs, scope)
                verify_call(statement.call, statement.types)
            case Declare(buffer):
                scope.add(buffer)
            case Assign(targets, sources):
                _use([*targets, *sources], scope)
                elements = [each.element for each in targets] == [each.element for each in sources]
                expect(elements, "the two sides of an assignment differ in their types")
            case For():
                _verify_body(statement.body, inner | {statement.variable})
            case _:
                expect(statement.condition.type == "i1", "a condition is no i1")
                if not isinstance(statement, Check):
                    _verify_body(statement.body, inner)
                if isinstance(statement, If):
                    _verify_body(statement.otherwise, set(scope))


def _verify_nodes(nodes: Sequence[Node], scope: set[_Value], defined: set[_Value]) -> None:
    """`scope` has the values that are visible here, and `defined` those of the whole graph so far."""

    def define(values: Iterable[Tensor | Symbol], scope: set[_Value]) -> None:
        for value in values:
            expect(value not in defined, f'"{value.name}" is defined twice')
            defined.add(value)
            scope.add(value)

    for node in nodes:
        match node:
            case Kernel():
                verify_kernel(node)
                _use([*(operand.tensor for operand in node.operands), *node.symbols], scope)
                define([output.result for output in node.outputs], scope)
            case Read(tensor, symbol):
                _use([tensor], scope)
                expect(tensor.shape == (1,), f'"{tensor.name}" is read as a scalar, and is none')
                define([symbol], scope)
            case Alias(source, result):
                _use([source], scope)
                define([result], scope)
            case Check(condition):
                _use(condition.leaves, scope)
            case OutputNode():
                _use(node.tensors, scope)
            case Control():
                _use(node.inits, scope)
                for block in node.blocks:
                    inner = set(scope)
                    define([*block.parameters, *filter(None, [node.induction])], inner)
                    _verify_nodes(block.nodes, inner, defined)
                    _use(block.yields, inner)
                    if block is node.blocks[0]:
                        leaves = (leaf for scalar in node.scalars for leaf in scalar.leaves)
                        _use(leaves, inner if node.kind == "while" else scope)
                for sources, targets in node.ports:
                    lists = [*sources, *targets]
                    fits = len(set(map(len, lists))) == 1 and all(map(_is_alike, zip(*lists, strict=True)))
                    expect(fits, f"the values that flow through a {node.kind} differ in number or type")
                define(node.results, scope)


def _leaves(scalars: Iterable[Scalar]) -> list[Scalar]:
    """Without symbols, which the graph around the statements defines."""
    return [leaf for scalar in scalars for leaf in scalar.leaves if not isinstance(leaf, Symbol)]


def _use(values: Iterable[_Value], scope: set[_Value]) -> None:
    for value in values:
        if value not in scope and not (isinstance(value, Tensor) and value.undefined):
            name = (
                f'a load of "{value.buffer.name}"'
                if isinstance(value, Load)
                else f'"{getattr(value, "name", value)}"'
            )
            raise InvalidIR(f"{name} is used where it is not defined")


def _is_alike(tensors: Iterable[Tensor]) -> bool:
    return len({(each.shape, each.element) for each in tensors}) == 1
