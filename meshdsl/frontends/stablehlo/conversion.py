"""From a StableHLO module to a source that the rest of meshdsl reads."""

import re
from collections.abc import Mapping

from mlir import ir
from mlir.dialects import bufferization

from meshdsl.errors import Error, Location, suggest
from meshdsl.frontends.mlir.locations import mark_converted, mlir_location
from meshdsl.frontends.mlir.signature import write_preconditions
from meshdsl.frontends.mlir.source import Source
from meshdsl.frontends.mlir.syntax import has_ops
from meshdsl.frontends.stablehlo import (
    algebra,
    control,
    dynamic,
    elementwise,
    fourier,
    indexing,
    movement,
    normalisation,
    products,
    sorting,
    windows,
)
from meshdsl.frontends.stablehlo.building import tensor_type
from meshdsl.frontends.stablehlo.converter import Converter, check_type
from meshdsl.frontends.stablehlo.inlining import flattened
from meshdsl.frontends.stablehlo.naming import dotted
from meshdsl.frontends.stablehlo.ops import Block, Function, Value
from meshdsl.frontends.stablehlo.parsing import parse
from meshdsl.frontends.stablehlo.tensors import Tensor, signless
from meshdsl.graph.signature import Preconditions
from meshdsl.mlir.build import create
from meshdsl.mlir.context import mlir_context
from meshdsl.support.element_types import DTYPES

_OP = re.compile(r"\b(stable|c|v)hlo\.\w+")
_HANDLERS = (
    algebra.HANDLERS
    | control.HANDLERS
    | dynamic.HANDLERS
    | fourier.HANDLERS
    | elementwise.HANDLERS
    | indexing.HANDLERS
    | movement.HANDLERS
    | normalisation.HANDLERS
    | products.HANDLERS
    | sorting.HANDLERS
    | windows.HANDLERS
)


def convert(source: Source) -> Source:
    if has_ops(source.text, "linalg"):
        lines = enumerate(source.text.split("\n"), start=1)
        line, name = next((at, found[0]) for at, text in lines if (found := _OP.search(text)))
        raise Error(
            f"{name} is left over from a conversion to linalg. Load the StableHLO as JAX wrote it.",
            Location(source.file, line),
        )
    return from_stablehlo(source.text.encode(errors="replace"), source.file, source.entry)


def from_stablehlo(data: bytes, file: str, entry: str | None) -> Source:
    """`data` is text, bytecode or a portable artifact."""
    return converted(*entry_function(parse(data, file), file, entry), file)


def entry_function(functions: Mapping[str, Function], file: str, entry: str | None) -> tuple[Function, Block]:
    """The function, and its body without calls."""
    if entry is None:
        public = [name for name, function in functions.items() if function.public] or list(functions)
        if not public:
            raise Error(
                "there is no function here. Write the program as a func.func with a body.", Location(file)
            )
        if len(public) > 1 and "main" not in public:
            raise Error(
                f'there are several functions ({", ".join(public)}). Pass entry="{public[0]}".',
                Location(file),
            )
        entry = "main" if "main" in public else public[0]
    if entry not in functions:
        raise Error(f'there is no function "{entry}". {suggest(entry, functions)}', Location(file))
    body = flattened(functions[entry], functions)
    for argument in body.arguments:
        argument.name = dotted(argument.name)
    return functions[entry], body


def converted(function: Function, body: Block, file: str) -> Source:
    where = function.location
    for argument in body.arguments:
        check_type(argument, f'"{argument.name}"', where)
    with mlir_context(), mlir_location(where):
        module, converter = ir.Module.create(), Converter(_HANDLERS, where)
        mark_converted(module.operation)
        with ir.InsertionPoint(module.body):
            op = create("func.func", [], [], 1, sym_name=ir.StringAttr.get(function.name))
        with converter.region(op, 0, list(map(_type, body.arguments))) as arguments:
            given = [_argument(converter, *pair) for pair in zip(body.arguments, arguments, strict=True)]
            converter.block(body, given)
            paths = zip(body.returned, function.result_names, strict=True)
            results = [_result(converter, body, *pair) for pair in paths]
            create("func.return", results, [])
        signature = ir.FunctionType.get([each.type for each in arguments], [each.type for each in results])
        op.attributes["function_type"] = ir.TypeAttr.get(signature)
        op.attributes["arg_attrs"] = _shardings(body.arguments, function.argument_shardings)
        write_preconditions(op, [Preconditions(DTYPES[each.element].name) for each in body.arguments])
        op.attributes["res_attrs"] = _shardings(body.returned, function.result_shardings)
        # Only the generic form keeps the name of a loop's variable.
        text = module.operation.get_asm(enable_debug_info=True, print_generic_op_form=True)
        return Source(text, file, parameters=converter.parameters)


def _type(value: Value) -> ir.Type:
    return tensor_type(value.shape, value.element)


def _retyped(value: ir.Value, element: str) -> ir.Value:
    type = tensor_type(value.type.shape, element)
    return value if value.type == type else create("tensor.bitcast", [value], [type]).result


def _argument(converter: Converter, formal: Value, value: ir.Value) -> Tensor:
    value.set_location(mlir_location(converter.location, [formal.name]))
    with mlir_location(converter.location, [f"{formal.name}.bits"]):
        tensor = converter.tensor(_retyped(value, signless(formal.element)))
        if not tensor.shape:
            converter.scalar(tensor.expression)
    return tensor


def _result(converter: Converter, body: Block, formal: Value, path: str) -> ir.Value:
    name, tensor, maker = dotted(path), converter.meanings[formal], body.definition(formal)
    with mlir_location((maker and maker.location) or converter.location, [name]):
        value = _retyped(converter.value(tensor), formal.element)
        converter.name(tensor, name)
        # The copy is never made. It gives a tensor that has a name already its path as a second one.
        return bufferization.alloc_tensor(value.type, [], copy=value) if name else value


def _shardings(values: list[Value], shardings: list[dict[str, str]]) -> ir.Attribute:
    return ir.ArrayAttr.get(
        [
            ir.DictAttr.get({name: ir.StringAttr.get(text) for name, text in each.items() if value.shape})
            for value, each in zip(values, shardings, strict=True)
        ]
    )
