"""Transform a block in place, by mixed-radix Cooley-Tukey with decimation in frequency."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from mlir import ir
from mlir.dialects import arith

from meshdsl.emit.routines.fourier.blocks import Block, ComplexVector, block_type
from meshdsl.mlir.control import for_loop, for_with_results
from meshdsl.mlir.indices import Index, minus, plus, remainder, times
from meshdsl.mlir.memrefs import allocate
from meshdsl.support.element_types import Integers
from meshdsl.support.fourier import prime_factors, roots_of_unity

Read = Callable[[Index], ComplexVector]
Write = Callable[[Index, ComplexVector], None]


def radices(length: int) -> list[int]:
    """The numbers of a radix-8 butterfly fill half of 32 registers."""
    factors = prime_factors(length)
    eights, twos = divmod(factors.count(2), 3)
    evens = [*[8] * (eights - 1), 4, 4] if eights and twos == 1 else [*[8] * eights, *[2**twos] * (twos > 0)]
    return [*(each for each in factors if each != 2), *sorted(evens)]


def positions(length: int) -> Integers:
    """Where `transform` leaves each frequency: at its number with the digits reversed."""
    return np.arange(length).reshape(radices(length)).T.ravel()


def transform(block: Block, length: int) -> None:
    steps = radices(length)
    largest_odd = max((each for each in steps if each % 2), default=1)
    pairs = Block(allocate(block_type(block.element, largest_odd).shape, block.element, on_stack=True))
    if steps:
        _decimate(block, 0, steps, pairs)


def _decimate(block: Block, start: Index, steps: Sequence[int], pairs: Block) -> None:
    """One pass of butterflies, and then each part in turn, so that short parts stay in the cache."""
    radix, span = steps[0], math.prod(steps[1:])
    twiddles = block.table(roots_of_unity(np.outer(range(span), range(radix)), radix * span))
    with for_loop(0, span, name="butterfly") as butterfly:
        first = plus(start, butterfly)

        def read(leg: Index) -> ComplexVector:
            return block[plus(first, times(leg, span))]

        def write(leg: Index, number: ComplexVector) -> None:
            is_plain = span == 1 or (isinstance(leg, int) and leg == 0)
            twiddled = number if is_plain else number * block.look_up(twiddles, butterfly, leg)
            block[plus(first, times(leg, span))] = twiddled

        if radix % 2:
            _odd_butterfly(radix, read, write, pairs)
        else:
            for leg, number in enumerate(_even_butterfly(block, list(map(read, range(radix))))):
                write(leg, number)
    if span > 1:
        with for_loop(0, radix, name="part") as part:
            _decimate(block, plus(start, times(part, span)), steps[1:], pairs)


def _even_butterfly(block: Block, numbers: Sequence[ComplexVector]) -> list[ComplexVector]:
    """The transform of 1, 2, 4 or 8 numbers, in registers."""
    if len(numbers) == 1:
        return list(numbers)
    evens, odds = (_even_butterfly(block, numbers[side::2]) for side in (0, 1))
    for k, number in enumerate(odds):
        quarters, eighths = divmod(8 * k // len(numbers), 2)
        number = (number - number.turned()).scaled(block.splat(math.sqrt(0.5))) if eighths else number
        odds[k] = number.conjugate().turned().conjugate() if quarters else number
    both = list(zip(evens, odds, strict=True))
    return [*(even + odd for even, odd in both), *(even - odd for even, odd in both)]


def _odd_butterfly(radix: int, read: Read, write: Write, pairs: Block) -> None:
    """By the definition, on the sums and differences of opposite legs. LLVM unrolls it for a small radix."""
    end, roots = radix // 2 + 1, pairs.table(roots_of_unity(np.arange(radix), radix))
    first, zero = read(0), pairs.splat(0)

    def pair_up(leg: ir.Value, total: ComplexVector) -> list[ComplexVector]:
        one, other = read(leg), read(minus(radix, leg))
        pairs[leg], pairs[minus(radix, leg)] = one + other, one - other
        return [total + pairs[leg]]

    write(0, *_accumulate(end, [first], pair_up))
    with for_loop(1, end, name="frequency") as frequency:

        def add_terms(leg: ir.Value, even: ComplexVector, odd: ComplexVector) -> list[ComplexVector]:
            root = pairs.look_up(roots, remainder(times(leg, frequency), radix))
            return [
                even.plus_scaled(pairs[leg], root.real),
                odd.plus_scaled(pairs[minus(radix, leg)], root.imag),
            ]

        even, odd = _accumulate(end, [first, ComplexVector(zero, zero)], add_terms)
        write(frequency, even + odd.turned())
        write(minus(radix, frequency), even - odd.turned())


def _accumulate(
    end: int, totals: Sequence[ComplexVector], step: Callable[..., Sequence[ComplexVector]]
) -> list[ComplexVector]:
    """A loop from 1 that carries complex numbers."""

    def parts(numbers: Sequence[ComplexVector]) -> list[ir.Value]:
        return [part for each in numbers for part in (each.real, each.imag)]

    def joined(values: Sequence[ir.Value]) -> list[ComplexVector]:
        return list(map(ComplexVector, values[::2], values[1::2]))

    return joined(
        for_with_results(1, end, parts(totals), lambda at, values: parts(step(at, *joined(values))))
    )


def untangle(block: Block, half: int, position: Callable[[Index], Index], inverse: bool) -> None:
    """Makes the spectrum of real numbers from that of their pairs as `half` complex ones, or the reverse."""
    factor = 1 if inverse else 0.5
    twiddles = -1j * factor * roots_of_unity(np.arange(half // 2 + 1), 2 * half)
    table = block.table(twiddles.conj() if inverse else twiddles)
    if inverse:
        lowest, highest = block[0].real, block[half].real
        block[0] = ComplexVector(arith.addf(lowest, highest), arith.subf(lowest, highest))
    else:
        both = block[0]
        block[0] = ComplexVector(arith.addf(both.real, both.imag), block.splat(0))
        block[half] = ComplexVector(arith.subf(both.real, both.imag), block.splat(0))
    with for_loop(1, half // 2 + 1, name="frequency") as frequency:
        low, high = position(frequency), position(minus(half, frequency))
        one, other = block[low], block[high].conjugate()
        even, odd = (one + other).scaled(block.splat(factor)), (one - other) * block.look_up(table, frequency)
        block[low], block[high] = even + odd, (even - odd).conjugate()
