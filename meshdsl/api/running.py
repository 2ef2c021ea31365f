"""Run a plan's job with what its program adds to the caller's arguments: its state, and a cache's tensors."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from meshdsl.api.program import Program
from meshdsl.errors import Error, caller
from meshdsl.frontends.caches import cache_arguments, is_cache, without_cached
from meshdsl.runtime.array_base import ArrayOnRanks
from meshdsl.runtime.executable import as_returned
from meshdsl.runtime.job import Job
from meshdsl.runtime.mpi.detect import under_launcher
from meshdsl.runtime.run import Returned, place, results_of
from meshdsl.runtime.stateful import callers_arguments


class Runner:
    def __init__(self, job: Job, program: Program) -> None:
        self._job, self._program, self._state = job, program, program.state
        self._keeps_state = False
        self._resident: dict[str, Any] = {}
        """The part of the state that is on the ranks."""
        self._versions: dict[str, object] = {}

    def run(self, args: Sequence[object], timeout: float | None) -> Returned:
        if not any(map(is_cache, args)):
            return as_returned(self._results(args, timeout))
        formals, results = self._program.formals, self._program.form.results
        values = self._results(cache_arguments(args, formals, results), timeout)
        return as_returned(without_cached(args, values, results))

    def _results(self, args: Sequence[object], timeout: float | None) -> list[Any]:
        args = callers_arguments(self._job, self._state, args)
        _refuse_changes(self._changed())
        with self._state.borrowed([name for name in self._state if name not in self._resident]) as wholes:
            state = wholes | self._resident
            results: list[Any] = results_of(self._job, [*args, *map(state.get, self._state)], timeout=timeout)
        if self._resident and not any(isinstance(each, ArrayOnRanks) for each in args):
            return [each if isinstance(each, np.ndarray) else each.gather() for each in results]
        if self._keeps_state and not self._resident:
            self._place_state()
        return results

    @contextmanager
    def resident_state(self) -> Iterator[None]:
        if self._keeps_state:
            yield
            return
        self._keeps_state = True
        try:
            yield
        except BaseException:
            if not under_launcher():  # The other ranks may not have come here.
                self._gather_state()
            raise
        else:
            self._gather_state()
        finally:
            self._keeps_state, self._resident, self._versions = False, {}, {}
            self._state.mark_resident(())

    def _place_state(self) -> None:
        """After a first run, all that an optimiser makes lazily exists, so a change to it will show."""
        buffers = zip(self._state, self._job.buffers[len(self._program.formals) :], strict=False)
        kept = {name: each for name, each in buffers if each.role == "mutable" and each.shape}
        placed = place(replace(self._job, buffers=tuple(kept.values())), [self._state[x] for x in kept])
        self._resident = dict(zip(kept, placed, strict=True))
        self._versions = {name: self._state.version(name) for name in kept}
        self._state.mark_resident(kept)

    def _gather_state(self) -> None:
        """What the user has changed in the meantime is refused, but costs them none of the rest."""
        changed = self._changed()
        with self._state.borrowed([x for x in self._resident if x not in changed], is_run=False) as wholes:
            for name, whole in wholes.items():
                whole[...] = self._resident[name].gather()
        _refuse_changes(changed)

    def _changed(self) -> list[str]:
        return [name for name, version in self._versions.items() if self._state.version(name) != version]


def _refuse_changes(names: Sequence[str]) -> None:
    if names:
        raise Error(
            f'"{names[0]}" was changed while it was on the ranks. '
            "Do that inside the step, or after the block of resident_state().",
            caller(),
        )
