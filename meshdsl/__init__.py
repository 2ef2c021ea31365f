"""A scheduling DSL that distributes MLIR programs over MPI ranks."""

from typing import TYPE_CHECKING

from meshdsl.errors import Error
from meshdsl.runtime.mpi.detect import current_launch as _current_launch
from meshdsl.runtime.mpi.failure_hooks import end_job_on_failure as _end_job_on_failure
from meshdsl.runtime.mpi.joining import guard_joining as _guard_joining
from meshdsl.support.imports import import_quickly

if TYPE_CHECKING:
    from meshdsl.api.comparing import compare
    from meshdsl.api.jax import from_jax
    from meshdsl.api.mesh import Mesh, Topology
    from meshdsl.api.planning import Plan, plan
    from meshdsl.api.program import Program, spec
    from meshdsl.api.pytorch import from_torch
    from meshdsl.api.scaling import sweep_ranks
    from meshdsl.api.searching import search
    from meshdsl.api.sweeps import sweep, sweep_links, sweep_messages
    from meshdsl.api.tracing import trace
    from meshdsl.frontends.numpy import random
    from meshdsl.frontends.numpy.control import loop, scan, while_loop
    from meshdsl.report.sweeps.table import Table
    from meshdsl.runtime.local.pool import start_ranks
    from meshdsl.schedule.directives import AUTO
    from meshdsl.sharding.sharding import Sharding

__all__ = [
    "AUTO",
    "Error",
    "Mesh",
    "Plan",
    "Program",
    "Sharding",
    "Table",
    "Topology",
    "compare",
    "from_jax",
    "from_torch",
    "loop",
    "plan",
    "random",
    "scan",
    "search",
    "spec",
    "start_ranks",
    "sweep",
    "sweep_links",
    "sweep_messages",
    "sweep_ranks",
    "trace",
    "while_loop",
]

# Every rank imports this package, and needs none of these modules.
_HOMES = {
    "AUTO": "schedule.directives",
    "Mesh": "api.mesh",
    "Plan": "api.planning",
    "Program": "api.program",
    "Sharding": "sharding.sharding",
    "Table": "report.sweeps.table",
    "Topology": "api.mesh",
    "compare": "api.comparing",
    "from_jax": "api.jax",
    "from_torch": "api.pytorch",
    "loop": "frontends.numpy.control",
    "plan": "api.planning",
    "random": "frontends.numpy.random",
    "scan": "frontends.numpy.control",
    "search": "api.searching",
    "spec": "api.program",
    "start_ranks": "runtime.local.pool",
    "sweep": "api.sweeps",
    "sweep_links": "api.sweeps",
    "sweep_messages": "api.sweeps",
    "sweep_ranks": "api.scaling",
    "trace": "api.tracing",
    "while_loop": "frontends.numpy.control",
}

if _launch := _current_launch():  # One rank may end long before the first run.
    _end_job_on_failure()
    _guard_joining(_launch)

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'meshdsl' has no attribute {name!r}")
        home = import_quickly(f"meshdsl.{_HOMES[name]}")
        value = globals()[name] = home if name == "random" else getattr(home, name)
        return value

    def __dir__() -> list[str]:
        return __all__
