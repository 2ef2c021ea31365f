"""Carry out a round that combines large messages within hosts in smaller steps, which suit the caches.

The same bytes pass between the same ranks. Between hosts each step would pay the latency again, so those
rounds stay whole.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from meshdsl.collectives.rounds import Transfer
from meshdsl.support.element_types import Integers

SEGMENT_BYTES = 2**20
LONGEST_SHORT = 2**15
"""In bytes. Up to here, a message within a host costs more in waiting than in copying."""
_MOST_TRANSFERS = 2**12
"""That one round's segments have. Each is a row in the tables."""


def in_steps(transfers: Sequence[Transfer], hosts: Integers) -> Iterator[Sequence[Transfer]]:
    """Rounds that together do what this one does. `hosts` has each rank's."""
    largest = max((each.nbytes for each in transfers), default=0)
    if largest <= LONGEST_SHORT or not _can_be_cut(transfers, hosts):
        yield transfers
        return
    count = max(min(-(-largest // SEGMENT_BYTES), _MOST_TRANSFERS // len(transfers)), 1)
    is_swap = _is_swap(transfers)
    for segment in zip(*(_cut(each, count) for each in transfers), strict=True):
        for step in _shared_out(segment) if is_swap else [segment]:
            yield [each for each in step if each.nbytes]


def _can_be_cut(transfers: Sequence[Transfer], hosts: Integers) -> bool:
    """An element must travel in the same segment everywhere, or it could be sent after it has changed."""
    spans = sorted((x.start, x.stop) for spans in {each.spans for each in transfers} for x in spans)
    return all(each.combines and hosts[each.source] == hosts[each.target] for each in transfers) and all(
        first[1] <= second[0] for first, second in pairwise(spans)
    )


def _is_swap(transfers: Sequence[Transfer]) -> bool:
    """Whether the ranks form pairs, in which both would work out the same sums."""
    sent = {each.source: (each.target, each.spans) for each in transfers}
    return len(sent) == len(transfers) and all(sent.get(x.target) == (x.source, x.spans) for x in transfers)


def _shared_out(swap: Sequence[Transfer]) -> list[list[Transfer]]:
    """Each of a pair works out half of the sums, and hands them to the other."""
    terms, sums = [], []
    for transfer in swap:
        halves = _cut(transfer, 2)
        own, other = halves if transfer.source < transfer.target else halves[::-1]
        terms.append(other)
        sums.append(own._replace(combines=False))
    return [terms, sums]


def _cut(transfer: Transfer, count: int) -> list[Transfer]:
    """Into nearly equal parts, of which some may be empty."""
    size, parts = sum(map(len, transfer.spans)), []
    for first, end in pairwise(size * at // count for at in range(count + 1)):
        spans, skipped = [], 0
        for span in transfer.spans:
            spans.append(span[max(first - skipped, 0) : max(end - skipped, 0)])
            skipped += len(span)
        nbytes = transfer.nbytes * (end - first) // max(size, 1)
        parts.append(transfer._replace(nbytes=nbytes, spans=tuple(filter(None, spans))))
    return parts
