"""Programs, and the handles to their parts."""

from collections.abc import Collection, Sequence
from functools import cache
from os import PathLike
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from meshdsl.api import arguments
from meshdsl.errors import Error, Location, caller
from meshdsl.frontends.mlir import formats
from meshdsl.frontends.mlir.source import Source
from meshdsl.frontends.programs import MlirProgram, ProgramForm, TensorProgram
from meshdsl.graph.info import ProgramInfo
from meshdsl.graph.ir import kernels
from meshdsl.graph.kernels import Kernel
from meshdsl.graph.limits import reporting_resource_limits
from meshdsl.graph.signature import Formal, Spec, specialized
from meshdsl.report.figures.highlighting import Mlir, folded
from meshdsl.schedule.handles import KernelHandle, LoopHandle, TensorHandle, find_kernels, find_loops, label
from meshdsl.support import limits
from meshdsl.support.display import Plottable, can_draw, figures
from meshdsl.support.files import user_path
from meshdsl.support.weights import weights_digest
from meshdsl.tensor.ir import TensorFunction


class Program(Plottable):
    """A sequential MLIR function. Get one from `Program.load` or `Program.parse`."""

    def __init__(
        self,
        form: ProgramForm | Source | TensorFunction,
        formals: tuple[Formal, ...] | None = None,
        with_shardings: bool = True,
    ) -> None:
        if isinstance(form, Source | TensorFunction):
            form = MlirProgram(form) if isinstance(form, Source) else TensorProgram(form)
        self.form: ProgramForm = form
        self.name, self.file, self.with_shardings = form.name, form.file, with_shardings
        self.formals = form.arguments if formals is None else formals
        self._describe = cache(self._described)
        if all(formal.static for formal in self.formals):
            self.description()

    @classmethod
    def load(cls, path: str | PathLike[str], entry: str | None = None) -> "Program":
        """Read MLIR text or bytecode. `entry` names the function, where the file has several."""
        return cls(formats.load(user_path(path), entry))

    @classmethod
    def parse(cls, text: str, entry: str | None = None) -> "Program":
        if not isinstance(text, str):
            raise Error(
                f"parse() takes MLIR text, not {type(text).__name__}. For a file, use Program.load.", caller()
            )
        return cls(formats.converted(Source(text, "<program>", entry)))

    def specialize(self, *args: Any, keep: Collection[str | TensorHandle] = ()) -> "Program":
        """Fix dynamic shapes to those of `args`, and integer scalars too, unless they are in `keep`."""
        keys = keep if isinstance(keep, Collection) and not isinstance(keep, str) else [keep]
        kept = [label(arguments.tensor_key(each)) for each in keys]
        formals = specialized(self.formals, args, kept, caller() or Location(self.file))
        return Program(self.form, formals, self.with_shardings)

    def without_shardings(self) -> "Program":
        """The program without the shardings of its source."""
        return Program(self.form, self.formals, with_shardings=False)

    @property
    def source(self) -> Source:
        """The program as MLIR. That of a traced program is written when it is first asked for."""
        return self.form.source

    @property
    def args(self) -> tuple[TensorHandle, ...]:
        return tuple(
            TensorHandle(each.name, each.shape, each.element, at) for at, each in enumerate(self.formals)
        )

    @property
    def results(self) -> tuple[TensorHandle, ...]:
        shapes = [each.shape for each in self.form.results]
        if all(formal.static for formal in self.formals):
            shapes = [
                shape and each.shape
                for shape, each in zip(shapes, self.description().graph.results, strict=True)
            ]
        return tuple(
            TensorHandle(each.name, shapes[at], each.element, at, is_result=True)
            for at, each in enumerate(self.form.results)
        )

    @property
    def kernels(self) -> tuple[KernelHandle, ...]:
        return tuple(dict.fromkeys(map(_handle, kernels(self.description().graph))))

    def kernel(self, name: str) -> KernelHandle:
        """The kernel that defines a value, or writes a memref. Add `:line` where a name is ambiguous."""
        return _handle(
            max(
                find_kernels(self.description(), arguments.kernel_key(name), caller()),
                key=lambda kernel: len(kernel.loops),
            )
        )

    def loops(self, name: str) -> tuple[LoopHandle, ...]:
        """Every loop whose variable has this name."""
        found = find_loops(self.description(), name, caller())
        return tuple(
            {loop.location: LoopHandle(loop.name, loop.kind, loop.location) for _, loop in found}.values()
        )

    def description(self, needed: Collection[str] = ()) -> ProgramInfo:
        """The program as kernels, with a tensor of its own for each of the needed names."""
        usual = self._describe(frozenset())
        lacking = {
            each.name for each in usual.names if not (each.buffer and usual.graph.versions.get(each.buffer))
        }
        return self._describe(frozenset(lacking.intersection(needed)))

    def _described(self, kept: frozenset[str]) -> ProgramInfo:
        with reporting_resource_limits(self.file):
            return self.form.to_graph(self.formals, self.with_shardings, kept)

    def _picture(self) -> tuple[object, ...]:
        return "programs", self.description().graph

    def _repr_png_(self) -> None:
        """Its HTML has the picture."""

    def _repr_html_(self) -> str:
        source = Mlir(self.source.text)._repr_html_()
        if not (can_draw() and all(formal.static for formal in self.formals)):
            return source
        return f"<div>{figures('style').to_img(self.plot(), repr(self))}{folded('Source', source)}</div>"

    @property
    def _key(self) -> tuple[object, ...]:
        sizes = tuple((each.shape, each.value) for each in self.formals)
        return self.source.text, self.name, sizes, self.with_shardings

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Program) or self._key != other._key:
            return False
        mine, theirs = self.source.parameters, other.source.parameters
        return mine is theirs or weights_digest(mine) == weights_digest(theirs)

    def __hash__(self) -> int:
        return hash(self._key)

    def __reduce__(self) -> tuple[object, ...]:
        return Program, (self.source, self.formals, self.with_shardings)

    def __repr__(self) -> str:
        return f"<Program {self.name}({', '.join(each.name for each in self.formals)}) from {self.file}>"


def _handle(kernel: Kernel) -> KernelHandle:
    loops = tuple(LoopHandle(loop.name, loop.kind, loop.location, kernel.name) for loop in kernel.loops)
    return KernelHandle(kernel.name, kernel.location, loops)


def spec(shape: Sequence[int], dtype: DTypeLike) -> Spec:
    """Stands for an array in `program.specialize`."""
    try:
        if len(extents := tuple(shape)) > limits.DIMENSIONS:
            raise Error(
                f"this shape is over the limit of {limits.DIMENSIONS} dimensions. Merge some.", caller()
            )
        return Spec(np.broadcast_shapes(extents), np.dtype(dtype).newbyteorder("="))
    except (TypeError, ValueError):
        raise Error(
            f'{shape!r} and {dtype!r} describe no array. Write md.spec((4, 8), "float32").', caller()
        ) from None
