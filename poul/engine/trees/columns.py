"""Records' bytes as trees read them: columns of numbers, columns of categories, and targets."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from poul.engine.trees.program import kind_of
from poul.protocol.hashing import Bytes
from poul.protocol.layout import FLOAT32_MAX, Layout

Singles = NDArray[np.float32]
Doubles = NDArray[np.float64]
Integers = NDArray[np.int64]


def blocks(layout: Layout, rows: Bytes, kind: str) -> Iterator[NDArray[Any]]:
    """Each field of that kind, by record and element. They are views, so a large shard is not copied."""
    start = 0
    for field in layout.fields:
        if kind_of(field) == kind:
            block = rows[:, start : start + field.nbytes]
            yield block != 0 if field.dtype == "bool" else block.view(field.stored_as)
        start += field.nbytes


def as_numbers(values: NDArray[Any]) -> Singles:
    """A fresh array, in which an infinity is the largest number and zero has no sign."""
    with np.errstate(invalid="ignore"):
        numbers: Singles = values.astype(np.float32, order="C")
        numbers.clip(-FLOAT32_MAX, FLOAT32_MAX, out=numbers)
        numbers += np.float32(0)
    return numbers


def inputs(layout: Layout, rows: Bytes) -> tuple[Singles, Integers]:
    """The numbers and the categories, each by record and column."""
    numbers = [np.empty((len(rows), 0), np.float32), *map(as_numbers, blocks(layout, rows, "numbers"))]
    categories = [np.empty((len(rows), 0), np.int64), *blocks(layout, rows, "categories")]
    return np.hstack(numbers), np.hstack(categories, dtype=np.int64)
