"""If-conversion: turn the branches around an accumulator into selects, which reveals a reduction."""

from dataclasses import replace

from meshdsl.graph.statements import (
    Access,
    Body,
    Buffer,
    Declare,
    If,
    Load,
    Store,
    accesses,
    band,
    declared,
    stores,
    walk,
    with_innermost,
    written,
)
from meshdsl.scalar.expressions import Scalar, is_speculatable, select, substitute
from meshdsl.scalar.linear import same_indices


def if_convert(body: Body) -> Body | None:
    """The nest with selects in place of the branches of its innermost loop, if it has any.

    `if x > m: m = x` becomes `m = select(x > m, x, m)`. Every access then runs in every iteration, so the
    caller must see that none leaves its buffer.
    """
    loops = band(body)
    inside = list(walk(loops[-1].body)) if loops else []
    if not any(isinstance(each, If) for each in inside):
        return None
    if not all(isinstance(each, Load | Store | If | Declare) for each in inside):
        return None
    innermost = loops[-1].body
    cells = {store.buffer: store for store in stores(innermost)}
    if any(
        each.buffer in cells and not same_indices(each.indices, cells[each.buffer].indices)
        for each in accesses(innermost)
    ):
        return None

    first_loads: list[Load] = []
    values: dict[Scalar, Scalar] = {}

    def loaded(access: Access) -> Load:
        padding = access.padding if isinstance(access, Load) else None
        for load in first_loads:
            if (load.buffer, load.padding) == (access.buffer, padding) and same_indices(
                load.indices, access.indices
            ):
                return load
        if isinstance(access, Store):
            access = Load(access.value.type, access.buffer, access.indices, access.location)
        first_loads.append(access)
        return access

    def run(statements: Body, held: dict[Buffer, Scalar]) -> dict[Buffer, Scalar]:
        for each in statements:
            if isinstance(each, Load):
                values[each] = held.get(each.buffer) or loaded(each)
            elif isinstance(each, Store):
                held = held | {each.buffer: substitute(each.value, values)}
            elif isinstance(each, If):
                condition = substitute(each.condition, values)
                sides = run(each.body, held), run(each.otherwise, held)
                held = held | {
                    buffer: select(condition, *(side.get(buffer) or loaded(cells[buffer]) for side in sides))
                    for buffer in written([each])
                }
        return held

    final = run(innermost, {})
    results = [replace(cells[buffer], value=final[buffer]) for buffer in written(innermost)]
    if not all(is_speculatable(each.value) for each in results) or any(
        load.buffer in declared(innermost) for load in first_loads
    ):
        return None
    return with_innermost(body, (*first_loads, *results))
