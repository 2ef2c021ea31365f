"""A tidy table: one row for each point, and one column for each parameter and figure."""

import copy
import html
import textwrap
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

from meshdsl.errors import Error, caller, suggest
from meshdsl.report.sweeps.columns import Column, Row, column_for
from meshdsl.report.tables import TextTable
from meshdsl.report.text import counted
from meshdsl.support.display import figures
from meshdsl.support.terminal import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_ROWS_SHOWN = 100
_LONGEST_REASON_SHOWN = 110


class Table(Sequence[Any]):
    """Rows of plain values, which `pandas.DataFrame(table)` takes. A refused point has a `reason`."""

    def __init__(
        self,
        rows: Sequence[Row],
        parameters: Mapping[str, Column],
        results: Sequence[Any] | None = None,
    ) -> None:
        names = dict.fromkeys([*parameters, *(name for row in rows for name in row)])
        in_order = sorted(names, key=lambda name: name == "reason")
        self.columns = {name: parameters.get(name) or column_for(name) for name in in_order}
        self.parameters = tuple(parameters)
        """The columns that tell the rows apart."""
        self.rows: list[Row] = [{name: row.get(name) for name in self.columns} for row in rows]
        self.results = list(results or [None] * len(rows))
        """The plan or the exchange that each row describes, or None."""

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int | str | slice) -> Any:
        """A row, a column by its name, or a shorter table."""
        if isinstance(index, slice):
            return self._of(range(len(self))[index])
        return self.column(index) if isinstance(index, str) else self.rows[index]

    def column(self, name: str) -> list[Any]:
        if name not in self.columns:
            raise Error(f'there is no column "{name}". {suggest(str(name), self.columns)}', caller())
        return [row[name] for row in self.rows]

    def show(self, name: str, value: Any) -> str:
        """A value of a column, as it is printed."""
        return "" if value is None else printable(self.columns[name].show(value))

    def where(self, **wanted: Any) -> Self:
        """The rows that have these values, each given as a number or as it is printed."""
        matches = [
            [value in (each, self.show(name, each)) for each in self.column(name)]
            for name, value in wanted.items()
        ]
        return self._of([at for at in range(len(self)) if all(each[at] for each in matches)])

    @property
    def fastest(self) -> Any:
        timed = [(seconds, at) for at, seconds in enumerate(self.column("seconds")) if seconds is not None]
        if not timed:
            raise Error("no row of this table has a time. Print it to see why.", caller())
        return self[min(timed)[1]]

    def plot(
        self, x: str | None = None, y: str = "seconds", *, by: str | None = None, ax: "Axes | None" = None
    ) -> "Figure":
        """One column against another, by default the first, with a line for each value of the rest."""
        figure: Figure = figures("sweeps").lines(self, x, y, by, ax)
        return figure

    def plot_memory(self, *, ax: "Axes | None" = None) -> "Figure":
        """Time against the memory of the fullest rank, with the points that no other beats in both."""
        figure: Figure = figures("sweeps").time_against_memory(self, ax)
        return figure

    def _of(self, chosen: Sequence[int]) -> Self:
        part = copy.copy(self)
        part.rows, part.results = [self.rows[at] for at in chosen], [self.results[at] for at in chosen]
        return part

    def _cells(self) -> tuple[list[str], list[list[str]]]:
        """The columns that say something, and their rows as text."""
        names = [name for name in self.columns if any(row[name] is not None for row in self.rows)]
        half, rows = _MOST_ROWS_SHOWN // 2, self.rows
        shown = rows if len(rows) <= _MOST_ROWS_SHOWN else [*rows[:half], None, *rows[-half:]]
        return names, [[self.show(name, row[name]) if row else "…" for name in names] for row in shown]

    def _notes(self) -> list[str]:
        return [counted(len(self), "row")] if not 0 < len(self) <= _MOST_ROWS_SHOWN else []

    def __repr__(self) -> str:
        names, rows = self._cells()
        for row in rows if "reason" in names else ():
            row[-1] = textwrap.shorten(row[-1], _LONGEST_REASON_SHOWN, placeholder=" …")
        lines = TextTable([self.columns[name].heading for name in names], rows).text().splitlines()
        return "\n".join([*lines, *(f"  {note}" for note in self._notes())])

    def _repr_html_(self) -> str:
        names, rows = self._cells()
        sides = ["left" if any(isinstance(x, str) for x in self.column(name)) else "right" for name in names]

        def line(tag: str, cells: Sequence[str]) -> str:
            styles = [
                f"text-align: {side}" + "; white-space: nowrap" * (name != "reason")
                for name, side in zip(names, sides, strict=True)
            ]
            pairs = zip(styles, map(html.escape, cells), strict=True)
            return (
                "<tr>" + "".join(f'<{tag} style="{style}">{cell}</{tag}>' for style, cell in pairs) + "</tr>"
            )

        head = line("th", [self.columns[name].heading for name in names])
        body = "\n".join(line("td", row) for row in rows)
        notes = "".join(f"<p>{html.escape(note)}</p>" for note in self._notes())
        ignored = "tex2jax_ignore mathjax_ignore"  # Dollar signs in users' names are not formulas.
        return (
            f'<div class="{ignored}"><table><thead>{head}</thead><tbody>{body}</tbody></table>{notes}</div>'
        )
