"""The pattern that runs a scheme in every team of a tree.

It is easiest to see as a reduce-scatter, from the leaves up. Each subtree has shared the data out among its
ranks. Where several subtrees meet, the ranks that hold the same stretch in each form a team and share that
stretch out further. So only a subtree's worth of data leaves it, even where subtrees differ in size.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache, lru_cache, partial
from typing import NamedTuple

import numpy as np

from meshdsl.collectives.algorithms.all_gathers import RING, Scheme
from meshdsl.collectives.algorithms.hierarchies import Tree
from meshdsl.collectives.algorithms.patterns import CommPattern, Moves, PatternRound, Stage
from meshdsl.support.element_types import Integers

# The length of a group's data. It has many factors, so that equal fractions are equal numbers.
_WHOLE = 2**14 * 3**4 * 5**3 * 7**2 * 11 * 13
_MOVES_WORTH_KEEPING = 100_000


class _Shares(NamedTuple):
    """How a subtree has shared the data out: `owners[i]` holds from `cuts[i]` to `cuts[i + 1]`."""

    cuts: Integers
    owners: Integers
    height: int


class _Teams(NamedTuple):
    """Teams of one size, a row each, with the cuts between their members' parts."""

    members: Integers
    cuts: Integers


@lru_cache(maxsize=256)
def nested(trees: tuple[Tree, ...], scheme: Scheme) -> CommPattern:
    levels: defaultdict[int, defaultdict[int, list[_Teams]]] = defaultdict(lambda: defaultdict(list))

    def share_out(tree: Tree, start: int) -> _Shares:
        if isinstance(tree, int):
            return _Shares(np.array([start, start + _WHOLE]), np.array([tree]), 0)
        children = [share_out(child, start) for child in tree]
        teams, height = _form_teams(children), 1 + max(child.height for child in children)
        levels[height][len(children)].append(teams)
        filled = teams.cuts[:, :-1] < teams.cuts[:, 1:]
        return _Shares(np.append(teams.cuts[:, :-1][filled], start + _WHOLE), teams.members[filled], height)

    shares = [share_out(tree, index * _WHOLE) for index, tree in enumerate(trees)]
    cuts = np.concatenate([*(each.cuts[:-1] for each in shares), [len(trees) * _WHOLE]])
    stages = [
        _stage([_batch(teams, cuts) for teams in levels[height].values()], scheme)
        for height in sorted(levels, reverse=True)
    ]
    owners = np.concatenate([each.owners for each in shares])
    return CommPattern(stages, cuts[:-1] // _WHOLE, owners, np.diff(cuts) / _WHOLE)


def _form_teams(children: Sequence[_Shares]) -> _Teams:
    cuts = np.unique(np.concatenate([child.cuts for child in children]))
    members = [child.owners[np.searchsorted(child.cuts, cuts[:-1], side="right") - 1] for child in children]
    parts = np.diff(cuts)[:, None] * np.arange(len(children) + 1) // len(children)
    return _Teams(np.stack(members, axis=1), cuts[:-1, None] + parts)


def _batch(teams: Sequence[_Teams], block_cuts: Integers) -> _Teams:
    """All these teams as one batch, with their cuts as block numbers."""
    cuts = np.concatenate([each.cuts for each in teams])
    return _Teams(np.concatenate([each.members for each in teams]), np.searchsorted(block_cuts, cuts))


def _stage(batches: Sequence[_Teams], scheme: Scheme) -> Stage:
    def moves_at(step: int) -> Moves:
        parts = []
        for members, cuts in batches:
            if step < scheme.steps(size := members.shape[1]):
                each = scheme.moves(size, step)
                ends = members[:, each.sources], members[:, each.targets]
                parts.append(Moves(*map(np.ravel, (*ends, cuts[:, each.first], cuts[:, each.last]))))
        return Moves.together(parts)

    count = max(scheme.steps(teams.members.shape[1]) for teams in batches)
    small = count * sum(teams.members.size for teams in batches) <= _MOVES_WORTH_KEEPING
    build = cache(moves_at) if small else moves_at
    steps: list[PatternRound] = [partial(build, step) for step in range(count)]
    return Stage(steps, repeats=scheme is RING and len(batches) == 1)
