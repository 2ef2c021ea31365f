"""Text as a terminal shows it."""

import math
import re
import unicodedata
from collections.abc import Iterator

NARROWEST = 24
"""The fewest columns that tables can be laid out in."""
_WORD = re.compile(r"(?:[\d.]+ )?\S+\s*")
"""A number stays with its unit."""


def printable(text: str) -> str:
    """With escapes for the characters that would steer a terminal, or that XML refuses."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def length(text: str) -> int:
    """In columns: East Asian characters take two, and accents none."""
    if text.isascii():
        return len(text)
    return sum(
        1 + (unicodedata.east_asian_width(each) in "WF") for each in text if not unicodedata.combining(each)
    )


def padded(text: str, width: int) -> str:
    return text + " " * (width - length(text))


def wrapped(text: str, width: float = math.inf, indent: int = 0, hanging: int = 2) -> list[str]:
    """Lines that break between words, or inside a word that is longer than a line."""
    if indent + length(text) <= width:
        return [" " * indent + text]
    lines = [" " * indent]
    for word in _WORD.findall(text):
        for piece in _pieces(word, width - indent - hanging):
            if lines[-1].strip() and length(lines[-1] + piece.rstrip()) > width:
                lines.append(" " * (indent + hanging))
            lines[-1] += piece
    return [line.rstrip() for line in lines]


def _pieces(word: str, width: float) -> Iterator[str]:
    start = taken = 0
    for at, character in enumerate(word.rstrip()):
        if (taken := taken + length(character)) > width:
            yield word[start:at]
            start, taken = at, length(character)
    yield word[start:]
