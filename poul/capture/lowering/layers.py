"""ATen's products, convolutions, pools, norms, attention and dropout, in terms of a program's operators."""

import math
from collections.abc import Sequence
from typing import Any

from poul.capture.builder import BATCH, LOWERINGS, Builder, Cannot, Value, common_shape, lowers
from poul.capture.lowering.arithmetic import function, largest, mean, total
from poul.capture.lowering.shapes import lower_triangle, pad, squeeze, unsqueeze

Sizes = Sequence[int]


@lowers("linear")
def linear(b: Builder, x: Value, weight: Value, bias: Value | None = None) -> Value:
    if weight.rank != 2 or weight.size % BATCH == 0:
        # A weight has one grid, which would make one record's result depend on the others.
        product = matmul(b, x, weight.swap(-1, 0))
        return product if bias is None else product + bias
    return x.apply("linear", weight, bias)


@lowers("matmul", "mm", "bmm", "mv", "dot")
def matmul(b: Builder, x: Value, y: Value) -> Value:
    if y.rank == 1:
        return squeeze(b, matmul(b, x, unsqueeze(b, y, 1)), -1)
    if y.rank == 2 and y.size % BATCH:
        return x.apply("linear", y.swap(0, 1), None)
    if x.rank == 1:
        return squeeze(b, matmul(b, unsqueeze(b, x, 0), y), -2)
    outer = common_shape(x.shape[:-2], y.shape[:-2])
    return x.expand(*outer, *x.shape[-2:]).apply("matmul", y.expand(*outer, *y.shape[-2:]))


@lowers("addmm", "baddbmm")
def add_product(b: Builder, term: Value, x: Value, y: Value, beta: float = 1, alpha: float = 1) -> Value:
    product = matmul(b, x, y) * alpha
    return product + term * beta if beta else product


@lowers("einsum")
def einsum(b: Builder, equation: str, operands: Sequence[Value], path: Any = None) -> Value:
    given, arrow, wanted = equation.replace(" ", "").partition("->")
    terms = given.split(",")
    if not arrow or "." in equation or len(terms) != 2 or any(len(set(t)) < len(t) for t in terms):
        raise Cannot("write it with two operands, '->', and no ellipsis or repeated letter, or use matmul")
    (left, right), (x, y) = terms, operands
    sizes = dict(zip(left + right, x.shape + y.shape, strict=True))
    outer = [c for c in left if c in right and c in wanted]
    inner = [c for c in left if c in right and c not in wanted]
    rows, columns = [c for c in left if c not in right], [c for c in right if c not in left]

    def matrices(value: Value, letters: str, *groups: list[str]) -> Value:
        arranged = value.permute(*(letters.index(c) for group in groups for c in group))
        return arranged.reshape(*(math.prod(sizes[c] for c in group) for group in groups))

    letters = outer + rows + columns
    product = matmul(b, matrices(x, left, outer, rows, inner), matrices(y, right, outer, inner, columns))
    result = product.reshape(*(sizes[c] for c in letters))
    if unwanted := [axis for axis, c in enumerate(letters) if c not in wanted]:
        result = total(b, result, unwanted)
    return result.permute(*([c for c in letters if c in wanted].index(c) for c in wanted))


def _pair(sizes: Sizes | int, axes: int, neutral: int) -> list[int]:
    """A setting for each of two axes; a 1-D operator runs on images of height 1."""
    given = [sizes] if isinstance(sizes, int) else list(sizes)
    return [neutral] * (2 - axes) + (given * axes)[:axes]


def _as_images(x: Value, axes: int) -> Value:
    return x.reshape(-1, x.shape[-axes - 1], *[1] * (2 - axes), *x.shape[-axes:])


def _like(x: Value, images: Value, axes: int) -> Value:
    return images.reshape(*x.shape[: -axes - 1], images.shape[1], *images.shape[-axes:])


@lowers("conv1d", "conv2d")
def conv(
    b: Builder,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    stride: Sizes | int = 1,
    padding: Sizes | int | str = 0,
    dilation: Sizes | int = 1,
    groups: int = 1,
) -> Value:
    axes = weight.rank - 2
    images, filters, spacing = _as_images(x, axes), _as_images(weight, axes), _pair(dilation, axes, 1)
    if isinstance(padding, str):
        down, across = ((padding == "same") * spacing[i] * (filters.shape[2 + i] - 1) for i in (0, 1))
        images, margins = pad(b, images, [0, across % 2, 0, down % 2]), [down // 2, across // 2]
    else:
        margins = _pair(padding, axes, 0)
    ints = [*_pair(stride, axes, 1), *margins, *spacing, groups]
    return _like(x, images.apply("conv", filters, bias, ints=ints), axes)


def _overhang(images: Value, window: Sizes, stride: Sizes, margin: Sizes, ceil_mode: bool) -> list[int]:
    """How far the last window of each axis reaches beyond the padding."""
    extra = []
    for size, width, step, padding in zip(images.shape[2:], window, stride, margin, strict=True):
        more = (width - size - 2 * padding) % step
        starts_inside = size + 2 * padding + more - width < size + padding
        extra.append(more if ceil_mode and starts_inside else 0)
    return extra


def _widths(before: Sizes, extra: Sizes) -> list[int]:
    return [before[1], before[1] + extra[1], before[0], before[0] + extra[0]]


def _register_pools(axes: int) -> None:
    def max_pool(
        b: Builder,
        x: Value,
        size: Sizes,
        stride: Sizes = (),
        padding: Any = 0,
        dilation: Any = 1,
        ceil: bool = False,
    ) -> Value:
        if _pair(dilation, axes, 1) != [1, 1]:
            raise Cannot("pool without dilation")
        images = _as_images(x, axes)
        window, step, margin = _pair(size, axes, 1), _pair(stride or size, axes, 1), _pair(padding, axes, 0)
        padded = pad(
            b, images, _widths(margin, _overhang(images, window, step, margin, ceil)), value=-math.inf
        )
        return _like(x, padded.apply("max_pool", ints=window + step), axes)

    def average_pool(
        b: Builder,
        x: Value,
        size: Sizes,
        stride: Sizes = (),
        padding: Any = 0,
        ceil: bool = False,
        count_include_pad: bool = True,
        divisor: int | None = None,
    ) -> Value:
        images = _as_images(x, axes)
        window, step, margin = _pair(size, axes, 1), _pair(stride or size, axes, 1), _pair(padding, axes, 0)
        extra = _overhang(images, window, step, margin, ceil)
        sums = pad(b, images, _widths(margin, extra)).apply("sum_pool", ints=window + step)
        if divisor or not any(extra + ([] if count_include_pad else margin)):
            return _like(x, sums / (divisor or math.prod(window)), axes)
        ones = b.full((1, 1, *images.shape[2:]), 1, "float32")
        counted = pad(
            b, pad(b, ones, _widths(margin, [0, 0]), value=count_include_pad), _widths([0, 0], extra)
        )
        return _like(x, sums / counted.apply("sum_pool", ints=window + step), axes)

    LOWERINGS[f"max_pool{axes}d"], LOWERINGS[f"avg_pool{axes}d"] = max_pool, average_pool
    LOWERINGS[f"adaptive_avg_pool{axes}d"] = lambda b, x, sizes: _adaptive(b, x, sizes, axes, False)
    LOWERINGS[f"adaptive_max_pool{axes}d"] = lambda b, x, sizes: [_adaptive(b, x, sizes, axes, True)]


def _adaptive(b: Builder, x: Value, sizes: Sizes, axes: int, by_largest: bool) -> Value:
    def pooled(part: Value, window: Sizes) -> Value:
        if not by_largest and tuple(window) == part.shape[2:]:
            return mean(b, part, (2, 3), True)
        result = part.apply("max_pool" if by_largest else "sum_pool", ints=[*window, *window])
        return result if by_largest else result / math.prod(window)

    images, counts = _as_images(x, axes), _pair(sizes, axes, 1)
    if not any(size % count for size, count in zip(images.shape[2:], counts, strict=True)):
        return _like(x, pooled(images, [images.shape[2 + i] // counts[i] for i in (0, 1)]), axes)
    for axis, count in ((3, counts[1]), (2, counts[0])):
        size = images.shape[axis]
        parts = [images.cut(axis, i * size // count, -(-(i + 1) * size // count)) for i in range(count)]
        windows = [[part.shape[i] if i == axis else 1 for i in (2, 3)] for part in parts]
        images = b.concat(list(map(pooled, parts, windows)), axis)
    return _like(x, images, axes)


_register_pools(1)
_register_pools(2)


def _per_channel(x: Value, vector: Value) -> Value:
    return vector.reshape(-1, *[1] * (x.rank - 2))


def _scaled(x: Value, weight: Value | None, bias: Value | None) -> Value:
    x = x if weight is None else x * _per_channel(x, weight)
    return x if bias is None else x + _per_channel(x, bias)


@lowers("layer_norm")
def layer_norm(
    b: Builder, x: Value, shape: Sizes, weight: Any = None, bias: Any = None, eps: float = 1e-5, *_: Any
) -> Value:
    affine = [vector if vector is None else vector.reshape(-1) for vector in (weight, bias)]
    return x.reshape(*x.shape[: -len(shape)], -1).apply("layer_norm", *affine, reals=[eps]).reshape(*x.shape)


@lowers("rms_norm")
def rms_norm(
    b: Builder, x: Value, shape: Sizes, weight: Value | None = None, eps: float | None = None
) -> Value:
    squares = mean(b, x * x, range(-len(shape), 0), True)
    normal = x / function("sqrt", squares + (2.0**-23 if eps is None else eps))
    return normal if weight is None else normal * weight


@lowers("group_norm")
def group_norm(
    b: Builder, x: Value, groups: int, weight: Any = None, bias: Any = None, eps: float = 1e-5, *_: Any
) -> Value:
    normal = x.reshape(x.shape[0], groups, -1).apply("layer_norm", None, None, reals=[eps])
    return _scaled(normal.reshape(*x.shape), weight, bias)


@lowers("instance_norm")
def instance_norm(b: Builder, x: Value, weight: Any, bias: Any, running_mean: Any, *rest: Any) -> Value:
    if running_mean is not None:
        raise Cannot("set track_running_stats=False")
    return group_norm(b, x, x.shape[1], weight, bias, rest[3])


@lowers("batch_norm")
def batch_norm(b: Builder, x: Value, weight: Any, bias: Any, *rest: Any) -> Value:
    running_mean, running_variance, training, momentum, eps, _ = rest
    if not training:
        deviation = function("sqrt", running_variance + eps)
        factor = (1 if weight is None else weight) / deviation
        return _scaled(x - _per_channel(x, running_mean), factor, bias)
    counter = None if running_mean is None else b.batch_counter(running_mean)
    return x.apply("batch_norm", weight, bias, running_mean, running_variance, counter, reals=[eps, momentum])


@lowers("dropout")
def dropout(b: Builder, x: Value, p: float, train: bool, shape: Sizes | None = None) -> Value:
    if not train or not p:
        return x
    return x * 0.0 if p == 1 else x * b.emit("mask", ints=shape or x.shape, reals=[p])


@lowers("feature_dropout")
def channel_dropout(b: Builder, x: Value, p: float, train: bool) -> Value:
    return dropout(b, x, p, train, (*x.shape[:2], *[1] * (x.rank - 2)))


@lowers("scaled_dot_product_attention")
def attention(
    b: Builder,
    query: Value,
    key: Value,
    value: Value,
    attn_mask: Value | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Value:
    if enable_gqa:
        key, value = (_shared_heads(b, heads, query.shape[-3]) for heads in (key, value))
    scores = matmul(b, query * (1 / math.sqrt(query.shape[-1]) if scale is None else scale), key.swap(-1, -2))
    if is_causal:
        scores = scores + lower_triangle(b, b.full(scores.shape[-2:], True, "bool")).choose(0.0, -math.inf)
    if attn_mask is None:
        return matmul(b, dropout(b, function("softmax", scores), dropout_p, True), value)
    # As in torch, a query that may see no key gives zeros.
    penalty = attn_mask.choose(0.0, -math.inf) if attn_mask.dtype == "bool" else attn_mask
    sees = largest(b, penalty, -1, True) > -math.inf
    weights = function("softmax", scores + sees.choose(penalty, 0.0))
    return matmul(b, dropout(b, weights, dropout_p, True), value) * sees


def _shared_heads(b: Builder, x: Value, heads: int) -> Value:
    *outer, own, length, width = x.shape
    spread = unsqueeze(b, x, -3).expand(*outer, own, heads // own, length, width)
    return spread.reshape(*outer, heads, length, width)
