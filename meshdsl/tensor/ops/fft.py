"""Discrete Fourier transforms along one dimension, by Cooley-Tukey: products with small DFT matrices."""

import math

import numpy as np

from meshdsl.errors import Error
from meshdsl.scalar.expressions import binary, compare, constant, select
from meshdsl.tensor.builder import contract, generate, stored
from meshdsl.tensor.dtypes import DType, real_type
from meshdsl.tensor.elements import read, variables
from meshdsl.tensor.ir import ConstantOp, Value, current_builder
from meshdsl.tensor.ops.creation import cast, element
from meshdsl.tensor.ops.movement import extract_slice, is_inline, reshape, view
from meshdsl.tensor.ops.scalars import call, literal, parts

_LONGEST_DIRECT = 32
_LARGEST_PRIME = 4096


def fft(source: Value, dim: int, inverse: bool = False) -> Value:
    """Of complex numbers. Neither direction is normalised."""
    shape, length, dtype = source.shape, source.shape[dim], source.dtype
    first = next(each for each in range(math.isqrt(length), 0, -1) if length % each == 0)
    at, period = variables(len(shape) + 1), length if inverse else -length
    if length <= _LONGEST_DIRECT or first == 1:
        if length > _LARGEST_PRIME:
            message = f"an FFT can't be compiled for the prime factor {length}. Pad to another length."
            raise Error(message, current_builder().location)
        root = read(_roots(length, length, period, dtype), [at[dim], at[-1]])
        term = read(stored(source) if is_inline(source) else source, [*at[:dim], at[-1], *at[dim + 1 : -1]])
        return contract([*shape, length], len(shape), [term, root], dtype)
    second, before, (major, minor), after = length // first, at[:dim], at[dim : dim + 2], at[dim + 2 :]
    folded = [*shape[:dim], first, second, *shape[dim + 1 :]]
    halfway = fft(view(source, folded, [*before, major * second + minor, *after]), dim, inverse)
    twiddle = read(_roots(first, second, period, dtype), [minor, major])
    swapped = generate(
        [*shape[:dim], second, first, *shape[dim + 1 :]],
        dtype,
        call("complex.mul", read(halfway, [*before, minor, major, *after]), twiddle),
    )
    return reshape(fft(swapped, dim, inverse), shape)


def _roots(rows: int, columns: int, period: int, dtype: DType) -> Value:
    """exp(2πi × row × column / period)"""
    turns = np.outer(np.arange(rows), np.arange(columns)) % abs(period) / period
    return ConstantOp((rows, columns), dtype, np.exp(2j * np.pi * turns).astype(dtype))


def rfft(source: Value, dim: int) -> Value:
    """The frequencies from 0 up, of real numbers."""
    spectrum = fft(cast(source, np.promote_types(source.dtype, np.complex64)), dim)
    shape = [extent // 2 + 1 if each == dim else extent for each, extent in enumerate(source.shape)]
    return extract_slice(spectrum, shape, [0] * len(shape))


def irfft(half: Value, dim: int, length: int) -> Value:
    """`length` times the real numbers whose `rfft` this is."""
    shape, at = [*half.shape[:dim], length, *half.shape[dim + 1 :]], variables(len(half.shape))
    value = read(
        half, [*at[:dim], binary("arith.minsi", at[dim], constant(length) - at[dim]), *at[dim + 1 :]]
    )
    mirrored = select(compare("sle", at[dim] * 2, length), value, call("complex.conj", value))
    return cast(fft(generate(shape, half.dtype, mirrored), dim, inverse=True), real_type(half.dtype))


def scaled(source: Value, factor: float) -> Value:
    """For normalising a transform."""
    number, by = element(source), literal(factor, real_type(source.dtype))
    if source.dtype.kind != "c":
        return generate(source.shape, source.dtype, call("arith.mulf", number, by))
    both = (call("arith.mulf", each, by) for each in parts(number))
    return generate(source.shape, source.dtype, call("complex.create", *both, type=number.type))
