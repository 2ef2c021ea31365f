"""Memory-based dependence analysis of a nest's loads and stores, in isl."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cache, lru_cache, reduce
from itertools import takewhile

import islpy as isl

from meshdsl.errors import Error
from meshdsl.graph.statements import (
    Access,
    Body,
    Buffer,
    For,
    If,
    Load,
    Store,
    While,
    is_padded,
    iteration_space,
)
from meshdsl.scalar.expressions import Variable
from meshdsl.scalar.quasi_affine import Space


@dataclass(eq=False)
class AccessSite:
    """A load or a store, with its iteration domain and its access relation."""

    access: Access
    order: int
    loops: tuple[Variable, ...]
    domain: isl.Set
    unconditional: bool
    """It runs in every iteration of the domain: a must-access, not a may-access."""
    subscripts: list[isl.PwAff | None]
    elements: isl.Map = None
    """From each iteration to the elements that it may touch."""

    @property
    def exact(self) -> bool:
        return self.unconditional and all(subscript is not None for subscript in self.subscripts)


class Dependences:
    def __init__(self, body: Body) -> None:
        self.space = iteration_space(body)
        self.sites = {site.access: site for site in find_sites(self.space, body, self.space.context)}
        self._sites_of: dict[tuple[Buffer, type], list[AccessSite]] = defaultdict(list)
        for access, site in self.sites.items():
            self._locate(site)
            self._sites_of[access.buffer, type(access)].append(site)
        self.between = cache(self._between)

    def writes(self, buffer: Buffer) -> list[AccessSite]:
        return self._sites_of[buffer, Store]

    def reads(self, buffer: Buffer) -> list[AccessSite]:
        return self._sites_of[buffer, Load]

    def sees_writes(self, load: Load) -> bool:
        return any(not self.between(write, self.sites[load]).is_empty() for write in self.writes(load.buffer))

    def is_carried(self, first: AccessSite, second: AccessSite, loop: Variable) -> bool:
        """Whether the loop carries a dependence from the first access to the second."""
        return not self.between(first, second).is_subset(self.pairs(equal=(loop,)))

    def is_covered(self, read: AccessSite, loops: tuple[Variable, ...]) -> bool:
        """Whether the read only sees must-writes of the same iteration of these loops."""
        if not set(loops) <= set(read.loops) or any(subscript is None for subscript in read.subscripts):
            return False
        uncovered = read.domain
        for write in self.writes(read.access.buffer):
            if write.exact:
                covered = (self.between(write, read) & self.pairs(equal=loops)).range()
                uncovered = self.space.difference(uncovered, covered)
        return bool(uncovered.is_empty())

    def overwrites(self, buffer: Buffer) -> bool:
        """Whether must-writes cover the whole buffer."""
        left = box(buffer).intersect_params(self.space.context.params())
        for write in self.writes(buffer):
            if write.exact:
                left = self.space.difference(left, write.elements.range())
        return bool(left.is_empty())

    def pairs(self, equal: tuple[Variable, ...], less: Variable | None = None) -> isl.Map:
        """The pairs of iterations that agree in some loops, and ascend in one."""
        position = self.space.variables.index
        constraints = [f"v{position(loop)} = w{position(loop)}" for loop in equal]
        constraints += [f"v{position(less)} < w{position(less)}"] if less else []
        second = self.space.tuple.replace("v", "w")
        return _parsed(
            isl.Map, f"{{ {self.space.tuple} -> {second} : {' and '.join(constraints) or 'true'} }}"
        )

    def _between(self, first: AccessSite, second: AccessSite) -> isl.Map:
        """The dependence relation: the pairs of iterations in which the second access follows the first."""
        shared = takewhile(lambda pair: pair[0] is pair[1], zip(first.loops, second.loops, strict=False))
        common = tuple(loop for loop, _ in shared)
        orders = [self.pairs(common[:depth], less=loop) for depth, loop in enumerate(common)]
        orders += [self.pairs(common)] if first.order < second.order else []
        same_element = first.elements.apply_range(second.elements.reverse())
        return same_element & reduce(isl.Map.union, orders, isl.Map.empty(self.pairs(()).get_space()))

    def _locate(self, site: AccessSite) -> None:
        access = site.access
        anywhere = _parsed(isl.Map, f"{{ {self.space.tuple} -> [e] }}")
        dims = [anywhere if each is None else isl.Map.from_pw_aff(each) for each in site.subscripts]
        reached = reduce(isl.Map.flat_range_product, dims).intersect_domain(site.domain & self.space.context)
        site.elements = reached.intersect_range(box(access.buffer))
        if is_padded(access):
            site.domain &= self.space.context
            return
        if site.exact and not reached.dim(isl.dim_type.param) and not reached.is_subset(site.elements):
            first = (reached.range() - box(access.buffer)).sample_point()
            where = [str(first.get_coordinate_val(isl.dim_type.set, dim)) for dim in range(len(dims))]
            raise Error(
                f"{access.buffer.name}[{', '.join(where)}] is outside the shape {access.buffer.shape}. "
                "Mend the loop bounds or the subscripts.",
                access.location,
            )
        # A program that runs right stays inside its buffers, which bounds loops of unknown length.
        site.domain = site.elements.domain()


def find_sites(space: Space, body: Body, domain: isl.Set) -> list[AccessSite]:
    sites: list[AccessSite] = []

    def visit(body: Body, loops: tuple[Variable, ...], domain: isl.Set, unconditional: bool) -> None:
        for statement in body:
            match statement:
                case Load() | Store():
                    subscripts = [space.function(index, domain) for index in statement.indices]
                    sites.append(AccessSite(statement, len(sites), loops, domain, unconditional, subscripts))
                case For():
                    index = space.variable(statement.variable)
                    lower, upper = (
                        space.function(each, domain) for each in (statement.lower, statement.upper)
                    )
                    inside = (
                        domain if statement.values is None else domain & space.within(index, statement.values)
                    )
                    inside = inside if lower is None else inside & index.ge_set(lower)
                    inside = inside if upper is None else inside & index.lt_set(upper)
                    if upper is not None and upper.n_piece() > 1:
                        inside = inside.coalesce()  # Or each loop over uneven tiles would double the pieces.
                    bounded = lower is not None and upper is not None
                    visit(statement.body, (*loops, statement.variable), inside, unconditional and bounded)
                case If():
                    condition = space.function(statement.condition, domain)
                    if condition is None:
                        visit(statement.body + statement.otherwise, loops, domain, unconditional=False)
                    else:
                        visit(statement.body, loops, domain & condition.non_zero_set(), unconditional)
                        visit(statement.otherwise, loops, domain & condition.zero_set(), unconditional)
                case While():
                    visit(statement.before + statement.body, (*loops, statement.variable), domain, False)

    visit(body, (), domain, unconditional=True)
    return sites


def box(buffer: Buffer) -> isl.Set:
    names = [f"e{dim}" for dim in range(len(buffer.shape))]
    limits = " and ".join(f"0 <= {name} < {extent}" for name, extent in zip(names, buffer.shape, strict=True))
    return _parsed(isl.Set, f"{{ [{', '.join(names)}] : {limits} }}")


@lru_cache(maxsize=1024)
def _parsed(kind: type[isl.Map] | type[isl.Set], text: str) -> isl.Map | isl.Set:
    """Parsing takes longer than most queries, and these few texts recur for each pair of accesses."""
    return kind(text)
