"""Classify each loop of a nest's band as parallel, reduction or sequential, from how it writes buffers."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import reduce

import islpy as isl

from meshdsl.graph.analysis.dependences import AccessSite, Dependences
from meshdsl.graph.analysis.ragged_loops import RaggedLoops
from meshdsl.graph.analysis.reductions import combiner_of
from meshdsl.graph.analysis.scans import as_scan
from meshdsl.graph.analysis.subscripts import bound_subscript
from meshdsl.graph.kernels import Subscript
from meshdsl.graph.statements import (
    Body,
    Buffer,
    Load,
    Store,
    band,
    bodies,
    is_padded,
    operands,
    touches,
    walk,
    written,
)
from meshdsl.scalar.expressions import Variable
from meshdsl.scalar.linear import same_indices


@dataclass
class WritePattern:
    """How a nest writes one buffer. Loops are given by their position in the band."""

    combiner: str | None
    slabs: dict[int, tuple[int, Subscript]] = field(default_factory=dict)
    """For each loop whose iterations write disjoint slabs: their dimension, and one iteration's slab."""
    lastprivate: set[int] = field(default_factory=set)


class NestAnalysis:
    """A nest with its dependences, and the classification of each loop of its band."""

    def __init__(self, body: Body) -> None:
        self.body = body
        self.band = band(body)
        self.dependences = Dependences(body)
        self.ragged = RaggedLoops(body)
        self.patterns = {buffer: WritePattern(self._combiner(buffer)) for buffer in written(body)}
        self.spans = [self._span(loop.variable) for loop in self.band]
        self.sequential_reasons = [self._classify(at) for at in range(len(self.band))]
        """Why each loop can't be split, or an empty string."""
        self.coupled_loop: int | None = None
        self.coupling = ""
        """Why that loop would else be sequential."""

    @property
    def splittable(self) -> dict[Variable, int]:
        return {loop.variable: at for at, loop in enumerate(self.band) if not self.sequential_reasons[at]}

    def couple_scan(self) -> None:
        """If the nest is a scan, lets the loop that carries its totals be split."""
        sequential = [at for at, reason in enumerate(self.sequential_reasons) if reason]
        if len(sequential) != 1 or not as_scan(self.body, along := sequential[0]):
            return
        if not all(self.is_parallel(at) for at in self.splittable.values()):
            return
        self.couple(along)
        for pattern in (each for each in self.patterns.values() if along not in each.slabs):
            pattern.lastprivate.add(along)

    def couple(self, loop: int) -> None:
        """Lets a loop that carries a dependence be split."""
        self.coupled_loop, self.coupling = loop, self.sequential_reasons[loop]
        self.sequential_reasons[loop] = ""
        for buffer, pattern in self.patterns.items():
            if slab := self.slab(buffer, loop):
                pattern.slabs[loop] = slab

    def is_parallel(self, loop: int) -> bool:
        patterns = self.patterns.values()
        return any(loop in each.slabs for each in patterns) and all(
            loop in {*each.slabs, *each.lastprivate} for each in patterns
        )

    def carries_dependence(self, loop: Variable) -> bool:
        return any(self._flow_dependence(buffer, loop) for buffer in self.patterns)

    def private_buffers(self) -> list[Buffer]:
        """The buffers from outside that every iteration fills before it reads them."""
        variables, dependences = tuple(self.splittable), self.dependences
        return [
            buffer
            for buffer, pattern in self.patterns.items()
            if len(pattern.lastprivate) == len(self.band)
            and dependences.overwrites(buffer)
            and all(dependences.is_covered(read, variables) for read in dependences.reads(buffer))
        ]

    def bound_writes(self, buffer: Buffer, dim: int, loops: Mapping[Variable, int]) -> Subscript | None:
        """One bound for the subscripts of all stores, if they have the same whole slopes in these loops."""
        space = self.dependences.space
        parts = [bound_subscript(space, site, dim, loops) for site in self.dependences.writes(buffer)]
        if any((part.terms, part.divisor) != (parts[0].terms, 1) for part in parts):
            return None
        return Subscript(parts[0].terms, min(part.low for part in parts), max(part.high for part in parts))

    def ragged_bound(self, site: AccessSite, dim: int, loops: Mapping[Variable, int]) -> Subscript | None:
        """For a subscript that walks through one segment in each iteration of one of these loops."""
        found = self.ragged.indexed_by(site.access.indices[dim])
        if not found or found.outer not in loops or is_padded(site.access):
            return None
        return Subscript(
            (), 0, site.access.buffer.shape[dim] - 1, ragged=(loops[found.outer], found.segments)
        )

    def _span(self, variable: Variable) -> range | None:
        sites = [site for buffer in self.patterns for site in self.dependences.writes(buffer)]
        space = self.dependences.space
        return space.bounds(space.variable(variable), reduce(isl.Set.union, [site.domain for site in sites]))

    def _classify(self, loop: int) -> str:
        if found := self.ragged.loops.get(self.band[loop]):
            return f'each iteration of "{found.outer.name}" has a range of its own'
        variable = self.band[loop].variable
        slabs, private = {}, []
        for buffer, pattern in self.patterns.items():
            flow = self._flow_dependence(buffer, variable)
            if slab := self._ragged_slab(buffer, loop) or (not flow and self.slab(buffer, loop)):
                slabs[buffer] = slab
            elif self._is_private(buffer, loop):
                private.append(buffer)
            elif not pattern.combiner:
                return (
                    flow or f'its iterations don\'t write "{buffer.name}" in separate slabs of one dimension'
                )
        if not self.spans[loop]:
            return "nothing bounds it before the program runs"
        for buffer, slab in slabs.items():
            self.patterns[buffer].slabs[loop] = slab
        for buffer in private:
            self.patterns[buffer].lastprivate.add(loop)
        return ""

    def _flow_dependence(self, buffer: Buffer, loop: Variable) -> str:
        """Describes a flow dependence that the loop carries, if there is one.

        Anti-dependences don't matter, as each rank has its own copy of the old values.
        """
        for write in self.dependences.writes(buffer):
            for read in self.dependences.reads(buffer):
                if self.dependences.is_carried(write, read, loop):
                    return (
                        f'it carries a dependence on "{buffer.name}": line {read.access.location.line} reads '
                        f"what line {write.access.location.line} wrote in another iteration"
                    )
        return ""

    def slab(self, buffer: Buffer, loop: int) -> tuple[int, Subscript] | None:
        """The dimension in which the loop's iterations write disjoint slabs, and one iteration's."""
        taken = [dim for dim, _ in self.patterns[buffer].slabs.values()]
        alone = {self.band[loop].variable: loop}
        for dim in (dim for dim in range(len(buffer.shape)) if dim not in taken):
            bound = self.bound_writes(buffer, dim, alone)
            if bound and bound.terms and bound.high - bound.low < abs(bound.terms[0][1]):
                return dim, bound
        return None

    def _ragged_slab(self, buffer: Buffer, loop: int) -> tuple[int, Subscript] | None:
        """If each iteration keeps to a segment of its own, none depends on another, though isl can't tell."""
        sites, span = self.dependences.writes(buffer) + self.dependences.reads(buffer), self.spans[loop]
        taken = [dim for dim, _ in self.patterns[buffer].slabs.values()]
        for dim in range(len(buffer.shape)) if self.ragged.loops else ():
            first, *others = {
                self.ragged_bound(each, dim, {self.band[loop].variable: loop}) for each in sites
            }
            if dim in taken or others or not (span and first and first.ragged):
                continue
            if first.ragged[1].are_disjoint(span):
                return dim, first
        return None

    def _is_private(self, buffer: Buffer, loop: int) -> bool:
        """Whether the buffer is lastprivate: nothing flows between iterations, and the last rewrites it."""
        dependences, span = self.dependences, self.spans[loop]
        *outer, variable = (each.variable for each in self.band[: loop + 1])
        writes = dependences.writes(buffer)

        def independent(read: AccessSite) -> bool:
            unseen = not any(dependences.is_carried(write, read, variable) for write in writes)
            return unseen or dependences.is_covered(read, (*outer, variable))

        if not span or not all(map(independent, dependences.reads(buffer))):
            return False
        at_last = dependences.space.variable(variable).eq_set(dependences.space.number(span[-1]))
        rewritten = [write.elements.intersect_domain(at_last) for write in writes if write.exact]
        if not rewritten:
            return False
        final = dependences.pairs(equal=tuple(outer)).apply_range(reduce(isl.Map.union, rewritten))
        return all(write.elements.is_subset(final) for write in writes)

    def _combiner(self, buffer: Buffer) -> str | None:
        """The buffer's reduction op, if every store is an update by that op and nothing else reads it."""
        combiners = set()
        statements = list(walk(self.body))
        for block in (self.body, *(inner for statement in statements for inner in bodies(statement))):
            own = [each for each in block if touches([each], buffer)]
            while own:
                load = own.pop(0)
                if not isinstance(load, Load | Store):
                    continue
                store = own.pop(0) if own else None
                if not (
                    isinstance(load, Load)
                    and isinstance(store, Store)
                    and same_indices(load.indices, store.indices)
                ):
                    return None
                users = [
                    each for each in statements if any(load in operand.leaves for operand in operands(each))
                ]
                combiners.add(combiner_of(store.value, load) if users == [store] else None)
        return combiners.pop() if len(combiners) == 1 else None
