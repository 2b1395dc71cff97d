"""Gaussian noise for privacy. Its tails reach further than those of the draws for initial weights."""

import numpy as np

from poul.engine.draws import Reals, logarithm
from poul.protocol.hashing import stream

PAIRS = 2**13  # of one block of the keyed stream


def gaussian(key: bytes, purpose: str, step: int, count: int) -> Reals:
    """Standard normal numbers by Marsaglia's polar method, from two 64-bit integers for each pair."""
    values, filled, block = np.empty(count + 2 * PAIRS), 0, 0
    while filled < count:
        pairs = min(PAIRS, count - filled)
        words = stream(key, purpose, step, str(block), 16 * pairs).view("<i8")
        x, y = (words.astype(np.float64) * 2.0**-63).reshape(2, pairs)
        square = x * x + y * y
        (inside,) = np.nonzero((square > 0) & (square < 1))
        square = square[inside]
        stretch = np.sqrt(-2.0 * logarithm(square) / square)
        for coordinate in (x, y):
            np.multiply(coordinate[inside], stretch, out=values[filled : filled + len(inside)])
            filled += len(inside)
        block += 1
    return values[:count]
