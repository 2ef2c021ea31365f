"""Write a plan's tiling directives into the lowering script."""

import re
from collections.abc import Callable, Mapping, Sequence

from mlir import ir
from mlir.dialects import transform
from mlir.dialects.transform import structured

from meshdsl.mlir.attributes import KEEP, KERNEL
from meshdsl.mlir.build import named
from meshdsl.mlir.context import mlir_context

Tiles = Mapping[str, Sequence[int]]
"""Tile sizes by kernel name."""


def with_tiling(script: str, tiles: Tiles) -> str:
    return _filled(_filled(script, "keep_tiled_kernels", tiles, _keep), "tile_kernels", tiles, _tile)


def _filled(text: str, name: str, tiles: Tiles, build: Callable[[ir.Value, Sequence[int]], None]) -> str:
    """Fills the empty sequence `name` with a match of each kernel, and what `build` does to it."""
    [empty] = re.findall(rf"transform\.named_sequence @{name}\(.*?\n  }}", text, re.DOTALL)
    with mlir_context():
        module = ir.Module.parse(
            f"!op = !transform.any_op module attributes {{transform.with_named_sequence}} {{ {empty} }}"
        )
        sequence = module.body.operations[0]
        [program] = (block := sequence.regions[0].blocks[0]).arguments
        program.set_location(named("program"))
        for label, sizes in tiles.items():
            with ir.InsertionPoint.at_block_terminator(block), named("kernel"):
                wanted = ir.DictAttr.get({KERNEL: ir.StringAttr.get(label)})
                build(structured.structured_match(program.type, program, op_attrs=wanted), sizes)
        printed: str = sequence.get_asm(use_name_loc_as_prefix=True, use_local_scope=True)
    return text.replace(empty, printed.strip().replace("!transform.any_op", "!op").replace("\n", "\n  "))


def _keep(kernel: ir.Value, sizes: Sequence[int]) -> None:
    transform.annotate(kernel, KEEP)


def _tile(kernel: ir.Value, sizes: Sequence[int]) -> None:
    with named("tiled"):
        structured.TileUsingForOp(kernel, sizes=list(sizes))
