"""The cheapest way to meet a demand."""

import math
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

from meshdsl.collectives.algorithms.registry import ALGORITHMS
from meshdsl.collectives.candidates import candidates
from meshdsl.collectives.kinds import recognise
from meshdsl.collectives.lower_bound import lower_bound
from meshdsl.collectives.rooted_segments import Task, restate
from meshdsl.collectives.round_sequence import CollectiveRounds
from meshdsl.collectives.simulation.pricing import busiest_channel, price
from meshdsl.collectives.spec import CommSpec
from meshdsl.errors import Error, caller, suggest
from meshdsl.support.display import Plottable
from meshdsl.topology.network import Network

_TIE = 1e-9


@dataclass(frozen=True, eq=False)
class Exchange(Plottable):
    """A demand, met by one algorithm. What only a report needs is worked out when it is asked for."""

    kind: str
    algorithm: str
    rounds: CollectiveRounds
    seconds: float
    network: Network = field(repr=False)
    demand: CommSpec = field(repr=False)
    task: Task = field(repr=False)

    @property
    def nbytes(self) -> int:
        """The total over all transfers."""
        return self.rounds.nbytes

    @cached_property
    def alternatives(self) -> tuple["Exchange", ...]:
        """The other candidates, cheapest first."""
        names = [name for name in candidates(self.network, self.task, self.kind) if name != self.algorithm]
        others = (_meet(self.network, self.demand, self.task, self.kind, name) for name in names)
        return tuple(sorted(others, key=lambda other: other.seconds))

    @cached_property
    def lower_bound(self) -> float:
        """Seconds that no algorithm for this demand can beat."""
        return lower_bound(self.network, self.demand)

    @cached_property
    def bottleneck(self) -> str | None:
        """The link that is busy for longest, such as "leaf0 → leaf1". None if it has no rounds."""
        return (
            self.network.describe(busiest_channel(self.network, self.rounds))
            if self.rounds.passages
            else None
        )

    def _picture(self) -> tuple[object, ...]:
        return "collectives", self, self.alternatives


@lru_cache(maxsize=1024)
def choose(network: Network, demand: CommSpec, algorithm: str | None = None) -> Exchange:
    """The fastest candidate, or the named algorithm. Ties go to fewer bytes, then to fewer rounds."""
    if algorithm is not None and algorithm not in ALGORITHMS:
        raise Error(f'There is no algorithm "{algorithm}". {suggest(algorithm, ALGORITHMS)}', caller())
    task = restate(network, demand)
    kind = recognise(task)
    first, *others = [algorithm] if algorithm else candidates(network, task, kind)
    best = _meet(network, demand, task, kind, first)
    for name in others:
        rival = _meet(network, demand, task, kind, name, limit=best.seconds * (1 + 2 * _TIE))
        if _beats(rival, best):
            best = rival
    return best


def _meet(
    network: Network, demand: CommSpec, task: Task, kind: str, algorithm: str, limit: float = math.inf
) -> Exchange:
    rounds = ALGORITHMS[algorithm](network, task)
    return Exchange(kind, algorithm, rounds, price(network, rounds, limit), network, demand, task)


def _beats(rival: Exchange, best: Exchange) -> bool:
    if math.isclose(rival.seconds, best.seconds, rel_tol=_TIE):
        return (rival.nbytes, len(rival.rounds)) < (best.nbytes, len(best.rounds))
    return rival.seconds < best.seconds
