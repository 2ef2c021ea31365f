"""Unflatten collapsed dimensions, so that each part can be split. The reshapes then vanish.

    f[b * H + h] = q[b, h];  g[i] = exp(f[i]);  s[b, h] = g[b * H + h]    becomes    s[b, h] = exp(q[b, h])

A split of `q` by heads is no block sharding of `f`.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from itertools import pairwise

from meshdsl.graph.function import Function
from meshdsl.graph.simplification.flattened_dims import DimOrLoop, flattened_strides
from meshdsl.graph.simplification.perfect_nests import PerfectNest
from meshdsl.graph.statements import (
    Access,
    Assign,
    Body,
    Buffer,
    Declare,
    For,
    Statement,
    Store,
    accesses,
    perfect_nest,
    rewrite,
    spans_over,
    written,
)
from meshdsl.scalar.expressions import Scalar, Variable, constant
from meshdsl.scalar.linear import linear


def unflatten_dims(function: Function) -> Function:
    body, fixed = function.body, function.observable_buffers()
    if not any(map(_expands, body)):
        return function
    current = tuple(_with_own_inits(body, fixed))
    while strides := flattened_strides(current, fixed):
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


class _DimSplitter:
    def __init__(self, strides: Mapping[DimOrLoop, list[int]], fixed: Collection[Buffer]) -> None:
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

    def _parts(self, place: DimOrLoop, extent: int) -> list[int]:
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
