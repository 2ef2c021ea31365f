"""The parameters of a saved plan, in a safetensors file beside it."""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from meshdsl.errors import Error, Location
from meshdsl.support import outputs
from meshdsl.support.element_types import Array
from meshdsl.support.weights import contents, read_safetensors, write_safetensors

_DIGEST = "meshdsl.sha256"


@contextmanager
def saving_weights(plan_file: Path, parameters: Mapping[str, Array]) -> Iterator[dict[str, object]]:
    """Gives the plan's keys about them. The old weights stay unless the body succeeds."""
    if not parameters:
        yield {}
        return
    digest, path = _digest(parameters), plan_file.with_name(f"{plan_file.name}.safetensors")
    with outputs.writing(path, outputs.WEIGHTS) as stream:
        write_safetensors(stream, parameters, {_DIGEST: digest})
        stream.flush()
        yield {"weights_file": path.name, "weights_sha256": digest}


def saved_weights(plan_file: Path, document: Mapping[str, Any]) -> dict[str, Array]:
    """The file states its digest, so that the pair is checked without reading the weights."""
    if "weights_file" not in document:
        return {}
    path = plan_file.parent / document["weights_file"]
    if not path.is_file():
        raise Error(f"its weights, {path}, are missing. Keep the two together.", Location(str(plan_file)))
    parameters, metadata = read_safetensors(path)
    if metadata.get(_DIGEST) != document["weights_sha256"]:
        raise Error(
            f"{path} holds other weights than this plan was saved with. Restore it, or save the plan again.",
            Location(str(plan_file)),
        )
    return parameters


def _digest(parameters: Mapping[str, Array]) -> str:
    digest = hashlib.sha256()
    for name, array in sorted(parameters.items()):
        digest.update(f"{name} {array.dtype} {array.shape}".encode())
        for slab in contents(array):
            digest.update(slab)
    return digest.hexdigest()
