"""Reading the files that users bring, and writing one so that it is never left half written."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from meshdsl.errors import Error, Location, caller
from meshdsl.support import inputs, limits

_PIECE_BYTES = 2**20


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
    """A pipe tells no size, so it is read in pieces."""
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
    """Any form of Unicode, or else Windows' own encoding."""
    for encoding in (json.detect_encoding(data), "cp1252"):
        with suppress(UnicodeDecodeError):
            if "\0" not in (text := data.decode(encoding)):
                return normalize_newlines(text)
    raise Error("This is not a text file. Save it as UTF-8.", where)


def normalize_newlines(text: str) -> str:
    """With Unix line ends, and without the marks that some editors put at a file's start and end."""
    return text.lstrip("\ufeff").removesuffix("\x1a").replace("\r\n", "\n").replace("\r", "\n")


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """What is written takes the place of the old file only once it is whole."""
    target = Path(path).resolve()
    draft = target.parent / f".{target.name}.{os.urandom(4).hex()}.part"
    try:
        if Path(path).is_char_device() or Path(path).is_fifo():  # Such as /dev/null, which must stay.
            with Path(path).open("wb") as stream:
                yield stream
            return
        with draft.open("xb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        with suppress(FileNotFoundError):
            draft.chmod(target.stat().st_mode)
        draft.replace(target)
    except OSError as error:
        raise Error(
            f"can't write this file: {error.strerror}. Choose another path.", Location(str(path))
        ) from None
    finally:
        with suppress(OSError):
            draft.unlink()
