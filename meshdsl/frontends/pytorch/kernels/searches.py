"""`searchsorted`, `bucketize` and `isin`."""

from typing import Any

import torch

from meshdsl.frontends.pytorch.kernels.operands import (
    AtenRule,
    Expected,
    dtype_of,
    element,
    number,
    read_converted,
)
from meshdsl.tensor.builder import generate
from meshdsl.tensor.dtypes import DType, kind
from meshdsl.tensor.elements import read, variables
from meshdsl.tensor.ir import Value
from meshdsl.tensor.ops import search
from meshdsl.tensor.ops.movement import gather, reshape
from meshdsl.tensor.ops.number import Number
from meshdsl.tensor.ops.scalars import checked_index, to_index


def _promoted(*operands: Any) -> list[Value]:
    examples = (
        torch.empty([1] * len(x.shape), dtype=getattr(torch, x.dtype.name)) if isinstance(x, Value) else x
        for x in operands
    )
    dtype = dtype_of(torch.result_type(*examples))
    return [_as_value(each, dtype) for each in operands]


def _as_value(operand: Any, dtype: DType) -> Value:
    if isinstance(operand, Value):
        return read_converted(operand, dtype)
    return generate((), dtype, number(operand, dtype).scalar)


def _searchsorted(
    result: Expected, table: Value, wanted: Any, _: bool, right: bool, side: Any = None, sorter: Any = None
) -> Value:
    if sorter is not None:
        at = variables(len(table.shape))
        place = checked_index(to_index(read(sorter, at)), table.shape[-1] - 1, "a sorter is out of range")
        table = gather(table, table.shape, [*at[:-1], place])

    def precedes(entry: Number, value: Number) -> Number:
        return ~(entry > value if right or side == "right" else entry >= value)

    table, wanted = _promoted(table, wanted)
    # PyTorch takes a NaN in the table to precede everything, so its answer depends on where it looks.
    method = search.bisect_by_halves if kind(table.dtype) == "f" else search.search_sorted
    return result.converted(method(table, wanted, precedes))


def _isin(result: Expected, wanted: Any, entries: Any, assume_unique: bool, invert: bool) -> Value:
    wanted, entries = _promoted(wanted, entries)
    found = element(search.is_in(wanted, reshape(entries, (entries.size,))), variables(len(wanted.shape)))
    return result.of(~found if invert else found)


RULES: dict[str, AtenRule] = {
    "searchsorted": _searchsorted,
    "bucketize": lambda result, wanted, table, *options: _searchsorted(result, table, wanted, *options),
    "isin": _isin,
}
