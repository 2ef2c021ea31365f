"""Topologies and meshes."""

import math
from collections.abc import Mapping
from functools import cached_property
from os import PathLike
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from meshdsl.api import arguments
from meshdsl.api.arguments import AxisNames
from meshdsl.api.directives import DirectiveMaker
from meshdsl.collectives.algorithms import mpi_allreduce
from meshdsl.collectives.selection import Exchange, choose
from meshdsl.collectives.standard import collective_demand
from meshdsl.errors import Error, caller
from meshdsl.report.text import axis_sizes
from meshdsl.schedule.axes import check_axes
from meshdsl.spmd.machine import Machine
from meshdsl.support import limits, outputs
from meshdsl.support.display import Plottable
from meshdsl.support.files import user_path
from meshdsl.topology.cluster import Cluster
from meshdsl.topology.hosts import HOST_FILES, host_file, hosts_of
from meshdsl.topology.placement import place


class Topology(Cluster, Plottable):
    """A cluster's nodes, switches and links."""

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        return super().load(user_path(path))

    def _picture(self) -> tuple[object, ...]:
        return "topologies", self

    def mesh(self, /, **axes: int) -> "Mesh":
        """A mesh with these axes. The last one gets the best-connected ranks."""
        return Mesh(self, axes)


class Mesh(DirectiveMaker, Plottable):
    """Ranks of a topology along named axes. `ranks` places the topology's slots by hand, row-major."""

    def __init__(self, topology: Cluster, axes: Mapping[str, int], ranks: ArrayLike | None = None) -> None:
        if not isinstance(topology, Cluster):
            raise Error(
                f"a mesh needs a topology, not {type(topology).__name__}. "
                "Get one from md.Topology.load(path).",
                caller(),
            )
        if not (
            isinstance(axes, Mapping)
            and axes
            and all(
                isinstance(name, str) and arguments.is_whole(size) and size > 0 for name, size in axes.items()
            )
        ):
            raise Error(
                f"the axes {axes!r} make no mesh. "
                "Give each a name and a size from 1 up, as in topology.mesh(x=4).",
                caller(),
            )
        axes = {name: int(size) for name, size in axes.items()}
        if len(axes) > limits.DIMENSIONS or (size := math.prod(axes.values())) > limits.RANKS:
            raise Error(
                f"this mesh is over the limit of {limits.DIMENSIONS} axes or {limits.RANKS:,} ranks.",
                caller(),
            )
        if size > topology.size:
            raise Error(
                f"this mesh needs {size} ranks, but the topology has {topology.size}. "
                "Shrink an axis, or add nodes.",
                caller(),
            )
        slots = place(topology, tuple(axes.values())) if ranks is None else arguments.as_array(ranks)
        if (
            slots.dtype.kind not in "iu"
            or slots.size != size
            or len(set(slots.flat) & set(range(topology.size))) != size
        ):
            raise Error(f"ranks= must list {size} different numbers from 0 to {topology.size - 1}.", caller())
        self.topology = topology
        self.slots = tuple(sorted(slots.ravel().tolist()))
        """The topology's slot that each rank runs on."""
        super().__init__(axes, np.searchsorted(self.slots, slots))
        self.machine = Machine(self, topology.select(self.slots))

    def collective(self, kind: str, axes: AxisNames, nbytes: int, algorithm: str | None = None) -> Exchange:
        """Price one collective along some axes, run by every such group of ranks at once.

        It has the cheapest algorithm unless one is named, and the others as `alternatives`.
        """
        check_axes(arguments.axis_names(axes), self, caller())
        demand = collective_demand(kind, self.groups(arguments.axis_names(axes)).tolist(), nbytes)
        if algorithm not in (None, mpi_allreduce.LIBRARY):
            return choose(self.machine.network, demand, algorithm)
        cheapest = choose(self.machine.network, demand)
        return mpi_allreduce.by_library(cheapest) if algorithm else mpi_allreduce.fastest(cheapest)

    @property
    def hosts(self) -> tuple[str, ...]:
        """The machine that each rank is planned for."""
        return hosts_of(self.machine.network)

    def hostfile(self, launcher: str = "openmpi") -> str:
        """The file that puts each rank on its host, for "openmpi", "rankfile", "mpich" or "slurm"."""
        arguments.check_name("kind of host file", launcher, HOST_FILES)
        return host_file(launcher, self.machine.network)

    def write_hostfile(self, path: str | PathLike[str], launcher: str = "openmpi") -> None:
        outputs.write_text(path, outputs.HOST_FILE, [self.hostfile(launcher)])

    @cached_property
    def _key(self) -> str:
        """A string, because that keeps its hash, and every sharding hashes its mesh."""
        return f"{self.axes} {self.slots} {self.ranks.tolist()} {self.topology.to_yaml()}"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Mesh) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __reduce__(self) -> tuple[object, ...]:
        return Mesh, (self.topology, dict(self.axes), np.array(self.slots)[self.ranks])

    def _picture(self) -> tuple[object, ...]:
        return "meshes", self, self.machine.network

    def __repr__(self) -> str:
        return f"Mesh({axis_sizes(self.axes)})"
