"""Which tensors each op of a nest uses, with the fused producers that it computes itself."""

from collections.abc import Iterable, Iterator
from functools import cache

from meshdsl.scalar.expressions import Scalar
from meshdsl.tensor.elements import as_read, evaluated, rewritten, tensors_in
from meshdsl.tensor.ir import GenerateOp, LoopOp, Op, TensorBlock, Value
from meshdsl.tensor.traversal import expressions, forwarded, lengths, operands, regions, results

Values = frozenset[Value]


class NestUses:
    def __init__(self, local: Iterable[Op]) -> None:
        self._fused = {op for op in local if isinstance(op, GenerateOp) and op.is_fused}
        self.expanded, self.of = cache(self._expanded), cache(self._of)

    def _expanded(self, expression: Scalar) -> Scalar:
        """With the expression of each fused producer in the place of its read."""

        def element(part: Scalar) -> Scalar:
            value, indices = as_read(part) or (None, ())
            is_fused = isinstance(value, GenerateOp) and value in self._fused
            return evaluated(self.expanded(value.expression), indices) if is_fused else part  # type: ignore[union-attr]

        return (
            expression if self._fused.isdisjoint(tensors_in([expression])) else rewritten(expression, element)
        )

    def read_by(self, scalars: Iterable[Scalar]) -> Values:
        return frozenset(map(forwarded, tensors_in(map(self.expanded, scalars))))

    def _of(self, op: Op) -> Values:
        """The tensors from outside the op that it or its regions use."""
        if op in self._fused:
            return frozenset()
        own = self.read_by([*expressions(op), *lengths(op)]).union(map(forwarded, operands(op)))
        return own.union(*map(self.inside, regions(op))) - _defined(op) - set(results(op))

    def inside(self, block: TensorBlock) -> Values:
        return frozenset[Value]().union(*map(self.of, block.ops))

    def with_live_out(self, block: TensorBlock, live: Values) -> Iterator[tuple[Op, Values]]:
        """Each op that isn't fused, with the tensors that are used after it."""
        pairs = []
        for op in reversed(block.ops):
            if op not in self._fused:
                pairs.append((op, live))
                live = live - set(results(op)) | self.of(op)
        return reversed(pairs)


def _defined(op: Op) -> set[Value]:
    inner = {value for region in regions(op) for each in region.ops for value in results(each)}
    return inner.union(op.carried if isinstance(op, LoopOp) else ())


def invariants(loop: LoopOp, uses: NestUses) -> Values:
    """What every iteration uses from outside, apart from the starts of the carried tensors."""
    inner = frozenset[Value]().union(
        *map(uses.inside, regions(loop)), (x.final for x in loop.carried if x.final)
    )
    return (frozenset(map(forwarded, inner)) | uses.read_by(expressions(loop))) - _defined(loop)
