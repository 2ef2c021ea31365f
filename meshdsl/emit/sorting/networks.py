"""Bitonic sorting networks on a few vectors.

A wire of the network may be in any lane of any vector. Each stage compares whole vectors, so lanes are
shuffled only where a wire and its partner aren't in the same lane of two vectors, and are never put back.
"""

from collections.abc import Sequence

from meshdsl.emit.sorting.entries import Entry, EntryFormat, shuffled

Wires = tuple[int, ...]
"""The wire in each lane of a vector."""


def sorted_vectors(format: EntryFormat, vectors: Sequence[Entry]) -> list[Entry]:
    """Their number is a power of two, and at least 2."""
    count, size = len(vectors), len(vectors) * format.lanes
    # Neighbouring wires meet most often, so they begin in different vectors.
    network = _Network(format, {tuple(range(at, size, count)): each for at, each in enumerate(vectors)})
    for level in range(1, size.bit_length()):
        network.compare(2**level - 1)
        network.clean(2 ** (level - 1))
    return network.in_order()


def sorted_bitonic(format: EntryFormat, vectors: Sequence[Entry]) -> list[Entry]:
    """For entries that first rise and then fall."""
    lanes = format.lanes
    network = _Network(
        format, {tuple(range(at * lanes, (at + 1) * lanes)): x for at, x in enumerate(vectors)}
    )
    network.clean(len(vectors) * lanes)
    return network.in_order()


class _Network:
    def __init__(self, format: EntryFormat, vectors: dict[Wires, Entry]) -> None:
        self._format, self._vectors = format, vectors

    def clean(self, size: int) -> None:
        """Sorts each bitonic block of this size."""
        while size := size // 2:
            self.compare(size)

    def compare(self, mask: int) -> None:
        """One stage: wires whose numbers differ in these bits meet, and the lower takes the earlier entry."""
        stage = {}
        for one, other in self._pairs(mask):
            firsts = one if one[0] ^ mask in other else tuple(x for x in sorted(one + other) if x < x ^ mask)
            seconds = tuple(wire ^ mask for wire in firsts)
            lows, highs = tuple(map(min, firsts, seconds)), tuple(map(max, firsts, seconds))
            stage[lows], stage[highs] = self._format.ordered(
                self._gather(firsts, one, other), self._gather(seconds, one, other)
            )
        self._vectors = stage

    def in_order(self) -> list[Entry]:
        """Transposes, two vectors at a time, until each has consecutive wires."""
        lanes = self._format.lanes
        while any(max(wires) - min(wires) >= lanes for wires in self._vectors):
            self._vectors = {
                wires: self._gather(wires, *pair)
                for pair in self._pairs(0)
                for both in [tuple(sorted(pair[0] + pair[1]))]
                for wires in (both[:lanes], both[lanes:])
            }
        return [self._gather(tuple(sorted(each)), each, each) for each in sorted(self._vectors)]

    def _pairs(self, mask: int) -> list[tuple[Wires, Wires]]:
        """Each vector with the one that has its partners, or if it has them itself, with its nearest."""
        homes = {wire: wires for wires in self._vectors for wire in wires}
        bits = (mask, *(2**bit for bit in range(len(homes).bit_length() - 1)))
        apart = next(each for each in bits if each not in homes[0])
        return [(wires, other) for wires in self._vectors if wires < (other := homes[wires[0] ^ apart])]

    def _gather(self, wanted: Wires, one: Wires, other: Wires) -> Entry:
        if wanted in (one, other):
            return self._vectors[wanted]
        return shuffled(self._vectors[one], self._vectors[other], list(map((one + other).index, wanted)))
