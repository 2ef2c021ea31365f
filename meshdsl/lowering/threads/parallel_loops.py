"""Outline the loops that are marked as parallel, for the thread team in `threads.mlir`."""

from mlir import ir
from mlir.dialects import arith, llvm, memref

from meshdsl.lowering.utils.aliasing import ALLOCATIONS, root
from meshdsl.lowering.utils.closures import Closure
from meshdsl.lowering.utils.outlining import captured_memrefs, captured_values, outline
from meshdsl.mlir.attributes import PARALLEL, SCRATCH
from meshdsl.mlir.build import integer, mark
from meshdsl.mlir.calls import call_external
from meshdsl.mlir.control import execute_region
from meshdsl.mlir.indices import index
from meshdsl.mlir.memrefs import is_memref
from meshdsl.mlir.rewrite import substitute
from meshdsl.mlir.traversal import ancestors, body, callee, marked, nested, producer, terminator

_THREADED = "meshdsl.threaded"
"""Marks a program whose script asks for threads. Without it, parallel loops run sequentially."""


def allow_threads(module: ir.Operation) -> None:
    mark(module, _THREADED)


def has_threads(module: ir.Operation) -> bool:
    return _THREADED in module.attributes


def mark_parallel(variable: ir.Value) -> None:
    """Marks the loop of this induction variable as parallel."""
    mark(variable.owner.owner, PARALLEL)


def thread_count(module: ir.Operation) -> ir.Value:
    """Builds the team's size. Only a program with a parallel loop may use it."""
    return arith.index_cast(ir.IndexType.get(), *call_external(module, "meshdsl_threads", [], [integer(64)]))


def ops_in_parallel_loops(module: ir.Operation) -> set[ir.Operation]:
    """The ops inside parallel loops, and inside the functions that those call."""
    symbols, found = ir.SymbolTable(module), set()
    pending = _parallel_loops(module)
    while pending:
        inside = [op for op in nested(pending.pop()) if op not in found]
        found.update(inside)
        pending += [callee(symbols, op) for op in inside if op.name == "func.call"]
    return found


def parallelise_nests(module: ir.Operation) -> None:
    """Privatises the scratch buffers of each nest's parallel loop."""
    allow_threads(module)
    for loop in _parallel_loops(module):
        _privatise_scratch(loop)


def _privatise_scratch(loop: ir.Operation) -> None:
    """With its views, which an earlier pass may have hoisted out of the loop."""
    start, own = ir.InsertionPoint.at_block_begin(body(loop)), dict[ir.Value, ir.Value]()

    def privatise(buffer: ir.Value) -> ir.Value:
        if buffer not in own:
            op = producer(buffer)
            assert op
            sources = [privatise(each) if is_scratch(each) else each for each in op.operands]
            clone = op.clone(ip=start)
            for at, source in enumerate(sources):
                clone.operands[at] = source
            own.update(zip(op.results, clone.results, strict=True))
            if clone.name == "memref.alloc":
                memref.DeallocOp(clone.result, ip=ir.InsertionPoint(terminator(body(loop))))
        return own[buffer]

    def is_scratch(value: ir.Value) -> bool:
        allocation = producer(root(value, ["memref"])) if is_memref(value) else None
        return allocation is not None and SCRATCH in allocation.attributes

    substitute(loop, {each: privatise(each) for each in filter(is_scratch, captured_values(loop))})


def outline_parallel_loops(module: ir.Operation) -> bool:
    """Returns whether there are any."""
    loops = _parallel_loops(module) if has_threads(module) else []
    for number, loop in enumerate(loops):
        _outline_loop(module, loop, f"meshdsl_task_{number}")
    return bool(loops)


def _parallel_loops(module: ir.Operation) -> list[ir.Operation]:
    """The outermost ones."""
    loops = dict.fromkeys(op for op in marked(module, "scf.for", PARALLEL) if not op.results)
    return [op for op in loops if loops.keys().isdisjoint(ancestors(op))]


def _outline_loop(module: ir.Operation, loop: ir.Operation, name: str) -> None:
    """Moves the loop to a function `void (closure, first, end)`, which runs a range of its iterations."""
    lower, upper, step = loop.operands
    noalias = _are_distinct(captured_memrefs(loop))
    closure = Closure(loop)
    with ir.InsertionPoint(loop), loop.location:
        trips = arith.ceildivsi(arith.maxsi(arith.subi(upper, lower), index(0)), step)
        task, captures = llvm.mlir_addressof(llvm.PointerType.get(), name), closure.pack()
        call_external(module, "meshdsl_parallel_for", [task, captures, arith.index_cast(integer(64), trips)])
    with ir.InsertionPoint(block := closure.define(name, "void", integer(64), integer(64))):
        inside = closure.unpack(block.arguments[0])
        bounds = [
            arith.addi(inside[lower], arith.muli(arith.index_cast(step.type, trip), inside[step]))
            for trip in list(block.arguments)[1:]
        ]
        region = execute_region(loop)
        llvm.ReturnOp()
    substitute(loop, inside)
    loop.operands[0], loop.operands[1] = bounds
    _hoist_scratch(loop)
    outline(module, region, f"{name}.trips", noalias=noalias)


def _hoist_scratch(loop: ir.Operation) -> None:
    """The iterations that one thread runs in a row can share their scratch again."""
    for op in nested(loop, "memref.alloc", "memref.alloca", "memref.dealloc"):
        allocation = producer(op.operands[0]) if op.name == "memref.dealloc" else op
        if allocation and SCRATCH in allocation.attributes:
            op.move_before(loop) if op == allocation else op.move_after(loop)


def _are_distinct(buffers: list[ir.Value]) -> bool:
    """Whether each is a view of another allocation, or of another `noalias` argument."""
    roots = {root(each, ["memref"]) for each in buffers}
    return len(roots) == len(buffers) and all(map(_is_noalias, roots))


def _is_noalias(buffer: ir.Value) -> bool:
    if op := producer(buffer):
        return op.name in ALLOCATIONS
    marks = buffer.owner.owner.attributes
    return "arg_attrs" in marks and "llvm.noalias" in marks["arg_attrs"][buffer.arg_number]
