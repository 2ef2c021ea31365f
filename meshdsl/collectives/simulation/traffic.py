"""The paths of one round's messages, arranged by channel."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from meshdsl.collectives import runs
from meshdsl.support.element_types import Floats, Integers
from meshdsl.topology.network import Network

MOST_MESSAGES_CACHED = 4096


@dataclass(frozen=True, eq=False)
class RoundPaths:
    """All that does not depend on the sizes of the messages. A queue is the hops over one channel."""

    messages: Integers
    """For each hop, in order of channel."""
    channels: Integers
    capacity: Floats
    queue_of_hop: Integers
    queues: Integers
    """Where each starts among the hops."""
    latency: Floats
    """For each message."""
    sending: Floats
    """For each rank, the overhead of its messages."""
    receiving: Floats

    @property
    def is_shared(self) -> bool:
        return len(self.queues) < len(self.channels)

    def by_queue(self, values: Floats) -> Floats:
        """The sum over each queue of a value for each message."""
        return np.add.reduceat(values[self.messages], self.queues)

    def worst_on_path(self, values: Floats) -> Floats:
        """The largest on each message's path of a value for each queue."""
        worst = np.zeros(len(self.latency))
        np.maximum.at(worst, self.messages, values[self.queue_of_hop])
        return worst


def find_paths(network: Network, sources: Integers, targets: Integers) -> RoundPaths:
    find = _find_cached if len(sources) <= MOST_MESSAGES_CACHED else _find
    return find(network, np.asarray(sources, np.int64).tobytes(), np.asarray(targets, np.int64).tobytes())


def _find(network: Network, source_bytes: bytes, target_bytes: bytes) -> RoundPaths:
    sources, targets = np.frombuffer(source_bytes, np.int64), np.frombuffer(target_bytes, np.int64)
    paths = network.paths(sources, targets)
    order = np.argsort(paths.channels, kind="stable")
    channels = paths.channels[order]
    queues = runs.heads(channels)
    return RoundPaths(
        messages=paths.messages[order],
        channels=channels,
        capacity=network.capacity[channels],
        queue_of_hop=queues.searchsorted(np.arange(len(channels)), side="right") - 1,
        queues=queues,
        latency=paths.latency,
        sending=network.overhead * np.bincount(sources, minlength=network.size),
        receiving=network.overhead * np.bincount(targets, minlength=network.size),
    )


_find_cached = lru_cache(maxsize=512)(_find)
