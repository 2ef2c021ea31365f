"""The local work before and after the exchange of a reduction that is split among ranks."""

from collections.abc import Sequence

from mlir import ir
from mlir.dialects import linalg

from meshdsl.emit.kernels.windows import Window
from meshdsl.emit.layouts import allocate
from meshdsl.graph.analysis.reductions import identity
from meshdsl.graph.kernels import LinalgBody
from meshdsl.mlir.build import fill, inside, reduce_layers
from meshdsl.mlir.scalars import Scope
from meshdsl.sharding.boxes import Boxes
from meshdsl.spmd.steps import ArgReductionMergeStep, IdentityInitStep, StackStep


def init_identity(step: IdentityInitStep, value: ir.Value) -> ir.Value:
    """Fills the accumulator with the identity on all ranks but the first, so that it counts once."""
    stored = step.result.storage.boxes
    others = Window.dense(step.result.valid[0].only(~step.first))
    start = Scope()(identity(step.combiner, step.result.tensor.element))
    return others.insert(fill(start, others.extract(value, stored)), value, stored)


def stack(step: StackStep, value: ir.Value) -> ir.Value:
    """Puts this rank's candidate into its layer of a stacked tensor."""
    part = Window.dense(step.source.valid[0]).extract(value, step.source.storage.boxes)
    return _layer(step.result.valid[0]).insert(part, allocate(step.result), step.result.storage.boxes)


def merge_selection(step: ArgReductionMergeStep, layers: Sequence[ir.Value]) -> list[ir.Value]:
    """Reduces the ranks' stacked candidates with the kernel's own body, starting from the first."""
    body, stored = step.kernel.body, step.operands[0].storage.boxes
    assert isinstance(body, LinalgBody)
    low, high = stored.low.copy(), stored.high.copy()
    low[:, 0] = high[:, 0] = 1
    firsts = [_layer(Boxes(stored.low, high)).extract(each, stored) for each in layers]
    rests = [Window.dense(Boxes(low, stored.high)).extract(each, stored) for each in layers]

    merge = reduce_layers(rests, firsts)
    with inside(merge.regions[0].blocks[0]) as arguments:
        meanings = [*body.candidates, *filter(None, body.arguments[-len(firsts) :])]
        linalg.YieldOp(list(map(Scope(dict(zip(meanings, arguments, strict=True))), body.values)))
    return list(merge.results)


def _layer(boxes: Boxes) -> Window:
    return Window(boxes, (0, *[1] * (boxes.low.shape[1] - 1)))
