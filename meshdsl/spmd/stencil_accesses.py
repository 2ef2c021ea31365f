"""Merge the accesses of a stencil, which differ only in their offsets."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache

from meshdsl.graph.kernels import AccessMap, Subscript


@lru_cache(maxsize=1024)
def joined(accesses: tuple[AccessMap, ...]) -> tuple[AccessMap, ...]:
    """Fewer accesses that reach the same elements. Each arm of a stencil's star becomes one."""
    if len(accesses) <= 2:
        return accesses
    first = accesses[0]
    for dim in range(len(first)):
        lines: dict[AccessMap, list[Subscript]] = defaultdict(list)
        for access in sorted(accesses, key=lambda each: each[dim].low):
            each = access[dim]
            line = lines[(*access[:dim], replace(each, low=0, high=0), *access[dim + 1 :])]
            if line and each.low <= line[-1].high + 1:
                line[-1] = replace(line[-1], high=max(line[-1].high, each.high))
            else:
                line.append(each)
        accesses = tuple((*key[:dim], each, *key[dim + 1 :]) for key, line in lines.items() for each in line)
    # A halo is recognised by a read set of several parts.
    return accesses if len(accesses) > 1 else (*accesses, first)


def spanning(accesses: Iterable[AccessMap]) -> list[AccessMap]:
    """One access for all those that differ only in their offsets."""
    merged: dict[AccessMap, AccessMap] = {}
    for access in accesses:
        key = tuple(replace(each, low=0, high=0) for each in access)
        merged[key] = tuple(
            replace(new, low=min(new.low, old.low), high=max(new.high, old.high))
            for new, old in zip(access, merged.get(key, access), strict=True)
        )
    return list(merged.values())
