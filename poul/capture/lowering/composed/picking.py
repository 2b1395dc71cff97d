"""The rarer ways to pick, place and rearrange elements."""

import math
from collections.abc import Sequence
from typing import Any

from poul.capture.builder import COMPOSED, Builder, Cannot, Operand, Value, common_shape, composes
from poul.capture.lowering.arithmetic import largest, total
from poul.capture.lowering.shapes import gather, index_select, move, positions, repeat, unsqueeze


def checked(index: Value, length: int) -> Value:
    """Looking an index up makes one that is out of range skip the step."""
    return index.builder.arange(length).reshape(-1, 1).apply("embedding", index).reshape(*index.shape)


def _aims(b: Builder, x: Value, dim: int, index: Value) -> Value:
    """For each element of `x`, with `dim` last, which of the indices name it, along one more axis."""
    wanted = unsqueeze(b, checked(index, x.shape[dim]).swap(dim, -1), -2)
    return wanted.equals(b.arange(x.shape[dim]).reshape(-1, 1))


def _fitted(x: Value, dim: int, index: Value, source: Operand) -> Value:
    if any(index.shape[axis] != x.shape[axis] for axis in range(x.rank) if axis != x.axis(dim)):
        raise Cannot("give the index the tensor's own size on every other axis")
    values = x.builder.lift(source, x.dtype)
    for axis in range(values.rank):
        values = values.cut(axis, 0, index.shape[axis])
    return values.expand(*index.shape)


@composes("scatter")
def scatter(b: Builder, x: Value, dim: int, index: Value, source: Operand) -> Value:
    """Of several values for one place, the last stays."""
    values, aims = _fitted(x, dim, index, source), _aims(b, x, dim, index)
    last = largest(b, aims.choose(positions(aims, -1), -1), -1).swap(dim, -1)
    return (last < 0).choose(x, gather(b, values, dim, (last < 0).choose(0, last)))


@composes("scatter_add")
def scatter_add(b: Builder, x: Value, dim: int, index: Value, source: Value) -> Value:
    values = unsqueeze(b, _fitted(x, dim, index, source).swap(dim, -1), -2)
    return x + total(b, _aims(b, x, dim, index).choose(values, False), -1).swap(dim, -1)


@composes("index_add")
def index_add(b: Builder, x: Value, dim: int, index: Value, source: Value, alpha: float = 1) -> Value:
    spread = index.reshape(-1, *[1] * (x.rank - 1 - x.axis(dim))).expand(*source.shape)
    return scatter_add(b, x, dim, spread, source * alpha)


@composes("index_put")
def assign_by_mask(b: Builder, x: Value, indices: Sequence[Any], value: Value, add: bool = False) -> Value:
    *skipped, mask = indices
    if any(skipped) or mask.dtype != "bool" or value.size != 1:
        raise Cannot("assign one number through one boolean mask, or use torch.where or scatter")
    chosen: Value = mask.reshape(*mask.shape, *[1] * (x.rank - mask.rank - len(skipped)))
    return chosen.choose(x + value.reshape() if add else value.reshape(), x)


@composes("take_along_dim")
def take_along(b: Builder, x: Value, index: Value, dim: int) -> Value:
    axis = x.axis(dim)
    shape = list(common_shape(*((*v.shape[:axis], 1, *v.shape[axis + 1 :]) for v in (x, index))))
    x, index = (v.expand(*shape[:axis], v.shape[axis], *shape[axis + 1 :]) for v in (x, index))
    return gather(b, x, dim, index)


@composes("repeat_interleave")
def repeat_each(b: Builder, x: Value, repeats: Any, dim: int | None = None, **_: Any) -> Value:
    if not isinstance(repeats, int):
        raise Cannot("repeat every element equally often, with a plain integer")
    if dim is None:
        return repeat_each(b, x.reshape(-1), repeats, 0)
    before, after = x.shape[: x.axis(dim) + 1], x.shape[x.axis(dim) + 1 :]
    return x.reshape(*before, 1, *after).expand(*before, repeats, *after).reshape(*before[:-1], -1, *after)


@composes("diagonal")
def diagonal(b: Builder, x: Value, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Value:
    rest = [axis for axis in range(x.rank) if axis not in (x.axis(dim1), x.axis(dim2))]
    x = x.permute(*rest, x.axis(dim1), x.axis(dim2))
    x = x.cut(-2, max(0, -offset), x.shape[-2]).cut(-1, max(0, offset), x.shape[-1])
    length = min(x.shape[-2:])
    return total(b, identity(b, length).choose(x.cut(-2, 0, length).cut(-1, 0, length), False), -1)


@composes("eye")
def identity(b: Builder, rows: int, columns: int | None = None, **_: Any) -> Value:
    return b.arange(rows).reshape(-1, 1).equals(b.arange(columns or rows))


@composes("diag_embed")
def on_diagonal(b: Builder, x: Value) -> Value:
    return identity(b, x.shape[-1]).choose(unsqueeze(b, x, -1), False)


@composes("unfold")
def windows_along(b: Builder, x: Value, dim: int, size: int, step: int) -> Value:
    axis, starts = x.axis(dim), b.arange((x.shape[dim] - size) // step + 1) * step
    picked = index_select(b, x, axis, starts.reshape(-1, 1) + b.arange(size))
    return move(b, picked.reshape(*x.shape[:axis], -1, size, *x.shape[axis + 1 :]), axis + 1, -1)


@composes("pixel_shuffle")
def pixel_shuffle(b: Builder, x: Value, factor: int) -> Value:
    *outer, _, height, width = x.shape
    blocks = x.reshape(-1, factor, factor, height, width).permute(0, 3, 1, 4, 2)
    return blocks.reshape(*outer, -1, height * factor, width * factor)


@composes("pixel_unshuffle")
def pixel_unshuffle(b: Builder, x: Value, factor: int) -> Value:
    outer, (height, width) = x.shape[:-3], (size // factor for size in x.shape[-2:])
    return (
        x.reshape(-1, height, factor, width, factor).permute(0, 2, 4, 1, 3).reshape(*outer, -1, height, width)
    )


@composes("channel_shuffle")
def channel_shuffle(b: Builder, x: Value, groups: int) -> Value:
    return x.reshape(x.shape[0], groups, -1, math.prod(x.shape[2:])).swap(1, 2).reshape(*x.shape)


COMPOSED.update(
    tile=lambda b, x, repeats: repeat(b, x, [*[1] * (x.rank - len(repeats)), *repeats]),
    diag=lambda b, x: on_diagonal(b, x) if x.rank == 1 else diagonal(b, x),
    trace=lambda b, x: total(b, diagonal(b, x)),
    outer=lambda b, x, y: x.reshape(-1, 1) * y,
)
