"""Decide from its dependences' distances whether a nest is a wavefront, and find what its rows share."""

from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from itertools import product

import islpy as isl
import numpy as np

from meshdsl.graph.analysis import work
from meshdsl.graph.analysis.dependences import AccessSite
from meshdsl.graph.analysis.loop_kinds import NestAnalysis
from meshdsl.graph.analysis.reductions import adds_product
from meshdsl.graph.analysis.subscripts import bound_subscript
from meshdsl.graph.kernels import Subscript
from meshdsl.graph.statements import (
    Buffer,
    Check,
    For,
    Load,
    Store,
    accesses,
    all_operands,
    declared,
    defined,
    for_loops,
    is_padded,
    static_span,
    walk,
)
from meshdsl.graph.wavefronts import (
    SLOPES,
    InitialRead,
    InnerProduct,
    Octagon,
    Outflow,
    RowSegment,
    SegmentCells,
    Wavefront,
    row_segments,
)
from meshdsl.scalar.expressions import Scalar, Variable
from meshdsl.scalar.linear import same_indices

_LEAST_EXTENT = 4
"""Fewer rows or columns give a pipeline nothing to overlap."""
_MOST_SKEW = 4
_FAR = 16
"""Rows. A read from no farther back is a stencil's."""
_SAMPLES = 5

SitePair = tuple[AccessSite, AccessSite]


def find_wavefront(nest: NestAnalysis) -> Wavefront | None:
    """Its row loop is the first that can't be split otherwise."""
    row = next((at for at, reason in enumerate(nest.sequential_reasons) if reason), None)
    if row is None or nest.ragged.loops or not _has_fixed_rows(nest, row):
        return None
    slabs = {buffer: nest.slab(buffer, row) for buffer in nest.patterns}
    owned = {buffer: slab for buffer, slab in slabs.items() if slab and abs(slab[1].terms[0][1]) == 1}
    if any(
        x.lastprivate or not (each in owned or (x.combiner and not slabs[each]))
        for each, x in nest.patterns.items()
    ):
        return None
    outer = nest.band[0]
    segments = [RowSegment((outer,), outer.variable)] if row else row_segments(outer)[1]
    if not owned or not segments or not _is_analysable(nest, row, segments, owned):
        return None
    return _CellAnalysis(nest, row, segments, owned).wavefront()


def _has_fixed_rows(nest: NestAnalysis, row: int) -> bool:
    """A split leaves out the rows that store nothing, so those must have no checks."""
    span = nest.spans[row]
    if (
        not span
        or len(span) < _LEAST_EXTENT
        or any(x.values or not static_span(x) for x in nest.band[: row + 1])
    ):
        return False
    return span == static_span(nest.band[row]) or not any(isinstance(x, Check) for x in walk(nest.body))


def _is_analysable(
    nest: NestAnalysis, row: int, segments: Sequence[RowSegment], owned: Iterable[Buffer]
) -> bool:
    """Whether segments pass each other nothing but elements, and loops alone decide which."""
    variable, dependences = nest.band[row].variable, nest.dependences
    sites = [site for each in owned for site in (*dependences.writes(each), *dependences.reads(each))]
    loops = [each.loop for each in segments if each.loop]
    used = [_leaves(all_operands(each.statements)) for each in segments]
    return (
        all(variable in site.loops and not is_padded(site.access) for site in sites)
        and all(each is not None for site in sites for each in site.subscripts)
        and all(isinstance(leaf, Variable) for site in sites for leaf in _leaves(site.access.indices))
        and all(not x.values and _leaves([x.lower, x.upper]) <= {variable} for x in loops)
        and not any(
            defined(one.statements) & leaves - defined(other.statements)
            for one in segments
            for other, leaves in zip(segments, used, strict=True)
        )
    )


def _leaves(scalars: Iterable[Scalar]) -> frozenset[Scalar]:
    return frozenset[Scalar]().union(*(each.leaves for each in scalars))


class _CellAnalysis:
    def __init__(
        self,
        nest: NestAnalysis,
        row: int,
        segments: Sequence[RowSegment],
        owned: dict[Buffer, tuple[int, Subscript]],
    ) -> None:
        self._nest, self._position, self._segments, self._owned = nest, row, segments, owned
        self._row, self._dependences, self._space = nest.band[row], nest.dependences, nest.dependences.space
        self._rows = nest.spans[row] or range(0)
        self._segment_of = {x: at for at, each in enumerate(segments) for x in accesses(each.statements)}
        self._inside = self._space.within(self._space.variable(self._row.variable), self._rows)
        self._cells: list[isl.Map] = []
        """For each segment, from an iteration to its row and column."""

    def wavefront(self) -> Wavefront | None:
        domains = list(map(self._domain, self._segments))
        if any(each is None for each in domains):
            return None
        cells = [each.intersect_domain(x).range() for each, x in zip(self._cells, domains, strict=True)]
        columns = _values(every_cell := _union(cells), "[u, j]", "j")
        if len(columns) < _LEAST_EXTENT or not self._keeps_scratch_in_cells():
            return None
        skew, between = 0, dict[SitePair, isl.Map]()
        for pair in self._conflicts(self._owned):
            between[pair] = self._between_cells(*pair)
            distances = between[pair].deltas()
            while not distances.is_subset(isl.Set(f"{{ [u, j] : u >= 0 and j + {skew}u >= 0 }}")):
                if (skew := skew + 1) > _MOST_SKEW:
                    return None
        across = {pair: each & isl.Map("{ [u, j] -> [w, k] : u < w }") for pair, each in between.items()}
        outflows = tuple(self._outflows(across, are_read=True))
        buffers = list(self._nest.patterns)
        if len({buffers[each.output].element for each in outflows}) != 1:  # One exchange carries one type.
            return None
        along_rows = isl.Map("{ [u, j] -> [u, k] : j < k }")
        is_blocked = self._is_cache_blocked(skew, outflows)
        return Wavefront(
            self._position,
            skew,
            columns,
            _values(every_cell, "[u, j]", f"j + {skew}u"),
            tuple(self._describe(at, cells[at], domains[at], is_blocked) for at in range(len(cells))),
            outflows,
            tuple(each for buffer in self._owned for each in self._initial_reads(buffer)),
            _values(_union(across.values()).wrap(), "[[u, j] -> [w, k]]", f"u - k - {skew}w")[-1],
            any(not (x & along_rows).is_empty() for pair, x in between.items() if _is_flow(pair)),
            is_blocked,
            tuple(self._outflows(across, are_read=False)) if is_blocked else (),
        )

    def _domain(self, segment: RowSegment) -> isl.Set | None:
        space, loop = self._space, segment.loop
        scalars = [segment.column, *([loop.lower, loop.upper] if loop else [])]
        functions = [x for each in scalars if (x := space.function(each, self._inside)) is not None]
        if len(functions) < len(scalars):
            return None
        column, *bounds = functions
        row = isl.Map.from_pw_aff(space.variable(self._row.variable))
        self._cells.append(row.flat_range_product(isl.Map.from_pw_aff(column)))
        return self._inside & column.ge_set(bounds[0]) & column.lt_set(bounds[1]) if bounds else self._inside

    def _conflicts(self, buffers: Iterable[Buffer]) -> Iterator[SitePair]:
        """Flow dependences come first, which are known already and rule out most nests."""
        sites = [(self._dependences.writes(each), self._dependences.reads(each)) for each in buffers]
        yield from (pair for writes, reads in sites for pair in product(writes, reads))
        yield from (pair for writes, reads in sites for pair in product(reads + writes, writes))

    def _cell(self, site: AccessSite) -> isl.Map:
        return self._cells[self._segment_of[site.access]]

    def _between_cells(self, first: AccessSite, second: AccessSite) -> isl.Map:
        iterations = self._dependences.between(first, second)
        return _for_any_symbols(iterations.apply_domain(self._cell(first)).apply_range(self._cell(second)))

    def _keeps_scratch_in_cells(self) -> bool:
        """What a row declares lasts only as long as a tile."""
        loops = [each.loop for each in self._segments if each.loop]
        scratch = declared([self._row]) - declared(loops)
        apart = isl.Map("{ [u, j] -> [u, k] : j != k }")
        return all((self._between_cells(*pair) & apart).is_empty() for pair in self._conflicts(scratch))

    def _outflows(self, across: dict[SitePair, isl.Map], are_read: bool) -> Iterator[Outflow]:
        dependences, buffers = self._dependences, list(self._nest.patterns)
        for write in (site for buffer in self._owned for site in dependences.writes(buffer)):
            buffer = write.access.buffer
            flows = [across[write, read] for read in dependences.reads(buffer)]
            if are_read == all(each.is_empty() for each in flows):
                continue
            last = write.domain
            # In a loop of unknown length, every store may be overwritten, and yet one is the last.
            for other in (each for each in dependences.writes(buffer) if each.exact):
                last = self._space.difference(last, dependences.between(write, other).domain())
            if (cells := _for_any_symbols(self._cell(write).intersect_domain(last)).range()).is_empty():
                continue
            loop = self._segments[self._segment_of[write.access]].loop
            loops = {self._row.variable: 0} | ({loop.variable: 1} if loop else {})
            subscripts = (self._linear_bound(write, dim, loops) for dim in range(len(buffer.shape)))
            depth = _values(_union(flows).deltas(), "[u, j]", "u")[-1] if are_read else 0
            yield Outflow(
                buffers.index(buffer), _octagon(cells, "[u, j]", "u", "j"), tuple(subscripts), depth
            )

    def _linear_bound(
        self, site: AccessSite, dim: int, loops: dict[Variable, int]
    ) -> tuple[int, int, int, int]:
        if (bound := bound_subscript(self._space, site, dim, loops)).divisor > 1:
            bound = bound_subscript(self._space, site, dim, {})
        return dict(bound.terms).get(0, 0), dict(bound.terms).get(1, 0), bound.low, bound.high

    def _initial_reads(self, buffer: Buffer) -> Iterator[InitialRead]:
        dependences, (dim, slab) = self._dependences, self._owned[buffer]
        row, exposed = isl.Map.from_pw_aff(self._space.variable(self._row.variable)), []
        for read in dependences.reads(buffer):
            domain = read.domain
            for write in (each for each in dependences.writes(buffer) if each.exact):
                domain = self._space.difference(domain, dependences.between(write, read).range())
            exposed.append(_for_any_symbols(read.elements.intersect_domain(domain).apply_domain(row)))
        if not exposed:
            return
        pairs = _union(exposed).wrap()
        shape = f"[[u] -> [{', '.join(f'e{at}' for at in range(len(buffer.shape)))}]]"
        owner = f"{slab.terms[0][1]} * (e{dim} + {-slab.low})"
        for side in "<>":
            part = pairs & isl.Set(f"{{ {shape} : u {side} {owner} }}")
            if not part.is_empty():
                elements = (_octagon(part, shape, owner, f"e{at}") for at in range(len(buffer.shape)))
                distances = _values(part, shape, f"u - ({owner})")
                yield InitialRead(list(self._nest.patterns).index(buffer), tuple(elements), distances)

    def _is_cache_blocked(self, skew: int, outflows: Sequence[Outflow]) -> bool:
        """Tiles would reorder a reduction over the rows, which only a split may do."""
        has_inner_loops = any(for_loops(each.loop.body) for each in self._segments if each.loop)
        is_plain = not (self._position or skew) and len(self._owned) == len(self._nest.patterns)
        return is_plain and has_inner_loops and any(each.depth > _FAR for each in outflows)

    def _describe(self, at: int, cells: isl.Set, domain: isl.Set, is_blocked: bool) -> SegmentCells:
        segment, columns = self._segments[at], _octagon(cells, "[u, j]", "u", "j")
        inner = self._inner_product(segment.loop, domain) if segment.loop and is_blocked else None
        if not columns.rows:
            return SegmentCells(columns, (0.0, 0.0, 0.0), None)
        rows = (
            np.linspace(columns.rows[0], columns.rows[-1], _SAMPLES).round().astype(np.int64).repeat(_SAMPLES)
        )
        start, stop = columns.hull(rows, rows)
        points = start + (np.tile(np.linspace(0, 1, _SAMPLES), _SAMPLES) * (stop - 1 - start)).astype(
            np.int64
        )
        values: dict[Scalar, object] = {self._row.variable: rows[:, None]}
        values |= {segment.column: points[:, None]} if segment.loop else {}
        counts = work.operations_at(segment.statements, values)
        plane = np.linalg.lstsq(np.column_stack([np.ones(len(rows)), rows, points]), counts, rcond=None)[0]
        constant, by_row, by_column = plane.round(6).tolist()
        return SegmentCells(columns, (constant, by_row, by_column), inner)

    def _inner_product(self, column: For, domain: isl.Set) -> InnerProduct | None:
        position = next((at for at, x in enumerate(column.body) if not isinstance(x, Load | Store)), 0)
        before, (terms, *after) = column.body[:position], column.body[position:]
        if not isinstance(terms, For) or terms.values or terms.lower.leaves or not terms.body:
            return None
        *reads, store = terms.body
        if not (isinstance(store, Store) and adds_product(store) and all(isinstance(x, Load) for x in reads)):
            return None
        moved = accesses([*before, terms])
        outside = defined([self._row]) - defined([*before, terms]) - {self._row.variable, column.variable}
        if (
            outside & _leaves(all_operands([*before, terms]))
            or defined(before) & _leaves(all_operands([terms, *after]))
            or any(each.buffer in declared([self._row]) for each in moved)
            or (upper := self._space.function(terms.upper, domain)) is None
        ):
            return None
        u, j = (self._space.variable(each.variable) for each in (self._row, column))
        for by_row, by_column, end in (True, False, u), (False, True, j), (True, True, u.min(j)):
            found = InnerProduct(position, by_row, by_column)
            if (domain & upper.lt_set(end)).is_empty() and all(
                self._may_start_tile(self._dependences.sites[each], store, terms, found) for each in moved
            ):
                return found
        return None

    def _may_start_tile(self, site: AccessSite, store: Store, terms: For, inner: InnerProduct) -> bool:
        """Whether it depends on nothing else in its tile. The worst tile starts at what it depends on."""
        access, is_term = site.access, terms.variable in site.loops
        is_total = access.buffer is store.buffer and same_indices(access.indices, store.indices)
        term = isl.Map.from_pw_aff(self._space.variable(terms.variable))
        limits = [f"k < {name}" for name, is_used in zip("uj", inner[1:], strict=True) if is_used and is_term]
        for earlier, _ in (pair for pair in self._conflicts([access.buffer]) if pair[1] is site):
            is_in_order = self._segment_of[earlier.access] == self._segment_of[access] and (
                is_total or not is_term
            )
            facts = " and ".join([*limits, "(u != w or j != l)" if is_in_order else "true"])
            found = self._dependences.between(earlier, site).apply_domain(self._cell(earlier))
            found = found.apply_range(self._cell(site).flat_range_product(term))
            if not (found & isl.Map(f"{{ [u, j] -> [w, l, k] : {facts} }}")).is_empty():
                return False
        return True


def _is_flow(pair: SitePair) -> bool:
    return isinstance(pair[1].access, Load)


def _union(parts: Iterable[isl.Map | isl.Set]) -> isl.Map | isl.Set:
    return reduce(lambda a, b: a.union(b), parts).coalesce()


def _for_any_symbols(relation: isl.Map) -> isl.Map:
    return relation.project_out(isl.dim_type.param, 0, relation.dim(isl.dim_type.param))


def _values(points: isl.Set, shape: str, expression: str) -> range:
    """The least range that holds the values of an expression on a bounded set."""
    function = isl.PwAff(f"{{ {shape} -> [({expression})] }}").intersect_domain(points).floor()
    low, high = function.min_val(), function.max_val()
    return range(int(str(low)), int(str(high)) + 1) if low.is_int() else range(0)


def _octagon(points: isl.Set, shape: str, row: str, index: str) -> Octagon:
    offsets = (_values(points, shape, f"{index} + {-slope} * ({row})") for slope in SLOPES)
    return Octagon(_values(points, shape, row), tuple(offsets))
