"""Lay out an N-dimensional grid of cells as small multiples: a 2-D panel for each slice."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection

from meshdsl.report.figures.labels import FittedLabel
from meshdsl.report.figures.style import MUTED
from meshdsl.support.element_types import Floats, Integers

MOST_LABELLED = 256
_LEAST_SHARE = 0.35
"""The least length drawn, as a fraction of the mean, so that thin pieces stay visible."""


class Panels:
    """`bounds` has the indices where each dimension's pieces meet. A panel is 1 by 1, and y points down."""

    def __init__(self, bounds: Sequence[Integers]) -> None:
        self.bounds = bounds
        counts = [len(each) - 1 for each in bounds]
        by_interest = sorted(
            range(len(bounds)), key=lambda dim: (counts[dim], bounds[dim][-1] * (counts[dim] == 1), dim)
        )
        self.down, self.across = [None, None, *sorted(by_interest[-2:])][-2:]
        self.sliced = sorted(dim for dim in by_interest[:-2] if counts[dim] > 1)
        self.shape = [counts[dim] for dim in self.sliced]
        self.count = math.prod(self.shape)
        widest = self.count if self.count <= 4 else math.ceil(math.sqrt(2 * self.count))
        self.columns = next((n for n in range(widest, widest // 2, -1) if self.count % n == 0), widest)
        self.rows = math.ceil(self.count / self.columns)
        self._pitch = np.array([1.14, 1.12 + 0.04 * min(self.columns, 8)])
        self._edges = [self._edges_of(dim) for dim in (self.across, self.down)]

    @property
    def inches(self) -> tuple[float, float]:
        """The preferred width and height."""
        across, down = (len(edges) - 1 for edges in self._edges)
        width = np.clip(0.85 * across, 2.6 if self.count == 1 else 1.6, 6.4)
        height = 0.6 if self.down is None else np.clip(0.42 * down, 1.7, 4.6)
        shrink = min(1, 6.4 / (width * self.columns))
        return float(width * self.columns * shrink), float(
            min(self.rows * (height * max(shrink**0.7, 0.3) + 0.2), 6.5)
        )

    @property
    def line_width(self) -> float:
        """The width of the white lines between cells, or 0 if they would hide the cells."""
        counts = np.array([len(edges) - 1 for edges in self._edges]) * (self.columns, self.rows)
        points = 72 * float((np.array(self.inches) / counts).min())
        return min(points / 16, 1.5) if points > 3 else 0

    def _edges_of(self, dim: int | None) -> Floats:
        sizes = np.ones(1) if dim is None else np.diff(self.bounds[dim]).astype(float)
        lengths = np.maximum(sizes, _LEAST_SHARE * sizes.mean())
        return np.append(0, lengths.cumsum() / lengths.sum())

    def cells(self, starts: Integers) -> tuple[Floats, Floats]:
        """The near and the far corner of the cells that begin at these indices."""
        pieces = {dim: each.searchsorted(starts[:, dim]) for dim, each in enumerate(self.bounds)}
        panel = none = np.zeros(len(starts), np.int64)
        for dim, count in zip(self.sliced, self.shape, strict=True):
            panel = panel * count + pieces[dim]
        x, y = (none if dim is None else pieces[dim] for dim in (self.across, self.down))
        near, far = (np.c_[self._edges[0][x + end], self._edges[1][y + end]] for end in (0, 1))
        return self._origins(panel) + near, self._origins(panel) + far

    def _origins(self, panels: Integers) -> Floats:
        return np.asarray(np.c_[panels % self.columns, panels // self.columns] * self._pitch)

    def frame(self, ax: Axes, captions: Sequence[Sequence[str]], centred: bool = False) -> None:
        """Ticks are at the cuts, or number the cells if `centred`. A caption has several wordings."""
        far = self._origins(np.array([self.rows * self.columns - 1]))[0] + 1
        gap = (self._pitch[1] - 1) * (self.count > 1)
        ax.set(xlim=(0, far[0]), ylim=(far[1], -gap))
        ax.spines[:].set_visible(False)
        ax.tick_params(length=0 if centred else 2.5)
        sides = zip((ax.xaxis, ax.yaxis), (self.across, self.down), (self.columns, self.rows), strict=True)
        for side, (axis, dim, repeats) in enumerate(sides):
            if dim is None:
                axis.set_ticks([])
                continue
            edges, indices = self._edges[side], self.bounds[dim]
            places = (edges[1:] + edges[:-1]) / 2 if centred else edges
            room = 0.24 if side else 0.07 * len(str(indices[-1])) + 0.16
            kept = _thinned(places, room * repeats / self.inches[side])
            if (
                repeats > 1
                and len(kept) > 1
                and not centred
                and repeats * room > (self._pitch[side] - 1) * 1.6 * self.inches[side]
            ):
                kept.pop()  # It would run into the next panel's first.
            ticks = [
                (places[at] + panel * self._pitch[side], str(indices[at]))
                for panel in range(repeats)
                for at in kept
            ]
            axis.set_ticks([place for place, _ in ticks], [label for _, label in ticks])
        if 1 < self.count <= MOST_LABELLED:
            for (x, y), caption in zip(self._origins(np.arange(self.count)), captions, strict=True):
                FittedLabel(
                    ax, (x - 0.06, y - gap * 0.9), (1.12, gap * 0.9), *caption, color=MUTED, gid="caption"
                )


def _thinned(places: Floats, least_gap: float) -> list[int]:
    """The indices of the ticks to keep: every 2^k-th, and none too near the one before."""
    stride = 2 ** math.ceil(math.log2(max(least_gap * (len(places) - 1), 1)))
    kept = [0]
    for at in range(stride, len(places), stride):
        if places[at] - places[kept[-1]] >= 0.7 * least_gap:
            kept.append(at)
    return kept


def rectangles(near: Floats, far: Floats, **style: Any) -> PolyCollection:
    corners = [near, np.c_[far[:, 0], near[:, 1]], far, np.c_[near[:, 0], far[:, 1]]]
    return PolyCollection(list(np.stack(corners, axis=1)), **style)
