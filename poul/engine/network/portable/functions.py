"""Elementary functions of float32 tensors, from single IEEE operations."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from poul.engine.network.portable.exact import constant

LOG2_E = 1.4426950408889634
LN2 = 0.6931471805599453
SQRT_HALF = 0.7071067811865476
SQRT_HALF_BITS = 0x3F3504F3
SMALLEST_NORMAL = 2.0**-126
# A decaying average becomes zero at this size, long before it is subnormal.
TINY = 2.0**-100

# Coefficients run from the highest power to the constant term.
# 2**f for |f| <= 1/2, fitted for the smallest relative error (9e-8).
EXP2 = (0.0013264727, 0.009671513, 0.055507336, 0.24022242, 0.693147, 1.0)
# log((1 + s) / (1 - s)) / s as a series in s * s.
ATANH = (2 / 9, 2 / 7, 2 / 5, 2 / 3, 2.0)
# tanh(x) / x as a series in x * x.
TANH = (-17 / 315, 2 / 15, -1 / 3, 1.0)
# Abramowitz and Stegun, formula 7.1.26: erfc(x) = t * P(t) * exp(-x * x), with t = 1 / (1 + 0.3275911 x).
ERFC = (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592)
ERFC_RATE = 0.3275911


def polynomial(x: Tensor, coefficients: Sequence[float]) -> Tensor:
    """Horner's rule, rounding after each multiplication and each addition."""
    result = (x * constant(coefficients[0])).add_(constant(coefficients[1]))
    for coefficient in coefficients[2:]:
        result.mul_(x).add_(constant(coefficient))
    return result


def reciprocal_(x: Tensor) -> Tensor:
    return torch.div(constant(1.0), x, out=x)


def sqrt(x: Tensor, out: Tensor | None = None) -> Tensor:
    """Correctly rounded, which torch's float32 root is not on every CPU."""
    out = torch.empty_like(x) if out is None else out
    if not x.is_cpu:
        return out.copy_(x.double().sqrt_())
    np.sqrt(x.numpy(force=True), out=out.numpy())
    return out


def exp2_(t: Tensor) -> Tensor:
    """2**t, overwriting t. It is 0 below -126.5 and infinite from 127.5."""
    t.clamp_(-127.0, 128.0)
    # After this addition the lowest bits hold round(t) + 127, which is the exponent field of 2**round(t).
    shift = constant(1.5 * 2**23 + 127)
    power = t + shift
    t.sub_(power - shift)
    power.view(torch.int32).bitwise_left_shift_(constant(23, torch.int32))
    return polynomial(t, EXP2).mul_(power)


def exp(x: Tensor) -> Tensor:
    return exp2_(x * constant(LOG2_E))


def log_of_normal(x: Tensor) -> Tensor:
    """The logarithm of numbers known to be positive, finite and not subnormal."""
    bits, places = x.view(torch.int32), constant(23, torch.int32)
    exponent = (bits - constant(SQRT_HALF_BITS, torch.int32)).bitwise_right_shift_(places)
    mantissa = (bits - (exponent << places)).view(torch.float32)
    ratio = (mantissa - constant(1.0)).div_(mantissa.add_(constant(1.0)))
    return polynomial(ratio * ratio, ATANH).mul_(ratio).add_(exponent.float().mul_(constant(LN2)))


def log(x: Tensor) -> Tensor:
    """A subnormal number counts as zero."""
    result = torch.where(x < SMALLEST_NORMAL, -torch.inf, log_of_normal(x))
    result = torch.where(x == torch.inf, torch.inf, result)
    return torch.where(x > -SMALLEST_NORMAL, result, torch.nan)


def sigmoid(x: Tensor) -> Tensor:
    return reciprocal_(exp2_(x * constant(-LOG2_E)).add_(constant(1.0)))


def tanh(x: Tensor) -> Tensor:
    size = x.abs()
    decay = exp2_(size * constant(-2.0 * LOG2_E))
    far = (constant(1.0) - decay).div_(decay.add_(constant(1.0))).copysign_(x)
    return torch.where(size < 0.125, polynomial(x * x, TANH).mul_(x), far)


def erf_and_bell(x: Tensor) -> tuple[Tensor, Tensor]:
    """erf(x), and exp(-x * x), which its derivative needs."""
    bell = exp2_((x * x).mul_(constant(-LOG2_E)))
    t = reciprocal_(x.abs().mul_(constant(ERFC_RATE)).add_(constant(1.0)))
    tail = polynomial(t, ERFC).mul_(t).mul_(bell)
    return torch.sub(constant(1.0), tail, out=tail).mul_(x.sign()), bell
