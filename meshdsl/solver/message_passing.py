"""A lower bound on a cost network's minimum, and a good assignment, by message passing (TRW-S).

Cost is moved between pairwise and unary tables, which changes no assignment's total. The sum of
the tables' least entries is then a bound. This is Kolmogorov's sequential tree-reweighted method.
"""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from meshdsl.support.element_types import Floats

_SWEEPS = 20


class Relaxation(NamedTuple):
    bound: float
    choice: dict[int, int]
    """A good assignment, though seldom the best."""
    regrets: dict[int, Floats]
    """For each option, an estimate of how much worse than the variable's best it is (its min-marginal)."""


def relax(tables: Mapping[tuple[int, ...], Floats]) -> Relaxation:
    """Each table is unary or pairwise, and each variable has a unary one."""
    # Sums and differences of infinities would be NaN.
    forbidden = 1 + 2 * sum(np.abs(each[np.isfinite(each)]).max(initial=0) for each in tables.values())
    finite = {key: np.minimum(costs, forbidden) for key, costs in tables.items()}
    unary = {key[0]: costs for key, costs in finite.items() if len(key) == 1}
    pairs: dict[int, dict[int, Floats]] = defaultdict(dict)
    for key, costs in finite.items():
        if len(key) == 2:
            pairs[key[0]][key[1]], pairs[key[1]][key[0]] = costs, costs.T
    messages = {
        variable: {other: np.zeros(len(unary[variable])) for other in pairs[variable]} for variable in unary
    }
    """The message that each variable has from each neighbour."""

    def belief(variable: int) -> Floats:
        return sum(messages[variable].values(), unary[variable])

    order, regrets = sorted(unary), {}
    for direction in (1, -1) * _SWEEPS:
        for variable in order[::direction]:
            mine, ahead = messages[variable], []
            for other, costs in pairs[variable].items():
                if (other - variable) * direction > 0:
                    ahead.append(other)
                else:
                    mine[other] = (costs - messages[other][variable]).min(axis=1)
            regrets[variable] = total = belief(variable)
            share = (total - total.min()) / max(len(ahead), len(mine) - len(ahead), 1)
            for other in ahead:
                mine[other] = mine[other] - share

    choice: dict[int, int] = {}
    bound = sum(belief(variable).min() for variable in order)
    for variable in order:
        total = unary[variable]
        for other, costs in pairs[variable].items():
            if other in choice:
                total = total + costs[:, choice[other]]
            else:
                left = costs - messages[other][variable]
                total = total + left.min(axis=1)
                bound += (left - messages[variable][other][:, None]).min()
        choice[variable] = int(total.argmin())
    return Relaxation(float(bound), choice, regrets)
