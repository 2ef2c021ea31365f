"""Write a script. It is text, because MLIR's printer has neither comments nor aliases of our choosing."""

from collections.abc import Collection, Mapping

from meshdsl.mlir.build import identifier, unique_name
from meshdsl.mlir.transform_scripts import LIBRARY, MAIN
from meshdsl.schedule.script.mechanics import ALIASES, PARTITION, mechanics
from meshdsl.schedule.script.statements import (
    KERNEL,
    LOOP,
    PART,
    PROGRAM,
    TENSOR,
    VERBS,
    NamedTable,
    Paragraph,
    Statement,
    Subject,
    Value,
    attribute_text,
    strings,
)
from meshdsl.support.terminal import printable

Parts = tuple[int, ...]
"""The nested parts of the payload that hold all of a subject's ops, the outermost first."""


def write_script(paragraphs: Mapping[Paragraph, Parts], loops: Collection[int]) -> str:
    """The first paragraph is the program's. `loops` are the positions of those that linalg ops must split."""
    lines = _MainSequence(paragraphs).lines
    sequences = (statement.sequence for each in paragraphs for statement in each.statements)
    return "\n".join(
        [
            ALIASES,
            f"module attributes {{{LIBRARY}}} {{",
            f"  transform.named_sequence @{MAIN}(%module: !op {{transform.consumed}}) {{",
            *(line and f"    {line}" for line in lines),
            "  }",
            "",
            "  // The rest is mechanics, which a schedule that meshdsl reads may leave out.",
            "",
            mechanics(sequences, loops) + "}\n",
        ]
    )


class _MainSequence:
    def __init__(self, paragraphs: Mapping[Paragraph, Parts]) -> None:
        self.lines: list[str] = []
        self._taken = {"module"}
        self._cuts: dict[Value, str] = {}
        program, *others = paragraphs
        self._scopes: dict[Parts, str] = {(): self._paragraph(program, "%module")}

        statements = (statement for each in others for statement in each.statements)
        if cuts := [cut for each in statements if VERBS[each.verb] is None for cut in each.arguments]:
            self.lines += ["", "// The cuts: the boundaries of the pieces, and the axes that they go along"]
        for cut in dict.fromkeys(cuts):
            self._cuts[cut] = self._constant(_cut_name(cut), cut)
        if any(paragraphs.values()):
            self.lines += ["", "// A match walks all of its scope, so a long program comes in parts."]
        scopes = [self._scope(paragraphs[each]) for each in others]
        self.lines.append("")
        for paragraph, scope in zip(others, scopes, strict=True):
            self._paragraph(paragraph, scope)
        self.lines += ["", _include(PARTITION, "%module", []), "transform.yield"]

    def _scope(self, parts: Parts) -> str:
        if parts not in self._scopes:
            self._scopes[parts] = self._match(Subject(PART, parts[-1]), self._scope(parts[:-1]))
        return self._scopes[parts]

    def _paragraph(self, paragraph: Paragraph, scope: str) -> str:
        self.lines.append(f"// {printable(paragraph.comment)}")
        handle = self._match(paragraph.subject, scope)
        for statement in paragraph.statements:
            arguments = self._arguments(statement, handle)
            self.lines.append(_include(statement.sequence, handle, arguments))
        return handle

    def _arguments(self, statement: Statement, handle: str) -> list[str]:
        if (parameters := VERBS[statement.verb]) is None:
            return [self._cuts[cut] for cut in statement.arguments]
        stem = handle.removesuffix(f".{statement.subject.kind}")
        pairs = zip(parameters, statement.arguments, strict=True)
        return [self._constant(f"{stem}.{parameter}", value) for parameter, value in pairs]

    def _match(self, subject: Subject, scope: str) -> str:
        name = _words(subject.name)
        is_plain = subject.kind in (PROGRAM, TENSOR, KERNEL, LOOP) and identifier(name) not in self._taken
        handle = self._fresh(name if is_plain else f"{name}.{subject.kind}")
        attribute = f"{subject.attribute} = {attribute_text(subject.name)}"
        self.lines.append(
            f"{handle} = transform.structured.match attributes {{{attribute}}} in {scope} : (!op) -> !op"
        )
        return handle

    def _constant(self, name: str, value: Value) -> str:
        self.lines.append(
            f"{(name := self._fresh(name))} = transform.param.constant {attribute_text(value)} -> !param"
        )
        return name

    def _fresh(self, name: str) -> str:
        name = identifier(name)
        self._taken.add(name := unique_name(name if name[0].isalpha() else f"v{name}", self._taken))
        return f"%{name}"


def _cut_name(cut: Value) -> str:
    if isinstance(cut, NamedTable):
        return _words(cut.name)
    return _words((*strings(cut), "cyclic")) if cut else "whole"


def _words(name: Value) -> str:
    return "_".join(map(str, name)) if isinstance(name, tuple) else str(name)


def _include(sequence: str, subject: str, arguments: list[str]) -> str:
    operands, types = ", ".join([subject, *arguments]), ", ".join(["!op", *["!param"] * len(arguments)])
    return f"transform.include @{sequence} failures(propagate) ({operands}) : ({types}) -> ()"
