"""Discrete Fourier transforms. Most are one routine, and the other lengths are reduced to such."""

import math
from collections.abc import Sequence
from itertools import count

import numpy as np

from meshdsl.graph.routines.fft import FourierTransform, is_smooth
from meshdsl.scalar.expressions import Scalar, binary, compare, constant, select
from meshdsl.support.fourier import roots_of_unity
from meshdsl.tensor.builder import generate, stored
from meshdsl.tensor.dtypes import DType, real_type
from meshdsl.tensor.elements import read, variable, variables
from meshdsl.tensor.ir import ConstantOp, EmptyOp, FunctionArgument, IterArg, Shape, Value
from meshdsl.tensor.ops.casts import converted
from meshdsl.tensor.ops.creation import cast, element, read_as
from meshdsl.tensor.ops.movement import padded_copy, reshape, view
from meshdsl.tensor.ops.policy import XLA
from meshdsl.tensor.ops.routines import along, apply_routine
from meshdsl.tensor.ops.scalars import call, literal, parts

_WIDE = np.dtype(np.complex128)
_LEAST_FOLDED = 4096
_LEAST_SIDE = 8


def fft(source: Value, dim: int, inverse: bool = False, scale: float = 1) -> Value:
    """Of complex numbers. In either direction, only `scale` normalises it."""
    length = source.shape[dim]
    if rows := _folding(source, dim, length):
        return _four_step(source, dim, rows, inverse, scale)
    if not is_smooth(length):
        return _bluestein(source, dim, inverse, scale)
    return _apply(FourierTransform(dim, length, inverse, False, scale), source, length, source.dtype)


def rfft(source: Value, dim: int, scale: float = 1) -> Value:
    """The frequencies from 0 up, of real numbers."""
    length, dtype = source.shape[dim], np.promote_types(source.dtype, np.complex64)
    if _goes_in_pairs(source, dim, length):
        return _apply(FourierTransform(dim, length, False, True, scale), source, length // 2 + 1, dtype)
    spectrum = element(fft(cast(source, dtype), dim, scale=scale))
    return generate(_resized(source, dim, length // 2 + 1), dtype, _hermitian(spectrum, dim, length))


def irfft(half: Value, dim: int, length: int, scale: float = 1) -> Value:
    """`scale × length` times the real numbers whose `rfft` this is."""
    if _goes_in_pairs(half, dim, length):
        return _apply(FourierTransform(dim, length, True, True, scale), half, length, real_type(half.dtype))
    at = list(variables(len(half.shape)))
    at[dim] = binary("arith.minsi", at[dim], constant(length) - at[dim])
    spectrum = generate(_resized(half, dim, length), half.dtype, _hermitian(read(half, at), dim, length))
    return cast(fft(spectrum, dim, True, scale), real_type(half.dtype))


def fftn(
    source: Value, dims: Sequence[int], inverse: bool, scale: float, real_length: int | None = None
) -> Value:
    """Along several dimensions. With `real_length`, the signal is real, and the last one is halved.

    The inverse takes them in the opposite order, so it begins where the forward transform leaves its result.
    """
    *others, last = dims
    if inverse:
        for dim in others:
            source = fft(source, dim, True)
        return (
            fft(source, last, True, scale) if real_length is None else irfft(source, last, real_length, scale)
        )
    source = fft(source, last, False, scale) if real_length is None else rfft(source, last, scale)
    for dim in reversed(others):
        source = fft(source, dim)
    return source


def _apply(routine: FourierTransform, source: Value, extent: int, dtype: DType) -> Value:
    if not routine.real and not isinstance(source, FunctionArgument | IterArg):
        # Most temporaries have no other reader. Overwriting one saves mapping new pages.
        signature = "->" + along(len(source.shape), {routine.dim: "n"})
        return apply_routine(routine, signature, [], [source], whole="n")[0]
    loops = "nk" if routine.real else "nn"
    signature = "->".join(along(len(source.shape), {routine.dim: loop}) for loop in loops)
    result = EmptyOp(_resized(source, routine.dim, extent), dtype)
    return apply_routine(routine, signature, [source], [result], whole=loops)[0]


def _resized(source: Value, dim: int, *extents: int) -> Shape:
    return (*source.shape[:dim], *extents, *source.shape[dim + 1 :])


def _goes_in_pairs(source: Value, dim: int, length: int) -> bool:
    return length % 2 == 0 and is_smooth(length) and not _folding(source, dim, length)


def _hermitian(number: Scalar, dim: int, length: int) -> Scalar:
    """A real signal's spectrum: real at frequency 0 and at half the length, and conjugated beyond."""
    (real, imag), frequency = parts(number), variable(dim)
    imag = select(compare("sgt", frequency * 2, length), call("arith.negf", imag), imag)
    for twice in (0, length):
        imag = select(compare("eq", frequency * 2, twice), literal(0, imag.type), imag)
    return call("complex.create", real, imag, type=number.type)


def _folding(source: Value, dim: int, length: int) -> int:
    """Into how many rows to fold each line, or 0. A few long lines would leave ranks and lanes idle."""
    lines = source.size // source.shape[dim]
    if length < max(_LEAST_FOLDED, 256 * lines):
        return 0
    return next((each for each in range(math.isqrt(length), _LEAST_SIDE - 1, -1) if length % each == 0), 0)


def _four_step(source: Value, dim: int, rows: int, inverse: bool, scale: float) -> Value:
    """With each line as a matrix: transform its columns, twiddle, transpose, and transform them again."""
    length, at = source.shape[dim], variables(len(source.shape) + 1)
    columns, before, (major, minor), after = length // rows, at[:dim], at[dim : dim + 2], at[dim + 2 :]
    matrix = view(source, _resized(source, dim, rows, columns), [*before, major * columns + minor, *after])
    halfway = read(fft(matrix, dim, inverse), [*before, minor, major, *after])
    twiddled = call("complex.mul", halfway, _root(major * minor, length, inverse, source.dtype))
    transposed = generate(_resized(source, dim, columns, rows), source.dtype, twiddled)
    return reshape(fft(transposed, dim, inverse, scale), source.shape)


def _bluestein(source: Value, dim: int, inverse: bool, scale: float) -> Value:
    """As a convolution with a chirp, by transforms of a longer length that has only small factors."""
    length, dtype, at = source.shape[dim], source.dtype, variable(0)
    padded = fast_length(2 * length - 1)
    chirp = stored(generate([length], _WIDE, _root(at * at % (2 * length), 2 * length, inverse, _WIDE)))
    distance = binary("arith.minsi", at, constant(padded) - at)
    tap = call("complex.conj", _root(distance * distance % (2 * length), 2 * length, inverse, _WIDE))
    taps = generate([padded], _WIDE, select(compare("slt", distance, length), tap, literal(0, _WIDE)))

    def times(value: Value, factors: Value) -> Value:
        product = call("complex.mul", element(value), read_as(factors, [variable(dim)], dtype))
        return generate(_resized(value, dim, factors.shape[0]), dtype, product)

    padding = [(0, (padded - length) * (each == dim)) for each in range(len(source.shape))]
    signal = padded_copy(times(source, chirp), padding, [[literal(0, dtype)] * 2] * len(padding))
    if _folding(signal, dim, padded):
        response = fft(taps, 0, scale=scale / padded)
    else:  # It is one line among many, so each rank can afford its own copy, and nothing is sent.
        response = _apply(FourierTransform(0, padded, False, False, scale / padded), taps, padded, _WIDE)
    spectrum = times(fft(signal, dim), response)
    return times(fft(spectrum, dim, True), chirp)


def fast_length(least: int) -> int:
    """The next that is a power of two times a small odd number."""
    return min(next(odd << twos for twos in count() if odd << twos >= least) for odd in (1, 3, 5, 9, 15))


def _root(power: Scalar, order: int, inverse: bool, dtype: DType) -> Scalar:
    """exp(∓2πi × power / order), for a power below the order. It is a product from two short tables."""
    base = 1 << (order.bit_length() + 1) // 2
    tables = (
        ConstantOp(powers.shape, _WIDE, roots_of_unity(-powers if inverse else powers, order))
        for powers in (np.arange(0, order, base), np.arange(base))
    )
    high, low = (read(table, [at]) for table, at in zip(tables, (power // base, power % base), strict=True))
    return converted(call("complex.mul", high, low), _WIDE, dtype, XLA)
