"""What is known of a program before it is planned: its graph, its names and its own shardings."""

from dataclasses import dataclass

import numpy as np

from meshdsl.errors import Error
from meshdsl.graph.function import NamedValue
from meshdsl.graph.ir import Annotation, Argument, Graph
from meshdsl.graph.kernels import Tensor
from meshdsl.graph.signature import Formal
from meshdsl.support.element_types import DTYPES


@dataclass(frozen=True)
class ProgramInfo:
    graph: Graph
    names: tuple[NamedValue, ...]
    annotations: tuple[Annotation, ...]
    refusal: Error | None = None
    """Why no plan can meet the source's shardings."""


def as_argument(formal: Formal, tensor: Tensor, final: Tensor | None) -> Argument:
    return Argument(
        tensor, final, None if formal.value is None else np.array(formal.value, DTYPES[formal.element])
    )
