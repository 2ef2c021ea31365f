"""Print statements on buffers, and the kernel graph. docs/programs.md explains the notation."""

import json
from collections.abc import Iterable, Iterator, Sequence
from textwrap import indent

from meshdsl.graph.function import Function
from meshdsl.graph.ir import Alias, Control, Graph, GraphBlock, Node, OutputNode, Read
from meshdsl.graph.kernels import (
    AccessMap,
    Kernel,
    KernelOutput,
    LinalgBody,
    Loop,
    NestBody,
    Operand,
    RoutineBody,
    Subscript,
    Tensor,
)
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
    Statement,
    Store,
    While,
    operands,
)
from meshdsl.scalar.expressions import Scalar
from meshdsl.scalar.printer import Names, print_scalars, show_name, show_scalar


def show_function(function: Function) -> str:
    printer = GraphPrinter()
    arguments = ", ".join(map(printer.declaration, function.arguments))
    body = [f"constant {printer.declaration(each)}" for each in function.parameters]
    body += [*printer.statements(function.body), f"return {printer.listed(function.results)}".rstrip()]
    return "\n".join(region(f"func @{show_name(function.name)}({arguments})", body))


def show_graph(graph: Graph) -> str:
    printer = GraphPrinter()
    arguments = ", ".join(printer.declaration(each.tensor) for each in graph.arguments)
    body = [f"constant {printer.declaration(each.tensor)}" for each in graph.parameters]
    body += printer.nodes(graph.nodes)
    body += [
        f"update {printer.name(each.tensor)} = {printer.name(each.final)}"
        for each in graph.arguments
        if each.final
    ]
    body.append(f"return {printer.listed(graph.results)}".rstrip())
    return "\n".join(region(f"graph @{show_name(graph.name)}({arguments})", body))


def show_statements(body: Body) -> str:
    return "\n".join(GraphPrinter().statements(body))


def show_kernel(kernel: Kernel) -> str:
    return "\n".join(GraphPrinter().nodes([kernel]))


class GraphPrinter:
    def __init__(self) -> None:
        self.names = Names(temporary="s")

    def name(self, value: Buffer | Tensor) -> str:
        return "undefined" if isinstance(value, Tensor) and value.undefined else self.names(value, value.name)

    def listed(self, values: Iterable[Buffer | Tensor]) -> str:
        return ", ".join(map(self.name, values))

    def declaration(self, value: Buffer | Tensor) -> str:
        return f"{self.name(value)}: {'x'.join([*map(str, value.shape), value.element])}"

    def _scalar(self, scalar: Scalar) -> str:
        return show_scalar(scalar, self.names)

    def statements(self, body: Body) -> Iterator[str]:
        for statement in body:
            # The condition of a `While` follows the loads of its first region.
            if isinstance(statement, While):
                test = [*self.statements(statement.before), f"condition {self._scalar(statement.condition)}"]
                yield from region("while", test, "do", [*self.statements(statement.body)])
            else:
                shared, texts = print_scalars(operands(statement), self.names)
                yield from (*shared, *self._statement(statement, texts))

    def _statement(self, statement: Statement, texts: list[str]) -> Iterator[str]:
        """`texts` has the statement's `operands`."""
        match statement:
            case Load(buffer=buffer, indices=indices):
                outside = f" padding {texts[-1]}" if statement.padding else " periodic" * statement.periodic
                element = f"{self.name(buffer)}[{', '.join(texts[: len(indices)])}]"
                yield f"{self.names(statement)} = load {element}{outside}"
            case Store(buffer):
                yield f"store {self.name(buffer)}[{', '.join(texts[:-1])}] = {texts[-1]}"
            case Check(_, message):
                yield f"check {texts[0]}, {quoted(message)}"
            case Output(action, buffers):
                yield f"output {action} ({self.listed(buffers)})"
            case Invoke(call, inputs, outputs):
                yield f"call {call} ({self.listed(inputs)}) into ({self.listed(outputs)})"
            case Declare(buffer):
                yield f"declare {self.declaration(buffer)}"
            case Assign(targets, sources):
                yield f"assign {self.listed(targets)} = {self.listed(sources)}"
            case For(variable, body=body):
                head = f"for {show_name(variable.name)} in {texts[0]} .. {texts[1]}"
                head += f" within {_span(statement.values)}" if statement.values is not None else ""
                head += f" as {statement.named.name}" if statement.named else ""
                yield from region(head, [*self.statements(body)])
            case If(_, body, otherwise):
                yield from region(
                    f"if {texts[0]}", [*self.statements(body)], "else", [*self.statements(otherwise)]
                )

    def nodes(self, nodes: Sequence[Node]) -> Iterator[str]:
        for node in nodes:
            match node:
                case Kernel():
                    yield from self._kernel(node)
                case Read(tensor, symbol):
                    yield f"{self._scalar(symbol)} = read {self.name(tensor)}"
                case Alias(source, result):
                    yield f"{self.name(result)} = alias {self.name(source)}"
                case Check():
                    yield from self.statements((node,))
                case OutputNode(action, tensors):
                    yield f"output {action} ({self.listed(tensors)})"
                case Control():
                    yield from self._control(node)

    def _control(self, node: Control) -> list[str]:
        first, last = node.blocks[0], node.blocks[-1]
        head = f"{self.listed(node.results)} = {node.kind}" if node.results else node.kind
        if node.induction:
            head += f" {self._scalar(node.induction)} in {' .. '.join(map(self._scalar, node.scalars))}"
        if node.kind == "if":
            return region(
                f"{head} {self._scalar(node.scalars[0])}", self._block(first), "else", self._block(last)
            )
        pairs = zip(first.parameters, node.inits, strict=True)
        head += f" ({', '.join(f'{self.name(inner)} = {self.name(init)}' for inner, init in pairs)})"
        if node.kind == "for":
            return region(head, [*([f"// {node.loop.reason}"] if node.loop else []), *self._block(first)])
        test = self._block(first, *node.scalars)
        return region(head, test, f"do ({self.listed(last.parameters)})", self._block(last))

    def _block(self, block: GraphBlock, *conditions: Scalar) -> list[str]:
        lines = [*self.nodes(block.nodes), *(f"condition {self._scalar(each)}" for each in conditions)]
        return [*lines, f"yield {self.listed(block.yields)}".rstrip()]

    def _kernel(self, kernel: Kernel) -> list[str]:
        body, results = kernel.body, ", ".join(self.declaration(each.result) for each in kernel.outputs)
        lines = list(map(_loop, kernel.loops))
        accesses = [self._operand(each, kernel.loops) for each in kernel.operands]
        if isinstance(body, LinalgBody):
            kind = body.named.name if body.named else "linalg.generic"
            for load, access in zip(body.arguments, accesses, strict=True):
                padding = f" padding {self._scalar(load.padding)}" if load and load.padding else ""
                lines.append(access + padding + (f" as {self.names(load)}" if load else ""))
            shared, values = print_scalars(body.values, self.names)
            lines += [*shared, f"yield {', '.join(values)}"]
        elif isinstance(body, NestBody):
            kind = "nest"
            lines += [
                f"{each} as {self.name(buffer)}" for each, buffer in zip(accesses, body.buffers, strict=True)
            ]
            lines += self.statements(body.statements)
        elif isinstance(body, RoutineBody):
            kind, lines = f"routine {show_name(body.call.routine.title)}", lines + accesses
        else:
            kind, lines = f"opaque @{show_name(body.entry)}", lines + accesses
        return region(f"{results} = kernel {quoted(kernel.name)} {kind}", lines)

    def _operand(self, operand: Operand, loops: Sequence[Loop]) -> str:
        def shown(*maps: AccessMap) -> str:
            return " ".join(
                f"[{', '.join(_subscript(x, loops) for x in each)}]" for each in dict.fromkeys(maps)
            )

        if not isinstance(operand, KernelOutput):
            return f"in {self.name(operand.tensor)}{shown(*operand.reads)}"
        text = f"out {self.name(operand.tensor)}{shown(operand.writes)}"
        text += f" reads {shown(*operand.reads)}" if operand.reads else ""
        text += f" reduce({operand.combiner})" if operand.combiner else ""
        private = ", ".join(show_name(loops[at].name) for at in sorted(operand.lastprivate))
        return text + (f" lastprivate({private})" if private else "")


def region(head: str, body: Sequence[str], middle: str = "", rest: Sequence[str] = ()) -> list[str]:
    second = [f"}} {middle} {{", *(indent(line, "  ") for line in rest)] if rest else []
    return [f"{head} {{", *(indent(line, "  ") for line in body), *second, "}"]


def _loop(loop: Loop) -> str:
    remark = " guard" if loop.guard else " uneven" if loop.work_profile else ""
    return f"{loop.kind} {show_name(loop.name)} in {_span(loop.span)}{remark}" + (
        f"  // {loop.reason}" if loop.reason else ""
    )


def _subscript(subscript: Subscript, loops: Sequence[Loop]) -> str:
    if subscript.ragged:
        at, segments = subscript.ragged
        return " .. ".join(
            f"%{show_name(table.name)}[{_subscript(Subscript(((at, 1),), shift, shift), loops)}]"
            for table, shift in (segments.start, segments.stop)
        )
    terms = [f"{scale} * " * (scale != 1) + show_name(loops[at].name) for at, scale in subscript.terms]
    if subscript.low != subscript.high:
        offsets = _span(range(subscript.low, subscript.high + 1))
        terms.append(f"({offsets})" if terms else offsets)
    elif subscript.low or not terms:
        terms.append(str(subscript.low))
    text = " + ".join(terms).replace("+ -", "- ")
    return (
        f"({text}) // {subscript.divisor}" if subscript.divisor > 1 else text
    ) + " periodic" * subscript.periodic


def _span(span: range) -> str:
    return f"{span.start} .. {span.stop}"


def quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
