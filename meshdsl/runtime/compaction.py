"""Results whose length is data. Each rank keeps the rows of its own box that a mask selects, so none move."""

from dataclasses import replace

import numpy as np

from meshdsl.runtime.array import DistributedArray
from meshdsl.runtime.local_parts import undealt
from meshdsl.runtime.mpi.world import Communicator
from meshdsl.runtime.storage import ShardBuffer
from meshdsl.sharding.boxes import Boxes

_CHUNK = 2**16
"""NumPy makes an index of each row that it selects, so it is given only so many at a time."""


def compacted(
    array: DistributedArray, mask: DistributedArray, dim: int, comm: Communicator
) -> DistributedArray:
    """The mask is cut as that dimension is. The ranks exchange only their counts, and must all call this."""
    array, mask = _undealt(array, comm), _undealt(mask, comm)
    counts = np.empty(comm.size, np.int64)
    comm.Allgather(np.array([np.count_nonzero(mask.local)], np.int64), counts)
    pieces, owned = mask.buffer.owned, array.buffer.owned
    # Replicas count once. An empty piece goes before the one that begins at its place.
    _, firsts, which = np.unique(
        np.hstack([pieces.low, pieces.high]), axis=0, return_index=True, return_inverse=True
    )
    ends = np.cumsum(counts[firsts])
    low, high = owned.low.copy(), owned.high.copy()
    high[:, dim] = ends[which.ravel()]
    low[:, dim] = high[:, dim] - counts
    shape, boxes = (*array.shape[:dim], int(ends[-1]), *array.shape[dim + 1 :]), Boxes(low, high)
    buffer = replace(array.buffer, shape=shape, owned=boxes, stored=boxes)
    result = DistributedArray(buffer, array.comm, ShardBuffer(buffer, comm.rank))
    source, target, done = np.moveaxis(array.local, dim, 0), np.moveaxis(result.storage, dim, 0), 0
    for start in range(0, len(source) if target.size else 0, _CHUNK):
        rows = start + np.flatnonzero(mask.local[start : start + _CHUNK])
        target[done : done + len(rows)] = source[rows]
        done += len(rows)
    return result


def _undealt(array: DistributedArray, comm: Communicator) -> DistributedArray:
    """The rows that are selected from cyclic blocks would follow no pattern."""
    if not array.buffer.owned.order:
        return array
    boxes, local = undealt(comm, array.shape, array.buffer.owned, array.local)
    buffer = replace(array.buffer, owned=boxes, stored=boxes)
    (result := DistributedArray(buffer, array.comm, ShardBuffer(buffer, comm.rank))).storage[...] = local
    return result
