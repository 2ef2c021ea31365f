"""Write a network as a SimGrid platform with the same routes."""

from collections import Counter
from xml.etree import ElementTree

import numpy as np

from meshdsl.errors import Error
from meshdsl.topology.network import Network

_MOST_RANKS = 512
# SimGrid's parser wants exactly this declaration. It does not fetch the address.
_PROLOGUE = '<?xml version="1.0"?>\n<!DOCTYPE platform SYSTEM "https://simgrid.org/simgrid.dtd">\n'


def host_names(network: Network) -> list[str]:
    """Each rank is a host. It has its node's name, and its own number too if it shares the node."""
    sharing = Counter(network.nodes)
    return [node if sharing[node] == 1 else f"{node}#{rank}" for rank, node in enumerate(network.nodes)]


def to_simgrid(network: Network) -> str:
    if network.size > _MOST_RANKS:
        raise Error(f"The platform lists a route for each pair of ranks. Export at most {_MOST_RANKS} ranks.")
    platform = ElementTree.Element("platform", version="4.1")
    zone = ElementTree.SubElement(platform, "zone", id="cluster", routing="Full")
    hosts = host_names(network)
    for host, rate in zip(hosts, network.compute("f64"), strict=True):
        ElementTree.SubElement(zone, "host", id=host, speed=f"{rate:.15g}f")

    sources, targets = np.nonzero(~np.eye(network.size, dtype=bool))
    paths = network.paths(sources, targets)
    channels = _channels(network, hosts)
    latencies = np.concatenate([network.routes.latency, network.local_latency / 2, network.local_latency / 2])
    for name, channel in {channels[each][0]: each for each in np.unique(paths.channels)}.items():
        figures = {
            "bandwidth": f"{network.capacity[channel]:.15g}Bps",
            "latency": f"{latencies[channel]:.15g}s",
        }
        ElementTree.SubElement(zone, "link", figures, id=name, sharing_policy="SPLITDUPLEX")

    routes = [
        ElementTree.SubElement(zone, "route", src=hosts[source], dst=hosts[target], symmetrical="NO")
        for source, target in zip(sources, targets, strict=True)
    ]
    for message, channel in zip(paths.messages, paths.channels, strict=True):
        name, direction = channels[channel]
        ElementTree.SubElement(routes[message], "link_ctn", id=name, direction=direction)
    ElementTree.indent(platform)
    return f"{_PROLOGUE}{ElementTree.tostring(platform, encoding='us-ascii').decode()}\n"


def _channels(network: Network, hosts: list[str]) -> list[tuple[str, str]]:
    """Each channel, as a SimGrid link and a direction on it."""
    names = network.routes.names
    ends = zip(network.routes.tails, network.routes.heads, strict=True)
    links = [(f"{names[min(a, b)]}~{names[max(a, b)]}", "UP" if a < b else "DOWN") for a, b in ends]
    return links + [(f"{host}~", direction) for direction in ("UP", "DOWN") for host in hosts]
