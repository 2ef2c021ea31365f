"""The text of a lowering script: `script.mlir`, with a plan's directives written in."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence

from mlir import ir

from meshdsl.emit.builders import named, op
from meshdsl.frontends.mlir.source import mlir_context
from meshdsl.lowering.compiler import usual_script
from meshdsl.lowering.scalars.floats import USUAL
from meshdsl.mlir.marks import KEEP, KERNEL

Tiles = Mapping[str, Sequence[int]]


def write_script(tiles: Tiles, freedoms: Sequence[str], without: Collection[str]) -> str:
    """The lines that name one of `without` are left out. It is edited as text, to keep its comments."""
    lines = usual_script().splitlines(keepends=True)
    first, *_, last = (at for at, line in enumerate(lines) if any(f'"{name}"' in line for name in USUAL))
    lines[first : last + 1] = [lines[first].replace(USUAL[0], name) for name in freedoms]
    text = "".join(line for line in lines if not any(f'"{name}"' in line for name in without))
    if tiles:
        text = _filled(text, "keep_tiled_kernels", tiles, _keep)
        text = _filled(text, "tile_kernels", tiles, _tile)
    return text


def _filled(text: str, name: str, tiles: Tiles, build: Callable[[ir.Value, Sequence[int]], None]) -> str:
    """Put ops for each kernel into a sequence that was empty."""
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
                wanted = {"op_attrs": ir.DictAttr.get({KERNEL: ir.StringAttr.get(label)})}
                build(op("transform.structured.match", [program], [program.type], wanted).result, sizes)
        printed: str = sequence.get_asm(use_name_loc_as_prefix=True, use_local_scope=True)
    return text.replace(empty, printed.strip().replace("!transform.any_op", "!op").replace("\n", "\n  "))


def _keep(kernel: ir.Value, sizes: Sequence[int]) -> None:
    op("transform.annotate", [kernel], attributes={"name": ir.StringAttr.get(KEEP)})


def _tile(kernel: ir.Value, sizes: Sequence[int]) -> None:
    attributes = {
        "static_sizes": ir.DenseI64ArrayAttr.get(list(sizes)),
        "scalable_sizes": ir.DenseBoolArrayAttr.get([False] * len(sizes)),
    }
    handles = [kernel.type] * (1 + sum(map(bool, sizes)))
    with named("tiled"):
        op("transform.structured.tile_using_for", [kernel], handles, attributes)
