"""The style that all figures share, and their output as PNG, SVG and HTML."""

import base64
import html
import io
import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, cast

import matplotlib as mpl
from cycler import cycler
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backend_bases import RendererBase
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, Locator, LogLocator, MaxNLocator, NullFormatter
from matplotlib.typing import ColorType

from meshdsl.errors import Error, caller
from meshdsl.report.text import seconds, size

# Okabe and Ito's colours, which stay apart for the colour-blind, and two more.
PALETTE = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#8c6bb1", "#b5a800")
COMPUTE, COMMUNICATION, ALERT = PALETTE[0], PALETTE[1], "#d62728"
INK, MUTED, FAINT = "#22272e", "#5c6670", "#d5dae0"
WIDTH = 7.2
"""In inches: two columns of a paper."""

Colour = ColorType

_PIXELS_AN_INCH = 100
_SETTINGS: dict[Any, Any] = {
    "text.parse_math": False,
    "text.usetex": False,
    "text.color": INK,
    "font.size": 8,
    "figure.constrained_layout.h_pad": 0.07,
    "figure.constrained_layout.w_pad": 0.07,
    "figure.facecolor": "white",
    "axes.facecolor": "white",
    "axes.edgecolor": MUTED,
    "axes.labelcolor": INK,
    "axes.linewidth": 0.6,
    "axes.grid": False,
    "axes.axisbelow": True,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 9.5,
    "axes.titleweight": "bold",
    "axes.prop_cycle": cycler(color=PALETTE),
    "grid.color": FAINT,
    "grid.linewidth": 0.5,
    "hatch.linewidth": 0.5,
    "legend.frameon": False,
    "legend.fontsize": 7.5,
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "xtick.labelsize": 7.5,
    "ytick.labelsize": 7.5,
    "svg.hashsalt": "meshdsl",
}


@contextmanager
def house_style() -> Iterator[None]:
    with mpl.rc_context(_SETTINGS), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")  # Names can be in any script.
        yield


class StyledFigure(Figure):
    """A figure that displays itself without pyplot, and keeps its style for the ticks that are made late."""

    def draw(self, renderer: RendererBase) -> None:
        with house_style():
            super().draw(renderer)

    def _repr_mimebundle_(self, **_: object) -> tuple[dict[str, Any], dict[str, Any]]:
        """Unlike `_repr_png_`, it takes precedence over pyplot's inline display, which is less sharp."""
        png, metadata = for_jupyter(self)
        return {"image/png": base64.b64encode(png).decode()}, {"image/png": metadata}


def new_figure(width: float, height: float) -> Figure:
    figure = StyledFigure(figsize=(width, height), dpi=_PIXELS_AN_INCH, layout="constrained")
    FigureCanvasAgg(figure)
    return figure


@contextmanager
def canvas(
    ax: Axes | None = None, width: float = WIDTH, height: float = 3.6
) -> Iterator[tuple[Figure, Axes]]:
    """The caller's axes, or those of a new figure of this many inches."""
    if ax is not None and not isinstance(ax, Axes):
        raise Error(f"ax= takes one matplotlib Axes, not {type(ax).__name__}. Or leave it out.", caller())
    with house_style():
        ax = ax or new_figure(width, height).add_subplot()
        yield cast(Figure, ax.get_figure(root=True)), ax


def heading(ax: Axes, title: str, *notes: str) -> None:
    """A title, with lines of small print under it."""
    lines = [note for note in notes if note]
    ax.set_title(title, pad=6 + 10 * len(lines))
    if lines:
        place: dict[str, Any] = {"xycoords": "axes fraction", "textcoords": "offset points", "va": "bottom"}
        ax.annotate("\n".join(lines), (0, 1), (0, 4), color=MUTED, fontsize=7.5, gid="notes", **place)


def legend(ax: Axes, entries: Sequence[tuple[Artist, str]], columns: int = 0) -> None:
    """To the right of the axes, or in columns under them."""
    if entries:
        handles, labels = zip(*entries, strict=True)
        where: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (0, 0) if columns else (1.01, 1)}
        ax.legend(handles, labels, ncols=columns or 1, borderaxespad=0, handlelength=1.4, **where)


def tint(colour: Colour, strength: float) -> Colour:
    red, green, blue = (1 - strength * (1 - part) for part in to_rgb(colour))
    return red, green, blue


PASTELS = [tint(colour, strength) for strength in (0.52, 0.25) for colour in PALETTE]
"""Fills that text can be read on."""


def time_axis(axis: Axis) -> None:
    axis.set_major_formatter(FuncFormatter(lambda value, _: duration(value) if value > 0 else "0"))
    axis.set_minor_formatter(NullFormatter())
    if axis.get_scale() == "linear":
        axis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))


def duration(value: float) -> str:
    return with_mu(seconds(value))


def with_mu(text: str) -> str:
    """Spell "us" as "µs"."""
    return text.replace(" us", " µs")


def size_axis(axis: Axis) -> None:
    axis.set_major_locator(_RoundSizes() if axis.get_scale() == "linear" else LogLocator(2, numticks=8))
    axis.set_major_formatter(FuncFormatter(lambda value, _: size(value) if value > 0 else "0"))
    axis.set_minor_formatter(NullFormatter())


class _RoundSizes(Locator):
    def __call__(self) -> Sequence[float]:
        assert self.axis
        low, high = sorted(self.axis.get_view_interval())
        step = 2 ** math.ceil(math.log2(max((high - low) / 6, 1)))
        return [step * count for count in range(math.ceil(low / step), math.floor(high / step) + 1)]


def to_png(figure: Figure) -> bytes:
    """At twice the screen's resolution."""
    with house_style():
        figure.savefig(stream := io.BytesIO(), format="png", dpi=2 * _PIXELS_AN_INCH)
    return stream.getvalue()


def to_svg(figure: Figure) -> str:
    with house_style():
        figure.savefig(stream := io.StringIO(), format="svg", metadata={"Date": None, "Creator": None})
    text = stream.getvalue()
    return text[text.index("<svg") :]


def to_img(figure: Figure, alt: str = "") -> str:
    source = f"data:image/png;base64,{base64.b64encode(to_png(figure)).decode()}"
    return f'<img src="{source}" alt="{html.escape(alt)}" width="{_width(figure)}" style="max-width: 100%">'


def for_jupyter(figure: Figure) -> tuple[bytes, dict[str, Any]]:
    return to_png(figure), {"width": _width(figure)}


def _width(figure: Figure) -> int:
    return round(figure.get_figwidth() * _PIXELS_AN_INCH)
