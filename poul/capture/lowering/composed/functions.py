"""Rounding, trigonometry and the rarer functions of one element."""

import math
from typing import Any

from poul.capture.builder import COMPOSED, Builder, Operand, Value, composes
from poul.capture.lowering.arithmetic import clamp, elu, function, largest, magnitude, negation, sign, total
from poul.capture.lowering.shapes import split, squeeze
from poul.protocol.layout import FLOAT32_MAX

WHOLE_FROM = 2.0**23  # every float32 of this size is a whole number
# Their sum is pi. The first two are short, so that their products with a count of turns are exact.
PI_PARTS = (3.140625, 9.67502593994140625e-4, 1.509957990978376e-7)
SINE = tuple((-1) ** n / math.factorial(2 * n + 1) for n in reversed(range(7)))
ARCTANGENT = tuple((-1) ** n / (2 * n + 1) for n in reversed(range(9)))


def truncated(x: Value) -> Value:
    if x.dtype != "float32":
        return x
    x = x.apply("detach")
    return (magnitude(x) < WHOLE_FROM).choose(x.to("int64"), x)


def floor(x: Value) -> Value:
    whole = truncated(x)
    return whole - (whole > x)


def nearest(x: Value) -> Value:
    """Ties go to the even number, as they do in the addition."""
    x = x.apply("detach")
    shift = sign(x) * WHOLE_FROM
    return (magnitude(x) < WHOLE_FROM).choose(x + shift - shift, x)


@composes("round")
def rounded(b: Builder, x: Value, decimals: int = 0) -> Value:
    if x.dtype != "float32":
        return x
    return nearest(x * 10.0**decimals) / 10.0**decimals if decimals else nearest(x)


def quotient(x: Value, divisor: Operand) -> Value:
    """Rounded down. Integers divide in float32, and twice more for what that leaves over."""
    x, divisor = x.builder.promoted(x, divisor, at_least="int64")
    if x.dtype == "float32":
        return floor(x / divisor)
    whole = (x / divisor).to("int64")
    for _ in range(2):
        whole = whole + ((x - whole * divisor) / divisor).to("int64")
    rest = (x - whole * divisor) * sign(divisor)
    return whole - (rest < 0) + (rest >= magnitude(divisor))


@composes("div")
def rounding_division(b: Builder, x: Value, other: Operand, rounding_mode: str) -> Value:
    if rounding_mode == "floor":
        return quotient(x, other)
    x, divisor = b.promoted(x, other, at_least="int64")
    return quotient(magnitude(x), magnitude(divisor)) * sign(x) * sign(divisor)


def _odd_series(x: Value, coefficients: tuple[float, ...]) -> Value:
    square = x * x
    result = square * coefficients[0] + coefficients[1]
    for coefficient in coefficients[2:]:
        result = result * square + coefficient
    return result * x


def sine(x: Value, offset: float = 0.0) -> Value:
    """sin(x + offset * pi): Taylor's series, after taking away the nearest multiple of pi."""
    x = x.to("float32")
    turns = nearest(x / math.pi + offset)
    for part in PI_PARTS:
        x = x - (turns - offset) * part
    even = (turns * 0.5).equals(nearest(turns * 0.5))
    return _odd_series(clamp(x.builder, x, -2.0, 2.0), SINE) * even.choose(1.0, -1.0)


def cosine(x: Value) -> Value:
    return sine(x, 0.5)


@composes("atan2", "arctan2")
def angle(b: Builder, y: Value, x: Operand) -> Value:
    """Turns the point to within an eighth of a turn of an axis, halves its angle, and sums the series."""
    y, x = b.promoted(y, x, at_least="float32")
    steep = magnitude(y) > magnitude(x)
    near = steep.choose(y, x)
    slope = steep.choose(x * -1, y) / near.equals(0).choose(1.0, near)
    half = _odd_series(slope / (function("sqrt", slope * slope + 1) + 1), ARCTANGENT)
    return half * 2 + steep.choose(0.5, x < 0) * (y < 0).choose(-math.pi, math.pi)


@composes("nan_to_num")
def finite(b: Builder, x: Value, nan: Any = None, posinf: Any = None, neginf: Any = None) -> Value:
    x = x.equals(x).choose(x, nan or 0.0)
    x = x.equals(math.inf).choose(FLOAT32_MAX if posinf is None else posinf, x)
    return x.equals(-math.inf).choose(-FLOAT32_MAX if neginf is None else neginf, x)


@composes("logaddexp")
def log_of_sum(b: Builder, x: Value, y: Value) -> Value:
    high, low = (x > y).choose(x, y), (x > y).choose(y, x)
    return high + function("softplus", low.equals(-math.inf).choose(-math.inf, low - high))


@composes("logit")
def logit(b: Builder, x: Value, eps: float | None = None) -> Value:
    x = x if eps is None else clamp(b, x, eps, 1 - eps)
    return function("log", x / (1 - x))


def _running_products(b: Builder, x: Value, dim: int) -> list[Value]:
    products, *rest = ([part] for part in split(b, x, 1, dim))
    for (part,) in rest:
        products.append(products[-1] * part)
    return products


@composes("prod")
def product(b: Builder, x: Value, dim: int | None = None, keepdim: bool = False, dtype: Any = None) -> Value:
    if dim is None:
        return product(b, x.reshape(-1), 0)
    last = _running_products(b, x, dim)[-1]
    return last if keepdim else squeeze(b, last, dim)


def _square_root(x: Value) -> Value:
    return function("sqrt", x)


COMPOSED.update(
    floor=lambda b, x: floor(x),
    ceil=lambda b, x: floor(x * -1) * -1,
    trunc=lambda b, x: truncated(x),
    frac=lambda b, x: x - truncated(x),
    floor_divide=lambda b, x, other: quotient(x, other),
    remainder=lambda b, x, other: x - quotient(x, other) * other,
    fmod=lambda b, x, other: x - rounding_division(b, x, other, "trunc") * other,
    sin=lambda b, x: sine(x),
    cos=lambda b, x: cosine(x),
    tan=lambda b, x: sine(x) / cosine(x),
    atan=lambda b, x: angle(b, x, 1.0),
    asin=lambda b, x: angle(b, x, _square_root((1 - x) * (x + 1))),
    acos=lambda b, x: angle(b, _square_root((1 - x) * (x + 1)), x),
    sinh=lambda b, x: (function("exp", x) - function("exp", x * -1)) * 0.5,
    cosh=lambda b, x: (function("exp", x) + function("exp", x * -1)) * 0.5,
    atanh=lambda b, x: function("log", (x + 1) / (1 - x)) * 0.5,
    exp2=lambda b, x: function("exp", x * math.log(2)),
    log2=lambda b, x: function("log", x) / math.log(2),
    log10=lambda b, x: function("log", x) / math.log(10),
    erfc=lambda b, x: 1 - function("erf", x),
    xlogy=lambda b, x, y: x * function("log", x.equals(0).choose(1.0, y)),
    isinf=lambda b, x: magnitude(x).equals(math.inf),
    isfinite=lambda b, x: magnitude(x) < math.inf,
    addcdiv=lambda b, x, y, z, value=1: x + y / z * value,
    celu=lambda b, x, alpha=1.0: elu(b, x, alpha, 1, 1 / alpha),
    threshold=lambda b, x, threshold, value: (x <= threshold).choose(value, x),
    hardshrink=lambda b, x, lambd=0.5: (magnitude(x) <= lambd).choose(0.0, x),
    softshrink=lambda b, x, lambd=0.5: (magnitude(x) <= lambd).choose(0.0, x - sign(x) * lambd),
    cumprod=lambda b, x, dim, dtype=None: b.concat(_running_products(b, x, dim), dim),
    count_nonzero=lambda b, x, dim=None: total(b, negation(x.equals(0)), dim),
    aminmax=lambda b, x, dim=None, keepdim=False: [largest(b, x * s, dim, keepdim) * s for s in (-1, 1)],
)
