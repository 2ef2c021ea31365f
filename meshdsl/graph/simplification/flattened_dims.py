"""Find the dimensions and loops that are several flattened into one, such as batch times heads."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from networkx.utils import UnionFind

from meshdsl.graph.simplification.perfect_nests import PerfectNest
from meshdsl.graph.statements import Assign, Body, Buffer, Check, Load, Statement, Store, accesses, walk
from meshdsl.scalar.expressions import Scalar, Variable

DimOrLoop = tuple[Buffer, int] | Scalar
"""A dimension, or a loop's variable."""

_FIXED = Variable("index", "fixed")
"""The class of this member is never unflattened."""


def flattened_strides(body: Body, fixed: Collection[Buffer]) -> dict[DimOrLoop, list[int]]:
    """For each dimension or loop that should be unflattened, the strides of its parts, largest first.

    Those that index each other form a class, which is split at the strides on which all its reshapes agree.
    """
    classes = _DimClasses()
    classes.fix(fixed)
    for statement in body:
        classes.add(statement)
    together, found = classes.together, defaultdict(list)
    for place, strides in classes.reshaped:
        found[together[place]].append(strides)
    # A dimension that is never expanded again is what the program wants.
    wanted = {together[place] for place in classes.expanded} - {together[_FIXED]}
    common = {root: sorted(set.intersection(*found[root]), reverse=True) for root in wanted}
    return {place: common[together[place]] for place in list(together) if common.get(together[place], [])[1:]}


class _DimClasses:
    def __init__(self) -> None:
        self.together: UnionFind[DimOrLoop] = UnionFind()
        self.reshaped: list[tuple[DimOrLoop, set[int]]] = []
        self.expanded: list[DimOrLoop] = []

    def fix(self, buffers: Iterable[Buffer]) -> None:
        self.together.union(_FIXED, *((each, dim) for each in buffers for dim in range(len(each.shape))))

    def add(self, statement: Statement) -> None:
        if isinstance(statement, Assign):
            for target, source in zip(statement.targets, statement.sources, strict=True):
                if target.shape != source.shape:
                    self.fix([target, source])
                for dim in range(len(target.shape)):
                    self.together.union((target, dim), (source, dim))
        elif nest := PerfectNest.of(statement):
            self._add_nest(nest)
        else:
            self.fix(access.buffer for access in accesses([statement]))
            for inner in walk([statement]):
                self.fix((*inner.targets, *inner.sources) if isinstance(inner, Assign) else ())

    def _add_nest(self, nest: PerfectNest) -> None:
        for each in nest.body:
            if isinstance(each, Store | Check):
                self._fix_loops(each.value if isinstance(each, Store) else each.condition)
        for access in accesses(nest.body):
            if isinstance(access, Load) and (access.padding or access.periodic):
                self.fix([access.buffer])
            for dim, (index, extent) in enumerate(zip(access.indices, access.buffer.shape, strict=True)):
                place = (access.buffer, dim)
                if isinstance(index, Variable) and nest.extents.get(index) == extent:
                    self.together.union(place, index)
                elif nest.copied and (strides := nest.strides(index, extent)):
                    self.reshaped.append((place, strides))
                    self.expanded += [place] if isinstance(access, Load) else []
                else:
                    self.together.union(_FIXED, place)
                    self._fix_loops(index)

    def _fix_loops(self, scalar: Scalar) -> None:
        self.together.union(_FIXED, *(leaf for leaf in scalar.leaves if isinstance(leaf, Variable)))
