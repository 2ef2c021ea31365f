"""Measured timelines, and Chrome traces of both kinds."""

import json
from collections import Counter, defaultdict

import numpy as np
import pytest

from tests.harness import TIME_LIMIT, arguments
from tests.plans.test_overlap import slow_links
from tests.reports.plans import MAKERS, assert_consistent, example, stencil


def threads(path):
    """Each thread's slices, which must follow one another, by the names of its process and itself."""
    names, slices = {}, defaultdict(list)
    for event in json.loads(path.read_text())["traceEvents"]:
        assert event["pid"] > 0 and event["tid"] > 0
        if event["ph"] == "X":
            slices[names["process_name", event["pid"]], names["thread_name", event["tid"]]].append(event)
        else:
            assert event["ph"] == "M"
            names[event["name"], event["tid"]] = event["args"].get("name")
    for events in slices.values():
        edges = [(round(1e3 * each["ts"]), round(1e3 * each["dur"])) for each in events]
        ends = [edge for start, duration in edges for edge in (start, start + duration)]
        assert ends == sorted(ends) and ends[0] >= 0
    return slices


def end(events):
    return (events[-1]["ts"] + events[-1]["dur"]) / 1e6


@pytest.mark.parametrize("name", MAKERS)
def test_each_rank_has_a_thread_that_ends_with_the_call(name, tmp_path):
    plan = example(name)
    plan.timeline.write_trace(tmp_path / "trace.json")
    found = threads(tmp_path / "trace.json")
    for rank, host in enumerate(plan.timeline.hosts):
        ended = end(found[host, f"rank {rank}"]) if plan.cost.seconds else len(found)
        assert ended == pytest.approx(plan.cost.seconds, abs=1e-9)


def test_overlapped_exchanges_have_their_own_thread(tmp_path):
    example("overlap").timeline.write_trace(tmp_path / "trace.json")
    events = threads(tmp_path / "trace.json")["n2", "rank 1, background"]
    assert [each["name"] for each in events] == ["halo of A", "halo of B"] * 3


def test_a_large_trace_keeps_some_ranks(monkeypatch, tmp_path):
    monkeypatch.setattr("meshdsl.report.timeline._MOST_EVENTS", 40)
    example("perceptron").timeline.write_trace(path := tmp_path / "trace.json")
    assert 1 < len(threads(path)) == json.loads(path.read_text())["otherData"]["ranks_shown"] < 8


@pytest.mark.slow
def test_a_measured_loop_is_stamped_up_to_a_limit(tmp_path):
    plan = stencil(slow_links(2), 1200, shape=(12, 8))
    profile = plan.profile(*arguments(plan.program), repeats=2, timeout=TIME_LIMIT)
    timeline = profile.timeline
    assert_consistent(timeline)
    assert timeline.measured and all((each >= 0).all() for each in timeline.totals.values())
    assert [step.measured_runs for step in profile.steps] == [1200, 1200]
    exchanges = timeline.activities == "communication"
    names = [span.name for span in timeline.spans if span.activity == "communication"]
    assert names == ["halo of A", "halo of B"] * 1000
    assert timeline.spans[-2].name == "400 more exchanges, with kernels"
    # On one clock, no rank leaves a barrier before the last has come to it.
    arrivals = timeline.starts[np.flatnonzero(exchanges) - 1]
    assert (arrivals.max(axis=1) <= timeline.starts[exchanges].min(axis=1) + 5e-6).all()
    timeline.write_trace(tmp_path / "trace.json")
    for events in threads(tmp_path / "trace.json").values():
        assert Counter(each["cat"] for each in events)["communication"] == 2000
        assert end(events) == pytest.approx(timeline.seconds, abs=1e-9)


def test_a_call_without_exchanges_is_one_span_of_compute():
    plan = example("branch")
    timeline = plan.profile(np.ones(6400, np.float32), True, repeats=1, timeout=TIME_LIMIT).timeline
    assert_consistent(timeline)
    assert list(timeline.activities) == ["waiting", "compute", "waiting"]
