"""A plan's overview and its tiles."""

from collections.abc import Sequence

from matplotlib.figure import Figure

from meshdsl.graph.kernels import Tensor
from meshdsl.report.facts import as_declared
from meshdsl.report.figures import links, memory, timelines
from meshdsl.report.figures.network_diagram import NetworkDiagram
from meshdsl.report.figures.style import WIDTH, house_style, new_figure
from meshdsl.report.figures.tiles import TiledTensor, draw_all
from meshdsl.report.links import LinkLoads
from meshdsl.report.memory import MemoryUse
from meshdsl.report.timeline import Timeline
from meshdsl.sharding.boxes import Boxes
from meshdsl.spmd.communication_steps import CommunicationStep
from meshdsl.spmd.ir import SpmdProgram

_MOST_TENSORS = 6


def overview(timeline: Timeline, held: MemoryUse, loads: LinkLoads) -> Figure:
    lanes = timelines.height(timeline)
    heights = [lanes + 2.8, *([NetworkDiagram(loads.network).height + 0.7] if loads.nbytes.any() else [])]
    with house_style():
        figure = new_figure(WIDTH, sum(heights))
        parts = figure.subfigures(len(heights), squeeze=False, height_ratios=heights)[:, 0]
        above, below = parts[0].subplots(2, height_ratios=[lanes, 1.1])
        timelines.draw(timeline, above)
        memory.draw(held, timeline, below)
        for part in parts[1:]:
            links.draw(loads, ax=part.add_subplot())
    return figure


def tiles(program: SpmdProgram, tensors: Sequence[Tensor]) -> Figure:
    """Draw these tensors, or else the largest arguments and results, sharded ones first."""
    if tensors:
        return draw_all([tiled(program, tensor) for tensor in tensors])
    ends = [*(port.given for port in program.ports), *program.results]
    every = list(
        {each.tensor.buffer: each.tensor for each in ends if each.tensor in program.shardings}.values()
    )
    every = [each for each in every if not each.buffer.dimensionless] or every
    ranked = sorted(every, key=lambda each: (not program.shardings[each].axes, -each.buffer.size))
    shown = [tiled(program, tensor) for tensor in every if tensor in ranked[:_MOST_TENSORS]]
    note = f"{len(shown)} of {len(every)} arguments and results. plan.plot_tiles(name) draws others."
    return draw_all(shown, note * (len(shown) < len(every)))


def tiled(program: SpmdProgram, tensor: Tensor) -> TiledTensor:
    is_plain = tensor.buffer.dimensionless or program.shardings[tensor].cyclic
    stored = None if is_plain else _with_halo(program, tensor)
    return TiledTensor(as_declared(tensor, program.shardings[tensor]), tensor.name, tensor.element, stored)


def _with_halo(program: SpmdProgram, tensor: Tensor) -> Boxes | None:
    """Each rank's box with its halo. A loop's carried values share it with their initial value."""
    given = {port.given.storage.root for port in program.arguments if port.given.tensor is tensor}
    halos = (
        move.result.storage.boxes
        for step, _ in program.find(CommunicationStep)
        for move in step.parts
        if move.is_halo
        and (move.result.tensor.buffer is tensor.buffer or move.result.storage.root in given)
        and move.source.sharding == program.shardings[tensor]
    )
    return max(halos, key=lambda boxes: int(boxes.volumes.sum()), default=None)
