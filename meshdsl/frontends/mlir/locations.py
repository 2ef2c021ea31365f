"""Where a front end's ops came from: lines of the user's Python, and the names of its values.

A front end marks its module with `meshdsl.located`, and gives ops and block arguments locations such as
`loc("%h"("mlp.py":12:0))`. The outer name begins with `%`, and has commas between the results of an op.
Any further names are for its block's arguments, since `scf.for` prints no location for its variable.
Those of a linalg op are for its loops.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from mlir import ir

from meshdsl.errors import Location

LOCATED = "meshdsl.located"
UNORDERED_SUMS = "meshdsl.unordered_sums"
"""On the module of a framework's program, whose sums promise an accuracy and no order."""
EXPORTED = "meshdsl.exported"
"""On a module from the tensor IR. Its names are `escaped`, and it is imported without folding any op."""
TRANSFORMED = "meshdsl.transformed"
"""On a module that a user's script has transformed. Its tiles are updated in place."""
TILE_LOOP = "meshdsl.tile_loop"
"""On a loop that such a script made. It belongs to the kernel that it cuts, and is no control flow."""
FUSED = "meshdsl.fused"
"""Marks a `tensor.generate` or a `linalg.generic` that is there for its name. Unless a directive uses that,
its reader computes its elements, so nothing that it reads may be updated before then."""


class Origin(NamedTuple):
    location: Location | None
    names: tuple[str, ...]
    """One for each result. An empty one leaves that result the name that it has in the text."""


def mark_converted(module: ir.Operation) -> None:
    """Say that a front end has made this module from a framework's program."""
    for mark in (LOCATED, UNORDERED_SUMS):
        module.attributes[mark] = ir.UnitAttr.get()


def mlir_location(where: Location | None, names: Sequence[str] = ()) -> ir.Location:
    """What `origin` reads back. It needs a current context."""
    place = ir.Location.file(where.file, where.line, 0) if where else ir.Location.unknown()
    return ir.Location.name("%" + ",".join(names), place) if any(names) else place


def escaped(name: str) -> str:
    """Without the commas that separate names. `urllib.parse.unquote` undoes it."""
    return name.replace("%", "%25").replace(",", "%2C")


def origin(location: ir.Location) -> Origin:
    named = location.is_a_name() and location.name_str.startswith("%")
    place = file_location(location)
    line = Location(place.filename, place.start_line) if place else None
    return Origin(line, tuple(location.name_str[1:].split(",")) if named else ())


def locations(root: ir.Operation) -> Iterator[ir.Location]:
    """Those of the ops and block arguments inside an op, in the order of the text."""
    for region in root.regions:
        for block in region.blocks:
            yield from (argument.location for argument in block.arguments)
            for view in block.operations:
                yield view.operation.location
                yield from locations(view.operation)


def file_location(location: ir.Location) -> ir.Location | None:
    """The first place in a file that a location holds."""
    if location.is_a_file():
        return location
    if location.is_a_name():
        return file_location(location.child_loc)
    if location.is_a_callsite():
        return file_location(location.callee) or file_location(location.caller)
    return next(filter(None, map(file_location, location.locations)), None) if location.is_a_fused() else None
