"""Simplify a function, but for the tensors that anyone can tell from others."""

import re
from dataclasses import replace

from meshdsl.graph.function import Function
from meshdsl.graph.simplification.unflattening import unflatten_dims
from meshdsl.graph.simplification.weight_forwarding import forward_weights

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
    body = forward_weights(function.body, function.parameters, fixed)
    return replace(function, body=unflatten_dims(body, fixed))
