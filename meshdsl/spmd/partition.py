"""The SPMD partitioner: turn a graph and its decisions into steps, with the exchanges that they need."""

from collections import defaultdict
from dataclasses import replace

from meshdsl.graph import ir as source
from meshdsl.graph.analysis.reductions import ARG_REDUCTION, addition
from meshdsl.graph.ir import Alias, Argument, Control, Graph, Read
from meshdsl.graph.kernels import Kernel, Operand, Output, Tensor
from meshdsl.graph.statements import Check
from meshdsl.sharding.boxes import Boxes
from meshdsl.sharding.grid import Grid
from meshdsl.sharding.sharding import Sharding
from meshdsl.spmd.argmax import select
from meshdsl.spmd.decisions import Decisions, TensorUse
from meshdsl.spmd.ir import Allocation, SpmdArgument, SpmdProgram, SpmdRegion, SpmdValue
from meshdsl.spmd.kernel_partition import ReadSet, Split
from meshdsl.spmd.residency import ResidencyTracker
from meshdsl.spmd.steps import AssertStep, ControlStep, IdentityInitStep, KernelStep, ReadScalarStep
from meshdsl.spmd.use_shardings import sole_wanted_shardings


def partition(graph: Graph, grid: Grid, decisions: Decisions) -> SpmdProgram:
    """Its exchanges have no algorithms yet."""
    return _Partitioner(graph, grid, decisions).run()


class _Partitioner:
    def __init__(self, graph: Graph, grid: Grid, decisions: Decisions) -> None:
        self._graph, self._grid, self._decisions = graph, grid, decisions
        needs: dict[Tensor, list[ReadSet]] = defaultdict(list)
        for kernel, split in decisions.splits.items():
            for tensor, need in split.input_needs.items():
                if (kernel, tensor) not in decisions.uses and kernel not in decisions.panels:
                    needs[tensor].append(need)
        self._held = ResidencyTracker(needs, decisions.low_memory)
        self._terms = {
            each.tensor
            for split in decisions.splits.values()
            for each in split.kernel.operands
            if split.takes_terms(each)
        }
        self._wanted = sole_wanted_shardings(graph, decisions)
        self._shardings: dict[Tensor, Sharding] = {}

    def run(self) -> SpmdProgram:
        graph = self._graph
        given = {each.tensor: self._at_home(each.tensor) for each in (*graph.arguments, *graph.parameters)}
        for local in given.values():
            self._define(local)
        self._add_steps(graph.nodes)

        def port(argument: Argument) -> SpmdArgument:
            local, cause = given[argument.tensor], "written back to the argument"
            assert local.sharding
            final = (
                self._held.deliver(argument.final, local.sharding, local.storage, cause)
                if argument.final
                else None
            )
            return SpmdArgument(argument, local, final)

        arguments, parameters = list(map(port, graph.arguments)), list(map(port, graph.parameters))
        results = []
        for tensor in graph.results:
            sharding = self._shardings.setdefault(tensor, Sharding.replicated(self._grid, tensor.shape))
            local = self._held.deliver(tensor, sharding, Allocation(sharding.owned), "returned")
            results.append(local)
        return SpmdProgram(graph.name, arguments, parameters, self._held.steps, results, self._shardings)

    def _at_home(self, tensor: Tensor, storage: Allocation | None = None) -> SpmdValue:
        sharding = self._decisions.homes[tensor]
        valid = (sharding.owned, *self._decisions.carried_halos.get(tensor, ()))
        return SpmdValue(tensor, storage or Allocation(sharding.owned), valid, sharding)

    def _define(self, local: SpmdValue) -> None:
        tensor = local.tensor
        self._held.define(local)
        if sharding := self._decisions.required.get(tensor):
            cause = self._cause(tensor, "keeps an annotated sharding")
            self._held.define(local := self._held.reshard(tensor, sharding, cause))
        assert local.sharding
        self._shardings[tensor] = local.sharding

    def _cause(self, bound: Tensor | TensorUse, otherwise: str) -> str:
        locations = self._decisions.locations
        return f"the directive at {locations[bound]}" if bound in locations else otherwise

    def _add_steps(self, steps: list[source.Node]) -> None:
        for step in steps:
            match step:
                case Kernel():
                    self._add_kernel(self._decisions.splits[step])
                case Alias():
                    self._add_alias(step)
                case Read():
                    whole = ReadSet.of(Boxes.whole((1,), self._grid.size))
                    scalar = self._held.fetch(step.tensor, whole, "read as a scalar")
                    self._held.steps.append(ReadScalarStep((scalar,), (), step.symbol))
                case Check():
                    self._held.steps.append(AssertStep((), (), step))
                case Control():
                    self._add_control(step)

    def _add_alias(self, alias: Alias) -> None:
        sharding = self._decisions.required.get(alias.result) or self._shardings.get(alias.source)
        cause = self._cause(alias.result, "renamed")
        local = self._held.reshard(
            alias.source, sharding or Sharding.replicated(self._grid, alias.result.shape), cause
        )
        self._define(self._held.rename(local, alias.result))

    def _add_control(self, control: Control) -> None:
        held, outer = self._held, self._held.steps
        cause = (
            f'carried by the loop "{control.loop.name}"'
            if control.loop
            else f"carried by an scf.{control.kind}"
        )
        storages: dict[Tensor, Allocation] = {}
        for join in control.joins:
            storages |= dict.fromkeys(join.targets, Allocation(self._decisions.homes[join.targets[0]].owned))
        destinations = {id(tensors): targets[0] for sources, targets in control.ports for tensors in sources}

        def delivered(tensors: list[Tensor]) -> list[SpmdValue]:
            pairs = zip(tensors, destinations[id(tensors)] if tensors else [], strict=True)
            return [
                held.top_up(
                    held.deliver(tensor, self._decisions.homes[to], storages[to], cause),
                    self._decisions.carried_halos.get(to, ()),
                    "the loop reads it, and never writes it",
                )
                for tensor, to in pairs
            ]

        regions = []
        for block in control.blocks:
            regions.append(
                region := SpmdRegion([self._at_home(each, storages[each]) for each in block.parameters])
            )
            held.steps = region.steps
            for local in region.parameters:
                self._define(local)
            self._add_steps(block.nodes)
            region.yields = delivered(block.yields)
        held.steps = outer
        inits = tuple(delivered(control.inits))
        results = tuple(self._at_home(each, storages[each]) for each in control.results)
        outer.append(ControlStep(inits, results, control, regions=tuple(regions)))
        for local in results:
            self._define(local)

    def _add_kernel(self, split: Split) -> None:
        kernel, held, cause = split.kernel, self._held, f'needed by "{split.kernel.name}"'
        for tensor, need in self._decisions.prefetches.get(kernel, {}).items():
            held.fetch(tensor, need, "needed by the steps of a pass")
        sources = {each.tensor: self._as_used(kernel, each.tensor) for each in kernel.operands}
        apart = kernel in self._decisions.panels
        needs = {sources[tensor]: need._replace(apart=apart) for tensor, need in split.input_needs.items()}
        # Each exchange in place outdates the locals before it, so take the inputs again after the last.
        for tensor, need in needs.items():
            if not tensor.undefined:
                held.fetch(tensor, need, cause)
        targets = [self._target(split, output, sources[output.tensor], cause) for output in kernel.outputs]
        inputs = {tensor: held.fetch(tensor, need, cause) for tensor, need in needs.items()}
        operands = [
            self._apart(split, each, inputs[sources[each.tensor]], targets, cause) for each in kernel.inputs
        ]

        results = tuple(_result(split, *pair) for pair in zip(kernel.outputs, targets, strict=True))
        held.steps.append(KernelStep((*operands, *targets), results, split))
        held.release(sources.values())
        if results[0].partial and kernel.outputs[0].combiner == ARG_REDUCTION:
            results = select(split, results, held)
        for output, local in zip(kernel.outputs, results, strict=True):
            if local.partial and output.result not in self._terms:
                combiner = output.combiner or addition(output.result.element)
                assert combiner
                wanted = [self._wanted[output.result]] if output.result in self._wanted else []
                local = held.reduce(
                    local, combiner, wanted, f'"{kernel.name}" splits a reduction', split.looks_up_rows
                )
            self._define(local)

    def _as_used(self, kernel: Kernel, tensor: Tensor) -> Tensor:
        """The tensor, or a stand-in with the sharding that a directive gives this one use."""
        if tensor.undefined or not (sharding := self._decisions.uses.get((kernel, tensor))):
            return tensor
        local = self._held.reshard(tensor, sharding, self._cause((kernel, tensor), "a directive"))
        self._held.define(stand_in := self._held.rename(local, replace(tensor)))
        return stand_in.tensor

    def _target(self, split: Split, output: Output, tensor: Tensor, cause: str) -> SpmdValue:
        """What the kernel writes into."""
        need = split.needs[output]
        if not output.keeps_contents and not (
            tensor.buffer is output.result.buffer and self._held.has_room(tensor, need.window)
        ):
            return self._held.allocate(output.result, Allocation(need.window))
        local = self._held.fetch(tensor, need, cause)
        if output.combiner and split.needs_seeding(output):
            first = self._grid.positions(split.reduced_axes(output)) == 0
            seeded = SpmdValue(tensor, local.storage, (need.window,), partial=split.reduced_axes(output))
            self._held.steps.append(IdentityInitStep((local,), (seeded,), first, output.combiner))
            return seeded
        return local

    def _apart(
        self, split: Split, operand: Operand, local: SpmdValue, targets: list[SpmdValue], cause: str
    ) -> SpmdValue:
        """An input that the kernel overwrites elsewhere is copied out, so the rest stays in place."""
        outputs = [
            each for each, target in zip(split.kernel.outputs, targets, strict=True) if target is local
        ]
        if not outputs or all(operand.reads == (each.writes,) for each in outputs) or not local.sharding:
            return local
        return self._held.set_aside(local, split.needs[operand], cause)


def _result(split: Split, output: Output, target: SpmdValue) -> SpmdValue:
    sharding, partial, shape = split.result(output), split.reduced_axes(output), output.result.shape
    fresh = [split.reach(output.writes, shape)] if split.computed else []
    if not partial and not output.overwrites:
        # A halo stays fresh wherever no rank wrote.
        halos = (boxes for boxes in target.valid if not sharding.owned.covers(boxes))
        fresh += [part for boxes in halos for part in split.unwritten(output, boxes)]
    return SpmdValue(output.result, target.storage, (sharding.owned, *fresh), sharding, partial)
