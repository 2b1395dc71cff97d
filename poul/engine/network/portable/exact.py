"""Sums whose order cannot matter: the terms lie on a grid so coarse that float64 never rounds.

Values below 2 * `unit` in magnitude are rounded to multiples of 2 * `unit` / 2**bits.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import numpy as np
import torch
from torch import Tensor

from poul.engine.context import blas_threads

SIGNIFICAND = 53
PRODUCT_BITS = 21
SUM_BITS = 40
EXPONENT = 0x7F800000
# With this floor, no product of two rounded values is a subnormal float32.
SMALLEST_UNIT = 2.0**-40

Axes = tuple[int, ...]


@contextmanager
def numpy_like_torch() -> Iterator[None]:
    """Around kernels: NumPy uses as many threads as torch, and is as silent about overflow."""
    with blas_threads(torch.get_num_threads()), np.errstate(all="ignore"):
        yield


@cache
def constant(value: float, dtype: torch.dtype = torch.float32) -> Tensor:
    """torch takes a scalar tensor faster than a Python number, on any device."""
    with torch.inference_mode(False):
        return torch.tensor(value, dtype=dtype, device="cpu")


def spare_bits(terms: int) -> int:
    """What a sum of so many terms leaves of float64's significand."""
    return SIGNIFICAND - (terms - 1).bit_length()


def product_bits(terms: int) -> int:
    return min(PRODUCT_BITS, spare_bits(terms) // 2)


def _power_below(magnitude: Tensor) -> Tensor:
    """Keeps the exponent alone. Infinity and NaN give infinity, which rounds every value to NaN."""
    magnitude.clamp_min_(SMALLEST_UNIT).view(torch.int32).bitwise_and_(constant(EXPONENT, torch.int32))
    return magnitude


def units(x: Tensor, axes: Axes) -> Tensor:
    """The power of two at or below the largest magnitude along `axes`."""
    magnitudes = x.abs()
    if len(axes) > 1 and axes[0] == 0:  # torch is slow to reduce everything but a short innermost axis
        magnitudes = magnitudes.amax(0, keepdim=True)
    return _power_below(magnitudes.amax(axes, keepdim=True))


def unit(x: Tensor) -> Tensor:
    """One unit for the whole tensor."""
    low, high = torch.aminmax(x)
    return _power_below(torch.maximum(low.neg_(), high))


def rounded(x: Tensor, unit: Tensor, bits: int) -> Tensor:
    """Adding a large number pushes the unwanted bits out of a float32, rounding ties to even."""
    shift = unit * constant(3.0 * 2.0 ** (23 - bits))
    return (x + shift).sub_(shift)


def on_grid(x: Tensor, unit: Tensor, bits: int) -> Tensor:
    return rounded(x, unit, bits).double()


def summable(x: Tensor, unit: Tensor, terms: int) -> Tensor:
    """`x` in float64, on the finest grid that a plain sum of so many terms allows."""
    bits = min(SUM_BITS, spare_bits(terms))
    shift = unit.double().mul_(constant(3.0 * 2.0 ** (52 - bits), torch.float64))
    return x.double().add_(shift).sub_(shift)


def multiply(a: Tensor, b: Tensor) -> Tensor:
    """An exact product may come from any library, and NumPy's is up to twice as fast as torch's on a CPU."""
    if not a.is_cpu:
        return a @ b
    return torch.from_numpy(np.matmul(a.numpy(force=True), b.numpy(force=True)))


def narrow(exact_sum: Tensor, out: Tensor | None = None) -> Tensor:
    """The one rounding of a sum. Every exact sum passes through here, where tests watch it."""
    return exact_sum.float() if out is None else out.copy_(exact_sum)


def count(x: Tensor, axes: Axes) -> int:
    return math.prod(map(x.shape.__getitem__, axes))


def total(x: Tensor, axes: Axes) -> Tensor:
    """The sum along `axes`, which are kept with size 1. Each result has its own grid."""
    terms = count(x, axes)
    if terms == 1:
        return x.clone()
    return narrow(summable(x, units(x, axes), terms).sum(axes, keepdim=True))


def average(x: Tensor, axes: Axes) -> Tensor:
    return total(x, axes).mul_(constant(1.0 / count(x, axes)))


def total_to(x: Tensor, shape: torch.Size) -> Tensor:
    """Undo broadcasting from `shape`."""
    if x.shape == shape:
        return x
    padded = (1,) * (x.dim() - len(shape)) + tuple(shape)
    return total(x, tuple(axis for axis, size in enumerate(padded) if size != x.shape[axis])).reshape(shape)


def product(a: Tensor, b: Tensor) -> Tensor:
    """The matrix product, with a grid for each row of `a` and each column of `b`."""
    bits = product_bits(a.shape[-1])
    return narrow(multiply(on_grid(a, units(a, (-1,)), bits), on_grid(b, units(b, (-2,)), bits)))


def shared_grid(own: Tensor, partner: Tensor, partner_bits: int, terms: int) -> tuple[Tensor, int]:
    """Units and bits for a gradient that is summed over rows, against an operand with a grid for each row.

    `own` and `partner` are the rows' units. Where the partner's grid is fine this one is coarse, so that
    the products of all rows share one grid and the partner need not be rounded again.
    """
    return (own * partner).max() / partner, min(PRODUCT_BITS, spare_bits(terms) - partner_bits)
