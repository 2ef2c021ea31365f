"""What an exchange must achieve, whichever algorithm implements it."""

from dataclasses import dataclass
from typing import NamedTuple

Group = tuple[int, ...]
"""Ranks, in ascending order."""


class Piece(NamedTuple):
    """A run of elements that the same ranks hold and the same ranks must receive."""

    size: int
    holders: Group
    receivers: Group


@dataclass(frozen=True)
class CommSpec:
    """The pieces to deliver. Transfers address an element by its position in their concatenation.

    Without `reduces`, a piece's holders have equal copies, and none of them is a receiver.
    With it, each holder has a partial result, and the receivers, which are holders too, get the reduction.
    """

    pieces: tuple[Piece, ...]
    itemsize: int
    reduces: bool = False
