"""A program as a network of layers that a batch flows through. This much depends on no mesh."""

from collections.abc import Sequence
from dataclasses import dataclass

from meshdsl.errors import Error
from meshdsl.graph.ir import ProgramInfo
from meshdsl.graph.kernels import Kernel, Loop
from meshdsl.schedule.directives import Pipeline
from meshdsl.schedule.handles import label
from meshdsl.schedule.numbering import Numbering
from meshdsl.spmd.stages.batch import BatchFlow, flow_of, likeliest_flow
from meshdsl.spmd.stages.families import Families
from meshdsl.spmd.stages.flattening import MOST_UNROLLED, FlatProgram, flattened
from meshdsl.spmd.stages.layers import Layers, find_layers
from meshdsl.spmd.stages.waves import Wave, separate_sums, waves_of


@dataclass(frozen=True, eq=False)
class LayeredNetwork:
    directive: Pipeline
    flat: FlatProgram
    flow: BatchFlow
    families: Families
    layers: Layers
    waves: list[Wave]


def as_network(description: ProgramInfo, directive: Pipeline) -> LayeredNetwork:
    names, flat, where = Numbering(description), flattened(description.graph), directive.location
    loops = names.find_loops(directive.loop, where) if directive.loop else []
    _check_unrolled(loops, flat, directive)
    in_loops = {kernel for kernel, iteration in flat.iterations.items() if iteration.loop in loops}
    flow = _batch_flow(names, flat, in_loops, directive)
    separate_sums(flat, flow)
    families = Families(flat.graph, flow)
    layers = find_layers(flat, flow, families, loops)
    return LayeredNetwork(directive, flat, flow, families, layers, waves_of(flat.graph.nodes, flow))


def _check_unrolled(loops: Sequence[Loop], flat: FlatProgram, directive: Pipeline) -> None:
    if loops and {each.loop for each in flat.iterations.values()}.isdisjoint(loops):
        raise Error(
            f'the loop "{loops[0].name}" at {loops[0].location} can\'t be cut into stages. That takes an '
            "outermost loop with constant bounds, with no branch or while loop in it, whose iterations run "
            f"at most {MOST_UNROLLED} kernels in all. Name another, or leave the loop out.",
            directive.location,
        )


def _batch_flow(names: Numbering, flat: FlatProgram, layers: set[Kernel], directive: Pipeline) -> BatchFlow:
    graph, where = flat.graph, directive.location
    if not directive.batch:
        if flow := likeliest_flow(graph, layers):
            return flow
        raise Error("no argument has a dimension to cut into microbatches. Pass the batch as one.", where)
    key, dim = directive.batch
    arguments = [each.tensor for each in graph.arguments]
    found = [each for each in names.find_tensors(key, where) if each in arguments]
    if not found:
        raise Error(f'"{label(key)}" is no argument. Give batch= the one that holds the batch.', where)
    if dim >= len(found[0].shape) or not found[0].shape[dim]:
        shape = list(found[0].shape)
        raise Error(
            f'"{label(key)}" has the shape {shape}. Give batch= a dimension of it that has rows.', where
        )
    return flow_of(graph, found[0], dim, layers)
