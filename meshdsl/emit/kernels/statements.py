"""Emit the statements of a loop nest, on tensors."""

from collections.abc import Collection, Mapping, Sequence
from functools import reduce

from mlir import ir
from mlir.dialects import cf, memref, scf, tensor

from meshdsl.emit.kernels.contractions import write_contraction
from meshdsl.emit.kernels.loop_opt.contractions import ContractionBox, ContractionNest
from meshdsl.emit.kernels.loop_opt.unroll_and_jam import UnrolledFor
from meshdsl.graph.statements import (
    Access,
    Body,
    Buffer,
    Check,
    Declare,
    For,
    If,
    Load,
    Store,
    While,
    static_span,
    walk,
    written,
)
from meshdsl.mlir.attributes import PARALLEL, SCRATCH
from meshdsl.mlir.build import inside, mark
from meshdsl.mlir.indices import index
from meshdsl.mlir.scalars import Scope
from meshdsl.scalar.expressions import Scalar, binary, compare

_LARGEST_ON_STACK = 256

Tensors = dict[Buffer, ir.Value]


class StatementWriter:
    """Indices stay global. An access subtracts the origin of the window that it is given."""

    def __init__(
        self, body: Body, origins: Mapping[Buffer, Sequence[Scalar | int]], shared: Collection[For] = ()
    ) -> None:
        self._origins, self._shared = origins, shared
        # The iterations run sequentially, so they can share one scratch buffer.
        buffers = dict.fromkeys(each.buffer for each in walk(body) if isinstance(each, Declare))
        self._scratch = {buffer: _scratch(buffer) for buffer in buffers}

    def write(self, body: Body, scope: Scope, tensors: Tensors) -> None:
        """Builds the statements, and updates `tensors` to the values that they leave."""
        for statement in body:
            match statement:
                case Load():
                    scope.values[statement] = self._load(statement, scope, tensors)
                case Store(buffer) if buffer in self._scratch:
                    memref.store(
                        scope(statement.value), self._scratch[buffer], self._indices(statement, scope)
                    )
                case Store(buffer):
                    tensors[buffer] = tensor.insert(
                        scope(statement.value), tensors[buffer], self._indices(statement, scope)
                    )
                case Check():
                    write_check(statement, scope)
                case UnrolledFor():
                    for lane in static_span(statement) or ():
                        self.write(statement.body, Scope({statement.variable: index(lane)}, scope), tensors)
                case ContractionBox() if contraction := ContractionNest.of(statement, is_disjoint=True):
                    result = write_contraction(contraction, scope, tensors, self._indices)
                    tensors[contraction.store.buffer] = result
                case For() | If() | While():
                    carried = [buffer for buffer in written([statement]) if buffer in tensors]
                    tensors.update(
                        zip(carried, self._control(statement, scope, tensors, carried).results, strict=True)
                    )

    def _control(
        self, statement: For | If | While, scope: Scope, tensors: Tensors, carried: list[Buffer]
    ) -> ir.Operation:
        inits, names = [tensors[buffer] for buffer in carried], [buffer.name for buffer in carried]
        types = [init.type for init in inits]

        def finish(
            body: Body, inner: Scope, values: Sequence[ir.Value], condition: Scalar | None = None
        ) -> None:
            state = tensors | dict(zip(carried, values, strict=True))
            self.write(body, inner, state)
            yields = [state[buffer] for buffer in carried]
            scf.condition(inner(condition), yields) if condition else scf.yield_(yields)

        if isinstance(statement, For):
            lower, upper = statement.lower, statement.upper
            if (values := statement.values) is not None:
                lower = binary("arith.maxsi", lower, values.start)
                upper = binary("arith.minsi", upper, values.stop)
            built = scf.ForOp(scope(lower), scope(upper), index(1), inits)
            if statement in self._shared:
                mark(built, PARALLEL)
            with inside(built.body, [statement.variable.name, *names]) as (variable, *parameters):
                finish(statement.body, Scope({statement.variable: variable}, scope), parameters)
        elif isinstance(statement, If):
            built = scf.IfOp(scope(statement.condition), types, has_else=True)
            for block, body in ((built.then_block, statement.body), (built.else_block, statement.otherwise)):
                with inside(block):
                    finish(body, Scope(outer=scope), inits)
        else:
            built = scf.WhileOp(types, inits)
            with inside(built.before.blocks.append(*types), names) as parameters:
                finish(statement.before, Scope(outer=scope), parameters, statement.condition)
            with inside(built.after.blocks.append(*types), names) as parameters:
                finish(statement.body, Scope(outer=scope), parameters)
        return built.operation

    def _load(self, load: Load, scope: Scope, tensors: Tensors) -> ir.Value:
        def read(inner: Scope) -> ir.Value:
            if load.buffer in self._scratch:
                return memref.load(self._scratch[load.buffer], self._indices(load, inner))
            return tensor.extract(tensors[load.buffer], self._indices(load, inner))

        if not load.padding:
            return read(scope)
        checks = [compare("ult", at, size) for at, size in zip(load.indices, load.buffer.shape, strict=True)]
        in_bounds = scope(reduce(lambda a, b: binary("arith.andi", a, b), checks))
        branch = scf.IfOp(in_bounds, [ir.Type.parse(load.type)], has_else=True)
        with inside(branch.then_block):
            scf.yield_([read(Scope(outer=scope))])
        with inside(branch.else_block):
            scf.yield_([Scope(outer=scope)(load.padding)])
        return branch.result

    def _indices(self, access: Access, scope: Scope) -> list[ir.Value]:
        origins = self._origins.get(access.buffer, [0] * len(access.indices))
        return [scope(at - origin) for at, origin in zip(access.indices, origins, strict=True)]


def write_check(check: Check, scope: Scope) -> None:
    cf.assert_(scope(check.condition), check.message)


def _scratch(buffer: Buffer) -> ir.Value:
    allocate = memref.AllocaOp if buffer.size <= _LARGEST_ON_STACK else memref.AllocOp
    op = allocate(ir.MemRefType.get(buffer.shape, ir.Type.parse(buffer.element)), [], [])
    mark(op, SCRATCH)
    return op.result
