"""A scheduling DSL that distributes MLIR programs over MPI ranks.

Example:
    The examples in all other docstrings go on from this one.

    >>> import numpy as np
    >>> import meshdsl as md
    >>> def layer(x, w):
    ...     y = x @ w
    ...     return y
    >>> x, w = np.ones((8, 4)), np.ones((4, 6))
    >>> program = md.trace(layer, x, w)
    >>> topology = md.Topology.uniform(2)
    >>> mesh = topology.mesh(data=2)
    >>> plan = md.plan(program, mesh, mesh.shard("x", "data", None))
    >>> print(plan.sharding("y"))
    [8@data, 6]

    A plan can be for a cluster that isn't there.

    >>> node = {"compute": "1 TFLOP/s", "memory": "16 GiB"}
    >>> link = {"bandwidth": "10 Gb/s", "latency": "2 us"}
    >>> ring = md.Topology.ring(4, node=node, **link)
    >>> plan.on(ring).mesh.hosts
    ('node0', 'node1')
"""

import lazy_loader as _lazy_loader

from meshdsl.runtime.mpi.detect import current_launch as _current_launch
from meshdsl.runtime.mpi.failure_hooks import end_job_on_failure as _end_job_on_failure
from meshdsl.runtime.mpi.init_guard import guard_mpi_init as _guard_mpi_init

__version__ = "0.1.0"

# The names are in __init__.pyi. Every rank imports this package, and needs none of their modules.
__getattr__, __dir__, __all__ = _lazy_loader.attach_stub(__name__, __file__)

if _launch := _current_launch():  # One rank may end long before the first run.
    _end_job_on_failure()
    _guard_mpi_init(_launch)
