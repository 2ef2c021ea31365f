"""Escaping, measuring and wrapping text for a terminal. wcwidth is slow to import, so ASCII does without."""

import math
import re

NARROWEST = 24
"""The fewest columns that tables can be laid out in."""
_NUMBER_BEFORE_UNIT = re.compile(r"(?<!\S)([\d.]+) ")


def printable(text: str) -> str:
    """Escape the characters that would control a terminal, or that XML refuses."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def length(text: str) -> int:
    """The width in columns: East Asian characters take two, and accents none."""
    if text.isascii():
        return len(text)
    import wcwidth

    return wcwidth.width(text)


def wrapped(text: str, width: float = math.inf, indent: int = 0, hanging: int = 2) -> list[str]:
    """Break printable text at spaces, but not between a number and its unit."""
    if indent + length(text) <= width:
        return [" " * indent + text]
    import wcwidth

    lines = wcwidth.wrap(
        _NUMBER_BEFORE_UNIT.sub("\\1\N{NO-BREAK SPACE}", text),
        int(width),
        initial_indent=" " * indent,
        subsequent_indent=" " * (indent + hanging),
        line_break="ascii",
        break_on_hyphens=False,
    )
    return [line.replace("\N{NO-BREAK SPACE}", " ") for line in lines]
