"""ATen's elementwise arithmetic, reductions and activations, in terms of a program's operators."""

import math
from collections.abc import Sequence
from typing import Any

from poul.capture.builder import LOWERINGS, BatchCount, Builder, Cannot, Operand, Value, lowers
from poul.capture.lowering.shapes import gather, positions, squeeze

Dims = Sequence[int] | int | None

SELU_ALPHA, SELU_SCALE = 1.6732632423543772, 1.0507009873554805
LARGEST_WHOLE_POWER = 8


def function(op: str, x: Value) -> Value:
    return x.to("float32").apply(op)


def negation(x: Value) -> Value:
    return x.choose(False, True)


def magnitude(x: Value) -> Value:
    return x * sign(x)


def sign(x: Value) -> Value:
    return (x > 0).to(x.dtype) - (x < 0)


@lowers("div", "true_divide")
def divide(b: Builder, x: Value, other: Operand, rounding_mode: str | None = None) -> Value:
    if rounding_mode:
        raise Cannot("a program has no rounding division")
    return x / other


@lowers("pow")
def power(b: Builder, base: Operand, exponent: Operand) -> Value:
    if not isinstance(base, Value):
        return function("exp", b.lift(exponent, "float32") * math.log(base))
    if not isinstance(exponent, Value):
        if exponent < 0:
            return 1 / power(b, base, -exponent)
        if exponent == 0.5:
            return function("sqrt", base)
        if exponent in range(LARGEST_WHOLE_POWER + 1):
            result = base if exponent else b.full(base.shape, 1, base.dtype)
            for _ in range(int(exponent) - 1):
                result = result * base
            return result
    # The logarithm of 1 stands in at zero, so that the gradient stays finite there.
    zero = base.equals(0)
    return zero.choose(0.0, function("exp", function("log", zero.choose(1.0, base)) * exponent))


@lowers("clamp", "clip")
def clamp(b: Builder, x: Value, min: Operand | None = None, max: Operand | None = None) -> Value:
    x = x if min is None else (x < min).choose(min, x)
    return x if max is None else (x > max).choose(max, x)


@lowers("hardtanh")
def hardtanh(b: Builder, x: Value, min_val: float = -1.0, max_val: float = 1.0) -> Value:
    return (x <= min_val).choose(min_val, (x >= max_val).choose(max_val, x))


@lowers("elu")
def elu(b: Builder, x: Value, alpha: float = 1.0, scale: float = 1, input_scale: float = 1) -> Value:
    negative = (function("exp", (x > 0).choose(0.0, x) * input_scale) - 1) * alpha
    return (x > 0).choose(x, negative) * scale


@lowers("softplus")
def softplus(b: Builder, x: Value, beta: float = 1, threshold: float = 20) -> Value:
    smooth = function("softplus", x) if beta == 1 else function("softplus", x * beta) / beta
    return smooth if threshold >= 20 else (x * beta > threshold).choose(x, smooth)


@lowers("prelu")
def prelu(b: Builder, x: Value, weight: Value) -> Value:
    return (x > 0).choose(x, x * (weight.reshape(-1, *[1] * (x.rank - 2)) if x.rank > 1 else weight))


@lowers("glu")
def glu(b: Builder, x: Value, dim: int = -1) -> Value:
    half = x.shape[dim] // 2
    return x.cut(dim, 0, half) * function("sigmoid", x.cut(dim, half, 2 * half))


@lowers("sum")
def total(b: Builder, x: Value, dim: Dims = None, keepdim: bool = False, dtype: Any = None) -> Value:
    return b.promoted(x, at_least="int64")[0].reduce("sum", dim, keepdim)


@lowers("mean")
def mean(b: Builder, x: Value, dim: Dims = None, keepdim: bool = False, dtype: Any = None) -> Value:
    return x.to("float32").reduce("mean", dim, keepdim)


@lowers("amax")
def largest(b: Builder, x: Value, dim: Dims = None, keepdim: bool = False) -> Value:
    return b.promoted(x, at_least="int64")[0].reduce("amax", dim, keepdim)


@lowers("argmax")
def first_largest(b: Builder, x: Value, dim: int | None = None, keepdim: bool = False) -> Value:
    if dim is None:
        return first_largest(b, x.reshape(-1), 0)
    # A row with NaN has no largest element, and gives its last index.
    places = positions(x, dim) * -1
    candidates = x.equals(largest(b, x, dim, True)).choose(places, 0 - largest(b, positions(x, dim)))
    return largest(b, candidates, dim, keepdim) * -1


@lowers("max", "maximum")
def maximum(b: Builder, x: Value, other: Any = None, keepdim: bool = False) -> Any:
    if other is None:
        return largest(b, x)
    if isinstance(other, Value):
        x, other = b.promoted(x, other, at_least="int64")
        # As in torch, a tie shares the gradient, and NaN is passed on.
        tie = (x + other) * 0.5 if x.dtype == "float32" else x
        return (x > other).choose(x, (x < other).choose(other, tie))
    index = first_largest(b, x, other, True)
    return [part if keepdim else squeeze(b, part, other) for part in (gather(b, x, other, index), index)]


@lowers("min", "minimum")
def minimum(b: Builder, x: Value, other: Any = None, keepdim: bool = False) -> Any:
    found = maximum(b, x * -1, other * -1 if isinstance(other, Value) else other, keepdim)
    return found * -1 if isinstance(found, Value) else [found[0] * -1, found[1]]


@lowers("var")
def variance(
    b: Builder,
    x: Value,
    dim: Any = None,
    unbiased: bool = True,
    keepdim: bool = False,
    correction: Any = None,
) -> Value:
    if isinstance(dim, bool):
        dim, unbiased = None, dim
    centred = x - mean(b, x, dim, True)
    squares = total(b, centred * centred, dim, keepdim)
    count = b.lift(BatchCount(x.size // squares.size), "float32")
    return squares / (count - (int(unbiased) if correction is None else correction))


@lowers("linalg_vector_norm", "norm")
def norm(b: Builder, x: Value, order: Any = 2, dim: Dims = None, keepdim: bool = False, **_: Any) -> Value:
    if order == 1:
        return total(b, magnitude(x), dim, keepdim)
    if order not in (2, None):
        raise Cannot("use the 1-norm or the 2-norm")
    squares = total(b, x * x, dim, keepdim)
    zero = squares.equals(0)
    return zero.choose(0.0, function("sqrt", zero.choose(1.0, squares)))


@lowers("cosine_similarity")
def cosine_similarity(b: Builder, x: Value, y: Value, dim: int = 1, eps: float = 1e-8) -> Value:
    x, y = (v / clamp(b, norm(b, v, 2, dim, True), eps) for v in (x, y))
    return total(b, x * y, dim)


@lowers("logsumexp")
def logsumexp(b: Builder, x: Value, dim: Dims, keepdim: bool = False) -> Value:
    top = largest(b, x, dim, True).apply("detach")
    sums = total(b, function("exp", x - top), dim, keepdim)
    return function("log", sums) + top.reshape(*sums.shape)


@lowers("cumsum")
def cumulative(b: Builder, x: Value, dim: int, dtype: Any = None) -> Value:
    last, steps = x.swap(dim, -1), b.arange(x.shape[dim])
    earlier = steps <= steps.reshape(-1, 1)
    return total(b, earlier.choose(last.reshape(*last.shape[:-1], 1, -1), False), -1).swap(dim, -1)


@lowers("diff")
def difference(
    b: Builder, x: Value, n: int = 1, dim: int = -1, prepend: Any = None, append: Any = None
) -> Value:
    x = b.concat([part for part in (prepend, x, append) if part is not None], dim)
    for _ in range(n):
        x = x.cut(dim, 1, x.shape[dim]) - x.cut(dim, 0, x.shape[dim] - 1)
    return x


def _along(op: str) -> Any:
    return lambda b, x, dim, dtype=None: function(op, x.swap(dim, -1)).swap(dim, -1)


def _logical(names: str, combine: Any) -> None:
    def bitwise(b: Builder, x: Value, *others: Operand) -> Any:
        if b.promoted(x, *others)[0].dtype != "bool":
            raise Cannot("use it on bool tensors only")
        return logical(b, x, *others)

    def logical(b: Builder, *operands: Operand) -> Any:
        return combine(*(b.lift(operand, "bool") for operand in operands))

    LOWERINGS.update({f"logical_{names}": logical, f"bitwise_{names}": bitwise, f"__{names}__": bitwise})
    LOWERINGS[f"__i{names}__"] = bitwise


_logical("and", lambda x, y: x.choose(y, False))
_logical("or", lambda x, y: x.choose(True, y))
_logical("xor", lambda x, y: x.choose(negation(y), y))
_logical("not", negation)
for _op in ("relu", "silu", "tanh", "sigmoid", "exp", "log", "sqrt", "erf"):
    LOWERINGS[_op] = lambda b, x, op=_op: function(op, x)
LOWERINGS.update(
    add=lambda b, x, other, alpha=1: x + (other if alpha == 1 else other * alpha),
    sub=lambda b, x, other, alpha=1: x - (other if alpha == 1 else other * alpha),
    rsub=lambda b, x, other, alpha=1: other - x * alpha,
    mul=lambda b, x, other: x * other,
    neg=lambda b, x: x * -1,
    abs=lambda b, x: magnitude(x),
    sign=lambda b, x: sign(x),
    square=lambda b, x: x * x,
    reciprocal=lambda b, x: 1 / x,
    rsqrt=lambda b, x: 1 / function("sqrt", x),
    log1p=lambda b, x: function("log", x + 1),
    expm1=lambda b, x: function("exp", x) - 1,
    addcmul=lambda b, x, y, z, value=1: x + y * z * value,
    lerp=lambda b, x, end, weight: x + (end - x) * weight,
    eq=lambda b, x, other: x.equals(other),
    ne=lambda b, x, other: negation(x.equals(other)),
    lt=lambda b, x, other: x < other,
    le=lambda b, x, other: x <= other,
    gt=lambda b, x, other: x > other,
    ge=lambda b, x, other: x >= other,
    isnan=lambda b, x: negation(x.equals(x)),
    where=lambda b, condition, x, other: condition.choose(x, other),
    masked_fill=lambda b, x, mask, value: mask.choose(b.lift(value, x.dtype), x),
    clamp_min=clamp,
    clamp_max=lambda b, x, max: clamp(b, x, None, max),
    gelu=lambda b, x, approximate="none": function("gelu_tanh" if approximate == "tanh" else "gelu", x),
    leaky_relu=lambda b, x, negative_slope=0.01: (x > 0).choose(x, x * negative_slope),
    relu6=lambda b, x: hardtanh(b, x, 0.0, 6.0),
    selu=lambda b, x: elu(b, x, SELU_ALPHA, SELU_SCALE),
    hardsigmoid=lambda b, x: hardtanh(b, x + 3, 0.0, 6.0) / 6,
    hardswish=lambda b, x: x * hardtanh(b, x + 3, 0.0, 6.0) / 6,
    mish=lambda b, x: x * function("tanh", function("softplus", x)),
    log_sigmoid=lambda b, x: function("softplus", x * -1) * -1,
    softmax=_along("softmax"),
    log_softmax=_along("log_softmax"),
    amin=lambda b, x, dim=None, keepdim=False: largest(b, x * -1, dim, keepdim) * -1,
    argmin=lambda b, x, dim=None, keepdim=False: first_largest(b, x * -1, dim, keepdim),
    std=lambda b, *args, **options: function("sqrt", variance(b, *args, **options)),
    any=lambda b, x, dim=None, keepdim=False: largest(b, x.to("bool"), dim, keepdim),
    all=lambda b, x, dim=None, keepdim=False: negation(largest(b, negation(x), dim, keepdim)),
)
