"""Fuse look-ups and scatters with the nests around them, so that no buffer has an element for each index.

    t[k] = b[j[k]];  u[k] = v[k] * t[k];  y[i[k]] += u[k]    becomes    y[i[k]] += v[k] * b[j[k]]

It runs here, and not on the tensor IR, so that it also reaches the ops that torch-mlir lowers.
"""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace

from meshdsl.graph.analysis.lookups import Lookup, is_indirect
from meshdsl.graph.analysis.reductions import combiner_of
from meshdsl.graph.analysis.work import arithmetic_in
from meshdsl.graph.function import Function
from meshdsl.graph.simplification.perfect_nests import PerfectNest
from meshdsl.graph.statements import (
    Assign,
    Body,
    Buffer,
    Check,
    Invoke,
    Load,
    Output,
    Statement,
    Store,
    accesses,
    all_operands,
    bodies,
    is_padded,
    loads,
    rewrite,
    stores,
    transitive_leaves,
    walk,
    with_bodies,
    written,
)
from meshdsl.scalar.expressions import Apply, Scalar, constant, post_order

_MOST_INDEX_OPS = 32
"""A subscript that takes no more is computed wherever it is used."""
_MOST_LOADS = 32
_INSTRUCTIONS = {
    f"math.{name}" for name in ("absf", "absi", "sqrt", "rsqrt", "fma", "floor", "ceil", "copysign")
}


def fuse_lookups(function: Function) -> Function:
    """Only in a framework's program: the loops that users write stay theirs to name."""
    is_ours = function.is_converted and not (function.is_transformed or function.legacy_indexing)
    if not is_ours or not any(map(is_indirect, accesses(function.body))):
        return function
    used = transitive_leaves(all_operands(each for each in walk(function.body) if not isinstance(each, Load)))
    readers = Counter(load.buffer for load in loads(function.body) if load in used)
    return replace(function, body=_Fuser(function.body, readers, _needed_whole(function)).fused())


def _needed_whole(function: Function) -> set[Buffer]:
    needed = {*function.arguments, *function.results, *(each.buffer for each in function.annotations)}
    needed.update(each.buffer for each in function.names if each.buffer and each.name in function.kept)
    for each in walk(function.body):
        needed.update(each.sources if isinstance(each, Assign) else ())
        needed.update(each.buffers if isinstance(each, Output) else ())
        needed.update(each.inputs + each.outputs if isinstance(each, Invoke) else ())
    return needed


class _Fuser:
    """For one block. Nests are known by their position in it."""

    def __init__(self, block: Body, readers: Counter[Buffer], needed: set[Buffer]) -> None:
        self._block, self._readers, self._needed = block, readers, needed
        self._nests = {
            at: nest.without_unused_loads()
            for at, each in enumerate(block)
            if (nest := PerfectNest.of(each, with_branches=True)) and len(stores(nest.body)) == 1
        }
        self._writers: dict[Buffer, list[int]] = defaultdict(list)
        for at, statement in enumerate(block):
            for buffer in written([statement]):
                self._writers[buffer].append(at)
        self._index_arrays = {
            each.buffer
            for nest in self._nests.values()
            for each in _in_subscripts(nest)
            if isinstance(each, Load)
        }
        self._changed: dict[int, Body] = {}

    def fused(self) -> Body:
        for at in list(self._nests):
            self._fuse_subscripts(at)
        for at in reversed(list(self._nests)):
            if at in self._nests:
                self._fuse_values(at)
        result: list[Statement] = []
        for at, each in enumerate(self._block):
            if at in self._changed or at in self._nests:
                result += self._changed.get(at, (each,))
            else:
                inner = [_Fuser(body, self._readers, self._needed).fused() for body in bodies(each)]
                result.append(with_bodies(each, inner))
        return tuple(result)

    def _fuse_subscripts(self, at: int) -> None:
        """Index arrays that only wrap, check or convert another, and those that only count, as `arange`."""
        while found := next(self._cheap_subscripts(at), None):
            self._fuse(at, *found)

    def _cheap_subscripts(self, at: int) -> Iterator[tuple[Load, int]]:
        in_subscripts = _in_subscripts(self._nests[at])
        for load, source in self._producers(at, at):
            if load not in in_subscripts and load.buffer not in self._index_arrays:
                continue
            producer = self._nests[source]
            may_repeat = not _has_checks(producer.body) and load.buffer not in self._needed
            may_move = may_repeat or self._is_sole_use(at, load)
            if self._is_formula(source, at) or (may_move and _is_cheap(producer)):
                yield load, source

    def _is_formula(self, at: int, user: int, depth: int = 4) -> bool:
        """Whether a nest computes its elements from their subscripts alone, in a few steps."""
        body, sources = self._nests[at].body, dict(self._producers(at, user))
        return (
            not _has_checks(body)
            and arithmetic_in(all_operands(body)) <= _MOST_INDEX_OPS
            and all(
                depth and x in sources and self._is_formula(sources[x], user, depth - 1) for x in loads(body)
            )
        )

    def _fuse_values(self, at: int) -> None:
        nest = self._nests[at]
        (store,) = stores(nest.body)
        so_far = [load for load in loads(nest.body) if load.buffer is store.buffer]
        is_reduction = len(so_far) == 1 and combiner_of(store.value, so_far[0]) is not None
        if (not is_reduction and (so_far or is_indirect(store))) or not _may_join(nest, is_reduction):
            return
        scatter = Lookup.of(store, nest.extents)
        takes_all = scatter is not None and scatter.is_direct(is_summed=True)
        while len(loads(self._nests[at].body)) < _MOST_LOADS:
            for load, source in self._operands(at, at, is_reduction):
                is_mask = _is_cheap(self._nests[source]) and _lookups(self._nests[at])
                if takes_all or is_mask or self._leads_to_lookup(source, at, is_reduction):
                    self._fuse(at, load, source)
                    break
            else:
                return

    def _leads_to_lookup(self, source: int, user: int, is_summed: bool) -> bool:
        pending = [source]
        for at in pending:
            if _lookups(self._nests[at]):
                return True
            pending += [each for _, each in self._operands(at, user, is_summed) if len(pending) < _MOST_LOADS]
        return False

    def _operands(self, at: int, user: int, is_summed: bool) -> Iterator[tuple[Load, int]]:
        """The producers of which this nest alone reads each element, and not as a subscript.

        Only a cheap one may be computed more than once.
        """
        nest = self._nests[at]
        for load, source in self._producers(at, user):
            if (
                self._is_sole_use(at, load)
                and (nest.iterations == load.buffer.size or _is_cheap(self._nests[source]))
                and load not in _in_subscripts(nest)
                and _may_join(self._nests[source], is_summed)
            ):
                yield load, source

    def _is_sole_use(self, at: int, load: Load) -> bool:
        """It must read every element, or some of the producer's checks would be lost."""
        is_private = self._readers[load.buffer] == 1 and load.buffer not in self._needed
        return is_private and self._nests[at].reaches_all(load)

    def _producers(self, at: int, user: int) -> Iterator[tuple[Load, int]]:
        """The nest's loads of elements that could instead be computed in the nest at `user`."""
        for load in self._nests[at].body:
            if not isinstance(load, Load) or is_padded(load):
                continue
            if not all(index.leaves <= self._nests[at].extents.keys() for index in load.indices):
                continue
            source = self._last_writer(load.buffer, before=user + 1)
            if source >= at or not (nest := self._nests.get(source)):
                continue
            *ahead, store = nest.body
            if (
                isinstance(store, Store)
                and all(isinstance(each, Load | Check) for each in ahead)
                and nest.reaches_all(store)
                and nest.iterations == store.buffer.size
                and all(self._last_writer(each.buffer, before=user + 1) < source for each in loads(ahead))
            ):
                yield load, source

    def _last_writer(self, buffer: Buffer, before: int) -> int:
        positions = self._writers[buffer]
        return positions[count - 1] if (count := bisect_left(positions, before)) else -1

    def _fuse(self, at: int, load: Load, source: int) -> None:
        nest, producer = self._nests[at], self._nests[source]
        (store,) = stores(producer.body)
        indices: dict[Scalar, Scalar] = dict.fromkeys(producer.extents, constant(0))
        indices.update(pair for pair in zip(store.indices, load.indices, strict=True) if pair[0].leaves)
        *ahead, computed = rewrite(producer.body, indices)
        assert isinstance(computed, Store)
        if self._is_sole_use(at, load):
            del self._nests[source]
            self._changed[source] = ()
        else:
            self._readers.update(each.buffer for each in loads(ahead))
        self._readers[load.buffer] -= 1
        place = nest.body.index(load)
        rest = rewrite(nest.body[place + 1 :], {load: computed.value})
        self._nests[at] = nest = nest._replace(body=(*nest.body[:place], *ahead, *rest))
        self._changed[at] = nest.statements(stores(nest.body)[0].location)


def _is_cheap(nest: PerfectNest) -> bool:
    """Whether it makes an integer of at most one element, in a few steps."""
    is_integer = stores(nest.body)[0].buffer.element[0] == "i"
    return (
        is_integer
        and len(loads(nest.body)) <= 1
        and arithmetic_in(all_operands(nest.body)) <= _MOST_INDEX_OPS
    )


def _has_checks(body: Body) -> bool:
    return any(isinstance(each, Check) for each in body)


def _lookups(nest: PerfectNest) -> list[Lookup]:
    return [lookup for load in loads(nest.body) if (lookup := Lookup.of(load, nest.extents))]


def _may_join(nest: PerfectNest, is_summed: bool) -> bool:
    """A look-up that stays with its table needs its own kernel. So does `exp`, to be vectorised."""
    if not any(map(is_indirect, accesses(nest.body))):
        names = (each.name for each in post_order(all_operands(nest.body)) if isinstance(each, Apply))
        return not any(name.startswith("math.") and name not in _INSTRUCTIONS for name in names)
    return all(each.is_direct(is_summed) for each in _lookups(nest))


def _in_subscripts(nest: PerfectNest) -> set[Scalar]:
    return transitive_leaves(index for access in accesses(nest.body) for index in access.indices)
