"""Small tools for reading and rewriting IR through the bindings."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import takewhile

from mlir import ir
from mlir.dialects import arith, func, linalg, memref

from meshdsl.mlir.index_values import index


def is_one_of(op: ir.Operation, *names: str) -> bool:
    """Each name is an op's, such as `scf.for`, or a dialect's, such as `scf`."""
    name = op.name
    return name in names or name.partition(".")[0] in names


def nested(root: ir.Operation, *names: str) -> list[ir.Operation]:
    """The ops inside `root`, inner ones first; with `names`, only those ops or the ops of those dialects."""
    found = []

    def visit(op: ir.Operation) -> ir.WalkResult:
        if not names or is_one_of(op, *names):
            found.append(op)
        return ir.WalkResult.ADVANCE

    root.walk(visit)
    return [op for op in found if op != root]


def ops_after(op: ir.Operation) -> Iterator[ir.Operation]:
    """The ops that follow `op` in its block, the nearest first."""
    while (following := ir.InsertionPoint.after(op).ref_operation) is not None:
        op = following.operation
        yield op


def ops_between(first: ir.Operation, last: ir.Operation) -> list[ir.Operation]:
    return list(takewhile(lambda op: op != last, ops_after(first)))


def body(op: ir.Operation) -> ir.Block:
    return op.regions[0].blocks[0]


def blocks(op: ir.Operation) -> list[ir.Block]:
    return [block for region in op.regions for block in region.blocks]


def terminator(block: ir.Block) -> ir.Operation:
    return block.operations[len(block.operations) - 1].operation


def producer(value: ir.Value, *names: str) -> ir.Operation | None:
    """The op that defines `value`; with `names`, only if it is one of them."""
    if isinstance(value.owner, ir.Block):
        return None
    op = value.owner.operation
    return op if not names or is_one_of(op, *names) else None


def is_inside(op: ir.Operation | None, root: ir.Operation) -> bool:
    while op is not None and op != root:
        op = op.parent
    return op is not None


def function_of(op: ir.Operation) -> ir.Operation:
    return op if op.name == "func.func" else function_of(op.parent)


def module_of(op: ir.Operation) -> ir.Operation:
    return op if op.parent is None else module_of(op.parent)


def is_within(op: ir.Operation, *names: str) -> bool:
    """Whether any op around it is one of these."""
    return op.parent is not None and (is_one_of(op.parent, *names) or is_within(op.parent, *names))


def is_invariant(value: ir.Value, loop: ir.Operation) -> bool:
    return not is_inside(producer(value) or value.owner.owner.operation, loop)


def users(value: ir.Value) -> list[ir.Operation]:
    """One entry for each use."""
    return [use.owner.operation for use in value.uses]


def defined_values(op: ir.Operation) -> Iterator[ir.Value]:
    """The op's results and the arguments of its blocks."""
    yield from op.results
    for region in op.regions:
        for block in region.blocks:
            yield from block.arguments


def substitute(root: ir.Operation, replacements: Mapping[ir.Value, ir.Value]) -> None:
    """Replace operands of `root` and of the ops inside it."""
    for op in [root, *nested(root)]:
        for position, operand in enumerate(op.operands):
            if operand in replacements:
                op.operands[position] = replacements[operand]


def inline(block: ir.Block, arguments: Sequence[ir.Value]) -> list[ir.Value]:
    """Move a block's ops to the insertion point, and return the values that it yields.

    Arguments at the end that the block doesn't use may be left out.
    """
    for parameter, argument in zip(list(block.arguments), arguments, strict=False):
        parameter.replace_all_uses_with(argument)
    *ops, last = block.operations
    for op in ops:
        ir.InsertionPoint.current.insert(op.detach_from_parent())
    return list(last.operands)


def retype(module: ir.Operation, types: Mapping[ir.Type, ir.Type]) -> None:
    """Change the type of every value, and of every function's signature to match."""
    for op in nested(module):
        for value in defined_values(op):
            if value.type in types:
                value.set_type(types[value.type])
        if op.name == "func.func":
            old = op.opview.type
            inputs, results = ([types.get(each, each) for each in side] for side in (old.inputs, old.results))
            op.attributes["function_type"] = ir.TypeAttr.get(ir.FunctionType.get(inputs, results))


def copy_into(source: ir.Value, target: ir.Value) -> ir.Operation:
    """A `linalg.copy`, of tensors or of memrefs."""
    results = [target.type] if isinstance(target.type, ir.RankedTensorType) else []
    copy = linalg.CopyOp(results, [source], [target]).operation
    linalg.fill_builtin_region(copy)
    return copy


def allocate_like(buffer: ir.Value, kind: ir.MemRefType) -> ir.Value:
    """A new buffer of this type, whose dynamic sizes are those of `buffer`."""
    sizes = [memref.dim(buffer, index(dim)) for dim in range(kind.rank) if kind.is_dynamic_dim(dim)]
    return memref.alloc(kind, sizes, [], alignment=64)


def integer(bits: int) -> ir.Type:
    return ir.IntegerType.get_signless(bits)


def element_bytes(element: ir.Type) -> int:
    if isinstance(element, ir.ComplexType):
        return 2 * element_bytes(element.element_type)
    return 8 if isinstance(element, ir.IndexType) else int(element.width + 7) // 8


def address(buffer: ir.Value, skipped: ir.Value | None = None) -> ir.Value:
    """Where a memref's first element lies, or the one `skipped` elements further on."""
    offset = memref.ExtractStridedMetadataOp(buffer).offset
    if skipped is not None:
        offset = arith.addi(offset, skipped)
    distance = arith.muli(offset, index(element_bytes(buffer.type.element_type)))
    return arith.addi(memref.extract_aligned_pointer_as_index(buffer), distance)


def call_shared(name: str, arguments: Sequence[ir.Value], build: Callable[..., None]) -> None:
    """Call a function that is built on first use, from its arguments, and that is never inlined."""
    module = module_of(func.CallOp([], name, list(arguments)).operation)
    if name not in ir.SymbolTable(module):
        signature = ir.FunctionType.get([each.type for each in arguments], [])
        function = func.FuncOp(name, signature, visibility="private", ip=ir.InsertionPoint(body(module)))
        function.attributes["passthrough"] = ir.ArrayAttr.get([ir.StringAttr.get("noinline")])
        with ir.InsertionPoint(block := function.add_entry_block()):
            build(*block.arguments)
            func.ReturnOp([])


def call_external(
    module: ir.Operation, name: str, arguments: Sequence[ir.Value], results: Sequence[ir.Type] = ()
) -> list[ir.Value]:
    """Call a function of a library or of `support.mlir`, declaring it on first use."""
    if name not in ir.SymbolTable(module):
        signature = ([argument.type for argument in arguments], list(results))
        func.FuncOp(name, signature, visibility="private", ip=ir.InsertionPoint(body(module)))
    return list(func.CallOp(list(results), name, list(arguments)).results)
