"""Hold a result's error against that of the user's own framework."""

import numpy as np


def assert_as_accurate(ours, theirs, exact, name=""):
    """In the root mean square. A last rounding, or one on each of two ranks, can't be avoided."""
    ours, theirs = np.asarray(ours), np.asarray(theirs)
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), name

    def size(values):
        return float(np.sqrt(np.mean(np.abs(values) ** 2)))

    errors = [size(each.astype(exact.dtype) - exact) for each in (ours, theirs)]
    assert errors[0] <= max(errors[1], np.finfo(ours.dtype).eps * size(exact)), (name, errors)
