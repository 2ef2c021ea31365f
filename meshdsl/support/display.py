"""Objects that have a picture. `report.figures` draws it, and is loaded by name when one is asked for."""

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
    """It displays itself in Jupyter: as its picture, or as text without the `notebook` extra."""

    def _picture(self) -> tuple[Any, ...]:
        """The name of the module that draws it, and that module's arguments."""
        raise NotImplementedError

    def plot(self, *, ax: "Axes | None" = None) -> "Figure":
        """Its picture, in a new matplotlib figure or in `ax`. This needs the `notebook` extra."""
        module, *subject = self._picture()
        figure: Figure = figures(module).draw(*subject, ax=ax)
        return figure

    def _repr_png_(self) -> tuple[bytes, dict[str, Any]] | None:
        return figures("style").for_jupyter(self.plot()) if can_draw() else None
