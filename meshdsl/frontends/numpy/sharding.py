"""`mesh.shard` on a traced array."""

from meshdsl.frontends.numpy.arrays import Traced
from meshdsl.frontends.numpy.recording import DATA, current
from meshdsl.frontends.numpy.storage import Lens
from meshdsl.frontends.numpy.values import Annotated, Argument, Value


def annotated(array: Traced, sharding: str) -> Traced:
    """The same array, as it is on NumPy's, but its present contents have this sharding."""

    def annotate(value: Value) -> Value:
        result = Annotated(value.shape, value.dtype, value, sharding)
        if value.name and not isinstance(value, Argument | Annotated) and value.block is result.block:
            result.name, result.is_update, value.name = value.name, value.is_update, ""
        return result

    current().origins |= {DATA}
    if not array.shape:
        return array
    if array.locate or isinstance(array.storage, Lens):
        return array.lens(annotate, lambda value: value, array.steps)
    held = array.storage.get()
    array.storage.origins = current().origins
    if isinstance(held, Argument) and held.sharding in ("", sharding):
        held.sharding = sharding
    else:
        array.storage.held = annotate(held)
    return array
