"""Minimise a cost network exactly, by variable (bucket) elimination."""

import heapq
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from meshdsl.support.element_types import Floats


class CostTable(NamedTuple):
    """Costs with one dimension for each of some variables, which are in ascending order."""

    variables: tuple[int, ...]
    costs: Floats


def elimination_order(
    sizes: Sequence[int], tables: Sequence[CostTable], most_entries: int, most_neighbours: float
) -> list[int]:
    """Greedy: the next variable is the one that makes the smallest table, until a limit is reached."""
    neighbours: list[set[int]] = [set() for _ in sizes]
    for table in tables:
        for variable in table.variables:
            neighbours[variable].update(other for other in table.variables if other != variable)

    def entries(variable: int) -> float:
        if len(neighbours[variable]) > most_neighbours:
            return math.inf
        return sizes[variable] * math.prod(sizes[other] for other in neighbours[variable])

    pending = sorted((entries(variable), variable) for variable in range(len(sizes)))
    order: dict[int, None] = {}
    while pending and pending[0][0] <= most_entries:
        size, variable = heapq.heappop(pending)
        if variable not in order and size == entries(variable):
            order[variable] = None
            for other in neighbours[variable]:
                neighbours[other] = (neighbours[other] | neighbours[variable]) - {other, variable}
                heapq.heappush(pending, (entries(other), other))
    return list(order)


class Elimination:
    def __init__(self, sizes: Sequence[int], tables: Sequence[CostTable], order: Sequence[int]) -> None:
        turns = {variable: turn for turn, variable in enumerate(order)}
        self._order = order
        self._buckets: list[list[CostTable]] = [[] for _ in range(len(order) + 1)]

        def place(table: CostTable) -> None:
            """In the bucket of its first variable to be eliminated, or else in the last."""
            turn = min((turns.get(each, len(order)) for each in table.variables), default=len(order))
            self._buckets[turn].append(table)

        for table in tables:
            place(table)
        for variable, bucket in zip(order, self._buckets, strict=False):
            variables = sorted({variable, *(each for table in bucket for each in table.variables)})
            total = np.zeros([sizes[each] if each == variable else 1 for each in variables])
            for table in sorted(bucket, key=lambda each: each.costs.size):
                shape = [sizes[each] if each in table.variables else 1 for each in variables]
                total = total + table.costs.reshape(shape)
            others = tuple(each for each in variables if each != variable)
            place(CostTable(others, total.min(axis=variables.index(variable))))
        self.rest = self._buckets[-1]
        """Tables over the variables that are left, with the same least sum."""

    def complete(self, chosen: dict[int, int]) -> dict[int, int]:
        """Extends a choice for the variables that are left by the best for the others."""
        for variable, bucket in zip(reversed(self._order), reversed(self._buckets[:-1]), strict=True):
            chosen[variable] = best_option(variable, bucket, chosen)
        return chosen


def best_option(variable: int, tables: Sequence[CostTable], chosen: dict[int, int]) -> int:
    rows = (
        table.costs[tuple(slice(None) if each == variable else chosen[each] for each in table.variables)]
        for table in tables
    )
    return int(np.argmin(sum(rows)))
