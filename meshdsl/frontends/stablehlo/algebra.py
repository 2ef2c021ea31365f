"""Cholesky factors and triangular solves, as loop nests. Batches and right-hand sides can be split."""

import math

from meshdsl.frontends.stablehlo.converter import Converter, Handler
from meshdsl.frontends.stablehlo.movement import reversed_along, transposed
from meshdsl.frontends.stablehlo.numbers import call, compare_floats, converted, kind, number, parts
from meshdsl.frontends.stablehlo.ops import Op
from meshdsl.frontends.stablehlo.pointwise import arithmetic
from meshdsl.frontends.stablehlo.reducers import TO_SINGLE
from meshdsl.frontends.stablehlo.tensors import Tensor, dims
from meshdsl.scalar.expressions import Scalar, compare, select


def _flipped(matrices: Tensor, wanted: bool = True) -> Tensor:
    *batch, rows, columns = range(matrices.rank)
    return transposed(matrices, [*batch, columns, rows]) if wanted else matrices


def _conjugate(value: Scalar) -> Scalar:
    return call("complex.conj", value) if kind(value.type) == "c" else value


def _retyped(matrices: Tensor, element: str) -> Tensor:
    return Tensor(matrices.shape, converted(matrices.expression, matrices.element, element))


def _widened(matrices: Tensor) -> Tensor:
    return _retyped(matrices, TO_SINGLE.get(matrices.element, matrices.element))


def _real(value: Scalar) -> Scalar:
    return parts(value)[0] if kind(value.type) == "c" else value


def _less_product(total: Scalar, a: Scalar, b: Scalar) -> Scalar:
    return arithmetic("subtract", total.type, total, arithmetic("multiply", total.type, a, b))


def _cholesky(converter: Converter, op: Op, given: Tensor) -> Tensor:
    """As in JAX, the factor of a matrix that is not positive definite is all NaN."""
    is_upper, given = not op.attributes.get("lower"), _widened(given)
    matrices, (*batch, size, _), element = _flipped(given, is_upper), given.shape, given.element
    row, column = dims(given.rank)[-2:]
    triangle = select(compare("sle", column, row), matrices.expression, number(0, element))
    factor = converter.buffer(Tensor(given.shape, triangle))
    with converter.loops([*batch, size]) as (*at, i):

        def load(*indices: Scalar) -> Scalar:
            return converter.load(factor, [*at, *indices])

        with converter.loop(0, i + 1) as j:
            with converter.loop(0, j) as k:
                converter.store(
                    factor, [*at, i, j], _less_product(load(i, j), load(i, k), _conjugate(load(j, k)))
                )
            square = _real(rest := load(i, j))
            root = converted(call("math.sqrt", square), square.type, element)
            entry = select(compare("eq", i, j), root, arithmetic("divide", element, rest, load(j, j)))
            converter.store(factor, [*at, i, j], entry)
    lower = converter.contents(factor)
    # A pivot that is not positive makes all later ones NaN.
    is_definite = compare_floats("ogt", _real(lower.at([*dims(len(batch)), size - 1, size - 1])), 0)
    is_kept = call("arith.ori", is_definite, compare("sgt", column, row))
    checked = Tensor(lower.shape, select(is_kept, lower.expression, number(math.nan, element)))
    return _retyped(_flipped(checked, is_upper), op.result.element)


def _triangular_solve(converter: Converter, op: Op, matrices: Tensor, sides: Tensor) -> Tensor:
    """Every form is turned into L X = B, with L lower."""
    matrices, sides = _widened(matrices), _widened(sides)
    from_right, rank = not op["left_side"], sides.rank
    is_flipped = (op["transpose_a"] != "NO_TRANSPOSE") != from_right
    if op["transpose_a"] == "ADJOINT":
        matrices = Tensor(matrices.shape, _conjugate(matrices.expression))
    backwards = [rank - 2, rank - 1] if bool(op["lower"]) == is_flipped else []
    matrices = reversed_along(_flipped(matrices, is_flipped), backwards)
    sides = reversed_along(_flipped(sides, from_right), backwards[:1])
    *batch, size, count = sides.shape
    converter.hoist([matrices.expression])
    solution = converter.buffer(sides)
    with converter.loops([*batch, count, size]) as (*at, j, i):
        with converter.loop(0, i) as k:
            rest, known = (converter.load(solution, [*at, row, j]) for row in (i, k))
            converter.store(solution, [*at, i, j], _less_product(rest, matrices.at([*at, i, k]), known))
        if not op["unit_diagonal"]:
            rest = converter.load(solution, [*at, i, j])
            converter.store(
                solution, [*at, i, j], arithmetic("divide", rest.type, rest, matrices.at([*at, i, i]))
            )
    solved = _flipped(reversed_along(converter.contents(solution), backwards[:1]), from_right)
    return _retyped(solved, op.result.element)


HANDLERS: dict[str, Handler] = {"cholesky": _cholesky, "triangular_solve": _triangular_solve}
