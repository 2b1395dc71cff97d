"""The learning-rate schedule. It uses basic operations only, since libraries' `cos` differ. No torch."""

from bisect import bisect_right
from collections.abc import Sequence

from poul.engine.network.tables import SCHEDULES
from poul.protocol.plan import Plan
from poul.protocol.schedule import Schedule


def stage_rate(schedule: Schedule, step: int) -> float:
    return rate(schedule.plan, schedule.slice, step, schedule.steps)


def rate(plan: Plan, slice_index: int, step: int, steps: int) -> float:
    """What multiplies each group's learning rate at `step` of a stage with `steps` steps.

    One curve runs across the sealed stages, of which stage r takes a share in proportion to r + 1, as
    its steps do when slices are equal. A slice added later repeats the last stage's part.
    """
    decay = SCHEDULES[plan.schedule]
    r = min(slice_index, plan.slices - 1)
    before, whole = r * (r + 1) // 2, plan.slices * (plan.slices + 1) // 2

    def progress(done: int) -> float:
        return (before * steps + (r + 1) * done) / (whole * steps)

    factor = _on_curve(plan.curve, before * steps + (r + 1) * step, whole * steps) if plan.curve else 1.0
    if progress(step) < plan.warmup:
        return min(1.0, progress(step + 1) / plan.warmup) * factor
    return decay((progress(step) - plan.warmup) / (1.0 - plan.warmup)) * factor


def _on_curve(curve: Sequence[tuple[int, float]], done: int, total: int) -> float:
    """At the scheduler's step that has the same share of its own course behind it."""
    step = done * (curve[-1][0] + 1) // total
    index = bisect_right(curve, step, key=lambda point: point[0]) - 1
    start, low = curve[index]
    if index == len(curve) - 1:
        return low
    end, high = curve[index + 1]
    return low + (high - low) * ((step - start) / (end - start))
