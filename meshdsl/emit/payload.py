"""The payload: the program in global types, with a scope for each subject of the script, and its helpers."""

from collections.abc import Callable, Sequence
from functools import partial, singledispatchmethod

from mlir import ir
from mlir.dialects import bufferization, scf, shard, tensor

from meshdsl.emit.communication.functions import exchange, finish
from meshdsl.emit.communication.inspection import inspect
from meshdsl.emit.communication.row_exchanges import exchange_rows, init_rows
from meshdsl.emit.communication.runs import exchange_runs
from meshdsl.emit.kernels import split_reductions
from meshdsl.emit.kernels.linalg_ops import LinalgEmitter
from meshdsl.emit.kernels.nests import NestEmitter
from meshdsl.emit.kernels.opaque import OpaqueEmitter
from meshdsl.emit.kernels.pieces import PieceEmitter
from meshdsl.emit.kernels.routines import RoutineEmitter, call_routine, merge_layers
from meshdsl.emit.kernels.statements import write_check
from meshdsl.emit.kernels.wavefronts import WavefrontEmitter
from meshdsl.emit.layouts import LayoutCasts, allocate, global_type, local_type, sized_view
from meshdsl.emit.output import write_output
from meshdsl.emit.parts import group_into_parts
from meshdsl.emit.rank_tables import per_rank
from meshdsl.emit.scopes import Scopes, Slot
from meshdsl.emit.sealed_tables import seal_tables
from meshdsl.emit.symbols import ModuleBuilder
from meshdsl.graph.kernels import LinalgBody, NestBody, RoutineBody
from meshdsl.mlir.attributes import GRID
from meshdsl.mlir.build import copy_into, create, empty, inside, mark, named
from meshdsl.mlir.indices import index
from meshdsl.mlir.scalars import Scope
from meshdsl.planner.script_export import ScriptOutline
from meshdsl.sharding.grid import Grid
from meshdsl.spmd.communication_steps import CommunicationStep, RunsExchangeStep, WaitStep
from meshdsl.spmd.indexed_steps import InitRowsStep, InspectStep, RowExchangeStep
from meshdsl.spmd.ir import SpmdProgram, SpmdStep, SpmdValue
from meshdsl.spmd.steps import (
    AllocateStep,
    ArgReductionMergeStep,
    AssertStep,
    ControlStep,
    IdentityInitStep,
    KernelStep,
    OutputStep,
    ReadScalarStep,
    RelabelStep,
    RoutineMergeStep,
    RoutineStep,
    StackStep,
)
from meshdsl.spmd.wavefronts.steps import WavefrontStep
from meshdsl.support.progress import with_progress


class PayloadBuilder:
    """Builds `module` from an SPMD program. `scopes` has the ops that the script speaks of."""

    def __init__(self, program: SpmdProgram, grid: Grid, outline: ScriptOutline) -> None:
        self.module, self.scopes = ir.Module.create(), Scopes()
        self.split_loops: set[int] = set()
        """The positions of the loops that the script must split in some linalg op."""
        self._outline, self._functions, self._layouts = outline, ModuleBuilder(self.module), LayoutCasts()
        self._values: dict[SpmdValue, ir.Value] = {}
        self._control_flow_ops: list[ir.Operation] = []
        self._read_only = {port.given for port in program.ports if not port.final}
        with ir.InsertionPoint(self.module.body):
            shard.grid(GRID, ir.DenseI64ArrayAttr.get(grid.shape or [1]))
        entry = self._define_entry(program)
        seal_tables(self._functions)
        group_into_parts([entry, *self._control_flow_ops])

    def _define_entry(self, program: SpmdProgram) -> ir.Operation:
        ports = [(port.given, port.final) for port in program.ports] + [(x, x) for x in program.results]
        types = [
            ir.MemRefType.get(x.shape, x.element_type) for x in (local_type(local) for local, _ in ports)
        ]
        names = [f"{local.tensor.name}.buffer" for local, _ in ports]
        with self._functions.define(program.name, types, names, public=True) as entry:
            self.scopes.slots(self._outline.program)
            buffers = [
                sized_view(buffer, local) for buffer, (local, _) in zip(entry.arguments, ports, strict=True)
            ]
            tensors = [
                bufferization.to_tensor(local_type(local), buffer, restrict=True, writable=bool(final))
                for buffer, (local, final) in zip(buffers, ports, strict=True)
            ]
            self._enter([port.given for port in program.ports], tensors[: len(program.ports)])
            self._write(program.steps, Scope())
            # Every copy comes before the first buffer is given back, in case arguments have swapped contents.
            copies = [
                (copy_into(self._leave([final])[0], own).result, buffer)
                for buffer, own, (_, final) in zip(buffers, tensors, ports, strict=True)
                if final
            ]
            for value, buffer in copies:
                bufferization.materialize_in_destination(None, value, buffer, writable=True)
        return entry.definition

    def _enter(self, locals: Sequence[SpmdValue], values: Sequence[ir.Value]) -> None:
        """Casts local values to their global types, and records them."""
        for local, value in zip(locals, values, strict=True):
            with named(local.tensor.name):
                self._define([local], [self._layouts.to_global(value, local)])

    def _leave(self, locals: Sequence[SpmdValue]) -> list[ir.Value]:
        """The recorded values, cast to their local types."""
        return [self._layouts.to_local(self._values[local], local) for local in locals]

    def _define(self, locals: Sequence[SpmdValue], values: Sequence[ir.Value]) -> None:
        """Records global values. One whose sharding the script states passes through a scope."""
        for local, value in zip(locals, values, strict=True):
            for paragraph in self._outline.values.get(local, ()):
                with named(local.tensor.name), self.scopes.scope(paragraph, [value.type]) as scope:
                    scope.results = [value]
                value = scope.op.result
            self._values[local] = value

    def _write(self, steps: list[SpmdStep], scope: Scope) -> None:
        for step in with_progress(steps, "step"):
            self.emit(step, scope)

    @singledispatchmethod
    def emit(self, step: SpmdStep, scope: Scope) -> None:
        """Each kind of step registers its emitter here."""
        raise NotImplementedError(f"{type(step).__name__} has no emitter")

    @emit.register
    def _kernel(self, step: KernelStep, scope: Scope) -> None:
        types = list(map(global_type, step.results))
        with named(step.name), self.scopes.scope(self._outline.steps[step], types) as own:
            own.subject, own.results = self._emit_kernel(step, own.cuts, Scope(outer=scope))
        self._define(step.results, own.op.results)

    @emit.register
    def _wavefront(self, step: WavefrontStep, scope: Scope) -> None:
        types = list(map(global_type, step.results))
        with named(step.name), self.scopes.scope(self._outline.steps[step], types) as own:
            emitter = WavefrontEmitter(step, self._functions)
            own.subject, results = emitter.emit(self._leave(step.operands), Scope(outer=scope))
            own.results = list(map(self._layouts.to_global, results, step.results))
        self._define(step.results, own.op.results)

    def _emit_kernel(
        self, step: KernelStep, slots: Sequence[Slot], scope: Scope
    ) -> tuple[ir.Operation, list[ir.Value]]:
        """Its op, and its global results."""
        emitter: LinalgEmitter | NestEmitter | RoutineEmitter | OpaqueEmitter
        if isinstance(body := step.split.kernel.body, LinalgBody):
            emitter = LinalgEmitter(step, body)
            if ranges := emitter.ranges(slots):
                self.split_loops.update(ranges)
                tensors = [self._values[local] for local in step.operands]
                return PieceEmitter(step, emitter, ranges, self._layouts).emit(
                    tensors, scope, self._functions
                )
        elif isinstance(body, NestBody):
            emitter = NestEmitter(step, body, slots, self._functions)
        elif isinstance(body, RoutineBody):
            emitter = RoutineEmitter(step, body, slots, self._functions)
        else:
            emitter = OpaqueEmitter(step, body, self._functions)
        op, results = emitter.emit(self._leave(step.operands), scope)
        return op, list(map(self._layouts.to_global, results, step.results))

    @emit.register
    def _routine(self, step: RoutineStep, scope: Scope) -> None:
        scalars = list(map(scope, step.scalars))
        self.emit_local(step.routine.name, step, partial(call_routine, self._functions, step), scalars)

    @emit.register
    def _assert(self, step: AssertStep, scope: Scope) -> None:
        write_check(step.check, scope)

    @emit.register
    def _output(self, step: OutputStep, scope: Scope) -> None:
        write_output(self._functions, self._leave(step.operands))

    @emit.register
    def _read_scalar(self, step: ReadScalarStep, scope: Scope) -> None:
        (value,) = self._leave(step.operands)
        position = index(per_rank(-step.source.storage.boxes.low[:, 0], "offset"))
        scope.values[step.symbol] = tensor.extract(value, [position])

    @emit.register
    def _allocate(self, step: AllocateStep, scope: Scope) -> None:
        self._values[step.result] = empty(step.result.tensor.shape, step.result.tensor.element)
        self.emit_local("allocate", step, lambda _: [allocate(step.result)])

    @emit.register
    def _relabel(self, step: RelabelStep, scope: Scope) -> None:
        self.emit_local("relabel", step, lambda values: values)

    @emit.register
    def _init_identity(self, step: IdentityInitStep, scope: Scope) -> None:
        self.emit_local("seed", step, lambda values: [split_reductions.init_identity(step, *values)])

    @emit.register
    def _stack(self, step: StackStep, scope: Scope) -> None:
        self.emit_local("stack", step, lambda values: [split_reductions.stack(step, *values)])

    @emit.register
    def _merge_arg_reduction(self, step: ArgReductionMergeStep, scope: Scope) -> None:
        self.emit_local("select", step, lambda values: split_reductions.merge_selection(step, values))

    @emit.register
    def _merge(self, step: RoutineMergeStep, scope: Scope) -> None:
        self.emit_local("merge", step, lambda values: merge_layers(step, values, self._functions))

    @emit.register
    def _exchange(self, step: CommunicationStep, scope: Scope) -> None:
        name = f"{step.results[0].tensor.name}.{step.kind}.local"
        self.emit_local(
            step.kind,
            step,
            lambda values: exchange(self._functions, name, step, values, self._read_only),
            list(map(scope, step.scalars)),
        )

    @emit.register
    def _inspect(self, step: InspectStep, scope: Scope) -> None:
        inspect(self._functions, step, self._leave(step.operands), scope)

    @emit.register
    def _init_rows(self, step: InitRowsStep, scope: Scope) -> None:
        self.emit_local(step.kind, step, lambda values: [init_rows(self._functions, step, *values)])

    @emit.register
    def _exchange_rows(self, step: RowExchangeStep, scope: Scope) -> None:
        self.emit_local(step.kind, step, lambda values: [exchange_rows(self._functions, step, *values)])

    @emit.register
    def _exchange_runs(self, step: RunsExchangeStep, scope: Scope) -> None:
        self.emit_local(step.kind, step, lambda values: exchange_runs(self._functions, step, values))

    @emit.register
    def _wait(self, step: WaitStep, scope: Scope) -> None:
        name = f"{step.results[0].tensor.name}.finish.local"
        self.emit_local("finish", step, lambda values: finish(self._functions, name, step, values))

    def emit_local(
        self,
        verb: str,
        step: SpmdStep,
        compute: Callable[[list[ir.Value]], list[ir.Value]],
        scalars: Sequence[ir.Value] = (),
    ) -> None:
        """Writes a cast that stands for the step, and the helper that computes it on local values."""
        sources, results = step.operands, step.results
        name, values = (
            results[0].tensor.name,
            [*(self._values[local] for local in sources or results), *scalars],
        )
        types = [self._values[local].type for local in step.tied or sources or results]

        def stand_in() -> Sequence[ir.Value]:
            with named(name):
                mark(op := create("builtin.unrealized_conversion_cast", values, types), "meshdsl.step")
            return list(op.results)

        self._define(results, self._in_scope(step, types, stand_in))
        with self._functions.helper("step", f"{name}.{verb}", [value.type for value in values]) as function:
            tensors = map(self._layouts.to_local, function.arguments, sources)
            computed = compute([*tensors, *function.arguments[len(values) - len(scalars) :]])
            function.results = [
                self._layouts.to_global(value, local, type)
                for value, local, type in zip(computed, results, types, strict=True)
            ]

    def _in_scope(
        self, step: SpmdStep, types: Sequence[ir.Type], build: Callable[[], Sequence[ir.Value]]
    ) -> Sequence[ir.Value]:
        """Builds a step, in a scope if the script speaks of it."""
        if step not in self._outline.steps:
            return build()
        with self.scopes.scope(self._outline.steps[step], types) as scope:
            scope.results = build()
        return list(scope.op.results)

    @emit.register
    def _control_flow(self, step: ControlStep, scope: Scope) -> None:
        types = list(map(local_type, step.results))
        self._enter(
            step.results, self._in_scope(step, types, lambda: self._regions(step, types, Scope(outer=scope)))
        )

    def _regions(self, step: ControlStep, types: list[ir.Type], scope: Scope) -> Sequence[ir.Value]:
        control = step.control
        counters = [control.induction] if control.induction else []
        scalars = [] if control.kind == "while" else list(map(scope, control.scalars))
        operands = [*scalars, *(index(1) for _ in counters), *self._leave(step.operands)]
        built = create(f"scf.{control.kind}", operands, types, regions=len(step.regions))
        self._control_flow_ops.append(built)
        for number, each in enumerate(step.regions):
            parameter_types = [*(ir.IndexType.get() for _ in counters), *map(local_type, each.parameters)]
            names = [
                *(counter.name for counter in counters),
                *(f"{local.tensor.name}.local" for local in each.parameters),
            ]
            with inside(built.regions[number].blocks.append(*parameter_types), names) as parameters:
                inner = Scope(dict(zip(counters, parameters, strict=False)), scope)
                self._enter(each.parameters, parameters[len(counters) :])
                self._write(each.steps, inner)
                if control.kind == "while" and number == 0:
                    scf.condition(inner(control.scalars[0]), self._leave(each.yields))
                else:
                    scf.yield_(self._leave(each.yields))
        return list(built.results)
