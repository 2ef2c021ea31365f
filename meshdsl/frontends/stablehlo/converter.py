"""The state of converting one function, and the steps that the handlers of all ops share."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from mlir import ir

from meshdsl.errors import Error, Location
from meshdsl.frontends.mlir.locations import mlir_location, origin
from meshdsl.frontends.stablehlo.building import Builder
from meshdsl.frontends.stablehlo.fusion import fused_values, stencil_sources
from meshdsl.frontends.stablehlo.numbers import number
from meshdsl.frontends.stablehlo.ops import Block, Op, Value
from meshdsl.frontends.stablehlo.pointwise import POINTWISE
from meshdsl.frontends.stablehlo.tensors import Tensor
from meshdsl.scalar.expressions import Scalar, Variable, compare, select, substitute
from meshdsl.support.element_types import DTYPES, Array

Handler = Callable[..., Tensor | Sequence[Tensor]]
"""It takes the converter, the op and its operands."""

_ON_SCALARS = (*POINTWISE, "constant", "iota", "map", "broadcast_in_dim", "reshape", "transpose", "reverse",
               "slice", "dynamic_slice", "gather", "get_dimension_size")  # fmt: skip
"""They only rewrite expressions, and store nothing."""
_COLLECTIVES = ("all_", "collective_", "reduce_scatter", "partition_id", "replica_id", "sdy.")
_LABELS = {
    "dot_general": "dot",
    "while": "loop",
    "dynamic_update_slice": "update",
    "broadcast_in_dim": "broadcast",
}


class Converter(Builder):
    def __init__(self, handlers: Mapping[str, Handler], location: Location) -> None:
        super().__init__()
        self.handlers, self.location = handlers, location
        self.meanings: dict[Value, Tensor] = {}
        self.parameters: dict[str, Array] = {}
        self.stencil_sources: set[Value] = set()
        self._counts: Counter[str] = Counter()
        self._labels: dict[ir.Value, str] = {}
        """What values are called for want of a name."""
        self._names: dict[ir.Value, str] = {}

    def block(self, block: Block, arguments: Sequence[Tensor]) -> list[Tensor]:
        """Converts its ops, and gives what it returns."""
        self.meanings.update(zip(block.arguments, arguments, strict=True))
        fused, outer = fused_values(block), self.location
        self.stencil_sources |= stencil_sources(block)
        for op in block.ops:
            self.location = op.location or self.location
            self._counts[kind := _LABELS.get(op.name, op.name)] += 1
            label = f"{kind}_{self._counts[kind]}"
            with mlir_location(self.location, [f"{label}.input"]):
                for at, (value, result) in enumerate(zip(op.results, self._results(op), strict=True)):
                    self.meanings[value] = tensor = result if value in fused else self._settled(result)
                    self._call(tensor, f"{label}.{at}" if len(op.results) > 1 else label, self._labels)
                    self.name(tensor, value.name)
        self.location = outer
        return [self.meanings[each] for each in block.returned]

    def applied(self, region: Block, *arguments: Scalar) -> list[Scalar]:
        """What a region on scalars, such as a reduction's, returns."""
        # The arguments may depend on the very indices that a view in the region replaces.
        formals: list[Scalar] = [Variable(each.type, "element") for each in arguments]
        self.meanings.update(zip(region.arguments, (Tensor((), each) for each in formals), strict=True))
        for op in region.ops:
            if op.name in ("if", "case"):
                self.meanings.update(zip(op.results, self._chosen(op), strict=True))
            elif op.name in _ON_SCALARS:
                self.meanings.update(zip(op.results, self._results(op), strict=True))
            else:
                raise Error(
                    f"{_full_name(op)} can't be converted in a function on single elements. "
                    "Use only pointwise operations, indexing and branches there.",
                    op.location or self.location,
                )
        given = dict(zip(formals, arguments, strict=True))
        return [substitute(self.meanings[each].expression, given) for each in region.returned]

    def _chosen(self, op: Op) -> list[Tensor]:
        """All branches are computed, since no op on single elements can fail."""
        *branches, results = map(self.applied, op.regions)
        choice = self.meanings[op.operands[0]].expression
        for at, branch in enumerate(branches):
            is_taken = choice if op.name == "if" else compare("eq", choice, at)
            results = [select(is_taken, *pair) for pair in zip(branch, results, strict=True)]
        return [Tensor(value.shape, each) for value, each in zip(op.results, results, strict=True)]

    def name(self, tensor: Tensor, name: str) -> None:
        """Names the op that holds a tensor, unless it is a view or has a name."""
        self._call(tensor, name, self._names)

    def _call(self, tensor: Tensor, name: str, names: dict[ir.Value, str]) -> None:
        value = self.holder(tensor)
        if not name or not isinstance(value, ir.OpResult) or value in names:
            return
        names[value], op = name, value.owner.operation
        called = [self._names.get(each) or self._labels.get(each, "") for each in op.results]
        op.location = mlir_location(origin(op.location).location, called)
        if op.name == "bufferization.to_tensor":
            op.operands[0].owner.operation.location = op.location

    def _settled(self, tensor: Tensor) -> Tensor:
        if not tensor.shape:
            self.scalar(tensor.expression)
        return tensor if tensor.is_cheap else self.stored(tensor)

    def _results(self, op: Op) -> Sequence[Tensor]:
        try:
            if op.name not in self.handlers:
                raise Error(_refusal(op))
            for value in op.results:
                check_type(value, f"the result of {_full_name(op)}")
            if not any(value.size for value in op.results):
                return [Tensor(value.shape, number(0, value.element)) for value in op.results]
            results = self.handlers[op.name](self, op, *(self.meanings[each] for each in op.operands))
        except Error as error:
            raise Error(error.message, error.location or op.location or self.location) from None
        return [results] if isinstance(results, Tensor) else results


def check_type(value: Value, what: str, location: Location | None = None) -> None:
    if value.element not in DTYPES:
        remedy = "Export it with static shapes" if "?" in value.element else "Use a type that NumPy has"
        raise Error(f"{what} has the type {value.element}, which can't be converted. {remedy}.", location)


def _full_name(op: Op) -> str:
    return op.name if "." in op.name else f"stablehlo.{op.name}"


def _refusal(op: Op) -> str:
    if op.name == "custom_call":
        return (
            f'stablehlo.custom_call "{op["call_target_name"]}" runs code from outside the program, which '
            "can't be converted. Take this step out of the function."
        )
    if op.name in ("infeed", "outfeed", "send", "recv"):
        return f"{_full_name(op)} exchanges data with the outside. Pass the data as arguments and results."
    if op.name == "sdy.sharding_group":
        return (
            "sdy.sharding_group ties shardings together. Give each tensor its own, in place of shard_alike."
        )
    if op.name.startswith("rng"):
        return (
            f"{_full_name(op)} leaves its numbers to the compiler. Use jax.random with a key of the default "
            "generator, or pass the numbers as an argument."
        )
    if op.name.startswith(_COLLECTIVES):
        return (
            f"{_full_name(op)} belongs to a program that is already partitioned. Give the sequential one, "
            "without shard_map or pmap."
        )
    return f"{_full_name(op)} can't be converted. Write this step with other operations."
