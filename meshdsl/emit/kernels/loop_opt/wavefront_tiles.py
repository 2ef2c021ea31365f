"""The code of a wavefront's tile: the nest's statements for some rows and fronts, in their original order.

Cells that go through whole rows or columns run in smaller blocks, which stay in the cache. The terms of a sum
of products that lie before such a block are added first, as one matrix product.
"""

from dataclasses import replace
from typing import NamedTuple

from meshdsl.emit.kernels.loop_opt.contractions import ContractionNest, cover_with_boxes
from meshdsl.emit.kernels.loop_opt.driver import optimize_loops
from meshdsl.graph.statements import Body, For, If, Statement, band, clamped, replaced, rewrite
from meshdsl.graph.wavefronts import (
    CACHE_BLOCK_COLUMNS,
    CACHE_BLOCK_ROWS,
    InnerProduct,
    RowSegment,
    Wavefront,
    row_segments,
)
from meshdsl.scalar.expressions import Scalar, Symbol, Variable, binary, compare, constant


class TileBounds(NamedTuple):
    first_row: Scalar
    end_row: Scalar
    first_front: Scalar
    end_front: Scalar


def optimised_tile(body: Body, wavefront: Wavefront, tile: TileBounds) -> Body:
    if not wavefront.is_cache_blocked:
        return optimize_loops(_restricted(body, wavefront, tile))
    # To the optimiser a block's bounds are symbols, which spares it the divisions.
    symbols = TileBounds(*(Symbol("index", name) for name in TileBounds._fields))
    row = band(body)[0]
    block = *_products(row, wavefront, symbols), *optimize_loops(_restricted((row,), wavefront, symbols))
    down, across = Variable("index", "row_block"), Variable("index", "column_block")
    bounds = (*_block(down, *tile[:2], CACHE_BLOCK_ROWS), *_block(across, *tile[2:], CACHE_BLOCK_COLUMNS))
    block = rewrite(block, dict(zip(symbols, bounds, strict=True)))
    columns = For(across, constant(0), _count(*tile[2:], CACHE_BLOCK_COLUMNS), block, row.location)
    rows = For(down, constant(0), _count(*tile[:2], CACHE_BLOCK_ROWS), (columns,), row.location)
    return replaced(body, {row: (rows,)})


def _count(first: Scalar, end: Scalar, size: int) -> Scalar:
    return (end - first + (size - 1)) // size


def _block(number: Scalar, first: Scalar, end: Scalar, size: int) -> tuple[Scalar, Scalar]:
    start = first + number * size
    return start, binary("arith.minsi", start + size, end)


def _restricted(body: Body, wavefront: Wavefront, tile: TileBounds) -> Body:
    """Without the terms that `_products` adds."""
    outermost, row = band(body)[0], band(body)[wavefront.row]
    shift = row.variable * wavefront.skew if wavefront.skew else constant(0)
    first, end = tile.first_front - shift, tile.end_front - shift
    if wavefront.row:
        (nest,) = replaced((outermost,), {row: (clamped(row, *tile[:2]),)})
        assert isinstance(nest, For)
        return replaced(body, {outermost: (clamped(nest, first, end),)})

    def restricted(segment: RowSegment, product: InnerProduct | None) -> Statement:
        if not (loop := segment.loop):
            is_inside = binary(
                "arith.andi", compare("sge", segment.column, first), compare("slt", segment.column, end)
            )
            return If(is_inside, segment.statements, (), row.location)
        if product:
            terms, *after = loop.body[product.position :]
            assert isinstance(terms, For)
            lower = binary("arith.maxsi", terms.lower, _end_of_terms(product, tile))
            loop = replace(loop, body=(replace(terms, lower=lower), *after))
        return clamped(loop, first, end)

    repeated, segments = row_segments(row)
    cells = map(restricted, segments, (each.product for each in wavefront.segments))
    return replaced(body, {row: (clamped(replace(row, body=(*repeated, *cells)), *tile[:2]),)})


def _end_of_terms(product: InnerProduct, tile: TileBounds) -> Scalar:
    if product.before_row and product.before_column:
        return binary("arith.minsi", tile.first_row, tile.first_front)
    return tile.first_row if product.before_row else tile.first_front


def _products(row: For, wavefront: Wavefront, tile: TileBounds) -> Body:
    """What sets the totals, and the terms that need nothing from the tile."""
    statements: list[Statement] = []
    for segment, cells in zip(row_segments(row)[1], wavefront.segments, strict=True):
        if not (segment.loop and cells.product):
            continue
        *before, terms = segment.loop.body[: cells.product.position + 1]
        assert isinstance(terms, For)
        early = replace(terms, upper=_end_of_terms(cells.product, tile))
        statements += [_over_tile(row, segment.loop, tuple(before), tile)] if before else []
        nest = _over_tile(row, segment.loop, (early,), tile)
        contraction = ContractionNest.of(nest, is_disjoint=True)
        statements += (contraction and cover_with_boxes(contraction)) or [nest]
    return tuple(statements)


def _over_tile(row: For, column: For, cell: Body, tile: TileBounds) -> For:
    inner = clamped(replace(column, body=cell), *tile[2:])
    return clamped(replace(row, body=(inner,)), *tile[:2])
