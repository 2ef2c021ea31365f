"""Choose a wavefront's tile. Narrow ones fill the pipeline sooner, and wide ones send fewer messages."""

import math

import numpy as np

from meshdsl.graph.kernels import Kernel
from meshdsl.graph.wavefronts import CACHE_BLOCK_ROWS
from meshdsl.sharding.grid import Axes
from meshdsl.spmd.analysis import roofline
from meshdsl.spmd.kernel_partition import KernelSplit
from meshdsl.spmd.machine import Machine
from meshdsl.spmd.wavefronts.list_scheduling import front_ranges
from meshdsl.spmd.wavefronts.pipelines import Pipelines, pipelines_of
from meshdsl.spmd.wavefronts.split import WavefrontSplit

_FACTORS = (0.25, 0.5, 1, 2)
"""Of the number of rounds that is best for a plain pipeline."""
_MOST_ROUNDS = 128
"""Unless there are many ranks or blocks. Each round is simulated, and is a row in the tables."""
_CLEAR_GAIN = 0.99
_CYCLES_OF_A_SKEW, _CYCLES_OF_A_TRIANGLE, _MOST_BLOCKS = 6, 12, 256
"""With so many blocks a rank, filling the pipeline or the busiest rank's excess costs a few percent."""
_REGISTER_ROWS = 12


def with_best_tile(split: WavefrontSplit, machine: Machine) -> WavefrontSplit:
    wavefront, blocks = split.wavefront, split.blocks
    starts, stops = front_ranges(wavefront, blocks, wavefront.columns)
    stages = len(np.unique(blocks.owners))
    fronts = np.maximum(stops - starts, 0).sum() / stages
    seconds = roofline.seconds(split.uncut_rows, machine.network) / stages
    latency = machine.channel(split.cut.axes).latency
    most = max(_MOST_ROUNDS, 2 * len(blocks.starts))
    best = min(math.sqrt((stages - 1) * seconds / latency), most) if latency else most
    tiles = (
        max(math.ceil(fronts / min(max(best * each, 1), most)), wavefront.narrowest_tile) for each in _FACTORS
    )
    rivals = list(map(split.with_tile, dict.fromkeys(tiles)))
    times = [_estimate(pipelines_of(each), machine) for each in rivals]
    return next(x for x, time in zip(rivals, times, strict=True) if _CLEAR_GAIN * time <= min(times))


def _estimate(pipelines: Pipelines, machine: Machine) -> float:
    """As if all ranks met in each round, which is quicker to work out than their clocks."""
    split, messages = pipelines.split, pipelines.messages
    channel = machine.channel(split.cut.axes)
    itemsize = split.kernel.outputs[split.wavefront.outflows[0].output].result.itemsize
    elements = np.zeros((2, pipelines.round_count + 1, split.grid.size))
    for side, ranks in zip(elements, (messages.sources, messages.targets), strict=True):
        np.add.at(side, (messages.rounds, ranks), messages.sizes)
    sending = elements.max(axis=(0, 2)).sum() * itemsize * channel.seconds_per_byte
    computing = pipelines.computing_seconds(machine.network).max(axis=1).sum()
    return float(computing + sending + pipelines.round_count * channel.latency)


def cyclic_block(kernel: Kernel, axes: Axes, machine: Machine) -> int:
    """The size of the blocks in which its rows are best dealt. 0 if one piece a rank does as well."""
    wavefront, positions = kernel.wavefront, machine.grid.extent(axes)
    assert wavefront
    loop = kernel.loops[wavefront.row]
    if not (wavefront.skew or loop.work_profile):
        return 0
    cycles = min(_CYCLES_OF_A_TRIANGLE if loop.work_profile else _CYCLES_OF_A_SKEW, _MOST_BLOCKS // positions)
    if latency := machine.channel(axes).latency:  # Each block takes a round.
        seconds = roofline.seconds(KernelSplit.unsplit(kernel), machine.network)
        cycles = min(cycles, round(math.sqrt(seconds / latency) / positions))
    block = -(-len(loop.span) // (positions * max(cycles, 2)))
    if wavefront.is_cache_blocked and block > CACHE_BLOCK_ROWS:  # A taller one would be no faster.
        return min(block, CACHE_BLOCK_ROWS * -(-len(loop.span) // (CACHE_BLOCK_ROWS * _MOST_BLOCKS)))
    return block - block % _REGISTER_ROWS if loop.work_profile and block > _REGISTER_ROWS else block
