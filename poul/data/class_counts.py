"""Tells weights that were computed from the classes' counts from those that a person chose."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

CHOSEN_DIGITS = 2  # a person writes 20 or 2.5, which may equal a ratio of counts by chance
TYPED_DIGITS = 3  # a longer number was computed
FLOAT32_ROUNDING = 1e-6
PRINTED = 0.02  # how far a weight moves when it is printed and pasted
SMOOTHED = 1e-3  # and when a small number guards its division
RESAMPLED = 0.25  # and when it is counted before a split
CORRELATED = 0.9


def has_digits(values: NDArray[Any], digits: int) -> bool:
    rounded = [float(f"{value:.{digits}g}") for value in values]
    return np.allclose(values, rounded, FLOAT32_ROUNDING, 0)


def follows_counts(weights: Floats, counts: Floats, total: float) -> bool:
    """For a weight of each class, in any scale, or of each label's positives."""
    known = (counts > 0) & (weights > 0) & np.isfinite(weights)
    weights, counts = weights[known], counts[known]
    if len(weights) < 2:
        return False
    if counts.max() > 1 and any(
        np.allclose(weights, own, FLOAT32_ROUNDING, 0) for own in (counts, 1 / counts)
    ):
        return True
    is_round = has_digits(weights, CHOSEN_DIGITS)
    if np.ptp(weights) == 0 or (is_round and has_digits(weights / weights.min(), CHOSEN_DIGITS)):
        return False
    tolerance = FLOAT32_ROUNDING if is_round else PRINTED
    if any(is_proportional(weights, usual, tolerance) for usual in _usual_weights(counts, total)):
        return True
    is_typed = has_digits(weights, TYPED_DIGITS) or has_digits(weights / weights.min(), TYPED_DIGITS)
    return not is_typed and not has_digits(1 / weights, 1) and _are_related(weights, counts)


def follows_share(weight: float, positives: float, total: float, *, loosely: bool) -> bool:
    """For one number beside two classes. Without `loosely`, it may be any constant of a loss."""
    own, counts = np.array([weight]), np.array([positives, total - positives])
    if not counts.all() or not 0 < weight < np.inf or has_digits(own, CHOSEN_DIGITS):
        return False
    odds, is_typed = counts[::-1] / counts, has_digits(own, TYPED_DIGITS)
    usual = np.concatenate([odds, odds**0.5, counts / total, total / counts, total / counts / 2, 1 / counts])
    if not loosely:
        tolerance = 5 * SMOOTHED if is_typed else SMOOTHED
        return not has_digits(1 / own, CHOSEN_DIGITS) and bool(np.isclose(weight, usual, tolerance, 0).any())
    is_near_odds = not is_typed and np.isclose(weight, odds[0], RESAMPLED, 0)
    return bool(is_near_odds or np.isclose(weight, usual, PRINTED, 0).any())


def is_proportional(weights: Floats, others: Floats, tolerance: float) -> bool:
    if not (others > 0).all():
        return False
    ratios = weights / others
    return bool(np.ptp(ratios) <= tolerance * ratios.max())


def _usual_weights(counts: Floats, total: float) -> Iterator[Floats]:
    odds = (total - counts) / counts
    yield from (1 / counts, counts**-0.5, counts, total - counts, odds, odds**0.5, 1 / np.log1p(counts))


def _are_related(weights: Floats, counts: Floats) -> bool:
    """By whatever formula, and perhaps through the counts of a larger set."""
    if np.ptp(counts) == 0:
        return False
    ranks = [np.sort(values).searchsorted(values) for values in (weights, counts)]
    return any(np.abs(np.corrcoef(pair)).min() > CORRELATED for pair in (ranks, np.log([weights, counts])))
