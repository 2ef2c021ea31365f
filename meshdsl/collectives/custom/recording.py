"""Run a user's algorithm on one exchange, and record its rounds."""

import reprlib
import traceback
from collections.abc import Iterable, Iterator
from copy import copy, deepcopy
from dataclasses import dataclass
from numbers import Integral

import numpy as np

from meshdsl.collectives.checker import TransferRow
from meshdsl.collectives.custom.algorithm import Algorithm, Send, name_of
from meshdsl.collectives.custom.fixed_rounds import FixedRounds, RecordedRounds, fingerprint
from meshdsl.collectives.custom.groups import GroupExchange, group_exchanges
from meshdsl.collectives.problem import CommProblem
from meshdsl.errors import Error, Location, is_own

MOST_ROWS = 2**21
"""Of rounds, transfers and ranges together. It ends a generator that never would."""


@dataclass(frozen=True, eq=False)
class AlgorithmSnapshot(Algorithm):
    """A private copy of a user's algorithm. Later changes to theirs don't reach it, and it can be hashed."""

    name: str
    algorithm: Algorithm


def frozen(algorithm: Algorithm) -> Algorithm:
    if isinstance(algorithm, FixedRounds | RecordedRounds | AlgorithmSnapshot):
        return algorithm
    try:
        private = deepcopy(algorithm)
    except Exception:  # It holds something like a module or an open file.
        private = copy(algorithm)
    return AlgorithmSnapshot(name_of(algorithm), private)


def record(algorithm: Algorithm, problem: CommProblem, kind: str) -> FixedRounds | None:
    """Its rounds, which are still to be checked. None if it doesn't apply."""
    match algorithm:
        case FixedRounds():
            return algorithm
        case RecordedRounds():
            return dict(algorithm.recorded).get(fingerprint(kind, problem.spec))
        case AlgorithmSnapshot():
            return record(algorithm.algorithm, problem, kind)
    exchanges, recorder = group_exchanges(problem, kind), _Recorder()
    try:
        if not all(algorithm.applies(each) for each in exchanges):
            return None
        rows = [row for each in exchanges for row in recorder.rows(algorithm, each)]
    except Error:
        raise
    except Exception as error:
        raise Error(
            f"it raised {type(error).__name__}: {error}. "
            "Correct it, or let its applies() return False for such an exchange.",
            _innermost_line(error),
        ) from error
    return FixedRounds(name_of(algorithm), rows)


def _innermost_line(error: Exception) -> Location | None:
    """In the file of the user's method, and not in a library that it called."""
    frames = [each for each in traceback.extract_tb(error.__traceback__) if not is_own(each.filename)]
    own = [each for each in frames if each.filename == frames[0].filename]
    return Location(own[-1].filename, own[-1].lineno or 0) if own else None


class _Recorder:
    def __init__(self) -> None:
        self._count = 0

    def rows(self, algorithm: Algorithm, exchange: GroupExchange) -> Iterator[TransferRow]:
        rounds = self._items(algorithm.rounds(exchange), "its rounds() gave", "Return or yield the rounds.")
        for number, transfers in enumerate(rounds):
            for transfer in self._items(transfers, f"round {number} is", "Make it a list of md.Send."):
                yield from self._rows_of(number, transfer)

    def _rows_of(self, number: int, transfer: object) -> Iterator[TransferRow]:
        if not isinstance(transfer, tuple) or len(transfer) not in (3, 4):
            raise Error(
                f"round {number} has {reprlib.repr(transfer)} for a transfer. "
                "Make each round a list of md.Send(source, target, elements)."
            )
        source, target, elements, combines = Send(*transfer)
        where = f"in round {number}, the transfer from {source!r} to {target!r}"
        if not all(_is_number(rank) for rank in (source, target)):
            raise Error(f"{where} doesn't join two ranks. Give whole numbers, as in exchange.ranks.")
        if not isinstance(combines, bool | np.bool_):
            raise Error(f"{where} has combines={reprlib.repr(combines)}. Give True or False.")
        remedy = "Give a range with step 1, such as piece.elements, or a list of them."
        spans = [elements] if isinstance(elements, range) else elements
        for span in self._items(spans, f"{where} carries", remedy):
            if not (
                isinstance(span, range) and span.step == 1 and all(map(_is_number, (span.start, span.stop)))
            ):
                raise Error(f"{where} carries {reprlib.repr(span)}. {remedy}")
            if span:
                yield TransferRow(number, int(source), int(target), span.start, span.stop, int(combines))

    def _items(self, given: object, what: str, remedy: str) -> Iterator[object]:
        if not isinstance(given, Iterable) or isinstance(given, Send | str):
            raise Error(f"{what} {reprlib.repr(given)}. {remedy}")
        for item in given:
            self._count += 1
            if self._count > MOST_ROWS:
                raise Error(f"it gave over {MOST_ROWS:,} rounds, transfers and ranges. End it sooner.")
            yield item


def _is_number(given: object) -> bool:
    return isinstance(given, Integral) and not isinstance(given, bool) and abs(int(given)) < 2**63
