"""A function of statements on buffers: the form in which every front end enters the graph stage."""

from dataclasses import dataclass
from typing import NamedTuple

from meshdsl.errors import Location
from meshdsl.graph.ir import Annotation
from meshdsl.graph.signature import Formal
from meshdsl.graph.statements import Body, Buffer
from meshdsl.support.element_types import Array


class NamedValue(NamedTuple):
    """A tensor or a memref of the source. One that is only a view of another has no buffer."""

    name: str
    location: Location
    buffer: Buffer | None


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
