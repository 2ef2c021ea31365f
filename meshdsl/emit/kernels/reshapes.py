"""Recognise a nest that, on every rank, copies one whole local array to another in the order of memory."""

import math
from collections.abc import Sequence

import numpy as np

from meshdsl.graph.kernels import NestBody
from meshdsl.graph.statements import For, Load, Store
from meshdsl.scalar.expressions import Scalar, as_integer
from meshdsl.scalar.linear import linear
from meshdsl.sharding.boxes import Boxes
from meshdsl.spmd.steps import KernelStep


def only_reshapes(run: KernelStep, body: NestBody) -> bool:
    split, copy = run.split, _load_and_store(run, body)
    if copy is None or [each.buffer for each in copy] != list(body.buffers) or not split.active.all():
        return False
    if split.order:
        return False
    spans = np.array([(loop.span.start, loop.span.stop) for loop in split.kernel.loops]).reshape(-1, 2)
    is_cut = [loop.splittable for loop in split.kernel.loops]
    pieces = Boxes(
        np.where(is_cut, split.pieces.low, spans[:, 0]), np.where(is_cut, split.pieces.high, spans[:, 1])
    )
    return len(split.kernel.inputs) == 1 and all(
        _in_order(statement.indices, body.variables, pieces, operand.storage.boxes)
        for statement, operand in zip(copy, run.operands, strict=True)
    )


def _load_and_store(run: KernelStep, body: NestBody) -> list[Load | Store] | None:
    """If the nest is perfect, has constant bounds, and stores what it loads."""
    statements = body.statements
    for variable, loop in zip(body.variables, run.split.kernel.loops, strict=True):
        match statements:
            case (For(values=None) as nest,) if nest.variable is variable:
                if (as_integer(nest.lower), as_integer(nest.upper)) != (loop.span.start, loop.span.stop):
                    return None
                statements = nest.body
            case _:
                return None
    match statements:
        case (Load(padding=None, periodic=False) as load, Store() as store) if store.value is load:
            return [load, store]
    return None


def _in_order(indices: Sequence[Scalar], variables: Sequence[Scalar], pieces: Boxes, stored: Boxes) -> bool:
    """Whether each rank's iterations touch all its stored elements, one after another."""
    subscripts, counts, shape = list(map(linear, indices)), pieces.sizes[0].tolist(), stored.sizes[0].tolist()
    if not (subscripts and variables) or any(each.terms.keys() - set(variables) for each in subscripts):
        return False
    is_uniform = (pieces.sizes == counts).all() and (stored.sizes == shape).all()
    if not is_uniform or math.prod(counts) != math.prod(shape):
        return False
    factors = np.array([[each.terms.get(variable, 0) for each in subscripts] for variable in variables])
    corners, steps = pieces.low @ factors + [each.offset for each in subscripts], factors @ _strides(shape)
    return bool((corners == stored.low).all() and (steps == _strides(counts))[np.array(counts) > 1].all())


def _strides(shape: list[int]) -> list[int]:
    return [math.prod(shape[dim + 1 :]) for dim in range(len(shape))]
