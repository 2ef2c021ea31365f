"""A seeded sample of the NumPy sweep, and that its judge can tell."""

import random

import numpy as np
import pytest

from tests.conformance.numpy_cases import Case, all_cases
from tests.conformance.numpy_sweep import fault, numpys, outcomes

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("dtype", ["i1", "f4", "c8"])
def test_a_sample_is_right_or_refused(dtype):
    sample = random.Random(dtype).sample([each for each in all_cases() if each.dtype == dtype], 16)
    found = list(outcomes(sample))
    assert not [(case.text, reason) for case, verdict, reason in found if verdict == "wrong"]
    assert sum(verdict == "right" for _, verdict, _ in found) >= 12


@pytest.mark.parametrize(
    ("case", "spoil"),
    [
        (Case("x / 3", "f8", "exact"), lambda right: np.nextafter(right, 0)),
        (Case("np.sin(x)", "f4", "ulps"), lambda right: right + 0),
        (Case("np.sin(x)", "c8", "ulps"), lambda right: np.where(abs(right.imag) < 1e-7, right.real, right)),
        (Case("np.sum(s, 1)", "f4", "sum"), np.nan_to_num),
        (Case("np.sum(s, 1)", "i1", "sum"), np.int8),
    ],
)
def test_the_judge_sees_a_last_bit_a_sign_a_small_part_a_nan_and_a_type(case, spoil):
    (right,) = numpys(case)
    assert fault(case, [right]) is None
    assert fault(case, [spoil(right)])
