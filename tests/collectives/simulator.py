"""Steps ranks through the tables that an exchange compiles to, under an MPI that buffers nothing."""

from collections import defaultdict, deque
from itertools import product

import numpy as np

from meshdsl.emit.communication.rank_messages import SCRATCH


def run_ranks(ranks, deliver):
    """Each rank is an iterator over its rounds, which list whether it sends, the peer, and the message.

    It posts a round and waits for all of it. Messages between two ranks meet in the order of their posting.
    """
    posted, waiting, ready = defaultdict(deque), [0] * len(ranks), deque(range(len(ranks)))
    while ready:
        if (messages := next(ranks[rank := ready.popleft()], None)) is None:
            continue
        waiting[rank] = len(messages)
        ready += [rank] * (not messages)
        for sends, peer, message in messages:
            if not posted[peer, rank, not sends]:
                posted[rank, peer, bool(sends)].append(message)
                continue
            other = posted[peer, rank, not sends].popleft()
            deliver(*((message, other) if sends else (other, message)))
            for end in (rank, peer):
                waiting[end] -= 1
                ready += [end] * (not waiting[end])
    assert not any(waiting), f"deadlock: ranks {np.flatnonzero(waiting)} wait for a send or a receive"


def stages_of(tables, row):
    """The copies and the messages of each stage of a rank. Where the root moves, a row is of a root too."""
    for stage in range(*tables.first_stages[row : row + 2]):
        (copy, message), (copy_end, message_end) = tables.stages[stage : stage + 2]
        _check_apart(messages := tables.messages[message:message_end].tolist())
        yield tables.copies[copy:copy_end].tolist(), messages


def simulate(tables, buffers):
    """`buffers` has each rank's flat arrays, and they change in place. Combining adds."""

    def rounds(rank):
        places = {**dict(enumerate(buffers[rank])), SCRATCH: np.zeros(tables.scratch[rank], np.uint64)}
        for copies, messages in stages_of(tables, rank):
            for row in copies:
                _copy(places, *row)
            yield [
                (sends, peer, _run(places[place], at, count)) for sends, peer, place, at, count, _ in messages
            ]

    def deliver(sent, received):
        assert len(sent) == len(received), "a send and its receive differ in size"
        np.copyto(received, sent)

    run_ranks(list(map(rounds, range(len(buffers)))), deliver)


def _run(buffer, offset, count):
    run = buffer[offset : offset + count]
    assert len(run) == count > 0, "a message leaves its buffer"
    return run


def _check_apart(messages):
    """MPI may fill a receive's buffer at any time until its wait."""
    runs = sorted((place, offset, offset + count, sends) for sends, _, place, offset, count, _ in messages)
    ends = defaultdict(int)
    for place, start, end, sends in runs:
        assert start >= max(ends[place, 0], 0 if sends else ends[place, 1]), (
            "a receive overlaps another message"
        )
        ends[place, sends] = max(ends[place, sends], end)


def _copy(places, combines, to_place, to, from_place, source, run, *dims):
    for steps in product(*map(range, dims[::3])):
        into, out_of = (
            start + sum(map(int.__mul__, steps, dims[at::3])) for start, at in ((to, 1), (source, 2))
        )
        target = places[to_place][into : into + run]
        assert len(target) == run, "a copy leaves its buffer"
        target[:] = places[from_place][out_of : out_of + run] + (target if combines else 0)
