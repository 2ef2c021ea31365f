"""The order in which stages take their microbatches, and the times at which two of them meet.

Times are those of an ideal pipeline, in which a backward pass takes twice as long as a forward one. They only
decide the order of the steps.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from meshdsl.schedule.directives import GPIPE, INTERLEAVED
from meshdsl.spmd.stages.layers import part_at


class Task(NamedTuple):
    """The forward or the backward pass of one microbatch through one chunk: a run of layers on a stage."""

    position: int
    microbatch: int
    stage: int
    start: int
    end: int


class Timetable:
    def __init__(
        self, positions: Sequence[int], chunks: int, stages: int, microbatches: int, order: str
    ) -> None:
        """`positions` are those that have any work, on the way through the chunks and back."""

        def turn(work: tuple[int, int]) -> tuple[int, ...]:
            position, microbatch = work
            if order == GPIPE:
                return position >= chunks, position + microbatch
            if order == INTERLEAVED:  # As many microbatches as there are stages go through a chunk together.
                group, member = divmod(microbatch, stages)
                return group * chunks + member + position - (position >= chunks), position
            return 2 * microbatch + position, position

        self.tasks: list[Task] = []
        """By their starts."""
        free, ready = defaultdict[int, int](int), defaultdict[int, int](int)
        for position, microbatch in sorted(
            ((x, y) for x in positions for y in range(microbatches)), key=turn
        ):
            stage = part_at(position, chunks) % stages
            start = max(free[stage], ready[microbatch])
            free[stage] = ready[microbatch] = start + 1 + (position >= chunks)
            self.tasks.append(Task(position, microbatch, stage, start, free[stage]))
        self.tasks.sort(key=lambda each: each.start)
        self._busy = {(each.stage, time) for each in self.tasks for time in range(each.start + 1, each.end)}

    def meeting(self, sender: int, ready: int, user: Task) -> int:
        """An exchange blocks both stages, so it goes at the last time at which both are between tasks."""
        times = range(user.start, ready - 1, -1)
        return next((x for x in times if self._busy.isdisjoint([(sender, x), (user.stage, x)])), user.start)


class LaggingTimetable:
    """For handovers that overlap. All stages go by the same ticks, and what one makes travels for a tick."""

    def __init__(
        self, positions: Sequence[int], chunks: int, stages: int, microbatches: int, order: str
    ) -> None:
        def task(position: int, microbatch: int) -> Task:
            is_backward, (group, member) = position >= chunks, divmod(microbatch, 2 * stages)
            tick = 2 * (group * chunks + position - is_backward) + member
            tick += microbatches * (is_backward and order == GPIPE)
            stage = part_at(position, chunks) % stages
            return Task(position, microbatch, stage, 2 * tick + is_backward, 2 * tick + 2)

        tasks = (task(position, each) for position in positions for each in range(microbatches))
        self.tasks = sorted(tasks, key=lambda each: each.start)

    def meeting(self, sender: int, ready: int, user: Task) -> int:
        """As early as it can be, so that the next tick's kernels hide it."""
        return ready
