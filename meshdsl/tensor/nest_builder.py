"""Bufferize one loop of the tensor IR as an `ImperativeOp`, updating tensors in place wherever they are dead.

A tensor without dimensions is a scalar, unless a loop or a branch passes it on. Tensors from outside are read
where they are.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from meshdsl.graph.statements import Body, Buffer, If, While
from meshdsl.scalar.expressions import READ, Apply, Scalar, Variable, apply, constant, post_order
from meshdsl.scalar.linear import linear, simplified
from meshdsl.tensor.buffer_liveness import NestUses, Values, invariants
from meshdsl.tensor.elements import as_read, evaluated, read, reads, rewritten, variables
from meshdsl.tensor.imperative import StatementBuilder
from meshdsl.tensor.ir import (
    AssertOp,
    ForOp,
    GenerateOp,
    IfOp,
    ImperativeOp,
    Indices,
    LoopOp,
    Op,
    ScalarOp,
    Shape,
    TensorBlock,
    UpdateOp,
    Value,
    WhileOp,
    current_builder,
)
from meshdsl.tensor.ops.scalars import CHECKED
from meshdsl.tensor.sizes import capacity_of, is_dynamic, length_of
from meshdsl.tensor.traversal import finals, forwarded, walk

Known = dict[Scalar, Scalar]


class NestBuilder(StatementBuilder):
    def __init__(self, op: LoopOp | UpdateOp, starts: Sequence[Value]) -> None:
        super().__init__(starts)
        self._op, self._starts, self._uses = op, starts, NestUses(walk(TensorBlock([op])))
        self._homes: dict[Value, Buffer] = {}
        self._wishes: dict[Value, Buffer] = {}
        """Where the last value of a carried tensor must end up."""
        self._offsets: dict[Buffer, list[Scalar]] = {}
        """Where in its buffer a temporary of changing size lies."""
        self._scalars: Known = {}
        self.copied: list[Buffer] = []
        """The buffers that a loop or a branch copies a result into."""
        if isinstance(op, LoopOp):
            self._iterate(op, self.buffers, frozenset())
        else:
            self._update(op, self.buffers)

    def finish(self, body: Body) -> None:
        """Builds the op, which takes over the results of the original."""
        ImperativeOp(self._op.results, self._starts, self.buffers, body)

    def _block(self, block: TensorBlock, live: Values) -> None:
        builder = current_builder()
        outer = builder.location
        for op, after in self._uses.with_live_out(block, live):
            builder.location = op.location or outer
            self._statement(op, after)
        builder.location = outer

    def _statement(self, op: Op, live: Values) -> None:
        match op:
            case AssertOp():
                self.check(self._lower([op.condition])[0], op.message)
            case GenerateOp() | ScalarOp() if not op.shape:
                (self._scalars[op.ref],) = self._lower([op.expression])
            case GenerateOp():
                self._homes[op] = target = self._destination(op, live)
                self._fill([target], op.shape, variables(len(op.shape)), [op.expression])
            case UpdateOp():
                # Without loops it loads before it stores.
                read_inside = self._uses.read_by([*op.indices, *op.expressions] if op.extents else [])
                self._update(op, self._take(op.starts, op.results, live | read_inside))
            case LoopOp():
                live |= invariants(op, self._uses)
                self._iterate(op, self._take([each.source for each in op.carried], op.results, live), live)
            case IfOp():
                self._if(op, live)
            case Value():
                self._homes[op] = self._new(op)

    def _lower(self, expressions: Sequence[Scalar], known: Known | None = None) -> list[Scalar]:
        """Emits the loads and checks in these expressions."""
        known, expressions = dict(known or {}), list(map(self._uses.expanded, expressions))
        for part in post_order(expressions, known.__contains__):
            if not isinstance(part, Apply):
                known[part] = self._scalars.get(part, part)
                continue
            operands = [known[each] for each in part.operands]
            if part.name == CHECKED:
                self.check(operands[1], part.attributes[0][1])
                known[part] = operands[0]
            elif found := as_read(part):
                known[part] = self._element(forwarded(found[0]), list(map(simplified, operands[1:])))
            else:
                known[part] = apply(
                    part.name, operands, *part.types, attributes=part.attributes, position=part.position
                )
        return [known[each] for each in expressions]

    def _element(self, value: Value, indices: Sequence[Scalar]) -> Scalar:
        if value in self._homes:
            return self.load(buffer := self._homes[value], self._located(buffer, indices))
        return self._scalars.get(value.ref) or read(value, indices)

    def _new(self, like: Value) -> Buffer:
        shape = [max(capacity_of(size), getattr(size, "room", 0)) for size in like.shape]
        buffer = self.allocate(shape, like.element, like.name)
        self._offsets[buffer] = [getattr(size, "first", constant(0)) for size in like.shape]
        return buffer

    def _located(self, buffer: Buffer, indices: Sequence[Scalar]) -> list[Scalar]:
        offsets = self._lower(self._offsets.get(buffer, [constant(0)] * len(indices)))
        return [simplified(index + offset) for index, offset in zip(indices, offsets, strict=True)]

    def _is_free(self, buffer: Buffer, live: Values) -> bool:
        return all(self._homes.get(each) is not buffer for each in live)

    def _destination(self, op: GenerateOp, live: Values) -> Buffer:
        """The buffer of the carried tensor that it replaces, if it reads no other element of that."""
        at = variables(len(op.shape))
        shifted = (
            forwarded(x) for x, indices in reads([self._uses.expanded(op.expression)]) if indices != at
        )
        wish = self._wishes.get(op)
        return wish if wish and self._is_free(wish, live.union(shifted)) else self._new(op)

    def _take(self, starts: Sequence[Value], results: Sequence[Value], live: Values) -> list[Buffer]:
        """A buffer with the contents of each start: its own, if nothing needs the start any more."""
        buffers: list[Buffer] = []
        for start, result in zip(map(forwarded, starts), results, strict=True):
            own = self._homes.get(start)
            if own is None or own in buffers or not self._is_free(own, live):
                self._copy(own := self._new(result), start)
            buffers.append(own)
        return buffers

    def _copy(self, target: Buffer, source: Value) -> None:
        at = variables(len(source.shape))
        self._fill([target], source.shape, at, [apply(READ, (source.ref, *at), source.element)])

    def _assign(self, targets: Sequence[Buffer], sources: Sequence[Value]) -> None:
        """A parallel copy."""
        pairs = zip(targets, map(forwarded, sources), strict=True)
        moves = [(target, source) for target, source in pairs if self._homes.get(source) is not target]
        numbers = [(target, self._element(source, ())) for target, source in moves if not source.shape]
        arrays, homes = [move for move in moves if move[1].shape], dict(self._homes)
        for _, source in arrays:
            if any(self._homes.get(source) is target for target, _ in arrays):
                self._copy(saved := self._new(source), source)
                self._homes[source] = saved
        for target, source in arrays:
            self._copy(target, source)
            self.copied.append(target)
        for target, number in numbers:
            self.store(target, (), number)
        self._homes = homes

    def _update(self, op: UpdateOp, targets: Sequence[Buffer]) -> None:
        self._homes.update(zip(op.results, targets, strict=True))
        self._fill(targets, op.extents, op.indices, op.expressions, op.guard)

    def _fill(
        self,
        targets: Sequence[Buffer],
        extents: Shape,
        indices: Indices,
        elements: Sequence[Scalar],
        guard: Scalar | None = None,
    ) -> None:
        scalars = [*indices, *map(self._uses.expanded, elements), *filter(None, [guard])]
        offsets = self._offsets.get(targets[0], [constant(0)] * len(indices))
        stored = tuple(index + offset for index, offset in zip(indices, offsets, strict=True))
        firsts = [
            _first_index(loop, scalars, stored) if is_dynamic(size) else constant(0)
            for loop, size in _loops(extents)
        ]
        counters = [
            loop - first if size != 1 else constant(0)
            for (loop, size), first in zip(_loops(extents), firsts, strict=True)
        ]
        scalars = [rewritten(evaluated(each, counters), _with_simple_subscripts) for each in scalars]
        indices, elements = (
            tuple(map(simplified, scalars[: len(indices)])),
            scalars[len(indices) :][: len(elements)],
        )
        known: Known = {}
        with ExitStack() as nest:
            for (loop, size), first in zip(_loops(extents), firsts, strict=True):
                if size != 1:
                    lower, upper = self._lower([first, simplified(first + length_of(size))])
                    known[loop] = nest.enter_context(self.loop(lower, upper, f"d{len(known)}"))
            if guard:
                nest.enter_context(self.when(*self._lower(scalars[-1:], known)))
            lowered = self._lower([*elements, *indices], known)
            for target, element in zip(targets, lowered, strict=False):
                self.store(target, self._located(target, lowered[len(elements) :]), element)

    def _iterate(self, loop: LoopOp, slots: Sequence[Buffer], live: Values) -> None:
        self._homes.update(zip(loop.carried, slots, strict=True))
        self._wishes.update(zip(finals(loop), slots, strict=True))
        live = live - set(loop.results) | invariants(loop, self._uses)
        with self._for(loop) if isinstance(loop, ForOp) else self._while(loop, live):
            self._block(loop.body, live.union(map(forwarded, finals(loop))))
            self._assign(slots, finals(loop))
        self._homes.update(zip(loop.results, slots, strict=True))

    @contextmanager
    def _for(self, loop: ForOp) -> Iterator[None]:
        lower, upper = map(simplified, self._lower([loop.lower, loop.upper]))
        with self.loop(lower, upper, loop.index.name) as self._scalars[loop.index]:
            yield

    @contextmanager
    def _while(self, loop: LoopOp, live: Values) -> Iterator[None]:
        assert isinstance(loop, WhileOp)
        with self.nested() as test:
            self._block(loop.test, live.union(loop.carried))
            (condition,) = self._lower([loop.condition])
        with self.nested() as body:
            yield
        self.emit(While(tuple(test), condition, tuple(body), self.location))

    def _if(self, op: IfOp, live: Values) -> None:
        (condition,), outside = self._lower([op.condition]), set(self._homes.values())
        bodies = []
        for block, yields in zip(op.branches, op.yields, strict=True):
            with self.nested() as body:
                self._block(block, live.union(map(forwarded, yields)))
            bodies.append(body)
        targets: list[Buffer] = []
        for result, *yields in zip(op.results, *op.yields, strict=True):
            homes = (self._homes.get(forwarded(each)) for each in yields)
            free = (x for x in homes if x and x in outside and x not in targets and self._is_free(x, live))
            targets.append(next(free, None) or self._new(result))
        for body, yields in zip(bodies, op.yields, strict=True):
            with self.nested() as passing:
                self._assign(targets, yields)
            body += passing
        self.emit(If(condition, tuple(bodies[0]), tuple(bodies[1]), self.location))
        self._homes.update(zip(op.results, targets, strict=True))


def _loops(extents: Shape) -> list[tuple[Scalar, int]]:
    return list(zip(variables(len(extents)), extents, strict=True))


def _first_index(loop: Scalar, scalars: Sequence[Scalar], stored: Indices) -> Scalar:
    """Where a loop of changing length must start for its variable to be a subscript."""
    for index in (*stored, *(each for _, indices in reads(scalars) for each in indices)):
        rest = simplified(index - loop)
        if linear(index).terms.get(loop) == 1 and not any(isinstance(x, Variable) for x in rest.leaves):
            return rest
    return constant(0)


def _with_simple_subscripts(part: Scalar) -> Scalar:
    found = as_read(part)
    return apply(READ, (found[0].ref, *map(simplified, found[1])), part.type) if found else part
