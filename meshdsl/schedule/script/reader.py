"""Read the statements of a script that was emitted, edited or written by hand.

MLIR's parser can crash on bad text, so this module runs in a child process.
"""

import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from mlir import ir

from meshdsl.errors import Error, Location, suggest
from meshdsl.frontends.mlir.syntax import STRING_OR_COMMENT, line_of
from meshdsl.frontends.transform.script import as_library
from meshdsl.mlir.context import mlir_context
from meshdsl.mlir.transform_scripts import LIBRARY, MAIN, TransformScript
from meshdsl.mlir.traversal import body, ops_in, producer, users
from meshdsl.schedule.directives import EXCHANGE_KINDS
from meshdsl.schedule.script.mechanics import ALIASES, PARTITION, mechanics, split_loops, verb_of
from meshdsl.schedule.script.statements import (
    KERNEL,
    LOOP,
    PART,
    PROGRAM,
    TENSOR,
    USE,
    VERBS,
    NamedTable,
    Statement,
    Subject,
    Value,
)

_INCLUDE = re.compile(
    rf"{STRING_OR_COMMENT}|transform\.include\s+@(?P<name>\w+)"
    r"(?=(?://.*|[^:])*+:\s*\((?P<types>[^)]*)\)\s*->\s*(?P<results>\([^)]*\)|\S+))"
)
_DEFINITION = re.compile(rf"{STRING_OR_COMMENT}|transform\.named_sequence\s+(?:private\s+)?(?P<name>@\w+)")
_ARITY = re.compile(r"\.\d+\b")
_BRACE = re.compile(rf"{STRING_OR_COMMENT}|(?P<closing>}})")
_KINDS = {
    Subject(kind, None).attribute: kind
    for kind in (PROGRAM, PART, TENSOR, USE, KERNEL, LOOP, *EXCHANGE_KINDS)
}


def read_statements(script: TransformScript) -> tuple[Statement, ...]:
    with mlir_context():
        return tuple(_Reader(script).statements())


class _Reader:
    def __init__(self, script: TransformScript) -> None:
        _check_names_are_unique(script)
        self._script = script
        self._module = replace(script, text=_with_declarations(as_library(script.text))).parse()
        self._subjects: dict[ir.Value, Subject] = {}

    def statements(self) -> Iterator[Statement]:
        for op in ops_in(body(self._main()))[:-1]:
            if op.name == "transform.structured.match":
                subject = self._subjects[op.result] = self._subject(op)
                if subject.kind == PROGRAM and all(
                    each.name != "transform.include" for each in users(op.result)
                ):
                    where = self._script.where(op.location)
                    yield Statement(subject, "on_mesh", (None,), where, where)  # So that its name is checked.
            elif op.name == "transform.include":
                if _callee(op) != PARTITION or list(op.operands) != list(op.block.arguments):
                    yield self._statement(op)
            elif op.name != "transform.param.constant":
                raise self._error(
                    op,
                    f"{op.name} states no decision. A schedule has only matches, constants and includes, "
                    "as in plan.transform_ir. To transform the program itself, use program.transform.",
                )

    def _main(self) -> ir.Operation:
        """The other sequences must be ours, because a change to them would be lost."""
        sequences = self._sequences(self._module)
        if not (main := sequences.pop(MAIN, None)) or not main.regions[0].blocks:
            raise self._error(
                self._module, f"there is no module with a @{MAIN}. Start from plan.transform_ir."
            )
        defined = {name: op for name, op in sequences.items() if op.regions[0].blocks}
        text = f"{ALIASES} module attributes {{{LIBRARY}}} {{\n{mechanics(defined, split_loops(defined))}}}"
        library = ir.Module.parse(_with_declarations(text))
        ours = self._sequences(library.operation)
        for name, op in defined.items():
            if name not in ours or _text(op) != _text(ours[name]):
                raise self._error(
                    _first_difference(op, ours.get(name)),
                    f"@{name} is not as meshdsl writes it. It writes the mechanics anew, so it can't keep a "
                    f"change to them. Undo that, or delete every sequence but @{MAIN}.",
                )
        return main

    def _sequences(self, module: ir.Operation) -> dict[str, ir.Operation]:
        ops = ops_in(body(module)) if module.name == "builtin.module" else []
        for op in ops:
            if op.name != "transform.named_sequence":
                raise self._error(op, f"{op.name} is no part of a schedule. Give only the transform script.")
        return {op.attributes["sym_name"].value: op for op in ops}

    def _subject(self, match: ir.Operation) -> Subject:
        attributes = list(match.attributes["op_attrs"]) if "op_attrs" in match.attributes else []
        if len(attributes) != 1 or len(match.attributes) != 1:
            raise self._error(
                match, 'match an op by its name alone, as in attributes {meshdsl.kernel = "h"}.'
            )
        (named,) = attributes
        if named.name not in _KINDS:
            raise self._error(match, f'nothing is named by "{named.name}". {suggest(named.name, _KINDS)}')
        scope = self._subjects.get(match.operands[0])
        if scope and scope.kind not in (PROGRAM, PART):
            raise self._error(match, f"a {scope.kind} holds nothing with a name. Match in the whole program.")
        return Subject(_KINDS[named.name], self._value(named.attr, match))

    def _statement(self, include: ir.Operation) -> Statement:
        sequence = _callee(include)
        if sequence == PARTITION:
            raise self._error(include, f"@{PARTITION} takes the module, and nothing else.")
        if not (found := verb_of(sequence)):
            known = [verb if parameters is not None else f"{verb}_2d" for verb, parameters in VERBS.items()]
            raise self._error(include, f"@{sequence} states no decision. {suggest(sequence, known)}")
        verb, parameters = found
        subject = self._subjects.get(include.operands[0]) if include.operands else None
        constants = [
            x for each in list(include.operands)[1:] if (x := producer(each, "transform.param.constant"))
        ]
        if not subject or len(constants) != len(parameters) or len(include.operands) != len(parameters) + 1:
            taken = f"the result of a match{''.join(f', a constant for {each}' for each in parameters)}"
            raise self._error(include, f"@{sequence} takes {taken}, and nothing else.")
        if include.opview.failure_propagation_mode.value != 1:
            raise self._error(include, "a decision is met or refused. Write failures(propagate).")
        return Statement(
            subject,
            verb,
            tuple(self._value(each.attributes["value"], each) for each in constants),
            self._script.where(include.location),
            self._script.where(include.operands[0].owner.location),
            tuple(self._script.where(each.location) for each in constants),
        )

    def _value(self, attribute: ir.Attribute, op: ir.Operation) -> Value:
        match attribute:
            case ir.UnitAttr():
                return None
            case ir.StringAttr():
                return str(attribute.value_bytes.decode(errors="replace"))
            case ir.IntegerAttr() if not isinstance(attribute, ir.BoolAttr):
                return int(attribute.value)
            case ir.ArrayAttr():
                return tuple(self._value(each, op) for each in attribute)
            case ir.DenseIntElementsAttr() if _is_table(attribute.type):
                rows = np.broadcast_to(np.array(attribute), attribute.type.shape).tolist()
                numbers = tuple(tuple(row) if isinstance(row, list) else row for row in rows)
                return NamedTable(numbers, self._value(attribute.type.encoding, op))
        raise self._error(
            op,
            f"{attribute!s:.80} means nothing in a schedule. Give a name, a whole number, a list, or a cut "
            'such as dense<[0, 34, 68, 101]> : tensor<4xindex, "x">.',
        )

    def _error(self, op: ir.Operation, message: str) -> Error:
        return Error(message, self._script.where(op.location))


def _check_names_are_unique(script: TransformScript) -> None:
    """MLIR would abort."""
    seen = set()
    for each in _DEFINITION.finditer(script.text):
        if each["name"] and each["name"] in seen:
            raise Error(f"{each['name']} is defined twice. Remove one.", Location(script.file, line_of(each)))
        seen.add(each["name"])


def _with_declarations(text: str) -> str:
    """Points each include to a declaration of its own arity, such as `@shard_2d.3`, at the module's end.

    So a script may leave out the mechanics, and MLIR doesn't abort on an include with too many operands.
    """
    declarations = {}

    def redirect(include: re.Match[str]) -> str:
        if not include["name"]:
            return include[0]
        types = [
            f"{each.strip()} {{transform.readonly}}" for each in include["types"].split(",") if each.strip()
        ]
        name = f"{include['name']}.{len(types)}"
        declarations[name] = (
            f"transform.named_sequence private @{name}({', '.join(types)}) -> {include['results']}"
        )
        return f"{include[0]}.{len(types)}"

    text = _INCLUDE.sub(redirect, text)
    end = max((each.start() for each in _BRACE.finditer(text) if each["closing"]), default=len(text))
    return text[:end] + " ".join(declarations.values()) + text[end:]


def _callee(include: ir.Operation) -> str:
    return _ARITY.sub("", str(include.attributes["target"].value))


def _is_table(type: ir.Type) -> bool:
    return (
        isinstance(type, ir.RankedTensorType)
        and type.encoding is not None
        and type.rank in (1, 2)
        and 0 < np.prod(type.shape, dtype=float) <= 2**24
        and str(type.element_type) in ("index", "i64", "i32")
    )


def _text(op: ir.Operation) -> str:
    return _ARITY.sub("", op.get_asm(use_local_scope=True, assume_verified=True))


def _first_difference(theirs: ir.Operation, ours: ir.Operation | None) -> ir.Operation:
    """The innermost op that differs, for its line."""
    if ours and theirs.regions and ours.regions and theirs.regions[0].blocks and ours.regions[0].blocks:
        for mine, other in zip(ops_in(body(theirs)), ops_in(body(ours)), strict=False):
            if _ARITY.sub("", str(mine)) != _ARITY.sub("", str(other)):
                return _first_difference(mine, other)
    return theirs
