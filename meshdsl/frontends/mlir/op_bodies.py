"""Read the MLIR body of an `md.op`: a function on dense memrefs, of which it writes only the outputs."""

from collections.abc import Sequence
from os import PathLike

from mlir import ir

from meshdsl.errors import Error
from meshdsl.frontends.mlir.opaque.bounds_checks import check_subscripts
from meshdsl.frontends.mlir.opaque.gathers import expand_gathers
from meshdsl.frontends.mlir.preverify import preverified
from meshdsl.frontends.mlir.source import Source, SourceModule
from meshdsl.graph.routines.user_op import MlirBody
from meshdsl.mlir.context import mlir_context
from meshdsl.mlir.indices import DYNAMIC
from meshdsl.mlir.traversal import body, is_one_of, operations, uses_through
from meshdsl.support import limits
from meshdsl.support.element_types import DTYPES
from meshdsl.support.files import read_text, user_path

_VIEWS = ("memref.subview", "memref.cast", "memref.collapse_shape", "memref.expand_shape")
_WRITTEN_OPERAND = dict.fromkeys(
    ("memref.store", "memref.copy", "memref.atomic_rmw", "vector.store", "vector.transfer_write"), 1
)

Sizes = Sequence[int | None]
"""Of a memref that the function is given. None stands for a size that depends on the split."""


def load_body(
    given: str | PathLike[str], name: str, ranks: Sequence[int], inputs: int
) -> tuple[MlirBody, list[str]]:
    """From text or a path. It comes with the element type of each argument."""
    is_text = isinstance(given, str) and "{" in given
    file = f"<body of {name}>" if is_text else user_path(given)
    source = preverified(Source(str(given) if is_text else read_text(file, limits.FILE_BYTES), file))
    with mlir_context():
        module = SourceModule(source)
        types = _argument_types(module, ranks)
        _refuse_writes(module, list(body(module.entry).arguments)[:inputs])
        entry = module.entry.attributes["sym_name"].value
        return MlirBody(source.text, file, entry), [str(each.element_type) for each in types]


def checked_body(given: MlirBody, shapes: Sequence[Sizes], elements: Sequence[str]) -> SourceModule:
    """In the current context, with assertions on its subscripts."""
    module = SourceModule(preverified(Source(given.text, given.file, given.entry)))
    types = _argument_types(module, list(map(len, shapes)))
    for at, (type, shape, element) in enumerate(zip(types, shapes, elements, strict=True)):
        fits = all(size in (DYNAMIC, wanted) for size, wanted in zip(type.shape, shape, strict=True))
        if not fits or str(type.element_type) != element:
            sizes = "".join(f"{'?' if size is None else size}x" for size in shape)
            raise Error(
                f"argument {at + 1} is {type}, but is given a memref<{sizes}{element}>. "
                'Write "?" for its sizes, or put their loops in whole=.',
                module.location(module.entry),
            )
    expand_gathers(module)
    check_subscripts(module)
    return module


def _argument_types(module: SourceModule, ranks: Sequence[int]) -> list[ir.MemRefType]:
    signature, where = module.entry.attributes["function_type"].value, module.location(module.entry)
    if signature.results or len(signature.inputs) != len(ranks):
        raise Error(
            f"this function must take {len(ranks)} memrefs, the inputs and then the outputs, and return "
            "nothing. Change it, or the op's signature.",
            where,
        )
    for at, (type, rank) in enumerate(zip(signature.inputs, ranks, strict=True)):
        is_plain = isinstance(type, ir.MemRefType) and type == ir.MemRefType.get(
            type.shape, type.element_type
        )
        element = str(type.element_type) if is_plain else ""
        if element not in DTYPES or element.startswith(("si", "ui", "index")) or type.rank != rank:
            raise Error(
                f"argument {at + 1} is {type}. Make it a memref of signless integers or other numbers, with "
                f"{rank} dimensions and no layout, such as memref<{'?x' * rank}f64>.",
                where,
            )
    for op in operations(module.module.operation):
        if module.is_intrinsic(op) or is_one_of(op, "shard"):
            raise Error("an op's body runs on one rank's arrays alone. Remove this.", module.location(op))
    return list(signature.inputs)


def _refuse_writes(module: SourceModule, inputs: Sequence[ir.Value]) -> None:
    for argument in inputs:
        for user, position in uses_through(argument, _VIEWS):
            is_destination = is_one_of(user, "linalg") and position >= len(user.opview.inputs)
            if is_destination or _WRITTEN_OPERAND.get(user.name) == position:
                raise Error(
                    f'this writes to the input "{module.name(argument)}". Write only to the outputs.',
                    module.location(user),
                )
