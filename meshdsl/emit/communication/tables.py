"""Compile rounds to the tables that each rank interprets: copy, post messages, wait, and again."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate, chain, pairwise
from typing import NamedTuple

import numpy as np

from meshdsl.collectives.algorithms.mpi_allreduce import LIBRARY
from meshdsl.collectives.algorithms.sparse import SparseExchange
from meshdsl.collectives.rounds import Transfer
from meshdsl.collectives.selection import Exchange
from meshdsl.collectives.spec import Piece
from meshdsl.emit.communication.rank_messages import FlatRegion, MoveBuffers, RankMessages
from meshdsl.sharding.boxes import Box
from meshdsl.spmd.communication_steps import ExchangeStep
from meshdsl.spmd.moving_broadcast import MovingBroadcastStep
from meshdsl.support.element_types import Integers


class MessageTables(NamedTuple):
    copies: Integers
    """Whether it combines, target buffer and offset, source buffer and offset, and contiguous length.

    A count, a target stride and a source stride follow for each outer dimension.
    """
    messages: Integers
    """Whether it is a send, peer, buffer, offset, count, and the scratch offset at which to compress it."""
    stages: Integers
    """How many copies and messages lie before each stage. A stage makes its copies, and then its messages."""
    first_stages: Integers
    """For each rank, and after the last. Where the root moves, all ranks come again for each root."""
    scratch: Integers
    """How many elements each rank needs."""
    collective: Integers | None
    """For the MPI library's all-reduce, after a rank's first stage: its group, buffer, offset and count."""


def tabulate(moves: Sequence[ExchangeStep], exchange: Exchange | None) -> MessageTables:
    """The buffers are the moves' sources, and then the target of a move that is alone and not in place."""
    if isinstance(move := moves[0], MovingBroadcastStep):
        ranks = [rank for step, own in move.by_root() for rank in _rank_messages([step], own)]
        tables = _flattened(ranks, None)
        return tables._replace(scratch=tables.scratch.reshape(-1, len(move.source.storage.boxes)).max(axis=0))
    ranks = _rank_messages(moves, exchange)
    by_library = exchange and exchange.algorithm == LIBRARY
    return _flattened(ranks, np.array([rank.add_collective() for rank in ranks]) if by_library else None)


def tabulate_by_round(
    moves: Sequence[ExchangeStep], exchange: Exchange
) -> tuple[MessageTables, dict[tuple[int, int], tuple[int, int]]]:
    """For in-place rounds with computing between them, so that each packs and unpacks its own pieces.

    It also gives the first stage and the end of each rank's part in each round.
    """
    _, pieces, starts = _pieces(moves)
    turns: dict[tuple[int, int], RankMessages] = {}
    for number, transfers in enumerate(exchange.rounds):
        for rank, own in _by_rank(transfers).items():
            turn = turns[rank, number] = RankMessages(rank, pieces, starts)
            for span in (span for each in own if each.target == rank for span in each.spans):
                for part, _, box in pieces[
                    bisect_right(starts, span.start) - 1 : bisect_left(starts, span.stop)
                ]:
                    turn.destinations[part, box] = [part.in_target(rank, box)]
            turn.add_round(own, exchange.spec.itemsize, 0)
    tables, scratch = _flattened(list(turns.values()), None), np.zeros(exchange.network.size, np.int64)
    np.maximum.at(scratch, [rank for rank, _ in turns], tables.scratch)
    return tables._replace(scratch=scratch), dict(
        zip(turns, pairwise(tables.first_stages.tolist()), strict=True)
    )


def _pieces(
    moves: Sequence[ExchangeStep],
) -> tuple[list[MoveBuffers], list[tuple[MoveBuffers, Piece, Box]], list[int]]:
    """The moves' buffers, their pieces, and where in the spec each of those starts."""
    parts = [MoveBuffers(move, at, at if move.in_place else at + 1) for at, move in enumerate(moves)]
    pieces = [
        (part, *each)
        for part in parts
        for each in zip(part.move.delivery.spec.pieces, part.move.delivery.boxes, strict=True)
    ]
    return parts, pieces, [0, *accumulate(piece.size for _, piece, _ in pieces)]


def _rank_messages(moves: Sequence[ExchangeStep], exchange: Exchange | None) -> list[RankMessages]:
    parts, pieces, starts = _pieces(moves)
    ranks = [RankMessages(rank, pieces, starts) for rank in range(len(moves[0].source.storage.boxes))]
    for part in parts:
        for group, box, place in part.move.delivery.copies:
            for each in group:
                ranks[each].prologue.append((False, part.in_target(each, place), part.in_source(each, box)))
        for group, box, place in part.move.delivery.arrivals:
            for each in group:
                ranks[each].destinations[part, box].append(part.in_target(each, place))
    if exchange:
        _add_rounds(ranks, exchange)
    return ranks


def _flattened(ranks: Sequence[RankMessages], collective: Integers | None) -> MessageTables:
    copies: list[list[int]] = []
    messages: list[list[int]] = []
    stages, first_stages = [(0, 0)], [0]
    for rank in ranks:
        for stage_copies, stage_messages in rank.stages():
            copies += [
                _copy_row(combines, rank.resolved(to), rank.resolved(source))
                for combines, to, source in stage_copies
            ]
            messages += [
                [sends, peer, *rank.resolved(run)[:2], run.size, rank.scratch + room]
                for sends, peer, run, room in stage_messages
            ]
            stages.append((len(copies), len(messages)))
        first_stages.append(len(stages) - 1)
    width = max(map(len, copies), default=6)
    padded = [row + [1, 0, 0] * ((width - len(row)) // 3) for row in copies]
    return MessageTables(
        np.array(padded or [[0] * width]),
        np.array(messages or [[0] * 6]),
        np.array(stages),
        np.array(first_stages),
        np.array([rank.scratch + rank.staging for rank in ranks]),
        collective,
    )


def row_width(exchange: Exchange | None) -> int:
    """The length of the rows by which its messages are compressed, or 0 if they aren't."""
    return exchange.width if isinstance(exchange, SparseExchange) else 0


def _add_rounds(ranks: Sequence[RankMessages], exchange: Exchange) -> None:
    rounds = [exchange.uncompressed()] if isinstance(exchange, SparseExchange) else exchange.rounds
    for transfers in rounds:
        for each, own in _by_rank(transfers).items():
            ranks[each].add_round(own, exchange.spec.itemsize, row_width(exchange))


def _by_rank(transfers: Sequence[Transfer]) -> dict[int, list[Transfer]]:
    involved = defaultdict(list)
    for transfer in transfers:
        involved[transfer.source].append(transfer)
        involved[transfer.target].append(transfer)
    return involved


def _copy_row(combines: bool, to: FlatRegion, source: FlatRegion) -> list[int]:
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
    return [combines, to.buffer, to.offset, source.buffer, source.offset, dims[0][0], *chain(*dims[1:])]
