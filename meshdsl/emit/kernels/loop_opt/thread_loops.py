"""Choose the loops of a nest that a rank's threads run in parallel."""

from collections.abc import Iterator

from meshdsl.emit.kernels.loop_opt.contractions import ContractionBox
from meshdsl.emit.kernels.loop_opt.unroll_and_jam import UnrolledFor
from meshdsl.graph.analysis.dependence_queries import LoopDependences
from meshdsl.graph.analysis.dependences import Dependences
from meshdsl.graph.statements import Body, For, Statement, accesses, bodies, declared

MIN_ACCESSES = 2**16
"""With fewer in one run of a loop, handing out its iterations takes as long as it saves."""


def threaded_loops(body: Body) -> set[For]:
    """The outermost loops with enough work, whose iterations are independent and share no scratch."""
    every = accesses(body)
    if len(set(every)) < len(every):  # `Dependences` can't tell apart two uses of one statement.
        return set()
    dependences, scratch = Dependences(body), declared(body)

    def work(part: Body) -> float:
        return sum(
            len(accesses([each])) if not bodies(each) else trips(each) * sum(map(work, bodies(each)))
            for each in part
        )

    def trips(statement: Statement) -> float:
        if isinstance(statement, For) and accesses([statement]):
            return max(LoopDependences(statement, dependences).max_trips, 1)
        return 1

    def is_parallel(loop: For) -> bool:
        outer_scratch = scratch - declared([loop])
        if any(each.buffer in outer_scratch for each in accesses([loop])):
            return False
        return trips(loop) > 1 and not LoopDependences(loop, dependences).shared_buffers()

    def search(part: Body) -> Iterator[For]:
        for each in part:
            if isinstance(each, ContractionBox | UnrolledFor) or work((each,)) < MIN_ACCESSES:
                continue
            if isinstance(each, For) and is_parallel(each):
                yield each
            else:
                for inner in bodies(each):
                    yield from search(inner)

    return set(search(body))
