"""Expand a routine step by step, where phases won't do: for loops, and for messages whose sizes are data."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from meshdsl.graph.ir import Control
from meshdsl.graph.kernels import Tensor
from meshdsl.graph.routines.routine import Routine
from meshdsl.graph.statements import Buffer
from meshdsl.scalar.expressions import Symbol, constant
from meshdsl.sharding.boxes import Boxes
from meshdsl.sharding.sharding import Sharding
from meshdsl.spmd.ir import Allocation, Cause, SpmdRegion, SpmdValue, SpmdValues
from meshdsl.spmd.kernel_partition import KernelSplit
from meshdsl.spmd.machine import Machine
from meshdsl.spmd.residency import ResidencyTracker
from meshdsl.spmd.steps import ControlStep, KernelStep, RoutineStep
from meshdsl.support.element_types import Integers


class StepwiseExpansion:
    """A subclass gives the steps for one kind of routine, and an estimate of their time for the planner."""

    def __init__(self, split: KernelSplit) -> None:
        assert split.coupled_cut
        self.split, self.cut = split, split.coupled_cut
        (length,) = (len(loop.span) for loop in split.kernel.loops if loop.kind == "coupled")
        self.bounds: Integers = np.clip([0, *self.cut.points, length], 0, length)
        """Where each piece of the coupled loop begins, and where the last ends."""
        self.count = len(self.bounds) - 1
        positions = split.grid.positions(self.cut.axes)
        self.pieces = self.count - 1 - positions if self.cut.descending else positions
        """The number of each rank's piece."""
        self.layers = replace(self.cut, points=tuple(range(1, self.count)))
        """The cut of a dimension with an element for each piece."""

    def seconds(self, machine: Machine) -> float:
        """Beyond the kernel's own time, and an all-reduce of each output that lacks the coupled loop."""
        raise NotImplementedError

    def expand(self, step: KernelStep, residency: ResidencyTracker) -> SpmdValues:
        """Adds the steps that replace this one, and returns the complete results.

        The script's statement of the kernel needs a `KernelStep`: this one, or one from `split.phase`.
        """
        raise NotImplementedError

    def cause(self, what: str) -> Cause:
        return Cause(f'"{self.split.kernel.name}" {what}', needed_at=self.split.kernel.location)

    def allocate(self, residency: ResidencyTracker, name: str, element: str, sharding: Sharding) -> SpmdValue:
        """A temporary, whose name follows the kernel's."""
        kernel = self.split.kernel
        tensor = Tensor(Buffer(f"{kernel.name}.{name}", sharding.shape, element, kernel.location))
        return residency.allocate(tensor, Allocation(sharding.owned), sharding)


def call_locally(
    residency: ResidencyTracker,
    routine: Routine,
    inputs: Sequence[SpmdValue],
    outputs: Sequence[SpmdValue],
    numbers: Mapping[str, Integers],
    results: Sequence[SpmdValue] = (),
) -> SpmdValues:
    """The routine gets the shard of a value that has a sharding, and all that is stored of a copy.

    The results are the outputs' next values, if they are to differ in more than being valid.
    """
    results = tuple(results or (replace(each, valid=(_window(each),)) for each in outputs))
    windows = tuple(map(_window, (*inputs, *results)))
    residency.steps.append(RoutineStep((*inputs, *outputs), results, routine, windows, numbers))
    return results


def _window(value: SpmdValue) -> Boxes:
    return value.sharding.owned if value.sharding else value.storage.boxes


def repeat(
    residency: ResidencyTracker,
    rounds: range,
    starts: SpmdValues,
    body: Callable[[Symbol, SpmdValues], SpmdValues],
) -> SpmdValues:
    """A loop, whose body gets the number of the round and adds steps that update some values in place."""
    region, number = SpmdRegion(list(map(replace, starts))), Symbol("index", "round", rounds)
    with residency.inside(region.steps, is_branch=False):
        region.yields = list(body(number, tuple(region.parameters)))
    bounds = constant(rounds.start), constant(rounds.stop)
    control = Control("for", bounds, [], (), [], len(rounds), False, number)
    residency.steps.append(
        loop := ControlStep(starts, tuple(map(replace, starts)), control, regions=(region,))
    )
    return loop.results
