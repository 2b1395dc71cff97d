"""The values of the operators that take no operand. They are the same in both arithmetics."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from poul.protocol.hashing import Bytes, stream

# Gives so many bytes for the random operator with that address.
Source = Callable[[str, int], Bytes]


def step_source(key: bytes, step: int, part: int, graph: str) -> Source:
    return lambda node, length: stream(key, "operator", step, f"{graph}/{part}/{node}", length)


def dropout_mask(source: Source, node: str, count: int, probability: float) -> NDArray[np.float32]:
    """0 for a dropped element, and 1 / (1 - probability) for a kept one."""
    kept = source(node, 2 * count).view("<u2") >= min(int(probability * 65536 + 0.5), 65535)
    mask = kept.astype(np.float32)
    mask *= np.float32(1.0 / (1.0 - probability))
    return mask


def integers(source: Source, node: str, count: int, choices: int) -> NDArray[np.int64]:
    return source(node, 4 * count).view("<u4").astype(np.int64) * choices >> 32
