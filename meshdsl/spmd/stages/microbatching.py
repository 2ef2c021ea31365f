"""Rewrite a graph and its decisions as a pipeline, with a copy of each flowing kernel for each microbatch.

A copy has the kernel's own loops and indices, but a `SlicedCut` of its batch loop, so its results take only
the memory of its rows. All copies stand in one order, by their times, and a rank skips those of other stages.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from meshdsl.graph.ir import Graph, Node, kernels
from meshdsl.graph.kernels import Kernel, KernelOutput, Tensor
from meshdsl.sharding.boxes import Boxes
from meshdsl.sharding.cuts import Cut
from meshdsl.sharding.sharding import Sharding
from meshdsl.sharding.sliced_cuts import SlicedCut
from meshdsl.spmd.decisions import Decisions
from meshdsl.spmd.kernel_partition import KernelSplit
from meshdsl.spmd.stages.conformance import inherited_cuts, scaled, with_cuts
from meshdsl.spmd.stages.nodes import KernelOrigin, elementwise, read_operands, used
from meshdsl.spmd.stages.staging import Staging
from meshdsl.spmd.stages.timetable import LaggingTimetable, Task, Timetable


def microbatched(
    staging: Staging, decisions: Decisions, shardings: dict[Tensor, Sharding]
) -> tuple[Graph, Decisions]:
    """`decisions` are conformed ones about the other axes, and `shardings` follow from them."""
    return _Microbatcher(staging, decisions).run(shardings)


class _Microbatcher:
    def __init__(self, staging: Staging, decisions: Decisions) -> None:
        self._staging, self._flat, self._flow = staging, staging.network.flat, staging.network.flow
        self._old, self._placement = decisions, staging.placement
        self._new = replace(decisions.copy(), required={})
        self._slices = SlicedCut.parts_of(staging.batch, self._flow.rows, staging.microbatches)
        self._nodes: list[Node] = []
        self._parts: dict[tuple[Tensor, int], Tensor] = {}
        """What stands for a flowing kernel's result in each microbatch."""
        self._so_far: dict[Tensor, Tensor] = {}
        """For a result that the microbatches add to or fill in turn, what the last one left."""
        self._stages: dict[Tensor, int] = {}
        """Where each of the parts is made."""
        graph = self._flat.graph
        self._needed_whole = {x for node in graph.nodes if node not in self._flow.loops for x in used(node)}
        self._needed_whole.update(each.final for each in graph.arguments if each.final)
        self._required = {
            copy: decisions.required[original]
            for original, copy in self._flat.copies
            if original in decisions.required and original not in graph.results
        }

    def run(self, shardings: dict[Tensor, Sharding]) -> tuple[Graph, Decisions]:
        graph, new, placement = self._flat.graph, self._new, self._placement
        given = [each.tensor for each in (*graph.arguments, *graph.parameters)]
        copied = {*given, *(original for original, _ in self._flat.copies)}
        new.required = {tensor: each for tensor, each in self._old.required.items() if tensor not in copied}
        new.required |= {each: placement.sharding(each, shardings[each]) for each in graph.results}
        new.homes |= {each: placement.sharding(each, self._old.homes[each]) for each in given}
        for wave in self._staging.network.waves:
            self._nodes += [self._whole(each) if isinstance(each, Kernel) else each for each in wave.before]
            self._add_flowing(wave.flowing)
        graph = replace(graph, nodes=self._nodes)
        return graph, replace(new, splits={each: new.splits[each] for each in kernels(graph)})

    def _whole(self, kernel: Kernel) -> Kernel:
        origin, (ranks, layers) = self._flat.origins[kernel], self._placement.of_kernel(kernel)
        self._decide(kernel, origin, with_cuts(inherited_cuts(origin, self._old), layers), ranks)
        for result in (each.result for each in kernel.outputs if each.result in self._required):
            self._new.required[result] = self._placement.sharding(result, self._required[result])
        return kernel

    def _decide(
        self, kernel: Kernel, origin: KernelOrigin, cuts: Sequence[Cut | None], ranks: tuple[int, ...] | None
    ) -> KernelSplit:
        stated = self._old.splits[origin.kernel]
        self._new.splits[kernel] = KernelSplit(
            stated.grid, kernel, tuple(cuts), ranks, copy_of=origin.kernel, stated=stated.cuts
        )
        return self._new.splits[kernel]

    def _add_flowing(self, flowing: list[Kernel]) -> None:
        staging, by_position = self._staging, defaultdict(list)
        for kernel in flowing:
            by_position[staging.positions[kernel]].append(kernel)
        table = (LaggingTimetable if staging.overlaps else Timetable)(
            list(by_position), staging.chunks, staging.stages, staging.microbatches, staging.order
        )
        starting: dict[int, list[Kernel]] = defaultdict(list)
        ready: dict[Tensor, int] = {}
        meetings: dict[tuple[Tensor, int], int] = {}
        handovers: dict[int, dict[Tensor, Boxes]] = defaultdict(dict)
        for task in table.tasks:
            for kernel in by_position[task.position]:
                # No stage waits for a sum. So the last microbatch's terms, and the reduction, go at the end.
                is_last = task.microbatch == staging.microbatches - 1 and self._flow.sums(kernel)
                for copy in self._copies(kernel, task):
                    starting[table.tasks[-1].end if is_last else task.start].append(copy)
                    ready |= {each.result: task.end for each in copy.outputs}
                    for tensor, window in self._from_other_stages(copy, task.stage):
                        time = table.meeting(self._stages[tensor], ready.get(tensor, 0), task)
                        due = handovers[meetings.setdefault((tensor, task.stage), time)]
                        due[tensor] = window.hull(due.get(tensor, window))
        pending = self._layers_used([each for copies in starting.values() for each in copies])
        for time in sorted({*starting, *handovers}):
            pending += handovers[time].items()
            if starting[time]:
                self._new.handovers[starting[time][0]], pending = pending, []
                self._nodes += starting[time]

    def _layers_used(self, copies: list[Kernel]) -> list[tuple[Tensor, Boxes]]:
        """Of stacks. Those that a stage lacks are fetched first, while no stage is at work."""
        uses = ((x, each) for x in copies for each in x.inputs if self._placement.of(each.tensor).layers)
        return list(dict.fromkeys((each.tensor, self._new.splits[x].needs[each].window) for x, each in uses))

    def _from_other_stages(self, kernel: Kernel, stage: int) -> list[tuple[Tensor, Boxes]]:
        operands = (x for x in read_operands(kernel) if self._stages.get(x.tensor, stage) != stage)
        return [(each.tensor, self._new.splits[kernel].needs[each].window) for each in operands]

    def _copies(self, kernel: Kernel, task: Task) -> list[Kernel]:
        """The kernel for one microbatch, between any that take its rows from and to whole tensors."""
        origin, at, microbatch = self._flat.origins[kernel], self._flow.loops[kernel], task.microbatch
        rows = scaled(self._slices[microbatch], len(kernel.loops[at].span), self._flow.rows)
        cuts, ranks = (
            with_cuts(inherited_cuts(origin, self._old), {at: rows}),
            self._placement.ranks({task.stage}),
        )
        inputs = tuple(
            replace(x, tensor=self._parts.get((x.tensor, microbatch), x.tensor)) for x in kernel.inputs
        )
        if self._flow.sums(kernel):
            copy = replace(kernel, inputs=inputs, outputs=(self._in_turn(kernel.outputs[0], microbatch),))
            split = self._decide(copy, origin, cuts, ranks)
            if microbatch:
                self._new.splits[copy] = replace(split, partial=split.reduced_axes(copy.outputs[0]))
            if sharding := self._required.get(result := copy.outputs[0].result):
                self._new.required[result] = replace(sharding, ranks=ranks)
            return [copy]

        before, after, outputs = [], [], []
        layouts = KernelSplit(self._staging.grid, kernel, cuts, ranks)
        for output in kernel.outputs:
            layout, part = layouts.result(output), replace(output.result)
            self._parts[output.result, microbatch], self._stages[part] = part, task.stage
            start = self._parts.get((output.tensor, microbatch))
            if not start and output in read_operands(kernel):
                before.append(elementwise(kernel, [output.tensor], start := Tensor(part.buffer)))
                self._decide(before[-1], origin, layout.cuts, ranks)
            outputs.append(replace(output, tensor=start or Tensor(part.buffer, undefined=True), result=part))
            if sharding := self._required.get(output.result):
                own = with_cuts(sharding.cuts, {output.owners[at]: layout.cuts[output.owners[at]]})
                self._new.required[part] = replace(sharding, cuts=own, ranks=ranks)
            if output.result in self._needed_whole:
                after.append(self._collecting(kernel, output.result, layout, microbatch))
        copy = replace(kernel, inputs=inputs, outputs=tuple(outputs))
        split = self._decide(copy, origin, cuts, ranks)
        self._new.splits[copy] = replace(split, partial=self._old.splits[origin.kernel].partial)
        return [*before, copy, *after]

    def _collecting(self, kernel: Kernel, whole: Tensor, layout: Sharding, microbatch: int) -> Kernel:
        """Copies one microbatch's rows into the whole tensor."""
        copy = elementwise(kernel, [self._parts[whole, microbatch]], whole)
        copy = replace(copy, outputs=(self._in_turn(replace(copy.outputs[0], overwrites=False), microbatch),))
        cuts = [each.whole if isinstance(each, SlicedCut) else each for each in layout.cuts]
        split = self._decide(copy, self._flat.origins[kernel], cuts, layout.ranks)
        self._new.splits[copy] = replace(split, computed=layout.owned)
        return copy

    def _in_turn(self, output: KernelOutput, microbatch: int) -> KernelOutput:
        """It goes on from what the microbatch before left. The last one gives the result itself."""
        whole, start = output.result, self._so_far.get(output.result, output.tensor)
        self._so_far[whole] = whole if microbatch == self._staging.microbatches - 1 else Tensor(whole.buffer)
        return replace(output, tensor=start, result=self._so_far[whole])
