"""A data set's items as named arrays, and batches in the form of those items."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from poul.data import Schema
from poul.protocol.errors import InputError
from poul.protocol.schema import INPUT, TARGET

Key = str | int | None  # into a dict or a tuple; None is the item itself


def keys_of(item: object) -> list[Key]:
    if isinstance(item, Mapping):
        return list(item)
    return list(range(len(item))) if isinstance(item, tuple | list) else [None]


def tuple_names(inputs: int, targets: int) -> list[str]:
    """`x` alone is kept for items that are bare tensors, so that batches can take the same form."""
    first = [INPUT] if inputs == 1 and targets else [f"{INPUT}{n}" for n in range(inputs)]
    return first + ([TARGET] if targets == 1 else [f"{TARGET}{n}" for n in range(targets)])


def as_array(value: object) -> NDArray[Any] | None:
    """None for anything but numbers of one shape."""
    if isinstance(value, Tensor):
        tensor = value.detach().cpu()
        return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy()
    try:
        array = np.asarray(value)
    except ValueError:
        return None
    return array if array.dtype.kind in "biuf" else None


def part_of(item: Any, key: Key, number: int) -> NDArray[Any]:
    try:
        value = item if key is None else item[key]
    except (KeyError, IndexError, TypeError):
        raise InputError(f"item {number} of the data has no {described(key)}; all need one form") from None
    array = as_array(value)
    if array is None:
        raise InputError(
            f"the {described(key)} of item {number} is a {type(value).__name__}, not an array of numbers; "
            "tokenize text, turn images into tensors, and give several arrays as a flat tuple or dict"
        )
    return array


def described(key: Key) -> str:
    return "value" if key is None else f"entry {key!r}"


def field_keys(schema: Schema, item: object) -> dict[str, Key]:
    """Where an item holds each of the schema's fields."""
    names, keys = [field.name for field in schema.layout.fields], keys_of(item)
    if isinstance(item, Mapping):
        return {name: "label" if name == "labels" and name not in item else name for name in names}
    if len(keys) != len(names):
        raise InputError(f"the run's records have the fields {', '.join(names)}; an item has {len(keys)}")
    return dict(zip(names, keys, strict=True))


def in_form(schema: Schema, batch: Mapping[str, Tensor], names: Sequence[str]) -> Any:
    """What a DataLoader would yield. A schema of fields lists columns only if its items were dicts."""
    if schema.source == "fields" and schema.columns:
        return {name: batch[name] for name in names}
    if len(names) == 1 and names != tuple_names(1, 0):
        return batch[names[0]]
    return tuple(batch[name] for name in names)
