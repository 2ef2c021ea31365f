"""The `shard.shard` ops of a source file."""

import json

from mlir import ir

from meshdsl.errors import Error
from meshdsl.frontends.mlir.reading.attributes import integers
from meshdsl.frontends.mlir.reading.reader import Handler, MlirReader
from meshdsl.graph.building.views import View
from meshdsl.graph.ir import Annotation, GridSplit
from meshdsl.scalar.expressions import constant

PARTIAL = "meshdsl.partial"
"""Stands for the `partial` that a sharding had before LLVM 22."""


def _shard(reader: MlirReader, op: ir.Operation) -> View:
    view, name = reader.view(op.operands[0]), reader.module.name(op.result)
    if not reader.with_shardings:
        return view
    if not view.plain:
        view = reader.materialise(view.fixed(), name)
    elif "annotate_for_users" in op.attributes:
        view = reader.duplicate(view, name)
    sharding = op.operands[1].owner
    if isinstance(sharding, ir.Block) or sharding.operation.name != "shard.sharding" or sharding.operands:
        raise Error(
            "this sharding is not a constant. Give shard.shard a static shard.sharding.", reader.location
        )
    grid = reader.module.symbols[sharding.attributes["grid"].value]
    axes = json.loads(
        str(sharding.attributes["split_axes"]).removeprefix("#shard<axisarray").removesuffix(">")
    )
    split = GridSplit(
        tuple(None if extent < 0 else extent for extent in integers(grid, "shape")),
        tuple(map(tuple, axes)),
        tuple(integers(sharding, "static_sharded_dims_offsets")),
        tuple(integers(sharding, PARTIAL)) if PARTIAL in sharding.attributes else (),
    )
    reader.annotations.append(Annotation(view.buffer, split, reader.location))
    return view


def _refuse(reader: MlirReader, op: ir.Operation) -> None:
    raise Error(
        f"{op.name} belongs to a program that is already partitioned. Give the sequential one.",
        reader.location,
    )


# A sharding is read where it is used, so its value only needs a stand-in.
HANDLERS: dict[str, Handler] = {
    "shard": _refuse,
    "shard.sharding": lambda *_: constant(0),
    "shard.shard": _shard,
}
