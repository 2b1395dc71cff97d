"""The table of allowed operators: what each takes, and the type of what it gives.

A node that passes its rule here runs in both arithmetics, so nothing unchecked reaches a kernel.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import NamedTuple

from poul.protocol.errors import need
from poul.protocol.layout import FLOAT32_MAX, Type

MAX_RANK = 8
MAX_WINDOW = 4096  # of a kernel, stride, padding or dilation

# Calling a kernel, and writing one element, take about as long as so many operations of a matrix product.
NODE_FLOPS = 100_000
ELEMENT_FLOPS = 20

# A capital letter marks an operand that may be absent.
ACCEPTS = {
    "f": ("float32",),
    "i": ("int64",),
    "b": ("bool",),
    "n": ("float32", "int64"),
    "a": ("float32", "int64", "bool"),
}

FUNCTIONS = (
    *("relu", "gelu", "gelu_tanh", "silu", "tanh", "sigmoid", "softplus"),
    *("exp", "log", "sqrt", "erf", "detach"),
)

Shape = tuple[int, ...]


class Settings(NamedTuple):
    ints: Shape
    reals: tuple[float, ...]
    dtype: str


def _reads_once(settings: Settings, result: Type, *operands: Type | None) -> tuple[int, int]:
    return 0, sum(operand.size for operand in operands if operand)


@dataclass(frozen=True)
class Operator:
    """`operands` has a letter of ACCEPTS for each, or is "*" for any number. `ints=None` is any number."""

    rule: Callable[..., Type]
    operands: str
    ints: int | None = 0
    reals: int = 0
    cost: Callable[..., tuple[int, int]] = _reads_once

    def apply(self, settings: Settings, operands: Sequence[Type | None]) -> tuple[Type, int, int]:
        letters = "a" * max(1, len(operands)) if self.operands == "*" else self.operands
        need(len(operands) == len(letters), f"takes {len(letters)} operands")
        for letter, operand in zip(letters, operands, strict=True):
            fits = operand.dtype in ACCEPTS[letter.lower()] if operand else letter.isupper()
            need(fits, f"needs an operand of {' or '.join(ACCEPTS[letter.lower()])}")
        need(self.ints in (None, len(settings.ints)), f"takes {self.ints} integers")
        need(self.reals == len(settings.reals), f"takes {self.reals} real numbers")
        result = self.rule(settings, *operands)
        need(len(result.shape) <= MAX_RANK, f"gives more than {MAX_RANK} axes")
        need(min(result.shape, default=1) > 0, "gives an empty value")
        return result, *self.cost(settings, result, *operands)


def broadcast(*shapes: Shape) -> Shape:
    axes = [set(sizes) - {1} for sizes in zip_longest(*map(reversed, shapes), fillvalue=1)]
    need(all(len(sizes) < 2 for sizes in axes), "has operands whose shapes do not broadcast")
    return tuple(max(sizes, default=1) for sizes in reversed(axes))


def _one_dtype(*operands: Type) -> str:
    need(len({operand.dtype for operand in operands}) == 1, "has operands of different types")
    return operands[0].dtype


def _vectors(length: int, *operands: Type | None) -> None:
    need(all(not operand or operand.shape == (length,) for operand in operands), f"needs vectors of {length}")


def _with_size(shape: Shape, axis: int, size: int) -> Shape:
    need(axis < len(shape), "names an axis that is not there")
    return (*shape[:axis], size, *shape[axis + 1 :])


def _full(s: Settings) -> Type:
    (value,) = s.reals
    fits = {
        "float32": math.isinf(value) or abs(value) <= FLOAT32_MAX,
        "int64": value.is_integer() and abs(value) <= 2**62,
        "bool": value in (0, 1),
    }
    need(fits[s.dtype], f"has a value that is no {s.dtype}")
    return Type(s.dtype, s.ints)


def _mask(s: Settings) -> Type:
    need(0 <= s.reals[0] < 1, "needs a probability below 1")
    return Type("float32", s.ints)


def _random(s: Settings) -> Type:
    need(s.reals[0].is_integer() and 1 <= s.reals[0] <= 2**31, "needs a whole number of choices up to 2**31")
    return Type("int64", s.ints)


def _reshape(s: Settings, x: Type) -> Type:
    need(math.prod(s.ints) == x.size, "changes the number of elements")
    return Type(x.dtype, s.ints)


def _permute(s: Settings, x: Type) -> Type:
    need(sorted(s.ints) == list(range(len(x.shape))), "needs each axis once")
    return Type(x.dtype, tuple(x.shape[axis] for axis in s.ints))


def _expand(s: Settings, x: Type) -> Type:
    need(broadcast(x.shape, s.ints) == s.ints, "cannot broadcast to that shape")
    return Type(x.dtype, s.ints)


def _slice(s: Settings, x: Type) -> Type:
    axis, start, stop, step = s.ints
    need(axis < len(x.shape) and start < stop <= x.shape[axis], "reaches outside its operand")
    need(1 <= step <= x.shape[axis], "has a step outside its operand")
    return Type(x.dtype, _with_size(x.shape, axis, -((start - stop) // step)))


def _concat(s: Settings, *parts: Type) -> Type:
    (axis,) = s.ints
    need(len({_with_size(part.shape, axis, 0) for part in parts}) == 1, "has parts that do not fit together")
    return Type(_one_dtype(*parts), _with_size(parts[0].shape, axis, sum(p.shape[axis] for p in parts)))


def _embedding(s: Settings, table: Type, index: Type) -> Type:
    need(len(table.shape) == 2, "needs a table with two axes")
    need(len(s.ints) < 2 and all(row < table.shape[0] for row in s.ints), "has no such padding row")
    return Type(table.dtype, (*index.shape, table.shape[1]))


def _elementwise(s: Settings, a: Type, b: Type) -> Type:
    return Type(_one_dtype(a, b), broadcast(a.shape, b.shape))


def _comparison(s: Settings, a: Type, b: Type) -> Type:
    return Type("bool", _elementwise(s, a, b).shape)


def _where(s: Settings, condition: Type, a: Type, b: Type) -> Type:
    return Type(_one_dtype(a, b), broadcast(condition.shape, a.shape, b.shape))


def _reduction(s: Settings, x: Type) -> Type:
    need(s.ints and list(s.ints) == sorted(set(s.ints)), "needs axes in ascending order")
    need(s.ints[-1] < len(x.shape), "names an axis that is not there")
    return Type(x.dtype, tuple(1 if axis in s.ints else size for axis, size in enumerate(x.shape)))


def _along_last(s: Settings, x: Type) -> Type:
    need(x.shape, "needs an axis")
    return x


def _cross_entropy(s: Settings, logits: Type, target: Type) -> Type:
    need(len(logits.shape) == 2 and target.shape == logits.shape[:1], "needs one class for each row")
    return Type("float32", target.shape)


def _linear(s: Settings, x: Type, weight: Type, bias: Type | None) -> Type:
    need(len(weight.shape) == 2 and x.shape[-1:] == weight.shape[1:], "has a weight of the wrong shape")
    _vectors(weight.shape[0], bias)
    return Type("float32", (*x.shape[:-1], weight.shape[0]))


def _matmul(s: Settings, a: Type, b: Type) -> Type:
    need(len(a.shape) == len(b.shape) >= 2, "needs operands of one rank, at least 2")
    need(a.shape[:-2] == b.shape[:-2] and a.shape[-1] == b.shape[-2], "has shapes that do not multiply")
    return Type("float32", (*a.shape[:-1], b.shape[-1]))


def _product_cost(s: Settings, result: Type, left: Type, *others: Type | None) -> tuple[int, int]:
    # Portable arithmetic keeps a rounded copy of both operands.
    return sum(x.size for x in (left, *others) if x), 2 * result.size * left.shape[-1]


def _positions(sizes: Shape, window: Shape, stride: Shape, dilation: Shape) -> Shape:
    need(all(1 <= n <= MAX_WINDOW for n in (*window, *stride, *dilation)), "has a window out of range")
    return tuple((sizes[i] - dilation[i] * (window[i] - 1) - 1) // stride[i] + 1 for i in (0, 1))


def _padded(s: Settings, x: Type) -> Shape:
    return x.shape[2] + 2 * s.ints[2], x.shape[3] + 2 * s.ints[3]


def _conv(s: Settings, x: Type, weight: Type, bias: Type | None) -> Type:
    need(len(x.shape) == len(weight.shape) == 4, "needs operands with four axes")
    groups, filters = s.ints[6], weight.shape[0]
    need(x.shape[1] == groups * weight.shape[1] and filters % groups == 0, "has channels that do not fit")
    need(max(s.ints[2:4]) <= MAX_WINDOW, "has a padding out of range")
    _vectors(filters, bias)
    positions = _positions(_padded(s, x), weight.shape[2:], s.ints[:2], s.ints[4:6])
    return Type("float32", (x.shape[0], filters, *positions))


def _conv_cost(s: Settings, result: Type, x: Type, weight: Type, bias: Type | None) -> tuple[int, int]:
    patches_of_one_record = math.prod((*result.shape[2:], *weight.shape[2:], x.shape[1]))
    scratch = math.prod((*x.shape[:2], *_padded(s, x))) + patches_of_one_record + weight.size
    places = math.prod(weight.shape[2:])  # the backward pass makes a call for each
    calls = places * x.shape[0]
    return scratch + 1000 * places, 2 * result.size * weight.shape[1] * places + NODE_FLOPS * calls


def _pool(s: Settings, x: Type) -> Type:
    need(len(x.shape) == 4, "needs an operand with four axes")
    return Type("float32", (*x.shape[:2], *_positions(x.shape[2:], s.ints[:2], s.ints[2:], (1, 1))))


def _pool_cost(s: Settings, result: Type, x: Type) -> tuple[int, int]:
    # Pooling is far slower for each operation than a matrix product, so its reads count as elements.
    reads = result.size * s.ints[0] * s.ints[1]
    return reads, reads


def _layer_norm(s: Settings, x: Type, weight: Type | None, bias: Type | None) -> Type:
    need(x.shape and 0 <= s.reals[0] <= FLOAT32_MAX, "needs an axis and an epsilon that is not negative")
    _vectors(x.shape[-1], weight, bias)
    return x


def _batch_norm(s: Settings, x: Type, *rest: Type | None) -> Type:
    weight, bias, mean, variance, count = rest
    need(len(x.shape) > 1 and x.size > x.shape[1], "needs more than one value for each channel")
    need(0 <= s.reals[0] <= FLOAT32_MAX and 0 <= s.reals[1] <= 1, "has an epsilon or momentum out of range")
    _vectors(x.shape[1], weight, bias, mean, variance)
    need(bool(mean) == bool(variance) == bool(count), "needs all of its running statistics or none")
    need(not count or not count.shape, "needs a scalar count")
    return x


OPERATORS: dict[str, Operator] = {
    "full": Operator(_full, "", None, 1),
    "arange": Operator(lambda s: Type("int64", s.ints), "", 1),
    "mask": Operator(_mask, "", None, 1),
    "random": Operator(_random, "", None, 1),
    "cast": Operator(lambda s, x: Type(s.dtype, x.shape), "a"),
    "reshape": Operator(_reshape, "a", None),
    "permute": Operator(_permute, "a", None),
    "expand": Operator(_expand, "a", None),
    "slice": Operator(_slice, "a", 4),
    "concat": Operator(_concat, "*", 1),
    "embedding": Operator(_embedding, "ai", None),
    **dict.fromkeys(("add", "sub", "mul"), Operator(_elementwise, "nn")),
    "div": Operator(_elementwise, "ff"),
    "eq": Operator(_comparison, "aa"),
    **dict.fromkeys(("lt", "le"), Operator(_comparison, "nn")),
    "where": Operator(_where, "baa"),
    **dict.fromkeys(FUNCTIONS, Operator(lambda s, x: x, "f")),
    **dict.fromkeys(("sum", "amax"), Operator(_reduction, "n", None)),
    "mean": Operator(_reduction, "f", None),
    **dict.fromkeys(("softmax", "log_softmax"), Operator(_along_last, "f")),
    "cross_entropy": Operator(_cross_entropy, "fi"),
    "linear": Operator(_linear, "ffF", cost=_product_cost),
    "matmul": Operator(_matmul, "ff", cost=_product_cost),
    "conv": Operator(_conv, "ffF", 7, cost=_conv_cost),
    **dict.fromkeys(("max_pool", "sum_pool"), Operator(_pool, "f", 4, cost=_pool_cost)),
    "layer_norm": Operator(_layer_norm, "fFF", reals=1),
    "batch_norm": Operator(_batch_norm, "fFFFFI", reals=2),
}
