"""The pictures of a plan."""

from typing import TYPE_CHECKING, cast

from meshdsl.errors import Error, caller
from meshdsl.report.figures.highlighting import folded, plain
from meshdsl.schedule.handles import TensorKey
from meshdsl.support.display import can_draw, figures

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from meshdsl.api.planning import Plan


class PlanPictures:
    """Each needs the `notebook` extra, and gives a matplotlib figure: a new one, or the one that has `ax`."""

    @property
    def _plan(self) -> "Plan":
        return cast("Plan", self)

    def plot(self) -> "Figure":
        """The timeline, the memory and the links' loads."""
        plan = self._plan
        return cast("Figure", figures("plans").overview(plan.timeline, plan.memory, plan.links))

    def plot_timeline(self, *, ax: "Axes | None" = None) -> "Figure":
        """When each rank computes, communicates and waits."""
        return self._plan.timeline.plot(ax=ax)

    def plot_memory(self, *, ax: "Axes | None" = None) -> "Figure":
        """What the fullest rank holds, on the timeline's clock."""
        return cast("Figure", figures("memory").draw(self._plan.memory, self._plan.timeline, ax))

    def plot_links(self, *, ax: "Axes | None" = None) -> "Figure":
        """Each link's load in one call, with the bottleneck marked."""
        return self._plan.links.plot(ax=ax)

    def plot_tiles(self, *tensors: TensorKey, ax: "Axes | None" = None) -> "Figure":
        """The tiles and halos of these tensors, or else of the largest arguments and results."""
        schedule, found = self._plan._schedule, [self._plan._find(each) for each in tensors]
        if ax is None:
            return cast("Figure", figures("plans").tiles(schedule, found))
        if len(found) != 1:
            raise Error('one Axes has room for one tensor. Write plan.plot_tiles("x", ax=ax).', caller())
        return cast("Figure", figures("tiles").draw(figures("plans").tiled(schedule, found[0]), ax))

    def _repr_html_(self) -> str:
        explanation = plain(self._plan.explain())
        if not can_draw():
            return explanation
        to_img = figures("style").to_img
        return (
            f"<div>{to_img(self.plot(), repr(self))}"
            f"{folded('Tiles', to_img(self.plot_tiles(), 'The tiles of each rank'))}"
            f"{folded('Explanation', explanation)}</div>"
        )
