"""The exact matrix product. It reads through tables of offsets, so a convolution copies no patches."""

# mypy: allow-untyped-calls

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from poul.fast.compiling import has_wide_registers, inlined
from poul.fast.network.kernels.calling import Kernel
from poul.fast.network.kernels.lanes import (
    WIDTH,
    Doubles,
    Integers,
    Singles,
    at,
    fused_product,
    given,
    instruction,
    load,
    narrow,
    splat,
    store,
    to_integer,
)

# The rows and the panels whose sums stay in registers.
TILE, TILE_PANELS = (8, 2) if has_wide_registers() else (6, 1)
ROW_PANELS = 4  # the same for a matrix of one row
# A block of the result, and the terms that are added to it at a time. They are sized for the caches.
# A block of fewer panels may have so many more rows.
MOST_ROWS, MOST_PANELS, DEPTH = 8 * TILE, 16, 256


@instruction
def _scratch(_: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        sums = cgutils.alloca_once(
            builder, context.get_value_type(types.float64), MOST_ROWS * MOST_PANELS * WIDTH
        )
        sums.align = 64
        return sums

    return types.CPointer(types.float64)(), generate


def _tile_adder(tile_rows: int, panels: int) -> Any:
    """Adds the terms from `start` to `stop` to a tile's sums. A tile that lacks rows repeats its last."""
    doubles, singles = (ir.VectorType(kind, WIDTH) for kind in (ir.DoubleType(), ir.FloatType()))

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        sums, a, rows, height, a_terms, b, panel_size, b_terms, start, stop = values
        number = start.type

        def element(pointer: Any, index: Any) -> Any:
            return builder.load(builder.gep(pointer, [index]))

        def vector(pointer: Any, index: Any, kind: Any) -> Any:
            return builder.bitcast(builder.gep(pointer, [index]), kind.as_pointer())

        last = builder.sub(height, number(1))
        own = (
            builder.select(builder.icmp_signed("<", last, i), last, i) for i in map(number, range(tile_rows))
        )
        lefts = [builder.gep(a, [element(rows, i)]) for i in own]
        rights = [builder.gep(b, [builder.mul(panel_size, number(panel))]) for panel in range(panels)]
        places = [vector(sums, number(i * WIDTH), doubles) for i in range(panels * tile_rows)]
        totals = [cgutils.alloca_once_value(builder, doubles(None)) for _ in places]
        with builder.if_then(builder.icmp_signed(">", start, number(0))):
            for place, total in zip(places, totals, strict=True):
                builder.store(builder.load(place), total)
        with cgutils.for_range(builder, stop, start) as loop:
            _stay_rolled(builder)
            a_term, b_term = element(a_terms, loop.index), element(b_terms, loop.index)
            across = [
                builder.fpext(builder.load(vector(r, b_term, singles), align=4), doubles) for r in rights
            ]
            for row, left in enumerate(lefts):
                down = splat(builder, element(left, a_term))
                for right, total in zip(across, totals[row::tile_rows], strict=True):
                    builder.store(fused_product(builder, down, right, builder.load(total)), total)
        for place, total in zip(places, totals, strict=True):
            builder.store(builder.load(total), place)

    def add_tile(
        _: Any, sums: Any, a: Any, rows: Any, height: Any, a_terms: Any,
        b: Any, panel_size: Any, b_terms: Any, start: Any, stop: Any,
    ) -> Any:  # fmt: skip
        whole = types.int64
        return types.void(sums, a, rows, whole, a_terms, b, whole, b_terms, whole, whole), generate

    return instruction(add_tile)


def _stay_rolled(builder: Any) -> None:
    """No instruction, but it keeps LLVM from unrolling a loop, which would spill the sums."""
    nothing = ir.InlineAsm(ir.FunctionType(ir.VoidType(), []), "", "", side_effect=True)
    builder.call(nothing, [], attrs=["convergent"])


_add_wide_tile, _add_narrow_tile = _tile_adder(TILE, TILE_PANELS), _tile_adder(TILE, 1)
_add_row = _tile_adder(1, ROW_PANELS)


@inlined
def _put_tile(
    sums: Doubles, rows: Integers, height: int, column: int, count: int,
    bias: Singles, y: Singles, totals: Integers,
) -> None:  # fmt: skip
    """One panel of it."""
    for i in range(height):
        place, value = rows[i] + column, load(sums, i * WIDTH, WIDTH)
        if given(totals):
            store(totals, place, count, load(totals, place, count) + to_integer(value))
        elif given(bias):
            store(y, place, count, narrow(value) + load(bias, column, count))
        else:
            store(y, place, count, narrow(value))


@Kernel
def multiply(
    first: int, last: int, rows: int, columns: int, terms: int, block_rows: int, block_panels: int,
    a: Doubles, a_rows: Integers, a_terms: Integers, b: Singles, b_terms: Integers, panel_size: int,
    bias: Singles, y: Singles, totals: Integers, y_rows: Integers,
) -> None:  # fmt: skip
    """y[y_rows[i] + j] = Σ a[a_rows[i] + a_terms[k]] · b[b_terms[k], j] + bias[j], for a stack of matrices.

    `b` comes in panels of eight columns. An item is a block of one matrix of the result. A product of whole
    numbers may be added to `totals` in place of that.
    """
    sums, panels = _scratch(), (columns + WIDTH - 1) // WIDTH
    for item in range(first, last):
        rest, down = divmod(item, (rows + block_rows - 1) // block_rows)
        matrix, across = divmod(rest, (panels + block_panels - 1) // block_panels)
        top, height = matrix * rows + down * block_rows, min(block_rows, rows - down * block_rows)
        left, width = across * block_panels, min(block_panels, panels - across * block_panels)
        for start in range(0, terms, DEPTH):
            panel, stop = 0, min(terms, start + DEPTH)
            while panel < width:
                count = TILE_PANELS if panel + TILE_PANELS <= width else 1
                lone = rows == 1 and panel + ROW_PANELS <= width
                count, spacing = (ROW_PANELS, WIDTH) if lone else (count, TILE * WIDTH)
                right = at(b, (matrix * panels + left + panel) * panel_size)
                for i in range(0, height, TILE):
                    tile = at(sums, (i * width + panel * TILE) * WIDTH if terms > DEPTH else 0)
                    own, some = at(a_rows, top + i), min(TILE, height - i)
                    if lone:
                        _add_row(tile, a, own, some, a_terms, right, panel_size, b_terms, start, stop)
                    elif count > 1:
                        _add_wide_tile(tile, a, own, some, a_terms, right, panel_size, b_terms, start, stop)
                    else:
                        _add_narrow_tile(tile, a, own, some, a_terms, right, panel_size, b_terms, start, stop)
                    for n in range(count if stop == terms else 0):
                        j, done = (left + panel + n) * WIDTH, at(tile, n * spacing)
                        _put_tile(done, at(y_rows, top + i), some, j, columns - j, bias, y, totals)
                panel += count


@Kernel
def shared_units(first: int, last: int, own: Singles, partner: Singles, rows: int, y: Singles) -> None:
    """The units of a gradient whose rows all share one grid with their partners. There is one item."""
    largest = own[0] * partner[0]
    for row in range(rows):
        largest = max(largest, own[row] * partner[row])
    for row in range(rows):
        y[row] = largest / partner[row]
