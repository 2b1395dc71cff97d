"""Interpolation, one axis after another. Positions are worked out in float32, as torch does."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from operator import add

from poul.capture.builder import COMPOSED, Builder, Operand, Value
from poul.capture.lowering.arithmetic import clamp
from poul.capture.lowering.composed.functions import floor
from poul.capture.lowering.shapes import index_select

CUBIC = -0.75  # the parameter of Keys's cubic kernel that torch uses

# From each result's position in the input to the elements that it reads, with their weights.
Taps = Callable[[Value], list[tuple[Value, Operand]]]


def _linear(place: Value) -> list[tuple[Value, Operand]]:
    place = place.apply("relu")
    below = floor(place)
    return [(below, 1 - (place - below)), (below + 1, place - below)]


def _cubic(place: Value) -> list[tuple[Value, Operand]]:
    def near(distance: Value) -> Value:
        return (distance * (CUBIC + 2) - (CUBIC + 3)) * distance * distance + 1

    def far(distance: Value) -> Value:
        return (((distance - 5) * distance + 8) * distance - 4) * CUBIC

    below = floor(place)
    t = place - below
    return [(below - 1, far(t + 1)), (below, near(t)), (below + 1, near(1 - t)), (below + 2, far(2 - t))]


def _axes(
    x: Value, sizes: Sequence[int] | None, factors: Sequence[float] | None
) -> list[tuple[int, int, float]]:
    """Each resampled axis, its new size, and how far apart its results lie in the input."""
    if sizes:
        return [(axis, size, x.shape[axis] / size) for axis, size in enumerate(sizes, 2)]
    return [(axis, int(x.shape[axis] * factor), 1 / factor) for axis, factor in enumerate(factors or (), 2)]


def _read(b: Builder, x: Value, axis: int, place: Value) -> Value:
    return index_select(b, x, axis, clamp(b, place.to("int64"), 0, x.shape[axis] - 1))


def _nearest(
    offset: float, b: Builder, x: Value, sizes: Sequence[int] | None, factors: Sequence[float] | None
) -> Value:
    for axis, size, spacing in _axes(x, sizes, factors):
        x = _read(b, x, axis, (b.arange(size) + offset) * spacing)
    return x


def _weighted(
    taps: Taps,
    b: Builder,
    x: Value,
    sizes: Sequence[int] | None,
    corners: bool,
    factors: Sequence[float] | None,
) -> Value:
    for axis, size, spacing in _axes(x, sizes, factors):
        steps = b.arange(size).reshape(-1, *[1] * (x.rank - 1 - axis))
        place = steps * ((x.shape[axis] - 1) / max(1, size - 1)) if corners else (steps + 0.5) * spacing - 0.5
        x = reduce(add, [_read(b, x, axis, source) * weight for source, weight in taps(place)])
    return x


for _rank, _name in enumerate(("linear", "bilinear", "trilinear"), 1):
    COMPOSED[f"upsample_{_name}{_rank}d"] = partial(_weighted, _linear)
    COMPOSED[f"upsample_nearest{_rank}d"] = partial(_nearest, 0.0)
    COMPOSED[f"_upsample_nearest_exact{_rank}d"] = partial(_nearest, 0.5)
COMPOSED["upsample_bicubic2d"] = partial(_weighted, _cubic)
