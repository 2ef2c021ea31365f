"""A lower bound on a sum of tables, and the options that come nearest to it, by passing messages.

Cost is moved between a pair's table and its variables' own, which changes no choice's total. The sum of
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
    """A good one, though seldom the best."""
    regrets: dict[int, Floats]
    """For each option, a guess at how much worse than the variable's best it is."""


def relax(tables: Mapping[tuple[int, ...], Floats]) -> Relaxation:
    """Each table is over one variable or two, and each variable has one of its own."""
    # Sums and differences of infinities would be NaN.
    forbidden = 1 + 2 * sum(np.abs(each[np.isfinite(each)]).max(initial=0) for each in tables.values())
    finite = {key: np.minimum(costs, forbidden) for key, costs in tables.items()}
    own = {key[0]: costs for key, costs in finite.items() if len(key) == 1}
    pairs: dict[int, dict[int, Floats]] = defaultdict(dict)
    for key, costs in finite.items():
        if len(key) == 2:
            pairs[key[0]][key[1]], pairs[key[1]][key[0]] = costs, costs.T
    taken = {variable: {other: np.zeros(len(own[variable])) for other in pairs[variable]} for variable in own}
    """What each variable has taken over from its table with each neighbour."""

    def belief(variable: int) -> Floats:
        return sum(taken[variable].values(), own[variable])

    order, regrets = sorted(own), {}
    for direction in (1, -1) * _SWEEPS:
        for variable in order[::direction]:
            mine, ahead = taken[variable], []
            for other, costs in pairs[variable].items():
                if (other - variable) * direction > 0:
                    ahead.append(other)
                else:
                    mine[other] = (costs - taken[other][variable]).min(axis=1)
            regrets[variable] = total = belief(variable)
            share = (total - total.min()) / max(len(ahead), len(mine) - len(ahead), 1)
            for other in ahead:
                mine[other] = mine[other] - share

    choice: dict[int, int] = {}
    bound = sum(belief(variable).min() for variable in order)
    for variable in order:
        total = own[variable]
        for other, costs in pairs[variable].items():
            if other in choice:
                total = total + costs[:, choice[other]]
            else:
                left = costs - taken[other][variable]
                total = total + left.min(axis=1)
                bound += (left - taken[variable][other][:, None]).min()
        choice[variable] = int(total.argmin())
    return Relaxation(float(bound), choice, regrets)
