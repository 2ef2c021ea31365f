"""A function of statements on buffers: the form in which every front end enters the graph stage."""

import re
from dataclasses import dataclass

from meshdsl.graph.ir import Annotation, NamedValue
from meshdsl.graph.signature import Formal
from meshdsl.graph.statements import Body, Buffer, Invoke, Output, walk
from meshdsl.support.element_types import Array

_GENERATED_NAME = re.compile(
    r"(\d+(#\d+)?|(collapsed|expanded|transposed|broadcasted|extracted_slice|cst)(_\d+)?|.*\$\d+)?"
)
"""The names that MLIR's printer and the front ends give to what the user hasn't named."""


@dataclass(frozen=True)
class Function:
    name: str
    formals: tuple[Formal, ...]
    arguments: tuple[Buffer, ...]
    """The buffer of each formal."""
    parameters: dict[Buffer, Array]
    """Constants, such as weights, with their contents."""
    body: Body
    results: tuple[Buffer, ...]
    names: tuple[NamedValue, ...]
    annotations: tuple[Annotation, ...]
    kept: frozenset[str]
    """Names that a directive refers to. Their tensors must not be folded into the kernels that use them."""
    is_transformed: bool = False
    """A user's script may have tiled its nests, which are then no longer perfect."""
    is_converted: bool = True
    """A front end made it from a framework's program, so its nests are not the user's own."""
    legacy_indexing: bool = False
    """For a plan that was saved with the kernels of meshdsl 0.1.0."""

    def observable_buffers(self) -> set[Buffer]:
        """Those that a caller or a directive can refer to, which simplifications must leave as they are."""
        named = (
            each.buffer
            for each in self.names
            if each.buffer and (each.name in self.kept or not _GENERATED_NAME.fullmatch(each.name))
        )
        return {
            *self.arguments,
            *self.parameters,
            *self.results,
            *(x.buffer for x in self.annotations),
            *named,
            *(buffer for each in walk(self.body) if isinstance(each, Output) for buffer in each.buffers),
            *(buffer for x in walk(self.body) if isinstance(x, Invoke) for buffer in x.inputs + x.outputs),
        }
