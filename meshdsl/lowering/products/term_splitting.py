"""Give each term of a sum of matrix products, such as `C += A B + D E`, an op of its own."""

from collections.abc import Iterator

from mlir import ir
from mlir.dialects import arith, linalg

from meshdsl.lowering.scalars import floats
from meshdsl.lowering.utils.linalg_ops import LinalgOp, OpOperand, linalg_ops
from meshdsl.mlir.attributes import PREFIX
from meshdsl.mlir.traversal import body, is_invariant, producer

Term = tuple[bool, ir.Value]
"""Whether a term is subtracted, and its value."""


def separate_products(module: ir.Operation) -> None:
    if not floats.allowed(module, floats.REASSOCIATE):
        return
    for op in linalg_ops(module):
        if op.op.name != "linalg.generic" or len(op.outputs) != 1 or len(op.inputs) < 3 or not op.reductions:
            continue
        block = body(op.op)
        terms, total = _terms(op.yielded[0], block), (False, op.output_arguments[0])
        products = [term for term in terms if term != total]
        is_sum = len(products) == len(terms) - 1 > 1 and op.has_only("arith")
        if is_sum and all(_is_matrix_product(op, value) for _, value in products):
            for term in products:
                _build_alone(op, term)
            op.op.erase()


def _terms(value: ir.Value, block: ir.Block, subtracted: bool = False) -> list[Term]:
    step = producer(value, "arith.addf", "arith.subf")
    if step is None or step.block != block:
        return [(subtracted, value)]
    first, second = step.operands
    return _terms(first, block, subtracted) + _terms(second, block, subtracted != (step.name == "arith.subf"))


def _factors(value: ir.Value, block: ir.Block) -> list[ir.Value]:
    multiply = producer(value, "arith.mulf")
    if multiply is None or multiply.block != block:
        return [value]
    return [factor for operand in multiply.operands for factor in _factors(operand, block)]


def _matrices(op: LinalgOp, term: ir.Value) -> list[OpOperand | None]:
    """For each factor that isn't loop-invariant, the input that it is, or `None`."""
    inputs = dict(zip(body(op.op).arguments, op.inputs, strict=False))
    return [inputs.get(each) for each in _factors(term, body(op.op)) if not is_invariant(each, op.op)]


def _is_matrix_product(op: LinalgOp, term: ir.Value) -> bool:
    """Products with a vector are bound by memory, and are better off in one pass."""
    loops = [set(each.loops) if each else set() for each in _matrices(op, term)]
    return (
        len(loops) == 2
        and loops[0] | loops[1] == set(op.loops)
        and bool(loops[0] - loops[1] and loops[1] - loops[0])
    )


def _build_alone(op: LinalgOp, term: Term) -> None:
    subtracted, value = term
    alone = op.rebuilt([*filter(None, _matrices(op, value))], op.outputs)
    for name in op.op.attributes:
        if name.startswith(PREFIX):
            alone.attributes[name] = op.op.attributes[name]
    with ir.InsertionPoint(body(alone)), op.op.location:
        left, right, total = body(alone).arguments
        product = _copied(value, op.op, iter([left, right]))
        linalg.YieldOp([(arith.subf if subtracted else arith.addf)(total, product)])


def _copied(value: ir.Value, op: ir.Operation, elements: Iterator[ir.Value]) -> ir.Value:
    """Clones a tree of multiplications, with `elements` for the op's inputs."""
    if is_invariant(value, op):
        return value
    multiply = producer(value, "arith.mulf")
    return arith.mulf(*[_copied(x, op, elements) for x in multiply.operands]) if multiply else next(elements)
