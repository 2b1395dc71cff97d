"""The learning-rate schedule. It uses basic operations only, since libraries' `cos` differ. No torch."""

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

    if progress(step) < plan.warmup:
        return min(1.0, progress(step + 1) / plan.warmup)
    return decay((progress(step) - plan.warmup) / (1.0 - plan.warmup))
