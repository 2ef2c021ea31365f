"""Build the ops that store tensors and compute scalars."""

from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

from mlir import ir
from mlir.dialects import linalg, memref, scf, tensor

from meshdsl.frontends.mlir.locations import mlir_location, origin
from meshdsl.frontends.stablehlo.ops import Shape
from meshdsl.frontends.stablehlo.tensors import Tensor, dims, varies
from meshdsl.mlir.build import create
from meshdsl.scalar.expressions import Apply, Scalar, Symbol, Variable, as_integer, as_scalar, post_order

Index = Scalar | int


def tensor_type(shape: Sequence[int], element: str) -> ir.Type:
    return ir.RankedTensorType.get(list(shape), ir.Type.parse(element))


class Builder:
    def __init__(self) -> None:
        self._values: ChainMap[Scalar | Tensor, ir.Value] = ChainMap()
        """What is in reach of the block that is being built."""

    def scalar(self, scalar: Index) -> ir.Value:
        scalar = as_scalar(scalar)
        for each in post_order([scalar], self._values.__contains__):
            assert isinstance(each, Apply), f"{each} has no value here"
            attributes = {name: ir.Attribute.parse(text) for name, text in each.attributes}
            operands = [self._values[operand] for operand in each.operands]
            self._values[each] = create(each.name, operands, [ir.Type.parse(each.type)], **attributes).result
        return self._values[scalar]

    def scalars(self, scalars: Iterable[Index]) -> list[ir.Value]:
        return [self.scalar(each) for each in scalars]

    def symbol(self, value: ir.Value) -> Symbol:
        self._values[symbol := Symbol(str(value.type), "")] = value
        return symbol

    def variable(self, value: ir.Value) -> Variable:
        """For what changes within a kernel."""
        self._values[variable := Variable(str(value.type), "")] = value
        return variable

    def tensor(self, value: ir.Value) -> Tensor:
        held = Tensor.held_by(self.symbol(value), tuple(value.type.shape), str(value.type.element_type))
        self._values[held] = value
        return held

    def holder(self, source: Tensor) -> ir.Value | None:
        return self._values.get(source)

    def value(self, source: Tensor) -> ir.Value:
        """The tensor in memory. A kernel stores it there, unless one in reach has."""
        if source not in self._values:
            self.hoist([source.expression])
            op = create("tensor.generate", [], [tensor_type(source.shape, source.element)], 1)
            with self.region(op, 0, [ir.IndexType.get()] * source.rank) as indices:
                self._values.update(zip(dims(source.rank), indices, strict=True))
                create("tensor.yield", [self.scalar(source.expression)], [])
            self._values[source] = op.result
        return self._values[source]

    def stored(self, source: Tensor) -> Tensor:
        return self.tensor(self.value(source))

    def hoist(self, scalars: Iterable[Scalar]) -> None:
        """Computes the parts that are the same throughout a kernel ahead of it."""
        self.scalars([each for each in post_order(scalars, self._values.__contains__) if not varies(each)])

    @contextmanager
    def inside(self, block: ir.Block) -> Iterator[list[ir.Value]]:
        outer, self._values = self._values, self._values.new_child()
        with ir.InsertionPoint(block):
            yield list(block.arguments)
        self._values = outer

    @contextmanager
    def region(self, op: ir.Operation, at: int, types: Sequence[ir.Type]) -> Iterator[list[ir.Value]]:
        locations = [op.location] * len(types)
        with self.inside(ir.Block.create_at_start(op.regions[at], list(types), locations)) as arguments:
            yield arguments

    def reduced(
        self,
        shape: Sequence[int],
        extents: Sequence[int],
        starts: Sequence[Scalar],
        step: Callable[[list[Scalar]], Sequence[Scalar]],
    ) -> list[Tensor]:
        """`step` updates the totals. The dimensions of `shape` are followed by the loops of `extents`."""
        totals: list[Scalar] = [Variable(start.type, "total") for start in starts]
        fills, loops = [Tensor(tuple(shape), start) for start in starts], len(shape) + len(extents)
        if 0 in extents:
            return fills
        updated = step(totals)
        self.hoist(updated)
        outputs = list(map(self.value, fills))
        # This operand is never read. It gives the reductions their extents.
        window = tensor.empty(list(extents), ir.F32Type.get())
        positions = [ir.AffineDimExpr.get(at) for at in range(loops)]
        maps = [positions[len(shape) :], *[positions[: len(shape)]] * len(outputs)]
        op = linalg.GenericOp(
            [each.type for each in outputs],
            [window],
            outputs,
            [ir.AffineMap.get(loops, 0, results) for results in maps],
            ["parallel"] * len(shape) + ["reduction"] * len(extents),
        ).operation
        with self.region(op, 0, [each.type.element_type for each in op.operands]) as arguments:
            self._values.update(zip(totals, arguments[1:], strict=True))
            self._values.update(
                zip(dims(loops), (linalg.IndexOp(at).result for at in range(loops)), strict=True)
            )
            create("linalg.yield", self.scalars(updated), [])
        return list(map(self.tensor, op.results))

    def inserted(self, part: Tensor, whole: Tensor, offsets: Sequence[Index], strides: Shape = ()) -> Tensor:
        known = [as_integer(as_scalar(each)) for each in offsets]
        dynamic = self.scalars(each for each, value in zip(offsets, known, strict=True) if value is None)
        source, target = self.holder(part.squeezed()) or self.value(part), self.value(whole)
        static = [ir.ShapedType.get_dynamic_size() if each is None else each for each in known]
        return self.tensor(
            tensor.insert_slice(
                source, target, dynamic, [], [], static, part.shape, strides or [1] * part.rank
            )
        )

    # The rest is for loop nests that update buffers.

    def buffer(self, contents: Tensor) -> ir.Value:
        type = ir.MemRefType.get(list(contents.shape), ir.Type.parse(contents.element))
        return create("bufferization.to_buffer", [self.value(contents)], [type]).result

    def allocate(self, shape: Sequence[int], element: str) -> ir.Value:
        return memref.alloc(ir.MemRefType.get(list(shape), ir.Type.parse(element)), [], [])

    def contents(self, buffer: ir.Value) -> Tensor:
        type = ir.RankedTensorType.get(buffer.type.shape, buffer.type.element_type)
        return self.tensor(create("bufferization.to_tensor", [buffer], [type]).result)

    def load(self, buffer: ir.Value, indices: Sequence[Index]) -> Scalar:
        return self.variable(memref.load(buffer, self.scalars(indices)))

    def store(self, buffer: ir.Value, indices: Sequence[Index], value: Scalar) -> None:
        memref.store(self.scalar(value), buffer, self.scalars(indices))

    @contextmanager
    def loop(self, lower: Index, upper: Index, name: str = "k") -> Iterator[Scalar]:
        with self.inside(scf.ForOp(*self.scalars([lower, upper, 1])).body) as (index,):
            index.set_location(mlir_location(origin(index.owner.owner.location).location, [name]))
            yield self.variable(index)
            scf.yield_([])

    @contextmanager
    def loops(self, shape: Sequence[int]) -> Iterator[list[Scalar]]:
        with ExitStack() as nest:
            yield [nest.enter_context(self.loop(0, extent, f"d{dim}")) for dim, extent in enumerate(shape)]

    @contextmanager
    def when(self, condition: Scalar) -> Iterator[None]:
        with self.inside(scf.IfOp(self.scalar(condition)).then_block):
            yield
            scf.yield_([])
