"""A tidy table: one row for each point, and one column for each parameter and figure."""

import copy
import html
import textwrap
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

from meshdsl.errors import Error, caller, suggest
from meshdsl.report.sweeps.columns import FIGURES, Column, Row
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
    """The result of a sweep: rows of plain values, which `pandas.DataFrame(table)` takes.

    An index gives a row, a name a column, and a slice a shorter table. A refused point has a `reason`.

    Args:
        rows: A dict for each point.
        parameters: The columns that identify a point.
        results: The plan or the collective of each row.

    Example:
        >>> table = md.sweep(lambda n: {"seconds": 1 / n}, n=[1, 2], progress=False)
        >>> table["seconds"], table.fastest["n"]
        ([1.0, 0.5], 2)
    """

    def __init__(
        self,
        rows: Sequence[Row],
        parameters: Mapping[str, Column],
        results: Sequence[Any] | None = None,
    ) -> None:
        names = dict.fromkeys([*parameters, *(name for row in rows for name in row)])
        in_order = sorted(names, key=lambda name: name == "reason")
        known = {**FIGURES, **parameters}
        self.columns = {name: known.get(name, Column(name)) for name in in_order}
        self.parameters = tuple(parameters)
        self.rows: list[Row] = [{name: row.get(name) for name in self.columns} for row in rows]
        self.results = list(results or [None] * len(rows))

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int | str | slice) -> Any:
        if isinstance(index, slice):
            return self._select(range(len(self))[index])
        return self.column(index) if isinstance(index, str) else self.rows[index]

    def column(self, name: str) -> list[Any]:
        """The values of a column, as `table[name]` gives them."""
        if name not in self.columns:
            raise Error(f'there is no column "{name}". {suggest(str(name), self.columns)}', caller())
        return [row[name] for row in self.rows]

    def show(self, name: str, value: Any) -> str:
        """A value of a column, as it is printed."""
        return "" if value is None else printable(self.columns[name].show(value))

    def where(self, **wanted: Any) -> Self:
        """Select rows by their values.

        Args:
            **wanted: A value for each column, as a number or as it is printed.

        Example:
            >>> md.compare([plan, plan]).where(ranks=2)["ranks"]
            [2, 2]
        """
        matches = [
            [value in (each, self.show(name, each)) for each in self.column(name)]
            for name, value in wanted.items()
        ]
        return self._select([at for at in range(len(self)) if all(each[at] for each in matches)])

    @property
    def fastest(self) -> Any:
        """The item with the least time."""
        timed = [(seconds, at) for at, seconds in enumerate(self.column("seconds")) if seconds is not None]
        if not timed:
            raise Error("no row of this table has a time. Print it to see why.", caller())
        return self[min(timed)[1]]

    def plot(
        self, x: str | None = None, y: str = "seconds", *, by: str | None = None, ax: "Axes | None" = None
    ) -> "Figure":
        """Plot one column against another. Without `x` and `by`, each kind of sweep has its own figure.

        Args:
            x: The horizontal column, by default the first parameter that varies.
            y: The vertical column.
            by: Draw a line for each value of this column, by default of the other parameters.
            ax: The matplotlib axes to draw in, by default those of a new figure.

        Example:
            >>> figure = md.compare([plan]).plot("ranks", "memory")
        """
        module, own = figures("sweeps"), None if x or by else self._default_figure(y)
        figure: Figure = getattr(module, own)(self, y, ax) if own else module.lines(self, x, y, by, ax)
        return figure

    def _default_figure(self, y: str) -> str | None:
        """The function of `figures.sweeps` that draws this kind of table, if it has one for `y`."""
        return None

    def plot_memory(self, *, ax: "Axes | None" = None) -> "Figure":
        """Plot time against peak memory per rank, with the Pareto front.

        Args:
            ax: The matplotlib axes to draw in, by default those of a new figure.

        Example:
            >>> figure = md.compare([plan]).plot_memory()
        """
        figure: Figure = figures("sweeps").time_against_memory(self, ax)
        return figure

    def _select(self, chosen: Sequence[int]) -> Self:
        part = copy.copy(self)
        part.rows, part.results = [self.rows[at] for at in chosen], [self.results[at] for at in chosen]
        return part

    def _cells(self) -> tuple[list[str], list[list[str]]]:
        """The names of the columns that aren't empty, and the rows as text."""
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
