"""The loops that an `UpdateOp` becomes, in the kernel graph and in MLIR alike."""

from typing import NamedTuple

from meshdsl.scalar.expressions import Apply, Scalar, Variable, post_order
from meshdsl.scalar.linear import linear
from meshdsl.tensor.elements import as_read, reads, tensors_in, variable, variables
from meshdsl.tensor.ir import ContractOp, Op, UpdateOp, Value


def loop_extents(op: UpdateOp) -> dict[Variable, int]:
    """Without loops of one iteration, which might index nothing, so that linalg couldn't size them."""
    loops = {variable(dim): extent for dim, extent in enumerate(op.extents) if extent != 1}
    return loops or ({variable(0): 1} if op.guard else {})


def window_extents(op: UpdateOp) -> dict[Variable, int]:
    """The loops of a pooling window, which occur only in subscripts such as `2 * d0 + d2`.

    Linalg can't size those, so the nest also loads from an empty tensor with their extents.
    """
    loops = loop_extents(op)
    if op.guard or not all(isinstance(index, Variable) or not index.leaves for index in op.indices):
        return {}
    subscripts = [linear(index).terms.keys() for _, indices in reads(op.expressions) for index in indices]
    summed = {term for terms in subscripts if len(terms) > 1 and terms <= loops.keys() for term in terms}
    summed -= {*op.indices, *(term for terms in subscripts if len(terms) == 1 for term in terms)}
    return {loop: extent for loop, extent in loops.items() if loop in summed}


def unguarded_reads(op: UpdateOp) -> list[Scalar]:
    """The reads that come before the guard: those of other tensors than the results."""
    parts = post_order([*op.expressions, *op.indices])
    return [part for part in parts if as_read(part) and tensors_in([part]).isdisjoint(op.results)]


class LinalgProduct(NamedTuple):
    """A contraction as `linalg.matmul` or `linalg.contract`."""

    factors: tuple[Value, ...]
    loops: tuple[tuple[int, ...], ...]
    """The loop along each dimension of the two factors and of the result."""

    @property
    def name(self) -> str:
        return "linalg.matmul" if self.loops == ((0, 2), (2, 1), (0, 1)) else "linalg.contract"

    @property
    def attributes(self) -> tuple[tuple[str, str], ...]:
        domain = ", ".join(f"d{loop}" for loop in sorted({x for each in self.loops for x in each}))
        maps = (f"affine_map<({domain}) -> ({', '.join(f'd{x}' for x in each)})>" for each in self.loops)
        return ("indexing_maps", f"[{', '.join(maps)}]"), ("operandSegmentSizes", "array<i32: 2, 1>")


def as_linalg_product(op: Op) -> LinalgProduct | None:
    """A contraction of two whole tensors has a named op. One of slices or of converted elements has none."""
    if not isinstance(op, ContractOp) or not op.indices or len(op.indices) == len(op.extents):
        return None
    total, at = op.expressions[0], variables(len(op.extents))
    term = total.operands[1] if isinstance(total, Apply) and len(total.operands) == 2 else None
    factors = list(filter(None, map(as_read, term.operands))) if isinstance(term, Apply) else []
    if len(factors) != 2 or not isinstance(term, Apply) or as_read(term):
        return None
    loops = []
    for value, indices in (*factors, (op.results[0], op.indices)):
        own = tuple(at.index(each) for each in dict.fromkeys(indices) if each in at)
        if not own or tuple(op.extents[loop] for loop in own) != value.shape:
            return None
        loops.append(own)
    is_shared = all(sum(loop in own for own in loops) > 1 for loop in range(len(at)))
    return LinalgProduct(tuple(value for value, _ in factors), tuple(loops)) if is_shared else None
