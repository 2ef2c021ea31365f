"""Arrays on the command line: reading, generating, comparing and saving them."""

import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from meshdsl.errors import Error, Location
from meshdsl.graph.signature import Formal
from meshdsl.runtime.stores.base import StorePath, failing_as
from meshdsl.runtime.stores.formats import format_of, reading, store_path
from meshdsl.runtime.stores.saving import save_whole
from meshdsl.support import outputs
from meshdsl.support.element_types import Array

_MOST_INDICES = 100


def read_inputs(files: Sequence[str], formals: Sequence[Formal]) -> list[Array]:
    """In an `.npz` file or a group, arrays have the arguments' names, or ones such as `in0` or `arr_0`."""
    arrays: list[Array] = []
    for file in files:
        if path := store_path(file):
            arrays += _stored(path, formals)
            continue
        try:
            if isinstance(loaded := np.load(file), np.ndarray):
                arrays.append(loaded)
                continue
            with loaded:
                arrays += [np.asarray(loaded[key]) for key in _keys(list(loaded), formals, file)]
        except Error:
            raise
        except Exception as error:  # NumPy passes on whatever zipfile, zlib or Python's tokenizer raises.
            cause = (
                error.strerror
                if isinstance(error, OSError) and error.strerror
                else "it doesn't fit in memory"
                if isinstance(error, MemoryError)
                else "it holds no plain arrays"
            )
            raise Error(
                f"can't read this input: {cause}. Give a file from numpy.save or numpy.savez.", Location(file)
            ) from None
    return arrays


def _stored(path: StorePath, formals: Sequence[Formal]) -> list[Array]:
    with failing_as("read", path):
        names = format_of(path).names(path)
    arrays = []
    for key in [""] if names is None else _keys(names, formals, str(path)):
        with reading(path.file / path.name / key) as stored:
            arrays.append(stored.whole())
    return arrays


def _keys(names: Sequence[str], formals: Sequence[Formal], file: str) -> Iterator[str]:
    for at, formal in enumerate(formals):
        if not (keys := [each for each in (formal.name, f"in{at}", f"arr_{at}") if each in names]):
            raise Error(
                f'there is no array "{formal.name}" among {", ".join(names)}. Save one under that name.',
                Location(file),
            )
        yield keys[0]


def random_inputs(formals: Sequence[Formal], seed: int) -> list[Array]:
    """Random arguments. Integers are small enough to index any of the arguments."""
    generator = np.random.default_rng(seed)
    bound = min(
        [_MOST_INDICES, *(extent for formal in formals for extent in formal.shape if extent and extent > 1)]
    )
    arrays = []
    for formal in formals:
        shape, dtype = tuple(extent or 0 for extent in formal.shape), formal.dtype
        if formal.value is not None:
            values: Any = formal.value
        elif dtype.kind in "iub":
            values = generator.integers(2 if dtype.kind == "b" else bound, size=shape)
        else:
            values = generator.standard_normal(shape) + (
                1j * generator.standard_normal(shape) if dtype.kind == "c" else 0
            )
        arrays.append(np.asarray(values).astype(dtype))
    return arrays


def compare(name: str, actual: Array, expected: Array, reference: str) -> float:
    """The largest difference, relative to the largest element. Raises if it exceeds rounding error."""
    if actual.shape != expected.shape:
        raise Error(f'"{name}" has the shape {actual.shape}, but {reference} gives {expected.shape}.')
    if np.array_equal(actual, expected, equal_nan=True):
        return 0.0
    ours, theirs = actual.astype(np.complex128), expected.astype(np.complex128)
    differing = (ours != theirs) & ~(np.isnan(ours) & np.isnan(theirs))
    scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=np.finfo(float).tiny)
    with np.errstate(all="ignore"):
        difference = float(np.abs(ours[differing] - theirs[differing]).max(initial=0) / scale)
    # Sums that are taken in another order may lose half of their digits.
    if (
        actual.dtype.kind in "iub"
        or not difference <= float(np.spacing(np.ones((), actual.real.dtype))) ** 0.5
    ):
        raise Error(
            f'"{name}" differs from {reference} in {differing.sum()} elements, by up to {difference:.2g} '
            "of the largest."
        )
    return difference


def save(file: str, arrays: dict[str, Array]) -> None:
    if path := store_path(file):
        for name, array in arrays.items():
            save_whole(path._replace(name=f"{path.name}/{name}".lstrip("/")), array)
        return
    if Path(file).suffix.lower() == ".npy" and len(arrays) != 1:
        raise Error(
            f"a .npy file holds one array, but the program gives {len(arrays)}. Name an .npz file.",
            Location(file),
        )
    with outputs.writing(file, outputs.RESULTS) as stream:
        if Path(file).suffix.lower() == ".npy":
            np.save(stream, next(iter(arrays.values())))
            return
        with zipfile.ZipFile(stream, "w") as archive:
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                    np.save(entry, array)
