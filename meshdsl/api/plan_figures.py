"""A plan's figures and its HTML report. `Plan` inherits these members."""

from os import PathLike
from typing import TYPE_CHECKING, cast

from meshdsl.api.plan_analysis import PlanAnalysis
from meshdsl.errors import Error, caller
from meshdsl.report.figures.highlighting import folded, plain
from meshdsl.report.profile import Profile
from meshdsl.schedule.handles import TensorKey
from meshdsl.support import outputs
from meshdsl.support.display import can_draw, figures

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class PlanFigures(PlanAnalysis):
    """The plots need the `notebook` extra. Each gives a matplotlib figure: a new one, or that of `ax`."""

    def plot(self) -> "Figure":
        """Draw the timeline, the memory and the links' loads.

        Example:
            >>> figure = plan.plot()
        """
        return cast("Figure", figures("plans").overview(self.timeline, self.memory, self.links))

    def plot_timeline(self, *, ax: "Axes | None" = None) -> "Figure":
        """Draw when each rank computes, communicates and waits.

        Args:
            ax: The matplotlib axes to draw in.

        Example:
            >>> figure = plan.plot_timeline()
        """
        return self.timeline.plot(ax=ax)

    def plot_memory(self, *, ax: "Axes | None" = None) -> "Figure":
        """Draw what the fullest rank holds, on the timeline's clock.

        Args:
            ax: The matplotlib axes to draw in.

        Example:
            >>> figure = plan.plot_memory()
        """
        return cast("Figure", figures("memory").draw(self.memory, self.timeline, ax))

    def plot_links(self, *, ax: "Axes | None" = None) -> "Figure":
        """Draw each link's load in one call, with the bottleneck marked.

        Args:
            ax: The matplotlib axes to draw in.

        Example:
            >>> figure = md.plan(program, mesh, mesh.shard("w", "data", None)).plot_links()
        """
        return self.links.plot(ax=ax)

    def plot_tiles(self, *tensors: TensorKey, ax: "Axes | None" = None) -> "Figure":
        """Draw each rank's shard and halo.

        Args:
            *tensors: Names or handles. By default, the largest arguments and results.
            ax: The matplotlib axes to draw one tensor in.

        Example:
            >>> figure = plan.plot_tiles("x")
        """
        spmd, found = self._data.spmd, [self._find(each) for each in tensors]
        if ax is None:
            return cast("Figure", figures("plans").tiles(spmd, found))
        if len(found) != 1:
            raise Error('one Axes has room for one tensor. Write plan.plot_tiles("x", ax=ax).', caller())
        return cast("Figure", figures("tiles").draw(figures("plans").tiled(spmd, found[0]), ax))

    def to_html(self, profile: Profile | None = None) -> str:
        """A report that needs no other file. It has figures if the `notebook` extra is installed.

        Args:
            profile: Measurements from `plan.profile`, to show beside the predictions.

        Example:
            >>> page = plan.to_html()
        """
        from meshdsl.report.html_report import ReportData, page

        if profile is not None and not isinstance(profile, Profile):
            raise Error(
                f"{type(profile).__name__} is no profile. Get one from plan.profile(*args).", caller()
            )
        script, drawn = str(self.directives), self._svg_figures(profile) if can_draw() else {}
        return page(ReportData(self._facts, self.timeline, self.memory, self.links, script, profile, drawn))

    def write_html(self, path: str | PathLike[str], profile: Profile | None = None) -> None:
        """Write the report of `to_html`.

        Args:
            path: The file to write.
            profile: As for `to_html`.

        Example:
            >>> plan.write_html("layer.html")
        """
        outputs.write_text(path, outputs.HTML, [self.to_html(profile)])

    def _svg_figures(self, profile: Profile | None) -> dict[str, str]:
        drawn = {"Time": self.plot_timeline(), "Memory": self.plot_memory()}
        if self.program.args or self.program.results:
            drawn["Tiles"] = self.plot_tiles()
        if self.links.nbytes.any():
            drawn["Links"] = self.plot_links()
        if profile:
            drawn["Measured"] = profile.timeline.plot()
        return {heading: figures("style").to_svg(figure) for heading, figure in drawn.items()}

    def _repr_html_(self) -> str:
        explanation = plain(self.explain())
        if not can_draw():
            return explanation
        to_img = figures("style").to_img
        return (
            f"<div>{to_img(self.plot(), repr(self))}"
            f"{folded('Tiles', to_img(self.plot_tiles(), 'The tiles of each rank'))}"
            f"{folded('Explanation', explanation)}</div>"
        )
