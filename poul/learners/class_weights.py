"""Class weights go into the public log, where `negatives / positives` would count people for ever."""

from collections.abc import Iterable

import numpy as np

from poul.data.class_counts import CHOSEN_DIGITS, TYPED_DIGITS, has_digits


def coarse(weight: float) -> float:
    """Rounded if it has more digits than a person types."""
    return weight if has_digits(np.array([weight]), TYPED_DIGITS) else float(f"{weight:.{CHOSEN_DIGITS}g}")


def rounding_warnings(weights: Iterable[float]) -> list[str]:
    return [
        f"Class weights are rounded to two digits, as {weight:g} is to {coarse(weight):g}. The log is "
        "public, and a weight that was computed from the classes' counts would keep those after people left."
        for weight in weights
        if coarse(weight) != weight
    ][:1]
