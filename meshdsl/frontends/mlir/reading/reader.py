"""The function builder, with what each MLIR value has been lowered to."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field

from mlir import ir

from meshdsl.frontends.mlir.locations import TILE_LOOP
from meshdsl.frontends.mlir.reading.attributes import mixed_lists
from meshdsl.frontends.mlir.reading.in_place import is_last_use
from meshdsl.frontends.mlir.reading.tiles import slices_behind
from meshdsl.frontends.mlir.sharding_attributes import shardings
from meshdsl.frontends.mlir.source import SourceModule
from meshdsl.graph.building.builder import FunctionBuilder
from meshdsl.graph.building.control_flow import new_slot
from meshdsl.graph.building.views import Indices, Irregular, ScalarOrView, View, static
from meshdsl.graph.ir import ShardingAttribute
from meshdsl.graph.statements import Buffer
from meshdsl.mlir.indices import Index
from meshdsl.scalar.expressions import Scalar, Variable, as_integer, constant

UNKNOWN_MEMREF = "which memref is used depends on values at run time"

Handler = Callable[["MlirReader", ir.Operation], ScalarOrView | Sequence[ScalarOrView] | None]


@dataclass(kw_only=True)
class MlirReader(FunctionBuilder):
    module: SourceModule
    handlers: Mapping[str, Handler]
    """By the name of an op, or else of its dialect."""

    lowered: dict[ir.Value, ScalarOrView] = field(default_factory=dict)
    calls: list[str] = field(default_factory=list)
    linalg_indices: Indices = ()
    carried: set[ir.Value] = field(default_factory=set)
    """Tensors that alone hold the buffer of a loop-carried value."""
    tiles: dict[ir.Operation, tuple[View, View]] = field(default_factory=dict)
    """For an insertion of a tile that is updated in place: the tile, and the whole tensor."""

    def loop(self, name: str, lower: Scalar, upper: Scalar) -> AbstractContextManager[Variable]:  # type: ignore[override]
        """A loop over tiles has the name of the loop that it cut, so what is left of that needs another."""
        while self.module.is_transformed and any(each.name == name for each, *_ in self._enclosing):
            name += ".within"
        return super().loop(name, lower, upper)

    def scalar(self, value: ir.Value) -> Scalar:
        item = self.lowered[value]
        assert isinstance(item, Scalar)
        return item

    def scalars(self, values: Sequence[Index]) -> Indices:
        return tuple(constant(each) if isinstance(each, int) else self.scalar(each) for each in values)

    def view(self, value: ir.Value) -> View:
        item = self.lowered[value]
        assert isinstance(item, View)
        return item

    def define(self, value: ir.Value, item: ScalarOrView) -> None:
        if isinstance(item, View):
            name = self.module.name(value)
            if name in self.kept and (stored := self._stored_whole(value, item, name)):
                self.lowered[value] = stored
                return
            if name in self.kept and not item.plain and is_tensor(value):
                item = self.materialise(item, name)
            # A callee's parameter is only another name, which must not compete with the caller's.
            is_parameter = self.calls and isinstance(value, ir.BlockArgument)
            if not (is_parameter and any(each.name == name for each in self.names)):
                self.record_name(name, item, self.module.location(value))
        self.lowered[value] = item

    def _stored_whole(self, value: ir.Value, tile: View, name: str) -> View | None:
        """A directive is about all of a tensor, so the tiles of one that a script fused are collected."""
        slices = slices_behind(value) if self.module.is_transformed else []
        if not slices or any(each.result.type.rank != each.operands[0].type.rank for each in slices):
            return None
        if None in map(as_integer, shape := self.view(slices[0].operands[0]).shape):
            return None
        whole = Buffer.of_shape(name, static(shape), tile.buffer.element, self.location)
        self.scratch_globals[f"{name} {len(self.scratch_globals)}"] = whole
        self.record_name(name, place := View.of(whole), self.module.location(value))
        for each in slices:
            offsets, sizes, strides = map(self.scalars, mixed_lists(each, "offsets", "sizes", "strides"))
            place = place.sliced(offsets, sizes, strides, range(len(shape)))
        self.copy(tile, place)
        self.carried.discard(value)
        return place

    def read_block(self, block: ir.Block, arguments: Sequence[ScalarOrView] = ()) -> list[ScalarOrView]:
        """Reads all but the terminator, and gives the terminator's operands."""
        for argument, item in zip(block.arguments, arguments, strict=True):
            self.define(argument, item)
        *body, terminator = (view.operation for view in block.operations)
        outer = self.location
        for op in body:
            here = self.module.location(op)
            self.location = here if here.line else outer
            handler = self.handlers.get(op.name) or self.handlers.get(op.name.partition(".")[0])
            if handler is None or any(len(region.blocks) > 1 for region in op.regions):
                raise Irregular(f"{op.name} has no description as a kernel")
            results = handler(self, op) or ()
            items = results if isinstance(results, Sequence) else [results]
            for value, item in zip(op.results, items, strict=True):
                self.define(value, self.sharded(item, value, shardings(op.attributes, value.result_number)))
        self.location = outer
        return [self.lowered[operand] for operand in terminator.operands]

    def read_region(self, region: ir.Region, arguments: Sequence[ScalarOrView] = ()) -> list[ScalarOrView]:
        """Inlines a region. An empty one, such as a missing `else`, gives nothing."""
        if len(region.blocks) > 1:
            raise Irregular("it jumps between blocks")
        return self.read_block(region.blocks[0], arguments) if region.blocks else []

    def region_scalar(self, op: ir.Operation, arguments: Sequence[Scalar]) -> Scalar:
        """The one scalar that the op's region computes from these arguments."""
        (value,) = self.read_region(op.regions[0], arguments)
        assert isinstance(value, Scalar)
        return value

    def sharded(
        self, item: ScalarOrView, value: ir.Value, written: Sequence[ShardingAttribute]
    ) -> ScalarOrView:
        """The value as a tensor of its own with these shardings. Every rank has each scalar."""
        if not (written and self.with_shardings and isinstance(item, View)):
            return item
        if is_tensor(value):
            return self.sharded_copy(item, self.module.name(value), written)
        if not item.plain:
            raise Irregular("a view of a memref has a sharding of its own")
        self.annotate(item.buffer, written, self.location)
        return item

    def declare(self, name: str, shape: Sequence[Scalar], element: str) -> View:
        view = super().declare(name, shape, element)
        view.buffer.is_tile = self.module.is_transformed and self._copies
        return view

    def declare_result(self, value: ir.Value, shape: Sequence[Scalar]) -> View:
        return self.declare(self.module.name(value), shape, str(value.type.element_type))

    def slot_for(self, value: ir.Value, like: ScalarOrView) -> View:
        """A buffer for a value that flows out of a region."""
        if is_memref(value):
            raise Irregular(UNKNOWN_MEMREF)
        return new_slot(self, self.module.name(value), like)

    def is_tile(self, view: View, user: ir.Operation) -> bool:
        """Whether a script has made this view the destination of one part of an op."""
        return TILE_LOOP in user.parent.attributes or any(view is tile for tile, _ in self.tiles.values())

    def updated(self, tensor: ir.Value, result: ir.Value) -> View:
        """The buffer for an op to turn `tensor` into `result` in: its own, if nothing reads that later."""
        view, name = self.view(tensor), self.module.name(result)

        def shares_buffer(value: ir.Value) -> bool:
            item = self.lowered.get(value)
            return isinstance(item, View) and item.buffer is view.buffer

        if (
            tensor in self.carried
            and name not in self.kept
            and is_last_use(tensor, result.owner.operation, shares_buffer)
        ):
            self.carried.add(result)
            return view
        return self.duplicate(view, name)


def is_tensor(value: ir.Value) -> bool:
    return isinstance(value.type, ir.RankedTensorType)


def is_memref(value: ir.Value) -> bool:
    return isinstance(value.type, ir.MemRefType)
