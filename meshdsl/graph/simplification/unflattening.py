"""Unflatten collapsed dimensions, so that each part can be split. The reshapes then vanish.

    f[b * H + h] = q[b, h];  g[i] = exp(f[i]);  s[b, h] = g[b * H + h]    becomes    s[b, h] = exp(q[b, h])

A split of `q` by heads is no block sharding of `f`.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import pairwise

from networkx.utils import UnionFind

from meshdsl.graph.function import Function
from meshdsl.graph.simplification.perfect_nests import PerfectNest
from meshdsl.graph.statements import (
    Access,
    Assign,
    Body,
    Buffer,
    Check,
    Declare,
    For,
    Load,
    Statement,
    Store,
    accesses,
    is_padded,
    perfect_nest,
    rewrite,
    spans_over,
    walk,
    written,
)
from meshdsl.scalar.expressions import Scalar, Variable, constant
from meshdsl.scalar.linear import linear

_DimOrLoop = tuple[Buffer, int] | Scalar
"""A dimension, or a loop's variable."""

_FIXED = Variable("index", "fixed")
"""The class of this member is never unflattened."""


def unflatten_dims(function: Function) -> Function:
    body, fixed = function.body, function.observable_buffers()
    if not any(map(_expands, body)):
        return function
    current = tuple(_with_own_inits(body, fixed))
    while strides := _flattened_strides(current, fixed):
        body = current = tuple(map(_DimSplitter(strides, fixed).of, current))
    return replace(function, body=body)


def _expands(statement: Statement) -> bool:
    nest = PerfectNest.of(statement)
    return bool(nest and nest.copied and any(len(index.leaves) > 1 for index in nest.copied.indices))


def _with_own_inits(body: Body, fixed: Collection[Buffer]) -> Iterator[Statement]:
    """Exporters start all ops of one shape from one empty or filled tensor, which would tie them together."""
    inits: dict[Buffer, Store | None] = {}
    for statement in body:
        match statement:
            case Assign((target,), (source,)) if source in inits and source not in fixed:
                inits[target], own = inits[source], replace(source)
                yield Declare(own)
                if fill := inits[source]:
                    spans = spans_over(own.shape)
                    yield from perfect_nest(
                        spans, (replace(fill, buffer=own, indices=tuple(spans)),), fill.location
                    )
                yield Assign((target,), (own,))
                continue
            case Declare(buffer):
                inits[buffer] = None
            case _:
                for buffer in written([statement]):
                    inits.pop(buffer, None)
                nest = PerfectNest.of(statement)
                if nest and (store := nest.store) and not store.value.leaves and nest.covers(store):
                    inits[store.buffer] = store
        yield statement


def _flattened_strides(body: Body, fixed: Collection[Buffer]) -> dict[_DimOrLoop, list[int]]:
    """For each dimension or loop that should be unflattened, the strides of its parts, largest first.

    Each of the `_DimClasses` is split at the strides on which all its reshapes agree.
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
    """Equivalence classes of the dimensions and loops that index each other."""

    def __init__(self) -> None:
        self.together: UnionFind[_DimOrLoop] = UnionFind()
        self.reshaped: list[tuple[_DimOrLoop, set[int]]] = []
        self.expanded: list[_DimOrLoop] = []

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
            if is_padded(access):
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


class _DimSplitter:
    def __init__(self, strides: Mapping[_DimOrLoop, list[int]], fixed: Collection[Buffer]) -> None:
        self._strides, self._fixed = strides, fixed
        self._buffers: dict[Buffer, Buffer] = {}

    def of(self, statement: Statement) -> Statement:
        match statement:
            case Declare(buffer):
                return Declare(self._buffer(buffer))
            case Assign(targets, sources):
                return Assign(tuple(map(self._buffer, targets)), tuple(map(self._buffer, sources)))
            case For() if (nest := PerfectNest.of(statement)) and self._changes(nest):
                return self._without_copy(self._nest(nest, statement))
        return statement

    def _changes(self, nest: PerfectNest) -> bool:
        return any(self._buffer(access.buffer) is not access.buffer for access in accesses(nest.body))

    def _parts(self, place: _DimOrLoop, extent: int) -> list[int]:
        return [outer // inner for outer, inner in pairwise([extent, *self._strides.get(place, [1])])]

    def _buffer(self, old: Buffer) -> Buffer:
        if old not in self._buffers:
            shape = tuple(
                part for dim, size in enumerate(old.shape) for part in self._parts((old, dim), size)
            )
            self._buffers[old] = old if shape == old.shape else replace(old, shape=shape)
        return self._buffers[old]

    def _nest(self, nest: PerfectNest, loop: For) -> Statement:
        """The parts of `d0` are `d0`, `d0.1` and so on."""
        spans: dict[Variable, range] = {}
        values: dict[Scalar, Scalar] = {}
        for variable, extent in nest.extents.items():
            position = constant(0)
            for at, size in enumerate(self._parts(variable, extent)):
                part = Variable("index", f"{variable.name}.{at}" if at else variable.name)
                spans[part], position = range(size), position * size + part
            values[variable] = position
        return perfect_nest(spans, rewrite(nest.body, values, self._access), loop.location)[0]

    def _access(self, _: Access, access: Access) -> Access:
        indices = (
            part
            for dim, index in enumerate(access.indices)
            for part in _digits(index, self._strides.get((access.buffer, dim)))
        )
        return replace(access, buffer=self._buffer(access.buffer), indices=tuple(indices))

    def _without_copy(self, statement: Statement) -> Statement:
        """What is left of a reshape may copy each element to the same place."""
        nest = PerfectNest.of(statement)
        if not (nest and (load := nest.copied) and (store := nest.store) and load.indices == store.indices):
            return statement
        if not (nest.covers(load) and nest.covers(store)):
            return statement
        if store.buffer in self._fixed and load.buffer not in self._fixed:
            load.buffer.name = store.buffer.name
        return Assign((store.buffer,), (load.buffer,))


def _digits(index: Scalar, strides: list[int] | None) -> list[Scalar]:
    if not strides:
        return [index]
    digits = dict.fromkeys(strides, constant(0))
    for variable, scale in linear(index).terms.items():
        stride = next(each for each in strides if each <= scale)
        digits[stride] += variable * (scale // stride)
    return list(digits.values())
