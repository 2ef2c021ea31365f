"""What the script finds in the payload: a scope for each subject, with a slot for each of its decisions.

A scope is an `scf.execute_region`, which the script's last passes dissolve.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import NamedTuple

from mlir import ir
from mlir.dialects import arith, builtin, scf

from meshdsl.mlir.build import inside, mark, named
from meshdsl.schedule.script.statements import (
    VERBS,
    NamedTable,
    Paragraph,
    Statement,
    Value,
    attribute_text,
)

REQUIRED = "meshdsl.required"
"""On each op that the script must deal with. It counts them."""


class Slot(NamedTuple):
    value: ir.Value
    """It holds what the script states."""
    planned: Value


class SubjectScope:
    """While it is being built, set `results` to what it yields."""

    def __init__(self, op: ir.Operation, cuts: list[Slot]) -> None:
        self.op = op
        self.cuts = cuts
        """The slot of each loop, if the subject is a kernel that is distributed."""
        self.results: Sequence[ir.Value] = ()
        self.subject: ir.Operation | None = None
        """The op that gets the name. By default it is the yield."""


class Scopes:
    def __init__(self) -> None:
        self.by_paragraph: dict[Paragraph, list[ir.Operation]] = defaultdict(list)
        """In the payload's order. A kernel that passes have copied has a scope for each copy."""
        self._parse = cache(ir.Attribute.parse)

    @contextmanager
    def scope(self, paragraph: Paragraph, types: Sequence[ir.Type]) -> Iterator[SubjectScope]:
        op = scf.ExecuteRegionOp(list(types)).operation
        self.by_paragraph[paragraph].append(op)
        with inside(op.regions[0].blocks.append()):
            yield (scope := SubjectScope(op, self.slots(paragraph)))
            end = scf.YieldOp(list(scope.results)).operation
        subject = paragraph.subject
        (scope.subject or end).attributes[subject.attribute] = self._parse(attribute_text(subject.name))

    def slots(self, paragraph: Paragraph) -> list[Slot]:
        """Writes them all, and returns those of the loops."""
        slots = {
            each.verb: [self._slot(each, at, value) for at, value in enumerate(each.arguments or [None])]
            for each in paragraph.statements
        }
        return slots.get("distribute", [])

    def _slot(self, statement: Statement, position: int, planned: Value) -> Slot:
        """It records what the helpers were written for. A loop's cut is a table, which the script fills."""
        parameters = VERBS[statement.verb]
        with named(f"d{position}" if parameters is None else (parameters or [statement.verb])[position]):
            if statement.verb == "distribute" and isinstance(planned, NamedTable):
                type = self._parse(attribute_text(planned)).type
                slot = arith.ConstantOp(type, self._parse(f"dense_resource<unset> : {type}")).operation
            else:
                slot = builtin.UnrealizedConversionCastOp([ir.NoneType.get()], []).operation
        mark(slot, REQUIRED)
        slot.attributes["meshdsl.slot"] = ir.StringAttr.get(statement.verb)
        slot.attributes["meshdsl.record"] = self._parse(f'#dlti.map<"planned" = {attribute_text(planned)}>')
        return Slot(slot.result, planned)


def identity(values: Sequence[ir.Value]) -> ir.Operation:
    """A cast that changes nothing, by which the script finds these values."""
    return builtin.UnrealizedConversionCastOp([each.type for each in values], list(values)).operation
