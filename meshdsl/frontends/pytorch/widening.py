"""Take averages of narrow floats in f32, as PyTorch does. torch-mlir would round every partial sum."""

import torch

from meshdsl.frontends.pytorch.exporting import Model
from meshdsl.frontends.pytorch.nodes import call, supersede

aten = torch.ops.aten

_AVERAGES = (aten.avg_pool2d.default, aten.avg_pool3d.default, aten._adaptive_avg_pool3d.default)


def widen_narrow_floats(model: Model) -> None:
    for node in list(model.graph.nodes):
        if node.target in _AVERAGES and (dtype := node.meta["val"].dtype) in (torch.float16, torch.bfloat16):
            wide = call(node, aten._to_copy.default, node.args[0], dtype=torch.float32)
            wide = call(node, node.target, wide, *node.args[1:], **node.kwargs)
            supersede(node, call(node, aten._to_copy.default, wide, dtype=dtype))
