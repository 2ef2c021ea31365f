"""Ghost-zone expansion: what ranks compute redundantly, so that a series of kernels needs no exchange."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from meshdsl.graph.kernels import AccessMap, Kernel, KernelOutput, LinalgBody, Tensor
from meshdsl.sharding.boxes import Boxes, uncovered
from meshdsl.spmd.kernel_partition import KernelSplit

LiveElements = dict[Tensor, list[Boxes]]
"""The elements of each tensor that later kernels read."""


def is_sweep(kernel: Kernel) -> bool:
    """Whether each iteration writes elements of its own, from those at fixed offsets."""
    accesses = [access for each in kernel.operands for access in each.reads]
    return (
        isinstance(kernel.body, LinalgBody)
        and all(len(each.owners) == len(kernel.loops) for each in kernel.outputs)
        and not any(load and load.padding for load in kernel.body.arguments)
        and all(
            [scale for _, scale in subscript.terms] in ([], [1])
            for access in (*accesses, *(each.writes for each in kernel.outputs))
            for subscript in access
        )
    )


def marked_periodic(kernel: Kernel) -> Kernel:
    """The same kernel, marked periodic along the loops that may run on beyond its tensors' ends."""
    body = kernel.body
    if not isinstance(body, LinalgBody) or not is_sweep(kernel):
        return kernel
    counted = frozenset[object]().union(*(value.leaves for value in body.values))
    loops = {at for at, variable in enumerate(body.variables) if variable not in counted}
    for operand in kernel.operands:
        for access in (*operand.reads, *([operand.writes] if isinstance(operand, KernelOutput) else [])):
            for subscript, extent in zip(access, operand.tensor.shape, strict=True):
                loops -= {at for at, _ in subscript.terms if len(kernel.loops[at].span) != extent}

    def marked(access: AccessMap) -> AccessMap:
        return tuple(replace(x, periodic=x.periodic or any(at in loops for at, _ in x.terms)) for x in access)

    return replace(
        kernel,
        inputs=tuple(replace(each, reads=tuple(map(marked, each.reads))) for each in kernel.inputs),
        outputs=tuple(
            replace(x, reads=tuple(map(marked, x.reads)), writes=marked(x.writes)) for x in kernel.outputs
        ),
    )


def is_periodic(kernels: Iterable[Kernel]) -> bool:
    accesses = (access for kernel in kernels for each in kernel.operands for access in each.reads)
    return any(subscript.periodic for access in accesses for subscript in access)


def widened(splits: Sequence[KernelSplit], live: LiveElements) -> list[KernelSplit]:
    """Works backwards, so that `live` goes from after the last kernel to before the first."""
    return [_widened(split, live) for split in reversed(splits)][::-1]


def _widened(split: KernelSplit, live: LiveElements) -> KernelSplit:
    computed = split.pieces.only(split.active)
    for output in split.kernel.outputs:
        parts, written = live.pop(output.result, []), split.written(output)
        if _may_widen(split):
            computed = reduce(
                Boxes.hull, (_writers(split, output.writes, x & written) for x in parts), computed
            )
        if not output.overwrites:
            _mark_live(
                live, output.tensor, (rest for part in parts for rest in split.unwritten(output, part))
            )
    split = replace(split, computed=computed) if _may_widen(split) else split
    for (tensor, _), need in split.input_needs.items():
        _mark_live(live, tensor, need.parts)
    for output in split.kernel.outputs:
        _mark_live(live, output.tensor, split.needs[output].parts)
    return split


def _may_widen(split: KernelSplit) -> bool:
    """A sum within a rank, such as a convolution's window, is no obstacle."""
    kernel = split.kernel
    return (
        isinstance(kernel.body, LinalgBody)
        and not (split.ranks or split.partial)
        and not any(split.reduced_axes(each) or each.lastprivate for each in kernel.outputs)
        and all(scale == 1 for each in kernel.outputs for at in each.writes for _, scale in at.terms)
    )


def _writers(split: KernelSplit, writes: AccessMap, elements: Boxes) -> Boxes:
    """The iterations that write these elements."""
    spans = [loop.span for loop in split.kernel.loops]
    low, high = (
        np.tile(ends, (len(elements), 1)) for ends in zip(*((x.start, x.stop) for x in spans), strict=True)
    )
    for dim, subscript in enumerate(writes):
        for loop, _ in subscript.terms:
            low[:, loop] = elements.low[:, dim] - subscript.low
            high[:, loop] = elements.high[:, dim] - subscript.low
    return Boxes(low, high).only(~elements.empty)


def _mark_live(live: LiveElements, tensor: Tensor, parts: Iterable[Boxes]) -> None:
    if not tensor.undefined:
        live[tensor] = uncovered([*live.get(tensor, []), *parts], ())
