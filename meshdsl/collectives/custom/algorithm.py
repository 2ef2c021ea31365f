"""The class that users derive their algorithms from, and the transfers that those give."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from meshdsl.collectives.algorithms.registry import ALGORITHM_NAMES
from meshdsl.collectives.custom.groups import GroupExchange
from meshdsl.errors import Error, caller


class Send(NamedTuple):
    """A transfer in a round of an `md.Algorithm`. A plain tuple of the same items will do.

    Args:
        source: The rank that sends what it had when the round began.
        target: The rank that receives it.
        elements: A range of the exchange's elements, or several. An empty one sends nothing.
        combines: Whether the target reduces them with its own, instead of overwriting those.

    Example:
        >>> md.Send(0, 1, range(8), combines=True).target
        1
    """

    source: int
    target: int
    elements: range | Iterable[range]
    combines: bool = False


class Algorithm:
    """The base of your own collective algorithm. `mesh.force` and `mesh.collective` take an instance.

    Reports call it by its attribute `name` if it has one, and else by its class's name.

    Example:
        >>> class Star(md.Algorithm):
        ...     def rounds(self, exchange):
        ...         hub, *others = exchange.ranks
        ...         everything = [piece.elements for piece in exchange.pieces]
        ...         yield [md.Send(rank, hub, everything, combines=True) for rank in others]
        ...         yield [md.Send(hub, rank, everything) for rank in others]
        >>> star = mesh.collective("all_reduce", "data", 1024, Star())
        >>> star.algorithm, len(star.rounds), star.nbytes
        ('Star', 2, 2048)
    """

    def rounds(self, exchange: GroupExchange) -> Iterable[Iterable[Send]]:
        """Return or yield the rounds of one group of ranks. Those of all groups run side by side.

        Args:
            exchange: The group's `kind`, `ranks` and `pieces`, and the topology's `graph`.

        Example:
            >>> class Direct(md.Algorithm):
            ...     def rounds(self, exchange):
            ...         yield [(x.holders[0], to, x.elements) for x in exchange.pieces for to in x.receivers]
            >>> mesh.collective("all_gather", "data", 64, Direct()).nbytes
            64
        """
        raise NotImplementedError("define the method rounds(self, exchange)")

    def applies(self, exchange: GroupExchange) -> bool:
        """Whether it handles this exchange. If not, in any group, the planner chooses an algorithm.

        Args:
            exchange: As for `rounds`.

        Example:
            >>> class ForLargeSums(md.Algorithm):
            ...     def applies(self, exchange):
            ...         return exchange.kind == "all_reduce" and exchange.nbytes >= 2**20
        """
        return True


def name_of(algorithm: str | Algorithm) -> str:
    if isinstance(algorithm, str):
        return algorithm
    return checked_name(getattr(algorithm, "name", type(algorithm).__name__))


def checked_name(name: object) -> str:
    if not isinstance(name, str) or not re.fullmatch(r"[\w.-]{1,64}", name):
        raise Error(
            f'{name!r} is no name for an algorithm. Use up to 64 letters, digits, "_", "." and "-".', caller()
        )
    if name in ALGORITHM_NAMES:
        raise Error(
            f'"{name}" is the name of one of meshdsl\'s algorithms. Give yours another, such as "my_{name}".',
            caller(),
        )
    return name
