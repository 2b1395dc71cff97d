"""Layouts, copies and arithmetic with broadcasting."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from poul.fast.network.kernels import elementwise
from poul.fast.network.kernels.calling import Kernel
from poul.fast.network.memory import Array
from poul.fast.network.script import Script
from poul.protocol.layout import ValueType

Axes = Sequence[int]
Backward = Callable[[Array], Sequence[Array | None]]
Traced = tuple[Array, Backward]

LONG_ROW = 4096  # a longer one is cut up, so that threads can share it


class Call(NamedTuple):
    """A node's settings. For each operand: whether it needs a gradient, and whether no step changes it."""

    script: Script
    ints: tuple[int, ...]
    reals: tuple[float, ...]
    result: ValueType
    wanted: tuple[bool, ...]
    fixed: tuple[bool, ...]
    weight_slot: Array | None = None  # may take the second operand's gradient, which saves copying it there


def number(*values: float) -> Array:
    return np.array(values, np.float32).squeeze()


def steps(x: Array) -> list[int]:
    """The strides in elements."""
    return [stride // x.itemsize for stride in x.strides]


def offsets(sizes: Sequence[int], strides: Sequence[int]) -> Array:
    """Of every element of an array with those axes, in row-major order."""
    result = np.zeros(1, np.int64)
    for size, stride in zip(sizes, strides, strict=True):
        result = (result[:, None] + stride * np.arange(size)).ravel()
    return result


def memory_order(x: Array) -> list[int]:
    """The axes from the outermost to the innermost. A broadcast array has no order of its own."""
    if any(stride == 0 and size > 1 for size, stride in zip(x.shape, x.strides, strict=True)):
        return list(range(x.ndim))
    return sorted(range(x.ndim), key=lambda axis: -x.strides[axis])


def empty_in(script: Script, shape: Sequence[int], order: Axes, dtype: type | str = np.float32) -> Array:
    return script.empty([shape[axis] for axis in order], dtype).transpose(np.argsort(order))


def zeros_like(script: Script, x: Array) -> Array:
    return copy(script, number(0), empty_in(script, x.shape, memory_order(x)))


def dense(script: Script, x: Array, order: Axes | None = None) -> Array:
    """`x` without gaps and with its axes in that order, by default row-major. It may be a copy."""
    order = range(x.ndim) if order is None else order
    if x.transpose(order).flags.c_contiguous:
        return x
    return copy(script, x, empty_in(script, x.shape, order, x.dtype.name))


def dense_or_none(script: Script, x: Array | None) -> Array | None:
    return None if x is None else dense(script, x)


def reshaped(script: Script, x: Array, shape: Sequence[int]) -> Array:
    result = x.reshape(shape)  # if it is a copy, it is of values that are not there yet
    return result if np.may_share_memory(result, x) else dense(script, x).reshape(shape)


def copy(script: Script, x: Array, y: Array) -> Array:
    if x.dtype != np.float32:
        script.python(np.copyto, y, x)
        return y
    return combine(script, elementwise.COPY, x, number(0), y)


def combine(script: Script, operation: int, a: Array, b: Array, y: Array | None = None) -> Array:
    """`y` may be one of the operands."""
    if y is None:
        shape = np.broadcast_shapes(a.shape, b.shape)
        y = empty_in(script, shape, memory_order(np.broadcast_to(a if a.size >= b.size else b, shape)))
    walk(script, elementwise.combine, a, b, y, y, operation)
    return y


def walk(script: Script, kernel: Kernel, a: Array, b: Array, y: Array, *rest: Array | int | None) -> None:
    """Call an elementwise kernel in the order of `y`'s memory."""
    *outer, (rows, row), (length, step) = _loops(np.broadcast_to(a, y.shape), np.broadcast_to(b, y.shape), y)
    sizes = [size for size, _ in outer]
    starts = np.stack([offsets(sizes, [strides[i] for _, strides in outer]) for i in range(3)], axis=1)
    operands = a, row[0], step[0], b, row[1], step[1], row[2]
    script.call(kernel, len(starts) * rows, y.size, starts, rows, length, *operands, *rest)


def _loops(a: Array, b: Array, y: Array) -> list[tuple[int, list[int]]]:
    """At least two loops, each a count and a stride in the three arrays. The last moves through `y` by 1."""
    loops: list[tuple[int, list[int]]] = []
    for axis in memory_order(y):
        size, strides = y.shape[axis], [steps(x)[axis] for x in (a, b, y)]
        if loops and loops[-1][1] == [size * stride for stride in strides]:
            loops[-1] = loops[-1][0] * size, strides
        elif size > 1:
            loops.append((size, strides))
    if not loops or loops[-1][1][2] != 1:
        loops.append((1, [0, 0, 1]))
    size, strides = loops[-1]
    if size > LONG_ROW and (length := math.gcd(size, LONG_ROW)) >= LONG_ROW // 64:
        loops[-1:] = (size // length, [length * stride for stride in strides]), (length, strides)
    return loops if len(loops) > 1 else [(1, [0, 0, 0]), *loops]
