"""Lower the tensor IR to the graph stage's statements on buffers.

Reading the function's exported MLIR must give the same statements, since that is what a saved plan holds.
"""

from collections import ChainMap
from collections.abc import MutableMapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial

from meshdsl.graph import statements
from meshdsl.graph.building.builder import FunctionBuilder
from meshdsl.graph.building.control_flow import branch, new_slot, write_slots
from meshdsl.graph.building.movement import collapsed, expanded, padded
from meshdsl.graph.building.views import ScalarOrView, View
from meshdsl.graph.function import Function
from meshdsl.graph.ir import ShardingAttribute
from meshdsl.graph.signature import Formal
from meshdsl.mlir.context import mlir_context
from meshdsl.scalar.expressions import Apply, Scalar, apply, constant, post_order
from meshdsl.tensor.elements import as_read, variables
from meshdsl.tensor.imperative import location_of
from meshdsl.tensor.in_place import Liveness, walks_over_tiles
from meshdsl.tensor.ir import (
    AnnotateOp,
    AssertOp,
    ConstantOp,
    EmptyOp,
    ForOp,
    FunctionArgument,
    FunctionResult,
    GenerateOp,
    IfOp,
    ImperativeOp,
    Indices,
    Op,
    OutputOp,
    PadOp,
    ReshapeOp,
    RoutineOp,
    ScalarOp,
    Shardings,
    TensorBlock,
    TensorFunction,
    UpdateOp,
    Value,
    WhileOp,
    boundary_type,
)
from meshdsl.tensor.nests import (
    LinalgProduct,
    as_linalg_product,
    loop_extents,
    unguarded_reads,
    window_extents,
)
from meshdsl.tensor.normal_form import normalized
from meshdsl.tensor.ops.scalars import CHECKED
from meshdsl.tensor.reassociation import reassociation
from meshdsl.tensor.traversal import finals, results

Known = MutableMapping[Scalar, Scalar]
"""What the variables, loads and parts of one op's expressions have been lowered to."""


def bufferize(
    function: TensorFunction, formals: Sequence[Formal], with_shardings: bool, kept: frozenset[str]
) -> Function:
    """`kept` names the tensors that need a buffer of their own."""
    builder = _Bufferizer(function.location, kept, with_shardings)
    with mlir_context():
        given = list(map(builder.argument, formals))
        for argument, (_, buffer) in zip(function.arguments, builder.arguments, strict=True):
            builder.annotate(buffer, _attributes(argument.shardings), buffer.location)
        for argument, value in zip(function.arguments, given, strict=True):
            builder.take(argument, value)
        builder.block(function.body)
        for argument, value in zip(function.arguments, given, strict=True):
            if argument.final and isinstance(value, View):
                _, final = builder.output(
                    FunctionResult(argument.final, argument.dtype), f"{argument.name}.bits"
                )
                builder.overwrite(value, final)
        named = [builder.output(each, f"result{at}") for at, each in enumerate(function.outputs)]
    buffers = [builder.result(*each) for each in named]
    shardings = [_attributes(each.shardings) for each in function.outputs]
    return builder.finish(function.name, builder.annotated_results(buffers, shardings))


def _attributes(shardings: Shardings) -> list[ShardingAttribute]:
    return [ShardingAttribute(name, text, 0) for name, text in shardings.items()]


def _sizes(shape: Sequence[int]) -> Indices:
    return tuple(map(constant, shape))


@dataclass
class _Bufferizer(FunctionBuilder):
    views: dict[Value, View] = field(default_factory=dict)
    scalars: dict[Scalar, Scalar] = field(default_factory=dict)
    """For symbols, and for the references to `ScalarOp`s."""
    _liveness: Liveness | None = None
    _owners: set[Value] = field(default_factory=set)
    """The tensors that alone hold the buffer of a value that the innermost loop carries."""

    def take(self, argument: FunctionArgument, given: ScalarOrView) -> None:
        if not isinstance(given, View):
            self.scalars[argument.symbol or argument.ref] = given
            return
        view = self._named(argument.name, given)
        if argument.final:
            view = self._named(argument.label, self.duplicate(view, argument.label))
        self.views[argument] = self._cast(view, argument.element, argument.label)

    def output(self, output: FunctionResult, label: str) -> tuple[str, View]:
        value, outer = output.value, self.location
        self._move_to(value)
        view = self._cast(self.views[value], boundary_type(output.dtype), output.name or label)
        name = output.name or (value.name if view is self.views[value] else label)
        view = self._named(name, view) if output.name else view
        self.location = outer
        return name, view

    def overwrite(self, target: View, source: View) -> None:
        if source.plain:  # A copy would keep the old contents alive, so nothing could be updated in place.
            self.assign([target], [source])
        else:
            self.copy(source, target)

    def _cast(self, view: View, element: str, name: str) -> View:
        """Adds or removes the sign of an integer type."""
        if view.buffer.element == element:
            return view

        def cast(at: Indices) -> Scalar:
            return apply("builtin.unrealized_conversion_cast", [self.load(view, at)], element)

        return self._named(name, self.generate(name, view.shape, element, cast))

    def _named(self, name: str, view: View) -> View:
        if name in self.kept and not view.plain:
            view = self.materialise(view, name)
        self.record_name(name, view, self.location)
        return view

    def _move_to(self, op: Op) -> None:
        if op.location and op.location.line:
            self.location = op.location

    def block(self, block: TensorBlock, yields: Sequence[Value] = ()) -> list[View]:
        outer = self.location
        for op in block.ops:
            self._move_to(op)
            if isinstance(op, ScalarOp):
                (self.scalars[op.ref],) = self._lower([op.expression], {})
            else:
                for value, view in zip(results(op), self._op(op), strict=True):
                    self.views[value] = self._named(value.name, view)
            self.location = outer
        return [self.views[each] for each in yields]

    def _lower(self, expressions: Sequence[Scalar], known: Known) -> list[Scalar]:
        """Emits the loads and checks in these expressions."""
        for part in post_order(expressions, known.__contains__):
            if not isinstance(part, Apply):
                known[part] = self.scalars.get(part, part)
                continue
            operands = [known[each] for each in part.operands]
            if part.name == CHECKED:
                self._check(operands[1], part.attributes[0][1])
                known[part] = operands[0]
            elif not (found := as_read(part)):
                known[part] = normalized(part, operands)
            elif isinstance(found[0], ScalarOp):
                known[part] = operands[0]
            else:
                self.check_indices(self.views[found[0]], operands[1:], found[0].name)
                known[part] = self.load(self.views[found[0]], operands[1:])
        return [known[each] for each in expressions]

    def _check(self, condition: Scalar, message: str) -> None:
        self.emit(statements.Check(condition, f"{self.location}: {message}"))

    def _op(self, op: Op) -> Sequence[View]:
        match op:
            case AssertOp():
                self._check(self._lower([op.condition], {})[0], op.message)
            case OutputOp():
                self.write_output(op.action, [(each.name, self.views[each]) for each in op.values])
            case UpdateOp() if product := as_linalg_product(op):
                return [self._product(op, product)]
            case UpdateOp():
                return self._update(op)
            case ImperativeOp():
                return self._imperative(op)
            case RoutineOp():
                starts = [
                    (result.name, self.views[x]) for result, x in zip(op.results, op.starts, strict=True)
                ]
                return self.invoke(op.call, [(each.name, self.views[each]) for each in op.inputs], starts)
            case ForOp():
                return self._for(op)
            case WhileOp():
                return self._while(op)
            case IfOp():
                return self._if(op)
            case Value():
                return [self._value(op, _sizes(op.shape))]
        return []

    def _value(self, op: Value, shape: Indices) -> View:
        match op:
            case GenerateOp():
                make = self.formula if op.is_fused and op.name not in self.kept else self.generate
                return make(op.name, shape, op.element, partial(self._element, op))
            case ConstantOp():
                return self.parameter(op.name, op.shape, op.element, op.signless_data, is_fixed=True)
            case AnnotateOp():
                return self.sharded_copy(self.views[op.source], op.name, _attributes(op.shardings))
            case ReshapeOp():
                source, groups = self.views[op.source], reassociation(op.source.shape, op.shape)
                if len(op.shape) < len(op.source.shape):
                    return collapsed(self, source, [old for old, _ in groups], op.name)
                return expanded(self, source, [new for _, new in groups], shape, op.name)
            case PadOp():
                return padded(
                    self, self.views[op.source], _sizes(op.low), shape, *self._lower([op.filler], {})
                )
        return self.declare(op.name, shape, op.element)

    def _element(self, op: GenerateOp, at: Indices) -> Scalar:
        reader = self.location
        self._move_to(op)
        (element,) = self._lower([op.expression], dict(zip(variables(len(at)), at, strict=True)))
        self.location = reader
        return element

    def _buffer_for(self, start: Value, result: Value, op: Op) -> View:
        """Where an op turns `start` into `result`: in the start's own buffer, if nothing reads that later."""
        view = self.views[start]

        def shares_buffer(value: Value) -> bool:
            return value in self.views and self.views[value].buffer is view.buffer

        may_reuse = start in self._owners and result.name not in self.kept
        if may_reuse and self._liveness and self._liveness.is_last_use(start, op, shares_buffer):
            self._owners.add(result)
            return view
        return self.duplicate(view, result.name)

    def _product(self, op: UpdateOp, product: LinalgProduct) -> View:
        (start,), (result,) = op.starts, op.results
        total = self.views[result] = self.duplicate(self.views[start], result.name)
        with self.loops(_sizes(op.extents)) as at:
            subscripts = tuple(tuple(at[loop] for loop in own) for own in product.loops)
            for operand, where in zip((*product.factors, result), subscripts, strict=True):
                self.load(self.views[operand], where)  # In the order of the named op's operands.
            known = dict(zip(variables(len(at)), at, strict=True))
            self.store(total, subscripts[-1], *self._lower(op.expressions, known))
        nest = self.statements[-1]
        assert isinstance(nest, statements.For)
        named = statements.NamedOp(product.name, product.attributes, subscripts)
        self.statements[-1] = replace(nest, named=named)
        return total

    def _update(self, op: UpdateOp) -> list[View]:
        extents, pairs = loop_extents(op), list(zip(op.starts, op.results, strict=True))
        known: Known = {}
        if not extents:
            self.views.update((result, self.views[start]) for start, result in pairs)
            elements, where = self._lower(op.expressions, known), self._lower(op.indices, known)
            for (start, result), element in zip(pairs, elements, strict=True):
                self.views[result] = self._buffer_for(start, result, op)
                self.store(self.views[result], where, element)
            return [self.views[each] for each in op.results]

        targets = [self._buffer_for(*pair, op) for pair in pairs]
        self.views.update(zip(op.results, targets, strict=True))
        if taps := window_extents(op):
            window = self.declare(f"{op.results[0].name}.window", list(map(constant, taps.values())), "f32")

        def store() -> list[ScalarOrView]:
            if taps:
                self.load(window, self._lower(list(taps), known))
            elements, where = self._lower(op.expressions, known), self._lower(op.indices, known)
            for target, element in zip(targets, elements, strict=True):
                self.store(target, where, element)
            return []

        with ExitStack() as nest:
            for loop, extent in extents.items():
                known[loop] = nest.enter_context(self.loop(loop.name, constant(0), constant(extent)))
            *_, guard = self._lower([*unguarded_reads(op), op.guard], known) if op.guard else [constant(1)]
            branch(self, guard, [store, list])
        return targets

    def _for(self, op: ForOp) -> list[View]:
        bounds = self._lower([op.lower, op.upper], {})
        slots = [
            self._buffer_for(x.source, result, op) for x, result in zip(op.carried, op.results, strict=True)
        ]
        self.views.update(zip(op.carried, slots, strict=True))
        outer, self._liveness, self._owners = (self._liveness, self._owners), Liveness(op), set(op.carried)
        with self.in_one_kernel(walks_over_tiles(op)), self.loop(op.index.name, *bounds) as index:
            self.scalars[op.index] = index
            write_slots(self, slots, self.block(op.body, finals(op)))
        self._liveness, self._owners = outer
        return slots

    def _while(self, op: WhileOp) -> list[View]:
        outer, self._owners = self._owners, set()
        starts = [self.views[each.source] for each in op.carried]
        state = [new_slot(self, each.name, like) for each, like in zip(op.carried, starts, strict=True)]
        write_slots(self, state, starts)
        with self.nested() as test:
            self.views.update(
                (x, self._named(x.name, slot)) for x, slot in zip(op.carried, state, strict=True)
            )
            self.block(op.test)
            (condition,) = self._lower([op.condition], {})
        lasts = [new_slot(self, each.name, like) for each, like in zip(op.results, state, strict=True)]
        with self.nested() as passing:
            write_slots(self, lasts, state)
        with self.nested() as body:
            self.views.update(zip(op.carried, lasts, strict=True))
            write_slots(self, state, self.block(op.body, finals(op)))
        self.emit(statements.While((*test, *passing), condition, tuple(body), self.location))
        self._owners = outer
        return lasts

    def _if(self, op: IfOp) -> list[View]:
        def side(at: int) -> list[ScalarOrView]:
            return [*self.block(op.branches[at], op.yields[at])]

        def meeting_place(at: int, yields: list[list[ScalarOrView]]) -> View:
            """A new buffer, unless the branches update one in place."""
            result, (first, second) = op.results[at], (each[at] for each in yields)
            is_updated = any(
                values[at] in self._owners and any(values[at] in results(each) for each in block.ops)
                for block, values in zip(op.branches, op.yields, strict=True)
            )
            if not (isinstance(first, View) and first is second and is_updated) or result.name in self.kept:
                return new_slot(self, result.name, first)
            if sum(isinstance(each, View) and each.buffer is first.buffer for each in yields[0]) == 1:
                self._owners.add(result)
            return first

        (condition,) = self._lower([op.condition], {})
        chosen = branch(self, condition, [partial(side, 0), partial(side, 1)], meeting_place)
        return [each for each in chosen if isinstance(each, View)]

    def _imperative(self, op: ImperativeOp) -> list[View]:
        views = {}
        for buffer, start, result in zip(op.buffers, op.starts, op.results, strict=True):
            view = (
                self.declare(result.name, _sizes(start.shape), start.element)
                if isinstance(start, EmptyOp)
                else self.duplicate(self.views[start], result.name)
            )
            views[buffer] = self._named(result.name, view)
        self._statements(op.statements, views, ChainMap())
        return [self.duplicate(views[x], each.name) for x, each in zip(op.buffers, op.results, strict=True)]

    def _statements(
        self, body: statements.Body, views: dict[statements.Buffer, View], known: ChainMap[Scalar, Scalar]
    ) -> list[ScalarOrView]:
        outer = self.location
        for each in body:
            self.location = location_of(each) or outer
            match each:
                case statements.Declare(buffer):
                    view = self.declare(buffer.name, View.of(buffer).shape, buffer.element)
                    views[buffer] = self._named(buffer.name, view)
                case statements.Load():
                    known[each] = self.load(views[each.buffer], self._lower(each.indices, known))
                case statements.Store():
                    value, *indices = self._lower([each.value, *each.indices], known)
                    self.store(views[each.buffer], indices, value)
                case statements.For():
                    with self.loop(
                        each.variable.name, *self._lower([each.lower, each.upper], known)
                    ) as index:
                        self._statements(each.body, views, known.new_child({each.variable: index}))
                case statements.If():
                    sides = [
                        partial(self._statements, x, views, known.new_child())
                        for x in statements.bodies(each)
                    ]
                    branch(self, self._lower([each.condition], known)[0], sides)
                case statements.While():
                    with self.nested() as test:
                        self._statements(each.before, views, in_test := known.new_child())
                        (condition,) = self._lower([each.condition], in_test)
                    with self.nested() as inner:
                        self._statements(each.body, views, known.new_child())
                    self.emit(statements.While(tuple(test), condition, tuple(inner), self.location))
                case statements.Check():
                    self._check(self._lower([each.condition], known)[0], each.message)
        self.location = outer
        return []
