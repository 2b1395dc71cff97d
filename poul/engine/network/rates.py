"""The learning-rate schedule. It uses basic operations only, since libraries' `cos` differ. No torch."""

import math
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from poul.protocol.plan import Plan
from poul.protocol.schedule import Schedule

Real = TypeVar("Real", float, NDArray[np.float64])


def cos_pi(x: Real) -> Real:
    """cos(pi * x) for x from 0 to 1, as the Taylor series of sin(pi * (1/2 - x))."""
    angle = (0.5 - x) * math.pi
    square = angle * angle
    series = 1.0 - square / (20.0 * 21.0)
    for n in range(18, 0, -2):
        series = 1.0 - square / (n * (n + 1.0)) * series
    return angle * series


def stage_rate(schedule: Schedule, step: int) -> float:
    return rate(schedule.plan, schedule.slice, step, schedule.steps)


def rate(plan: Plan, slice_index: int, step: int, steps: int) -> float:
    """What multiplies each group's learning rate at `step` of a stage with `steps` steps.

    One curve runs across the sealed stages, of which stage r takes a share in proportion to r + 1, as
    its steps do when slices are equal. A slice added later repeats the last stage's part.
    """
    r = min(slice_index, plan.slices - 1)
    before, whole = r * (r + 1) // 2, plan.slices * (plan.slices + 1) // 2

    def progress(done: int) -> float:
        return (before * steps + (r + 1) * done) / (whole * steps)

    if progress(step) < plan.warmup:
        return min(1.0, progress(step + 1) / plan.warmup)
    decayed = (progress(step) - plan.warmup) / (1.0 - plan.warmup)
    if plan.schedule == "linear/1":
        return 1.0 - decayed
    if plan.schedule == "cosine/1":
        return min(1.0, max(0.0, 0.5 + 0.5 * cos_pi(decayed)))
    return 1.0
