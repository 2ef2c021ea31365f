"""Run a function on traced arrays, and make a source of what it did."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from mlir import ir

from meshdsl.errors import Error, Location
from meshdsl.frontends.mlir.locations import mark_converted, mlir_location
from meshdsl.frontends.mlir.signature import write_preconditions
from meshdsl.frontends.mlir.source import Source
from meshdsl.frontends.numpy import trees
from meshdsl.frontends.numpy.arrays import PYTHON_NUMBERS
from meshdsl.frontends.numpy.calls import Input, recorded_call
from meshdsl.frontends.numpy.emission import SHARDING, Emitter, tensor_type
from meshdsl.frontends.numpy.frames import here
from meshdsl.frontends.numpy.fusion import Fusion
from meshdsl.frontends.numpy.recording import Origins, Retrace, Trace, recording
from meshdsl.frontends.numpy.state.numpy_patching import code_of, parameter_names
from meshdsl.frontends.numpy.values import Value
from meshdsl.graph.signature import Spec
from meshdsl.mlir.build import create
from meshdsl.mlir.context import mlir_context
from meshdsl.support.element_types import custom_semantics


def traced_source(function: Callable[..., Any], args: Sequence[Any]) -> Source:
    code = code_of(function)
    where = Location(code.co_filename, code.co_firstlineno) if code else here() or Location("<function>")
    names = _names(function, args)
    for name, arg in zip(names, args, strict=True):
        _check_argument(name, arg)
    decisions: Origins = frozenset()
    while True:
        try:
            with recording(trace := Trace(decisions)):
                call = recorded_call(function, args, names, where)
            break
        except Retrace as wish:
            decisions |= wish.decisions
    inputs, results = call.inputs, call.results
    if not results and not any(each.final for each in inputs):
        raise Error("this function returns nothing and updates no argument. Return its results.", where)
    for (name, example), given in zip(trees.named_leaves(names, args), inputs, strict=True):
        if (
            given.final
            and isinstance(example, np.ndarray)
            and any(np.shares_memory(example, x) for x in trace.lifted)
        ):
            raise Error(
                f'this function updates "{name}", and also reads its memory through an outer variable, '
                f'which would miss the updates. Read it through "{name}".',
                where,
            )
    name = code.co_name.strip("<>") if code else "function"
    return _source(name, where, trace, inputs, results)


def _names(function: Callable[..., Any], args: Sequence[Any]) -> list[str]:
    try:
        inspect.signature(function).bind(*args)
    except TypeError as error:
        raise Error(
            f"md.trace can't call this with {len(args)} arguments: {error}. "
            "Pass the function, and then an example of each argument.",
            here(),
        ) from None
    except ValueError:  # It has no signature.
        pass
    return parameter_names(function, len(args))


def _check_argument(name: str, arg: Any) -> None:
    for path, leaf in [(name, None)] if arg is None else trees.leaves(arg, name):
        if problem := custom_semantics(leaf):
            raise Error(f'"{path}" was given {problem}.', here())
        if not isinstance(leaf, (Spec, np.ndarray, np.generic, *PYTHON_NUMBERS)):
            raise Error(
                f'"{path}" was given a {type(leaf).__name__}. Pass an array, a number or an md.spec, '
                "and bind anything else with functools.partial.",
                here(),
            )


def _source(name: str, where: Location, trace: Trace, inputs: list[Input], results: list[Value]) -> Source:
    finals = [each.final for each in inputs if each.final]
    emitter = Emitter(Fusion(trace.blocks[0], [*results, *finals]), [each.argument.name for each in inputs])
    with mlir_context(), mlir_location(where):
        module = ir.Module.create()
        mark_converted(module.operation)
        types, shardings = list(map(_argument_type, inputs)), [each.argument.sharding for each in inputs]
        attributes = {
            "sym_name": ir.StringAttr.get(name),
            "function_type": ir.TypeAttr.get(ir.FunctionType.get(types, list(map(_outer_type, results)))),
            "arg_attrs": ir.ArrayAttr.get(
                [ir.DictAttr.get({SHARDING: ir.StringAttr.get(each)} if each else {}) for each in shardings]
            ),
        }
        with ir.InsertionPoint(module.body):
            function = create("func.func", regions=1, **attributes)
        write_preconditions(function, [each.preconditions(trace.fixed_layouts) for each in inputs])
        places = [mlir_location(where, [each.argument.name]) for each in inputs]
        block = ir.Block.create_at_start(function.regions[0], types, places)
        with ir.InsertionPoint(block):
            for each, given in zip(inputs, block.arguments, strict=True):
                with mlir_location(where, [emitter.name(each.argument)]):
                    emitter.known[each.argument.symbol or each.argument.handle] = _taken(each, given)
            emitter.block(trace.blocks[0])
            for each, given in zip(inputs, block.arguments, strict=True):
                if each.final:
                    final = _cast(emitter.tensor(each.final), _outer_type(each.final))
                    create(
                        "bufferization.materialize_in_destination", [final, given], writable=ir.UnitAttr.get()
                    )
            create("func.return", [_cast(emitter.tensor(each), _outer_type(each)) for each in results])
        # Only the generic form has locations, and so names, for the variables of loops.
        text = module.operation.get_asm(
            enable_debug_info=True, print_generic_op_form=True, use_local_scope=True
        )
    return Source(text, where.file, name, emitter.parameters)


def _outer_type(value: Value) -> ir.Type:
    """Callers see unsigned integers as such."""
    if value.dtype.kind != "u":
        return tensor_type(value)
    return ir.RankedTensorType.get(list(value.shape), ir.IntegerType.get_unsigned(8 * value.dtype.itemsize))


def _argument_type(given: Input) -> ir.Type:
    if given.argument.symbol:
        return ir.Type.parse(given.argument.symbol.type)
    type = _outer_type(given.argument)
    return ir.MemRefType.get(type.shape, type.element_type) if given.final else type


def _taken(given: Input, value: ir.Value) -> ir.Value:
    if given.argument.symbol:
        return value
    if given.final:
        value = create(
            "bufferization.to_tensor", [value], [_outer_type(given.argument)], restrict=ir.UnitAttr.get()
        ).result
    return _cast(value, tensor_type(given.argument))


def _cast(tensor: ir.Value, type: ir.Type) -> ir.Value:
    return tensor if tensor.type == type else create("tensor.bitcast", [tensor], [type]).result
