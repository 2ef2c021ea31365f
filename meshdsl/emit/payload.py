"""The payload: the program in global types, annotated with the plan, and the script's helpers."""

from collections.abc import Callable, Mapping, Sequence
from functools import singledispatchmethod

from mlir import ir
from mlir.dialects import bufferization, scf, tensor

from meshdsl.emit.annotations import annotate, declare_grid
from meshdsl.emit.communication.functions import exchange, finish
from meshdsl.emit.kernels import split_reductions
from meshdsl.emit.kernels.linalg_ops import LinalgEmitter
from meshdsl.emit.kernels.nests import NestEmitter
from meshdsl.emit.kernels.opaque import OpaqueEmitter
from meshdsl.emit.kernels.statements import write_check
from meshdsl.emit.layouts import LayoutCasts, allocate, local_type
from meshdsl.emit.rank_tables import per_rank
from meshdsl.emit.rewrites import LocaliseKernel, ReplaceByCall, Rewrite
from meshdsl.emit.symbols import ModuleBuilder
from meshdsl.graph.kernels import Kernel, LinalgBody, NestBody
from meshdsl.mlir.attributes import KERNEL
from meshdsl.mlir.build import cast, copy_into, create, empty, identifier, inside, named
from meshdsl.mlir.indices import index
from meshdsl.mlir.scalars import Scope
from meshdsl.sharding.grid import Grid
from meshdsl.spmd.communication_steps import CommunicationStep, WaitStep
from meshdsl.spmd.ir import SpmdProgram, SpmdStep, SpmdValue
from meshdsl.spmd.steps import (
    AllocateStep,
    ArgReductionMergeStep,
    AssertStep,
    ControlStep,
    IdentityInitStep,
    KernelStep,
    ReadScalarStep,
    RelabelStep,
    StackStep,
)


class PayloadBuilder:
    """Builds `module` from an SPMD program, and lists in `rewrites` what the script must do to it."""

    def __init__(self, program: SpmdProgram, grid: Grid, labels: Mapping[Kernel, str]) -> None:
        # The planner may cut a kernel into several, which share its body.
        self._labels = {kernel.body: label for kernel, label in labels.items()}
        self.module = ir.Module.create()
        self.rewrites: list[Rewrite] = []
        self._grid, self._functions, self._layouts = grid, ModuleBuilder(self.module), LayoutCasts()
        self._values: dict[SpmdValue, ir.Value] = {}
        ports = program.ports
        self._read_only = {port.given for port in ports if not port.final}
        with ir.InsertionPoint(self.module.body):
            declare_grid(grid)

        buffers = [(port.given, port.final) for port in ports] + [(each, each) for each in program.results]
        types = [
            ir.MemRefType.get(type.shape, type.element_type)
            for type in (local_type(local) for local, _ in buffers)
        ]
        names = [f"{local.tensor.name}.buffer" for local, _ in buffers]
        with self._functions.define(program.name, types, names, public=True) as entry:
            tensors = [
                bufferization.to_tensor(local_type(local), buffer, restrict=True, writable=bool(final))
                for buffer, (local, final) in zip(entry.arguments, buffers, strict=True)
            ]
            self._enter([port.given for port in ports], tensors[: len(ports)])
            self._write(program.steps, Scope())
            # Every copy comes before the first buffer is given back, in case arguments have swapped contents.
            copies = [
                (copy_into(self._leave([final])[0], own).result, buffer)
                for buffer, own, (_, final) in zip(entry.arguments, tensors, buffers, strict=True)
                if final
            ]
            for value, buffer in copies:
                bufferization.materialize_in_destination(None, value, buffer, writable=True)
        self.entry = entry.definition

    def _enter(self, locals: Sequence[SpmdValue], values: Sequence[ir.Value]) -> None:
        """Casts local values to their global types, and records them."""
        for local, value in zip(locals, values, strict=True):
            with named(local.tensor.name):
                self._values[local] = self._layouts.to_global(value, local)

    def _leave(self, locals: Sequence[SpmdValue]) -> list[ir.Value]:
        """The recorded values, cast to their local types."""
        return [self._layouts.to_local(self._values[local], local) for local in locals]

    def _annotate(self, locals: Sequence[SpmdValue], values: Sequence[ir.Value]) -> list[ir.Operation]:
        """Annotates global values, and records the annotations' results."""
        annotations = []
        for local, value in zip(locals, values, strict=True):
            annotations.append(annotate(value, local, self._grid))
            self._values[local] = annotations[-1].result
        return annotations

    def _write(self, steps: list[SpmdStep], scope: Scope) -> None:
        for step in steps:
            self.emit(step, scope)

    @singledispatchmethod
    def emit(self, step: SpmdStep, scope: Scope) -> None:
        """Each kind of step registers its emitter here."""
        raise NotImplementedError(f"{type(step).__name__} has no emitter")

    @emit.register
    def _kernel(self, step: KernelStep, scope: Scope) -> None:
        with named(step.name):
            self._emit_kernel(step, scope)

    @emit.register
    def _assert(self, step: AssertStep, scope: Scope) -> None:
        write_check(step.check, scope)

    @emit.register
    def _read_scalar(self, step: ReadScalarStep, scope: Scope) -> None:
        (value,) = self._leave(step.operands)
        position = index(per_rank(-step.source.storage.boxes.low[:, 0]))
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
    def _exchange(self, step: CommunicationStep, scope: Scope) -> None:
        name = f"{step.results[0].tensor.name}.{step.kind}.local"
        self.emit_local(
            step.kind, step, lambda values: exchange(self._functions, name, step, values, self._read_only)
        )

    @emit.register
    def _wait(self, step: WaitStep, scope: Scope) -> None:
        name = f"{step.results[0].tensor.name}.finish.local"
        self.emit_local("finish", step, lambda values: finish(self._functions, name, step, values))

    def emit_local(
        self, verb: str, step: SpmdStep, compute: Callable[[list[ir.Value]], list[ir.Value]]
    ) -> None:
        """Annotates the results, and writes the helper that computes them from local operands."""
        sources, results = step.operands, step.results
        name, values = results[0].tensor.name, [self._values[local] for local in sources or results]
        with named(name):
            annotations = self._annotate(results, values)
        with self._functions.define(f"{name}.{verb}", [value.type for value in values]) as function:
            computed = compute(list(map(self._layouts.to_local, function.arguments, sources)))
            function.results = [
                self._layouts.to_global(cast(value, local_type(local)), local, argument.type)
                for value, local, argument in zip(computed, results, function.arguments, strict=True)
            ]
        self.rewrites.append(ReplaceByCall(annotations, function))

    def _emit_kernel(self, step: KernelStep, scope: Scope) -> None:
        kernel, layouts, emitter = step.split.kernel, self._layouts, self._emitter_for(step)
        name, uses = identifier(kernel.name), []
        for local in step.operands:
            with named(local.tensor.name):
                uses.append(annotate(self._values[local], local, self._grid, for_users=True))
        ranges = emitter.ranges(name)
        global_op, positions, values = emitter.emit_global([use.result for use in uses], scope)
        if isinstance(emitter, LinalgEmitter):
            global_op.attributes[KERNEL] = ir.StringAttr.get(self._labels.get(kernel.body, kernel.name))
        definitions = self._annotate(step.results, values)

        types, count = [use.result.type for use in uses], len(step.results)
        names = [local.tensor.name for local in step.operands]
        with self._functions.define(f"{kernel.name}.operands", types, names) as operands:
            local_values = list(map(layouts.to_local, operands.arguments, step.operands))
            operands.results = emitter.local_operands(local_values)
        piece_types = [value.type for value in operands.results[-count:]]
        with self._functions.define(f"{kernel.name}.results", [*piece_types, *types[-count:]]) as results:
            targets = list(map(layouts.to_local, results.arguments[count:], step.operands[-count:]))
            local_values = emitter.local_results(results.arguments[:count], targets)
            results.results = list(map(layouts.to_global, local_values, step.results))
        self.rewrites.append(
            LocaliseKernel(name, global_op, ranges, uses, positions, operands, definitions, results)
        )

    def _emitter_for(self, step: KernelStep) -> LinalgEmitter | NestEmitter | OpaqueEmitter:
        body = step.split.kernel.body
        if isinstance(body, LinalgBody):
            return LinalgEmitter(step, body)
        if isinstance(body, NestBody):
            return NestEmitter(step, body, self._functions)
        return OpaqueEmitter(step, body, self._functions)

    @emit.register
    def _control_flow(self, step: ControlStep, scope: Scope) -> None:
        control, types = step.control, list(map(local_type, step.results))
        counters = [control.induction] if control.induction else []
        scalars = [] if control.kind == "while" else list(map(scope, control.scalars))
        operands = [*scalars, *(index(1) for _ in counters), *self._leave(step.operands)]
        built = create(f"scf.{control.kind}", operands, types, regions=len(step.regions))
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
        self._enter(step.results, built.results)
