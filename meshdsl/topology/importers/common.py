"""What the importers share: the figures that they are given, and lines of settings."""

import re
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from meshdsl.errors import Error, Location, suggest
from meshdsl.support import limits

Sections = dict[str, Any]


@dataclass(frozen=True)
class Assumed:
    """What an imported file leaves open. Figures are written as in a topology file."""

    node: Mapping[str, Any]
    link: Mapping[str, str]
    """Between a node and its switch. For GPUs, that is PCIe."""
    uplink: Mapping[str, str] | None = None
    """Between switches, or between CPU sockets. Like `link` if not given."""
    nvlink: Mapping[str, str] | None = None
    """One NVLink."""
    name: str | None = None
    """Which topology to take, where the file has several."""


def lines(text: str, file: str) -> Iterator[tuple[str, Location]]:
    """The lines that aren't blank, without comments, and joined where one ends in a backslash."""
    pending, first = [], 0
    for number, line in enumerate([*text.split("\n"), ""], start=1):
        line = line.partition("#")[0].strip()
        pending.append(line.removesuffix("\\"))
        first = first or number
        if not line.endswith("\\"):
            if whole := "".join(pending).strip():
                yield whole, Location(file, first)
            pending, first = [], 0


def unused_name(name: str, taken: Container[str]) -> str:
    while name in taken:
        name += "_"
    return name


def check_counts(nodes: int, switches: int, links: int, location: Location) -> None:
    if nodes > limits.RANKS or switches > limits.NAMES or links > limits.LINKS:
        raise Error(
            f"This is over the limit of {limits.RANKS:,} nodes, {limits.NAMES:,} switches "
            f"or {limits.LINKS:,} links.",
            location,
        )


def settings(text: str, known: list[str], location: Location) -> dict[str, str]:
    """The `key=value` words of a line. Keys ignore case."""
    spellings = {key.lower(): key for key in known}
    settings: dict[str, str] = {}
    for word in re.sub(" ?= ?", "=", " ".join(text.split())).split():
        written, equals, value = word.partition("=")
        if not equals:
            raise Error(
                f'"{word}" is not a setting. Write it as key=value, with no spaces in lists.', location
            )
        if not (key := spellings.get(written.lower())):
            raise Error(f'Unknown key "{written}". {suggest(written, known)}', location)
        if key in settings:
            raise Error(f'"{key}" is given twice. Keep one.', location)
        settings[key] = value.strip('"')
    return settings
