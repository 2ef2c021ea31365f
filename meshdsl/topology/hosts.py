"""The machines that ranks are planned for, and the files that tell a launcher so."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from ipaddress import IPv6Address
from itertools import groupby

from meshdsl.errors import Error, caller
from meshdsl.topology.network import Network

HOST_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,252}")
"""Nothing else may reach a launcher, which hands the names to a shell."""


def is_ipv6(host: str) -> bool:
    try:
        return not IPv6Address(host).scope_id
    except ValueError:
        return False


def hosts_of(network: Network) -> tuple[str, ...]:
    """For each rank. A device, `host/device`, is in its host."""
    return tuple(network.graph.nodes[name]["host"] or name.partition("/")[0] for name in network.nodes)


def host_file(launcher: str, network: Network) -> str:
    hosts = hosts_of(network)
    takes_ipv6 = launcher in ("openmpi", "rankfile")
    if odd := [host for host in hosts if not (HOST_NAME.fullmatch(host) or (takes_ipv6 and is_ipv6(host)))]:
        raise Error(f'"{odd[0]}" is no name of a machine. Give its node the key "host".', caller())
    cores = [max(int(each), 1) for each in network.cores]
    return "".join(f"{line}\n" for line in HOST_FILES[launcher](hosts, cores))


def _runs(hosts: Sequence[str]) -> list[tuple[str, int]]:
    return [(host, len(list(ranks))) for host, ranks in groupby(hosts)]


def _open_mpi(hosts: Sequence[str], cores: Sequence[int]) -> Iterator[str]:
    if len(_runs(hosts)) > len(set(hosts)):
        raise Error(
            "Open MPI's host file can't place ranks that alternate between hosts. Ask for a \"rankfile\".",
            caller(),
        )
    return (f"{host} slots={count}" for host, count in _runs(hosts))


def _rank_file(hosts: Sequence[str], cores: Sequence[int]) -> Iterator[str]:
    taken = Counter[str]()
    for rank, (host, count) in enumerate(zip(hosts, cores, strict=True)):
        first, taken[host] = taken[host], taken[host] + count
        yield f"rank {rank}={host} slot={first}" + (f"-{first + count - 1}" if count > 1 else "")


HOST_FILES: dict[str, Callable[[Sequence[str], Sequence[int]], Iterator[str]]] = {
    "openmpi": _open_mpi,
    "rankfile": _rank_file,
    "mpich": lambda hosts, _: (f"{host}:{count}" for host, count in _runs(hosts)),
    "slurm": lambda hosts, _: iter(hosts),
}
