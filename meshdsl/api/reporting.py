"""A plan as an HTML page."""

from __future__ import annotations

from typing import TYPE_CHECKING

from meshdsl.errors import Error, caller
from meshdsl.report.facts import Facts
from meshdsl.report.page import Subject, page
from meshdsl.report.profile import Profile
from meshdsl.support.display import can_draw, figures

if TYPE_CHECKING:
    from meshdsl.api.planning import Plan


def html_report(plan: Plan, facts: Facts, profile: Profile | None) -> str:
    if profile is not None and not isinstance(profile, Profile):
        raise Error(f"{type(profile).__name__} is no profile. Get one from plan.profile(*args).", caller())
    script = str(plan.directives)
    return page(
        Subject(facts, plan.timeline, plan.memory, plan.links, script, profile, _pictures(plan, profile))
    )


def _pictures(plan: Plan, profile: Profile | None) -> dict[str, str]:
    if not can_draw():
        return {}
    drawn = {"Time": plan.plot_timeline(), "Memory": plan.plot_memory()}
    if plan.program.args or plan.program.results:
        drawn["Tiles"] = plan.plot_tiles()
    if plan.links.nbytes.any():
        drawn["Links"] = plan.plot_links()
    if profile:
        drawn["Measured"] = profile.timeline.plot()
    return {heading: figures("style").to_svg(figure) for heading, figure in drawn.items()}
