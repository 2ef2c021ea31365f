"""Which loops of a kernel can be dealt cyclically, and which dimensions of its operands follow them."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace

from meshdsl.graph.analysis.reductions import ARG_REDUCTION
from meshdsl.graph.kernels import (
    AccessMap,
    Kernel,
    KernelOutput,
    LinalgBody,
    NestBody,
    Operand,
    RoutineBody,
    Subscript,
    per_kernel,
)
from meshdsl.graph.routines.linalg import PanelledRoutine
from meshdsl.graph.statements import Access, Buffer, is_padded, loads, rewrite

Followed = tuple[tuple[int, int] | None, ...]
"""For each dimension whose subscript is a loop plus a constant: the loop's position and that constant."""


def followed(accesses: Sequence[AccessMap]) -> Followed:
    """Where all of the accesses agree."""
    return tuple(_plain(*each) if len(each) == 1 else None for each in map(set, zip(*accesses, strict=True)))


def _plain(subscript: Subscript) -> tuple[int, int] | None:
    match subscript:
        case Subscript(((loop, 1),), low, high, divisor=1, periodic=False) if low == high:
            return loop, low
    return None


@per_kernel
def followed_by_operand(kernel: Kernel) -> dict[Operand, Followed]:
    """A scalar follows no loop, and nor does an operand that is read beyond its ends."""
    found = {}
    for at, operand in enumerate(kernel.operands):
        accesses = (*operand.reads, *([operand.writes] if isinstance(operand, KernelOutput) else []))
        is_natural = operand.tensor.buffer.dimensionless or _is_padded(kernel, at)
        found[operand] = (None,) * len(operand.tensor.shape) if is_natural else followed(accesses)
    return found


def _is_padded(kernel: Kernel, position: int) -> bool:
    body = kernel.body
    if isinstance(body, NestBody):
        return any(x.buffer is body.buffers[position] and is_padded(x) for x in loads(body.statements))
    return isinstance(body, LinalgBody) and bool((load := body.arguments[position]) and load.padding)


def loop_shift(kernel: Kernel, loop: int) -> int:
    """An iteration runs where its element of the result lies, or else that of the first input."""
    accesses = [*(each.writes for each in kernel.outputs), *(x for each in kernel.inputs for x in each.reads)]
    dims = (each for access in accesses for each in followed([access]) if each)
    return next((offset for at, offset in dims if at == loop), 0)


def panel_loop(kernel: Kernel) -> int | None:
    """The loop over the columns of a factorisation or a solve, if ranks can share them."""
    if isinstance(kernel.body, RoutineBody) and isinstance(kernel.body.call.routine, PanelledRoutine):
        return next((at for at, loop in enumerate(kernel.loops) if loop.kind == "coupled"), None)
    return None


def cyclic_obstacle(kernel: Kernel, loop: int) -> str:
    """Why a loop can't be dealt cyclically, if it can't."""
    if panel_loop(kernel) is not None and kernel.loops[loop].splittable:
        return ""
    if not isinstance(kernel.body, LinalgBody | NestBody):
        return "a routine takes consecutive indices"
    if kernel.wavefront and kernel.wavefront.row == loop:
        rows = {each.writes[each.owners[loop]] for each in kernel.outputs if loop in each.owners}
        return "" if len(rows) == 1 else "an iteration writes other rows of one output than of another"
    if kernel.loops[loop].kind not in ("parallel", "reduction"):
        return "its iterations depend on each other"
    dims = followed_by_operand(kernel)
    for output in kernel.outputs:
        if loop in output.owners:
            if dims[output][output.owners[loop]] != (loop, loop_shift(kernel, loop)):
                return f'its iterations don\'t each keep to the next element of "{output.result.name}"'
        elif loop in output.lastprivate or output.combiner == ARG_REDUCTION:
            return f'"{output.result.name}" depends on the order of its iterations'
    for operand in kernel.inputs if isinstance(kernel.body, LinalgBody) else ():
        for subscript, follows in zip(operand.reads[0], dims[operand], strict=True):
            if loop in dict(subscript.terms) and not follows:
                return f'its iterations don\'t each read the next element of "{operand.tensor.name}"'
    return ""


def with_inputs_separated(kernel: Kernel, key: Callable[[AccessMap], Hashable]) -> Kernel:
    """A nest that takes an input once for each key among its reads, as `v` in `v[i] * v[j]`."""
    body = kernel.body
    if not isinstance(body, NestBody) or all(len(set(map(key, x.reads))) == 1 for x in kernel.inputs):
        return kernel
    inputs: dict[Buffer, Operand] = {}
    redirected: dict[Access, Buffer] = {}
    for operand, buffer in zip(kernel.inputs, body.buffers, strict=False):
        groups = defaultdict(list)
        own = (load for load in loads(body.statements) if load.buffer is buffer)
        for load, access in zip(own, operand.reads, strict=True):
            groups[key(access)].append((load, access))
        for group in groups.values():
            inputs[alias := replace(buffer)] = Operand(operand.tensor, tuple(access for _, access in group))
            redirected |= {load: alias for load, _ in group}
    statements = rewrite(
        body.statements, {}, lambda old, new: replace(new, buffer=redirected.get(old, old.buffer))
    )
    buffers = (*inputs, *body.buffers[len(kernel.inputs) :])
    return replace(kernel, inputs=tuple(inputs.values()), body=NestBody(body.variables, buffers, statements))
