"""DMA transfers, as copies. Between distributed buffers, a copy becomes nonblocking messages and waits."""

from mlir import ir

from meshdsl.frontends.mlir.reading.reader import Handler, MlirReader
from meshdsl.graph.building.views import Indices, View, flatten, unflatten, volume
from meshdsl.scalar.expressions import Scalar, as_integer, constant


def _start(reader: MlirReader, op: ir.Operation) -> None:
    operands = list(op.operands)

    def take_element() -> tuple[View, Indices, int]:
        memref = operands.pop(0)
        space = memref.type.memory_space
        indices = reader.scalars([operands.pop(0) for _ in range(memref.type.rank)])
        return reader.view(memref), indices, space.value if isinstance(space, ir.IntegerAttr) else 0

    source, source_start, source_space = take_element()
    target, target_start, target_space = take_element()
    count = reader.scalar(operands.pop(0))
    take_element()

    shape: Indices
    if operands:
        # The stride applies on the side of the slower memory, which has the lower number.
        stride, run = reader.scalars(operands)
        shape, strides = (count // run, run), (stride, run)
        source_stride, target_stride = strides if source_space <= target_space else strides[::-1]
    else:
        shape = _box(target, target_start, count) or (count,)
        source_stride = target_stride = volume(shape[1:])
    reader.copy(
        _run(source, source_start, shape, source_stride), _run(target, target_start, shape, target_stride)
    )


def _box(view: View, start: Indices, count: Scalar) -> Indices | None:
    """The sizes of the box that `count` elements in a row from `start` fill, if they surely fill one."""
    for dim in range(len(start)):
        inner = volume(view.shape[dim + 1 :])
        if as_integer(count % inner) == 0 and all(as_integer(index) == 0 for index in start[dim + 1 :]):
            spare = as_integer(view.shape[dim] - start[dim] - count // inner)
            if dim == 0 or (spare is not None and spare >= 0) or as_integer(count // inner) == 1:
                return (count // inner, *view.shape[dim + 1 :])
    return None


def _run(view: View, start: Indices, shape: Indices, stride: Scalar) -> View:
    """Elements from `start` in row-major order, with `stride` between those of the first dimension."""
    dropped = len(start) - len(shape)
    if stride is volume(shape[1:]) and _box(view, start, volume(shape)) == shape:
        sizes, ones = (*[constant(1)] * dropped, *shape), (constant(1),) * len(start)
        return view.sliced(start, sizes, ones, range(dropped, len(start)))
    first = flatten(start, view.shape)
    return view.through(
        shape, lambda at: unflatten(first + at[0] * stride + flatten(at[1:], shape[1:]), view.shape)
    )


HANDLERS: dict[str, Handler] = {"memref.dma_start": _start, "memref.dma_wait": lambda *_: None}
