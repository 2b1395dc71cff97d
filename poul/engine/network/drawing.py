"""The batches of a plan whose sampler leaves them to the learner. docs/spec/program.md defines them."""

from typing import Any

import numpy as np

from poul.engine.learner import Array, Steps
from poul.protocol.hashing import stream
from poul.protocol.layout import Field, Layout
from poul.protocol.samplers import Indices, Words, favour_last

LARGEST_SHARE = 2**24  # of the member with the largest weight
HELD_OUT_STEPS = 2  # the most that early stopping's checks add to each step, over a stage


def class_field(layout: Layout) -> Field | None:
    """The target by which a balanced plan draws, if the records have one."""
    targets = [field for field in layout.fields if field.role == "target" and layout.task != "regression"]
    only = targets if len(targets) == 1 and targets[0].prepared.size == 1 else []
    return next((field for field in targets if field.prepared == ("int64", ())), only[0] if only else None)


def as_classes(values: Array) -> Array:
    """A label beside one logit is a float."""
    classes: Array = np.rint(np.where(np.isfinite(values), values, 0)) if values.dtype.kind == "f" else values
    return classes.ravel()


class Batches:
    """Of one stage. A held-out member is in none, unless all are held out."""

    def __init__(self, steps: Steps[Any], layout: Layout) -> None:
        schedule = self.schedule = steps.schedule
        held_out = schedule.held_out & ~schedule.held_out.all()
        self._size, self._key = schedule.plan.batch_size, schedule.stream_key
        self._trained = np.flatnonzero(~held_out)
        self.judges = np.flatnonzero(held_out)[: schedule.steps * self._size]
        self._pass: tuple[int, Indices] = -1, self._trained
        self.are_empty = False  # no trained member has any weight
        if schedule.plan.balanced and (field := class_field(layout)):
            classes = as_classes(_column(steps, layout, field))
            self._trained = self._trained[np.argsort(classes[self._trained], kind="stable")]
            _, self._firsts, counts = np.unique(classes[self._trained], return_index=True, return_counts=True)
            self._counts = counts.astype(np.uint64)
        if schedule.plan.weighted and (field := layout.field_of("weight")):
            weights = _column(steps, layout, field)
            self._ends = _share_ends(weights[self._trained])
            self.are_empty = not self._ends[-1]
            self.judges = _spread_by_weight(self.judges, weights) if len(self.judges) else self.judges

    @property
    def steps_between_checks(self) -> int:
        """A pass, and never fewer steps than a check itself takes."""
        return -(-max(len(self._trained), len(self.judges)) // self._size)

    def __call__(self, step: int) -> Indices:
        if self.schedule.plan.balanced:
            return self._balanced(step)
        if self.schedule.plan.weighted:
            return self._weighted(step)
        passes, places = np.divmod(step * self._size + np.arange(self._size), len(self._trained))
        if len(self._trained) <= self._size:  # each batch holds them all, so their order would change little
            return self._trained.take(places)
        return np.concatenate([self._order(n)[places[passes == n]] for n in np.unique(passes).tolist()])

    def _balanced(self, step: int) -> Indices:
        """First a class, and then one of its members."""
        words = stream(self._key, "balanced", step, "", 16 * self._size).view("<u8").reshape(-1, 2)
        classes = words[:, 0] % np.uint64(len(self._counts))
        places = (words[:, 1] % self._counts[classes]).astype(np.int64)
        batch: Indices = self._trained[self._firsts[classes] + places]
        return batch

    def _weighted(self, step: int) -> Indices:
        words = stream(self._key, "weighted", step, "", 8 * self._size).view("<u8")
        batch: Indices = self._trained[self._ends.searchsorted(words % self._ends[-1], "right")]
        return batch

    def _order(self, number: int) -> Indices:
        if self._pass[0] != number:
            draws = stream(self._key, "pass", number, "", 8 * len(self._trained)).view("<u8")
            if not number:
                older = len(self.schedule.members) - self.schedule.newest
                favour_last(draws, int(np.count_nonzero(self._trained >= older)))
            self._pass = number, self._trained[np.argsort(draws, kind="stable")]
        return self._pass[1]


def _column(steps: Steps[Any], layout: Layout, field: Field) -> Array:
    return np.concatenate([layout.split(rows)[field.name] for rows in steps.chunks()])


def _share_ends(weights: Array) -> Words:
    """The running sum of the weights as whole numbers, in which no rounding can differ between machines."""
    sound = np.where(np.isfinite(weights) & (weights > 0), weights, 0).astype(np.float64)
    shares = np.ceil(sound / sound.max() * LARGEST_SHARE) if sound.any() else sound
    return shares.astype(np.uint64).cumsum()


def _spread_by_weight(members: Indices, weights: Array) -> Indices:
    """As many again, each as often as its weight says."""
    ends, count = _share_ends(weights[members]), len(members)
    if not ends[-1]:
        return members[:0]
    whole, rest = divmod(int(ends[-1]), count)
    numbers = np.arange(count, dtype=np.uint64)
    marks = numbers * np.uint64(whole) + numbers * np.uint64(rest) // np.uint64(count)
    spread: Indices = members[ends.searchsorted(marks, "right")]
    return spread
