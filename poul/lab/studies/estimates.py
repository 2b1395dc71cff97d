"""Figures with their 95% confidence intervals."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist, fmean, stdev

Z = NormalDist().inv_cdf(0.975)
FEWEST_TRIALS = 10  # below this, a mean's interval would be far too narrow


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float

    def __format__(self, digits: str) -> str:
        return f"{self.value:{digits}} ({self.low:{digits}} to {self.high:{digits}})"


def proportion(outcomes: Sequence[bool]) -> Estimate:
    """With Wilson's score interval."""
    count, share = len(outcomes), fmean(outcomes)
    centre = (share * count + Z * Z / 2) / (count + Z * Z)
    reach = Z * math.sqrt(share * (1 - share) * count + Z * Z / 4) / (count + Z * Z)
    return Estimate(share, max(0.0, min(share, centre - reach)), min(1.0, max(share, centre + reach)))


def mean(values: Sequence[float]) -> Estimate:
    value, reach = fmean(values), Z * stdev(values) / math.sqrt(len(values))
    return Estimate(value, value - reach, value + reach)


def departs(found: Estimate, null: float) -> bool:
    """By three standard errors: more than the interval, since a study makes several such tests."""
    return abs(found.value - null) > 3 * (found.high - found.value) / Z


def better(first: Sequence[bool], second: Sequence[bool]) -> bool:
    """Whether `first` is right more often than `second`, on the same records."""
    gain = mean([float(a) - float(b) for a, b in zip(first, second, strict=True)])
    return gain.value > 0 and departs(gain, 0)
