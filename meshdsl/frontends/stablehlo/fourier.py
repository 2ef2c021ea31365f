"""Fourier transforms, as Cooley and Tukey's products with small matrices."""

import math

import numpy as np

from meshdsl.errors import Error
from meshdsl.frontends.stablehlo.converter import Converter, Handler
from meshdsl.frontends.stablehlo.elementwise import parameter
from meshdsl.frontends.stablehlo.movement import reshaped
from meshdsl.frontends.stablehlo.numbers import call, converted, number
from meshdsl.frontends.stablehlo.ops import Op
from meshdsl.frontends.stablehlo.tensors import Tensor, dims
from meshdsl.scalar.expressions import binary, compare, constant, select
from meshdsl.support.element_types import DTYPES

_LONGEST_DIRECT = 32
_LARGEST_PRIME = 4096


def _roots(converter: Converter, rows: int, columns: int, period: int, element: str) -> Tensor:
    """exp(2πi × row × column / period)"""
    turns = np.outer(np.arange(rows), np.arange(columns)) % abs(period) / period
    return parameter(converter, np.exp(2j * np.pi * turns).astype(DTYPES[element]), element, "roots")


def _transformed(converter: Converter, source: Tensor, dim: int, sign: int) -> Tensor:
    shape, length, element = source.shape, source.shape[dim], source.element
    first = next(each for each in range(math.isqrt(length), 0, -1) if length % each == 0)
    if length <= _LONGEST_DIRECT or first == 1:
        if length > _LARGEST_PRIME:
            raise Error(
                f"stablehlo.fft can't be converted for the prime factor {length}. Pad to another length."
            )
        *at, summed = dims(source.rank + 1)
        root = _roots(converter, length, length, sign * length, element).at([at[dim], summed])
        term = call("complex.mul", converter.stored(source).at([*at[:dim], summed, *at[dim + 1 :]]), root)
        return converter.reduced(
            shape, [length], [number(0, element)], lambda total: [call("complex.add", *total, term)]
        )[0]
    second, at = length // first, dims(source.rank + 1)
    before, (major, minor), after = at[:dim], at[dim : dim + 2], at[dim + 2 :]
    folded = source.view(
        [*shape[:dim], first, second, *shape[dim + 1 :]], [*before, major * second + minor, *after]
    )
    halfway = _transformed(converter, folded, dim, sign)
    twiddle = _roots(converter, first, second, sign * length, element).at([major, minor])
    turned = Tensor(halfway.shape, call("complex.mul", halfway.expression, twiddle))
    swapped = turned.view([*shape[:dim], second, first, *shape[dim + 1 :]], [*before, minor, major, *after])
    return reshaped(converter, _transformed(converter, swapped, dim, sign), shape)


def _mirrored(half: Tensor, length: int) -> Tensor:
    """The whole spectrum of real numbers, along the last dimension."""
    *others, last = dims(half.rank)
    value = half.at([*others, binary("arith.minsi", last, constant(length) - last)])
    return Tensor(
        (*half.shape[:-1], length),
        select(compare("sle", last * 2, length), value, call("complex.conj", value)),
    )


def _fft(converter: Converter, op: Op, source: Tensor) -> Tensor:
    form, lengths, element = op["fft_type"], op["fft_length"], op.result.element
    *others, last = range(source.rank - len(lengths), source.rank)
    if form.startswith("I"):
        for dim in (*others, last):
            source = _mirrored(source, lengths[-1]) if form == "IRFFT" and dim == last else source
            source = _transformed(converter, source, dim, 1)
        scaled = call("complex.mul", source.expression, number(1 / math.prod(lengths), source.element))
        return Tensor(source.shape, converted(scaled, source.element, element))
    source = _transformed(
        converter, Tensor(source.shape, converted(source.expression, source.element, element)), last, -1
    )
    source = Tensor(op.result.shape, source.expression)
    for dim in others:
        source = _transformed(converter, source, dim, -1)
    return source


HANDLERS: dict[str, Handler] = {"fft": _fft}
