"""Patterns: who sends which blocks to whom, before it is known how large the blocks are.

Every algorithm but one is written once, as an all-gather: each block spreads from its owner along a tree.
Run backwards, that is a reduce-scatter. With blocks left empty it is a broadcast, and with branches cut off
it is a scatter, a gather, an all-to-all or any other reshard.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np

from meshdsl.collectives import runs
from meshdsl.support.element_types import Floats, Integers, Mask

_RANK_BITS = 24


@dataclass(frozen=True, eq=False)
class Moves:
    """One round. Move `m` sends the blocks from `first[m]` up to `last[m]`."""

    sources: Integers
    targets: Integers
    first: Integers
    last: Integers

    @classmethod
    def of_blocks(cls, sources: Integers, targets: Integers, blocks: Integers) -> Self:
        return cls(sources, targets, blocks, blocks + 1)

    @classmethod
    def together(cls, parts: Sequence[Self]) -> Self:
        if len(parts) == 1:
            return parts[0]
        columns = zip(*((each.sources, each.targets, each.first, each.last) for each in parts), strict=True)
        return cls(*map(np.concatenate, columns))

    def taken(self, which: Integers | Mask) -> "Moves":
        return Moves(self.sources[which], self.targets[which], self.first[which], self.last[which])

    def shifted(self, blocks: int) -> "Moves":
        return Moves(self.sources, self.targets, self.first + blocks, self.last + blocks)

    @cached_property
    def by_pair(self) -> tuple["Moves", Integers]:
        """The moves sorted by source and target, and where each pair's moves start. They make one message."""
        pairs = key(self.sources, self.targets)
        order = np.argsort(pairs, kind="stable")
        return self.taken(order), runs.heads(pairs[order])


PatternRound = Callable[[], Moves]
"""A round that is built when it is needed: those of a large ring do not fit in memory together."""


class Stage(NamedTuple):
    steps: Sequence[PatternRound]
    repeats: bool = False
    """Whether all its steps join the same ranks, as a ring's do."""


@dataclass(frozen=True, eq=False)
class CommPattern:
    """An all-gather in each of several groups. Each rank of a group receives each of its blocks once."""

    stages: Sequence[Stage]
    groups: Integers
    """For each block, the index of its group."""
    owners: Integers
    weights: Floats
    """How large each block should be beside the others."""

    @cached_property
    def arrivals(self) -> tuple[Integers, Integers, Integers]:
        """For each receipt, in order of `key(block, rank)`: that key, the sender and the step."""
        columns = []
        for index, step in enumerate(steps_of(self.stages)):
            moves = step()
            move, blocks = runs.expand(moves.first, moves.last)
            columns.append([key(blocks, moves.targets[move]), moves.sources[move], np.full(len(move), index)])
        keys, senders, steps = np.concatenate(columns, axis=1)
        order = np.argsort(keys)
        return keys[order], senders[order], steps[order]


def key(items: Integers, ranks: Integers) -> Integers:
    """One sortable number for a rank and something else, such as a block."""
    return (items << _RANK_BITS) + ranks


def ready(moves: Moves) -> PatternRound:
    return lambda: moves


def steps_of(stages: Iterable[Stage]) -> list[PatternRound]:
    return [step for stage in stages for step in stage.steps]


def stage_of_hops(steps: Integers, sources: Integers, targets: Integers, blocks: Integers) -> Stage:
    """Hops of single blocks, put into rounds by their step numbers."""
    order = np.argsort(steps, kind="stable")
    rounds = np.split(order, runs.heads(steps[order])[1:])
    return Stage([ready(Moves.of_blocks(sources[each], targets[each], blocks[each])) for each in rounds])


def pipeline(stages: Sequence[Stage], blocks: int, chunks: int) -> Stage:
    """Run the steps once for each chunk, a round apart. Chunk c's blocks are numbered from `c * blocks`."""
    steps = steps_of(stages)

    def overlap(time: int) -> Moves:
        running = range(max(0, time - len(steps) + 1), min(chunks, time + 1))
        return Moves.together([steps[time - chunk]().shifted(chunk * blocks) for chunk in running])

    return Stage([partial(overlap, time) for time in range(len(steps) + chunks - 1)])
