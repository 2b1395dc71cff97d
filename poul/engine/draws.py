"""Numbers from the keyed stream, with the same bits on every machine. Any learner can use them."""

import math
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from poul.protocol.hashing import stream

Reals = NDArray[np.float64]
Real = TypeVar("Real", float, Reals)

LN2 = 0.6931471805599453
BLOCK = 2**15  # bounds the temporaries of a large draw


def _open_interval(words: NDArray[Any]) -> Reals:
    return (words.astype(np.float64) + 0.5) * 2.0**-32


def uniform(key: bytes, purpose: str, step: int, name: str, count: int) -> Reals:
    """Strictly between 0 and 1."""
    return _open_interval(stream(key, purpose, step, name, 4 * count).view("<u4"))


def normal(key: bytes, purpose: str, step: int, name: str, count: int) -> Reals:
    """Standard normal numbers by the Box-Muller transform, which 32 bits cut off at 6.76."""
    words = stream(key, purpose, step, name, 8 * count).view("<u4").reshape(count, 2)
    values = np.empty(count)
    for start in range(0, count, BLOCK):
        radius, angle = (_open_interval(column) for column in words[start : start + BLOCK].T)
        values[start : start + BLOCK] = np.sqrt(-2.0 * logarithm(radius)) * cos_pi(angle)
    return values


def logarithm(x: Reals) -> Reals:
    """By the series of 2 atanh((m - 1) / (m + 1)) for the mantissa m, from 1/2 to 1."""
    mantissa, exponent = np.frexp(x)
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    square = ratio * ratio
    series = np.full_like(x, 1.0 / 21.0)
    for n in range(19, 0, -2):
        series = series * square + 1.0 / n
    result: Reals = 2.0 * ratio * series + exponent * LN2
    return result


def cos_pi(x: Real) -> Real:
    """cos(pi * x) for x from 0 to 1, as the Taylor series of sin(pi * (1/2 - x))."""
    angle = (0.5 - x) * math.pi
    square = angle * angle
    series = 1.0 - square / (20.0 * 21.0)
    for n in range(18, 0, -2):
        series = 1.0 - square / (n * (n + 1.0)) * series
    return angle * series
