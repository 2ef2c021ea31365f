"""A plan's explanation as JSON's values. Times are in seconds, and sizes in bytes."""

import math
from dataclasses import asdict, is_dataclass
from typing import Any

import numpy as np

from meshdsl.report.facts import Facts
from meshdsl.report.links import LinkLoads
from meshdsl.spmd.analysis.time import Communication

FORMAT = "meshdsl report"
VERSION = 1
"""It rises when a key goes or changes its meaning, and not when one is added."""


def document(facts: Facts, links: LinkLoads) -> dict[str, Any]:
    content = {
        "format": FORMAT,
        "version": VERSION,
        "program": facts.name,
        "mesh": {"axes": dict(facts.grid.axes), "ranks": facts.grid.ranks, "hosts": links.network.nodes},
        "cost": facts.cost,
        "optimal": not facts.gap,
        "gap": facts.gap,
        "tensors": facts.tensors,
        "kernels": facts.kernels,
        "whole_loops": facts.whole_loops,
        "deep_halos": facts.deep_halos,
        "communication": list(map(_exchange, facts.exchanges)),
        "links": [_link(links, channel) for channel in links.busiest()],
    }
    return {key: _plain(value) for key, value in content.items()}


def _exchange(step: Communication) -> dict[str, object]:
    names = "tensor kind cause count estimated overlapped algorithm seconds lower_bound bottleneck"
    return {
        **{name: getattr(step, name) for name in names.split()},
        "nbytes": step.nbytes if step.rounds else None,
        "rounds": len(step.rounds) or None,
        "alternatives": [
            {"algorithm": each.algorithm, "seconds": each.seconds} for each in step.alternatives
        ],
    }


def _link(links: LinkLoads, channel: int) -> dict[str, object]:
    (source, target), nbytes, bandwidth = links.ends(channel), links.nbytes[channel], links.bandwidth[channel]
    return {"source": source, "target": target, "nbytes": round(nbytes), "seconds": nbytes / bandwidth}


def _plain(value: object) -> object:
    """JSON has no infinity and no NaN, so those become null."""
    match value:
        case np.ndarray() | np.generic():
            return _plain(value.tolist())
        case float():
            return value if math.isfinite(value) else None
        case list() | tuple():
            return list(map(_plain, value))
        case dict():
            return {key: _plain(each) for key, each in value.items()}
    return _plain(asdict(value)) if is_dataclass(value) and not isinstance(value, type) else value
