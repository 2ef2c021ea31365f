"""Read users' files within a size limit, and write files atomically."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from meshdsl.errors import Error, Location, caller
from meshdsl.support import inputs, limits

_PIECE_BYTES = 2**20
_ENCODINGS = (
    "utf-8",
    "utf-8-sig",
    "utf-16",
    "utf-16-le",
    "utf-16-be",
    "utf-32",
    "utf-32-le",
    "utf-32-be",
    "cp1252",
)
"""With one legacy encoding among them, nothing is left to statistics, which misread short files."""
_CONTROLS_AS_SPACES = bytes.maketrans(bytes(range(1, 32)), b" " * 31)
"""chardet would take a terminal's escape sequences, as in `nvidia-smi`'s output, for a binary file."""


def user_path(given: object) -> str:
    """The path that a user gave, with a leading `~` written out."""
    if not isinstance(given, str | os.PathLike):
        raise Error(f"{type(given).__name__} is no path. Give a file's name.", caller())
    if "\0" in (path := os.fsdecode(given)):
        raise Error(f"{path!r} is no path. Give a file's name.", caller())
    return os.path.expanduser(path)  # noqa: PTH111 - `Path` refuses a name such as ~draft.


def read_text(path: str | os.PathLike[str], most_bytes: int = limits.FILE_BYTES) -> str:
    return decode_text(read_bytes(path, most_bytes), Location(str(path)))


def read_bytes(path: str | os.PathLike[str], most_bytes: int) -> bytes:
    """Read in pieces, because a pipe has no size to check first."""
    where, pieces, count = Location(str(path)), [], 0
    try:
        with Path(path).open("rb") as stream:
            inputs.note_read(path)
            size = os.fstat(stream.fileno()).st_size
            while max(size, count) <= most_bytes and (piece := stream.read(_PIECE_BYTES)):
                pieces.append(piece)
                count += len(piece)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or str(error).rstrip(".")
        raise Error(f"can't read this file: {cause}. Check the path.", where) from None
    if max(size, count) > most_bytes:
        raise Error(f"The file is over the limit of {most_bytes >> 20:,} MiB.", where)
    return b"".join(pieces)


def decode_text(data: bytes, where: Location) -> str:
    import chardet  # Ranks read no text, and start sooner without it.

    found = chardet.detect(
        data.translate(_CONTROLS_AS_SPACES), include_encodings=_ENCODINGS, max_bytes=len(data) + 1
    )
    with suppress(UnicodeDecodeError):
        if found["encoding"] and "\0" not in (text := data.decode(found["encoding"])):
            return normalize_newlines(text)
    raise Error("This is not a text file. Save it as UTF-8.", where)


def normalize_newlines(text: str) -> str:
    """Use Unix line ends, and drop a byte-order mark and a final Ctrl-Z."""
    return text.lstrip("\ufeff").removesuffix("\x1a").replace("\r\n", "\n").replace("\r", "\n")


def write_error(path: str | os.PathLike[str], cause: str | None) -> Error:
    return Error(f"can't write this file: {cause}. Choose another path.", Location(str(path)))


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Write to a temporary file, which replaces `path` only once it is complete."""
    target = Path(path).resolve()
    temporary = target.parent / f".{target.name}.{os.urandom(4).hex()}.part"
    try:
        if Path(path).is_char_device() or Path(path).is_fifo():  # Such as /dev/null, which must stay.
            with Path(path).open("wb") as stream:
                yield stream
            return
        with temporary.open("xb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        with suppress(FileNotFoundError):
            temporary.chmod(target.stat().st_mode)
        temporary.replace(target)
    except OSError as error:
        raise write_error(path, error.strerror) from None
    finally:
        with suppress(OSError):
            temporary.unlink()
