"""Rewrite indexing by constants as slices. A gather may read any element, but a slice needs only a halo.

PyTorch decomposes upsampling, reflected padding and attention masks into such indexing.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch.fx import Node

from meshdsl.frontends.pytorch.exporting import ExportedModel
from meshdsl.frontends.pytorch.fx_nodes import PROGRESSION, insert_call, replace_node, shape_of
from meshdsl.tensor.ops.progressions import as_progression

aten = torch.ops.aten

_INDEXING = (aten.index.Tensor, aten._unsafe_index.Tensor)
_INDEX_TYPES = (torch.int32, torch.int64)
_MAX_SLICES = 4


class _Progression(NamedTuple):
    start: int
    step: int
    length: int


class _Slicing(NamedTuple):
    """Repeat each element along a dimension, and then join some slices of that."""

    repeats: int
    runs: list[_Progression]


def index_by_slices(model: ExportedModel) -> None:
    constants = {node: lifted.tensor for node, lifted in model.lifted.items() if lifted.is_constant}
    for node in list(model.graph.nodes):
        if node.target in _INDEXING and (slicings := _slicings(node, constants)):
            value = node.args[0]
            for dim, slicing in slicings.items():
                value = _sliced(node, value, dim, slicing)
            if shape_of(value) != shape_of(node):
                value = insert_call(node, aten.reshape.default, value, shape_of(node))
            replace_node(node, value)


def mark_progressions(model: ExportedModel) -> None:
    """Gives each constant that the call makes by counting, as `arange` does, its formula for the gathers."""
    for node, lifted in model.lifted.items():
        tensor = lifted.tensor
        if lifted.is_constant and not (lifted.path or tensor.is_meta) and tensor.dtype in _INDEX_TYPES:
            node.meta[PROGRESSION] = as_progression(tensor.numpy())


def _slicings(node: Node, constants: Mapping[Node, torch.Tensor]) -> dict[int, _Slicing] | None:
    """By dimension, if adjacent ones are indexed, each along its own dimension of the result and in order."""
    given = {dim: index for dim, index in enumerate(node.args[1]) if index is not None}
    if not constants.keys() >= set(given.values()) or max(given) - min(given) >= len(given):
        return None
    indices = {dim: constants[index] for dim, index in given.items()}
    varying = [at - x.dim() for x in indices.values() for at, size in enumerate(x.shape) if size != 1]
    if varying != sorted(set(varying)):
        return None
    slicings = {}
    for dim, index in indices.items():
        extent, values = shape_of(node.args[0])[dim], index.flatten().tolist()
        if index.dtype == torch.bool or not values or len(values) != max(index.shape, default=1):
            return None
        if not -extent <= min(values) <= max(values) < extent:
            return None
        if not (slicing := _slicing([value % extent for value in values], extent)):
            return None
        slicings[dim] = slicing
    return slicings


def _slicing(values: Sequence[int], extent: int) -> _Slicing | None:
    options = [_Slicing(1, _runs(values))]
    if (repeats := round(len(values) / extent)) > 1:
        # Of a value's copies, take the one after the last, or else the one that the next value follows.
        streaks = torch.tensor(values).unique_consecutive(return_counts=True)
        places = []
        for at, (value, count) in enumerate(zip(*(each.tolist() for each in streaks), strict=True)):
            first = 0 if at else repeats - count
            places += [value * repeats + min(max(first + each, 0), repeats - 1) for each in range(count)]
        options.append(_Slicing(repeats, _runs(places)))
    return next((each for each in options if len(each.runs) <= _MAX_SLICES), None)


def _runs(values: Sequence[int]) -> list[_Progression]:
    runs: list[_Progression] = []
    for value in values:
        start, step, length = runs[-1] if runs else (0, 0, 0)
        if length == 1 and value - start >= -1:
            runs[-1] = _Progression(start, value - start, 2)
        elif length > 1 and value == start + step * length:
            runs[-1] = _Progression(start, step, length + 1)
        else:
            runs.append(_Progression(value, 1, 1))
    return runs


def _sliced(like: Node, value: Node, dim: int, slicing: _Slicing) -> Node:
    def resized(*sizes: int) -> list[int]:
        return [*shape[:dim], *sizes, *shape[dim + 1 :]]

    shape, extent = shape_of(value), shape_of(value)[dim] * slicing.repeats
    if slicing.repeats > 1:
        value = insert_call(like, aten.unsqueeze.default, value, dim + 1)
        value = insert_call(like, aten.expand.default, value, resized(shape[dim], slicing.repeats))
        value = insert_call(like, aten.reshape.default, value, resized(extent))
    if slicing.runs == [_Progression(0, 1, extent)]:
        return value
    parts = []
    for start, step, length in slicing.runs:
        low, high = sorted([start, start + step * (length - 1)])
        part = insert_call(like, aten.slice.Tensor, value, dim, low, high + 1, max(step, 1))
        if step == 0:
            part = insert_call(like, aten.expand.default, part, resized(length))
        parts.append(insert_call(like, aten.flip.default, part, [dim]) if step < 0 else part)
    return insert_call(like, aten.cat.default, parts, dim) if parts[1:] else parts[0]
