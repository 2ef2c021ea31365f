"""Convert an isl set of parameter values to a scalar condition."""

from functools import partial, reduce

import islpy as isl

from meshdsl.scalar.expressions import Scalar, apply, as_index, binary, compare, constant, select
from meshdsl.scalar.quasi_affine import Space

_Op = isl.ast_expr_op_type
_COMPARISONS = {_Op.eq: "eq", _Op.le: "sle", _Op.lt: "slt", _Op.ge: "sge", _Op.gt: "sgt"}
_OPS = {
    **dict.fromkeys((_Op.and_, _Op.and_then), "arith.andi"),
    **dict.fromkeys((_Op.or_, _Op.or_else), "arith.ori"),
    **dict.fromkeys((_Op.div, _Op.fdiv_q, _Op.pdiv_q), "arith.floordivsi"),
    **dict.fromkeys((_Op.pdiv_r, _Op.zdiv_r), "arith.remsi"),
    _Op.add: "arith.addi",
    _Op.sub: "arith.subi",
    _Op.mul: "arith.muli",
    _Op.min: "arith.minsi",
    _Op.max: "arith.maxsi",
}


def as_condition(values: isl.Set, space: Space) -> Scalar:
    """An index that is 1 where the parameters have these values, and otherwise 0."""

    def convert(expression: isl.AstExpr) -> Scalar:
        if expression.get_type() == isl.ast_expr_type.int:
            return constant(int(str(expression.get_val())))
        if expression.get_type() == isl.ast_expr_type.id:
            return _number(space.parameter_named(expression.get_id().get_name()))
        op = expression.get_op_type()
        parts = [convert(expression.get_op_arg(at)) for at in range(expression.get_op_n_arg())]
        if op in _COMPARISONS:
            return _number(compare(_COMPARISONS[op], *parts))
        if op in (_Op.cond, _Op.select):
            return select(compare("ne", parts[0], 0), *parts[1:])
        return constant(0) - parts[0] if op == _Op.minus else reduce(partial(binary, _OPS[op]), parts)

    context = space.context.params().align_params(values.get_space())
    return convert(isl.AstBuild.from_context(context).expr_from_set(values.coalesce()))


def _number(scalar: Scalar) -> Scalar:
    return apply("arith.index_castui", [scalar], "index") if scalar.type == "i1" else as_index(scalar)
