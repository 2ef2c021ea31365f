"""Apply a routine to values, with subscripts as in `einsum`."""

import operator
import re
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from meshdsl.graph.routines.routine import Routine, RoutineCall, RoutineDim, RoutineLoop, WindowType
from meshdsl.tensor.builder import results_like
from meshdsl.tensor.ir import EmptyOp, RoutineOp, Value
from meshdsl.tensor.ops.creation import zeros

_LOOP = r"[A-Za-z][0-9]*"
_DIM = re.compile(rf"(\.\.\.|{_LOOP})|\(({_LOOP})\+([0-9]{{1,18}})\)")
BATCH = "..."


class NamedDim(NamedTuple):
    loop: str
    halo: int = 0


Term = list[NamedDim]
"""The subscripts of one operand."""


def apply_routine(
    routine: Routine, signature: str, inputs: Sequence[Value], outputs: Sequence[Value], whole: str = ""
) -> list[Value]:
    """The outputs as the routine leaves them. Each begins as a copy of the value given, or as an `EmptyOp`.

    In a signature such as `"...nn,...nk->...nk"`, each letter is a loop, and may have digits after it. `...`
    stands for the loops `d0`, `d1` and so on. Any loop may be split, unless it is in `whole`. An output that
    lacks such a loop is a sum over it: the routine adds to it, and an `EmptyOp` begins as 0. An input's
    `(i+2)` is a dimension with two more elements, of which iteration `i` reads those from `i` to `i + 2`.
    """
    operands = [*inputs, *outputs]
    shapes = [tuple(map(operator.index, each.shape)) for each in operands]
    ins, outs = parse_signature(signature)
    ins = ins if inputs else []  # One that works in place may have outputs only.
    terms = [expanded(term, len(shape)) for term, shape in zip(ins + outs, shapes, strict=True)]
    extents, wholes = loop_extents(terms, shapes), loop_names(whole)
    names = list(dict.fromkeys(each.loop for term in terms[len(ins) :] + terms for each in term))
    dims = tuple(tuple(RoutineDim(names.index(loop), halo) for loop, halo in term) for term in terms)
    loops = tuple(RoutineLoop(name, extents[name], name in wholes) for name in names)
    call = RoutineCall(routine, loops, dims[: len(ins)], dims[len(ins) :])
    call.check([WindowType(shape or (1,), x.element) for shape, x in zip(shapes, operands, strict=True)])
    starts = [
        zeros(each.shape, each.dtype) if isinstance(each, EmptyOp) and call.summed_loops(at) else each
        for at, each in enumerate(outputs)
    ]
    if not any(each.size for each in outputs) or any(not x.extent and not x.is_whole for x in loops):
        return starts
    return list(RoutineOp(results_like(starts), call, list(inputs), starts).results)


def along(rank: int, loops: Mapping[int, str]) -> str:
    """One operand's subscripts, with these loops at some dimensions: `along(3, {1: "n"})` is `"d0nd2"`."""
    return "".join(loops.get(dim, f"d{dim}") for dim in range(rank))


def parse_signature(signature: str) -> tuple[list[Term], list[Term]]:
    """The terms of the inputs and of the outputs. An operand without dimensions has an empty one."""
    sides = "".join(signature.split()).split("->")
    if len(sides) != 2:
        raise ValueError('it needs one "->" between the inputs and the outputs')
    inputs, outputs = (list(map(_term, side.split(","))) for side in sides)
    return inputs, outputs


def _term(text: str) -> Term:
    if _DIM.sub("", text) or text.count(BATCH) > 1:
        raise ValueError(f'"{text}" must be made of letters, halos such as "(i+2)", and at most one "..."')
    return [NamedDim(plain or loop, int(halo or 0)) for plain, loop, halo in _DIM.findall(text)]


def loop_names(text: str) -> Collection[str]:
    """Any other character is a name too, which no loop has."""
    return re.findall(rf"{_LOOP}|[^\s,]", text)


def expanded(term: Term, rank: int) -> Term:
    """With a loop for each dimension that `...` stands for."""
    batch = [NamedDim(f"d{dim}") for dim in range(rank - len(term) + 1)]
    dims = [dim for each in term for dim in (batch if each.loop == BATCH else [each])]
    if len(dims) != rank:
        raise ValueError(f"an operand has {rank} dimensions, but subscripts for {len(dims)}")
    return dims


def loop_extents(terms: Sequence[Term], shapes: Sequence[Sequence[int]]) -> dict[str, int]:
    extents: dict[str, int] = {}
    for term, shape in zip(terms, shapes, strict=True):
        for (loop, halo), size in zip(term, shape, strict=True):
            if size < halo:
                raise ValueError(f'a dimension of {size} is too short for "({loop}+{halo})"')
            if extents.setdefault(loop, size - halo) != size - halo:
                raise ValueError(f'"{loop}" is {extents[loop]} in one place and {size - halo} in another')
    return extents
