"""Select each exchange's collective algorithm: the cheapest, unless a directive forces one."""

from collections.abc import Sequence
from dataclasses import replace

from meshdsl.collectives.algorithms import mpi_allreduce
from meshdsl.collectives.algorithms.sparse import SparseExchange
from meshdsl.collectives.selection import Exchange, choose
from meshdsl.collectives.spec import CommSpec
from meshdsl.errors import Error
from meshdsl.graph.ir import ProgramInfo
from meshdsl.graph.kernels import Tensor
from meshdsl.schedule.directives import Directive, Force
from meshdsl.schedule.handles import label
from meshdsl.schedule.numbering import Numbering
from meshdsl.spmd.communication_steps import ExchangeStep
from meshdsl.spmd.ir import SpmdProgram, SpmdStep
from meshdsl.topology.network import Network

MPI_OPERATIONS = {
    **dict.fromkeys(("arith.addf", "arith.addi"), "MPI_SUM"),
    **dict.fromkeys(("arith.mulf", "arith.muli"), "MPI_PROD"),
    "arith.minsi": "MPI_MIN",
    "arith.maxsi": "MPI_MAX",
    "arith.andi": "MPI_BAND",
    "arith.ori": "MPI_BOR",
    "arith.xori": "MPI_BXOR",
}
"""By combiner. MPI's extrema of floats leave NaN and signed zeros open, so they are not used."""
_MPI_ELEMENTS = ("f32", "f64", "i8", "i16", "i32", "i64")


class CollectiveSelector:
    def __init__(self, description: ProgramInfo, network: Network, directives: Sequence[Directive]) -> None:
        self._network = network
        self._forces = [each for each in directives if isinstance(each, Force)]
        names = Numbering(description)
        self._buffers = {
            force: {tensor.buffer for tensor in names.find_tensors(force.tensor, force.location)}
            for force in self._forces
            if force.tensor is not None
        }
        self._unused = dict.fromkeys(each for each in self._forces if each.tensor or each.kind)
        self._seen: dict[str, None] = {}

    def select(self, spmd: SpmdProgram) -> SpmdProgram:
        return spmd.rewritten(lambda region: list(map(self._with_algorithm, region.steps)))

    def _with_algorithm(self, step: SpmdStep) -> SpmdStep:
        if not isinstance(step, ExchangeStep):
            return step
        tensor, delivery = step.source.tensor, step.delivery
        exchange = self.choose(tensor, delivery.spec, step.is_halo, delivery.combiner, step.row_width)
        return replace(step, exchange=exchange)

    def choose(
        self,
        tensor: Tensor,
        spec: CommSpec,
        is_halo: bool = False,
        combiner: str | None = None,
        row_width: int = 0,
    ) -> Exchange | None:
        """None if there is nothing to send. With a row width, it may send only the rows that are not zero."""
        if not spec.pieces:
            return None
        cheapest = choose(self._network, spec)
        kind = "halo" if is_halo else cheapest.kind
        self._seen[f'{kind} of "{tensor.name}"'] = None
        forces = [
            force
            for force in self._forces
            if force.kind in (None, kind) and tensor.buffer in self._buffers.get(force, [tensor.buffer])
        ]
        suits_library = kind == "all_reduce" and _suits_library(tensor, spec, combiner)
        if not forces and _suits_sparse(tensor, spec, row_width):
            sparse = SparseExchange.instead_of(cheapest, row_width)
            return sparse if sparse.seconds < cheapest.seconds else cheapest
        if not forces:
            return mpi_allreduce.fastest(cheapest) if suits_library else cheapest
        for force in forces:
            self._unused.pop(force, None)
            if force.algorithm != forces[0].algorithm:
                raise Error(
                    f'the {kind} of "{tensor.name}" is forced to {force.algorithm} here, and to '
                    f"{forces[0].algorithm} at {forces[0].location}. Narrow one with tensor= or kind=.",
                    force.location,
                )
        if forces[0].algorithm != mpi_allreduce.LIBRARY:
            return choose(self._network, spec, forces[0].algorithm)
        if not suits_library:
            raise Error(
                f'the MPI library can\'t do the {kind} of "{tensor.name}". '
                "It is offered for all-reduces of fewer than 2³¹ "
                "elements: sums and products of f32 or f64, and signed or bitwise reductions of "
                "integers. Narrow this with kind=.",
                forces[0].location,
            )
        return mpi_allreduce.by_library(cheapest)

    def is_forced(self, tensor: Tensor) -> bool:
        """Whether a directive forces an algorithm for this tensor alone."""
        return any(tensor.buffer in buffers for buffers in self._buffers.values())

    def refuse_unused(self) -> None:
        for force in self._unused:
            wanted = (force.kind or "exchange") + (f' of "{label(force.tensor)}"' if force.tensor else "")
            raise Error(
                f"the plan has no {wanted} to force. It has {', '.join(self._seen) or 'no exchange'}.",
                force.location,
            )


def _suits_library(tensor: Tensor, spec: CommSpec, combiner: str | None) -> bool:
    countable = all(piece.size < 2**31 for piece in spec.pieces)
    return countable and combiner in MPI_OPERATIONS and tensor.element in _MPI_ELEMENTS


def _suits_sparse(tensor: Tensor, spec: CommSpec, row_width: int) -> bool:
    """Each pair's rows must go in one message."""
    in_one = all(piece.size * spec.itemsize <= 2**29 for piece in spec.pieces)
    return row_width > 1 and in_one and not tensor.element.startswith("complex")
