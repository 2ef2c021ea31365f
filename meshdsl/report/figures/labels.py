"""Labels that shrink to fit, or are left out where they can't."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.text import Text
from numpy.typing import ArrayLike

from meshdsl.support.element_types import Floats
from meshdsl.support.terminal import printable

_MOST_LISTED = 4


def short(name: str, letters: int = 32) -> str:
    """One printable line, without its middle if it is long."""
    name = printable(name)
    return name if len(name) <= letters else f"{name[: letters // 2]}…{name[1 - (letters + 1) // 2 :]}"


def listed(numbers: Sequence[int]) -> str:
    """Ascending numbers, such as "0, 2", "4–7" or "0, 8, …, 56"."""
    steps = {after - before for before, after in pairwise(numbers)}
    if steps == {1} and len(numbers) > 2:
        return f"{numbers[0]}–{numbers[-1]}"
    if len(numbers) <= _MOST_LISTED:
        return ", ".join(map(str, numbers))
    if len(steps) == 1:
        return f"{numbers[0]}, {numbers[1]}, …, {numbers[-1]}"
    return f"{numbers[0]}, {numbers[1]} and {len(numbers) - 2} more"


def ranks_named(ranks: Sequence[int]) -> str:
    return f"rank{'s' * (len(ranks) > 1)} {listed(ranks)}"


def _in_points(ax: Axes, places: Floats) -> Floats:
    return np.asarray(ax.transData.transform(places) * 72 / ax.figure.dpi)


def _extent(words: str, size: float) -> Floats:
    """Estimate the width and height in points. Measuring thousands of labels would take seconds."""
    lines = words.split("\n")
    widths = (
        sum(0.36 if each in " ,.:iljtf/[]" else 0.98 if each in "mwMW…" else 0.65 for each in line)
        for line in lines
    )
    return np.array([size * max(widths), size * 1.15 * len(lines)])


class FittedLabel(Text):
    """Shows the first of several texts that fits a box. It chooses at draw time, when sizes are known."""

    def __init__(self, ax: Axes, corner: ArrayLike, room: ArrayLike, *wordings: str, **style: Any) -> None:
        self._corners = np.array([corner, np.add(corner, room)])
        x, y = self._corners.mean(axis=0)
        super().__init__(
            x,
            y,
            wordings[0],
            ha="center",
            va="center",
            in_layout=False,
            **{"size": 7.5, **style},
        )
        self._ax, self._wordings, self._largest = ax, wordings, float(self.get_fontsize())
        ax.add_artist(self)

    def draw(self, renderer: RendererBase) -> None:
        room = np.ptp(_in_points(self._ax, self._corners), axis=0) - (2, 0)
        choices = ((words, size) for words in self._wordings for size in (self._largest, 6.0))
        words, size = next((each for each in choices if (_extent(*each) <= room).all()), ("", self._largest))
        self.set_text(words)
        self.set_fontsize(size)
        super().draw(renderer)


class LabelGroup(Artist):
    """Gives labels one font size at which none overlap, or hides them. It is drawn just before them.

    A label that would touch one of `obstacles` is hidden too, so their group must be drawn first.
    """

    def __init__(
        self,
        ax: Axes,
        texts: Sequence[Text],
        margin: float,
        may_turn: bool = False,
        obstacles: Sequence[Text] = (),
    ) -> None:
        super().__init__()
        self._ax, self._texts, self._margin, self._obstacles = ax, texts, margin, obstacles
        turned = [(7.0, 90), (6.0, 90)] if may_turn else []
        largest = [] if obstacles else [(8.0, 0)]
        self._choices = [*largest, (7.0, 0), (6.0, 0), *turned, (5.0, 0)]
        """Font sizes and angles, in order of preference."""
        self.set_in_layout(False)
        for text in texts:
            text.set_in_layout(False)
        ax.add_artist(self)

    def draw(self, renderer: RendererBase) -> None:
        centres = _in_points(self._ax, np.array([text.get_position() for text in self._texts]))
        apart = abs(centres[:, None] - centres)
        apart[np.diag_indices(len(centres))] = np.inf
        extent = np.max([_extent(text.get_text(), 1) for text in self._texts], axis=0) + self._margin
        fitting = (
            (size, angle)
            for size, angle in self._choices
            if (apart >= size * extent[:: -1 if angle else 1]).any(axis=2).all()
        )
        size, angle = next(fitting, (0, 0))
        taken = [each.get_window_extent(renderer).padded(2) for each in self._obstacles if each.get_visible()]
        for text in self._texts:
            text.set(visible=bool(size), fontsize=size or 8, rotation=angle)
            if taken and size and text.get_window_extent(renderer).count_overlaps(taken):
                text.set_visible(False)
