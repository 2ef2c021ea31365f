"""Products that ATen has no op for, which decompositions call as `torch.ops.meshdsl.NAME`."""

from collections.abc import Callable, Sequence

import torch

from meshdsl.frontends.pytorch.kernels.operands import AtenRule, Expected, element
from meshdsl.scalar.expressions import Scalar
from meshdsl.tensor.builder import contract, generate, scatter
from meshdsl.tensor.elements import read, variables
from meshdsl.tensor.ir import Value
from meshdsl.tensor.ops.scalars import arithmetic, clamped, literal, to_index

RULES: dict[str, AtenRule] = {}


def _defines(name: str, operands: str) -> Callable[[AtenRule], AtenRule]:
    """The op's last argument is the shape of its result, whose type is that of the first."""

    def define(rule: AtenRule) -> AtenRule:
        torch.library.define(f"meshdsl::{name}", f"({operands}, int[] shape) -> Tensor")
        torch.library.register_fake(f"meshdsl::{name}", lambda first, *rest: first.new_empty(rest[-1]))
        RULES[name] = lambda *args: rule(*args[:-1])
        return rule

    return define


@_defines("correlate_batches", "Tensor x, Tensor y, int[] strides, int[] dilations")
def _correlate_batches(
    result: Expected, x: Value, y: Value, strides: Sequence[int], dilations: Sequence[int]
) -> Value:
    """The gradient of a convolution's weight. The operands start with batch, group and channel."""
    rank, count = len(result.shape), len(strides)
    group, made, given, *rest = variables(rank + 1 + count)
    taps, batch, places = rest[:count], rest[count], rest[count + 1 :]
    inputs = (at * s + tap * d for at, s, tap, d in zip(places, strides, taps, dilations, strict=True))
    factors = [read(y, [batch, group, made, *places]), read(x, [batch, group, given, *inputs])]
    return contract([*result.shape, y.shape[0], *y.shape[3:]], rank, factors, result.dtype)


@_defines("multiply_by_group", "Tensor rows, Tensor matrices, Tensor groups")
def _multiply_by_group(result: Expected, rows: Value, matrices: Value, groups: Value) -> Value:
    """Each row meets only its group's matrix, which is read where it lies."""
    row, column, k = variables(3)
    factors = [read(rows, [row, k]), read(matrices, [_group(groups, row, matrices.shape[0]), k, column])]
    return contract([*result.shape, rows.shape[1]], 2, factors, result.dtype)


@_defines("outer_by_group", "Tensor lefts, Tensor rights, Tensor groups")
def _outer_by_group(result: Expected, lefts: Value, rights: Value, groups: Value) -> Value:
    """For each group, the sum of the outer products of its rows."""
    row, i, j = variables(3)
    term = (element(lefts, [row, i]) * element(rights, [row, j])).scalar
    return scatter(
        [generate(result.shape, result.dtype, literal(0, result.dtype))],
        [lefts.shape[0], *result.shape[1:]],
        [_group(groups, row, result.shape[0]), i, j],
        lambda total: [arithmetic("add", result.dtype, total, term)],
    )[0]


def _group(groups: Value, row: Scalar, count: int) -> Scalar:
    return clamped(to_index(read(groups, [row])), count - 1)
