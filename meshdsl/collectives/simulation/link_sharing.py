"""How the messages of one round share channels."""

from functools import lru_cache

import numpy as np

from meshdsl.collectives.simulation.traffic import MOST_MESSAGES_CACHED, RoundPaths
from meshdsl.support.element_types import Floats, Integers, Mask

_MOST_EVENTS = 12
_SIZE_STEPS = 256
_CLOSE = 1 + 1e-9


def drain_times(traffic: RoundPaths, starts: Floats, work: Floats) -> Floats:
    """When each queue empties: after any hop's start, its channel must carry it and all later ones."""
    order = np.lexsort((starts, traffic.channels))
    before = np.cumsum(work[order]) - work[order]
    totals = before[traffic.queues] + np.add.reduceat(work, traffic.queues)
    drained: Floats = np.maximum.reduceat(starts[order] - before, traffic.queues) + totals
    return drained


def fair_durations(traffic: RoundPaths, work: Floats) -> Floats:
    """How long each hop takes if its queue starts together and shares the channel equally."""
    order = np.lexsort((work, traffic.channels))
    rising = work[order]
    before = np.cumsum(rising) - rising
    no_smaller = np.append(traffic.queues[1:], len(work))[traffic.queue_of_hop] - np.arange(len(work))
    seconds = np.empty(len(work))
    seconds[order] = before - before[traffic.queues][traffic.queue_of_hop] + rising * no_smaller
    return seconds


def stalls(traffic: RoundPaths, nbytes: Integers) -> Floats:
    """For each message, how long its busiest channel idles because other channels hold its messages up.

    An uplink does so while local messages crowd the cards behind it. Stalls scale with the sizes, so they are
    worked out once for each set of proportions.
    """
    if len(nbytes) > MOST_MESSAGES_CACHED:
        return np.zeros(len(nbytes))
    unit = float(nbytes.max()) / _SIZE_STEPS
    return unit * _stalls(traffic, np.round(nbytes / unit).tobytes())


@lru_cache(maxsize=2048)
def _stalls(traffic: RoundPaths, proportions: bytes) -> Floats:
    """Let the messages flow from one's end to the next's. After a few such events, the rest just drain."""
    sizes = np.frombuffer(proportions)
    capacity = traffic.capacity[traffic.queues]
    left, ends = sizes.copy(), np.zeros(len(sizes))
    for _ in range(_MOST_EVENTS):
        if not (flowing := left > 0).any():
            break
        rates = _max_min_rates(traffic, flowing)
        needs = left[flowing] / rates[flowing]
        ends[flowing] += needs.min()
        left[flowing] = (needs - needs.min()) * rates[flowing] * (needs > needs.min() * _CLOSE)
    ends += traffic.worst_on_path(traffic.by_queue(left) / capacity) * (left > 0)
    busy = traffic.worst_on_path(traffic.by_queue(sizes) / capacity)
    return np.where(ends > busy * _CLOSE, ends - busy, 0)


def _max_min_rates(traffic: RoundPaths, flowing: Mask) -> Floats:
    """Weighted max-min fairness. A message's weight is the inverse of its latency, as in TCP."""
    weights = flowing / np.maximum(traffic.latency, 1e-9)
    spare = traffic.capacity[traffic.queues]
    rates = np.zeros(len(weights))
    while weights.any():
        pressure = traffic.by_queue(weights) / spare
        worst = traffic.worst_on_path(pressure) * (weights > 0)
        # A channel fills if none of its rising messages meets a tighter one. That fixes all their rates.
        fills = np.maximum.reduceat(worst[traffic.messages], traffic.queues) <= pressure * _CLOSE
        fixed = (traffic.worst_on_path(fills.astype(float)) > 0) & (weights > 0)
        gained = np.zeros(len(weights))
        gained[fixed] = weights[fixed] / worst[fixed]
        rates += gained
        spare = np.maximum(spare - traffic.by_queue(gained), spare * 1e-12)
        weights[fixed] = 0
    return rates
