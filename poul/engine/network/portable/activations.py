"""Functions of one element, each with its derivative."""

import torch
from torch import Tensor

from poul.engine.network.kernel import Call, Traced
from poul.engine.network.portable import functions
from poul.engine.network.portable.exact import constant

INVERSE_SQRT_2PI = 0.3989422804014327
TWO_OVER_SQRT_PI = 1.1283791670955126
# The tanh form of GELU is x * sigmoid(x * (GELU_LINEAR + GELU_CUBIC * x * x)).
GELU_LINEAR = 1.5957691216057308
GELU_CUBIC = 0.07135481627260025

_WHERE_ABOVE = torch.ops.aten.threshold_backward.default


def _complement(x: Tensor) -> Tensor:
    return constant(1.0) - x


def relu(call: Call, x: Tensor) -> Traced:
    y = x.relu()
    return y, lambda g: (_WHERE_ABOVE(g, y, 0),)


def gelu(call: Call, x: Tensor) -> Traced:
    below, bell = functions.erf_and_bell(x * constant(functions.SQRT_HALF))
    below.mul_(constant(0.5)).add_(constant(0.5))
    return x * below, lambda g: ((bell * constant(INVERSE_SQRT_2PI)).mul_(x).add_(below).mul_(g),)


def gelu_tanh(call: Call, x: Tensor) -> Traced:
    square = x * x
    gate = functions.sigmoid(functions.polynomial(square, (GELU_CUBIC, GELU_LINEAR)).mul_(x))
    y = x * gate

    def backward(g: Tensor) -> tuple[Tensor]:
        slope = functions.polynomial(square, (3.0 * GELU_CUBIC, GELU_LINEAR))
        return (_complement(gate).mul_(y).mul_(slope).add_(gate).mul_(g),)

    return y, backward


def silu(call: Call, x: Tensor) -> Traced:
    gate = functions.sigmoid(x)
    y = x * gate
    return y, lambda g: (_complement(gate).mul_(y).add_(gate).mul_(g),)


def sigmoid(call: Call, x: Tensor) -> Traced:
    y = functions.sigmoid(x)
    return y, lambda g: (_complement(y).mul_(y).mul_(g),)


def tanh(call: Call, x: Tensor) -> Traced:
    y = functions.tanh(x)
    return y, lambda g: (_complement(y * y).mul_(g),)


def softplus(call: Call, x: Tensor) -> Traced:
    decay = functions.exp2_(x.abs().mul_(constant(-functions.LOG2_E)))
    y = functions.log(decay.add_(constant(1.0))).add_(x.relu())
    return y, lambda g: (functions.sigmoid(x).mul_(g),)


def exp(call: Call, x: Tensor) -> Traced:
    y = functions.exp(x)
    return y, lambda g: (g * y,)


def log(call: Call, x: Tensor) -> Traced:
    return functions.log(x), lambda g: (g / (x + constant(0.0)),)


def sqrt(call: Call, x: Tensor) -> Traced:
    y = functions.sqrt(x + constant(0.0))
    return y, lambda g: (g / (y + y),)


def erf(call: Call, x: Tensor) -> Traced:
    y, bell = functions.erf_and_bell(x)
    return y, lambda g: ((bell * constant(TWO_OVER_SQRT_PI)).mul_(g),)
