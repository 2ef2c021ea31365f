"""Shardy's shardings, such as `#sdy.sharding<mesh<["x"=2, "y"=4]>, [{"x"}, {"y", ?}]>`."""

import re
from dataclasses import replace

import numpy as np

from meshdsl.errors import Error, caller
from meshdsl.sharding.distribution import Distribution
from meshdsl.sharding.grid import Grid
from meshdsl.sharding.notations import mesh_axes
from meshdsl.sharding.notations.named import named
from meshdsl.sharding.notations.regridding import is_row_major
from meshdsl.sharding.notations.scanner import STRING, Scanner, check_devices, device_count
from meshdsl.sharding.notations.spec import ShardingSpec

SYMBOL = rf"@(?:[\w$.\-]+|{STRING})"


def parse(text: object) -> ShardingSpec | tuple[ShardingSpec, ...]:
    """Any `sdy.mesh` ops come first. A `sharding_per_value` gives a tuple."""
    scanner = Scanner(text, "Shardy sharding", '#sdy.sharding<@mesh, [{"x"}, {}]>')
    meshes = {}
    while scanner.take("sdy.mesh"):
        name = scanner.word(SYMBOL, "the mesh's @name")
        scanner.expect("=")
        meshes[name] = _mesh(scanner)
        if scanner.sees("{"):
            scanner.skip_braces()
    found: ShardingSpec | tuple[ShardingSpec, ...]
    if scanner.take("#sdy.sharding_per_value"):
        scanner.expect("<")
        found = tuple(scanner.items("[", lambda: _sharding(scanner, meshes), "]"))
        scanner.expect(">")
    else:
        scanner.take("#sdy.sharding")
        found = mesh_axes.dimensions(scanner) if scanner.sees("[") else _sharding(scanner, meshes)
    scanner.end()
    return found


def write(sharding: Distribution, symbol: str | None) -> str:
    grid = sharding.grid
    if symbol is None and sharding.ranks and len(sharding.ranks) == 1 and not sharding.axes:
        return f"#sdy.sharding<mesh<[], device_ids=[{sharding.ranks[0]}]>, []>"
    if symbol is None:
        sharding = _ascending(sharding)
        axes = ", ".join(f"{quoted(name)}={size}" for name, size in grid.axes.items())
        ranks = sharding.grid.ranks.ravel().tolist()
        devices = "" if is_row_major(sharding.grid) else f", device_ids={ranks}"
        mesh = f"mesh<[{axes}]{devices}>"
    else:
        mesh = f"@{symbol if re.fullmatch(r'[A-Za-z_][A-Za-z0-9_$.]*', symbol) else quoted(symbol)}"
    dims = ", ".join(
        "{" + ", ".join([quoted(axis.name) for axis in dim] + ["?"] * (at in sharding.open)) + "}"
        for at, dim in enumerate(named(sharding, "Shardy").dims)
    )
    return f"#sdy.sharding<{mesh}, [{dims}]>"


def quoted(text: str) -> str:
    """As MLIR writes a string."""
    escaped = re.sub(rb'[^ -~]|["\\]', lambda byte: b"\\%02X" % ord(byte[0]), text.encode(errors="replace"))
    return f'"{escaped.decode()}"'


def _ascending(sharding: Distribution) -> Distribution:
    """Shardy assigns pieces in ascending order, so reversed cuts become reversed devices."""
    grid = sharding.grid
    flipped = [
        list(grid.axes).index(axis) for cut in sharding.cuts if cut and cut.descending for axis in cut.axes
    ]
    cuts = tuple(cut and replace(cut, descending=False) for cut in sharding.cuts)
    return replace(sharding, grid=Grid(grid.axes, np.flip(grid.ranks, tuple(flipped)).ravel()), cuts=cuts)


def _mesh(scanner: Scanner) -> mesh_axes.MeshLayout:
    scanner.expect("<")
    axes, devices = mesh_axes.sized_axes(scanner), []
    if scanner.take(","):
        scanner.expect("device_ids", "=")
        devices = scanner.items("[", scanner.number, "]")
        if axes or len(devices) != 1:
            check_devices(devices, device_count([size for _, size in axes]))
    scanner.expect(">")
    return mesh_axes.MeshLayout(axes, tuple(devices))


def _sharding(scanner: Scanner, meshes: dict[str, mesh_axes.MeshLayout]) -> ShardingSpec:
    scanner.expect("<")
    mesh = _mesh(scanner) if scanner.take("mesh") else meshes.get(scanner.word(SYMBOL, "a mesh"))
    scanner.expect(",")
    spec = mesh_axes.dimensions(scanner)
    while scanner.take(","):
        if scanner.sees("unreduced"):
            raise Error("an unreduced sum is no sharding. Give that of the reduced tensor.", caller())
        spec = mesh_axes.with_replicated_axes(scanner, spec)
    scanner.expect(">")
    return spec if mesh is None else mesh_axes.on_mesh(scanner, spec, mesh)
