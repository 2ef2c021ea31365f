"""Simplify a function, but for the tensors that anyone can tell from others."""

import re
from dataclasses import replace

from meshdsl.graph.function import Function
from meshdsl.graph.simplification.unflattening import unflattened
from meshdsl.graph.simplification.weights import with_weights_in_place

_MADE_UP = re.compile(
    r"(\d+(#\d+)?|(collapsed|expanded|transposed|broadcasted|extracted_slice|cst)(_\d+)?|.*\$\d+)?"
)
"""The names that MLIR's printer and the front ends give to what the user hasn't named."""


def simplified(function: Function) -> Function:
    fixed = {
        *function.arguments,
        *function.parameters,
        *function.results,
        *(annotation.buffer for annotation in function.annotations),
        *(
            each.buffer
            for each in function.names
            if each.buffer and (each.name in function.kept or not _MADE_UP.fullmatch(each.name))
        ),
    }
    body = with_weights_in_place(function.body, function.parameters, fixed)
    return replace(function, body=unflattened(body, fixed))
