"""Write the steps of a trace as MLIR ops on tensors."""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager

from mlir import ir

from meshdsl.frontends.mlir.locations import FUSED, mlir_location
from meshdsl.frontends.numpy import layouts
from meshdsl.frontends.numpy.expressions import Expressions
from meshdsl.frontends.numpy.fusion import Fusion
from meshdsl.frontends.numpy.recording import Block
from meshdsl.frontends.numpy.values import (
    Annotated,
    Assertion,
    Carried,
    Empty,
    Formula,
    Loop,
    Nest,
    Parameter,
    Reshaped,
    Shape,
    Step,
    Value,
    as_read,
    evaluated,
    read,
    variable,
    variables,
)
from meshdsl.mlir.build import create
from meshdsl.scalar.expressions import Apply, Scalar, Symbol, Variable, apply, constant, post_order
from meshdsl.support.element_types import Array
from meshdsl.tensor.dtypes import element_type

SHARDING = "meshdsl.shard"


def tensor_type(value: Value, shape: Shape | None = None) -> ir.Type:
    extents = value.shape if shape is None else shape
    return ir.RankedTensorType.get(list(extents), ir.Type.parse(element_type(value.dtype)))


class Emitter(Expressions):
    def __init__(self, fusion: Fusion, arguments: Collection[str]) -> None:
        super().__init__()
        self.parameters: dict[str, Array] = {}
        self._fusion, self._arguments, self._names = fusion, arguments, Counter(arguments)
        self._inlined: dict[Value, Scalar] = {}

    def tensor(self, value: Value) -> ir.Value:
        return self.known[value.handle]

    def block(self, block: Block) -> None:
        for step in filter(self._fusion.needed.__contains__, block.steps):
            with mlir_location(step.location):
                self._step(step)

    def _step(self, step: Step) -> None:
        match step:
            case Formula() if step in self._fusion.fused and not (step.name and step.shape):
                self._inlined[step] = self._resolved(step.expression)
            case Carried() if not step.final:
                self.known[step.handle] = self.tensor(step.source)
            case Formula() | Parameter() | Empty() | Reshaped() | Annotated():
                tensor = self.known[step.handle] = self._value(step)
                self._name(tensor.owner, step, [step])
            case Nest():
                self._results(self._nest(step), step)
            case Loop():
                self._results(self._loop(step), step)
            case Assertion():
                self.write(step.expression)

    def _results(self, tensors: Sequence[ir.Value], step: Nest | Loop) -> None:
        self.known.update(zip((each.handle for each in step.results), tensors, strict=True))
        self._name(tensors[0].owner, step, step.results)

    def _name(self, owner: ir.Operation, step: Step, values: Sequence[Value]) -> None:
        owner.operation.location = mlir_location(step.location, list(map(self.name, values)))

    def name(self, value: Value) -> str:
        """An update or a new meaning of an argument's name gets a number, so the plain name stays clear."""
        name = value.name or value.label
        count = self._names[name]
        self._names[name] += 1
        return f"{name}#{count}" if count and (value.is_update or name in self._arguments) else name

    def _resolved(self, expression: Scalar) -> Scalar:
        """With the formulas that are fused into it."""
        done: dict[Scalar, Scalar] = {}
        for part in post_order([expression], lambda each: not isinstance(each, Apply) or not each.leaves):
            assert isinstance(part, Apply)
            operands = [done.get(each, each) for each in part.operands]
            if (found := as_read(part)) and found[0] in self._inlined:
                done[part] = evaluated(self._inlined[found[0]], operands[1:])
            else:
                done[part] = apply(part.name, operands, part.type, attributes=part.attributes)
        return done.get(expression, expression)

    def _value(self, value: Value) -> ir.Value:
        type = tensor_type(value)
        match value:
            case Formula():
                tensor = self._generate(type, self._resolved(value.expression))
                if value in self._fusion.fused:
                    tensor.owner.attributes[FUSED] = ir.UnitAttr.get()
                return tensor
            case Parameter():
                key, data = f"constant{len(self.parameters)}", value.data
                self.parameters[key] = data.view(f"i{data.itemsize}") if data.dtype.kind == "u" else data
                contents = ir.Attribute.parse(f"dense_resource<{key}> : {type}")
                return create("arith.constant", (), [type], value=contents).result
            case Annotated():
                sharding = {SHARDING: ir.StringAttr.get(value.sharding)}
                return create("tensor.cast", [self.tensor(value.source)], [type], **sharding).result
            case Reshaped():
                return self._reshape(value)
        return create("tensor.empty", (), [type]).result

    @contextmanager
    def _region(
        self, region: ir.Region, types: Sequence[ir.Type], names: Sequence[str] = ()
    ) -> Iterator[list[ir.Value]]:
        here = ir.Location.current
        places = [ir.Location.name(f"%{name}", here) for name in names] + [here] * (len(types) - len(names))
        block = ir.Block.create_at_start(region, list(types), places)
        with ir.InsertionPoint(block):
            yield list(block.arguments)

    def _generate(self, type: ir.Type, expression: Scalar) -> ir.Value:
        self.hoist([expression])
        generate = create("tensor.generate", (), [type], regions=1)
        with (
            self._region(generate.regions[0], [ir.IndexType.get()] * type.rank) as indices,
            self.scope(dict(zip(variables(type.rank), indices, strict=True))),
        ):
            create("tensor.yield", [self.write(expression)])
        return generate.result

    def _reshape(self, value: Reshaped) -> ir.Value:
        tensor, old = self.tensor(value.source), value.source.shape
        groups = layouts.groups(old, value.shape)
        flat = tuple(math.prod(old[dim] for dim in dims) for dims, _ in groups)
        for side, name, shape in ((0, "collapse", flat), (1, "expand", value.shape)):
            if len(shape) != tensor.type.rank:
                attributes = {"reassociation": ir.Attribute.parse(str([pair[side] for pair in groups]))}
                if name == "expand":
                    attributes["static_output_shape"] = ir.DenseI64ArrayAttr.get(shape)
                with mlir_location(value.location, [f"{value.name or value.label}.flat"]):
                    tensor = create(
                        f"tensor.{name}_shape", [tensor], [tensor_type(value, shape)], **attributes
                    ).result
        return tensor

    def _nest(self, nest: Nest) -> list[ir.Value]:
        # A loop of one iteration might index nothing, and a linalg op could not tell its extent.
        at = [variable(dim) if extent != 1 else constant(0) for dim, extent in enumerate(nest.extents)]
        expressions, changing = list(map(self._resolved, nest.expressions)), list[Value](nest.results)
        if nest.is_assignment and self._fusion.overlaps(nest):
            (result,) = nest.results
            with mlir_location(nest.location, [f"{result.name or result.label}.new"]):
                buffer = self._generate(tensor_type(result, nest.extents), expressions[0])
            self.known[result.handle] = buffer
            expressions, changing = [read(result, variables(len(at)))], []
        elif nest.is_assignment:
            changing = list(nest.starts)
        indices = [evaluated(self._resolved(each), at) for each in nest.indices]
        expressions = [evaluated(each, at) for each in expressions]
        self.hoist([*indices, *expressions], changing)

        def loops(dims: list[int], tensors: list[ir.Value]) -> list[ir.Value]:
            if not dims:
                with self.scope({each.handle: now for each, now in zip(changing, tensors, strict=False)}):
                    elements, where = list(map(self.write, expressions)), list(map(self.write, indices))
                return [
                    create("tensor.insert", [element, tensor, *where], [tensor.type]).result
                    for element, tensor in zip(elements, tensors, strict=True)
                ]
            with self._for(variable(dims[0]), constant(nest.extents[dims[0]]), tensors) as (loop, inner):
                create("scf.yield", loops(dims[1:], inner))
            return list(loop.results)

        return loops(
            [dim for dim, extent in enumerate(nest.extents) if extent != 1],
            list(map(self.tensor, nest.starts)),
        )

    @contextmanager
    def _for(
        self, index: Variable | Symbol, count: Scalar, starts: list[ir.Value]
    ) -> Iterator[tuple[ir.Operation, list[ir.Value]]]:
        types = [each.type for each in starts]
        loop = create(
            "scf.for", [*map(self.write, (constant(0), count, constant(1))), *starts], types, regions=1
        )
        with (
            self._region(loop.regions[0], [ir.IndexType.get(), *types], [index.name]) as (induction, *inner),
            self.scope({index: induction}),
        ):
            yield loop, inner

    def _loop(self, loop: Loop) -> list[ir.Value]:
        starts = [self.tensor(each.source) for each in loop.carried]

        def body(tensors: list[ir.Value]) -> None:
            with self.scope({each.handle: now for each, now in zip(loop.carried, tensors, strict=True)}):
                self.block(loop.body)
                create("scf.yield", [self.tensor(each.final) for each in loop.carried if each.final])

        if loop.index and loop.count:
            with self._for(loop.index, loop.count, starts) as (counted, inner):
                body(inner)
            return list(counted.results)
        types = [each.type for each in starts]
        repeated = create("scf.while", starts, types, regions=2)
        with self._region(repeated.regions[0], types, list(map(self.name, loop.results))) as inner:
            create(
                "scf.condition", [create("tensor.extract", inner[:1], [types[0].element_type]).result, *inner]
            )
        with self._region(repeated.regions[1], types) as inner:
            body(inner)
        return list(repeated.results)
