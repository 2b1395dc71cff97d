"""Distances, products of several factors, and the losses with a margin."""

import math
import string
from collections.abc import Sequence
from typing import Any

from poul.capture.builder import COMPOSED, Builder, Cannot, Value, composes
from poul.capture.lowering import arithmetic, layers
from poul.capture.lowering.arithmetic import Dims, clamp, function, largest, magnitude, mean, power, total
from poul.capture.lowering.composed.picking import checked
from poul.capture.lowering.losses import MEAN, reduced
from poul.capture.lowering.shapes import gather, unsqueeze


@composes("linalg_vector_norm", "norm")
def norm(b: Builder, x: Value, order: Any = 2, dim: Dims = None, keepdim: bool = False, **_: Any) -> Value:
    if order in (1, 2, None):
        return arithmetic.norm(b, x, order, dim, keepdim)
    if order == math.inf:
        return largest(b, magnitude(x), dim, keepdim)
    if order <= 0:
        raise Cannot("use a norm of a positive order")
    return power(b, total(b, power(b, magnitude(x), order), dim, keepdim), 1 / order)


@composes("pairwise_distance")
def distance(
    b: Builder, x: Value, y: Value, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False
) -> Value:
    return norm(b, x - y + eps, p, -1, keepdim)


@composes("cdist")
def all_distances(b: Builder, x: Value, y: Value, p: float = 2.0, *_: Any) -> Value:
    return norm(b, unsqueeze(b, x, -2) - unsqueeze(b, y, -3), p, -1)


@composes("bilinear")
def bilinear(b: Builder, x: Value, y: Value, weight: Value, bias: Value | None = None) -> Value:
    halves = layers.linear(b, y, weight.reshape(-1, y.shape[-1])).reshape(*y.shape[:-1], *weight.shape[:2])
    result = total(b, halves * unsqueeze(b, x, -2), -1)
    return result if bias is None else result + bias


def _spelt_out(equation: str, operands: Sequence[Value]) -> tuple[list[str], str]:
    """The operands' letters and the result's, with no ellipsis."""
    given, arrow, wanted = equation.replace(" ", "").partition("->")
    pairs = list(zip(given.split(","), operands, strict=True))
    spare = "".join(c for c in string.ascii_letters if c not in equation)
    hidden = [spare[: x.rank - len(term) + 3][::-1] if "..." in term else "" for term, x in pairs]
    once = "".join(sorted(c for c in given if c.isalpha() and given.count(c) == 1))
    terms = [term.replace("...", letters) for (term, _), letters in zip(pairs, hidden, strict=True)]
    return terms, (wanted if arrow else f"...{once}").replace("...", max(hidden, key=len))


@composes("einsum")
def einsum(b: Builder, equation: str, operands: Sequence[Value], path: Any = None) -> Value:
    """Two operands at a time, from the left."""
    terms, wanted = _spelt_out(equation, operands)
    if any(len(set(term)) < len(term) for term in terms):
        raise Cannot("repeat no letter within an operand; use torch.diagonal")
    result, letters = operands[0], terms[0]
    for index, term in enumerate(terms[1:], 1):
        needed = wanted + "".join(terms[index + 1 :])
        kept = "".join(c for c in dict.fromkeys(letters + term) if c in needed)
        result, letters = layers.einsum(b, f"{letters},{term}->{kept}", [result, operands[index]]), kept
    if unwanted := [axis for axis, c in enumerate(letters) if c not in wanted]:
        result = total(b, result, unwanted)
    return result.permute(*([c for c in letters if c in wanted].index(c) for c in wanted))


@composes("triplet_margin_loss")
def triplet(
    b: Builder,
    anchor: Value,
    positive: Value,
    negative: Value,
    margin: float = 1.0,
    p: float = 2.0,
    eps: float = 1e-6,
    swap: bool = False,
    reduction: int = MEAN,
) -> Value:
    far = distance(b, anchor, negative, p, eps)
    if swap:
        far = arithmetic.minimum(b, far, distance(b, positive, negative, p, eps))
    return reduced(b, clamp(b, distance(b, anchor, positive, p, eps) - far + margin, 0), reduction)


@composes("cosine_embedding_loss")
def cosine_embedding(
    b: Builder, x: Value, y: Value, target: Value, margin: float = 0.0, reduction: int = MEAN
) -> Value:
    lengths = (total(b, x * x, -1) + 1e-12) * (total(b, y * y, -1) + 1e-12)
    cosine = total(b, x * y, -1) / function("sqrt", lengths)
    apart = target.equals(-1).choose(clamp(b, cosine - margin, 0), 0.0)
    return reduced(b, target.equals(1).choose(1 - cosine, apart), reduction)


@composes("hinge_embedding_loss")
def hinge_embedding(b: Builder, x: Value, target: Value, margin: float = 1.0, reduction: int = MEAN) -> Value:
    losses = target.equals(1).choose(0.0, clamp(b, margin - x, 0)) + target.equals(-1).choose(0.0, x)
    return reduced(b, losses, reduction)


@composes("multi_margin_loss")
def multi_margin(
    b: Builder,
    x: Value,
    target: Value,
    p: int = 1,
    margin: float = 1,
    weight: Any = None,
    reduction: int = MEAN,
) -> Value:
    rows, classes = x.reshape(-1, x.shape[-1]), checked(target, x.shape[-1]).reshape(-1, 1)
    hinges = power(b, function("relu", rows - gather(b, rows, 1, classes) + margin), p)
    losses = mean(b, classes.equals(b.arange(x.shape[-1])).choose(0.0, hinges), 1)
    shares = 1 if weight is None else gather(b, weight, 0, classes.reshape(-1))
    return reduced(b, (losses * shares).reshape(*target.shape), reduction)


@composes("multilabel_margin_loss")
def multilabel_margin(b: Builder, x: Value, target: Value, reduction: int = MEAN) -> Value:
    """A row of `target` lists classes, up to its first negative entry."""
    listed = arithmetic.cumulative(b, target < 0, -1).equals(0)
    classes = unsqueeze(b, checked(listed.choose(target, 0), x.shape[-1]), -1)
    times = total(b, unsqueeze(b, listed, -1).choose(classes.equals(b.arange(x.shape[-1])), False), -2)
    hinges = function("relu", 1 - (unsqueeze(b, x, -1) - unsqueeze(b, x, -2)))
    return reduced(
        b, mean(b, total(b, hinges * unsqueeze(b, times.equals(0), -2), -1) * times, -1), reduction
    )


@composes("poisson_nll_loss")
def poisson(
    b: Builder, x: Value, target: Value, log_input: bool, full: bool, eps: float, reduction: int
) -> Value:
    losses = function("exp", x) - target * x if log_input else x - target * function("log", x + eps)
    if full:
        n = clamp(b, target, 1)
        stirling = n * function("log", n) - n + function("log", n * (2 * math.pi)) * 0.5
        losses = losses + (target > 1).choose(stirling, 0.0)
    return reduced(b, losses, reduction)


COMPOSED.update(
    margin_ranking_loss=lambda b, x, y, target, margin=0.0, reduction=MEAN: reduced(
        b, clamp(b, (y - x) * target + margin, 0), reduction
    ),
    soft_margin_loss=lambda b, x, target, reduction=MEAN: reduced(
        b, function("softplus", x * target * -1), reduction
    ),
)
