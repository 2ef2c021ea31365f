"""Read the meshes and the lists of axes that Shardy's shardings and XLA's named ones have in common."""

import re
from dataclasses import replace
from typing import NamedTuple

from meshdsl.errors import Error, caller
from meshdsl.sharding.notations.named import AxisRef, NamedSpec
from meshdsl.sharding.notations.scanner import STRING, Scanner, device_count
from meshdsl.sharding.notations.spec import ShardingSpec, UnshardedSpec

_ESCAPES = {b"n": b"\n", b"t": b"\t"}


class MeshLayout(NamedTuple):
    axes: tuple[tuple[str, int], ...]
    devices: tuple[int, ...] = ()
    """In row-major order. Without axes, it is the one device that holds everything."""


def sized_axes(scanner: Scanner) -> tuple[tuple[str, int], ...]:
    def sized() -> tuple[str, int]:
        name = _name(scanner)
        scanner.expect("=")
        return name, scanner.number()

    axes = scanner.items("[", sized, "]")
    device_count([size for _, size in axes])
    if len(dict(axes)) < len(axes):
        raise Error("this mesh has two axes of one name. Rename one.", caller())
    return tuple(axes)


def dimensions(scanner: Scanner) -> NamedSpec:
    def dimension() -> list[AxisRef | None]:
        entries = scanner.items("{", lambda: None if scanner.take("?") else _axis(scanner), "}")
        if scanner.take("p"):  # A priority orders propagation, and every sharding here is met.
            scanner.number()
        return entries

    dims = scanner.items("[", dimension, "]")
    return NamedSpec(
        tuple(tuple(filter(None, dim)) for dim in dims),
        tuple(at for at, dim in enumerate(dims) if None in dim),
    )


def with_replicated_axes(scanner: Scanner, spec: NamedSpec) -> NamedSpec:
    """The planner could split an open dimension along any axis, so these close them."""
    scanner.expect("replicated", "=")
    return replace(spec, open=()) if scanner.items("{", lambda: _axis(scanner), "}") else spec


def on_mesh(scanner: Scanner, spec: NamedSpec, mesh: MeshLayout) -> ShardingSpec:
    scanner.count_devices([size for _, size in mesh.axes] or [max(mesh.devices, default=0) + 1])
    if mesh.axes:
        return replace(spec, mesh=mesh.axes, devices=mesh.devices)
    if any(spec.dims):
        raise Error("this sharding names axes, but its mesh has none. Give the mesh those axes.", caller())
    return UnshardedSpec(
        min(mesh.devices, default=None), open=bool(spec.open) and len(spec.open) == len(spec.dims)
    )


def _axis(scanner: Scanner) -> AxisRef:
    name = _name(scanner)
    if not scanner.take(":"):
        return AxisRef(name)
    scanner.expect("(")
    before = scanner.number()
    scanner.expect(")")
    return AxisRef(name, before, scanner.number())


def _name(scanner: Scanner) -> str:
    """XLA prints single quotes, and reads both kinds."""
    text = scanner.word(STRING + "|" + STRING.replace('"', "'"), "an axis's name in quotes")
    return re.sub(
        rb"\\([0-9A-Fa-f]{2})|\\(.)",
        lambda escape: bytes([int(escape[1], 16)]) if escape[1] else _ESCAPES.get(escape[2], escape[2]),
        text[1:-1].encode(errors="replace"),
    ).decode(errors="replace")
