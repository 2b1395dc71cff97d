"""The settings that follow the number of records, unless the user gives them. No record's value has a say."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from poul.protocol.layout import Layout

SHARD_RECORDS = 20_000  # a network loses accuracy on fewer, and the vote wins little of it back
MOST_SHARDS = 20  # each makes a prediction dearer


class Course(NamedTuple):
    """How long a kind of model trains."""

    epochs: int  # at least
    steps: int  # of a shard, at least
    slices: int  # at most
    shard_records: int = SHARD_RECORDS
    slice_records: int = 200  # slicing fewer saves next to nothing
    most_epochs: int = 300  # for the sake of the steps


FROM_SCRATCH = Course(epochs=10, steps=500, slices=5)
IMAGES = FROM_SCRATCH._replace(epochs=20)  # they still gain where a table has begun to overfit
PRIVATE = Course(epochs=5, steps=0, slices=5)  # each further step spends privacy


def course_for(settings: Mapping[str, Any], layout: Layout, has_base: bool) -> Course:
    if "dp_noise" in settings:
        return PRIVATE
    has_images = any(field.role == "input" and len(field.shape) == 3 for field in layout.fields)
    return IMAGES if has_images and not has_base else FROM_SCRATCH


def sized(settings: Mapping[str, Any], records: int, batch_size: int, course: Course) -> dict[str, Any]:
    """With shards, slices and epochs. The slices that poul chooses leave each stage a whole pass."""
    numbers = (settings.get(name, 1) for name in ("shards", "slices", "epochs", "batch_size"))
    if not all(isinstance(number, int) and number > 0 for number in numbers):
        return dict(settings)  # the plan names the fault
    shards = settings.get("shards", min(MOST_SHARDS, max(1, records // course.shard_records)))
    members, batch_size = max(1, records // shards), settings.get("batch_size", batch_size)
    for_steps = min(course.most_epochs, -(-course.steps * batch_size // members))
    epochs = settings.get("epochs", max(course.epochs, for_steps))
    slices = max(1, min(course.slices, members // course.slice_records, 2 * epochs - 1))
    slices = 1 if settings.get("patience") else slices  # the stage of a slice is too short to stop in
    chosen = {"slices": slices, "epochs": epochs} | ({} if "capacity" in settings else {"shards": shards})
    return chosen | dict(settings)
