"""The function of each exchange, which passes its buffers and tables to the table interpreter."""

from collections.abc import Collection, Sequence

from mlir import ir
from mlir.dialects import arith, bufferization, memref

from meshdsl.collectives.selection import Exchange
from meshdsl.emit.communication.interpreter import define_interpreter, slice_of, world
from meshdsl.emit.communication.tables import MessageTables, row_width, tabulate
from meshdsl.emit.layouts import allocate
from meshdsl.emit.rank_tables import columns, per_rank, per_root, table
from meshdsl.emit.symbols import EmittedFunction, ModuleBuilder
from meshdsl.mlir.attributes import FINISHES
from meshdsl.mlir.build import create
from meshdsl.mlir.indices import DYNAMIC, index, slice_arguments
from meshdsl.mlir.traversal import operations
from meshdsl.spmd.communication_steps import CommunicationStep, ExchangeStep, WaitStep
from meshdsl.spmd.ir import SpmdValue
from meshdsl.spmd.passes.collective_selection import MPI_OPERATIONS
from meshdsl.support.element_types import Integers


def exchange(
    functions: ModuleBuilder,
    name: str,
    step: CommunicationStep,
    sources: Sequence[ir.Value],
    borrowed: Collection[SpmdValue],
) -> list[ir.Value]:
    """Emit an exchange's function and a call to it. Returns the local values that it defines.

    For a `borrowed` argument, bufferization is told that nothing is written. That holds for its halo, which
    is no part of the caller's array, and it saves a copy of the whole argument. A root that moves follows the
    sources.
    """
    moves = step.parts
    sources, roots = sources[: len(moves)], sources[len(moves) :]
    targets = [move.result for move in moves if not move.in_place]
    operands, locals = [*sources, *map(allocate, targets)], [*(move.source for move in moves), *targets]
    names = [*(each.tensor.name for each in locals), *("root" for _ in roots)]
    with functions.define(name, [each.type for each in (*operands, *roots)], names, inline=False) as function:
        tensors, root = function.arguments[: len(operands)], function.arguments[len(operands) :]
        _interpret_tables(functions, name, list(map(flattened, tensors, locals)), moves, step.exchange, *root)
        function.results = tensors[-len(moves) :]
    # The function writes through buffers, which bufferization can't see for itself.
    accesses = ["read-write" if move.in_place and move.source not in borrowed else "read" for move in moves]
    function.mark_accesses(accesses + ["write"] * len(targets) + ["none"] * len(roots))
    if step.exchange:
        functions.number_exchange(function)
    return list(function.call([*operands, *roots]).results)


def finish(functions: ModuleBuilder, name: str, step: WaitStep, values: Sequence[ir.Value]) -> list[ir.Value]:
    """Emit a call to an identity function. Lowering makes it the wait for the asynchronous exchanges."""
    with functions.define(
        name, [each.type for each in values], [x.tensor.name for x in step.operands], inline=False
    ) as function:
        function.results = function.arguments
    function.mark_accesses(["read"] * len(values))
    function.definition.attributes[FINISHES] = ir.Attribute.parse(str(len(step.exchanges)))
    return list(function.call(values).results)


def _interpret_tables(
    functions: ModuleBuilder,
    name: str,
    tensors: list[ir.Value],
    moves: Sequence[ExchangeStep],
    exchange: Exchange | None,
    root: ir.Value | None = None,
) -> None:
    tables = tabulate(moves, exchange)
    interpreter, arguments = bind_interpreter(
        functions, name, tensors, tables, moves[0].delivery.combiner, exchange
    )
    first, end = (
        per_root(each.reshape(-1, len(tables.scratch)), root, "stage")
        if root
        else index(per_rank(each, "stage"))
        for each in (tables.first_stages[:-1], tables.first_stages[1:])
    )
    if tables.collective is not None:
        packed = arith.addi(first, index(1))
        interpreter.call([*arguments, first, packed])
        _all_reduce(
            functions, f"{name}.by_library", arguments[: len(tensors) + 1], tables.collective, moves[0]
        )
        first = packed
    interpreter.call([*arguments, first, end])


def bind_interpreter(
    functions: ModuleBuilder,
    name: str,
    tensors: Sequence[ir.Value],
    tables: MessageTables,
    combiner: str | None,
    exchange: Exchange | None,
) -> tuple[EmittedFunction, list[ir.Value]]:
    """The interpreter for these flat buffers, and its arguments but the first stage and the end."""
    scratch = tensors[0]
    if tables.scratch.any():
        scratch = memref.alloc(
            tensors[0].type, [index(per_rank(tables.scratch, "scratch_size"))], [], alignment=64
        )
    rows = [_rows(getattr(tables, key), f"{name}.{key}") for key in ("copies", "messages", "stages")]
    arguments, width = [*tensors, scratch, *rows], row_width(exchange)
    key = (*(str(each.type) for each in arguments), combiner, bool(exchange), width)
    if key not in functions.shared:
        types = [*(each.type for each in arguments), *[ir.IndexType.get()] * 2]
        functions.shared[key] = define_interpreter(functions, types, combiner, bool(exchange), width)
    return functions.shared[key], arguments


def _rows(values: Integers, name: str) -> ir.Value:
    """A table as a memref with a dynamic number of rows, so that one interpreter takes any."""
    element = ir.IndexType.get()
    buffer = bufferization.to_buffer(
        ir.MemRefType.get(values.shape, element), table(values, name), read_only=True
    )
    return memref.cast(ir.MemRefType.get([DYNAMIC, values.shape[1]], element), buffer)


def _all_reduce(
    functions: ModuleBuilder, name: str, buffers: Sequence[ir.Value], collective: Integers, move: ExchangeStep
) -> None:
    """In a function that allocates nothing, because upstream can't deallocate around `mpi` ops."""
    with functions.define(name, [each.type for each in buffers], inline=False) as function:
        group, buffer, offset, count = map(index, columns(collective, "operand"))
        word, everyone = ir.IntegerType.get_signless(32), world()
        peers = create(
            "mpi.comm_split",
            [everyone, arith.index_cast(word, group), arith.constant(word, 0)],
            [everyone.type],
        )
        run = slice_of(function.arguments, buffer, offset, count)
        create(
            "mpi.allreduce",
            [run, run, peers.result],
            op=_reduction(MPI_OPERATIONS[move.delivery.combiner or ""]),
        )
    function.call(buffers)


def _reduction(operation: str) -> ir.Attribute:
    """The bindings have no class for this enumeration, so the parser gives its value."""
    call = f"mpi.allreduce(%run, %run, {operation}, %group) : memref<f32>, memref<f32>"
    module = ir.Module.parse(f"func.func @f(%run: memref<f32>, %group: !mpi.comm) {{ {call} return }}")
    return next(operations(module.body.operations[0])).attributes["op"]


def buffer_of(tensor: ir.Value) -> ir.Value:
    """Bufferization doesn't see what is written through it, so the function must mark its accesses."""
    type = ir.MemRefType.get(tensor.type.shape, tensor.type.element_type)
    return bufferization.to_buffer(type, tensor, read_only=True)


def flattened(tensor: ir.Value, local: SpmdValue) -> ir.Value:
    element, buffer = tensor.type.element_type, buffer_of(tensor)
    whole = slice_arguments([0], [index(per_rank(local.storage.boxes.volumes, "volume"))], [1])
    return memref.reinterpret_cast(ir.MemRefType.get([DYNAMIC], element), buffer, *whole)
