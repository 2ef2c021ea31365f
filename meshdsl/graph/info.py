"""The result of the graph stage: the kernel graph, with the source's names and shardings."""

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
