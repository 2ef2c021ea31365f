"""Which algorithms are worth pricing for a problem. Any other can still be forced."""

from meshdsl.collectives.algorithms.registry import ALGORITHMS
from meshdsl.collectives.problem import CommProblem


def candidates(problem: CommProblem) -> list[str]:
    """In order of preference, for those that tie in time, bytes and rounds."""
    kind = problem.kind
    can_relay = kind == "all_reduce" or any(len(group) > 2 for group in problem.groups)
    # Relaying pieces that involve only some of their group takes a table of all pairs.
    if not can_relay or not (problem.is_dense or problem.has_few_pairs):
        return ["direct"]
    names = [name for name, each in ALGORITHMS.items() if kind in each.kinds and each.when(problem)]
    return sorted(names, key=lambda name: kind == "all_reduce" and not ALGORITHMS[name].wins_ties)
