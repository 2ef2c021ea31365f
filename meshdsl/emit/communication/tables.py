"""Rounds as tables that each rank steps through: copy some elements, post some messages, wait, and again."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from meshdsl.collectives.algorithms.mpi_allreduce import LIBRARY
from meshdsl.collectives.algorithms.sparse import Sparse
from meshdsl.collectives.rounds import Transfer
from meshdsl.collectives.selection import Exchange
from meshdsl.emit.communication.chunking import in_steps
from meshdsl.emit.communication.message_sizes import MessageSizes
from meshdsl.emit.communication.rank_messages import Itinerary, Part, Region
from meshdsl.spmd.communication_steps import ExchangeStep
from meshdsl.support.element_types import Integers


class Tables(NamedTuple):
    copies: Integers
    """Combines?, to place and offset, from place and offset, run; then each dimension's count and strides."""
    messages: Integers
    """Sends?, peer, place, offset, count; and where in the scratch there is room to compress it."""
    stages: Integers
    """How many copies and messages lie before each stage. A stage makes its copies, and then its messages."""
    first_stages: Integers
    """For each rank, and after the last."""
    scratch: Integers
    """How many elements each rank needs."""
    collective: Integers | None
    """For the MPI library's all-reduce, after each rank's first stage: its group, place, offset and count."""


def tabulate(moves: Sequence[ExchangeStep], exchange: Exchange | None) -> Tables:
    """The buffers are the moves' sources, and then the target of a move that is alone and not in place."""
    parts = [Part(move, at, at if move.in_place else at + 1) for at, move in enumerate(moves)]
    pieces = [
        (part, *each)
        for part in parts
        for each in zip(part.move.delivery.demand.pieces, part.move.delivery.boxes, strict=True)
    ]
    starts = np.cumsum([0, *(piece.size for _, piece, _ in pieces)])
    ranks = [Itinerary(rank, pieces, starts) for rank in range(len(moves[0].source.storage.boxes))]
    for part in parts:
        for group, box, place in part.move.delivery.copies:
            for each in group:
                ranks[each].opening.append((False, part.in_target(each, place), part.in_source(each, box)))
        for group, box, place in part.move.delivery.arrivals:
            for each in group:
                ranks[each].landings[part, box].append(part.in_target(each, place))
    if exchange:
        _add_rounds(ranks, exchange)

    by_library = exchange and exchange.algorithm == LIBRARY
    collective = np.array([rank.add_collective() for rank in ranks]) if by_library else None

    copies: list[list[int]] = []
    messages: list[list[int]] = []
    stages, first_stages = [(0, 0)], [0]
    for rank in ranks:
        for stage_copies, stage_messages in rank.stages():
            copies += [
                _copy_row(combines, rank.settled(to), rank.settled(source))
                for combines, to, source in stage_copies
            ]
            messages += [
                [sends, peer, *rank.settled(run)[:2], run.size, rank.scratch + room]
                for sends, peer, run, room in stage_messages
            ]
            stages.append((len(copies), len(messages)))
        first_stages.append(len(stages) - 1)
    width = max(map(len, copies), default=6)
    padded = [row + [1, 0, 0] * ((width - len(row)) // 3) for row in copies]
    return Tables(
        np.array(padded or [[0] * width]),
        np.array(messages or [[0] * 6]),
        np.array(stages),
        np.array(first_stages),
        np.array([rank.scratch + rank.staging for rank in ranks]),
        collective,
    )


def _add_rounds(ranks: Sequence[Itinerary], exchange: Exchange) -> None:
    sizes, width = MessageSizes(exchange), exchange.width if isinstance(exchange, Sparse) else 0
    for transfers in _rounds(exchange):
        involved = defaultdict(list)
        for transfer in transfers:
            involved[transfer.source].append(transfer)
            involved[transfer.target].append(transfer)
        for each, own in involved.items():
            ranks[each].add_round(own, sizes, width)


def _rounds(exchange: Exchange) -> Iterator[Sequence[Transfer]]:
    if isinstance(exchange, Sparse):
        yield exchange.uncompressed()
        return
    for transfers in exchange.rounds:
        yield from in_steps(list(transfers), exchange.network.node_numbers)


def _copy_row(combines: bool, to: Region, source: Region) -> list[int]:
    """Dimensions that follow on from each other on both sides are merged, innermost first."""
    dims = [[1, 1, 1]]
    for count, to_stride, from_stride in reversed(
        list(zip(to.counts, to.strides, source.strides, strict=True))
    ):
        inner = dims[-1]
        if (to_stride, from_stride) == (inner[0] * inner[1], inner[0] * inner[2]):
            inner[0] *= count
        elif count > 1:
            dims.append([count, to_stride, from_stride])
    return [combines, to.place, to.offset, source.place, source.offset, dims[0][0], *chain(*dims[1:])]
