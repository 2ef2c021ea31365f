"""Put the tensors and kernels that don't flow on the stages that use them."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from meshdsl.graph.ir import Graph
from meshdsl.graph.kernels import Kernel, KernelOutput, Operand, Tensor
from meshdsl.sharding.cuts import Cut, apportion
from meshdsl.sharding.grid import Axes, Grid
from meshdsl.sharding.sharding import Sharding
from meshdsl.spmd.cyclic_loops import cyclic_obstacle
from meshdsl.spmd.loop_dim_map import LoopDimMap, loop_dim_maps
from meshdsl.spmd.stages.batch import is_plain_loop
from meshdsl.spmd.stages.families import Families, largest_tensors
from meshdsl.spmd.stages.nodes import layer_index, read_operands

Ranks = tuple[int, ...] | None


class StagePlace(NamedTuple):
    """On some ranks, or for a stack of layers, cut along its first dimension. By default it is everywhere."""

    ranks: Ranks = None
    layers: Cut | None = None


class Placement:
    def __init__(
        self, graph: Graph, families: Families, stages: Mapping[Kernel, int], grid: Grid, axes: Axes
    ) -> None:
        """`stages` has that of each flowing kernel."""
        self._families, self._grid, self._axes = families, grid, axes
        self._users: dict[Tensor, set[int]] = defaultdict(set)
        """By family, the stages that use it."""
        self._layer_users: dict[Tensor, dict[int, int]] = defaultdict(dict)
        """For a stack that is only used layer by layer: the stage of each."""
        self._extents: dict[Tensor, int] = {}
        for kernel, stage in stages.items():
            for operand in read_operands(kernel):
                self._use(kernel, operand, {stage})
        # What feeds a tensor that has a place follows it. Then what is left follows its sources.
        others = [each for each in graph.nodes if isinstance(each, Kernel) and each not in stages]
        placed = {*self._users, *self._layer_users}
        for kernel in reversed(others):
            own = self._stages(largest_tensors(kernel)[0])
            for operand in kernel.inputs if own else ():
                if families[operand.tensor] not in placed or layer_index(kernel, operand) is not None:
                    self._use(kernel, operand, own)
        for kernel, stage in stages.items():
            for output in kernel.outputs:
                self._users.setdefault(families[output.result], {stage})
        for kernel in others:
            self._follow_sources(kernel)

    def _use(self, kernel: Kernel, operand: Operand, stages: set[int]) -> None:
        tensor = operand.result if isinstance(operand, KernelOutput) else operand.tensor
        family, layer = self._families[tensor], layer_index(kernel, operand)
        if layer is None or len(stages) > 1:
            self._users[family] |= stages
        elif self._extents.setdefault(family, tensor.shape[0]) == tensor.shape[0]:
            self._layer_users[family].setdefault(layer, *stages)

    def _follow_sources(self, kernel: Kernel) -> None:
        main = largest_tensors(kernel)[0]
        sources = sorted(kernel.inputs, key=lambda each: -each.tensor.buffer.size)
        stages = next(filter(None, (self._stages(each.tensor) for each in sources)), None)
        if not stages or self._families[main] in self._users:
            return
        if layer_index(kernel, kernel.outputs[0]) is not None:
            self._use(kernel, kernel.outputs[0], stages)
        elif not self._stages(main):
            self._users[self._families[main]] = stages

    def _stages(self, tensor: Tensor) -> set[int]:
        """There are none for a scalar, which every rank has."""
        family = self._families[tensor]
        found = {*self._users.get(family, ()), *self._layer_users.get(family, {}).values()}
        return found if tensor.buffer.size > 1 else set()

    def ranks(self, stages: set[int]) -> Ranks:
        chosen = np.isin(self._grid.positions(self._axes), list(stages))
        return None if chosen.all() or not stages else tuple(np.flatnonzero(chosen).tolist())

    def of(self, tensor: Tensor) -> StagePlace:
        family, stages = self._families[tensor], self._stages(tensor)
        if len(stages) < 2 or family in self._users or tensor.shape[0] != self._extents.get(family):
            return StagePlace(self.ranks(stages))
        return StagePlace(layers=self._layer_cut(self._layer_users[family], tensor.shape[0]))

    def _layer_cut(self, users: Mapping[int, int], extent: int) -> Cut:
        """Stages that take turns at unequal runs can't each own their layers, and fetch those they lack."""
        count, layers = self._grid.extent(self._axes), sorted(users)
        for descending in (False, True):
            pieces = [count - 1 - users[each] if descending else users[each] for each in layers]
            if pieces == sorted(pieces):
                points = np.array([*layers, extent])[np.searchsorted(pieces, range(1, count))]
                return Cut(self._axes, tuple(points.tolist()), descending)
        block = next(each for each in layers if users[each])
        if block and all(stage == layer // block % count for layer, stage in users.items()):
            return Cut.cyclic(self._axes, count, block)
        return Cut.of_sizes(self._axes, apportion(extent, np.ones(count)))

    def sharding(self, tensor: Tensor, within_stage: Sharding) -> Sharding:
        ranks, layers = self.of(tensor)
        first, *others = within_stage.cuts
        return replace(within_stage, cuts=(first or layers, *others), ranks=ranks)

    def of_kernel(self, kernel: Kernel) -> tuple[Ranks, dict[int, Cut]]:
        """The ranks that run it, and the cut of its loop over a stack's layers, if it has one."""
        tensors = largest_tensors(kernel)
        ranks, layers = self.of(tensors[0])
        for operand in kernel.operands[::-1] if layers else ():
            tensor = operand.result if isinstance(operand, KernelOutput) else operand.tensor
            for dim_map in loop_dim_maps(kernel, operand) if tensor in tensors else ():
                if layers and dim_map.dim == 0 and _can_follow(kernel, dim_map, layers):
                    return None, {dim_map.loop: dim_map.to_loop(layers)}
        return ranks if kernel.loops else None, {}  # An opaque kernel runs on whole tensors.


def _can_follow(kernel: Kernel, dim_map: LoopDimMap, cut: Cut) -> bool:
    if cut.block and (not dim_map.is_identity or cyclic_obstacle(kernel, dim_map.loop)):
        return False
    return is_plain_loop(kernel, dim_map.loop)
