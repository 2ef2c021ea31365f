"""Verify the tensor IR: dominance, ranks, shapes and types."""

import math
from collections import ChainMap
from collections.abc import Sequence

from meshdsl.graph import statements
from meshdsl.graph.routines.routine import WindowType
from meshdsl.graph.verifier import verify_call
from meshdsl.scalar.expressions import Scalar
from meshdsl.support.passes import expect
from meshdsl.tensor.elements import reads, variables
from meshdsl.tensor.ir import (
    AssertOp,
    ContractOp,
    Derived,
    ForOp,
    GenerateOp,
    IfOp,
    ImperativeOp,
    LoopOp,
    Op,
    OutputOp,
    PadOp,
    ReshapeOp,
    RoutineOp,
    ScalarOp,
    TensorBlock,
    TensorFunction,
    TensorRef,
    UpdateOp,
    Value,
    WhileOp,
)
from meshdsl.tensor.traversal import expressions, finals, forwarded, operands, results

Defined = ChainMap[Scalar, None]
"""The references to tensors, the symbols and the variables that dominate a place."""


def verify_tensor_function(function: TensorFunction) -> None:
    defined: Defined = ChainMap(dict.fromkeys(each.symbol or each.ref for each in function.arguments))
    _verify_block(function.body, defined)
    _use_whole(function.live_out, defined)
    for each in function.arguments:
        _check_alike([each], [each.final or each])


def _name(value: Value) -> str:
    return f'"{value.name or value.label}"'


def _check_alike(*groups: Sequence[Value]) -> None:
    types = [[(each.shape, each.element) for each in group] for group in groups]
    expect(all(each == types[0] for each in types), f"these must have the same shapes and types: {types}")


def _use_whole(values: Sequence[Value], defined: Defined) -> None:
    for value in map(forwarded, values):
        expect(value.ref in defined, f"{_name(value)} is used where it isn't defined")
        has_no_memory = isinstance(value, ScalarOp) or (isinstance(value, GenerateOp) and value.is_fused)
        expect(not has_no_memory, f"{_name(value)} has no memory, and can only be read")


def _use(scalars: Sequence[Scalar], defined: Defined, *own: Scalar) -> None:
    for leaf in frozenset[Scalar]().union(*(each.leaves for each in scalars)).difference(own):
        if isinstance(leaf, TensorRef):
            expect(
                forwarded(leaf.value).ref in defined, f"{_name(leaf.value)} is read where it isn't defined"
            )
        else:
            expect(leaf in defined, f"the scalar {getattr(leaf, 'name', 'load')} is used outside its scope")
    for value, indices in reads(scalars):
        types = [each.type for each in indices]
        expect(types == ["index"] * len(value.shape), f"{_name(value)} is read with the subscripts {types}")


def _verify_block(block: TensorBlock, defined: Defined) -> None:
    for op in block.ops:
        _verify_op(op, defined)
        for value in results(op):
            expect(value.ref not in defined, f"{_name(value)} is defined twice")
            defined[value.ref] = None


def _verify_op(op: Op, defined: Defined) -> None:
    match op:
        case GenerateOp() | ScalarOp():
            _use([op.expression], defined, *variables(len(op.shape)))
            expect(op.expression.type == op.element, f"{_name(op)} is given elements of {op.expression.type}")
        case UpdateOp():
            _verify_update(op, defined)
        case ImperativeOp():
            _use_whole(op.starts, defined)
            _use(expressions(op), defined, *statements.defined(op.statements))
            _check_alike(op.starts, op.results)
        case RoutineOp():
            _use_whole(operands(op), defined)
            _check_alike(op.starts, op.results)
            verify_call(op.call, [WindowType(each.shape or (1,), each.element) for each in operands(op)])
        case LoopOp():
            _verify_loop(op, defined)
        case IfOp():
            _use([op.condition], defined)
            for block, yields in zip(op.branches, op.yields, strict=True):
                _verify_block(block, inner := defined.new_child())
                _use_whole(yields, inner)
            _check_alike(op.results, *op.yields)
        case AssertOp():
            _use([op.condition], defined)
        case OutputOp():
            _use_whole(op.values, defined)
        case Derived():
            _use_whole([op.source], defined)
            _use(expressions(op), defined)
            expect(_fits_source(op), f"{_name(op)} can't be made of a {op.source.element}{op.source.shape}")
    if isinstance(op, IfOp | WhileOp | AssertOp):
        expect(op.condition.type == "i1", f"a condition has the type {op.condition.type}")


def _fits_source(op: Derived) -> bool:
    old, new = op.source.shape, op.shape
    if isinstance(op, ReshapeOp):
        fits = bool(old and new) and math.prod(old) == math.prod(new) > 0
    elif isinstance(op, PadOp):
        fits = len(old) == len(new) == len(op.low) and op.filler.type == op.element
    else:
        fits = old == new
    return fits and op.element == op.source.element


def _verify_update(op: UpdateOp, defined: Defined) -> None:
    _use_whole(op.starts, defined)
    _use(expressions(op), defined, *variables(len(op.extents)), *(each.ref for each in op.results))
    _check_alike(op.starts, op.results)
    stored = [(len(op.indices), each.type) for each in op.expressions]
    held = [(len(each.shape), each.element) for each in op.results]
    expect(stored == held, f"an update stores the ranks and types {stored} into {held}")
    if isinstance(op, ContractOp):
        shape = op.results[0].shape
        expect(op.extents[: len(shape)] == shape, "a contraction's first loops must span its result")


def _verify_loop(op: LoopOp, defined: Defined) -> None:
    sources, state = [each.source for each in op.carried], [each.ref for each in op.carried]
    _use_whole(sources, defined)
    inner = defined.new_child(dict.fromkeys(state))
    if isinstance(op, ForOp):
        _use([op.lower, op.upper], defined)
        expect(op.lower.type == op.upper.type == "index", "a loop's bounds must be indices")
        inner[op.index] = None
    elif isinstance(op, WhileOp):
        _verify_block(op.test, in_test := inner.new_child())
        _use([op.condition], in_test)
    _verify_block(op.body, inner)
    _use_whole(finals(op), inner)
    _check_alike(op.results, op.carried, sources, finals(op))
