"""Random draws that are made from uniform ones."""

import math
from collections.abc import Sequence
from typing import Any

from poul.capture.builder import COMPOSED, Builder, Operand, Value, common_shape, composes
from poul.capture.lowering.arithmetic import SELU_ALPHA, SELU_SCALE, function
from poul.capture.lowering.composed.functions import cosine
from poul.capture.lowering.shapes import uniform


def _exponential(b: Builder, shape: Sequence[int]) -> Value:
    return function("log", 1 - uniform(b, shape)) * -1


@composes("randn")
def standard_normal(b: Builder, shape: Sequence[int], **_: Any) -> Value:
    """Box and Muller's method."""
    return function("sqrt", _exponential(b, shape) * 2) * cosine(uniform(b, shape) * (2 * math.pi))


@composes("normal")
def normal(b: Builder, mean: Operand, std: Operand = 1.0, shape: Any = None, **_: Any) -> Value:
    shapes = [operand.shape for operand in (mean, std) if isinstance(operand, Value)]
    return standard_normal(b, shape or common_shape(*shapes)) * std + mean


@composes("uniform")
def between(b: Builder, x: Value, low: float = 0.0, high: float = 1.0, **_: Any) -> Value:
    return uniform(b, x.shape) * (high - low) + low


@composes("rrelu")
def random_slope(
    b: Builder, x: Value, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = False, **_: Any
) -> Value:
    return (x > 0).choose(x, x * (between(b, x, lower, upper) if training else (lower + upper) / 2))


@composes("alpha_dropout")
def alpha_dropout(b: Builder, x: Value, p: float, train: bool, shape: Sequence[int] | None = None) -> Value:
    """Dropped elements take SELU's lowest value, and the result keeps its mean and variance."""
    if not train or p in (0, 1):
        return x * 0.0 if train and p else x
    lowest = SELU_ALPHA * SELU_SCALE
    kept = b.emit("mask", ints=shape or x.shape, reals=[p]) > 0
    return (kept.choose(x, -lowest) + lowest * p) / math.sqrt((lowest * lowest * p + 1) * (1 - p))


COMPOSED.update(
    randn_like=lambda b, x, **_: standard_normal(b, x.shape),
    normal_=lambda b, x, mean=0.0, std=1.0, **_: normal(b, mean, std, x.shape),
    exponential=lambda b, x, lambd=1.0, **_: (_exponential(b, x.shape) + 2.0**-25) / lambd,  # never 0
    feature_alpha_dropout=lambda b, x, p, train: alpha_dropout(
        b, x, p, train, (*x.shape[:2], *[1] * (x.rank - 2))
    ),
)
