"""Objects that can be plotted. `report.figures` draws them, and is imported only on demand."""

from types import ModuleType
from typing import TYPE_CHECKING, Any

from meshdsl.errors import Error
from meshdsl.support.imports import require

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def figures(module: str) -> ModuleType:
    require("matplotlib", "notebook")
    return require(f"meshdsl.report.figures.{module}", "notebook")


def can_draw() -> bool:
    try:
        require("matplotlib", "notebook")
    except Error:
        return False
    return True


class Plottable:
    """An object that displays itself in Jupyter: as a figure, or as text without the `notebook` extra."""

    def _picture(self) -> tuple[Any, ...]:
        """The name of the module that draws it, and that module's arguments."""
        raise NotImplementedError

    def plot(self, *, ax: "Axes | None" = None) -> "Figure":
        """Draw this object with matplotlib, which the `notebook` extra installs.

        Args:
            ax: The axes to draw in, by default those of a new figure.

        Example:
            >>> mesh.plot().savefig("mesh.png")
        """
        module, *subject = self._picture()
        figure: Figure = figures(module).draw(*subject, ax=ax)
        return figure

    def _repr_png_(self) -> tuple[bytes, dict[str, Any]] | None:
        return figures("style").for_jupyter(self.plot()) if can_draw() else None
