"""What is known of a program before it is planned: its graph, its names and its own shardings."""

from dataclasses import dataclass

from meshdsl.errors import Error
from meshdsl.graph.function import NamedValue
from meshdsl.graph.ir import Annotation, Graph


@dataclass(frozen=True)
class ProgramInfo:
    graph: Graph
    names: tuple[NamedValue, ...]
    annotations: tuple[Annotation, ...]
    refusal: Error | None = None
    """Why no plan can meet the source's shardings."""
