"""A data set's weights for sampling. Each is part of its record, and so leaves with it."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np
from msgspec.structs import replace
from torch.utils.data import WeightedRandomSampler

from poul.capture.datasets.items import as_array
from poul.capture.datasets.reading import per_item
from poul.data import Chunk, Records, Schema
from poul.data.class_counts import PRINTED, Floats, follows_counts, is_proportional
from poul.engine.learner import Array
from poul.engine.network.drawing import as_classes, class_field
from poul.protocol.errors import InputError
from poul.protocol.layout import FLOAT32_MAX, Field, canonical_floats

WEIGHT = Field("sampling weight", "float32", role="weight")  # no argument of a model can have that name
ROUNDING = 1e-5


def sampler_problem(sampler: WeightedRandomSampler) -> str | None:
    if type(sampler).__iter__ is not WeightedRandomSampler.__iter__:
        return (
            f"poul draws by the weights alone, and not as a {type(sampler).__name__} does; give its .weights"
        )
    if not sampler.replacement:
        return "poul draws by weight with replacement; give the sampler replacement=True"
    if sampler.num_samples != len(sampler.weights):
        return (
            "an epoch has a draw for each record; give the sampler num_samples=len(data), and set the epochs"
        )
    return None


def read_weights(data: Any, given: Any) -> Array:
    """From a sampler, a key of dict items, or a number for each item."""
    if isinstance(given, WeightedRandomSampler):
        if problem := sampler_problem(given):
            raise InputError(problem)
        given = given.weights
    values = per_item(data, given, "weights")
    weights = as_array(list(values) if isinstance(values, Iterator) else values)
    if weights is None or weights.shape != (len(data),):
        raise InputError(f"`weights` must be {len(data):,} numbers, one for each item, in the data's order")
    if not ((weights >= 0) & (weights <= FLOAT32_MAX)).all() or not weights.astype(np.float32).any():
        raise InputError("`weights` must be finite and not negative, and one must be above 0")
    return weights.astype(np.float64)


def record_classes(records: Records) -> Array | None:
    """Those by which a balanced plan would draw, if the targets are classes and not amounts."""
    if (field := class_field(records.layout)) is None:
        return None
    values = records.column(field.name)
    is_amount = values.dtype.kind == "f" and records.layout.task == "custom"
    return None if is_amount and not np.isin(values, (0, 1)).all() else as_classes(values)


def class_weights_of(classes: Array, weights: Array) -> tuple[Floats, Floats] | None:
    """Each class's weight and count, if a record's weight follows from its class."""
    _, firsts, places, counts = np.unique(classes, return_index=True, return_inverse=True, return_counts=True)
    if not np.allclose(weights, weights[firsts][places], ROUNDING, 0):
        return None
    return weights[firsts].astype(np.float64), counts.astype(np.float64)


def only_balance_classes(records: Records, weights: Array) -> bool:
    """Such weights hold the classes' counts, so they would go on counting people who have left."""
    classes = record_classes(records)
    if classes is None or (by_class := class_weights_of(classes, weights)) is None:
        return False
    each, counts = by_class
    if follows_counts(each, counts, records.count):
        return is_proportional(each, 1 / counts, PRINTED)
    return is_proportional(each, 1 / counts, ROUNDING) and bool(np.ptp(counts))


def with_weights(records: Records, weights: Array) -> Records:
    stored = canonical_floats(weights.astype("<f4")).view(np.uint8).reshape(-1, WEIGHT.nbytes)

    def chunks() -> Iterator[Chunk]:
        start = 0
        for chunk in records.chunks():
            own, start = stored[start : start + len(chunk.rows)], start + len(chunk.rows)
            yield dataclasses.replace(chunk, rows=np.concatenate([chunk.rows, own], axis=1))

    schema = _with_fields(records.schema, (*records.layout.fields, WEIGHT))
    return dataclasses.replace(records, schema=schema, chunks=chunks)


def without_weights(schema: Schema) -> Schema:
    """That of the items themselves."""
    return _with_fields(schema, tuple(field for field in schema.layout.fields if field != WEIGHT))


def _with_fields(schema: Schema, fields: tuple[Field, ...]) -> Schema:
    schema = replace(schema, layout=replace(schema.layout, fields=fields))
    return replace(schema, format=schema.oldest_format)
