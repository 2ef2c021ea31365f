"""Prepare a user's script for upstream's interpreter: find its entry, and make it report its progress."""

from collections.abc import Iterator
from dataclasses import replace

from mlir import ir

from meshdsl.errors import Error, Location
from meshdsl.frontends.mlir.preverify import preverified
from meshdsl.frontends.mlir.source import Source, without_locations
from meshdsl.frontends.mlir.syntax import WORD_START, find
from meshdsl.frontends.transform.labels import Labels
from meshdsl.mlir.build import create, integer, mark
from meshdsl.mlir.transform_scripts import LIBRARY, MAIN, TransformScript
from meshdsl.mlir.traversal import blocks, body, module_of, nested, ops_in, producer

REACHED, MATCHED = "meshdsl.reached", "meshdsl.matched"
"""The remarks of the probes. Each is followed by a number: the op's, and for a match also a count."""

_NAMED, _UNNAMED = "transform.named_sequence", "transform.sequence"
_CONSTANT = "transform.param.constant"
_SIZES = ("static_sizes", "static_tile_sizes", "static_num_threads", "tile_sizes", "num_threads")
_SEQUENCE = rf'(?:{WORD_START}transform\.(?:named_)?sequence\b|"transform\.(?:named_)?sequence")'


def as_library(text: str) -> str:
    """Bare sequences get a module around them, without a change of their lines."""
    text = without_locations(text)
    if not any(find(rf"{LIBRARY}\b", text)) and (first := next(find(_SEQUENCE, text), None)):
        text = f"{text[: first.start()]}module attributes {{{LIBRARY}}} {{ {text[first.start() :]} \n}}"
    return text


def parse_library(script: TransformScript) -> ir.Operation:
    preverified(Source(text := as_library(script.text), script.file))
    return replace(script, text=text).parse()


def entry_sequence(script: TransformScript, root: ir.Operation) -> ir.Operation:
    """The sequence to start from, which becomes `@__transform_main` if it isn't."""
    sequences = [
        op for op in nested(root, _NAMED, _UNNAMED) if op.parent.name == "builtin.module" and blocks(op)
    ]
    included = {op.attributes["target"].value for op in nested(root, "transform.include")}
    entries = [op for op in sequences if _name(op) == MAIN] or [
        op for op in sequences if _name(op) not in included
    ]
    if len(entries) != 1 or len(body(entries[0]).arguments) != 1:
        raise Error(
            f"this script needs one sequence to start from. Call it @{MAIN}, and give it one argument: "
            "the program.",
            script.where(entries[-1].location) if entries else Location(script.file),
        )
    entry = entries[0] if entries[0].name == _NAMED else _named(entries[0])
    entry.attributes["sym_name"] = ir.StringAttr.get(MAIN)
    return entry


def steps(sequence: ir.Operation) -> list[ir.Operation]:
    """The ops that a sequence applies, with those that it includes. Matchers and patterns are left out."""
    symbols = {_name(op): op for op in nested(sequence.parent, _NAMED)}

    def inside(parent: ir.Operation) -> Iterator[ir.Operation]:
        for op in (each for block in blocks(parent) for each in ops_in(block)):
            yield op
            if op.name in (_UNNAMED, "transform.foreach", "transform.alternatives"):
                yield from inside(op)
            elif op.name == "transform.include" and (
                callee := symbols.pop(op.attributes["target"].value, None)
            ):
                yield from inside(callee)

    return list(inside(sequence))


def has_negative_size(op: ir.Operation) -> bool:
    """Upstream accepts one, and makes a loop that never runs."""
    lists = [op.attributes[name] for name in _SIZES if name in op.attributes]
    sizes = [int(size) for each in lists for size in each]
    for operand in list(op.operands)[1:] if lists else ():
        # A parameter that was merged or passed in may be any of the script's constants.
        given = producer(operand, _CONSTANT)
        values = (
            each.attributes["value"] for each in ([given] if given else nested(module_of(op), _CONSTANT))
        )
        sizes += [value.value for value in values if isinstance(value, ir.IntegerAttr)]
    return any(size < 0 and not ir.ShapedType.is_dynamic_size(size) for size in sizes)


def wanted_labels(op: ir.Operation, labels: Labels) -> dict[str, str]:
    """The names that a match asks for, by their attributes."""
    if "op_attrs" not in op.attributes:
        return {}
    wanted = op.attributes["op_attrs"]
    return {key: str(getattr(wanted[key], "value", wanted[key])) for key in labels if key in wanted}


def resolve_aliases(op: ir.Operation, labels: Labels) -> None:
    """An op has one label, so a match for another of its names must ask for that."""
    for key, name in wanted_labels(op, labels).items():
        entries = {each.name: each.attr for each in op.attributes["op_attrs"]}
        entries[key] = ir.StringAttr.get(labels[key].get(name, name))
        op.attributes["op_attrs"] = ir.DictAttr.get(entries)


def add_probes(op: ir.Operation, number: int) -> None:
    """Remarks reach the log at once, so they tell how far a script came before it crashed or hung."""
    count = ir.Type.parse("!transform.param<i64>")
    with ir.InsertionPoint(op):
        own = create("transform.param.constant", (), [count], value=ir.IntegerAttr.get(integer(64), number))
        _remark(own, REACHED)
    if op.name == "transform.structured.match":
        with ir.InsertionPoint.after(op):
            _remark(create("transform.num_associations", op.results, [count]), f"{MATCHED} {number}")


def _remark(parameter: ir.Operation, message: str) -> None:
    create("transform.debug.emit_param_as_remark", parameter.results, message=ir.StringAttr.get(message))


def _name(sequence: ir.Operation) -> str:
    return str(sequence.attributes["sym_name"].value) if sequence.name == _NAMED else ""


def _named(sequence: ir.Operation) -> ir.Operation:
    """A `transform.sequence` inside a named one, which hands it the program."""
    handle = body(sequence).arguments[0].type
    with ir.InsertionPoint(sequence), sequence.location:
        type = ir.TypeAttr.get(ir.FunctionType.get([handle], []))
        named = create(_NAMED, regions=1, function_type=type)
        with ir.InsertionPoint(block := named.regions[0].blocks.append(handle)):
            attributes = dict(sequence.attributes.items())
            attributes["operandSegmentSizes"] = ir.DenseI32ArrayAttr.get([1, 0])
            types = [each.type for each in sequence.results]
            inner = create(_UNNAMED, list(block.arguments), types, 1, **attributes)
            body(sequence).append_to(inner.regions[0])
            create("transform.yield")
    sequence.erase()
    mark(named.parent, LIBRARY)
    return named
