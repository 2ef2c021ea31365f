"""The tables of `md.sweep_messages` and `md.sweep_ranks`."""

from itertools import groupby

from meshdsl.errors import Error, caller
from meshdsl.report.sweeps.columns import Column
from meshdsl.report.sweeps.table import Table

_TIE = 1 + 1e-9


class MessageSweep(Table):
    """A row for each size and algorithm."""

    title = ""

    @property
    def crossovers(self) -> Table:
        """Each range of sizes with its fastest algorithm. A tie goes to the previous winner."""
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

    def _default_figure(self, y: str) -> str | None:
        return "crossovers" if y in ("seconds", "over_best") else None


class Scaling(Table):
    """A row for each number of ranks."""

    is_weak = False

    def limit(self, efficiency: float = 0.5) -> int:
        """The most ranks before the parallel efficiency first falls below a threshold.

        Args:
            efficiency: The threshold, as a fraction.

        Example:
            >>> md.sweep_ranks(program, topology, progress=False).limit(0.1)
            2
        """
        if not isinstance(efficiency, float | int) or not 0 < efficiency <= 1:
            raise Error(f"{efficiency!r} is no efficiency. Give a fraction, such as 0.5.", caller())
        most = 0
        for row in self.rows:
            if row["efficiency"] is not None:
                if row["efficiency"] * _TIE < efficiency:
                    break
                most = row["ranks"]
        return most

    def _default_figure(self, y: str) -> str | None:
        return "scaling" if y == "seconds" else None
