"""Every file that meshdsl writes for a user goes through here, so that none replaces an input or a source."""

import mmap
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from meshdsl.errors import Error, Location
from meshdsl.support import inputs
from meshdsl.support.files import atomic_write, user_path, write_error


class OutputKind(NamedTuple):
    """A kind of file that meshdsl writes."""

    name: str
    signature: bytes
    """A regular expression that matches the start of every earlier output of this kind."""
    suffixes: tuple[str, ...] = ()
    """A file with one of these suffixes may be replaced, whoever wrote it."""
    round_trips: bool = False
    """Whether one that was loaded may be saved again in its place."""


# A plan is read in any form of Unicode and with its keys in any order, as an editor may leave it.
_PLAN = rb"[\0\s\xbb\xbf\xef\xfe\xff]*\{.*?" + r"\0*".join('"meshdsl plan"').encode()

PLAN = OutputKind("saved plan", _PLAN, (".json",), round_trips=True)
WEIGHTS = OutputKind("weights file", rb'.{8}\{"__metadata__": \{"meshdsl\.', round_trips=True)
ARRAY = OutputKind("array", rb"\x93NUMPY", (".npy",), round_trips=True)
ARCHIVE = OutputKind("archive of arrays", rb"PK", (".npz",), round_trips=True)
TABLE = OutputKind(
    "table of numbers",
    rb"(?:[^\n]*\n){,32}?(?=[^\n]*\d)(?:[-+\d.,;|()ej \t\r]|nan|inf)++\n",
    (".txt", ".csv", ".tsv", ".dat", ".out", ".gz", ".bz2", ".xz", ".lzma"),
    round_trips=True,
)
RESULTS = OutputKind("file of results", rb"\x93NUMPY|PK\x05\x06|PK\x03\x04.{26,280}\.npy", (".npy", ".npz"))
HTML = OutputKind("HTML report", rb'<!DOCTYPE html>\n.{,200}"default-src \'none\'; img-src data:', (".html",))
JSON = OutputKind("JSON report", rb'\{\s*"format": "meshdsl report"', (".json",))
TRACE = OutputKind("trace", rb'\{"traceEvents": \[', (".json",))
HOST_FILE = OutputKind("host file", rb"(?:(?:rank \d+=)?[\w.:-]+(?: slots?=[\d-]+)?\n)++\Z")
MLIR = OutputKind("emitted payload or lowering script", rb'.*?[{ "@]meshdsl[._]\w')
SCHEDULE = OutputKind("emitted script", rb'.*?apply_registered_pass "symbol-dce"')
SPMD = OutputKind("emitted SPMD program", rb"(?=#|module).*?\n  shard\.grid @mesh\(")
OBJECT = OutputKind("object file", rb"\x7fELF.*?_meshdsl_constants")
INTERFACE = OutputKind("interface to an object file", rb"(/\*|!) The interface of \w+\.o")
TOPOLOGY = OutputKind(
    "generated topology", rb"(# Measured by meshdsl[^\n]*\n)?version: 1\nnodes:\n- ", round_trips=True
)
SUMMARY = OutputKind("summary", rb"[\d,]+ ranks? on ")
SVG = OutputKind("drawing", rb'<svg [^>]*style="font: 11px monospace', (".svg",))
DOT = OutputKind("graph of a cluster", rb"graph cluster \{\n  node ")
SIMGRID = OutputKind("generated platform", rb'<\?xml .{,200}\n  <zone id="cluster" routing="Full">')


def check(path: str | os.PathLike[str], output: OutputKind) -> None:
    """Refuse to overwrite an input, or a file that is not an earlier output of this kind."""
    try:
        if not Path(path).is_file() or not Path(path).stat().st_size:
            return
        was_read = inputs.was_read(path)
        with (
            inputs.watching(False),
            Path(path).open("rb") as stream,
            mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as old,
        ):
            is_earlier = bool(re.match(output.signature, old, re.DOTALL))
            is_plan = not is_earlier and bool(re.match(_PLAN, old, re.DOTALL))
    except OSError as error:
        raise write_error(path, error.strerror) from None
    if was_read and not (is_earlier and output.round_trips):
        raise Error("this is an input. Give the output another path.", Location(str(path)))
    if not is_earlier and (is_plan or Path(path).resolve().suffix.lower() not in output.suffixes):
        raise Error(
            f"this file is no {output.name}, and would be lost. Give the output another path, "
            "or delete the file.",
            Location(str(path)),
        )


@contextmanager
def writing(path: str | os.PathLike[str], output: OutputKind) -> Iterator[BinaryIO]:
    check(path, output)
    with atomic_write(path) as stream:
        yield stream


def write_text(path: str | os.PathLike[str], output: OutputKind, pieces: Iterable[str]) -> None:
    with writing(user_path(path), output) as stream:
        stream.writelines(piece.encode() for piece in pieces)


def write_folder(folder: Path, files: dict[str, tuple[OutputKind, bytes]]) -> list[Path]:
    """Write all the files, or none if one is refused. An input that would not change is left alone."""
    same = {name for name, (_, contents) in files.items() if _holds(folder / name, contents)}
    for name, (output, _) in files.items():
        if name not in same:
            check(folder / name, output)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise Error(
            f"can't write here: {error.strerror}. Choose another folder.", Location(str(folder))
        ) from None
    for name, (_, contents) in files.items():
        if not (name in same and inputs.was_read(folder / name)):
            with atomic_write(folder / name) as stream:
                stream.write(contents)
    return [folder / name for name in files]


def _holds(path: Path, contents: bytes) -> bool:
    with suppress(OSError), inputs.watching(False):
        return path.is_file() and path.stat().st_size == len(contents) and path.read_bytes() == contents
    return False
