"""The arguments of a program, and fixing their dynamic sizes."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from mlir import ir

from meshdsl.errors import Error, Location, suggest
from meshdsl.frontends.mlir.source import Module
from meshdsl.graph.preconditions import Preconditions, read_preconditions, retracing_advice
from meshdsl.graph.statements import Buffer
from meshdsl.scalar.evaluation import integer_range, is_integer, wrapped
from meshdsl.support.element_types import DTYPES, own_rules


@dataclass(frozen=True)
class Spec:
    """Stands for an array of this shape and type."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]


@dataclass(frozen=True)
class Formal:
    """An argument or a result, as the function declares it."""

    name: str
    kind: Literal["tensor", "memref", "scalar"]
    shape: tuple[int | None, ...]
    element: str
    location: Location
    value: int | None = None
    """What an integer scalar is fixed to."""
    preconditions: Preconditions = Preconditions()  # noqa: RUF009

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(self.preconditions.dtype or DTYPES[self.element])

    @property
    def fixed(self) -> int:
        """The fixed value, with the sign that the caller sees."""
        return int(np.array(self.value).astype(self.dtype))

    @property
    def static(self) -> bool:
        return None not in self.shape

    def buffer(self) -> Buffer:
        if not self.static:
            raise Error(
                f'"{self.name}" has a dynamic shape. Fix it with program.specialize(*args).', self.location
            )
        return Buffer.of_shape(
            self.name, tuple(extent or 0 for extent in self.shape), self.element, self.location
        )


def formal(name: str, type: ir.Type, location: Location) -> Formal:
    shaped = isinstance(type, ir.RankedTensorType | ir.MemRefType)
    element = str(type.element_type if shaped else type)
    if element not in DTYPES:
        raise Error(
            f'"{name}" has the type {type}, which NumPy can\'t hold. '
            f"Use scalars, or tensors or memrefs with a rank, of {', '.join(DTYPES)}.",
            location,
        )
    if not shaped:
        return Formal(name, "scalar", (), element, location)
    shape = tuple(None if extent < 0 else extent for extent in type.shape)
    return Formal(name, "memref" if isinstance(type, ir.MemRefType) else "tensor", shape, element, location)


def formal_arguments(module: Module) -> tuple[Formal, ...]:
    arguments = module.entry.regions[0].blocks[0].arguments
    return tuple(
        _with_preconditions(
            formal(module.name(each), each.type, module.location(each)), read_preconditions(module.entry, at)
        )
        for at, each in enumerate(arguments)
    )


def _with_preconditions(formal: Formal, preconditions: Preconditions) -> Formal:
    dtype, strides, value = preconditions
    bits = 8 * DTYPES[formal.element].itemsize
    if (
        (dtype and not (DTYPES[formal.element].kind in "iu" and dtype in (f"int{bits}", f"uint{bits}")))
        or (strides is not None and len(strides) != len(formal.shape))
        or (value is not None and not (is_integer(formal.element) and value in integer_range(formal.element)))
    ):
        raise Error(f'the attributes of "{formal.name}" don\'t fit its type. Remove them.', formal.location)
    return replace(formal, value=value, preconditions=preconditions)


def formal_results(module: Module) -> tuple[Formal, ...]:
    types = module.entry.attributes["function_type"].value.results
    return tuple(formal(f"result{at}", type, module.location(module.entry)) for at, type in enumerate(types))


def specialized(
    formals: Sequence[Formal], args: Sequence[Any], keep: Collection[str], where: Location
) -> tuple[Formal, ...]:
    names = [each.name for each in formals]
    if len(args) != len(formals):
        raise Error(
            f"specialize() was given {len(args)} arguments. Pass one for each of {', '.join(names)}.", where
        )
    for name in keep:
        if name not in names:
            raise Error(f'there is no argument "{name}" to keep. {suggest(name, names)}', where)
    return tuple(_specialized(each, arg, each.name in keep) for each, arg in zip(formals, args, strict=True))


def _specialized(formal: Formal, arg: Any, kept: bool) -> Formal:
    if problem := own_rules(arg):
        raise Error(f'"{formal.name}" was given {problem}.', formal.location)
    given = arg if isinstance(arg, Spec) else np.asarray(arg)
    fits = len(given.shape) == len(formal.shape) and all(
        declared in (None, extent) for declared, extent in zip(formal.shape, given.shape, strict=True)
    )
    if not fits:
        declared = ", ".join("?" if extent is None else str(extent) for extent in formal.shape)
        raise Error(
            f'"{formal.name}" was given the shape {given.shape}. It must be ({declared}).', formal.location
        )
    wanted, dtype = formal.dtype, given.dtype.newbyteorder("=")
    if formal.kind != "scalar":
        signless = is_integer(formal.element) and not formal.preconditions.dtype
        if dtype != wanted and not (signless and dtype == f"u{wanted.itemsize}"):
            raise Error(f'"{formal.name}" was given {given.dtype}. Convert it to {wanted}.', formal.location)
        return replace(formal, shape=tuple(given.shape))
    if not is_integer(formal.element) or (isinstance(given, Spec) and not kept):
        return formal
    if kept or isinstance(given, Spec):
        return _fixed(formal, None)
    values = range(np.iinfo(wanted).max + 1) if wanted.kind == "u" else integer_range(formal.element)
    if dtype.kind not in "iub" or int(given) not in values:
        raise Error(
            f'"{formal.name}" was given {arg!r}. It must be an integer that fits {formal.element}.',
            formal.location,
        )
    return _fixed(formal, wrapped(int(given), formal.element))


def _fixed(formal: Formal, value: int | None) -> Formal:
    if formal.value not in (None, value):
        remedy = (
            "Specialise the original program instead."
            if formal.preconditions.value is None
            else retracing_advice(formal.dtype)
        )
        raise Error(f'"{formal.name}" is fixed already. It must be {formal.fixed}. {remedy}', formal.location)
    return replace(formal, value=value)
