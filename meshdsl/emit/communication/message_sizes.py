"""How long the messages are in which a transfer goes.

A long message waits for its receiver's answer before it leaves. A short one leaves at once.
"""

from functools import cache

from meshdsl.collectives.algorithms.sparse import Sparse
from meshdsl.collectives.rounds import Transfer
from meshdsl.collectives.selection import Exchange
from meshdsl.emit.communication.chunking import LONGEST_SHORT

LARGEST_MESSAGE = 2**30
"""In bytes. MPI counts in 32 bits."""

_EAGER_IN_A_HOST, _EAGER_OVER_TCP = 3968, 60_000
"""What leaves at once, in bytes, with room for the library's header."""
_SLOW_LINK = 2e9
"""In bytes a second. On a slower path the answer would queue behind the data that goes the other way."""
_MOST_MESSAGES = 2**12


class MessageSizes:
    def __init__(self, exchange: Exchange) -> None:
        self._exchange, self._hosts = exchange, exchange.network.node_numbers
        self._is_slow = cache(lambda source, target: exchange.network.bandwidth(source, target) < _SLOW_LINK)

    def __call__(self, transfer: Transfer) -> int:
        if isinstance(self._exchange, Sparse):
            return LARGEST_MESSAGE
        if self._hosts[transfer.source] == self._hosts[transfer.target]:
            return _EAGER_IN_A_HOST if transfer.nbytes <= LONGEST_SHORT else LARGEST_MESSAGE
        is_long = (
            transfer.nbytes > _EAGER_OVER_TCP and self._exchange.nbytes <= _MOST_MESSAGES * _EAGER_OVER_TCP
        )
        return (
            _EAGER_OVER_TCP
            if is_long and self._is_slow(transfer.source, transfer.target)
            else LARGEST_MESSAGE
        )
