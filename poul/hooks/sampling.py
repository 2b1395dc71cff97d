"""Whether a loader's weights are those by which the run draws. It may still list people who have left."""

import warnings
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from torch.utils.data import WeightedRandomSampler

from poul.capture.datasets.lengths import further_padded
from poul.capture.datasets.reading import read_dataset
from poul.capture.datasets.weights import (
    ROUNDING,
    WEIGHT,
    class_weights_of,
    record_classes,
    sampler_problem,
    without_weights,
)
from poul.data import Records, Schema
from poul.data.class_counts import PRINTED, is_proportional
from poul.data.people import RecordMetadata
from poul.engine.learner import Array
from poul.hooks.loop.owed import Loop
from poul.protocol.errors import InputError
from poul.protocol.hashing import Bytes, tagged_rows

REMEDY = "remove it, since the run draws by {}, or seal a new run with it as weights="
OTHER_ITEMS = "its items are not the run's records"


def weights_problem(sampler: WeightedRandomSampler, data: Any, loop: Loop) -> str | None:
    if not loop.plan.weighted and not loop.plan.balanced:
        return "give it to Run.create too, as weights="
    if problem := sampler_problem(sampler):
        return problem
    weights = sampler.weights.numpy()
    try:
        if len(weights) != len(data) or loop.schema.source != "fields":
            problem = OTHER_ITEMS
        elif loop.plan.balanced:
            problem = _unbalanced(_read(data, loop.schema), weights)
        else:
            problem = _unsealed(_read(data, loop.schema), weights, loop.sealed_rows())
    except InputError:
        problem = OTHER_ITEMS
    sealed = "balanced=True" if loop.plan.balanced else "the sealed weights"
    return problem and f"{problem}; {REMEDY.format(sealed)}"


def _read(data: Any, schema: Schema) -> Records:
    plain = without_weights(schema).with_people((), ())
    if not plain.padding:
        return read_dataset(data, plain, RecordMetadata())
    with warnings.catch_warnings(action="ignore"):  # Run.create has said which texts are cut
        return further_padded(data, RecordMetadata(), plain)


def _unbalanced(records: Records, weights: Array) -> str | None:
    classes = record_classes(records)
    by_class = None if classes is None else class_weights_of(classes, weights)
    balances = by_class and is_proportional(by_class[0], 1 / by_class[1], PRINTED)
    return None if balances else "its weights do not make the classes equally likely"


def _unsealed(records: Records, weights: Array, sealed: Iterable[Bytes]) -> str | None:
    """Records are matched by their contents, so the order is free. So is the scale."""
    given: dict[bytes, list[float]] = {}
    keys = (key for chunk in records.chunks() for key in _keys(chunk.rows))
    for key, weight in zip(keys, weights.tolist(), strict=True):
        given.setdefault(key, []).append(weight)
    pairs: set[tuple[bytes, float]] = set()
    for rows in sealed:
        own = rows[:, -WEIGHT.nbytes :].copy().view("<f4").ravel().tolist()
        pairs.update(
            pair for pair in zip(_keys(rows[:, : -WEIGHT.nbytes]), own, strict=True) if pair[0] in given
        )
    if not pairs:
        return OTHER_ITEMS
    largest = dict(sorted(pairs))  # equal records may have several weights
    ratios = [max(given[key]) / weight for key, weight in largest.items() if weight]
    for scale in (1.0, float(np.median(ratios or 1))):
        if all(any(abs(g - scale * w) <= ROUNDING * g for g in given[key]) for key, w in pairs):
            return None
    return "its weights are not those that were sealed"


def _keys(rows: Bytes) -> Iterator[bytes]:
    return map(bytes, tagged_rows("sampler-row", rows))
