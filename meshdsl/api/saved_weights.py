"""The parameters of a saved plan, in a safetensors file beside it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from meshdsl.errors import Error, Location
from meshdsl.support import outputs
from meshdsl.support.element_types import Array
from meshdsl.support.weights import read_safetensors, weights_digest, write_safetensors

_DIGEST = "meshdsl.sha256"


@contextmanager
def saving_weights(plan_file: Path, parameters: Mapping[str, Array]) -> Iterator[tuple[str, str]]:
    """Yields the file's name and digest. The old weights stay unless the body succeeds."""
    if not parameters:
        yield "", ""
        return
    digest, path = weights_digest(parameters), plan_file.with_name(f"{plan_file.name}.safetensors")
    with outputs.writing(path, outputs.WEIGHTS) as stream:
        write_safetensors(stream, parameters, {_DIGEST: digest})
        stream.flush()
        yield path.name, digest


def saved_weights(plan_file: Path, name: str, digest: str) -> dict[str, Array]:
    """Map the weights. Their file states its digest, so that the pair is checked without reading them."""
    if not name:
        return {}
    path = plan_file.parent / name
    if not path.is_file():
        raise Error(f"its weights, {path}, are missing. Keep the two together.", Location(str(plan_file)))
    parameters, metadata = read_safetensors(path)
    if metadata.get(_DIGEST) != digest:
        raise Error(
            f"{path} holds other weights than this plan was saved with. Restore it, or save the plan again.",
            Location(str(plan_file)),
        )
    return parameters
