"""Numbers from the keyed stream: initial weights, dropout and augmentation. The same in both arithmetics."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from poul.engine.network.program.program import Tensor
from poul.engine.network.rates import cos_pi
from poul.protocol.errors import Invalid, Missing
from poul.protocol.files.tensors import tensor_digest
from poul.protocol.hashing import Bytes, stream

Reals = NDArray[np.float64]
# Gives so many bytes for the random operator with that address.
Source = Callable[[str, int], Bytes]

LN2 = 0.6931471805599453
BLOCK = 2**15  # bounds the temporaries of a large draw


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


def initial(tensor: Tensor, seed: bytes, shard: int, base: Callable[[bytes], Any]) -> NDArray[Any]:
    """A fresh array that follows the tensor's rule. `base` looks a pretrained tensor up by digest."""
    init, count = tensor.init, math.prod(tensor.shape)
    values: NDArray[Any]
    if init.rule == "fill":
        values = np.full(count, init.value, tensor.dtype)
    elif init.rule == "uniform":
        values = uniform(seed, "initial", shard, tensor.name, count)
        values *= 2.0
        values -= 1.0
        values *= init.value
    elif init.rule == "normal":
        values = normal(seed, "initial", shard, tensor.name, count)
        values *= init.value
    elif init.rule == "literal":
        values = np.frombuffer(init.data, np.uint8 if tensor.dtype == "bool" else tensor.dtype)
    else:
        values = _pretrained(tensor, base(init.data))
    values = values.astype(tensor.dtype).reshape(tensor.shape)
    if init.zero_row is not None:
        values[init.zero_row] = 0
    return values


def _pretrained(tensor: Tensor, array: NDArray[Any] | None) -> NDArray[Any]:
    if array is None or tensor_digest(array) != tensor.init.data:
        raise Missing(f"the pretrained tensor {tensor.name!r} is not in the base; give the base that it pins")
    if (array.dtype.name, array.shape) != tensor.type:
        raise Invalid(f"the program declares {tensor.name!r} with another type or shape than its base has")
    if tensor.kind != "frozen" and not np.isfinite(array).all():
        raise Invalid(f"the pretrained tensor {tensor.name!r} holds values that are not finite")
    return array
