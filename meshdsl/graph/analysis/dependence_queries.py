"""Dependence queries about one loop of a nest."""

import math
from itertools import product

import islpy as isl

from meshdsl.graph.analysis.dependences import AccessSite, Dependences
from meshdsl.graph.analysis.reductions import combiner_of
from meshdsl.graph.statements import Access, Buffer, For, Load, Store, accesses, declared, defined, stores
from meshdsl.scalar.linear import same_indices


class LoopDependences:
    """Each query is about one execution of the loop, with the enclosing loops' variables fixed."""

    def __init__(self, loop: For, dependences: Dependences) -> None:
        self.loop, self._dependences = loop, dependences
        self._site = dependences.sites[accesses([loop])[0]]
        self._around = self._site.loops[: self._site.loops.index(loop.variable)]

    @property
    def max_trips(self) -> float:
        space, domain = self._dependences.space, self._site.domain
        lower, upper = (space.function(bound, domain) for bound in (self.loop.lower, self.loop.upper))
        trips = None if lower is None or upper is None else space.bounds(upper.sub(lower), domain)
        return math.inf if trips is None else trips.stop - 1

    def shared_buffers(self) -> list[Buffer]:
        """The buffers from outside in which one iteration writes an element that another touches."""
        local = declared([self.loop])
        return [
            buffer
            for buffer in dict.fromkeys(store.buffer for store in stores([self.loop]))
            if buffer not in local
            and any(
                self._is_carried(first, second)
                for first, second in product(self.accesses_of(buffer), repeat=2)
                if isinstance(first, Store) or isinstance(second, Store)
            )
        ]

    def is_temporary(self, buffer: Buffer) -> bool:
        """Whether the buffer is a privatisable scalar, which every iteration sets before it reads it."""
        first = self.accesses_of(buffer)[0]
        return buffer.size == 1 and isinstance(first, Store) and first in self.loop.body

    def is_recurrence(self) -> bool:
        """Whether the loop carries a flow dependence, other than on the accumulator of a reduction."""
        totals = [store for load, store in self.updates() if combiner_of(store.value, load)]
        local = declared([self.loop])
        return any(
            self._is_carried(write, read)
            for write in stores([self.loop])
            if write not in totals and write.buffer not in local and not self.is_temporary(write.buffer)
            for read in self.accesses_of(write.buffer)
            if isinstance(read, Load)
        )

    def updates(self) -> list[tuple[Load, Store]]:
        """The loads and stores by which every iteration changes one and the same element."""
        body, varying = self.loop.body, defined([self.loop])
        return [
            (load, store)
            for at, store in enumerate(body)
            if isinstance(store, Store) and all(varying.isdisjoint(each.leaves) for each in store.indices)
            for load in body[:at]
            if isinstance(load, Load)
            and load.buffer is store.buffer
            and same_indices(load.indices, store.indices)
        ]

    def may_alias(self, first: Access, second: Access) -> bool:
        """Whether the two may touch the same element."""
        sites = self._dependences.sites[first], self._dependences.sites[second]
        return not all(self._in_one_run(*pair).is_empty() for pair in (sites, sites[::-1]))

    def accesses_of(self, buffer: Buffer) -> list[Access]:
        return [each for each in accesses([self.loop]) if each.buffer is buffer]

    def _is_carried(self, first: Access, second: Access) -> bool:
        sites = self._dependences.sites
        same_iteration = self._dependences.pairs(equal=(self.loop.variable,))
        return not self._in_one_run(sites[first], sites[second]).is_subset(same_iteration)

    def _in_one_run(self, first: AccessSite, second: AccessSite) -> isl.Map:
        return self._dependences.between(first, second) & self._dependences.pairs(equal=self._around)
