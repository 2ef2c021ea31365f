"""Predict which tensors will share a buffer, if bufferization keeps every update in place.

The predictions only guide optimisations. Bufferization itself decides what is safe.
"""

from mlir import ir

from meshdsl.lowering.utils.linalg_ops import LinalgOp
from meshdsl.mlir.traversal import Use, blocks, body, nested, ops_between, ops_in, producer, terminator

VIEWS = ("tensor.extract_slice", "tensor.expand_shape", "tensor.collapse_shape", "tensor.reshape")
_LOOP_BOUNDS = 3
"""The operands of an `scf.for` that come before its initial values."""


class AliasSets:
    def __init__(self, module: ir.Operation) -> None:
        self._functions = {op.opview.name.value: op for op in nested(module, "func.func")}
        self._returned: dict[tuple[str, int], int | None] = {}
        self._origins: dict[ir.Value, ir.Value] = {}

    def first_write(self, value: ir.Value) -> Use | None:
        """The operand at which the chain of updates that ends in `value` starts."""
        first = None
        while use := self.updated_operand(value):
            first = use
            value = use[0].operands[use[1]]
        return first

    def origin(self, value: ir.Value) -> ir.Value:
        """The tensor of the same shape that `value` is an update of."""
        use = self.first_write(value)
        return use[0].operands[use[1]] if use else value

    def settled_origin(self, value: ir.Value) -> ir.Value:
        """`origin`, remembered: for a value whose earlier ops will no longer change."""
        chain = []
        while value not in self._origins and (use := self.updated_operand(value)):
            chain.append(value)
            value = use[0].operands[use[1]]
        origin = self._origins.get(value, value)
        self._origins.update(dict.fromkeys(chain, origin))
        return origin

    def buffer(self, value: ir.Value) -> ir.Value:
        """The tensor that `value` is an update or a part of."""
        origin = self.origin(value)
        view = producer(origin, *VIEWS)
        return origin if view is None else self.buffer(view.operands[0])

    def updated_operand(self, value: ir.Value) -> Use | None:
        """The tied operand: the one whose buffer `value` takes over."""
        op = producer(value)
        if op is None:
            return None
        result = ir.OpResult(value).result_number
        position: int | None = None
        if structured := LinalgOp.of(op):
            position = len(structured.inputs) + result
        elif op.name in ("tensor.insert", "tensor.insert_slice"):
            position = 1
        elif op.name == "tensor.cast":
            position = 0
        elif op.name == "scf.for":
            if self.origin(terminator(body(op)).operands[result]) == body(op).arguments[1 + result]:
                position = _LOOP_BOUNDS + result
        elif op.name == "scf.while":
            before, after = (region.blocks[0] for region in op.regions)
            start = self.origin(terminator(before).operands[1 + result])
            if start in list(before.arguments):
                carried = ir.BlockArgument(start).arg_number
                if self.origin(terminator(after).operands[carried]) == after.arguments[result]:
                    position = carried
        elif op.name == "func.call":
            position = self._returned_argument(op.opview.callee.value, result)
        return None if position is None else (op, position)

    def _returned_argument(self, name: str, result: int) -> int | None:
        if (name, result) not in self._returned:
            self._returned[name, result] = None  # The answer while a recursive function is looked into.
            if len(bodies := blocks(self._functions[name])) == 1:
                origin = self.origin(terminator(bodies[0]).operands[result])
                arguments = list(bodies[0].arguments)
                self._returned[name, result] = arguments.index(origin) if origin in arguments else None
        return self._returned[name, result]


def is_updated_between(
    aliases: AliasSets, values: list[ir.Value], first: ir.Operation, last: ir.Operation
) -> bool:
    """Whether an op between two others may write to the buffer of one of the values."""
    buffers = set(map(aliases.buffer, values))
    return any(aliases.buffer(x) in buffers for op in ops_between(first, last) for x in _updated_tensors(op))


def _updated_tensors(root: ir.Operation) -> list[ir.Value]:
    if structured := LinalgOp.of(root):
        return [output.value for output in structured.outputs]
    if root.name in (*VIEWS, "tensor.extract", "tensor.dim", "tensor.cast"):
        return []
    inner = [op for block in blocks(root) for op in ops_in(block)]
    own = [value for value in root.operands if isinstance(value.type, ir.RankedTensorType)]
    return own + [value for op in inner for value in _updated_tensors(op)]
