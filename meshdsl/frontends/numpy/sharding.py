"""`mesh.shard` on a traced array."""

from meshdsl.frontends.numpy.arrays import Lens, Traced
from meshdsl.frontends.numpy.recording import DATA, current
from meshdsl.tensor.ir import AnnotateOp, FunctionArgument, Value


def annotated(array: Traced, sharding: str) -> Traced:
    """The same array, as it is on NumPy's, but its present contents have this sharding."""

    shardings = {"meshdsl.shard": sharding}

    def annotate(value: Value) -> Value:
        result = AnnotateOp(value.shape, value.dtype, value, shardings)
        if (
            value.name
            and not isinstance(value, FunctionArgument | AnnotateOp)
            and value.block is result.block
        ):
            result.name, result.is_update, value.name = value.name, value.is_update, ""
        return result

    current().origins |= {DATA}
    if not array.shape:
        return array
    if array.locate or isinstance(array.storage, Lens):
        return array.lens(annotate, lambda value: value, array.element_strides)
    held = array.storage.get()
    array.storage.origins = current().origins
    if isinstance(held, FunctionArgument) and held.shardings in ({}, shardings):
        held.shardings = shardings
    else:
        array.storage.current = annotate(held)
    return array
