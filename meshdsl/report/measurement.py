"""The timeline of a profiled call. Lowering fuses kernels, so one span covers all between two exchanges."""

from collections.abc import Iterator, Sequence

import numpy as np

from meshdsl.report.forecast import exchange_span, name_of
from meshdsl.report.text import counted
from meshdsl.report.timeline import Span, Timeline
from meshdsl.runtime.profiling import Recording
from meshdsl.spmd.analysis.time import Communication
from meshdsl.support.element_types import Floats


def measured_timeline(name: str, exchanges: Sequence[Communication], recording: Recording) -> Timeline:
    spans, ends = zip(*_spans_with_ends(exchanges, recording), strict=True)
    edges = np.array([np.zeros(len(recording.hosts)), *ends])
    seconds = float(recording.ended.max())
    computing = recording.ended - recording.began - recording.waiting - recording.exchanging
    return Timeline(
        name,
        measured=True,
        seconds=seconds,
        hosts=recording.hosts,
        spans=spans,
        starts=edges[:-1],
        stops=edges[1:],
        totals={
            "compute": computing,
            "communication": recording.exchanging,
            "waiting": seconds - computing - recording.exchanging,
            "overlapped": np.zeros_like(computing),
        },
    )


def _spans_with_ends(
    exchanges: Sequence[Communication], recording: Recording
) -> Iterator[tuple[Span, Floats]]:
    yield Span("waiting", "before the call", {}), recording.began
    done = 0
    stamped = zip(recording.exchanges.tolist(), recording.orders.tolist(), recording.times, strict=True)
    for number, order, (arrival, start, end) in stamped:
        yield _between(order - done), arrival
        yield Span("waiting", f"before {name_of(exchanges[number])}", {}), start
        yield exchange_span("communication", number, exchanges[number]), end
        done = order + 1
    yield _between(recording.runs - done), recording.ended
    yield Span("waiting", "after the call", {}), np.full_like(recording.ended, recording.ended.max())


def _between(skipped: int) -> Span:
    if skipped:
        return Span("summary", f"{counted(skipped, 'more exchange')}, with kernels", {"exchanges": skipped})
    return Span("compute", "compute", {})
