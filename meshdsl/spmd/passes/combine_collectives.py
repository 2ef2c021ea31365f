"""Let small reductions, and small halos, of different tensors travel in the same messages."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from itertools import groupby

from meshdsl.collectives.algorithms.registry import ALGORITHMS
from meshdsl.collectives.spec import CommSpec
from meshdsl.spmd.communication_steps import CombinedExchangeStep, ExchangeStep
from meshdsl.spmd.ir import Allocation, SpmdProgram, SpmdRegion, SpmdStep, SpmdValue
from meshdsl.spmd.passes.collective_selection import CollectiveSelector

_SMALL_BYTES_A_RANK = 2**16
_MOST_TOGETHER = 32


def combined(spmd: SpmdProgram, algorithms: CollectiveSelector) -> SpmdProgram:
    def combine(region: SpmdRegion) -> list[SpmdStep]:
        stretches = groupby(region.steps, key=lambda step: step.is_barrier)
        return [
            step
            for is_barrier, steps in stretches
            for step in (steps if is_barrier else _reordered(list(steps), algorithms))
        ]

    return spmd.rewritten(combine)


def _reordered(steps: list[SpmdStep], algorithms: CollectiveSelector) -> list[SpmdStep]:
    before = _predecessors(steps)
    # Moves with equally many small ones on the way to them can't depend on each other.
    depths: dict[SpmdStep, int] = {}
    batches: dict[Hashable, list[ExchangeStep]] = defaultdict(list)
    for step in steps:
        depths[step] = max((depths[each] for each in before[step]), default=0)
        if isinstance(step, ExchangeStep) and _is_small(step, algorithms):
            depths[step] += 1
            batches[depths[step], step.kind, step.result.tensor.element, step.delivery.combiner].append(step)

    stand_ins: dict[SpmdStep, SpmdStep] = {}
    for batch in batches.values():
        for moves in (batch[at : at + _MOST_TOGETHER] for at in range(0, len(batch), _MOST_TOGETHER)):
            if together := _together(moves, algorithms):
                before[together] = [each for move in moves for each in before[move]]
                stand_ins |= dict.fromkeys(moves, together)
    return list(_in_order(steps, before, stand_ins)) if stand_ins else steps


def _predecessors(steps: list[SpmdStep]) -> dict[SpmdStep, list[SpmdStep]]:
    """The steps that make what a step reads, and those that still read what it overwrites."""
    before: dict[SpmdStep, list[SpmdStep]] = {}
    makers: dict[SpmdValue, SpmdStep] = {}
    readers: dict[Allocation, list[SpmdStep]] = defaultdict(list)
    for step in steps:
        before[step] = [makers[local] for local in step.reads if local in makers]
        for local in step.overwrites:
            before[step] += readers.pop(local.storage.root, [])
        for local in step.reads:
            readers[local.storage.root].append(step)
        makers |= dict.fromkeys(step.results, step)
    return before


def _is_small(move: ExchangeStep, algorithms: CollectiveSelector) -> bool:
    if (
        not (move.exchange and (move.is_halo or move.delivery.combiner))
        or move.exchange.algorithm not in ALGORITHMS
    ):
        return False
    ranks = len(move.source.storage.boxes)
    return (
        not algorithms.singles_out(move.result.tensor) and move.exchange.nbytes <= _SMALL_BYTES_A_RANK * ranks
    )


def _together(moves: list[ExchangeStep], algorithms: CollectiveSelector) -> CombinedExchangeStep | None:
    if len(moves) < 2:
        return None
    first = moves[0]
    pieces = tuple(piece for move in moves for piece in move.delivery.demand.pieces)
    demand = CommSpec(pieces, first.delivery.demand.itemsize, first.delivery.demand.reduces)
    exchange = algorithms.choose(first.result.tensor, demand, first.is_halo)
    apart = sum(move.exchange.seconds for move in moves if move.exchange)
    if not exchange or exchange.seconds >= apart:
        return None
    operands, results = tuple(move.source for move in moves), tuple(move.result for move in moves)
    cause = f"{first.cause}, with {len(moves) - 1} more"
    return CombinedExchangeStep(operands, results, tuple(moves), exchange=exchange, cause=cause)


def _in_order(
    steps: list[SpmdStep], before: dict[SpmdStep, list[SpmdStep]], stand_ins: dict[SpmdStep, SpmdStep]
) -> Iterator[SpmdStep]:
    """The steps in their old order, but for those that a merged exchange has to wait for."""
    places = {step: at for at, step in enumerate(steps)}
    done: set[SpmdStep] = set()
    pending = steps[::-1]
    while pending:
        step = stand_ins.get(pending[-1], pending[-1])
        if waiting := [each for each in before[step] if stand_ins.get(each, each) not in done]:
            pending += sorted(waiting, key=places.__getitem__, reverse=True)
            continue
        pending.pop()
        if step not in done:
            done.add(step)
            yield step
