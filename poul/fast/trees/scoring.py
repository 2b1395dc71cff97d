"""Raw scores for both versions of the trees."""

import numpy as np

from poul.engine.trees.columns import Doubles
from poul.engine.trees.forest import Forest
from poul.engine.trees.recipe import TreeRecipe
from poul.fast.stored import StoredKernel
from poul.fast.trees.binning import Searcher, by_column, chunks, on_threads
from poul.protocol.hashing import Bytes
from poul.protocol.layout import FLOAT32_MAX

_add_scores = StoredKernel("poul.fast.trees.kernels.scoring:add_scores")


class FastScorer:
    """A category gets a small code, so that a split's set is a table of flags."""

    def __init__(self, recipe: TreeRecipe, start: Doubles, forest: Forest) -> None:
        self._recipe, self._start = recipe, start
        columns = np.repeat(forest.column, forest.set_size) - recipe.program.numbers
        named, codes = [], np.empty(len(columns), np.int64)
        for column in range(recipe.program.categories):
            own, places = np.unique(forest.categories[columns == column], return_inverse=True)
            codes[columns == column] = places + 1
            named.append(own)
        self._searcher, self._flags = Searcher(named, np.int64), int(codes.max(initial=0)) + 1
        # An infinity counts as the largest number, so it goes left of that threshold.
        thresholds = np.where(forest.threshold < FLOAT32_MAX, forest.threshold, np.inf)
        self._add_scores = _add_scores.given(forest._replace(categories=codes, threshold=thresholds))
        self._has_trees = bool(len(forest.splits))
        self._leaves = int(forest.splits.max(initial=0)) + 1

    def __call__(self, rows: Bytes) -> Doubles:
        recipe, layout = self._recipe, self._recipe.layout
        scores = recipe.first_scores(self._start, rows)

        def add(chunk: slice) -> None:
            numbers = by_column(layout, rows[chunk], "numbers", recipe.precision).astype(
                np.float64, copy=False
            )
            codes = self._searcher(by_column(layout, rows[chunk], "categories", np.int64))
            orders, ranges = np.empty((2, codes.shape[1]), np.uint32), np.empty((self._leaves, 2), np.int64)
            flags = np.zeros(self._flags, np.uint8)
            self._add_scores(numbers, codes, scores, chunk.start, orders, ranges, flags)

        if self._has_trees:
            on_threads(add, chunks(rows), rows)
        return scores
