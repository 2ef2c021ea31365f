"""What an exchange must achieve, whatever algorithm achieves it."""

from dataclasses import dataclass
from typing import NamedTuple

Group = tuple[int, ...]
"""Ranks, in ascending order."""


class Piece(NamedTuple):
    """A run of elements that the same ranks hold and the same ranks want."""

    size: int
    holders: Group
    wanters: Group


@dataclass(frozen=True)
class CommSpec:
    """Pieces to deliver. Laid end to end, they give each element the position that transfers name it by.

    Without `reduces`, a piece's holders have equal copies, and none of them is among its wanters.
    With it, each holder has one term of the piece, and the wanters, who are holders, get their combination.
    """

    pieces: tuple[Piece, ...]
    itemsize: int
    reduces: bool = False
