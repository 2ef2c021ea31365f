# The public names. lazy-loader reads this file, and imports each name at its first use.

from . import random as random
from .api.comparing import compare as compare
from .api.jitting import jit as jit
from .api.mesh import Mesh as Mesh
from .api.mesh import Topology as Topology
from .api.planning import Plan as Plan
from .api.planning import plan as plan
from .api.program import Program as Program
from .api.program import spec as spec
from .api.scaling import sweep_ranks as sweep_ranks
from .api.searching import search as search
from .api.sweeps import sweep as sweep
from .api.sweeps import sweep_links as sweep_links
from .api.sweeps import sweep_messages as sweep_messages
from .api.tracing import from_jax as from_jax
from .api.tracing import from_torch as from_torch
from .api.tracing import trace as trace
from .api.user_ops import op as op
from .collectives.custom.algorithm import Algorithm as Algorithm
from .collectives.custom.algorithm import Send as Send
from .collectives.custom.fixed_rounds import FixedRounds as FixedRounds
from .collectives.custom.fixed_rounds import RecordedRounds as RecordedRounds
from .errors import Error as Error
from .frontends.numpy.control import cond as cond
from .frontends.numpy.control import loop as loop
from .frontends.numpy.control import scan as scan
from .frontends.numpy.control import while_loop as while_loop
from .report.sweeps.table import Table as Table
from .runtime.local.pool import start_ranks as start_ranks
from .schedule.directives import AUTO as AUTO
from .sharding.sharding import Sharding as Sharding

__version__: str
