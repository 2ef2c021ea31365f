"""The places of Python loops, as origins. A loop unrolls once a retrace has decided on its place."""

from collections.abc import Hashable
from dataclasses import dataclass, field

SHORT = 12
"""A loop of no more iterations unrolls wherever that gives simpler kernels."""
LONG = 40
"""Unrolling this many iterations is worth a warning."""


@dataclass(unsafe_hash=True)
class LoopSite:
    stack: tuple[Hashable, ...]
    """The calls that lead to it, since a loop may have to unroll for one caller only."""
    trips: int | None = field(compare=False)
    reason: str = field(default="", compare=False)
    """Why it unrolls."""


def sites_in(origins: frozenset[Hashable], most_trips: int | None = None) -> frozenset[Hashable]:
    sites = (each for each in origins if isinstance(each, LoopSite))
    return frozenset(
        x for x in sites if most_trips is None or (x.trips is not None and x.trips <= most_trips)
    )


def arguments_in(origins: frozenset[Hashable]) -> frozenset[Hashable]:
    return frozenset(each for each in origins if isinstance(each, tuple) and each[0] == "argument")
