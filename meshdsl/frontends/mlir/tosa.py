"""TOSA, which upstream's passes lower to linalg. They run in a child process, as some abort on bad input."""

import re
from collections import Counter
from dataclasses import replace

from mlir import ir

from meshdsl.errors import Error, Location
from meshdsl.frontends.mlir.locations import mark_converted, mlir_location, origin
from meshdsl.frontends.mlir.sharding_attributes import protect_shardings, shardings
from meshdsl.frontends.mlir.source import ParsedSource, Source, without_locations
from meshdsl.frontends.mlir.syntax import after, rewrite
from meshdsl.mlir.context import mlir_context
from meshdsl.mlir.tools import run_tool
from meshdsl.mlir.traversal import blocks, operations
from meshdsl.support.child_errors import ToolError

# Upstream's own pipeline also checks a profile's limits, and its `cse` and `canonicalize` lose names.
_PASSES = (
    "tosa-infer-shapes",
    "tosa-optional-decompositions",
    "tosa-to-scf",
    "tosa-to-linalg-named",
    "tosa-to-linalg",
    "tosa-to-arith{include-apply-rescale}",
    "tosa-to-tensor",
)
_QUANTISED = r"!quant\.(?:uniform|any)(?=<\s*(?P<sign>[iu])(?P<bits>\d+))"
_DIAGNOSTIC = re.compile(r"^(?P<file>.*?):(?P<line>\d+):\d+: error: (?P<message>.*)", re.MULTILINE)


def convert(source: Source) -> Source:
    source = replace(source, text=rewrite(source.text, _QUANTISED, _storage_type))
    _mlir_opt(without_locations(source.text), source, "Mend the TOSA, which must be that of LLVM 22.")
    with mlir_context():
        parsed = ParsedSource(source)
        _locate(parsed)
        lowered = _mlir_opt(
            parsed.module.operation.get_asm(enable_debug_info=True),
            source,
            "Write this op with others, or give it static shapes.",
            f"--pass-pipeline=builtin.module(func.func({','.join(_PASSES)}))",
            "--mlir-print-debuginfo",
        )
        module = ir.Module.parse(lowered)
        for op in list(operations(module.operation)):
            if op.name == "tosa.const_shape" and not any(op.result.uses):
                op.erase()
        _uniquify_names(module.operation, set(), Counter())
        return replace(source, text=module.operation.get_asm(enable_debug_info=True))


def _storage_type(match: re.Match[str]) -> tuple[str, int]:
    """TOSA computes on the stored integers, and has its scales and zero points as operands."""
    return f"{'ui' if match['sign'] == 'u' else 'i'}{match['bits']}", after("", match.string, match.end())


def _mlir_opt(text: str, source: Source, remedy: str, *flags: str) -> str:
    try:
        return run_tool("mlir-opt", flags, text.encode(errors="replace").decode().removeprefix("\ufeff"))
    except ToolError as error:
        if found := _DIAGNOSTIC.search(error.message):
            file = source.file if found["file"] == "<stdin>" else found["file"]
            raise Error(f"{found['message']}. {remedy}", Location(file, int(found["line"]))) from None
        cause = " ".join(error.message.splitlines()[:2])
        raise Error(f"this TOSA can't be lowered: {cause} {remedy}", Location(source.file)) from None


def _locate(parsed: ParsedSource) -> None:
    """Puts names and lines into locations, which the passes hand on."""
    root = parsed.module.operation
    mark_converted(root)
    for op in list(operations(root)):
        for argument in (each for block in blocks(op) for each in block.arguments):
            argument.set_location(mlir_location(parsed.location(argument), [parsed.name(argument)]))
        op.location = mlir_location(parsed.location(op), [parsed.name(each) for each in op.results])
        if op.name == "tensor.cast" or op.name.startswith("tosa."):
            if len(op.results) > 1 and shardings(op.attributes):
                raise Error(
                    f"{op.name} has several results. Put their shardings on tensor.cast ops.",
                    origin(op.location).location,
                )
            protect_shardings(op)


def _uniquify_names(parent: ir.Operation, taken: set[str], counts: Counter[str]) -> None:
    """One op became several. The last keeps its name, `h`, and the others are `h.1`, `h.2` and so on."""

    def renamed(location: ir.Location, values: list[ir.Value]) -> ir.Location:
        where, names = origin(location)
        if not names or not any(isinstance(value.type, ir.ShapedType) for value in values):
            return mlir_location(where)
        counts[names[0]] += len(values)
        numbers = range(counts[names[0]] - len(values), counts[names[0]])
        return mlir_location(where, [f"{names[0]}.{number + 1}" for number in numbers])

    for block in blocks(parent):
        for argument in block.arguments:
            if str(argument.location) in taken:
                argument.set_location(renamed(argument.location, [argument]))
        ops = [(view.operation, str(view.operation.location)) for view in block.operations]
        last = {key: op for op, key in ops if op.results}
        for op, key in ops:
            if key in taken or last.get(key) is not op:
                op.location = renamed(op.location, list(op.results))
            _uniquify_names(op, taken | {key}, counts)
