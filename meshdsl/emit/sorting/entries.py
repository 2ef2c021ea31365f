"""Load, store and compare what is sorted: entries with an element in each of several columns."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from mlir import ir
from mlir.dialects import arith, memref, vector
from mlir.dialects import math as math_ops

from meshdsl.graph.routines.sort import SortKey
from meshdsl.mlir.build import element_type, integer
from meshdsl.mlir.calls import call_shared
from meshdsl.mlir.control import while_loop
from meshdsl.mlir.indices import Index, index, is_less, maximum, minimum, plus, quotient, select

Row = Sequence[ir.Value]
"""A contiguous memref for each column."""
Entry = Sequence[ir.Value]
"""A scalar for each column, or a vector for as many entries as there are lanes."""

_VECTOR_BYTES = 64
"""LLVM divides the vectors for a processor whose own are narrower."""
_MOST_LANES = 16
_INFINITY_BITS = {"f16": 0x7C00, "bf16": 0x7F80, "f32": 0xFF << 23, "f64": 0x7FF << 52}


class EntryFormat:
    """The first columns are the keys. If there are several columns, no two entries have equal keys.

    Values are held as their bits, except a lone column of f32 or f64, for which the processor's own
    minimum and maximum are faster. That must hold no NaN, and its zeros may change their signs.
    """

    def __init__(self, keys: Sequence[SortKey], row: Row) -> None:
        self.keys, self.elements = keys, [column.type.element_type for column in row]
        self.lanes = min(_VECTOR_BYTES * 8 // max(each.width for each in self.elements), _MOST_LANES)
        self.has_unlike_ties = len(row) == 1 and keys[0].kind == "float"
        """Whether entries can tie and yet differ, as the two zeros do, and NaNs."""
        self.holds_floats = self.has_unlike_ties and self.elements[0].width >= 32
        self._types = self.elements if self.holds_floats else [integer(x.width) for x in self.elements]

    def call(self, verb: str, arguments: Sequence[Index], build: Callable[..., None]) -> None:
        """Calls a function that all sorts of this format share."""
        orders = [f"{key.kind}{'_descending' * key.descending}" for key in self.keys]
        call_shared(".".join([verb, *map(str, self.elements), *orders]), list(map(index, arguments)), build)

    def get(self, row: Row, at: Index) -> Entry:
        return [bitcast(memref.load(x, [index(at)]), type) for x, type in zip(row, self._types, strict=True)]

    def put(self, entry: Entry, row: Row, at: Index) -> None:
        for value, column in zip(entry, row, strict=True):
            memref.store(bitcast(value, column.type.element_type), column, [index(at)])

    def first_lanes(self, count: Index) -> ir.Value:
        """A mask. The count may be negative, or more than there are lanes."""
        ramp = arith.constant(
            type := self._vector(integer(32)),
            ir.DenseElementsAttr.get(np.arange(self.lanes, dtype=np.int32), type=type),
        )
        limit = arith.index_cast(integer(32), index(minimum(maximum(count, 0), self.lanes)))
        return arith.cmpi(arith.CmpIPredicate.slt, ramp, vector.broadcast(type, limit))

    def load(self, row: Row, at: Index, mask: ir.Value | None = None) -> Entry:
        """The lanes that are masked off get an entry that precedes no other."""
        entry = []
        for number, (column, element) in enumerate(zip(row, self.elements, strict=True)):
            type = self._vector(element)
            if mask is None:
                loaded = vector.load(type, column, [index(at)])
            else:
                loaded = vector.maskedload(
                    type, column, [index(at)], mask, bitcast(self._last(number), element)
                )
            entry.append(bitcast(loaded, self._types[number]))
        return entry

    def store(self, entry: Entry, row: Row, at: Index, mask: ir.Value) -> None:
        for value, column in zip(entry, row, strict=True):
            vector.maskedstore(column, [index(at)], mask, bitcast(value, column.type.element_type))

    def compress(self, entry: Entry, row: Row, at: Index, mask: ir.Value) -> None:
        """Stores the chosen lanes one after another."""
        for value, column in zip(entry, row, strict=True):
            vector.compressstore(column, [index(at)], mask, bitcast(value, column.type.element_type))

    def broadcast(self, entry: Entry) -> Entry:
        return [vector.broadcast(self._vector(each.type), each) for each in entry]

    def ordinals(self, entry: Entry) -> list[ir.Value]:
        """For each key, a signed integer that orders and ties as it does."""
        return list(map(_ordinal, self.keys, self.elements, entry))

    def precedes(self, first: Entry, second: Entry) -> ir.Value:
        if self.holds_floats:
            relation = arith.CmpFPredicate.OGT if self.keys[0].descending else arith.CmpFPredicate.OLT
            return arith.cmpf(relation, first[0], second[0])
        return lexically_less(self.ordinals(first), self.ordinals(second))

    def ordered(self, first: Entry, second: Entry) -> tuple[Entry, Entry]:
        """The earlier and the later of each lane."""
        swaps = self.precedes(second, first)
        return either(swaps, second, first), either(swaps, first, second)

    def search(self, row: Row, begin: Index, end: Index, is_before: Callable[[Entry], ir.Value]) -> ir.Value:
        """Bisects sorted entries for the first that isn't before."""

        def halve(low: ir.Value, high: ir.Value) -> list[Index]:
            middle = quotient(plus(low, high), 2)
            goes_up = is_before(self.get(row, middle))
            return [select(goes_up, plus(middle, 1), low), select(goes_up, high, middle)]

        return while_loop([begin, end], is_less, halve)[0]

    def _vector(self, element: ir.Type) -> ir.Type:
        return ir.VectorType.get([self.lanes], element)

    def _last(self, column: int) -> ir.Value:
        type, width = self._vector(self._types[column]), self.elements[column].width
        kind, descending = self.keys[column] if column < len(self.keys) else ("signed", False)
        if self.holds_floats:
            return number(type, -math.inf if descending else math.inf)
        sign = -(2 ** (width - 1))
        least = {"signed": sign, "unsigned": 0, "total": -1}.get(kind)
        if least is None:
            least = sign | _INFINITY_BITS[str(self.elements[column])]
        return number(type, least if descending else -1 if kind == "unsigned" else ~sign)


def _ordinal(key: SortKey, element: ir.Type, value: ir.Value) -> ir.Value:
    bits = bitcast(value, integer(element.width))
    zero, most = number(bits.type, 0), number(bits.type, 2 ** (element.width - 1) - 1)
    if key.kind == "unsigned":
        bits = arith.xori(bits, inverted(most))
    elif key.kind == "total":
        bits = arith.select(lexically_less([bits], [zero]), arith.xori(bits, most), bits)
    elif key.kind == "float":
        size = arith.andi(bits, most)
        signed = arith.select(lexically_less([bits], [zero]), arith.subi(zero, size), size)
        bits = arith.select(
            lexically_less([number(bits.type, _INFINITY_BITS[str(element)])], [size]), most, signed
        )
    return inverted(bits) if key.descending else bits


def lexically_less(first: Sequence[ir.Value], second: Sequence[ir.Value]) -> ir.Value:
    """Compares tuples of signed integers."""
    less = arith.cmpi(arith.CmpIPredicate.slt, first[0], second[0])
    if len(first) == 1:
        return less
    ties = arith.cmpi(arith.CmpIPredicate.eq, first[0], second[0])
    return arith.ori(less, arith.andi(ties, lexically_less(first[1:], second[1:])))


def either(condition: ir.Value, then: Sequence[ir.Value], otherwise: Sequence[ir.Value]) -> list[ir.Value]:
    return [arith.select(condition, *pair) for pair in zip(then, otherwise, strict=True)]


def shuffled(first: Entry, second: Entry, lanes: Sequence[int]) -> Entry:
    """The second entry's lanes are numbered after the first's."""
    return [vector.shuffle(*pair, list(lanes)) for pair in zip(first, second, strict=True)]


def population(mask: ir.Value) -> ir.Value:
    """How many lanes are set, as an index."""
    packed = vector.bitcast(ir.VectorType.get([1], integer(mask.type.shape[0])), mask)
    return arith.index_castui(ir.IndexType.get(), math_ops.ctpop(arith.extui(integer(64), lane(packed, 0))))


def lane(values: ir.Value, at: int) -> ir.Value:
    return vector.extract(values, [], [at])


def number(type: ir.Type, value: float) -> ir.Value:
    """A scalar constant, or a vector of it."""
    element = element_type(type)
    scalar = (ir.FloatAttr if isinstance(element, ir.FloatType) else ir.IntegerAttr).get(element, value)
    return arith.constant(type, scalar if type == element else ir.DenseElementsAttr.get_splat(type, scalar))


def inverted(bits: ir.Value) -> ir.Value:
    return arith.xori(bits, number(bits.type, -1))


def bitcast(value: ir.Value, element: ir.Type) -> ir.Value:
    type = ir.VectorType.get(value.type.shape, element) if isinstance(value.type, ir.VectorType) else element
    return value if value.type == type else arith.bitcast(type, value)
