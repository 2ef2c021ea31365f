"""Slurm-style host lists, such as `cpu[00-15,20],login`."""

import itertools
import math
import re
from collections.abc import Iterable

from meshdsl.errors import Error, Location
from meshdsl.support import limits

_LIST_ITEM = re.compile(r"(?:[^,\[\]]|\[[^\[\]]*\])+")
_BRACKET = re.compile(r"\[([^\[\]]*)\]")
_RANGE = re.compile(r"([0-9]{1,18})(?:\s*-\s*([0-9]{1,18}))?")
_NAME = re.compile(r"\w[\w.:/@+-]*")


class HostListExpander:
    """Expands the host lists of one file, and counts their names."""

    def __init__(self) -> None:
        self._count = 0

    def expand(self, text: str, location: Location) -> list[str]:
        names = expand(text, location)
        self._count += len(names)
        if self._count > limits.MENTIONS:
            raise Error(f"The host lists together are over the limit of {limits.MENTIONS:,} names.", location)
        return names


def expand(text: str, location: Location | None = None) -> list[str]:
    """The names in a host list, in order. Zero padding is kept."""
    if _LIST_ITEM.sub("", text).strip(","):
        raise Error(f'The brackets in "{text}" do not pair up. Write a list like "cpu[0-3,8]".', location)
    names: list[str] = []
    for item in filter(None, map(str.strip, _LIST_ITEM.findall(text))):
        parts = _BRACKET.split(item)
        if len(parts) > 2 * limits.NAME_LENGTH + 1:
            raise Error(f"These names are over the limit of {limits.NAME_LENGTH} characters.", location)
        numbers = [_ranges(inside, location) for inside in parts[1::2]]
        if len(names) + math.prod(sum(len(run) for run, _ in each) for each in numbers) > limits.NAMES:
            raise Error(f'"{text}" has more than {limits.NAMES:,} names, which is the limit.', location)
        choices = [[part] for part in parts]
        choices[1::2] = [[f"{n:0{width}}" for run, width in each for n in run] for each in numbers]
        names += (check_name("".join(each), location) for each in itertools.product(*choices))
    if not names:
        raise Error('A name is missing. Write one like "cpu0" or "cpu[0-3]".', location)
    return names


def check_name(name: str, location: Location | None) -> str:
    if not _NAME.fullmatch(name) or len(name) > limits.NAME_LENGTH:
        raise Error(
            f"{name[:80]!r} is not a name. Use up to {limits.NAME_LENGTH} letters, digits and _ . : / @ + -, "
            "starting with a letter or a digit.",
            location,
        )
    return name


def _ranges(text: str, location: Location | None) -> list[tuple[range, int]]:
    """The runs of numbers between two brackets, each with its padded width."""
    runs = []
    for part in text.split(","):
        ends = _RANGE.fullmatch(part.strip())
        if not ends or int(ends[1]) > int(ends[2] or ends[1]):
            raise Error(f'"[{text}]" is not a list of rising ranges. Write it like "[0-3,8]".', location)
        runs.append((range(int(ends[1]), int(ends[2] or ends[1]) + 1), len(ends[1])))
    return runs


def compress(names: Iterable[str]) -> str:
    """A host list that expands to these names, in this order."""
    runs: list[tuple[str, str, str]] = []
    for name in names:
        stem = name.rstrip("0123456789")
        digits = name[len(stem) :]
        if not 0 < len(digits) <= 18:
            runs.append((name, "", ""))
            continue
        last_stem, first, last = runs[-1] if runs else ("", "", "")
        if last and stem == last_stem and digits == f"{int(last) + 1:0{len(first)}}":
            runs[-1] = (stem, first, digits)
        else:
            runs.append((stem, digits, digits))
    return ",".join(stem + (first if first == last else f"[{first}-{last}]") for stem, first, last in runs)
