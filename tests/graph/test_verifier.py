"""Each finding of the verifiers, on a valid program with one part broken."""

from dataclasses import replace

import pytest

from meshdsl.errors import Location
from meshdsl.graph.function import Function
from meshdsl.graph.ir import Control, Read, kernels
from meshdsl.graph.kernels import Subscript, Tensor
from meshdsl.graph.statements import Assign, Buffer, Check, For, If, Load, Store
from meshdsl.graph.verifier import verify_function, verify_graph, verify_kernel
from meshdsl.scalar.expressions import Symbol, Variable, constant
from meshdsl.support.passes import InvalidIR
from tests.graph.test_passes import program

HERE, ZERO, i = Location("here"), constant(0), Variable("index", "i")
A, FLAGS, STRAY = (Buffer(name, (8,), type, HERE) for name, type in [("A", "f32"), ("F", "i1"), ("S", "f32")])
FIRST = Load("f32", A, (ZERO,), HERE)


@pytest.mark.parametrize(
    ("body", "finding"),
    [
        ((Load("f32", STRAY, (ZERO,), HERE),), '"S" is used where'),
        ((For(i, ZERO, constant(8), (), HERE), Load("f32", A, (i,), HERE)), '"i" is used where'),
        (
            (If(constant(1, "i1"), (FIRST,), (Store(A, (ZERO,), FIRST, HERE),), HERE),),
            'a load of "A" is used',
        ),
        ((Load("f32", A, (ZERO, ZERO), HERE),), 'the rank or the type of "A"'),
        ((FIRST, Store(FLAGS, (ZERO,), FIRST, HERE)), 'the rank or the type of "F"'),
        ((Assign((A,), (FLAGS,)),), "two sides of an assignment"),
        ((Check(ZERO, ""),), "no i1"),
    ],
)
def test_a_broken_function_is_found(body, finding):
    with pytest.raises(InvalidIR, match=finding):
        verify_function(Function("f", (), (A, FLAGS), {}, body, (), (), (), frozenset()))


def with_output(kernel, **changes):
    return replace(kernel, outputs=(replace(kernel.outputs[0], **changes),))


BROKEN_KERNELS = {
    "read map of the wrong rank": lambda kernel: with_output(kernel, reads=((),)),
    "write map of the wrong rank": lambda kernel: with_output(kernel, writes=()),
    "a loop that it lacks": lambda kernel: with_output(kernel, reads=((Subscript(((3, 1),), 0, 0),) * 2,)),
    "changes the type": lambda kernel: with_output(kernel, tensor=Tensor(A), reads=()),
    'iterations of "d2" race': lambda kernel: with_output(kernel, combiner=None),
    "doesn't fit its loops and operands": lambda kernel: replace(kernel, inputs=()),
    'a load of "A" is used': lambda kernel: replace(kernel, body=replace(kernel.body, values=(FIRST,))),
}


@pytest.mark.parametrize("finding", BROKEN_KERNELS)
def test_a_broken_kernel_is_found(finding):
    (kernel,) = kernels(program("form-linalg-kernel").description().graph)
    with pytest.raises(InvalidIR, match=finding):
        verify_kernel(BROKEN_KERNELS[finding](kernel))


BROKEN_NODES = {
    '"n" is used where': lambda reads, loop: [loop, *reads],
    "is defined twice": lambda reads, loop: [*reads, loop, loop],
    '"y" is used where': lambda reads, loop: reads,
    "is read as a scalar": lambda reads, loop: [Read(loop.inits[0], Symbol("f32", "s"))],
    "flow through a for differ": lambda reads, loop: [*reads, replace(loop, inits=[])],
}


@pytest.mark.parametrize("finding", BROKEN_NODES)
def test_a_broken_graph_is_found(finding):
    graph = program("to-ssa").description().graph
    *reads, loop = graph.nodes
    assert isinstance(loop, Control)
    nodes = BROKEN_NODES[finding](reads, loop)
    with pytest.raises(InvalidIR, match=finding):
        verify_graph(replace(graph, nodes=[reads[1], *(each for each in nodes if each is not reads[1])]))
