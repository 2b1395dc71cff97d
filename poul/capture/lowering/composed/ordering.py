"""Sorting and its relatives, by comparisons. Of equal elements the earlier comes first."""

import math
from typing import Any

from poul.capture.builder import COMPOSED, Builder, Value, composes
from poul.capture.lowering.arithmetic import first_largest, largest, negation, total
from poul.capture.lowering.shapes import gather, positions, squeeze, unsqueeze

MOST_PICKED = 32  # beyond this, sorting the whole axis takes fewer operators


def _keys(x: Value, dim: int, descending: bool) -> Value:
    """Along the last axis, and largest for what comes first. As in torch, NaN counts as large."""
    keys = x.swap(dim, -1)
    keys = (
        keys.equals(keys).choose(keys.apply("detach"), math.inf) if x.dtype == "float32" else keys.to("int64")
    )
    return keys if descending else keys * -1


@composes("argsort")
def order(b: Builder, x: Value, dim: int = -1, descending: bool = False, stable: Any = None) -> Value:
    """An element's place is the number of those before it, so the cost is the square of the length."""
    keys, steps = _keys(x, dim, descending), b.arange(x.shape[dim])
    own, other, column = unsqueeze(b, keys, -1), unsqueeze(b, keys, -2), steps.reshape(-1, 1)
    places = total(b, (steps < column).choose(other >= own, other > own), -1)
    return total(b, unsqueeze(b, places, -2).equals(column).choose(steps, 0), -1).swap(dim, -1)


def _with_values(b: Builder, x: Value, dim: int, index: Value) -> list[Value]:
    return [gather(b, x, dim, index), index]


@composes("sort")
def sort(b: Builder, x: Value, dim: int = -1, descending: bool = False, stable: Any = None) -> list[Value]:
    return _with_values(b, x, dim, order(b, x, dim, descending))


@composes("topk")
def top(b: Builder, x: Value, k: int, dim: int = -1, descending: bool = True, *_: Any) -> list[Value]:
    if k > MOST_PICKED:
        return _with_values(b, x, dim, order(b, x, dim, descending).cut(dim, 0, k))
    keys, picked = _keys(x, dim, descending), []
    lowest, left = -math.inf if keys.dtype == "float32" else -(2**62), b.full(keys.shape, True, "bool")
    for _turn in range(k):
        best = left.choose(keys.equals(largest(b, left.choose(keys, lowest), -1, True)), False)
        picked.append(first_largest(b, best.to("int64"), -1, True))
        left = left.choose(negation(positions(keys, -1).equals(picked[-1])), False)
    return _with_values(b, x, dim, b.concat(picked, -1).swap(dim, -1))


@composes("kthvalue")
def kth_smallest(b: Builder, x: Value, k: int, dim: int = -1, keepdim: bool = False) -> list[Value]:
    found = _with_values(b, x, dim, order(b, x, dim).cut(dim, k - 1, k))
    return found if keepdim else [squeeze(b, part, dim) for part in found]


@composes("bucketize")
def bucket(b: Builder, x: Value, edges: Value, right: bool = False, **_: Any) -> Value:
    column = unsqueeze(b, x, -1)
    return total(b, negation(column < edges if right else column <= edges), -1)


COMPOSED["median"] = lambda b, x, dim, keepdim=False: kth_smallest(
    b, x, (x.shape[dim] + 1) // 2, dim, keepdim
)
