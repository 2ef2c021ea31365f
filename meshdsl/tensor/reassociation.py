"""Which dimensions a reshape merges and splits."""

import math

from meshdsl.tensor.ir import Shape


def reassociation(shape: Shape, new: Shape) -> list[tuple[list[int], list[int]]]:
    """The shortest runs of dimensions that hold the same elements in both shapes, which have some."""
    found: list[tuple[list[int], list[int]]] = []
    old_dims, new_dims = list(range(len(shape))), list(range(len(new)))
    while old_dims and new_dims:
        ours, theirs = [old_dims.pop(0)], [new_dims.pop(0)]
        while gap := math.prod(shape[dim] for dim in ours) - math.prod(new[dim] for dim in theirs):
            (theirs if gap > 0 else ours).append((new_dims if gap > 0 else old_dims).pop(0))
        found.append((ours, theirs))
    found[-1][0].extend(old_dims)
    found[-1][1].extend(new_dims)
    return found
