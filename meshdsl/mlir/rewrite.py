"""Change existing IR in place."""

from collections.abc import Mapping, Sequence

from mlir import ir

from meshdsl.mlir.traversal import defined_values, nested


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
