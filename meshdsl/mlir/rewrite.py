"""Change existing IR in place."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from mlir import ir, rewrite

from meshdsl.mlir.traversal import defined_values, nested


def replace_op(op: ir.Operation, values: Iterable[ir.Value]) -> None:
    """Replaces the op's results by these values, and erases it."""
    for old, new in zip(op.results, values, strict=True):
        old.replace_all_uses_with(new)
    op.erase()


def expand_ops(
    root: ir.Operation, names: Iterable[str], build: Callable[[ir.Operation], Sequence[ir.Value] | None]
) -> None:
    """Replaces each op of these names by the values that `build` makes in its place. `None` keeps the op."""

    def pattern(op: ir.OpView, rewriter: rewrite.PatternRewriter) -> bool:
        with ir.InsertionPoint(op), op.location:
            values = build(op.operation)
        if values is not None:
            rewriter.replace_op(op, list(values))
        return values is None  # True reports a failed match.

    patterns = rewrite.RewritePatternSet()
    for name in names:
        patterns.add(name, pattern)
    rewrite.walk_and_apply_patterns(root, patterns.freeze())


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
            set_signature(op, inputs, results)


def set_signature(function: ir.Operation, inputs: Sequence[ir.Type], results: Sequence[ir.Type]) -> None:
    function.attributes["function_type"] = ir.TypeAttr.get(ir.FunctionType.get(list(inputs), list(results)))
