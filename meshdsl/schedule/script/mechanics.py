"""The named sequences behind a script's statements. Their text follows from their names, and from no plan."""

import re
from collections.abc import Collection, Iterable
from functools import cache
from pathlib import Path
from string import Template

from meshdsl.schedule.script.statements import VERBS

ALIASES = """\
!op = !transform.any_op
!value = !transform.any_value
!param = !transform.any_param
"""
PARTITION = "partition"
"""The sequence that ends the main one."""

_LOCALISE = "localise_pieces"
_WITH_CUTS = re.compile(r"(\w+)_([1-9]\d?)d")
_SPLIT = re.compile(r"keep_range_of_d(\d\d?)")


def verb_of(sequence: str) -> tuple[str, tuple[str, ...]] | None:
    """The verb that a sequence stands for, if any, with its parameters."""
    if (found := _WITH_CUTS.fullmatch(sequence)) and VERBS.get(found[1], ()) is None:
        return found[1], tuple(f"d{number}" for number in range(int(found[2])))
    parameters = VERBS.get(sequence)
    return None if parameters is None else (sequence, parameters)


def split_loops(sequences: Iterable[str]) -> list[int]:
    """The positions of the loops that these sequences split."""
    return sorted(int(found[1]) for each in sequences if (found := _SPLIT.fullmatch(each)))


def mechanics(sequences: Iterable[str], loops: Collection[int]) -> str:
    """The definitions of those of the sequences that are verbs, and of all that partitions a payload."""
    for_a_verb, *general = _templates()
    texts = [_verb(for_a_verb, each) for each in dict.fromkeys(sequences) if verb_of(each)]
    splits = "".join(_include(f"keep_range_of_d{loop}") for loop in loops)
    localise = _include(_LOCALISE) if loops else ""
    for each in general:
        if "loop" in each.get_identifiers():
            texts += [each.substitute(loop=loop) for loop in loops]
        elif loops or f"named_sequence @{_LOCALISE}(" not in each.template:
            texts.append(each.template.replace("$splits\n", splits).replace("$localise\n", localise))
    return "\n".join(texts)


def _include(sequence: str) -> str:
    return f"    transform.include @{sequence} failures(propagate) (%module) : (!op) -> ()\n"


def _verb(template: Template, sequence: str) -> str:
    verb, parameters = verb_of(sequence) or ("", ())
    merged = f"transform.merge_handles {', '.join(f'%{each}' for each in parameters)} : !param"
    return template.substitute(
        sequence=sequence,
        verb=verb,
        parameters="".join(f", %{each}: !param {{transform.readonly}}" for each in parameters),
        values=merged if parameters else "transform.param.constant unit -> !param",
    )


@cache
def _templates() -> list[Template]:
    text = Path(__file__).with_name("mechanics.mlir").read_text(encoding="utf-8")
    return list(map(Template, re.split(r"(?<=\n  }\n)\n", text)))
