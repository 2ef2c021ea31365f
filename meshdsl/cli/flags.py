"""The mesh and the directives that flags spell."""

import argparse
import re
from dataclasses import replace
from pathlib import Path

from meshdsl.api.mesh import Mesh
from meshdsl.errors import Error, Location
from meshdsl.schedule.directives import AUTO, Auto, Directive


def mesh_axes(text: str) -> dict[str, int]:
    axes = {}
    for name, size in (_pair(each, "--mesh", "data=2,model=4") for each in text.split(",")):
        if name in axes:
            raise Error(f'--mesh has the axis "{name}" twice. Give each its own name.')
        axes[name] = _number(size, "--mesh")
    return axes


def directives_of(options: argparse.Namespace, mesh: Mesh) -> list[Directive]:
    directives: list[Directive] = []
    for text in options.shard or ():
        tensor, dims = _pair(text, "--shard", "x=data,None")
        directives.append(
            replace(
                mesh.shard(tensor, *map(_dim, dims.split(",") if dims else [])),
                location=Location(f"--shard {text}"),
            )
        )
    for text in options.pin or ():
        tensor, rank = _pair(text, "--pin", "x=0")
        directives.append(
            replace(mesh.pin(tensor, _number(rank, "--pin")), location=Location(f"--pin {text}"))
        )
    for text in options.split or ():
        loop, axes = _pair(text, "--split", "i=x")
        directives.append(replace(mesh.split(loop, axes.split("+")), location=Location(f"--split {text}")))
    return directives + _local_directives(options, mesh)


def _local_directives(options: argparse.Namespace, mesh: Mesh) -> list[Directive]:
    directives: list[Directive] = []
    for text in options.tile or ():
        kernel, words = _pair(text, "--tile", "h=64,None")
        sizes = [None if _dim(word) is None else _number(word.strip(), "--tile") for word in words.split(",")]
        directives.append(replace(mesh.tile(kernel, *sizes), location=Location(f"--tile {text}")))
    if options.threads is not None:
        directives.append(replace(mesh.threads(options.threads), location=Location("--threads")))
    if options.exact_floats:
        directives.append(replace(mesh.exact_floats(), location=Location("--exact-floats")))
    if options.fast_floats:
        directives.append(replace(mesh.fast_floats(), location=Location("--fast-floats")))
    if options.lower_with is not None:
        directives.append(mesh.lower_with(Path(options.lower_with)))
    return directives


def _dim(text: str) -> list[str] | Auto | None:
    return (
        AUTO
        if text.strip() == "AUTO"
        else None
        if text.strip() in ("None", "-", "_")
        else text.strip().split("+")
    )


def _pair(text: str, flag: str, example: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise Error(f'"{text}" lacks its "=". Write it as {flag} {example}.')
    return name.strip(), value.strip()


def _number(text: str, flag: str) -> int:
    if not re.fullmatch(r"\d{1,18}", text):
        raise Error(f'{flag} was given "{text}". Give a whole number of up to 18 digits.')
    return int(text)
