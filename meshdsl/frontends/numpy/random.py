"""Random numbers that depend only on a key and on their position, so each rank makes its own part.

A key is an integer or a tuple of them, such as `(seed, step)`, and any of them may be traced. The bits are
Threefry-2x32's. No product here is added to anything, so fused multiply-adds can't change a result.
"""

import math
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, ParamSpec

import numpy as np
from numpy.typing import DTypeLike

from meshdsl.errors import Error
from meshdsl.frontends.numpy.arrays import Traced, cast
from meshdsl.frontends.numpy.dispatch import record
from meshdsl.frontends.numpy.frames import here
from meshdsl.frontends.numpy.library.creation import flat_iota
from meshdsl.frontends.numpy.recording import DATA, active

Shape = int | Sequence[int]
Arguments = ParamSpec("Arguments")

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_PARITY = 0x1BD11BDA
_TERMS = 9
"""Of the continued fractions, which then are as exact as an f64."""


def _drawing(function: Callable[Arguments, Any]) -> Callable[Arguments, Any]:
    @wraps(function)
    def draw(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Any:
        with np.errstate(over="ignore"):
            if active():
                return record(f"md.random.{function.__name__}", function, *args, **kwargs)
            return function(*args, **kwargs)

    return draw


@_drawing
def bits(key: Any, shape: Shape = ()) -> Any:
    """Draw 64 random bits for each element.

    Args:
        key: An integer or a tuple of integers, traced or not. Equal keys give equal numbers.
        shape: That of the result.

    Example:
        >>> md.random.bits((7, 0), 3).dtype
        dtype('uint64')
    """
    return _bits(_key(key), shape)


@_drawing
def uniform(key: Any, shape: Shape = (), dtype: DTypeLike = np.float64) -> Any:
    """Draw floats uniformly from [0, 1).

    Args:
        key: An integer or a tuple of integers, traced or not. Equal keys give equal numbers.
        shape: That of the result.
        dtype: `float16`, `float32` or `float64`.

    Example:
        >>> float(md.random.uniform(7, 10_000).mean().round(1))
        0.5
    """
    digits = np.finfo(_float_type(dtype)).nmant + 1
    return ((bits(key, shape) >> (64 - digits)).astype(np.int64) / 2.0**digits).astype(dtype)


@_drawing
def integers(key: Any, low: int, high: int, shape: Shape = (), dtype: Any = np.int64) -> Any:
    """Draw integers uniformly from `range(low, high)`.

    Args:
        key: An integer or a tuple of integers, traced or not. Equal keys give equal numbers.
        low: The least value.
        high: One more than the greatest, and at most 2**48 above `low`.
        shape: That of the result.
        dtype: An integer type that holds the range.

    Example:
        >>> np.unique(md.random.integers(7, 1, 7, 1000))
        array([1, 2, 3, 4, 5, 6])
    """
    limits = np.iinfo(np.dtype(dtype)) if np.dtype(dtype).kind in "iu" else None
    if not limits or not limits.min <= low < high <= min(limits.max + 1, low + 2**48):
        raise Error(
            f"{low} to {high} is no range of {np.dtype(dtype)} to draw from. "
            "Give an integer type, and from 1 to 2**48 of its values.",
            here(),
        )
    return (bits(key, shape) % int(high - low)).astype(dtype) + np.dtype(dtype).type(low)


@_drawing
def normal(key: Any, shape: Shape = (), dtype: DTypeLike = np.float64) -> Any:
    """Draw floats from the standard normal distribution, by the Box-Muller transform.

    Args:
        key: An integer or a tuple of integers, traced or not. Equal keys give equal numbers.
        shape: That of the result.
        dtype: `float16`, `float32` or `float64`.

    Example:
        >>> float(md.random.normal(7, 10_000).std().round(1))
        1.0
    """
    words = _key(key)
    first, second = _bits(words, shape), _bits(threefry(words, (np.uint32(0), np.uint32(_PARITY))), shape)
    tangent = _continued(_inside(second) * (math.pi / 4), lambda term: 1)
    size = np.sqrt(_logarithm(_inside(first)) * -8) / (tangent + 1 / tangent)
    return np.where(second & 1, size, -size).astype(_float_type(dtype))[()]


def threefry(key: tuple[Any, Any], counter: tuple[Any, Any]) -> tuple[Any, Any]:
    """20 rounds, on pairs of uint32."""
    schedule = (*key, key[0] ^ key[1] ^ _PARITY)
    a, b = counter[0] + key[0], counter[1] + key[1]
    for group in range(1, 6):
        for turn in _ROTATIONS[(group - 1) % 2]:
            a = a + b
            b = ((b << turn) | (b >> (32 - turn))) ^ a
        a, b = a + schedule[group % 3], b + (schedule[(group + 1) % 3] + group)
    return a, b


def _key(key: Any) -> tuple[Any, Any]:
    words = (np.uint32(0), np.uint32(0))
    for part in key if isinstance(key, tuple | list) else [key]:
        number = cast(part, part.dtype) if isinstance(part, Traced) else np.asarray(part)
        if number.shape or number.dtype.kind not in "iu":
            raise Error(
                f"{part!r} is no key. Give an integer of 64 bits, or a tuple such as (seed, step).", here()
            )
        words = threefry(words, _halves(number.astype(np.uint64)))
    return words


def _halves(numbers: Any) -> tuple[Any, Any]:
    return (numbers >> 32).astype(np.uint32), numbers.astype(np.uint32)


def _bits(words: tuple[Any, Any], shape: Shape) -> Any:
    extents = np.broadcast_shapes(shape)
    if trace := active():
        trace.origins |= {DATA}
        counters = cast(flat_iota(extents), np.uint64)
    else:
        counters = np.arange(math.prod(extents), dtype=np.uint64).reshape(extents)
    high, low = threefry(words, _halves(counters))
    return (high.astype(np.uint64) << 32) | low


def _float_type(dtype: DTypeLike) -> Any:
    if np.dtype(dtype) not in (np.float16, np.float32, np.float64):
        raise Error(f"these numbers can't be {np.dtype(dtype)}. Ask for float16, float32 or float64.", here())
    return np.dtype(dtype)


def _inside(words: Any) -> Any:
    """Uniform between 0 and 1, and never either."""
    return ((words >> 11) | 1).astype(np.int64) / 2.0**53


def _continued(x: Any, weight: Callable[[int], int]) -> Any:
    """x / (1 - w(1) x² / (3 - w(2) x² / (5 - …))), which is tan x for w = 1, and atanh x for w(n) = n²."""
    square, tail = x * x, 2.0 * _TERMS + 1
    for term in range(_TERMS, 0, -1):
        tail = (2 * term - 1) - square * weight(term) / tail
    return x / tail


def _logarithm(x: Any) -> Any:
    pattern = x.view(np.int64)
    exponent = (pattern - int(np.float64(math.sqrt(0.5)).view(np.int64))) >> 52
    near_one = (pattern - (exponent << 52)).view(np.float64)
    return 2 * _continued((near_one - 1) / (near_one + 1), lambda term: term * term) + exponent / math.log2(
        math.e
    )
