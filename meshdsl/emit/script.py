"""The transform script, which turns the payload into the SPMD program with upstream ops alone."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from mlir import ir
from mlir.dialects import transform
from mlir.dialects.transform import structured, tensor

from meshdsl.emit.rewrites import LocaliseKernel, ReplaceByCall, Rewrite
from meshdsl.emit.symbols import EmittedFunction
from meshdsl.mlir.build import create, inside, mark, named
from meshdsl.mlir.traversal import operations

_MARK = "meshdsl.handle"


def write_script(entry: ir.Operation, rewrites: Sequence[Rewrite]) -> ir.Module:
    """Also marks the ops of the entry function that the script takes handles to."""
    return _Script(entry, rewrites).module


class _Script:
    def __init__(self, entry: ir.Operation, rewrites: Sequence[Rewrite]) -> None:
        self._op, self._value = transform.AnyOpType.get(), transform.AnyValueType.get()
        self.module = ir.Module.create()
        mark(self.module.operation, "transform.with_named_sequence")
        kernels = [each for each in rewrites if isinstance(each, LocaliseKernel)]
        for loop in sorted({each.loop for kernel in kernels for each in kernel.ranges}):
            self._define_keep_range(loop)
        with self._sequence("__transform_main", {"module": "consumed"}, []) as (module,):
            self._handles = self._match(module, entry, rewrites)
            for rewrite in rewrites:
                if isinstance(rewrite, ReplaceByCall):
                    self._call(rewrite.function, self._operands(rewrite.annotations), rewrite.annotations)
                else:
                    with named(rewrite.name):
                        self._localise(rewrite)
            # After inlining, the layout casts cancel in pairs. Only dead code leaves helpers.
            for name in ("inline", "cse", "canonicalize", "cse", "canonicalize", "symbol-dce"):
                module = transform.apply_registered_pass(self._op, module, name)
            transform.yield_()

    def _match(
        self, module: ir.Value, entry: ir.Operation, rewrites: Sequence[Rewrite]
    ) -> dict[ir.Operation, ir.Value]:
        """One match finds every op, because each match walks the whole module."""
        for rewrite in rewrites:
            if isinstance(rewrite, ReplaceByCall):
                marked = rewrite.annotations
            else:
                bounds = [bound for each in rewrite.ranges for bound in (each.begin, each.size)]
                marked = [*rewrite.uses, *bounds, rewrite.kernel, *rewrite.definitions]
            for each in marked:
                mark(each, _MARK)
        if not (ops := [each for each in operations(entry) if _MARK in each.attributes]):
            return {}
        found = structured.structured_match(
            self._op, module, op_attrs=ir.DictAttr.get({_MARK: ir.UnitAttr.get()})
        )
        with named("op"):
            return dict(zip(ops, self._split_handle(found, len(ops)), strict=True))

    def _define_keep_range(self, loop: int) -> None:
        """Splits a loop twice, and keeps the middle part. The other two become dead code."""
        arguments = {"kernel": "consumed", "begin": "readonly", "size": "readonly"}
        with self._sequence(f"keep_range_of_loop{loop}", arguments, [self._op]) as (kernel, begin, size):
            _, rest = self._split_handle(structured.SplitOp(kernel, loop, begin).result, 2)
            mine, _ = self._split_handle(structured.SplitOp(rest, loop, size).result, 2)
            transform.yield_([mine])

    def _localise(self, rewrite: LocaliseKernel) -> None:
        piece, inputs = self._handles[rewrite.kernel], self._operands(rewrite.uses)
        for each in rewrite.ranges:
            piece = transform.include(
                [self._op],
                f"keep_range_of_loop{each.loop}",
                transform.FailurePropagationMode.Propagate,
                [piece, self._handles[each.begin], self._handles[each.size]],
            )
        replaced = transform.get_operand(self._value, piece, rewrite.positions)
        self._cast_and_call(rewrite.operands, inputs, replaced, rewrite.uses[-1])
        count = len(rewrite.definitions)
        targets = inputs if count == len(rewrite.uses) else self._operands(rewrite.uses[-count:])
        pieces = transform.get_result(self._value, piece, range(count))
        self._call(rewrite.results, transform.merge_handles([pieces, targets]), rewrite.definitions)

    def _call(self, function: EmittedFunction, inputs: ir.Value, annotations: list[ir.Operation]) -> None:
        outputs = transform.get_result(self._value, self._handle_to(annotations), [0])
        self._cast_and_call(function, inputs, outputs, annotations[-1])

    def _cast_and_call(
        self, function: EmittedFunction, inputs: ir.Value, outputs: ir.Value, after: ir.Operation
    ) -> None:
        # The wheel has no bindings for the transform ops of the func dialect.
        call = create(
            "transform.func.cast_and_call",
            [self._handles[after], inputs, outputs],
            [self._op],
            regions=1,
            function_name=function.symbol,
            insert_after=ir.UnitAttr.get(),
            operandSegmentSizes=ir.DenseI32ArrayAttr.get([1, 1, 1, 0]),
        )
        with inside(call.regions[0].blocks.append()):
            tensor.TypeConversionCastShapeDynamicDimsOp(ignore_dynamic_info=True)

    def _operands(self, annotations: list[ir.Operation]) -> ir.Value:
        return transform.get_operand(self._value, self._handle_to(annotations), [0])

    def _handle_to(self, ops: list[ir.Operation]) -> ir.Value:
        handles = [self._handles[each] for each in ops]
        return handles[0] if len(handles) == 1 else transform.merge_handles(handles)

    def _split_handle(self, handle: ir.Value, count: int) -> list[ir.Value]:
        return list(transform.SplitHandleOp([self._op] * count, handle).results)

    @contextmanager
    def _sequence(
        self, name: str, arguments: dict[str, str], results: list[ir.Type]
    ) -> Iterator[list[ir.Value]]:
        effects = [{f"transform.{effect}": ir.UnitAttr.get()} for effect in arguments.values()]
        with ir.InsertionPoint(self.module.body):
            sequence = transform.NamedSequenceOp(name, [self._op] * len(effects), results, arg_attrs=effects)
        with inside(sequence.body, list(arguments)) as values:
            yield values
