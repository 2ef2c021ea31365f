"""Plans: a program, distributed over a mesh."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from meshdsl.api import arguments, saving
from meshdsl.api.lowering import lowering_script, threads_of
from meshdsl.api.mesh import Mesh
from meshdsl.api.pictures import PlanPictures
from meshdsl.api.program import Program
from meshdsl.emit.driver import Emitted, apply_script, emit
from meshdsl.errors import Error, caller
from meshdsl.frontends.mlir.source import without_locations
from meshdsl.graph.kernels import Tensor
from meshdsl.graph.limits import reporting_resource_limits
from meshdsl.lowering.compiler import start_compiler
from meshdsl.planner.driver import Planner, SearchResult
from meshdsl.planner.export import complete_directives
from meshdsl.planner.memory_errors import memory_refusal
from meshdsl.planner.provenance import origin
from meshdsl.report.document import document
from meshdsl.report.explanation import explain, explain_tensor, under_first
from meshdsl.report.facts import Facts
from meshdsl.report.figures.highlighting import Mlir
from meshdsl.report.forecast import Forecast
from meshdsl.report.links import LinkLoads
from meshdsl.report.memory import MemoryUse
from meshdsl.report.profile import Profile
from meshdsl.report.timeline import Timeline
from meshdsl.runtime.job import Job, Threads
from meshdsl.runtime.ports import job_of
from meshdsl.runtime.profiling.profile import profile
from meshdsl.runtime.run import Returned, run
from meshdsl.schedule.codegen_options import CodegenOptions, codegen_options
from meshdsl.schedule.directives import Directive, Pin, Shard
from meshdsl.schedule.handles import TensorKey, label
from meshdsl.schedule.numbering import Numbering, bare_name
from meshdsl.schedule.python_text import Directives
from meshdsl.sharding.sharding import Sharding
from meshdsl.spmd.analysis import time
from meshdsl.support import outputs
from meshdsl.support.files import user_path
from meshdsl.support.terminal import NARROWEST, printable
from meshdsl.topology.cluster import Cluster
from meshdsl.topology.placement import slots_after_move

if TYPE_CHECKING:
    from mpi4py import MPI

    from meshdsl.runtime.executable import Executable


def plan(program: Program, mesh: Mesh, *directives: Directive) -> "Plan":
    """Distribute a program over a mesh. Every directive is met, and the planner decides the rest."""
    if not isinstance(program, Program) or not isinstance(mesh, Mesh):
        raise Error(
            "plan() takes a program, a mesh and directives, as in md.plan(md.Program.load(path), "
            "topology.mesh(x=4)).",
            caller(),
        )
    check_directives(directives)
    names = [each.tensor for each in directives if isinstance(each, Shard | Pin)]
    description = program.description([bare_name(name) for name in names if isinstance(name, str)])
    codegen_options(description, directives)  # Refuse early.
    with reporting_resource_limits(program.source.file):
        planner = Planner(description, mesh.machine, directives)
        return Plan(program, mesh, planner, planner.plan())


def check_directives(directives: Sequence[object]) -> None:
    for directive in directives:
        if isinstance(directive, np.ndarray):
            raise Error(
                "mesh.shard() was given an array. "
                'Give it the tensor\'s name, as in mesh.shard("x", ...), or program.args[0].',
                caller(),
            )
        if not isinstance(directive, Directive):
            raise Error(
                f"{type(directive).__name__} is no directive. "
                "Pass each as an argument of its own, or a list with *.",
                caller(),
            )


class Plan(PlanPictures):
    """Plain data until its IR is asked for, or it is run. Get one from `md.plan`."""

    def __init__(self, program: Program, mesh: Mesh, planner: Planner, outcome: SearchResult) -> None:
        self.program, self.mesh = program, mesh
        self._planner, self._outcome, self._schedule = planner, outcome, outcome.draft.schedule

    @classmethod
    def load(cls, path: str | PathLike[str]) -> "Plan":
        program, mesh, directives = saving.load(user_path(path))
        return plan(program, mesh, *directives)

    def save(self, path: str | PathLike[str]) -> None:
        saving.save(user_path(path), self.program, self.mesh, self.directives)

    @cached_property
    def directives(self) -> Directives:
        """A complete schedule that makes this plan again. It prints as a Python script."""
        outcome = replace(
            self._outcome, equal_shares=self._outcome.equal_shares and self.mesh.machine.is_uniform
        )
        return Directives(complete_directives(self._planner.description, self._planner.directives, outcome))

    def sharding(self, tensor: TensorKey) -> Sharding:
        """Where a tensor lives. For a memref, that is at its start."""
        found = self._find(tensor)
        sharding = self._schedule.shardings[found]
        return Sharding(sharding.grid, (), (), sharding.ranks) if found.buffer.dimensionless else sharding

    def _find(self, key: TensorKey) -> Tensor:
        for tensor in Numbering(self._planner.description).find_tensors(arguments.tensor_key(key), caller()):
            if tensor in self._schedule.shardings:
                return tensor
        raise Error(
            f'"{label(key)}" has no sharding: it is unused, or folded into its users. '
            "Annotate it to keep it.",
            caller(),
        )

    @property
    def gap(self) -> float:
        """The most that another of the planner's candidates could save, as a fraction of the time."""
        if self.mesh.machine is not self._planner.machine:
            return 1.0
        return (
            max(0.0, 1 - self._outcome.bound / self._outcome.draft.seconds)
            if self._outcome.draft.seconds
            else 0.0
        )

    @property
    def optimal(self) -> bool:
        return self.gap == 0

    @cached_property
    def communication(self) -> tuple[time.Communication, ...]:
        return time.communication(self._schedule, self.mesh.machine.network)

    @cached_property
    def cost(self) -> time.Cost:
        return time.cost(self._schedule, self.communication, self.mesh.machine.network)

    @cached_property
    def timeline(self) -> Timeline:
        """When each rank is predicted to compute, communicate and wait."""
        return self._forecast.timeline()

    @cached_property
    def memory(self) -> MemoryUse:
        """What each rank is predicted to hold, over the time of one call."""
        return MemoryUse.of(self._forecast)

    @cached_property
    def links(self) -> LinkLoads:
        """What each link carries in one call."""
        return LinkLoads.of(
            [(each.exchange, each.count) for each in self.communication], self.mesh.machine.network
        )

    @cached_property
    def _forecast(self) -> Forecast:
        return Forecast(self._schedule, self.communication, self.mesh.machine.network)

    def on(self, topology: Cluster) -> "Plan":
        """The same decisions, priced on another topology. Spare nodes stand in for any that it lacks."""
        slots = (
            slots_after_move(self.mesh.topology, self.mesh.slots, topology)
            if isinstance(topology, Cluster)
            else None
        )
        mesh = Mesh(topology, self.mesh.axes, slots and np.array(slots)[self.mesh.ranks])
        if (moved := replace(self._outcome.draft, machine=mesh.machine)).fullness > 1:
            raise memory_refusal(moved, "this plan doesn't fit")
        return Plan(self.program, mesh, self._planner, self._outcome)

    def replanned(self, mesh: Mesh | None = None) -> "Plan":
        """New decisions for the same directives: on another mesh, or after `plan.on` on its own."""
        return plan(self.program, self.mesh if mesh is None else mesh, *self._planner.directives)

    def explain(
        self, tensor: TensorKey | None = None, *, width: int | None = None, rows: int | None = None
    ) -> str:
        """What the plan does and costs, or why one tensor is where it is and what else would cost.

        Lines fit `width` columns, and a longer table than `rows` keeps its costliest rows.
        """
        arguments.check_least("width", width, NARROWEST)
        arguments.check_least("rows", rows, 1)
        if tensor is None:
            return explain(self._facts, width or math.inf, rows)
        found = self._find(tensor)
        reason = origin(found, self._planner.description.graph, self._outcome)
        if self.mesh.machine is self._planner.machine:
            lines = explain_tensor(
                found, self._outcome, reason, self._planner.next_best(found, self._outcome)
            )
        else:
            lines = [
                f"{found.name}: {self.sharding(tensor)}",
                f"from {reason}, on the topology that it was planned for",
            ]
        return under_first(lines, width or math.inf)

    def to_dict(self) -> dict[str, Any]:
        """All that `explain` says, and each link's load, in values that JSON takes."""
        return document(self._facts, self.links)

    def to_html(self, profile: Profile | None = None) -> str:
        """A report that needs no other file. It has pictures if the `notebook` extra is installed."""
        from meshdsl.api.reporting import html_report

        return html_report(self, self._facts, profile)

    def write_html(self, path: str | PathLike[str], profile: Profile | None = None) -> None:
        outputs.write_text(path, outputs.HTML, [self.to_html(profile)])

    @cached_property
    def _facts(self) -> Facts:
        network = self.mesh.machine.network
        return Facts.of(self._schedule, self.mesh, network, self.communication, self.cost, self.gap)

    @property
    def payload_ir(self) -> str:
        return Mlir(self._emitted.payload)

    @property
    def transform_ir(self) -> str:
        return Mlir(self._emitted.script)

    @cached_property
    def spmd_ir(self) -> str:
        return Mlir(apply_script(self._emitted))

    @cached_property
    def lowering_ir(self) -> str:
        """The transform script that optimises each rank's code. `mesh.lower_with` takes an edited one."""
        return Mlir(lowering_script(self._local, self._threads, self.program.source))

    def emit(self, folder: str | PathLike[str]) -> list[Path]:
        """Write `payload.mlir`, `schedule.mlir`, `spmd.mlir` and `lowering.mlir`, and give their paths."""
        files = {
            "payload.mlir": (outputs.MLIR, self.payload_ir.encode()),
            "schedule.mlir": (outputs.MLIR, self.transform_ir.encode()),
            "spmd.mlir": (outputs.SPMD, self.spmd_ir.encode()),
            "lowering.mlir": (outputs.MLIR, self.lowering_ir.encode()),
        }
        return outputs.write_folder(Path(user_path(folder)), files)

    def emit_object(self, folder: str | PathLike[str], name: str | None = None) -> list[Path]:
        """Write an object file, a C header and a Fortran module, and give their paths."""
        from meshdsl.runtime.standalone.library import write_library

        script = lowering_script(self._local, self._threads, self.program.source, with_blas=False)
        return write_library(
            replace(self.job, script=script), Path(user_path(folder)), name, self.program.name
        )

    def run(self, *args: object, timeout: float | None = None) -> Returned:
        """Run on whole NumPy arrays: on the launcher's ranks if there is one, and else on local ranks."""
        return run(self.job, args, timeout=timeout)

    def profile(self, *args: object, repeats: int = 5, timeout: float | None = None) -> Profile:
        """Run, and set each exchange's measured time and bytes beside the predicted ones."""
        return Profile.of(
            self._schedule.name,
            self.communication,
            self.cost,
            profile(self.job, args, repeats=repeats, timeout=timeout),
        )

    def compile(self, comm: "MPI.Intracomm | None" = None) -> "Executable":
        """An executable for distributed arrays. Every rank of an MPI job must call this."""
        from meshdsl.runtime.executable import Executable

        return Executable(self.job, comm)

    @cached_property
    def job(self) -> Job:
        # A program that is new to the cache will need the compiler next.
        spmd = cache(lambda: apply_script(self._emitted, on_miss=start_compiler))
        formals, graph = self.program.formals, self._planner.description.graph
        job = job_of(
            self._schedule, formals, graph, spmd, self.mesh.size, str(self.lowering_ir), self._threads
        )
        return replace(job, hosts=self.mesh.hosts, origins=self._origins)

    def _origins(self) -> dict[str, str]:
        sizes = [(each.shape, each.value) for each in self.program.formals]
        return {
            "program": f"{self.program.name} {sizes} {without_locations(self.program.source.text).split()}",
            "topology": self.mesh.topology.to_yaml(),
            "mesh": f"{self.mesh.axes} {self.mesh.slots} {self.mesh.ranks.tolist()}",
            "schedule": f"{self.directives} {self.program.with_shardings}",
        }

    @cached_property
    def _local(self) -> CodegenOptions:
        return codegen_options(self._planner.description, self._planner.directives)

    @property
    def _threads(self) -> Threads:
        return threads_of(self._local, self.mesh.machine.network)

    @cached_property
    def _emitted(self) -> Emitted:
        with reporting_resource_limits(self.program.source.file):
            return emit(self._schedule, self.mesh, Numbering(self._planner.description).labels)

    def __reduce__(self) -> tuple[object, ...]:
        """As in a saved plan, the complete schedule stands for the decisions."""
        return plan, (self.program, self.mesh, *self.directives)

    def __copy__(self) -> "Plan":
        """A plan never changes."""
        return self

    def __deepcopy__(self, memo: object) -> "Plan":
        return self

    def __repr__(self) -> str:
        return printable(f"<Plan of {self.program.name} on {self.mesh}: {len(self.communication)} exchanges>")
