"""ATen's losses, in terms of a program's operators."""

from typing import Any

from poul.capture.builder import LOWERINGS, Builder, Value, lowers
from poul.capture.lowering.arithmetic import clamp, function, magnitude, mean, total
from poul.capture.lowering.shapes import move

NONE, MEAN, SUM = range(3)  # ATen's numbers for `reduction`
LOG_FLOOR = 1e-37


def reduced(b: Builder, losses: Value, reduction: int) -> Value:
    return losses if reduction == NONE else mean(b, losses) if reduction == MEAN else total(b, losses)


def _rows(b: Builder, x: Value) -> Value:
    """One row of class scores for each target."""
    return x.reshape(1, -1) if x.rank == 1 else move(b, x, 1, -1).reshape(-1, x.shape[1])


def _by_class(
    b: Builder, losses_of: Any, target: Value, weight: Value | None, reduction: int, ignored: int | None
) -> Value:
    """`losses_of(classes, their weights)` for the targets that count; a mean divides by their weight."""
    classes = target.reshape(-1)
    skipped = None if ignored is None else classes.equals(ignored)
    classes = classes if skipped is None else skipped.choose(0, classes)
    shares = None if weight is None else weight.reshape(-1, 1).apply("embedding", classes).reshape(-1)
    losses: Value = losses_of(classes, 1 if shares is None else shares)
    if skipped is not None:
        losses, shares = skipped.choose(0.0, losses), skipped.choose(0.0, 1.0 if shares is None else shares)
    if reduction == MEAN and shares is not None:
        return total(b, losses) / total(b, shares)
    return reduced(b, losses.reshape(*target.shape), reduction)


@lowers("cross_entropy_loss")
def cross_entropy(
    b: Builder,
    logits: Value,
    target: Value,
    weight: Value | None = None,
    reduction: int = MEAN,
    ignore_index: int | None = -100,
    label_smoothing: float = 0.0,
) -> Value:
    rows = _rows(b, logits)
    spread = label_smoothing / rows.shape[1]

    def surprises() -> Value:
        return function("log_softmax", rows) * (-1 if weight is None else weight * -1)

    if target.dtype == "float32":
        wanted = _rows(b, target) * (1 - label_smoothing) + spread if label_smoothing else _rows(b, target)
        return reduced(
            b, total(b, surprises() * wanted, 1).reshape(*logits.shape[:1], *logits.shape[2:]), reduction
        )

    def losses_of(classes: Value, shares: Any) -> Value:
        losses: Value = rows.apply("cross_entropy", classes) * shares
        return (
            losses * (1 - label_smoothing) + total(b, surprises(), 1) * spread if label_smoothing else losses
        )

    return _by_class(b, losses_of, target, weight, reduction, ignore_index)


@lowers("nll_loss", "nll_loss_nd", "nll_loss2d")
def negative_log_likelihood(
    b: Builder, x: Value, target: Value, weight: Any = None, reduction: int = MEAN, ignore_index: int = -100
) -> Value:
    rows = _rows(b, x)

    def losses_of(classes: Value, shares: Any) -> Value:
        # Looking each class up makes one that is out of range skip the step.
        known = b.arange(rows.shape[1]).reshape(-1, 1).apply("embedding", classes)
        picked: Value = total(b, known.equals(b.arange(rows.shape[1])).choose(rows, 0.0), 1) * -1 * shares
        return picked

    return _by_class(b, losses_of, target, weight, reduction, ignore_index)


@lowers("binary_cross_entropy_with_logits")
def binary_with_logits(
    b: Builder, x: Value, target: Value, weight: Any = None, pos_weight: Any = None, reduction: int = MEAN
) -> Value:
    emphasis = 1 if pos_weight is None else target * (pos_weight - 1) + 1
    losses = (1 - target) * x + function("softplus", x * -1) * emphasis
    return reduced(b, losses if weight is None else losses * weight, reduction)


@lowers("binary_cross_entropy")
def binary(b: Builder, x: Value, target: Value, weight: Any = None, reduction: int = MEAN) -> Value:
    def log(p: Value) -> Value:  # torch stops at -100
        return (p < LOG_FLOOR).choose(-100.0, function("log", clamp(b, p, LOG_FLOOR)))

    losses = (target - 1) * log(1 - x) - target * log(x)
    return reduced(b, losses if weight is None else losses * weight, reduction)


@lowers("mse_loss")
def squared_error(b: Builder, x: Value, target: Value, reduction: int = MEAN) -> Value:
    return reduced(b, (x - target) * (x - target), reduction)


def _huber(x: Value, target: Value, delta: float) -> Value:
    error = magnitude(x - target)
    return (error < delta).choose(error * error * 0.5, (error - 0.5 * delta) * delta)


@lowers("kl_div")
def divergence(b: Builder, x: Value, target: Value, reduction: int = MEAN, log_target: bool = False) -> Value:
    if log_target:
        return reduced(b, function("exp", target) * (target - x), reduction)
    return reduced(b, target * (function("log", target.equals(0).choose(1.0, target)) - x), reduction)


LOWERINGS.update(
    l1_loss=lambda b, x, target, reduction=MEAN: reduced(b, magnitude(x - target), reduction),
    huber_loss=lambda b, x, target, reduction=MEAN, delta=1.0: reduced(
        b, _huber(x, target, delta), reduction
    ),
    smooth_l1_loss=lambda b, x, target, reduction=MEAN, beta=1.0: reduced(
        b, _huber(x, target, beta) / beta if beta else magnitude(x - target), reduction
    ),
)
