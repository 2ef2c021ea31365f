"""The host files of Open MPI and MPICH, and Open MPI's rank files, as hosts on one switch."""

import re
from collections import Counter
from collections.abc import Iterator
from ipaddress import IPv6Address
from itertools import groupby

from meshdsl.errors import Error, Location
from meshdsl.topology import hostlist
from meshdsl.topology.hosts import is_ipv6
from meshdsl.topology.importers.common import Assumed, Sections, check_counts, lines, settings, unused_name

_SLOTS = ["slots", "cpu", "count"]
_MOST_SLOTS = [
    dash.join(words) for key in _SLOTS for words in (("max", key), (key, "max")) for dash in ("_", "-")
]
_IGNORED = [
    *("user", "username", "user_name", "user-name", "port", "ifhn", "binding", "boards"),
    *("sockets", "sockets_per_board", "sockets-per-board", "cores", "cores_per_socket", "cores-per-socket"),
]
_COMMENT = re.compile(r"(?:#|//)[^\n]*|(/\*.*?(?:\*/|\Z))", re.DOTALL)


def statements(text: str, file: str) -> Iterator[tuple[str, Location]]:
    """Open MPI also has the comments of C++, and one in `/* */` ends a statement."""
    text = _COMMENT.sub(lambda found: "\0" + "\n" * found[1].count("\n") if found[1] else "", text)
    for line, location in lines(text, file):
        yield from ((part.strip(), location) for part in line.split("\0") if part.strip())


def from_hostfile(text: str, file: str, assumed: Assumed) -> Sections:
    """A host that is listed again gains slots."""
    listed: Counter[str] = Counter()
    excluded: set[str] = set()
    expander = hostlist.HostListExpander()
    for line, location in statements(text, file):
        hosts, count = _entry(line.removeprefix("^"), assumed.node.get("ranks", 1), location)
        names = expander.expand(hosts, location)
        if line.startswith("^"):
            excluded.update(names)
        else:
            for name in names:
                listed[name] += count
        check_counts(len(listed), 0, 0, location)
    slots: Counter[str] = Counter()
    for name, count in listed.items():
        # A name without its domain means the same machine.
        short = name.partition(".")[0]
        if count and excluded.isdisjoint([name, short]):
            slots[short if short in listed else name] += count
    if not slots:
        raise Error('No hosts are listed. Add a line like "node0 slots=4".', Location(file))
    nodes = [
        {"name": hostlist.compress(hosts), **assumed.node, "ranks": count}
        for count, hosts in groupby(slots, key=slots.__getitem__)
    ]
    if len(slots) == 1:
        return {"nodes": nodes}
    switch = unused_name("switch", slots)
    links = [{"between": [hostlist.compress(slots), switch], **assumed.link}]
    return {"nodes": nodes, "switches": [switch], "links": links}


def _entry(line: str, default: int, location: Location) -> tuple[str, int]:
    """A host list, and the slots that each of its hosts gains."""
    if ranked := re.match(r"rank\s+[0-9]+\s*=\s*(\S+)", line):
        return _address(ranked[1], location)[0], 1
    first, *rest = re.sub(r"\s*=\s*", "=", line).split()
    host, count = _address(first, location)
    if any("=" in word for word in rest):
        # Open MPI passes over other words. Alone, they may be hosts or slots that it would lose.
        rest = [word for word in rest if not re.fullmatch(r"[\w,:*@-]+", word) or word.lower() in _SLOTS]
    keys = settings(" ".join(rest), _SLOTS + _MOST_SLOTS + _IGNORED, location)
    given = [keys[key] for key in _SLOTS + _MOST_SLOTS if key in keys]
    if count is not None and given:
        raise Error(f'"{host}" has its slots both after ":" and as a setting. Keep one.', location)
    if count is None:
        count = given[0] if given else str(default)
    if not re.fullmatch(r"[0-9]{1,9}", count):
        raise Error(f'"{count}" is not a number of slots. Write "{host} slots=2" or "{host}:2".', location)
    return host, int(count)


def _address(word: str, location: Location) -> tuple[str, str | None]:
    """The host of `user@host:slots`, and the slots if they are there."""
    host = word.rpartition("@")[2]
    if host.startswith("+"):
        raise Error(f'"{host}" stands for a host of some allocation. Write that host\'s name.', location)
    if is_ipv6(host):
        return re.sub("^:", "0:", str(IPv6Address(host))), None  # A name can't start with a colon.
    name, *after = host.split(":")
    if len(after) > 2 or "::" in host:
        raise Error(f'"{host}" is no IPv6 address. Check it, and give slots as "slots=2".', location)
    return name, after[0] if after else None
