"""The specs of the standard collectives, for pricing one on its own."""

from collections.abc import Callable, Iterable, Sequence
from numbers import Real

from meshdsl.collectives.spec import CommSpec, Group, Piece
from meshdsl.errors import Error, caller, suggest


def _shares(size: int, ranks: Sequence[int]) -> list[tuple[int, int]]:
    """Each rank with its part of `size`, as `numpy.array_split` cuts it."""
    each, spare = divmod(size, len(ranks))
    return [(rank, each + (index < spare)) for index, rank in enumerate(ranks)]


def _group(ranks: Iterable[int], without: int | None = None) -> Group:
    return tuple(sorted(rank for rank in ranks if rank != without))


_PIECES: dict[str, Callable[[Sequence[int], int], list[Piece]]] = {
    "all_reduce": lambda ranks, size: [Piece(size, _group(ranks), _group(ranks))],
    "reduce": lambda ranks, size: [Piece(size, _group(ranks), (ranks[0],))],
    "reduce_scatter": lambda ranks, size: [Piece(n, _group(ranks), (r,)) for r, n in _shares(size, ranks)],
    "all_gather": lambda ranks, size: [Piece(n, (r,), _group(ranks, r)) for r, n in _shares(size, ranks)],
    "broadcast": lambda ranks, size: [Piece(size, (ranks[0],), _group(ranks[1:]))],
    "scatter": lambda ranks, size: [Piece(n, (ranks[0],), (r,)) for r, n in _shares(size, ranks)[1:]],
    "gather": lambda ranks, size: [Piece(n, (r,), (ranks[0],)) for r, n in _shares(size, ranks)[1:]],
    "all_to_all": lambda ranks, size: [
        Piece(n, (source,), (target,))
        for source in ranks
        for target, n in _shares(size, ranks)
        if source != target
    ],
}
KINDS = tuple(_PIECES)


def collective_spec(kind: str, groups: Iterable[Iterable[int]], nbytes: int) -> CommSpec:
    """One collective in each group at once. A group's first rank is its root.

    `nbytes` is the largest buffer that a rank has, which is the whole of what is reduced, gathered,
    scattered or broadcast, and for an all-to-all what each rank starts with. Elements are 4 bytes wide where
    that divides it.
    """
    if kind not in _PIECES:
        raise Error(f'There is no collective "{kind}". {suggest(kind, KINDS)}', caller())
    if not isinstance(nbytes, Real) or not 0 <= nbytes < 2**50 or nbytes % 1:
        raise Error(f"A collective cannot carry {nbytes!r} bytes. Give a whole number from 0 up.", caller())
    itemsize = 1 if nbytes % 4 else 4
    members = [[int(rank) for rank in group] for group in groups]
    if any(not ranks or len(set(ranks)) < len(ranks) for ranks in members):
        raise Error("A group is empty or repeats a rank. List each of its ranks once.", caller())
    pieces = [piece for ranks in members for piece in _PIECES[kind](ranks, int(nbytes) // itemsize)]
    return CommSpec(tuple(pieces), itemsize, reduces="reduce" in kind)
