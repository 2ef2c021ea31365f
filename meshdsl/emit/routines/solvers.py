"""What a rank does for each panel of a factorisation or a solve, with LAPACK and BLAS.

Windows are in row-major order, in which Fortran sees their transposes.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
from mlir import ir
from mlir.dialects import arith, memref
from mlir.dialects import complex as complex_ops

from meshdsl.emit.rank_tables import per_rank
from meshdsl.emit.routines.building import RoutineFrame, build_routine
from meshdsl.emit.routines.lapack import Lapack, assign, by_columns, by_rows, copy, copy_triangle, number
from meshdsl.emit.routines.linalg import swap_rows
from meshdsl.emit.routines.panels import LocalPanels, Panel, Slice
from meshdsl.graph.routines.linalg import TriangularSolve
from meshdsl.mlir.build import copy_into, integer
from meshdsl.mlir.control import Counter, for_loop, if_then, loop_nest, tile_loop
from meshdsl.mlir.indices import Index, index, is_equal, is_less, is_nonzero, minus, plus, select
from meshdsl.mlir.memrefs import allocate, load_index, metadata, reinterpret, sizes_of, store_index, subview
from meshdsl.spmd.phases.panels import PanelRoutine
from meshdsl.spmd.phases.solvers import (
    CopyTriangle,
    EliminateRows,
    FactoriseLower,
    FactoriseLU,
    FactoriseUpper,
    LocateRows,
    PickRows,
    SolveRows,
    SolveSum,
    StoreRows,
    Substitution,
    SumKnowns,
    UpdateLower,
    UpdateLU,
    UpdateUpper,
    header_length,
)

_SOLVED_ROWS, _SOLVED_SIDES = 16, 256
"""`trsm` is far slower than `gemm`, so it gets few rows at a time, of as many sides as stay in the cache."""
_STORED_ROWS = 8
"""So many rows of the matrix stay in the first cache together, even if their stride is a power of two."""
_UPPER_FACTOR = TriangularSolve(lower=False, transposed=True, unit_diagonal=False)


class _Round:
    """One panel of a sweep, with the buffer that ranks exchange for it."""

    def __init__(self, routine: PanelRoutine, frame: RoutineFrame, buffer: ir.Value) -> None:
        self._routine, self._number, self._buffer = routine, frame.starts["panel"], buffer
        self._panels = LocalPanels(routine.panels, frame.starts["position"])
        self.diagonal, self.local, self.is_own = self._panels.find(self._number)
        self.width, self.lapack = self.diagonal.size, Lapack(buffer.type.element_type)
        self.above, self.below = Slice(0, self.diagonal.start), self.rows_from(self.diagonal.end)

    def rows_from(self, row: Index) -> Slice:
        return Slice.between(row, self._routine.panels.size)

    def after(self, matrix: ir.Value) -> Slice:
        """The rank's columns that follow the panel."""
        return Slice.between(self.local.end, sizes_of(matrix)[1])

    @contextmanager
    def later_panels(self) -> Iterator[Panel]:
        with self._panels.own(plus(self._number, 1), self.local.end) as panel:
            yield panel

    def packed(self, rows: Index, columns: Index) -> ir.Value:
        """The matrix that follows the buffer's header."""
        base, offset, *_ = metadata(self._buffer)
        start = plus(offset, header_length(self._routine.panels))
        return reinterpret(base, start, [rows, columns], [columns, 1])

    def write_header(self, position: Index, value: ir.Value) -> None:
        """Even single precision is exact for the rows of any matrix that fits in memory."""
        real = arith.sitofp(self.lapack.real, value)
        if self.lapack.is_complex:
            real = complex_ops.create_(self.lapack.element, real, real)
        memref.store(real, self._buffer, [index(position), index(0)])

    def read_header(self, position: Index) -> ir.Value:
        value = memref.load(self._buffer, [index(position), index(0)])
        real = complex_ops.re(value) if self.lapack.is_complex else value
        return arith.index_cast(ir.IndexType.get(), arith.fptosi(integer(32), real))

    def send_info(self) -> None:
        self.write_header(0, memref.load(self.lapack.info, [index(0)]))

    def keep_first_failure(self, info: ir.Value) -> None:
        earlier, own = select(is_equal(self._number, 0), 0, load_index(info, 0)), self.read_header(0)
        failure = select(is_nonzero(own), plus(self.diagonal.start, own), 0)
        store_index(select(is_nonzero(earlier), earlier, failure), info, 0)

    def subtract_product(self, c: ir.Value, a: ir.Value, b: ir.Value, form: str = "N") -> None:
        """The form of `a` is BLAS's letter: as it is, transposed or adjoint."""
        (rows, columns), lapack = sizes_of(c), self.lapack
        if c.type.shape[1] == 1 and form != "C":
            x, y = ((each, by_rows(each)[1]) for each in (b, c))
            factors = lapack.minus_one, by_rows(a), x, lapack.one
            lapack.call("gemv", "T" if form == "N" else "N", *sizes_of(a)[::-1], *factors, y)
        else:
            factors = lapack.minus_one, by_rows(b), by_rows(a), lapack.one
            lapack.call("gemm", "N", form, columns, rows, sizes_of(b)[0], *factors, by_rows(c))

    def substitute(self, a: ir.Value, x: ir.Value, form: TriangularSolve, conjugate: bool = False) -> None:
        """Solves with the triangle at the start of `a`."""
        letter = "C" if conjugate else "T" if form.transposed else "N"
        letters = "R", "U" if form.lower else "L", letter, "U" if form.unit_diagonal else "N"
        with (
            tile_loop(metadata(x).sizes[1], _SOLVED_SIDES) as tile,
            tile_loop(self.width, _SOLVED_ROWS) as (done, count),
        ):
            sides = Slice(*tile)
            if form.lower != form.transposed:
                known, rows = Slice(0, done), Slice(done, count)
            else:
                known = Slice(minus(self.width, done), done)
                rows = Slice(minus(known.start, count), count)
            beside = _block(a, known, rows) if form.transposed else _block(a, rows, known)
            self.subtract_product(own := _block(x, rows, sides), beside, _block(x, known, sides), letter)
            triangle = by_rows(_block(a, rows, rows))
            self.lapack.call("trsm", *letters, sides.size, count, self.lapack.one, triangle, by_rows(own))


def _block(matrix: ir.Value, rows: Slice, columns: Slice | None = None) -> ir.Value:
    first, count = columns or Slice(0, metadata(matrix).sizes[1])
    return subview(matrix, [rows.start, first], [rows.size, count])


def _transposed(matrix: ir.Value) -> ir.Value:
    base, offset, sizes, strides = metadata(matrix)
    return reinterpret(base, offset, sizes[::-1], strides[::-1])


def _entries(matrix: ir.Value, conjugate: bool = False) -> Callable[..., ir.Value]:
    is_conjugated = conjugate and isinstance(matrix.type.element_type, ir.ComplexType)
    return lambda *at: complex_ops.conj(memref.load(matrix, at)) if is_conjugated else memref.load(matrix, at)


def _column(vector: ir.Value) -> ir.Value:
    base, offset, sizes, _ = metadata(vector)
    return reinterpret(base, offset, [*sizes, 1], [1, 1])


def _clear(matrix: ir.Value) -> None:
    with loop_nest(sizes_of(matrix)) as at:
        memref.store(number(0, matrix.type.element_type), matrix, at)


@build_routine.register
def _factorise_lu(routine: FactoriseLU, frame: RoutineFrame) -> None:
    (matrix,), this = frame.inputs, _Round(routine, frame, *frame.outputs)
    rows, pivots = this.rows_from(this.diagonal.start), allocate([routine.panels.widest], integer(32))
    with if_then(this.is_own):
        copy(_block(matrix, rows, this.local), panel := _transposed(this.packed(this.width, rows.size)))
        this.lapack.call("getrf", rows.size, this.width, by_columns(panel), pivots, this.lapack.info)
        this.send_info()
        with for_loop(0, this.width) as at:
            this.write_header(plus(at, 1), memref.load(pivots, [at]))


@build_routine.register
def _update_lu(routine: UpdateLU, frame: RoutineFrame) -> None:
    (matrix, pivots, info), this = frame.outputs, _Round(routine, frame, *frame.inputs)
    rows, after = this.rows_from(this.diagonal.start), this.after(matrix)
    this.keep_first_failure(info)
    swaps = allocate([this.width], integer(32))
    with for_loop(0, this.width) as at:
        store_index(pivot := this.read_header(plus(at, 1)), swaps, at)
        store_index(plus(rows.start, pivot), pivots, plus(rows.start, at))
    swap_rows(_block(matrix, rows), swaps, backwards=False)
    columns, top = this.packed(this.width, rows.size), Slice(0, this.width)
    with if_then(this.is_own):
        assign(_block(matrix, rows, this.local), _entries(_transposed(columns)), _STORED_ROWS)
    u = _block(matrix, this.diagonal, after)
    this.substitute(columns, u, TriangularSolve(lower=False, transposed=True, unit_diagonal=True))
    multipliers = _block(columns, top, Slice(this.width, this.below.size))
    this.subtract_product(_block(matrix, this.below, after), multipliers, u, "T")


@build_routine.register
def _copy_triangle(routine: CopyTriangle, frame: RoutineFrame) -> None:
    (source,), (target, _) = frame.inputs, frame.outputs
    panels = LocalPanels(routine.panels, per_rank(np.array(routine.positions), "position"))
    with for_loop(0, len(routine.panels)) as number:
        rows, local, _ = panels.find(number)
        edge = local.end if routine.lower else local.start
        left, right = Slice(0, edge), Slice.between(edge, sizes_of(source)[1])
        kept, other = (left, right) if routine.lower else (right, left)
        copy_into(_block(source, rows, kept), _block(target, rows, kept))
        _clear(_block(target, rows, other))


@build_routine.register
def _factorise_lower(routine: FactoriseLower, frame: RoutineFrame) -> None:
    """It packs the panel's adjoint, whose long rows suit BLAS."""
    (matrix,), this = frame.inputs, _Round(routine, frame, *frame.outputs)
    rows = this.rows_from(this.diagonal.start)
    with if_then(this.is_own):
        adjoint = this.packed(this.width, rows.size)
        assign(_transposed(adjoint), _entries(_block(matrix, rows, this.local), conjugate=True))
        this.lapack.call("potrf", "L", this.width, by_rows(adjoint), this.lapack.info)
        this.send_info()
        rest = _block(adjoint, Slice(0, this.width), Slice(this.width, this.below.size))
        this.substitute(adjoint, rest, _UPPER_FACTOR, conjugate=True)


@build_routine.register
def _update_lower(routine: UpdateLower, frame: RoutineFrame) -> None:
    (matrix, info), this = frame.outputs, _Round(routine, frame, *frame.inputs)
    this.keep_first_failure(info)
    rows, top = this.rows_from(this.diagonal.start), Slice(0, this.width)
    adjoint = this.packed(this.width, rows.size)
    with if_then(this.is_own):
        assign(_block(matrix, rows, this.local), _entries(_transposed(adjoint), conjugate=True), _STORED_ROWS)
        copy_triangle(square := _block(matrix, this.diagonal, this.local), square, lower=True)

    # The rank's triangle is a staircase. Each stair is one product, with the columns that reach up to it.
    gathered, stair = allocate([routine.panels.widest, sizes_of(matrix)[1]], this.lapack.element), Counter()

    def beside(rows: Slice) -> ir.Value:
        return _block(adjoint, top, Slice(minus(rows.start, this.diagonal.start), rows.size))

    def update_stair(row_end: Index, column_end: Index) -> None:
        rows, columns = Slice.between(stair.get(), row_end), Slice.between(this.local.end, column_end)
        this.subtract_product(
            _block(matrix, rows, columns), beside(rows), _block(gathered, top, columns), "C"
        )
        stair.set(row_end)

    stair.set(this.diagonal.end)
    with this.later_panels() as later:
        update_stair(later.diagonal.start, later.local.start)
        copy_into(beside(later.diagonal), _block(gathered, top, later.local))
    update_stair(routine.panels.size, sizes_of(matrix)[1])


@build_routine.register
def _factorise_upper(routine: FactoriseUpper, frame: RoutineFrame) -> None:
    (matrix,), this = frame.inputs, _Round(routine, frame, *frame.outputs)
    rows = Slice(0, this.diagonal.end)
    with if_then(this.is_own):
        copy_into(_block(matrix, rows, this.local), panel := this.packed(rows.size, this.width))
        this.lapack.call("potrf", "L", this.width, by_rows(_block(panel, this.diagonal)), this.lapack.info)
        this.send_info()


@build_routine.register
def _update_upper(routine: UpdateUpper, frame: RoutineFrame) -> None:
    (matrix, info), this = frame.outputs, _Round(routine, frame, *frame.inputs)
    this.keep_first_failure(info)
    panel, after = this.packed(this.diagonal.end, this.width), this.after(matrix)
    factor, u = _block(panel, this.diagonal), _block(matrix, this.diagonal, after)
    with if_then(this.is_own):
        copy_triangle(factor, _block(matrix, this.diagonal, this.local), lower=False)
    this.subtract_product(u, _block(panel, this.above), _block(matrix, this.above, after), "C")
    this.substitute(factor, u, _UPPER_FACTOR, conjugate=True)
    # Kept up to date, the diagonal blocks are factorised at once when their turn comes.
    with this.later_panels() as later:
        own = _block(matrix, this.diagonal, later.local)
        this.subtract_product(_block(matrix, later.diagonal, later.local), own, own, "C")


@contextmanager
def _solving(
    routine: PanelRoutine, frame: RoutineFrame, buffer: ir.Value
) -> Iterator[tuple[_Round, ir.Value]]:
    """Yields the buffer's rows for this panel too. A rank without right-hand sides has no matrix either."""
    this = _Round(routine, frame, buffer)
    with if_then(is_nonzero(sizes_of(buffer)[1])):
        yield this, _block(buffer, Slice(0, this.width))


def _off_diagonal(routine: Substitution, this: _Round, matrix: ir.Value) -> Slice:
    """The rank's columns in which the triangle has the panel's rows."""
    return Slice(0, this.local.start) if routine.form.lower else this.after(matrix)


@build_routine.register
def _sum_knowns(routine: SumKnowns, frame: RoutineFrame) -> None:
    (matrix, x), (buffer,) = frame.inputs, frame.outputs
    _clear(buffer)
    with _solving(routine, frame, buffer) as (this, rows):
        with if_then(this.is_own):
            copy_into(_block(x, this.local), rows)
        known = _off_diagonal(routine, this, matrix)
        this.subtract_product(rows, _block(matrix, this.diagonal, known), _block(x, known))


@build_routine.register
def _solve_sum(routine: SolveSum, frame: RoutineFrame) -> None:
    (matrix, buffer), (x,) = frame.inputs, frame.outputs
    with _solving(routine, frame, buffer) as (this, rows), if_then(this.is_own):
        copy_into(rows, own := _block(x, this.local))
        this.substitute(_block(matrix, this.diagonal, this.local), own, routine.form)


@build_routine.register
def _solve_rows(routine: SolveRows, frame: RoutineFrame) -> None:
    (matrix, x), (buffer,) = frame.inputs, frame.outputs
    with _solving(routine, frame, buffer) as (this, rows), if_then(this.is_own):
        copy_into(_block(x, this.local), rows)
        this.substitute(_block(matrix, this.diagonal, this.local), rows, routine.form)


@build_routine.register
def _eliminate_rows(routine: EliminateRows, frame: RoutineFrame) -> None:
    (matrix, buffer), (x,) = frame.inputs, frame.outputs
    with _solving(routine, frame, buffer) as (this, rows):
        with if_then(this.is_own):
            copy_into(rows, _block(x, this.local))
        unknown = _off_diagonal(routine, this, matrix)
        this.subtract_product(_block(x, unknown), _block(matrix, this.diagonal, unknown), rows, "T")


@build_routine.register
def _locate_rows(routine: LocateRows, frame: RoutineFrame) -> None:
    (pivots,), (rows,) = frame.inputs, frame.outputs
    with for_loop(0, routine.panels.size) as at:
        store_index(-1, rows, at)
    with (
        LocalPanels(routine.panels, frame.starts["position"]).own() as panel,
        for_loop(0, panel.local.size) as at,
    ):
        store_index(plus(panel.local.start, at), rows, plus(panel.diagonal.start, at))
    swap_rows(_column(rows), pivots, routine.backwards)


@build_routine.register
def _pick_rows(routine: PickRows, frame: RoutineFrame) -> None:
    (located, source, _), (buffer,) = frame.inputs, frame.outputs
    _clear(buffer)
    with _solving(routine, frame, buffer) as (this, rows), for_loop(0, this.width) as at:
        row = load_index(located, plus(this.diagonal.start, at))
        with if_then(is_less(-1, row)):
            copy_into(_block(source, Slice(row, 1)), _block(rows, Slice(at, 1)))


@build_routine.register
def _store_rows(routine: StoreRows, frame: RoutineFrame) -> None:
    (*_, buffer), (x,) = frame.inputs, frame.outputs
    with _solving(routine, frame, buffer) as (this, rows), if_then(this.is_own):
        copy_into(rows, _block(x, this.local))
