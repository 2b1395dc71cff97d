"""Small functions that several kernels share."""

import math
from typing import TypeVar

import numpy as np

from poul.fast.storing import inline

Real = TypeVar("Real", float, np.float32)

EXPONENT_BITS = 0x7FF << 52


@inline
def part_range(length: int, part: int, parts: int) -> tuple[int, int]:
    return length * part // parts, length * (part + 1) // parts


@inline
def hessian_of(term: int) -> int:
    return term & 0xFFFFFFFF


@inline
def larger(a: Real, b: Real) -> Real:
    """Unlike `max`, this becomes one vector instruction."""
    return a if a > b else b


@inline
def smaller(a: Real, b: Real) -> Real:
    return a if a < b else b


@inline
def binade(x: float) -> float:
    """`ldexp(0.5, frexp(x)[1])` for x >= 0, which numba would leave to functions of its own."""
    if not 0 < x < math.inf:
        return 0.5
    lift = 2.0**64 if x < 1 else 1.0  # a subnormal number has no exponent
    return float(np.int64(np.float64(x * lift).view(np.int64) & EXPONENT_BITS).view(np.float64) / lift)
