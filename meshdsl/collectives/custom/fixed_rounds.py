"""Algorithms as plain data: what is left of a user's algorithm in a plan."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from meshdsl.collectives.checker import TransferRow, by_round
from meshdsl.collectives.custom.algorithm import Algorithm, Send, checked_name
from meshdsl.collectives.custom.groups import GroupExchange
from meshdsl.collectives.spec import CommSpec
from meshdsl.errors import Error, caller
from meshdsl.support.element_types import Integers

_COLUMNS = len(TransferRow._fields)


@dataclass(frozen=True, init=False, repr=False)
class FixedRounds(Algorithm):
    """The rounds of one exchange, as a table. They are checked when they are used.

    Args:
        name: What reports call it.
        table: Rows of integers: round, source, target, start, stop, and 1 if it combines or else 0.

    Example:
        >>> swap = md.FixedRounds("swap", [[0, 0, 1, 0, 4, 1], [0, 1, 0, 0, 4, 1]])
        >>> mesh.collective("all_reduce", "data", 16, swap).fixed_rounds == swap
        True
    """

    name: str
    rows: tuple[TransferRow, ...]
    """Sorted, so a target combines what arrives in a round in the order of the sources."""

    def __init__(self, name: str, table: ArrayLike) -> None:
        object.__setattr__(self, "name", checked_name(name))
        object.__setattr__(self, "rows", _sorted_rows(name, table))

    @property
    def table(self) -> Integers:
        """The rows, as a new array."""
        return np.array(self.rows, dtype=np.int64).reshape(-1, _COLUMNS)

    @cached_property
    def digest(self) -> str:
        """A short text that tells its table from others."""
        return _digest(self.rows)

    def rounds(self, exchange: GroupExchange) -> Iterator[list[Send]]:
        """The first group gives the rounds of all.

        Args:
            exchange: One group's part.

        Example:
            >>> class Delayed(md.Algorithm):
            ...     def rounds(self, exchange):
            ...         return [[], *md.FixedRounds("copy", [[0, 0, 1, 0, 4, 0]]).rounds(exchange)]
            >>> mesh.collective("broadcast", "data", 16, Delayed()).fixed_rounds.table.tolist()
            [[1, 0, 1, 0, 4, 0]]
        """
        for rows in by_round(self.rows if exchange.ranks == exchange.groups[0] else ()):
            yield [Send(x.source, x.target, range(x.start, x.stop), bool(x.combines)) for x in rows]

    def __repr__(self) -> str:
        return f"md.FixedRounds({json.dumps(self.name)}, {json.dumps(self.rows)})"


@dataclass(frozen=True, init=False, repr=False)
class RecordedRounds(Algorithm):
    """What an algorithm gave for each exchange of a plan. It stands for that algorithm in `plan.directives`.

    Args:
        name: The algorithm's.
        tables: Tables as for `md.FixedRounds`, by the fingerprint of the only exchange that each applies to.

    Example:
        >>> md.RecordedRounds("swap", {"all_reduce:5f1d3a": [[0, 0, 1, 0, 4, 1], [0, 1, 0, 0, 4, 1]]}).name
        'swap'
    """

    name: str
    recorded: tuple[tuple[str, FixedRounds], ...]

    def __init__(self, name: str, tables: Mapping[str, ArrayLike]) -> None:
        if not isinstance(tables, Mapping) or not all(isinstance(key, str) for key in tables):
            raise Error("RecordedRounds takes tables by fingerprint, as plan.directives prints.", caller())
        object.__setattr__(self, "name", checked_name(name))
        object.__setattr__(self, "recorded", tuple((x, FixedRounds(name, tables[x])) for x in sorted(tables)))

    @property
    def tables(self) -> dict[str, tuple[TransferRow, ...]]:
        """The rows, by fingerprint."""
        return {key: fixed.rows for key, fixed in self.recorded}

    def __repr__(self) -> str:
        return f"md.RecordedRounds({json.dumps(self.name)}, {json.dumps(self.tables)})"


def fingerprint(kind: str, spec: CommSpec) -> str:
    return f"{kind}:{_digest([spec.pieces, spec.itemsize, spec.reduces])}"


def _digest(numbers: object) -> str:
    return hashlib.sha256(json.dumps(numbers, default=int).encode()).hexdigest()[:16]


def _sorted_rows(name: str, table: ArrayLike) -> tuple[TransferRow, ...]:
    try:
        array = np.asarray(table)
    except (ValueError, TypeError):
        array = np.array(None)
    if array.shape in ((0,), (0, _COLUMNS)):
        return ()
    if array.dtype.kind not in "iu" or array.shape[1:] != (_COLUMNS,):
        columns = ", ".join(TransferRow._fields)
        raise Error(f'the rounds of "{name}" are no table. Give rows of six integers: {columns}.', caller())
    rows = sorted(map(TransferRow._make, array.tolist()))
    for row in rows:
        if not 0 <= row.round < 2**63 or row.combines not in (0, 1):
            raise Error(
                f'the rounds of "{name}" have the row {list(row)}. '
                "Number the rounds from 0, and end a row with 1 if it combines or else 0.",
                caller(),
            )
    return tuple(rows)
