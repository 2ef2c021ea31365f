"""Steps ranks through the tables that an exchange compiles to, under an MPI that buffers nothing."""

from collections import defaultdict, deque
from itertools import product

import numpy as np

from meshdsl.emit.communication.rank_messages import SCRATCH


def simulate(tables, buffers):
    """`buffers` has each rank's flat arrays, and they change in place. Combining adds."""
    places = [
        {**dict(enumerate(own)), SCRATCH: np.zeros(size, np.uint64)}
        for own, size in zip(buffers, tables.scratch, strict=True)
    ]
    stages = [deque(range(*tables.first_stages[rank : rank + 2])) for rank in range(len(buffers))]
    posted, waiting, ready = defaultdict(deque), [0] * len(buffers), deque(range(len(buffers)))
    while ready:
        if not stages[rank := ready.popleft()]:
            continue
        (copy, message), (copy_end, message_end) = tables.stages[
            (stage := stages[rank].popleft()) : stage + 2
        ]
        for row in tables.copies[copy:copy_end].tolist():
            _copy(places[rank], *row)
        messages = tables.messages[message:message_end].tolist()
        _check_apart(messages)
        waiting[rank] = len(messages)
        ready += [rank] * (not messages)
        for sends, peer, place, offset, count, _ in messages:
            run = places[rank][place][offset : offset + count]
            assert len(run) == count > 0, "a message leaves its buffer"
            if not posted[peer, rank, not sends]:
                posted[rank, peer, bool(sends)].append(run)
                continue
            other = posted[peer, rank, not sends].popleft()
            assert len(other) == count, "a send and its receive differ in size"
            np.copyto(*((other, run) if sends else (run, other)))
            for end in (rank, peer):
                waiting[end] -= 1
                ready += [end] * (not waiting[end])
    assert not any(waiting), f"deadlock: ranks {np.flatnonzero(waiting)} wait for a send or a receive"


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
