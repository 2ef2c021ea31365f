"""Walk a StableHLO function, and have each op's handler build its results in the tensor IR."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from meshdsl.errors import Error, Location
from meshdsl.frontends.stablehlo.hlo import HloBlock, HloOp, HloValue
from meshdsl.frontends.stablehlo.scalar_rules import POINTWISE
from meshdsl.scalar.expressions import Scalar, Variable, compare, select, substitute
from meshdsl.support.element_types import DTYPES
from meshdsl.tensor.builder import scalar
from meshdsl.tensor.ir import FunctionArgument, GenerateOp, IterArg, Value, current_builder
from meshdsl.tensor.ops.creation import element, zeros

Handler = Callable[..., Value | Sequence[Value]]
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


class Converter:
    def __init__(self, handlers: Mapping[str, Handler]) -> None:
        self.handlers = handlers
        self.values: dict[HloValue, Value] = {}
        self.slice_counts: Counter[HloValue] = Counter()
        """Through how many slices each value is read."""
        self._counts: Counter[str] = Counter()

    def block(self, block: HloBlock, arguments: Sequence[Value]) -> list[Value]:
        """Converts its ops, and gives what it returns."""
        self.values.update(zip(block.arguments, arguments, strict=True))
        self.slice_counts.update(op.operands[0] for op in block.ops if op.name == "slice")
        builder = current_builder()
        for op in block.ops:
            self._counts[kind := _LABELS.get(op.name, op.name)] += 1
            label = f"{kind}_{self._counts[kind]}"
            builder.location, builder.label = op.location or builder.location, f"{label}.input"
            for at, (formal, value) in enumerate(zip(op.results, self._results(op), strict=True)):
                if isinstance(value, GenerateOp) and not value.shape and value.expression.leaves:
                    value = scalar(value.dtype, value.expression)
                if value.label == f"{label}.input":
                    value.label = f"{label}.{at}" if len(op.results) > 1 else label
                set_name(value, formal.name)
                self.values[formal] = value
        return [self.values[each] for each in block.returned]

    def apply(self, region: HloBlock, *arguments: Scalar) -> list[Scalar]:
        """What a region on scalars, such as a reduction's, returns."""
        # The arguments may depend on the very indices that a view in the region replaces.
        formals: list[Scalar] = [Variable(each.type, "element") for each in arguments]
        self._define_inline(region.arguments, formals)
        for op in region.ops:
            if op.name in ("if", "case"):
                self._define_inline(op.results, self._selected(op))
            elif op.name in _ON_SCALARS:
                results = self._results(op)
                expressions = [x.expression if isinstance(x, GenerateOp) else element(x) for x in results]
                self._define_inline(op.results, expressions)
            else:
                raise Error(
                    f"{_full_name(op)} can't be converted in a function on single elements. "
                    "Use only pointwise operations, indexing and branches there.",
                    op.location or current_builder().location,
                )
        given = dict(zip(formals, arguments, strict=True))
        return [substitute(element(self.values[each]), given) for each in region.returned]

    def _define_inline(self, formals: Sequence[HloValue], expressions: Sequence[Scalar]) -> None:
        for each, expression in zip(formals, expressions, strict=True):
            self.values[each] = GenerateOp(each.shape, each.dtype, expression, inline=True)

    def _selected(self, op: HloOp) -> list[Scalar]:
        """All branches are computed, since no op on single elements can fail."""
        *branches, results = map(self.apply, op.regions)
        choice = element(self.values[op.operands[0]])
        for at, branch in enumerate(branches):
            is_taken = choice if op.name == "if" else compare("eq", choice, at)
            results = [select(is_taken, *pair) for pair in zip(branch, results, strict=True)]
        return results

    def _results(self, op: HloOp) -> Sequence[Value]:
        try:
            if op.name not in self.handlers:
                raise Error(unsupported(op))
            for value in op.results:
                check_type(value, f"the result of {_full_name(op)}")
            is_only_an_effect = op.name == "custom_call" and not op.results
            if not is_only_an_effect and not any(value.size for value in op.results):
                return [zeros(value.shape, value.dtype) for value in op.results]
            results = self.handlers[op.name](self, op, *(self.values[each] for each in op.operands))
        except Error as error:
            raise Error(error.message, error.location or op.location or current_builder().location) from None
        return [results] if isinstance(results, Value) else results


def set_name(value: Value, name: str) -> None:
    """Unless it has one. A named value that is no view gets a kernel of its own."""
    if name and not value.name and not isinstance(value, FunctionArgument | IterArg):
        value.name = name
        if isinstance(value, GenerateOp):
            value.fusible = False


def check_type(value: HloValue, what: str, location: Location | None = None) -> None:
    if value.element not in DTYPES:
        remedy = "Export it with static shapes" if "?" in value.element else "Use a type that NumPy has"
        raise Error(f"{what} has the type {value.element}, which can't be converted. {remedy}.", location)


def _full_name(op: HloOp) -> str:
    return op.name if "." in op.name else f"stablehlo.{op.name}"


def unsupported(op: HloOp) -> str:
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
