"""Run a job whose last arguments are a program's state, which its caller leaves out."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

from meshdsl.errors import Error, caller
from meshdsl.frontends.state import ProgramState
from meshdsl.runtime.arguments import argument_buffers, flat_arguments
from meshdsl.runtime.array import DistributedArray
from meshdsl.runtime.donation import Donated
from meshdsl.runtime.executable import Executable
from meshdsl.runtime.job import Job
from meshdsl.runtime.mpi.world import Communicator


def callers_part(job: Job, state: ProgramState) -> Job:
    """The job as its caller's arguments must fit it."""
    return replace(job, buffers=tuple(job.with_role("input", "mutable")[: -len(state)])) if state else job


def callers_arguments(job: Job, state: ProgramState, args: Sequence[object]) -> Sequence[object]:
    """One for each argument that is not state."""
    if not state:
        return args
    args = flat_arguments(own := callers_part(job, state), args)
    argument_buffers(own, len(args))
    return args


class StatefulExecutable(Executable):
    """Each call places the state, and gathers what it has changed."""

    def __init__(self, job: Job, comm: Communicator | None, state: ProgramState) -> None:
        super().__init__(job, comm)
        self._state, self._versions = state, state.weight_versions()

    def place(self, *args: object) -> tuple[DistributedArray, ...]:
        given = callers_arguments(self.job, self._state, args)
        return self._placed(0, given)

    def results(
        self,
        placed: Sequence[DistributedArray],
        donate: Donated | Collection[Donated] = (),
        *,
        profiled: bool = False,
    ) -> list[DistributedArray]:
        callers_arguments(self.job, self._state, placed)
        self._check_weights()
        with self._state.borrowed(self._state) as wholes:
            state = self._placed(len(placed), list(wholes.values()))
            results = super().results([*placed, *state], donate, profiled=profiled)
            for whole, array in zip(wholes.values(), state, strict=True):
                if array.buffer.role == "mutable":
                    whole[...] = array.gather()
        return results

    def _check_weights(self) -> None:
        """Gradients at the weights that it was compiled with would be added to those of the new ones."""
        for name, version in self._state.weight_versions().items():
            if version != self._versions[name]:
                raise Error(
                    f'"{name}" has changed, but an executable keeps the weights that it only reads. '
                    "Use plan.run, or compile again.",
                    caller(),
                )

    def _placed(self, first: int, values: Sequence[object]) -> tuple[DistributedArray, ...]:
        pairs = zip(self._arguments[first:], values, strict=False)
        return tuple(self._place(*pair, checksummed=self._may_disagree) for pair in pairs)
