"""Print the tensor IR. docs/tracing.md explains the notation."""

from collections.abc import Iterable, Iterator, Sequence

from meshdsl.graph.printer import GraphPrinter, quoted, region
from meshdsl.scalar.expressions import as_integer
from meshdsl.scalar.printer import print_scalars, show_name
from meshdsl.tensor.elements import reads
from meshdsl.tensor.ir import (
    AnnotateOp,
    AssertOp,
    ConstantOp,
    ContractOp,
    ForOp,
    FunctionArgument,
    GenerateOp,
    IfOp,
    ImperativeOp,
    IterArg,
    LoopOp,
    Op,
    OutputOp,
    PadOp,
    ReshapeOp,
    RoutineOp,
    ScalarOp,
    Shardings,
    TensorBlock,
    TensorFunction,
    UpdateOp,
    Value,
    WhileOp,
    boundary_type,
)
from meshdsl.tensor.traversal import expressions, finals, operands, results


def show_tensor_function(function: TensorFunction) -> str:
    printer = _TensorPrinter()
    arguments = ", ".join(map(printer.argument, function.arguments))
    body = [*printer.ops(function.body)]
    body += [f"update {printer.value(x)} = {printer.value(x.final)}" for x in function.arguments if x.final]
    outputs = (
        printer.value(each.value) + f" as {quoted(each.name)}" * bool(each.name) + _shardings(each.shardings)
        for each in function.outputs
    )
    body.append(f"return {', '.join(outputs)}".rstrip())
    return "\n".join(region(f"func @{show_name(function.name)}({arguments})", body))


def _shardings(shardings: Shardings) -> str:
    return "".join(f" {{{name} = {quoted(text)}}}" for name, text in shardings.items())


def _loops(extents: Sequence[int]) -> str:
    return f"({', '.join(f'd{dim} < {extent!r}' for dim, extent in enumerate(extents))})"


class _TensorPrinter(GraphPrinter):
    def __init__(self) -> None:
        super().__init__()
        self._invariants: set[Value] = set()

    def value(self, value: Value) -> str:
        return self.names(value.ref, value.name or value.label)

    def _values(self, values: Iterable[Value]) -> str:
        return ", ".join(map(self.value, values))

    def _typed(self, value: Value) -> str:
        return f"{self.value(value)}: {'x'.join([*map(str, value.shape), boundary_type(value.dtype)])}"

    def argument(self, argument: FunctionArgument) -> str:
        if argument.symbol:
            return f"{self.names(argument.symbol, argument.name)}: scalar {boundary_type(argument.dtype)}"
        return self._typed(argument) + _shardings(argument.shardings)

    def ops(self, block: TensorBlock) -> Iterator[str]:
        for op in block.ops:
            for each in (*operands(op), *(value for value, _ in reads(expressions(op)))):
                yield from self._invariant(each)
            defined = ", ".join(map(self._typed, results(op)))
            first, *rest = self._op(op)
            line = f"  // line {op.location.line}" if op.location and op.location.line else ""
            yield (f"{defined} = {first}" if defined else first) + line
            yield from rest

    def _invariant(self, value: Value) -> Iterator[str]:
        """Declares a value that a region carries unchanged, before its first use."""
        if isinstance(value, IterArg) and not value.final and value not in self._invariants:
            self._invariants.add(value)
            yield from self._invariant(value.source)
            source = self.value(value.source)
            yield f"{self.names(value.ref, 'invariant')} = {source}"

    def _op(self, op: Op) -> list[str]:
        match op:
            case GenerateOp():
                shared, (element,) = print_scalars([op.expression], self.names)
                head = f"{'fused ' * op.is_fused}generate {_loops(op.shape)}"
                return region(head, [*shared, element]) if shared else [f"{head} {element}"]
            case UpdateOp():
                return self._update(op)
            case ImperativeOp():
                pairs = zip(op.buffers, op.starts, strict=True)
                buffers = ", ".join(f"{self.name(buffer)} = {self.value(start)}" for buffer, start in pairs)
                return region(f"imperative ({buffers})", [*self.statements(op.statements)])
            case RoutineOp():
                return [f"call {op.call} ({self._values(op.inputs)}) into ({self._values(op.starts)})"]
            case ForOp():
                lower = "" if as_integer(op.lower) == 0 else f"{self._scalar(op.lower)} <= "
                head = f"for {lower}{self._scalar(op.index)} < {self._scalar(op.upper)} {self._carried(op)}"
                return region(head, self._yielding(op.body, finals(op)))
            case WhileOp():
                head, test = f"while {self._carried(op)}", [*self.ops(op.test)]
                test.append(f"condition {self._scalar(op.condition)}")
                return region(head, test, "do", self._yielding(op.body, finals(op)))
            case IfOp():
                head = f"if {self._scalar(op.condition)}"
                taken, otherwise = map(self._yielding, op.branches, op.yields)
                return region(head, taken, "else", otherwise)
            case AssertOp():
                return [f"assert {self._scalar(op.condition)}, {quoted(op.message)}"]
            case OutputOp():
                return [f"output {op.action} ({self._values(op.values)})"]
            case ScalarOp():
                return [f"scalar {self._scalar(op.expression)}"]
            case ReshapeOp():
                return [f"reshape {self.value(op.source)}"]
            case AnnotateOp():
                return [f"annotate {self.value(op.source)}{_shardings(op.shardings)}"]
            case PadOp():
                return [f"pad {self.value(op.source)} at {list(op.low)} with {self._scalar(op.filler)}"]
        return ["constant" if isinstance(op, ConstantOp) else "empty"]

    def _update(self, op: UpdateOp) -> list[str]:
        kind = "contract" if isinstance(op, ContractOp) else "assign" if op.is_assignment else "update"
        lines, texts = print_scalars(expressions(op), self.names)
        at, elements = ", ".join(texts[: len(op.indices)]), texts[len(op.indices) :]
        lines += [
            f"{self.value(result)}[{at}] = {element}" + f" if {texts[-1]}" * bool(op.guard)
            for result, element in zip(op.results, elements, strict=False)
        ]
        return region(f"{kind} {self._values(op.starts)} {_loops(op.extents)}", lines)

    def _carried(self, loop: LoopOp) -> str:
        pairs = (
            f"{self.names(each.ref, each.name or result.name or result.label)} = {self.value(each.source)}"
            for each, result in zip(loop.carried, loop.results, strict=True)
        )
        return f"({', '.join(pairs)})"

    def _yielding(self, block: TensorBlock, yields: Sequence[Value]) -> list[str]:
        return [*self.ops(block), f"yield {self._values(yields)}".rstrip()]
