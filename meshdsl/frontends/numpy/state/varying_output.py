"""Allow for printed text that differs between a trace's calls, since no result depends on it."""

import re
import sys
import warnings
from collections.abc import Sequence
from dataclasses import replace

from meshdsl.errors import Error
from meshdsl.frontends.numpy.placeholders import ONLY_FOR_OUTPUT
from meshdsl.graph.actions import Template, TextField, filled
from meshdsl.tensor.ir import Op, OutputOp, TensorBlock
from meshdsl.tensor.traversal import walk

_NUMBER = re.compile(r"( *(?:-?\d+(?:\.\d*)?(?:e[-+]?\d+)?|\?))")


def reconcile_outputs(first: Sequence[Op], second: Sequence[Op]) -> None:
    """Makes the outputs of two calls equal, where they differ in a harmless way."""
    ours, theirs = _outputs(first), _outputs(second)
    repeated = {each.location for each in theirs}
    for each in ours:
        action = each.action
        if each.location not in repeated and action.destination in ("stdout", "stderr") and not each.values:
            # Such as a note that a cache is being filled. That has happened by now.
            print(filled(action.text, ()), end="", file=getattr(sys, action.destination))
            each.action = replace(action, text=())
    for a, b in zip(_outputs(first), theirs, strict=False):
        if a.location == b.location and a.action.text != b.action.text:
            _mask_numbers(a, b)


def _outputs(ops: Sequence[Op]) -> list[OutputOp]:
    return [each for each in walk(TensorBlock(list(ops))) if isinstance(each, OutputOp) and each.action.text]


def _mask_numbers(a: OutputOp, b: OutputOp) -> None:
    """A number such as the elapsed time is that of the trace, and would be wrong in every run."""
    if a.action.writes_file or _outline(a.action.text) != _outline(b.action.text):
        if any(isinstance(each, TextField) for each in a.action.text):
            raise Error(f"this text differs each time that it is made. Perhaps {ONLY_FOR_OUTPUT}", a.location)
        return
    text = tuple(
        _masked(ours, theirs) if isinstance(ours, str) and isinstance(theirs, str) else ours
        for ours, theirs in zip(a.action.text, b.action.text, strict=True)
    )
    if text != a.action.text and a.location:
        message = 'this prints a number that only tracing knows, such as a time, so a run prints "?" for it'
        warnings.warn_explicit(message, UserWarning, a.location.file, a.location.line)
    a.action, b.action = replace(a.action, text=text), replace(b.action, text=text)


def _outline(text: Template) -> list[object]:
    return [_NUMBER.split(each)[::2] if isinstance(each, str) else each for each in text]


def _masked(ours: str, theirs: str) -> str:
    pairs = zip(_NUMBER.split(ours), _NUMBER.split(theirs), strict=True)
    return "".join(a if a == b else " " * a.startswith(" ") + "?" for a, b in pairs)
