"""Inspectors: the slice of a nest that only marks the rows of one operand which the nest will use.

A row is an index into one dimension. This is the first half of the inspector-executor scheme.
"""

from dataclasses import replace
from typing import NamedTuple
from weakref import WeakKeyDictionary

from meshdsl.graph.analysis import work
from meshdsl.graph.kernels import Kernel, KernelOutput, NestBody, Tensor, full_map
from meshdsl.graph.statements import (
    Access,
    Body,
    Buffer,
    Check,
    For,
    If,
    Load,
    Statement,
    Store,
    While,
    accesses,
    all_operands,
    bodies,
    for_loops,
    is_padded,
    loads,
    operands,
    static_span,
    transitive_leaves,
    walk,
    with_bodies,
)
from meshdsl.scalar.expressions import Apply, Scalar, Variable, compare, constant, is_op, post_order

_EXACT_MATH = (
    "math.floor",
    "math.ceil",
    "math.trunc",
    "math.round",
    "math.roundeven",
    "math.absf",
    "math.absi",
)


class Inspector(NamedTuple):
    dim: int
    """The operand's dimension that is indexed by data."""
    kernel: Kernel
    """It has the nest's loops, and sets a byte for each row."""
    inputs: tuple[int, ...]
    """The positions of its inputs among the nest's."""


def nest_of(inspector: Kernel) -> NestBody:
    assert isinstance(inspector.body, NestBody)
    return inspector.body


def kept_loops(inspector: Kernel) -> list[bool]:
    """For each loop, whether the inspector runs it. It drops those that would only repeat a mark."""
    kept = {each.variable for each in for_loops(nest_of(inspector).statements)}
    return [variable in kept for variable in nest_of(inspector).variables]


_KNOWN: WeakKeyDictionary[Kernel, dict[int, Inspector]] = WeakKeyDictionary()


def inspectors(kernel: Kernel) -> dict[int, Inspector]:
    """By the positions of the operands that have one."""
    if not isinstance(body := kernel.body, NestBody):
        return {}
    if kernel not in _KNOWN:
        tensors = [each.tensor for each in kernel.operands]
        _KNOWN[kernel] = {
            at: inspector
            for at, tensor in enumerate(tensors)
            if not tensor.undefined and tensors.count(tensor) == 1
            if (inspector := _inspector(kernel, body, at))
        }
    return _KNOWN[kernel]


def operand_name(kernel: Kernel, position: int) -> str:
    operand = kernel.operands[position]
    return (operand.result if isinstance(operand, KernelOutput) else operand.tensor).name


def operand_label(kernel: Kernel, position: int) -> str:
    """How a directive names an operand that has an inspector. Later namesakes are numbered, as in `x/1`."""
    name = operand_name(kernel, position)
    earlier = sum(at < position and operand_name(kernel, at) == name for at in inspectors(kernel))
    return f"{name}/{earlier}" if earlier else name


def _inspector(kernel: Kernel, body: NestBody, position: int) -> Inspector | None:
    buffer, statements = body.buffers[position], body.statements
    own = [each for each in accesses(statements) if each.buffer is buffer]
    if any(map(is_padded, own)) or any(isinstance(each, While) for each in walk(statements)):
        return None
    dim = _indirect_dim(own, statements)
    marks = Buffer.of_shape(f"{buffer.name}.marks", (buffer.shape[dim],), "i8", buffer.location)
    marking = _marking(statements, buffer, dim, marks, is_output=position >= len(kernel.inputs))
    needed = transitive_leaves(all_operands(_sliced(marking, marks, set())))
    sliced = _sliced(marking, marks, needed)
    read = {each.buffer for each in loads(sliced)}
    inputs = tuple(at for at, each in enumerate(body.buffers) if each in read)
    is_known_before = len(inputs) == len(read) and all(
        at < len(kernel.inputs) and at != position and not kernel.inputs[at].tensor.undefined for at in inputs
    )
    if not inputs or not is_known_before or not _is_reproducible(sliced):
        return None
    everything = full_map(marks.shape)
    slice_of_kernel = replace(
        kernel,
        name=marks.name,
        inputs=tuple(kernel.inputs[at] for at in inputs),
        outputs=(KernelOutput(Tensor(marks), (), Tensor(marks), everything, {}, overwrites=False),),
        operations=work.operations(sliced),
        body=NestBody(body.variables, (*(body.buffers[at] for at in inputs), marks), sliced),
        slowdown=1.0,
    )
    return Inspector(dim, slice_of_kernel, inputs)


def _indirect_dim(own: list[Access], body: Body) -> int:
    """The first whose subscript comes from data. With none, only branches and guards choose the rows."""
    moving = {loop.variable for loop in for_loops(body) if any(map(_is_loaded, operands(loop)))}
    dims = (
        dim
        for access in own
        for dim, index in enumerate(access.indices)
        if _is_loaded(index) or index.leaves & moving
    )
    return min(dims, default=0)


def _is_loaded(scalar: Scalar) -> bool:
    return any(isinstance(leaf, Load) for leaf in scalar.leaves)


def _marking(body: Body, buffer: Buffer, dim: int, marks: Buffer, is_output: bool) -> Body:
    """The body with a mark before each store, or each use of a load: a guard may skip the use alone."""
    result: list[Statement] = []
    for statement in body:
        used = [statement] if is_output else post_order(operands(statement))
        kind = Store if is_output else Load
        rows = (x.indices[dim] for x in used if isinstance(x, kind) and x.buffer is buffer)
        for row in dict.fromkeys(rows):
            mark = Store(marks, (row,), constant(1, "i8"), marks.location)
            result.append(If(compare("ult", row, marks.size), (mark,), (), marks.location))
        inner = [_marking(each, buffer, dim, marks, is_output) for each in bodies(statement)]
        result.append(with_bodies(statement, inner))
    return tuple(result)


def _sliced(body: Body, marks: Buffer, needed: set[Scalar]) -> Body:
    """The marks, the control flow around them, and the needed loads with the checks of their subscripts."""
    result: list[Statement] = []
    for statement in body:
        if isinstance(statement, For | If):
            inner = [_sliced(each, marks, needed) for each in bodies(statement)]
            if not any(isinstance(each, Store) for part in inner for each in walk(part)):
                continue
            repeats = (
                isinstance(statement, For) and static_span(statement) and statement.variable not in needed
            )
            result += inner[0] if repeats else [with_bodies(statement, inner)]
        elif isinstance(statement, Store):
            result += [statement] * (statement.buffer is marks)
        elif statement in needed or (isinstance(statement, Check) and _guards(statement, needed)):
            result.append(statement)
    return tuple(result)


def _guards(check: Check, needed: set[Scalar]) -> bool:
    varying = {leaf for leaf in check.condition.leaves if isinstance(leaf, Load | Variable)}
    return varying <= needed and not needed.isdisjoint(check.condition.leaves)


def _is_reproducible(body: Body) -> bool:
    """The nest must find the same rows, even if its floats are contracted or approximated in other ways."""
    return not any(
        (each.name.startswith(("math.", "complex.")) and each.name not in _EXACT_MATH)
        or (each.name in ("arith.addf", "arith.subf") and any(is_op(x, "arith.mulf") for x in each.operands))
        for each in post_order(all_operands(body))
        if isinstance(each, Apply)
    )
