"""Small functions of the tensor IR, built by hand."""

import numpy as np

import meshdsl as md
from meshdsl.errors import Location
from meshdsl.graph.printer import show_graph
from meshdsl.tensor.builder import generate
from meshdsl.tensor.elements import read, variables
from meshdsl.tensor.ir import FunctionArgument, FunctionResult, TensorBuilder, TensorFunction, building
from meshdsl.tensor.ops.scalars import arithmetic

F32 = np.dtype(np.float32)


def built(body, **shapes):
    """`body` takes an f32 tensor for each shape, and gives the results."""
    with building(TensorBuilder(label="t")) as builder:
        arguments = [named(name, FunctionArgument(shape, F32)) for name, shape in shapes.items()]
        outputs = [FunctionResult(each, each.dtype) for each in body(*arguments)]
    return TensorFunction(body.__name__, Location("built.py", 1), arguments, builder.blocks[0], outputs)


def named(name, value):
    value.name = name
    return value


def elementwise(op, *operands):
    """Operands without dimensions are broadcast."""
    elements = [read(each, variables(len(each.shape))) for each in operands]
    return generate(operands[0].shape, F32, arithmetic(op, F32, *elements))


def assert_reads_back(program):
    """Its MLIR gives the same kernels as the direct route, whichever tensors a directive is about."""
    again = md.Program(program.source)
    assert (again.formals, again.results) == (program.formals, program.results)
    for needed in ((), [each.name for each in program.description().names]):
        assert show_graph(again.description(needed).graph) == show_graph(program.description(needed).graph)
