"""Arithmetic that planning and building a Fourier transform share."""

from typing import Any

import numpy as np


def prime_factors(number: int) -> list[int]:
    """In rising order, with repeats."""
    factors, divisor = [], 2
    while divisor * divisor <= number:
        if number % divisor:
            divisor += 1
        else:
            factors.append(divisor)
            number //= divisor
    return factors + [number] * (number > 1)


def roots_of_unity(powers: Any, order: int) -> Any:
    """exp(-2πi × powers / order). Whole quarter turns are taken out first, so they add no error."""
    quarters = (8 * powers + order) // (2 * order)
    angles = (4 * powers - quarters * order) * np.arccos(np.longdouble(0)) / order
    return (np.exp(-1j * angles) * np.array([1, -1j, -1, 1j])[quarters % 4]).astype(np.complex128)
