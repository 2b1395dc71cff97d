"""Linear layers and matrix products."""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np

from poul.fast.network.kernels import products
from poul.fast.network.kernels.lanes import WIDTH
from poul.fast.network.memory import Array, address
from poul.fast.network.operators import exact
from poul.fast.network.operators.arrays import (
    Call,
    Traced,
    dense,
    dense_or_none,
    memory_order,
    offsets,
    reshaped,
    steps,
)
from poul.fast.network.script import PIECES_PER_THREAD, Once, Script

T = TypeVar("T")

TERMS_PER_ELEMENT = 4  # so many terms of a product take as long as writing an element
NARROW = 4 * WIDTH  # the panels of so few columns are read from their rows as quickly as from a copy


class Panels(NamedTuple):
    """The right operand of a product, rounded, as (matrices, panels of eight columns, terms, 8)."""

    values: Array
    columns: int


def as_panels(script: Script, x: Array, unit: Array, bits: int, stacked: int = 0) -> Panels:
    """The first `stacked` axes of `x` count the matrices, the last the columns, the others the terms."""
    stack, terms, columns = x.shape[:stacked], x.shape[stacked:-1], x.shape[-1]
    if not stacked and columns <= NARROW and not columns % WIDTH and steps(x)[-1] == 1:
        exact.to_grid(script, x, unit, bits, rows := script.empty(x.shape))
        return Panels(rows.reshape(1, -1, columns // WIDTH, WIDTH).swapaxes(1, 2), columns)
    panels = script.empty((*stack, -(-columns // WIDTH), *terms, WIDTH))
    target, whole = np.moveaxis(panels, stacked, -2), columns // WIDTH
    pair = x, np.broadcast_to(unit, x.shape)
    if whole:
        x, unit = (reshaped(script, v[..., : whole * WIDTH], (*stack, *terms, whole, WIDTH)) for v in pair)
        exact.to_grid(script, x, unit, bits, target[..., :whole, :])
    if columns % WIDTH:  # the last panel's other columns hold anything, and their results are dropped
        x, unit = (v[..., whole * WIDTH :] for v in pair)
        exact.to_grid(script, x, unit, bits, target[..., whole, : columns % WIDTH])
    return Panels(panels.reshape(math.prod(stack), -1, math.prod(terms), WIDTH), columns)


def as_left(script: Script, x: Array, unit: Array, bits: int) -> Array:
    """A product's left operand, rounded. Rows a power of two apart would collide in the cache."""
    order = memory_order(x)
    *outer, length = (x.shape[axis] for axis in order)
    padded = script.empty((*outer, length if length % 64 else length + WIDTH), np.float64)
    y = padded[..., :length].transpose(np.argsort(order))
    exact.to_grid(script, x, unit, bits, y)
    return y


def multiply(
    script: Script,
    a: Array,
    term_axes: int,
    b: Panels,
    y: Array,
    bias: Array | None = None,
    terms: Array | None = None,
) -> Array:
    """The last axes of `a` count the terms, and the others are those of `y`. `terms` selects among `b`'s."""
    split, (matrices, panels, depth, _) = a.ndim - term_axes, b.values.shape
    a_rows, y_rows = (offsets(x.shape[:split], steps(x)[:split]) for x in (a, y))
    a_terms = offsets(a.shape[split:], steps(a)[split:])
    terms = np.arange(depth) if terms is None else terms
    assert y.shape == (*a.shape[:split], b.columns) and (b.columns == 1 or steps(y)[-1] == 1)
    assert len(terms) == len(a_terms) and 0 <= terms.min() <= terms.max() < depth
    rows = len(a_rows) // matrices
    height, width, items = _blocks(matrices, rows, panels, script.threads)
    sizes, is_packed = (rows, b.columns, len(terms), height, width), b.values.flags.c_contiguous
    right = (b.values, terms * WIDTH, depth * WIDTH) if is_packed else (b.values, terms * b.columns, WIDTH)
    targets = (y, None) if y.dtype == np.float32 else (None, y)
    work = y.size * (1 + len(terms) // TERMS_PER_ELEMENT)
    script.call(products.multiply, items, work, *sizes, a, a_rows, a_terms, *right, bias, *targets, y_rows)
    return y


def _blocks(matrices: int, rows: int, panels: int, threads: int) -> tuple[int, int, int]:
    """The largest blocks of which every thread gets several: their rows, their panels, and their number."""
    height, width = products.MOST_ROWS, products.MOST_PANELS
    while width >= 2 * max(panels, NARROW // WIDTH):  # a taller block reads both operands less often
        height, width = 2 * height, width // 2
    while True:
        items = matrices * -(-rows // height) * -(-panels // width)
        if threads == 1 or items >= PIECES_PER_THREAD * threads or (height, width) == (products.TILE, 1):
            return height, width, items
        height, width = (height, width // 2) if width * products.TILE > height else (height // 2, width)


def weight_panels(call: Call, weight: Array, unit: Array, bits: int) -> Panels:
    """The weight is the second operand. If it is frozen, it is rounded only now."""
    return _from_weight(call, weight, bits, lambda script: as_panels(script, weight, unit, bits))


def weight_unit(call: Call, weight: Array) -> Array:
    return _from_weight(call, weight, None, lambda script: exact.unit(script, weight))


def _from_weight(call: Call, weight: Array, bits: int | None, plan: Callable[[Script], T]) -> T:
    if not call.fixed[1]:
        return plan(call.script)
    derived, key = call.script.memory.derived, (address(weight), weight.shape, weight.strides, bits)
    if key not in derived:
        script = Once()
        planned = plan(script)
        script.run()
        derived[key] = planned, weight  # while the weight is held, nothing else has its address
    result: T = derived[key][0]
    return result


def shared_grid(
    script: Script, own: Array, partner: Array, partner_bits: int, terms: int
) -> tuple[Array, int]:
    y = script.empty(own.shape)
    script.call(products.shared_units, 1, 0, dense(script, own), dense(script, partner), own.size, y)
    return y, min(exact.PRODUCT_BITS, exact.spare_bits(terms) - partner_bits)


def linear(call: Call, x: Array, weight: Array, bias: Array | None) -> Traced:
    script, (outputs, inputs), shape = call.script, weight.shape, x.shape
    bits, last = exact.product_bits(max(inputs, outputs)), (x.ndim - 1,)
    row_units, unit = exact.units(script, x, last), weight_unit(call, weight)
    y = script.empty(call.result.shape)
    matrix = weight_panels(call, weight.T, unit, bits)
    multiply(script, as_left(script, x, row_units, bits), 1, matrix, y, dense_or_none(script, bias))
    kept = x if call.wanted[1] else None

    def backward(g: Array) -> list[Array | None]:
        own, gradients = exact.units(script, g, last), list[Array | None]([None] * 3)
        if call.wanted[0]:
            matrix = weight_panels(call, weight, unit, bits)
            gradients[0] = multiply(script, as_left(script, g, own, bits), 1, matrix, script.empty(shape))
        if kept is not None:
            terms = as_left(script, g, *shared_grid(script, own, row_units, bits, g.size // outputs))
            rows = as_panels(script, kept, row_units, bits)
            to_weight = script.empty(weight.shape) if call.weight_slot is None else call.weight_slot
            gradients[1] = multiply(script, np.moveaxis(terms, -1, 0), g.ndim - 1, rows, to_weight)
        if call.wanted[2]:
            gradients[2] = exact.total_to(script, g, (outputs,))
        return gradients

    return y, backward


def product(script: Script, a: Array, b: Array) -> Array:
    bits = exact.product_bits(a.shape[-1])
    a, b = dense(script, a, memory_order(a)), dense(script, b, memory_order(b))
    left = as_left(script, a, exact.units(script, a, (a.ndim - 1,)), bits)
    right = as_panels(script, b, exact.units(script, b, (b.ndim - 2,)), bits, b.ndim - 2)
    return multiply(script, left, 1, right, script.empty((*a.shape[:-1], b.shape[-1])))


def matmul(call: Call, a: Array, b: Array) -> Traced:
    return product(call.script, a, b), lambda g: (
        product(call.script, g, b.mT) if call.wanted[0] else None,
        product(call.script, a.mT, g) if call.wanted[1] else None,
    )
