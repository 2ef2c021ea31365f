"""Which ranks own each tile of a tensor, and the halo that they store around it."""

from collections.abc import Iterator, Sequence
from itertools import islice, product
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LinearSegmentedColormap, Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from meshdsl.report.figures.labels import FittedLabel, listed, ranks_named, short
from meshdsl.report.figures.panels import MOST_LABELLED, Panels, rectangles
from meshdsl.report.figures.style import (
    MUTED,
    PALETTE,
    PASTELS,
    WIDTH,
    Colour,
    canvas,
    heading,
    house_style,
    new_figure,
    tint,
)
from meshdsl.sharding.boxes import Boxes
from meshdsl.sharding.sharding import Sharding
from meshdsl.support.element_types import Integers

_MOST_HATCHED = 64
_MOST_CYCLES = 4
_RAMP = LinearSegmentedColormap.from_list("ranks", [tint(PALETTE[at], 0.65) for at in (6, 0, 2, 1, 5)])


class TiledTensor(NamedTuple):
    sharding: Sharding
    name: str = ""
    element: str = ""
    stored: Boxes | None = None
    """Each rank's box with its halo."""


def draw(subject: TiledTensor | Sharding, ax: Axes | None = None) -> Figure:
    tensor = TiledTensor(subject) if isinstance(subject, Sharding) else subject
    width, height = _inches(tensor)
    with canvas(ax, width, height) as (figure, ax):
        tiles, owners = _tiles(tensor.sharding)
        title = f"{short(tensor.name)}: " * bool(tensor.name) + short(
            f"{tensor.element}{tensor.sharding}", 64
        )
        heading(ax, title, *_notes(tensor))
        if not owners:
            ax.set_axis_off()
            return figure
        panels, firsts = _panels(tensor.sharding), [ranks[0] for ranks in owners]
        near, far = panels.cells(tiles.low)
        distinct = list(dict.fromkeys(firsts))
        colour_of = dict(zip(distinct, _colours(ax, distinct, len(tensor.sharding.owned)), strict=True))
        colours = [colour_of[rank] for rank in firsts]
        borders = {"edgecolors": "white", "linewidths": panels.line_width}
        if tensor.stored:
            pale = [tint(colour, 0.4) for colour in colours]
            halos = rectangles(near, far, facecolors=pale, gid="halos", **borders)
            halos.set(hatch="//////" * (len(owners) <= _MOST_HATCHED), hatchcolor=MUTED)
            ax.add_collection(halos)
            below, above = (_sides(panels, each[firsts]) > 0 for each in _halo(tensor))
            inch = np.divide((panels.columns, panels.rows), panels.inches)
            rim = np.minimum(0.16 * (far - near).min(axis=0), 0.11 * inch)
            near, far = near + rim * below, far - rim * above
            borders["linewidths"] = 0
        ax.add_collection(rectangles(near, far, facecolors=colours, gid="tiles", **borders))
        if len(owners) <= MOST_LABELLED:
            for ranks, corner, room, sizes in zip(owners, near, far - near, tiles.sizes, strict=True):
                FittedLabel(ax, corner, room, *_wordings(ranks, sizes), gid="owners")
        panels.frame(ax, list(_captions(panels)))
        for label, dim in ((ax.set_xlabel, panels.across), (ax.set_ylabel, panels.down)):
            if dim is not None:
                cut = tensor.sharding.cuts[dim]
                label(f"dimension {dim}" + (f", along {short(' × '.join(cut.axes), 20)}" if cut else ""))
    return figure


def draw_all(tensors: Sequence[TiledTensor], note: str = "") -> Figure:
    if not tensors:
        with canvas(None, 4, 0.6) as (figure, ax):
            heading(ax, "No tensor goes in or comes out.")
            ax.set_axis_off()
        return figure
    widths, heights = zip(*map(_inches, tensors), strict=True)
    columns = min(len(tensors), 2 if max(widths) < 0.62 * WIDTH else 1)
    rows = [max(heights[at : at + columns]) for at in range(0, len(tensors), columns)]
    with house_style():
        figure = new_figure(columns * max(widths), sum(rows))
        grid = figure.add_gridspec(len(rows), columns, height_ratios=rows, hspace=0.06, wspace=0.06)
        for at, tensor in enumerate(tensors):
            draw(tensor, ax := figure.add_subplot(grid[at]))
            if len(tensor.sharding.shape) < 2 and heights[at] < rows[at // columns] - 0.5:
                ax.set(box_aspect=0.25, anchor="N")  # A vector stays a strip beside a matrix.
        if note:
            figure.supxlabel(note, color=MUTED, fontsize=7.5)
    return figure


def _inches(tensor: TiledTensor) -> tuple[float, float]:
    notes = list(_notes(tensor))
    width, height = (2.6, 0) if tensor.sharding.owned.empty.all() else _panels(tensor.sharding).inches
    letters = len(short(tensor.name) + short(f"{tensor.element}{tensor.sharding}", 64)) + 2
    text = max(0.088 * letters, 0.056 * max(map(len, notes), default=0))
    return max(width, text) + 0.8, height + 0.7 + 0.14 * len(notes)


def _owners(owned: Boxes) -> list[list[int]]:
    """The ranks of each tile."""
    tiles: dict[bytes, list[int]] = {}
    for rank in np.flatnonzero(~owned.empty).tolist():
        tiles.setdefault(owned.low[rank].tobytes(), []).append(rank)
    return list(tiles.values())


def _tiles(sharding: Sharding) -> tuple[Boxes, list[list[int]]]:
    """The boxes that are drawn, and the ranks of each. A cyclic dimension shows its first cycles."""
    owned, groups = sharding.owned, _owners(sharding.owned)
    if not (owned.order and groups):
        firsts = [ranks[0] for ranks in groups]
        return Boxes(owned.low[firsts], owned.high[firsts]), groups
    tiles = [
        (box, ranks)
        for ranks in groups
        for box in product(
            *(
                [x] if isinstance(x, range) else islice(x.blocks, _MOST_CYCLES)
                for x in owned.indices(ranks[0])
            )
        )
    ]
    return Boxes.of([box for box, _ in tiles]), [ranks for _, ranks in tiles]


def _panels(sharding: Sharding) -> Panels:
    tiles, _ = _tiles(sharding)
    return Panels([np.unique(ends) for ends in np.vstack([tiles.low, tiles.high]).T])


def _wordings(ranks: list[int], sizes: Integers) -> tuple[str, ...]:
    named, shape = ranks_named(ranks), " × ".join(map(str, sizes)) + " long" * (len(sizes) == 1)
    return f"{named}\n{shape}".strip(), named, listed(ranks), f"{ranks[0]}{'+' * (len(ranks) > 1)}"


def _colours(ax: Axes, ranks: list[int], size: int) -> list[Colour]:
    if len(ranks) <= len(PASTELS):
        return PASTELS[: len(ranks)]
    scale = ScalarMappable(Normalize(0, size - 1), _RAMP)
    bar = ax.figure.colorbar(
        scale, cax=ax.inset_axes((1.02, 0, 0.018, 1)), ticks=MaxNLocator(5, integer=True)
    )
    bar.set_label("rank" if len(ranks) == size else "lowest rank")
    bar.outline.set_visible(False)
    return list(map(tuple, scale.to_rgba(np.array(ranks))))


def _halo(tensor: TiledTensor) -> tuple[Integers, Integers]:
    """The halo's depth below and above, for each rank and dimension."""
    owned = tensor.sharding.owned
    stored = owned.hull(tensor.stored or owned)
    owns = ~owned.empty[:, None]
    return (owned.low - stored.low) * owns, (stored.high - owned.high) * owns


def _sides(panels: Panels, depths: Integers) -> Integers:
    none = np.zeros(len(depths), np.int64)
    return np.column_stack([none if dim is None else depths[:, dim] for dim in (panels.across, panels.down)])


def _captions(panels: Panels) -> Iterator[tuple[str, ...]]:
    for pieces in product(*map(range, panels.shape)):
        slices = {
            dim: "{}:{}".format(*panels.bounds[dim][at : at + 2])
            for dim, at in zip(panels.sliced, pieces, strict=True)
        }
        yield (
            f"[{', '.join(slices.get(dim, ':') for dim in range(len(panels.bounds)))}]",
            " ".join(slices.values()),
        )


def _notes(tensor: TiledTensor) -> Iterator[str]:
    owned = tensor.sharding.owned
    if owned.empty.all():
        yield "It has no elements."
        return
    if (copies := len(_owners(owned)[0])) > 1:
        yield "Every rank has all of it." if copies == len(owned) else f"Each tile is on {copies} ranks."
    if len(idle := np.flatnonzero(owned.empty).tolist()):
        yield f"Nothing is on {ranks_named(idle)}."
    for dim, dealing in enumerate(owned.order):
        if dealing and tensor.sharding.shape[dim] > (shown := _MOST_CYCLES * dealing.cycle):
            yield f"Dimension {dim} is drawn up to {shown}, and goes on likewise."
    if sliced := _panels(tensor.sharding).sliced:
        yield f"A panel for each piece of dimension{'s' * (len(sliced) > 1)} {', '.join(map(str, sliced))}."
    sizes = owned.sizes[~owned.empty]
    if (sizes != sizes[0]).any():
        spans = zip(sizes.min(axis=0), sizes.max(axis=0), strict=True)
        yield f"Uneven: {' × '.join(f'{low}–{high}' if low < high else str(low) for low, high in spans)}."
    if (depths := np.maximum(*_halo(tensor)).max(axis=0)).any():
        yield f"Halo (the pale rim, not to scale): {' × '.join(map(str, depths))} deep."
