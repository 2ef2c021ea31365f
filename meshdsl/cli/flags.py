"""The flags that give an .mlir file its mesh and its directives."""

import argparse
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from meshdsl.api.mesh import Mesh
from meshdsl.errors import Error, Location
from meshdsl.schedule.directives import AUTO, Auto, Directive
from meshdsl.support.files import user_path

DEFAULT_RANKS = 2


class Flag:
    """A flag's options for argparse, and how each of its values becomes a directive, if it does."""

    def __init__(
        self, name: str, directive: Callable[[Mesh, Any], Directive] | None = None, **options: Any
    ) -> None:
        self.name, self.directive, self.options = name, directive, options

    def value(self, options: argparse.Namespace) -> Any:
        """`None` if the flag wasn't given."""
        return getattr(options, self.name.removeprefix("--").replace("-", "_"))


def _shard(mesh: Mesh, text: str) -> Directive:
    tensor, dims = _pair(text, "--shard", "x=data,None")
    words = [word.partition(":") for word in (dims.split(",") if dims else [])]
    blocks = {at: _number(block.strip(), "--shard") for at, (_, colon, block) in enumerate(words) if colon}
    return mesh.shard(tensor, *(_dim(word) for word, _, _ in words), cyclic=blocks)


def _pin(mesh: Mesh, text: str) -> Directive:
    tensor, rank = _pair(text, "--pin", "x=0")
    return mesh.pin(tensor, _number(rank, "--pin"))


def _split(mesh: Mesh, text: str) -> Directive:
    loop, axes = _pair(text, "--split", "i=x")
    return mesh.split(loop, axes.split("+"))


def _tile(mesh: Mesh, text: str) -> Directive:
    kernel, words = _pair(text, "--tile", "h=64,None")
    sizes = [None if _dim(word) is None else _number(word.strip(), "--tile") for word in words.split(",")]
    return mesh.tile(kernel, *sizes)


FLAGS = (
    Flag("--entry", metavar="NAME", help="the function, where there are several"),
    Flag("--without-shardings", action="store_true", help="drop the shardings in the file"),
    Flag(
        "--topology",
        type=user_path,
        metavar="FILE",
        help="default: equal ranks on this machine; it prices a saved plan anew",
    ),
    Flag("--ranks", type=int, metavar="N", help=f"default: all of the topology, or {DEFAULT_RANKS}"),
    Flag("--mesh", metavar="AXIS=N,...", help="default: the schedule's, or one axis, x"),
    Flag(
        "--shard",
        _shard,
        action="append",
        metavar="TENSOR=DIM,...",
        help="for each dimension: an axis, axes joined by +, None or AUTO; x:64 deals blocks of 64",
    ),
    Flag("--pin", _pin, action="append", metavar="TENSOR=RANK"),
    Flag("--split", _split, action="append", metavar="LOOP=AXIS"),
    Flag(
        "--schedule",
        lambda mesh, file: mesh.from_transform(Path(file)),
        action="append",
        type=user_path,
        metavar="FILE",
        help="a transform script with decisions, such as an edited schedule.mlir",
    ),
    Flag("--tile", _tile, action="append", metavar="KERNEL=SIZE,...", help="for each loop: a size or None"),
    Flag("--threads", Mesh.threads, type=int, metavar="N", help="per rank; default: the topology's cores"),
    Flag(
        "--exact-floats",
        lambda mesh, _: mesh.exact_floats(),
        action="store_true",
        help="round as the sequential program does",
    ),
    Flag(
        "--fast-floats",
        lambda mesh, _: mesh.fast_floats(),
        action="store_true",
        help="fuse multiply-adds and move factors anywhere",
    ),
    Flag(
        "--lower-with",
        lambda mesh, file: mesh.lower_with(Path(file)),
        type=user_path,
        metavar="FILE",
        help="a lowering script of your own",
    ),
)
_SHORT_NAMES = {"--ranks": ["-n"]}


def add_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("the schedule for an .mlir file")
    for flag in FLAGS:
        group.add_argument(*_SHORT_NAMES.get(flag.name, []), flag.name, default=None, **flag.options)


def directives_of(options: argparse.Namespace, mesh: Mesh) -> Iterator[Directive]:
    """Errors about each directive point to its flag."""
    for flag in FLAGS:
        if flag.directive and (given := flag.value(options)) is not None:
            for value in given if isinstance(given, list) else [given]:
                where = Location(flag.name if value is True else f"{flag.name} {value}")
                yield replace(flag.directive(mesh, value), location=where)


def mesh_axes(text: str) -> dict[str, int]:
    axes = {}
    for name, size in (_pair(each, "--mesh", "data=2,model=4") for each in text.split(",")):
        if name in axes:
            raise Error(f'--mesh has the axis "{name}" twice. Give each its own name.')
        axes[name] = _number(size, "--mesh")
    return axes


def _dim(text: str) -> list[str] | Auto | None:
    if (word := text.strip()) in ("None", "-", "_"):
        return None
    return AUTO if word == "AUTO" else word.split("+")


def _pair(text: str, flag: str, example: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise Error(f'"{text}" lacks its "=". Write it as {flag} {example}.')
    return name.strip(), value.strip()


def _number(text: str, flag: str) -> int:
    if not re.fullmatch(r"\d{1,18}", text):
        raise Error(f'{flag} was given "{text}". Give a whole number of up to 18 digits.')
    return int(text)
