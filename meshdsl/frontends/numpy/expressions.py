"""Write scalar expressions as MLIR ops."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from mlir import ir

from meshdsl.frontends.numpy.values import Handle, Value, as_read
from meshdsl.mlir.build import create
from meshdsl.scalar.expressions import Apply, Scalar, Variable, post_order
from meshdsl.tensor.ops.scalars import CHECKED


class Expressions:
    def __init__(self) -> None:
        self.known: dict[Scalar, ir.Value] = {}
        """It has the tensor for the handle of each value, too."""

    @contextmanager
    def scope(self, bindings: Mapping[Scalar, ir.Value]) -> Iterator[None]:
        """For a region, whose ops can't be used after it."""
        outer, self.known = self.known, {**self.known, **bindings}
        yield
        self.known = outer

    def write(self, expression: Scalar) -> ir.Value:
        for part in post_order([expression], self.known.__contains__):
            assert isinstance(part, Apply)
            self.known[part] = self._write(part, [self.known[each] for each in part.operands])
        return self.known[expression]

    def hoist(self, expressions: Sequence[Scalar], changing: Sequence[Value] = ()) -> None:
        """Writes the parts that are the same in all iterations, so that a kernel gets them as scalars."""

        def varies(leaf: Scalar) -> bool:
            if isinstance(leaf, Handle):
                return bool(leaf.value.shape) or leaf.value in changing
            return isinstance(leaf, Variable)

        for part in post_order(expressions, self.known.__contains__):
            if not any(map(varies, part.leaves)):
                self.write(part)

    def _write(self, part: Apply, operands: list[ir.Value]) -> ir.Value:
        if part.name == CHECKED:
            create("cf.assert", operands[1:], msg=ir.StringAttr.get(part.attributes[0][1]))
            return operands[0]
        attributes = {name: ir.Attribute.parse(text) for name, text in part.attributes}
        name = "tensor.extract" if as_read(part) else part.name
        return create(name, operands, [ir.Type.parse(part.type)], **attributes).result
