"""The table interpreter: functions in the `mpi` dialect that run the tables of any exchange."""

from collections.abc import Sequence

from mlir import ir
from mlir.dialects import arith, memref

from meshdsl.emit.communication import row_compression
from meshdsl.emit.communication.rank_messages import SCRATCH
from meshdsl.emit.symbols import EmittedFunction, ModuleBuilder
from meshdsl.mlir.build import create
from meshdsl.mlir.control import each_branch, for_loop
from meshdsl.mlir.indices import DYNAMIC, index, is_nonzero, slice_arguments


def define_interpreter(
    functions: ModuleBuilder, types: list[ir.Type], combiner: str | None, sends: bool, width: int
) -> EmittedFunction:
    post = define_post(functions, [*types[:-5], types[-4], *types[-2:]], width) if sends else None
    words = [
        "run_rounds" if sends else "run_copies",
        str(types[0].element_type),
        (combiner or "").partition(".")[2],
    ]
    names = [*["tensor"] * (len(types) - 6), "scratch", "copies", "messages", "stages", "first", "end"]
    with functions.define(".".join(words), types, names, inline=False) as function:
        *buffers, copies, messages, stages, first, end = function.arguments
        with for_loop(first, end, name="stage") as stage:
            (first_copy, first_message) = _row(stages, stage)
            (end_copy, end_message) = _row(stages, arith.addi(stage, index(1)))
            with for_loop(first_copy, end_copy, name="copy") as copy:
                _copy(buffers, _row(copies, copy), combiner)
            if post:
                post.call([*buffers, messages, first_message, end_message])
    return function


def _copy(buffers: Sequence[ir.Value], row: list[ir.Value], combiner: str | None) -> None:
    combines, to_buffer, to_offset, from_buffer, from_offset, run, *outer = row
    target, source = _select_buffer(buffers, to_buffer), _select_buffer(buffers, from_buffer)

    def elements(to: ir.Value, origin: ir.Value, dims: list[ir.Value], combiner: str | None) -> None:
        with for_loop(index(0), dims[-3] if dims else run, name="i") as i:
            if dims:
                elements(
                    arith.addi(to, arith.muli(i, dims[-2])),
                    arith.addi(origin, arith.muli(i, dims[-1])),
                    dims[:-3],
                    combiner,
                )
                return
            value = memref.load(source, [arith.addi(origin, i)])
            if combiner:
                value = create(
                    combiner, [memref.load(target, [arith.addi(to, i)]), value], [value.type]
                ).result
            memref.store(value, target, [arith.addi(to, i)])

    if not combiner:
        elements(to_offset, from_offset, outer, None)
        return
    for combining in each_branch(is_nonzero(combines)):
        elements(to_offset, from_offset, outer, combiner if combining else None)


def define_post(functions: ModuleBuilder, types: list[ir.Type], width: int) -> EmittedFunction:
    """Posts the first of some messages, calls itself for the rest, and waits. So all travel at once.

    Given a width, it compresses each message by rows of that width.
    """
    key = ("post", str(types[0]), len(types), width)
    if key in functions.shared:
        return functions.shared[key]
    names = [*["tensor"] * (len(types) - 4), "scratch", "messages", "first", "end"]
    with functions.define(f"post.{types[0].element_type}", types, names, inline=False) as function:
        *buffers, messages, first, end = function.arguments
        for remaining in each_branch(is_nonzero(arith.subi(end, first))):
            if not remaining:
                continue
            sends, peer, buffer, offset, count, room = _row(messages, first)
            run = slice_of(buffers, buffer, offset, count)
            word = ir.IntegerType.get_signless(32)
            envelope = [arith.constant(word, 0), arith.index_cast(word, peer), world()]
            whole = run
            if width:
                whole = slice_of(buffers[SCRATCH:], buffer, room, row_compression.longest(run, width))
            for sending in each_branch(is_nonzero(sends)):
                message = whole
                if width and sending:
                    message = slice_of(
                        [whole], index(0), index(0), row_compression.compress(run, whole, width)
                    )
                post = "mpi.isend" if sending else "mpi.irecv"
                request = create(post, [message, *envelope], [ir.Type.parse("!mpi.request")])
                function.call([*buffers, messages, arith.addi(first, index(1)), end])
                create("mpi.wait", [request.result])
                if width and not sending:
                    row_compression.expand(whole, run, width)
    functions.shared[key] = function
    return function


def _row(table: ir.Value, row: ir.Value) -> list[ir.Value]:
    return [memref.load(table, [row, index(column)]) for column in range(table.type.shape[1])]


def _select_buffer(buffers: Sequence[ir.Value], buffer: ir.Value) -> ir.Value:
    chosen = buffers[SCRATCH]
    for number, each in enumerate(buffers[:SCRATCH]):
        chosen = arith.select(arith.cmpi(arith.CmpIPredicate.eq, buffer, index(number)), each, chosen)
    return chosen


def world() -> ir.Value:
    return create("mpi.comm_world", (), [ir.Type.parse("!mpi.comm")]).result


def slice_of(buffers: Sequence[ir.Value], buffer: ir.Value, offset: ir.Value, count: ir.Value) -> ir.Value:
    type = ir.MemRefType.get([DYNAMIC], buffers[0].type.element_type, ir.StridedLayoutAttr.get(DYNAMIC, [1]))
    return memref.SubViewOp(
        type, _select_buffer(buffers, buffer), *slice_arguments([offset], [count], [1])
    ).result
