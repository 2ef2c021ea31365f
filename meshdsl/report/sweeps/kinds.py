"""The tables of particular sweeps, each with its own answer and its own picture."""

from itertools import groupby
from typing import TYPE_CHECKING

from meshdsl.errors import Error, caller
from meshdsl.report.sweeps.columns import Column
from meshdsl.report.sweeps.table import Table
from meshdsl.support.display import figures

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_TIE = 1 + 1e-9


class MessageSweep(Table):
    """A row for each size and algorithm."""

    title = ""

    @property
    def crossovers(self) -> Table:
        """Each run of sizes with the algorithm that wins it. In a tie, the one that was winning stays."""
        winners: dict[int, str] = {}
        winner, timed = "", [row for row in self.rows if row["seconds"] is not None]
        for nbytes, group in groupby(sorted(timed, key=lambda row: row["nbytes"]), lambda row: row["nbytes"]):
            times = {row["algorithm"]: row["seconds"] for row in group}
            tied = [name for name, seconds in times.items() if seconds <= _TIE * min(times.values())]
            winners[nbytes] = winner = winner if winner in tied else tied[0]
        runs = [(name, list(sizes)) for name, sizes in groupby(winners, winners.get)]
        show = self.columns["nbytes"].show
        return Table(
            [{"smallest": sizes[0], "largest": sizes[-1], "algorithm": name} for name, sizes in runs],
            {"smallest": Column("from", show), "largest": Column("to", show)},
        )

    def plot(
        self, x: str | None = None, y: str = "seconds", *, by: str | None = None, ax: "Axes | None" = None
    ) -> "Figure":
        """Each algorithm against the size, with the winners marked. `y="over_best"` spreads them out."""
        if x or by or y not in ("seconds", "over_best"):
            return super().plot(x, y, by=by, ax=ax)
        figure: Figure = figures("sweeps").crossovers(self, y, ax)
        return figure


class Scaling(Table):
    """A row for each number of ranks."""

    is_weak = False

    def limit(self, efficiency: float = 0.5) -> int:
        """The most ranks before the efficiency first falls below this."""
        if not isinstance(efficiency, float | int) or not 0 < efficiency <= 1:
            raise Error(f"{efficiency!r} is no efficiency. Give a fraction, such as 0.5.", caller())
        most = 0
        for row in self.rows:
            if row["efficiency"] is not None:
                if row["efficiency"] * _TIE < efficiency:
                    break
                most = row["ranks"]
        return most

    def plot(
        self, x: str | None = None, y: str = "seconds", *, by: str | None = None, ax: "Axes | None" = None
    ) -> "Figure":
        """Time against ranks, beside the ideal, and how much of it is computing and communicating."""
        if x or by or y != "seconds":
            return super().plot(x, y, by=by, ax=ax)
        figure: Figure = figures("sweeps").scaling(self, ax)
        return figure
