"""Call LAPACK and BLAS through their Fortran interface, on the matrices of a batch."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from mlir import ir
from mlir.dialects import arith, cf, memref
from mlir.dialects import complex as complex_ops

from meshdsl.emit.routines.building import RoutineFrame
from meshdsl.mlir.build import integer
from meshdsl.mlir.calls import call_external
from meshdsl.mlir.control import loop_nest, tile_loop
from meshdsl.mlir.indices import Index, index, is_equal, is_less, maximum, plus, select, times
from meshdsl.mlir.memrefs import address, allocate, metadata, reinterpret, sizes_of
from meshdsl.mlir.traversal import module_of

FortranArgument = str | Index | tuple[ir.Value, Index]
"""A letter, an integer, a memref, or a matrix and its leading dimension."""

_PREFIXES = {"f32": "s", "f64": "d", "complex<f32>": "c", "complex<f64>": "z"}
_COMPLEX_NAMES = {"orgqr": "ungqr", "syevd": "heevd", "syevr": "heevr"}
_MOST_ARGUMENTS = 32
_TILE_ROWS = 32
"""A transposing copy of this many rows at a time uses whole cache lines on both sides."""


class Lapack:
    """The routines for one element type. Make it outside any loop, as it allocates."""

    def __init__(self, element: ir.Type) -> None:
        self.element, self.is_complex = element, isinstance(element, ir.ComplexType)
        self.real = element.element_type if self.is_complex else element
        self.one, self.minus_one = allocate([1], element), allocate([1], element)
        self.info = allocate([1], integer(32))
        memref.store(number(1, element), self.one, [index(0)])
        memref.store(number(-1, element), self.minus_one, [index(0)])
        self._cells = allocate([_MOST_ARGUMENTS], integer(32))

    def call(self, name: str, *arguments: FortranArgument) -> None:
        """Fortran takes everything by reference, and then the length of each string."""
        flat = [part for each in arguments for part in (each if isinstance(each, tuple) else [each])]
        assert len(flat) <= _MOST_ARGUMENTS
        references = [self._reference(each, at) for at, each in enumerate(flat)]
        lengths = [index(1) for each in flat if isinstance(each, str)]
        name = _PREFIXES[str(self.element)] + (_COMPLEX_NAMES.get(name, name) if self.is_complex else name)
        call_external(module_of(self.info.owner), f"scipy_{name}_", references + lengths)

    def with_workspace(
        self,
        name: str,
        *arguments: FortranArgument,
        queried: Sequence[ir.Type] = (),
        fixed: Sequence[ir.Value] = (),
    ) -> Callable[[], None]:
        """Asks a routine how much workspace it wants, and allocates that. Gives what builds the real call.

        After the arguments come `work`, more arrays of the `queried` types, the `fixed` ones, and `info`.
        """
        answers = [allocate([1], each) for each in (self.element, *queried)]
        self.call(name, *arguments, *((each, -1) for each in answers), *fixed, self.info)
        lengths = [_workspace_length(memref.load(each, [index(0)])) for each in answers]
        spaces = [(allocate([n], x.type.element_type), n) for x, n in zip(answers, lengths, strict=True)]
        return lambda: self.call(name, *arguments, *spaces, *fixed, self.info)

    def has_succeeded(self) -> ir.Value:
        """Whether `info` is 0."""
        return is_equal(arith.index_cast(ir.IndexType.get(), memref.load(self.info, [index(0)])), 0)

    def matrix(self, rows: Index, columns: Index) -> ir.Value:
        """Scratch memory in column-major order."""
        leading = maximum(rows, 1)
        return reinterpret(
            allocate([times(leading, columns)], self.element), 0, [rows, columns], [1, leading]
        )

    def _reference(self, argument: str | Index, position: int) -> ir.Value:
        if isinstance(argument, str):
            argument = int.from_bytes(argument.encode() * 4)  # Its first byte in either byte order
        if not isinstance(argument, int):
            if isinstance(argument.type, ir.MemRefType):
                return address(argument)
            cf.assert_(
                is_less(argument, 2**31), "a matrix has a dimension of 2^31 or more, which LAPACK can't take"
            )
        memref.store(arith.index_cast(integer(32), index(argument)), self._cells, [index(position)])
        return address(self._cells, index(position))


def _workspace_length(answer: ir.Value) -> Index:
    if isinstance(answer.type, ir.ComplexType):
        answer = complex_ops.re(answer)
    if isinstance(answer.type, ir.FloatType):
        answer = arith.fptosi(integer(64), answer)
    length = arith.index_cast(ir.IndexType.get(), answer)
    # Single precision may have rounded it down.
    return plus(length, arith.shrui(length, index(22)), 1)


def by_columns(matrix: ir.Value) -> tuple[ir.Value, Index]:
    """A column-major matrix as two arguments."""
    return matrix, metadata(matrix).strides[1]


def by_rows(matrix: ir.Value) -> tuple[ir.Value, Index]:
    """A row-major matrix as two arguments, in which Fortran sees its transpose."""
    layout = metadata(matrix)
    return matrix, maximum(maximum(layout.strides[0], layout.sizes[1]), 1)


def number(value: float, element: ir.Type) -> ir.Value:
    """NaN goes into both parts of a complex number."""
    if not isinstance(element, ir.ComplexType):
        return arith.constant(element, float(value))
    real, imaginary = (number(each, element.element_type) for each in (value, 0 * value))
    return complex_ops.create_(element, real, imaginary)


@contextmanager
def for_each_problem(frame: RoutineFrame) -> Iterator[list[ir.Value]]:
    """Loops over a batch, and yields each operand's part. A batch dimension of size 1 is broadcast."""
    windows = frame.inputs + frame.outputs
    with loop_nest(sizes_of(windows[-1])[: windows[0].type.rank - 2]) as batch:
        yield [part_of(window, batch) for window in windows]


def part_of(window: ir.Value, batch: Sequence[ir.Value]) -> ir.Value:
    layout, rank = metadata(window), len(batch)
    steps = zip(batch, layout.sizes, layout.strides, strict=False)
    start = plus(
        layout.offset, *(times(select(is_equal(size, 1), 0, at), stride) for at, size, stride in steps)
    )
    return reinterpret(layout.base, start, layout.sizes[rank:], layout.strides[rank:])


def block(matrix: ir.Value, first_row: Index, rows: Index, columns: Index) -> ir.Value:
    base, offset, _, strides = metadata(matrix)
    return reinterpret(base, plus(offset, times(first_row, strides[0])), [rows, columns], strides)


def assign(target: ir.Value, entry: Callable[..., ir.Value], tile_rows: int = _TILE_ROWS) -> None:
    """Sets each entry of a vector or a matrix to a function of its subscripts."""
    rows, *columns = sizes_of(target)
    with tile_loop(rows, tile_rows) as (first, count), loop_nest([*columns, count]) as (*at, step):
        row = index(plus(first, step))
        memref.store(entry(row, *at), target, [row, *at])


def copy(source: ir.Value, target: ir.Value) -> None:
    assign(target, lambda *at: memref.load(source, at))


def copy_triangle(source: ir.Value, target: ir.Value, lower: bool) -> None:
    """The other triangle gets zeros."""

    def entry(row: ir.Value, column: ir.Value) -> ir.Value:
        is_outside = is_less(row, column) if lower else is_less(column, row)
        return arith.select(
            is_outside, number(0, target.type.element_type), memref.load(source, [row, column])
        )

    assign(target, entry)


def fill(target: ir.Value, value: float) -> None:
    assign(target, lambda *_: number(value, target.type.element_type))
