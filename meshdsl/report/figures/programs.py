"""A program's kernels in order, with the data that flows between them and the work of each."""

from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Arc, Patch

from meshdsl.graph.ir import Alias, Control, Graph, walk
from meshdsl.graph.kernels import Kernel, Tensor
from meshdsl.report.figures.labels import short
from meshdsl.report.figures.style import INK, MUTED, PALETTE, canvas, heading, legend, tint
from meshdsl.report.text import counted

_MOST_ROWS = 60
_KINDS = {
    "parallel": ("parallel loops only", PALETTE[0]),
    "reduction": ("has a reduction", PALETTE[2]),
    "coupled": ("has a coupled loop", PALETTE[3]),
    "sequential": ("has a sequential loop", PALETTE[5]),
}
# The columns, as fractions of the width.
_DOTS, _BARS, _LONGEST_BAR = 0.17, 0.6, 0.3


class _Row(NamedTuple):
    tensor: Tensor
    kernel: Kernel | None = None
    operations: float = 0


def draw(graph: Graph, ax: Axes | None = None) -> Figure:
    every, flows = _dataflow(graph)
    kept = sorted(sorted(range(len(every)), key=lambda at: -every[at].operations)[:_MOST_ROWS])
    place, rows = {at: y for y, at in enumerate(kept)}, [every[at] for at in kept]
    most = max((row.operations for row in rows), default=0) or 1
    with canvas(ax, height=1 + 0.155 * len(rows)) as (figure, ax):
        spans = [(place[a], place[b]) for a, b in flows if a in place and b in place]
        longest = max([4, *(b - a for a, b in spans)])
        for a, b in spans:
            reach = 1.9 * _DOTS * ((b - a) / longest) ** 0.7
            arc = Arc((_DOTS, (a + b) / 2), reach, b - a, theta1=90, theta2=270, gid="flow")
            arc.set(color=tint(MUTED, 0.6), linewidth=0.7)
            ax.add_patch(arc)
        for y, (tensor, kernel, operations) in enumerate(rows):
            colour = _KINDS[_kind(kernel)][1] if kernel else "white"
            ax.plot(_DOTS, y, "o", markersize=4.5, color=colour, markeredgecolor=INK, markeredgewidth=0.5)
            shape = "" if tensor.buffer.dimensionless else ", ".join(map(str, tensor.shape))
            name, type_ = short((kernel or tensor).name, 20), short(f"{tensor.element}[{shape}]", 26)
            ax.text(_DOTS + 0.015, y, name, va="center", gid="name")
            ax.text(_BARS - 0.01, y, type_, va="center", ha="right", color=MUTED, size=7)
            if kernel:
                bar = ax.barh(y, _LONGEST_BAR * operations / most, 0.65, left=_BARS, color=colour)
                ax.bar_label(bar, [_in_words(operations)], padding=3, color=MUTED, size=7)
        ax.set(xlim=(0, 1), ylim=(len(rows), -0.7))
        ax.set_axis_off()
        kernels = sum(row.kernel is not None for row in every)
        work = _in_words(sum(row.operations for row in every))
        title = f"{short(graph.name)}: {counted(kernels, 'kernel')}, {work} operations"
        part = f" Only the {len(rows)} rows with most work are shown." * (len(rows) < len(every))
        heading(ax, title, "Data flows down the arcs. Bars are operations in a call." + part)
        kinds = {_kind(row.kernel) for row in rows if row.kernel}
        key = [(Patch(facecolor=colour), words) for kind, (words, colour) in _KINDS.items() if kind in kinds]
        legend(ax, [(Patch(facecolor="white", edgecolor=INK, linewidth=0.5), "argument"), *key], columns=4)
    return figure


def _dataflow(graph: Graph) -> tuple[list[_Row], list[tuple[int, int]]]:
    """A row for each argument and kernel, and the def-use edges between rows."""
    rows = [_Row(each.tensor) for each in graph.arguments]
    producers = {row.tensor: at for at, row in enumerate(rows)}
    sources: dict[Tensor, tuple[Tensor, ...]] = {}
    for step, count in walk(graph.nodes):
        if isinstance(step, Alias):
            sources[step.result] = (step.source,)
        elif isinstance(step, Control):
            sources |= {target: join.sources for join in step.joins for target in join.targets}
        elif isinstance(step, Kernel) and step.outputs and not step.outputs[0].result.fill:
            producers |= {output.result: len(rows) for output in step.outputs}
            rows.append(_Row(step.outputs[0].result, step, count * step.operations))
    flows = set()
    for at, (_, kernel, _) in enumerate(rows):
        read = [*kernel.inputs, *(each for each in kernel.outputs if each.keeps_contents)] if kernel else []
        found = [operand.tensor for operand in read]
        for tensor in found:
            found.extend(each for each in sources.get(tensor, ()) if each not in found)
        flows |= {(producers[tensor], at) for tensor in found if producers.get(tensor, at) < at}
    return rows, sorted(flows)


def _kind(kernel: Kernel) -> str:
    return max((loop.kind for loop in kernel.loops), key=list(_KINDS).index, default="parallel")


def _in_words(count: float) -> str:
    power = min((len(str(round(float(f"{count:.3g}")))) - 1) // 3, 6)
    return f"{count / 1000**power:.3g} {' kMGTPE'[power]}".strip()
