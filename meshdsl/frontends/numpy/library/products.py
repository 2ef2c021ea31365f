"""Products of arrays. Each is a contraction over labelled dimensions."""

import math
import string
from collections import Counter
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from meshdsl.frontends.numpy.arrays import Traced, cast, lift, wrap_value
from meshdsl.frontends.numpy.dispatch import implements
from meshdsl.frontends.numpy.library.shapes import shape_only
from meshdsl.tensor.dtypes import DType, widened
from meshdsl.tensor.ops import contraction
from meshdsl.tensor.ops.contraction import Labels, einsum_labels
from meshdsl.tensor.sizes import is_dynamic

Factor = tuple[Traced, Labels]


def contract(factors: Sequence[Factor], output: Labels, dtype: DType | None = None) -> Any:
    """The sum of the factors' products over the labels that the output lacks. Sizes of 1 broadcast."""
    dtype = dtype or np.result_type(*(array.dtype for array, _ in factors))
    values = [(cast(cast(array, dtype), widened(dtype)).value(), labels) for array, labels in factors]
    return cast(wrap_value(contraction.contract(values, output, widened(dtype))), dtype)


def _check_agree(a: Traced, b: Traced, ours: Sequence[int], theirs: Sequence[int]) -> None:
    pairs = [(a.shape[x], b.shape[y]) for x, y in zip(ours, theirs, strict=False)]
    if len(ours) != len(theirs) or any(
        x != y and (1 in (x, y) or not (is_dynamic(x) or is_dynamic(y))) for x, y in pairs
    ):
        raise ValueError(f"the shapes {a.shape} and {b.shape} disagree on the dimensions that are summed")


@implements(np.matmul, np.linalg.matmul)
def matmul(a: Any, b: Any) -> Any:
    a, b = lift(a), lift(b)
    if not a.ndim or not b.ndim:
        raise ValueError("a scalar has no matrix product")
    _check_agree(a, b, [-1], [max(b.ndim - 2, 0)])
    rows, columns = ["i"] * (a.ndim > 1), ["j"] * (b.ndim > 1)
    factors: list[Factor] = [
        (a, [*range(2 - a.ndim, 0), *rows, "k"]),
        (b, [*range(2 - b.ndim, 0), "k", *columns]),
    ]
    return contract(factors, [*range(2 - max(a.ndim, b.ndim), 0), *rows, *columns])


@implements(np.tensordot, np.linalg.tensordot)
def tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    a, b = lift(a), lift(b)
    left, right = axes if np.iterable(axes) else (range(-axes, 0), range(axes))
    ours, theirs = normalize_axis_tuple(left, a.ndim), normalize_axis_tuple(right, b.ndim)
    _check_agree(a, b, ours, theirs)
    labels = [ours[theirs.index(dim)] if dim in theirs else a.ndim + dim for dim in range(b.ndim)]
    output = [label for label in (*range(a.ndim), *labels) if label not in ours]
    return contract([(a, range(a.ndim)), (b, labels)], output)


@implements(np.dot)
def dot(a: Any, b: Any) -> Any:
    a, b = lift(a), lift(b)
    return tensordot(a, b, ([-1], [max(b.ndim - 2, 0)]) if a.ndim and b.ndim else 0)


@implements(np.inner)
def inner(a: Any, b: Any) -> Any:
    return tensordot(a, b, ([-1], [-1]) if lift(a).ndim and lift(b).ndim else 0)


@implements(np.vecdot, np.linalg.vecdot)
def vecdot(a: Any, b: Any, axis: int = -1) -> Any:
    a, b = (np.moveaxis(lift(each), axis, -1) for each in (a, b))
    _check_agree(a, b, [-1], [-1])
    factors = [(each, range(-each.ndim, 0)) for each in (_conjugate(a), b)]
    return contract(factors, range(-max(a.ndim, b.ndim), -1))


def _conjugate(array: Any) -> Any:
    return array.conj() if array.dtype.kind == "c" else array


@implements(np.einsum)
def einsum(
    *operands: Any, dtype: Any = None, optimize: Any = None, casting: str = "safe", order: str = "K"
) -> Any:
    subscripts, *given = operands if isinstance(operands[0], str) else with_subscripts(operands)
    arrays = list(map(lift, given))
    (_, *path), _ = np.einsum_path(
        subscripts, *(shape_only(each.shape) for each in arrays), optimize=("greedy", 2**62)
    )
    inputs, output = einsum_sides(subscripts)
    factors: list[Factor] = [
        (each, einsum_labels(text, each.ndim)) for each, text in zip(arrays, inputs.split(","), strict=True)
    ]
    counts = Counter(label for _, labels in factors for label in labels)
    hidden = sum(isinstance(label, int) for label in counts)
    if hidden and "..." not in output:
        raise ValueError("the output lacks the ellipsis of the operands")
    wanted = einsum_labels(output, len(output.replace("...", "")) + hidden)
    common = np.result_type(*(each.dtype for each in arrays)) if dtype is None else np.dtype(dtype)
    if len(factors) == 1 and dtype is None and set(wanted) == set(counts):
        return _rearranged(*factors[0], wanted)
    factors = [(cast(array, common), labels) for array, labels in factors]
    for group in path[:-1]:
        taken = [factors.pop(at) for at in sorted(group, reverse=True)]
        needed = {*wanted, *(label for _, labels in factors for label in labels)}
        kept = list(dict.fromkeys(label for _, labels in taken for label in labels if label in needed))
        factors.append((contract(taken, kept, widened(common)), kept))
    return cast(contract(factors, wanted, widened(common)), common)


def einsum_sides(subscripts: str) -> tuple[str, str]:
    """The subscripts of the inputs, and those of the output, which may be implicit."""
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    single = sorted(letter for letter in inputs if letter.isalpha() and inputs.count(letter) == 1)
    return inputs, output if arrow else "..." + "".join(single)


def with_subscripts(operands: Sequence[Any]) -> list[Any]:
    """Turns einsum's sublist form into the form with a string."""
    letters = string.ascii_uppercase + string.ascii_lowercase

    def word(labels: Any) -> str:
        return "".join("..." if each is Ellipsis else letters[each] for each in labels)

    pairs = operands[: len(operands) // 2 * 2]
    output = f"->{word(operands[-1])}" if len(operands) % 2 else ""
    return [",".join(map(word, pairs[1::2])) + output, *pairs[::2]]


def _rearranged(array: Traced, labels: Labels, output: Labels) -> Traced:
    """A view, as in NumPy."""
    shape = [array.shape[labels.index(label)] for label in output]
    strides = [
        sum(step for step, own in zip(array.element_strides, labels, strict=True) if own == label)
        for label in output
    ]
    return array.index_view(shape, strides, lambda at: [at[output.index(label)] for label in labels])


@implements(np.kron)
def kron(a: Any, b: Any) -> Any:
    ndim = max(lift(a).ndim, lift(b).ndim)
    a, b = (each[(*[None] * (ndim - each.ndim), ...)] for each in (lift(a), lift(b)))
    blocks = contract([(a, range(0, 2 * ndim, 2)), (b, range(1, 2 * ndim, 2))], range(2 * ndim))
    return blocks.reshape(list(map(math.prod, zip(a.shape, b.shape, strict=True))))


@implements(np.cross, np.linalg.cross)
def cross(a: Any, b: Any, *, axis: int = -1) -> Any:
    a, b = (np.moveaxis(lift(each), axis, 0) for each in (a, b))
    if len(a) == len(b) == 2:
        return a[0] * b[1] - a[1] * b[0]
    (ax, ay, az), (bx, by, bz) = a, b
    return np.stack([ay * bz - az * by, az * bx - ax * bz, ax * by - ay * bx], axis)


@implements(np.linalg.matrix_power)
def matrix_power(a: Traced, n: int) -> Any:
    if n < 0:
        return matrix_power(lift(np.linalg.inv(a)), -n)
    if n < 2:
        return a if n else np.zeros_like(a) + np.eye(a.shape[-1], dtype=a.dtype)
    half = matrix_power(a, n // 2)
    return half @ half @ a if n % 2 else half @ half


def _vector(a: Any) -> Any:
    """`ravel` would copy a vector that has a stride."""
    return array if (array := lift(a)).ndim == 1 else array.ravel()


implements(np.outer, np.linalg.outer)(lambda a, b: tensordot(_vector(a), _vector(b), 0))
implements(np.vdot)(lambda a, b: vecdot(_vector(a), _vector(b)))
implements(np.linalg.multi_dot)(lambda arrays: reduce(dot, arrays))
implements(np.trace)(
    lambda a, offset=0, axis1=0, axis2=1, dtype=None: a.diagonal(offset, axis1, axis2).sum(-1, dtype)
)
implements(np.linalg.trace)(lambda x, offset=0, dtype=None: np.trace(x, offset, -2, -1, dtype))
if hasattr(np, "matvec"):  # From NumPy 2.2.
    implements(np.matvec)(lambda a, b: matmul(a, b[..., None])[..., 0])
    implements(np.vecmat)(lambda a, b: matmul(_conjugate(a)[..., None, :], b)[..., 0, :])
