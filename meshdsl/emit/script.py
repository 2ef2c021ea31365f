"""The transform script, which turns the payload into the SPMD program with upstream ops alone."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from mlir import ir

from meshdsl.emit.builders import named, op, region, units
from meshdsl.emit.rewrites import Localise, Replace, Rewrite
from meshdsl.emit.symbols import Function
from meshdsl.frontends.mlir.source import operations
from meshdsl.mlir.index_values import DYNAMIC

_MARK = "meshdsl.handle"


def write_script(entry: ir.Operation, rewrites: Sequence[Rewrite]) -> ir.Module:
    """Also marks the ops of the entry function that the script takes handles to."""
    return _Script(entry, rewrites).module


class _Script:
    def __init__(self, entry: ir.Operation, rewrites: Sequence[Rewrite]) -> None:
        self._op, self._value = ir.Type.parse("!transform.any_op"), ir.Type.parse("!transform.any_value")
        self.module = ir.Module.create()
        self.module.operation.attributes["transform.with_named_sequence"] = ir.UnitAttr.get()
        for loop in sorted(
            {each.loop for rewrite in rewrites if isinstance(rewrite, Localise) for each in rewrite.ranges}
        ):
            self._define_keep_range(loop)
        with self._sequence("__transform_main", {"module": "consumed"}, []) as (module,):
            self._handles = self._match(module, entry, rewrites)
            for rewrite in rewrites:
                if isinstance(rewrite, Replace):
                    self._call(rewrite.function, self._operands(rewrite.annotations), rewrite.annotations)
                else:
                    with named(rewrite.name):
                        self._localise(rewrite)
            # Inlining brings the casts together in pairs, and they cancel. Only dead code leaves helpers.
            for name in ("inline", "cse", "canonicalize", "cse", "canonicalize", "symbol-dce"):
                attributes = {"pass_name": ir.StringAttr.get(name), "options": ir.DictAttr.get()}
                module = op("transform.apply_registered_pass", [module], [self._op], attributes).result
            op("transform.yield")

    def _match(
        self, module: ir.Value, entry: ir.Operation, rewrites: Sequence[Rewrite]
    ) -> dict[ir.Operation, ir.Value]:
        """One match finds every op, because each match walks the whole module."""
        for rewrite in rewrites:
            if isinstance(rewrite, Replace):
                marked = rewrite.annotations
            else:
                bounds = [bound for each in rewrite.ranges for bound in (each.begin, each.size)]
                marked = [*rewrite.uses, *bounds, rewrite.kernel, *rewrite.definitions]
            for each in marked:
                each.attributes[_MARK] = ir.UnitAttr.get()
        if not (ops := [each for each in operations(entry) if _MARK in each.attributes]):
            return {}
        found = op(
            "transform.structured.match", [module], [self._op], {"op_attrs": ir.DictAttr.get(units(_MARK))}
        )
        with named("op"):
            return dict(zip(ops, self._split_handle(found.result, len(ops)), strict=True))

    def _define_keep_range(self, loop: int) -> None:
        """Splits a loop twice. The middle piece is this rank's, and the others will lose their users."""
        arguments = {"kernel": "consumed", "begin": "readonly", "size": "readonly"}
        with self._sequence(f"keep_range_of_loop{loop}", arguments, [self._op]) as (kernel, begin, size):
            attributes = {
                key: ir.Attribute.parse(f"{value} : i64")
                for key, value in (("dimension", loop), ("static_chunk_sizes", DYNAMIC))
            }
            _, rest = self._split_handle(
                op("transform.structured.split", [kernel, begin], [self._op], attributes).result, 2
            )
            mine, _ = self._split_handle(
                op("transform.structured.split", [rest, size], [self._op], attributes).result, 2
            )
            op("transform.yield", [mine])

    def _localise(self, rewrite: Localise) -> None:
        piece, inputs = self._handles[rewrite.kernel], self._operands(rewrite.uses)
        for each in rewrite.ranges:
            target = ir.FlatSymbolRefAttr.get(f"keep_range_of_loop{each.loop}")
            attributes = {"target": target, "failure_propagation_mode": ir.Attribute.parse("1 : i32")}
            piece = op(
                "transform.include",
                [piece, self._handles[each.begin], self._handles[each.size]],
                [self._op],
                attributes,
            ).result
        self._cast_and_call(
            rewrite.operands, inputs, self._get("operand", piece, rewrite.positions), rewrite.uses[-1]
        )
        count = len(rewrite.definitions)
        targets = inputs if count == len(rewrite.uses) else self._operands(rewrite.uses[-count:])
        self._call(
            rewrite.results,
            self._merged([self._get("result", piece, range(count)), targets]),
            rewrite.definitions,
        )

    def _call(self, function: Function, inputs: ir.Value, annotations: list[ir.Operation]) -> None:
        outputs = self._get("result", self._merged([self._handles[each] for each in annotations]), range(1))
        self._cast_and_call(function, inputs, outputs, annotations[-1])

    def _cast_and_call(
        self, function: Function, inputs: ir.Value, outputs: ir.Value, after: ir.Operation
    ) -> None:
        attributes = {
            "function_name": function.symbol,
            "operandSegmentSizes": ir.DenseI32ArrayAttr.get([1, 1, 1, 0]),
        }
        call = op(
            "transform.func.cast_and_call",
            [self._handles[after], inputs, outputs],
            [self._op],
            attributes | units("insert_after"),
            1,
        )
        with region(call, 0, []):
            op(
                "transform.type_conversion.tensor.cast_shape_dynamic_dims",
                attributes=units("ignore_dynamic_info"),
            )

    def _operands(self, annotations: list[ir.Operation]) -> ir.Value:
        return self._get("operand", self._merged([self._handles[each] for each in annotations]), range(1))

    def _get(self, what: str, handle: ir.Value, positions: range) -> ir.Value:
        attributes = {"raw_position_list": ir.DenseI64ArrayAttr.get(list(positions))}
        return op(f"transform.get_{what}", [handle], [self._value], attributes).result

    def _merged(self, handles: list[ir.Value]) -> ir.Value:
        return (
            handles[0]
            if len(handles) == 1
            else op("transform.merge_handles", handles, [handles[0].type]).result
        )

    def _split_handle(self, handle: ir.Value, count: int) -> list[ir.Value]:
        return list(op("transform.split_handle", [handle], [self._op] * count).results)

    @contextmanager
    def _sequence(
        self, name: str, arguments: dict[str, str], results: list[ir.Type]
    ) -> Iterator[list[ir.Value]]:
        types = [self._op] * len(arguments)
        attributes = {
            "sym_name": ir.StringAttr.get(name),
            "function_type": ir.TypeAttr.get(ir.FunctionType.get(types, results)),
            "arg_attrs": ir.ArrayAttr.get(
                [ir.DictAttr.get(units(f"transform.{effect}")) for effect in arguments.values()]
            ),
        }
        with ir.InsertionPoint(self.module.body):
            sequence = op("transform.named_sequence", attributes=attributes, regions=1)
        with region(sequence, 0, types, list(arguments)) as values:
            yield values
