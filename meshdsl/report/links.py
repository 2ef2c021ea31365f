"""The traffic on each link."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from meshdsl.collectives.algorithms.mpi_allreduce import LIBRARY
from meshdsl.collectives.selection import Exchange, choose
from meshdsl.collectives.simulation.pricing import carried_bytes
from meshdsl.report.text import seconds
from meshdsl.support.display import Plottable
from meshdsl.support.element_types import Floats
from meshdsl.support.terminal import printable
from meshdsl.topology.network import Network


@dataclass(frozen=True, eq=False, repr=False)
class LinkLoads(Plottable):
    """Traffic by channel: each direction of each link, then the ranks' ports to and from their nodes.

    Example:
        >>> links = md.plan(program, mesh, mesh.pin("x", 0), mesh.pin("y", 1)).links
        >>> [links.name(channel) for channel in links.busiest(1)]
        ['rank 0 → localhost']
    """

    network: Network
    nbytes: Floats

    @classmethod
    def of(cls, exchanges: Sequence[tuple[Exchange, int]], network: Network | None = None) -> Self:
        """Sum exchanges, each with its count. MPI's all-reduce counts as our cheapest algorithm."""
        network = network or exchanges[0][0].network
        counts = Counter[Exchange]()
        for exchange, count in exchanges:
            counts[choose(network, exchange.spec) if exchange.algorithm == LIBRARY else exchange] += count
        loads = (count * carried_bytes(network, exchange.rounds) for exchange, count in counts.items())
        return cls(network, sum(loads, np.zeros(len(network.capacity))))

    @property
    def bandwidth(self) -> Floats:
        """Each channel's bytes per second."""
        return self.network.capacity

    @property
    def seconds(self) -> Floats:
        """For how long each channel is busy."""
        return self.nbytes / self.bandwidth

    @property
    def bottleneck(self) -> int | None:
        """The channel that is busy for longest."""
        return next(iter(self.busiest(1)), None)

    def busiest(self, count: int | None = None) -> list[int]:
        """The first `count` channels that carry anything, busiest first."""
        order = np.argsort(-self.seconds, kind="stable")
        return [int(channel) for channel in order[self.nbytes[order] > 0][:count]]

    def ends(self, channel: int) -> tuple[str, str]:
        """The source and the target of a channel."""
        return self.network.ends(channel)

    def name(self, channel: int) -> str:
        """A channel's ends, as text."""
        return self.network.describe(channel)

    def _picture(self) -> tuple[object, ...]:
        return "links", self

    def __repr__(self) -> str:
        if (channel := self.bottleneck) is None:
            return "<Link loads: nothing is sent>"
        return (
            f"<Link loads: {printable(self.name(channel))} is busiest, for {seconds(self.seconds[channel])}>"
        )
