"""A stage's members as bin numbers. The bins are fitted from those members alone."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from poul.engine.trees.columns import Integers, Singles, as_numbers, blocks
from poul.engine.trees.program import Boosting, TreeProgram
from poul.protocol.hashing import Bytes
from poul.protocol.layout import FLOAT32_MAX

MOST_CATEGORIES = 2**14  # of a column

# For each of the values in its second argument, how many in the ascending first are smaller.
Rank = Callable[[NDArray[Any], NDArray[Any]], NDArray[Any]]


class Bins(NamedTuple):
    """In every column, bin 0 holds what has no bin of its own: missing numbers, or rare categories."""

    codes: NDArray[np.uint16]  # by column and member
    edges: list[Singles]  # of each column of numbers; `edges[c][b - 1]` is the largest value of bin b
    categories: list[Integers]  # of each column of categories; `categories[c][b - 1]` is that of bin b

    @property
    def sizes(self) -> list[int]:
        return [size + 1 for size in (*map(len, self.edges), *map(len, self.categories))]


def fit_bins(program: TreeProgram, rows: Bytes, rank: Rank) -> Bins:
    edges: list[Singles] = []
    categories: list[Integers] = []
    codes = np.empty((program.numbers + program.categories, len(rows)), np.uint16)
    for stored in (column for block in blocks(program.layout, rows, "numbers") for column in block.T):
        numbers = as_numbers(stored)
        present = ~np.isnan(numbers)
        edges.append(fit_edges(numbers[present], program.boosting))
        codes[len(edges) - 1] = (rank(edges[-1], numbers) + 1) * present
    for stored in (column for block in blocks(program.layout, rows, "categories") for column in block.T):
        values = stored.astype(np.int64)
        categories.append(kept := fit_categories(values, program.boosting))
        place = rank(kept, values)
        has_bin = (place < len(kept)) & (np.append(kept, 0)[place] == values)
        codes[len(edges) + len(categories) - 1] = (place + 1) * has_bin
    return Bins(codes, edges, categories)


def fit_edges(numbers: Singles, boosting: Boosting) -> Singles:
    """Bins of about equal size. A frequent value counts as one full bin, so that it starves no others."""
    values, counts = np.unique(numbers, return_counts=True)
    bins = min(boosting.max_bin, max(1, len(numbers) // boosting.min_data_in_bin))
    ends = np.arange(len(values) - 1)
    if len(values) > bins:
        weights = np.minimum(counts, -(-len(numbers) // bins))
        reached = weights.cumsum()
        ends = np.flatnonzero(np.diff((2 * reached - weights) * bins // (2 * reached[-1])))
    below, above = values[ends], values[ends + 1]
    middle = ((below.astype(np.float64) + above) * 0.5).astype(np.float32) + np.float32(0)
    edges: Singles = np.append(np.where(middle < above, middle, below), np.float32(FLOAT32_MAX))
    return edges


def fit_categories(values: Integers, boosting: Boosting) -> Integers:
    """The most frequent ones, in ascending order. The missing category, 0, is one like any other."""
    distinct, counts = np.unique(values, return_counts=True)
    frequent = np.argsort(-counts, kind="stable")[:MOST_CATEGORIES]
    return np.sort(distinct[frequent[counts[frequent] >= boosting.min_data_in_bin]])
