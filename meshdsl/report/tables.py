"""Tables that stay readable when they are too long or too wide."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from meshdsl.support.terminal import length, printable, wrapped

_WIDEST_NAME = 48
_WIDEST_COLUMN = 100
_GAP = "  "


@dataclass(frozen=True)
class TextTable:
    """Rows of text, whose first cells are their names."""

    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    weights: Sequence[float] = ()
    """How much each row matters, such as its time. `shortened` needs them."""
    measure: str = "time"
    """What the weights are."""
    foldable: Sequence[str] = ()
    """The columns to move under each row first, if the table is too wide."""
    note: str = ""

    def shortened(self, most: int | None) -> "TextTable":
        """Keep the `most` rows of highest weight, in their order."""
        if most is None or len(self.rows) <= most:
            return self
        kept = sorted(sorted(range(len(self.rows)), key=lambda at: -self.weights[at])[:most])
        rows, weights = [self.rows[at] for at in kept], [self.weights[at] for at in kept]
        note = f"and {len(self.rows) - most} more"
        if total := sum(self.weights):
            note += f", with {1 - sum(weights) / total:.0%} of the {self.measure}"
        return replace(self, rows=rows, weights=weights, note=note)

    @property
    def columns(self) -> list[list[str]]:
        """The columns that aren't empty, each with its heading first."""
        columns = zip(self.headings, *self.rows, strict=True)
        return [list(map(printable, column)) for column in columns if any(column[1:])]

    def text(self, width: float = math.inf) -> str:
        if not (columns := self.columns):
            return ""
        return "\n".join(
            [*_lines(columns, self.foldable, width), *(wrapped(f"… {self.note}", width, 2) * bool(self.note))]
        )


def _lines(columns: list[list[str]], foldable: Sequence[str], width: float) -> Iterator[str]:
    """Nothing is cut off. A long name gets a line of its own, and wide columns go under each row."""
    widths = {at: max(map(length, column)) for at, column in enumerate(columns)}
    if widths[0] > _WIDEST_NAME or not _fit(widths, width):
        heading, *names = map(length, columns[0])
        widths[0] = max([heading, *(each for each in names if each <= min(_WIDEST_NAME, width / 3))])
    by_width = sorted(list(widths)[1:], key=lambda at: -widths[at])
    overlong = [at for at in by_width if widths[at] > min(_WIDEST_COLUMN, width - widths[0] - 2 * len(_GAP))]
    named = [at for heading in foldable for at in by_width if columns[at][0] == heading]
    for at in dict.fromkeys([*overlong, *named, *by_width]):
        if not _fit(widths, width):
            del widths[at]
    below = [at for at in range(len(columns)) if at not in widths]
    for number, row in enumerate(map(list, zip(*columns, strict=True))):
        if length(row[0]) > widths[0]:
            yield from wrapped(row[0], width, 2, hanging=0)
            row[0] = ""
        if line := (_GAP + _GAP.join(_padded(row[at], each) for at, each in widths.items())).rstrip():
            yield line
        for at in below if number else ():
            if row[at]:
                yield from wrapped(f"{columns[at][0]}: {row[at]}", width, 6)


def _padded(text: str, width: int) -> str:
    return text + " " * (width - length(text))


def _fit(widths: dict[int, int], width: float) -> bool:
    return max(widths.values()) <= _WIDEST_COLUMN and sum(widths.values()) + len(_GAP) * len(widths) <= width
