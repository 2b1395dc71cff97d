"""Released trees as one list, in the form that ONNX and LightGBM share."""

from collections.abc import Iterator
from typing import NamedTuple, cast

import numpy as np

from poul.convert.description import vote_weights
from poul.engine.model import Model
from poul.engine.trees.columns import Doubles
from poul.engine.trees.forest import Forest
from poul.engine.trees.recipe import TreeRecipe
from poul.prediction.trees import averages_answers
from poul.protocol.errors import Unsupported
from poul.protocol.layout import FLOAT32_MAX
from poul.protocol.plan import TREES_1
from poul.protocol.schema import TEXT_BUCKETS, Schema

OTHER = 0  # the code of every category that no split names


class Tree(NamedTuple):
    """A child is a split's number, or the complement (~) of a leaf's. Split 0 is the root."""

    stored: Forest
    left: list[int]
    right: list[int]
    thresholds: list[float]
    codes: list[list[int]]  # by split, of the categories that go left
    values: Doubles  # by leaf: the shard's share of what it adds to the score
    output: int


class Forests:
    """Each output is the plain sum of its trees' values.

    The outputs are the joint scores or, if the shards are kept `apart`, each shard's own scores in turn.
    """

    def __init__(self, model: Model, conversion: str) -> None:
        if conversion.endswith("/1") and model.plan.learner != TREES_1:
            raise Unsupported(f"{conversion} is no conversion of {model.plan.learner}; leave out its number")
        recipe = cast(TreeRecipe, model.recipe)
        self.program = program = recipe.program
        self.precision = np.dtype(recipe.precision).name
        self._shards = {shard: recipe.read(model.shards[shard]) for shard in sorted(model.shards)}
        self._weights = vote_weights(model)
        self.shares = [self._weights[shard] / sum(self._weights.values()) for shard in self._shards]
        self.apart = averages_answers(program) and len(self._shards) > 1
        forest = Forest.joined([forest for _, forest in self._shards.values()])
        named: list[set[int]] = [set() for _ in range(program.categories)]
        columns = np.repeat(forest.column, forest.set_size) - program.numbers
        for column, category in zip(columns.tolist(), forest.categories.tolist(), strict=True):
            named[column].add(category)
        self.categories = [sorted(own) for own in named]  # by column; they have the codes 1, 2, ...
        self._codes = [{category: code for code, category in enumerate(own, 1)} for own in self.categories]

    def trees(self) -> Iterator[Tree]:
        """A shard's first round also carries its start."""
        for place, (shard, (start, forest)) in enumerate(self._shards.items()):
            bare = [Forest.of(splits=[0], value=[0], members=[0])] * len(start)
            for index, tree in enumerate(forest.trees() if len(forest.splits) else bare):
                values = tree.value.astype(np.float64) + (float(start[index]) if index < len(start) else 0.0)
                if self.apart:
                    yield self._tree(tree, values, place * len(start) + index % len(start))
                else:
                    share = values * self._weights[shard] / sum(self._weights.values())
                    yield self._tree(tree, share, index % len(start))

    def _tree(self, tree: Forest, values: Doubles, output: int) -> Tree:
        codes = [
            [self._codes[column - self.program.numbers][category] for category in own.tolist()]
            for column, own in zip(tree.column.tolist(), tree.sets(), strict=True)
        ]
        # poul reads an infinity as the largest number, so it goes left of that threshold.
        thresholds = [np.inf if edge == FLOAT32_MAX else edge for edge in tree.threshold.tolist()]
        return Tree(tree, *_children(tree.divided.tolist()), thresholds, codes, values, output)


def table_columns(schema: Schema) -> list[tuple[str, str]]:
    """For each column of the trees, the table's column, and a suffix that tells a text's buckets apart."""
    texts = [column.name for column in schema.columns if column.kind == "text"]
    return [
        *((column.name, "") for column in schema.columns if column.numeric),
        *((name, f"_{bucket}") for name in texts for bucket in range(TEXT_BUCKETS)),
        *((column.name, "") for column in schema.columns if column.kind == "category"),
    ]


def column_gains(model: Model) -> dict[str, float]:
    """Of all splits, by the table's column."""
    names = [name for name, _ in table_columns(Schema.from_bytes(model.schema))]
    gains = dict.fromkeys(names, 0.0)
    for trees in model.shards.values():
        for column, gain in zip(trees["column"].tolist(), trees["gain"].tolist(), strict=True):
            gains[names[column]] += gain
    return gains


def _children(divided: list[int]) -> tuple[list[int], list[int]]:
    left, right = [~leaf for leaf in divided], [~(split + 1) for split in range(len(divided))]
    parents: dict[int, tuple[list[int], int]] = {}
    for split, leaf in enumerate(divided):
        if leaf in parents:
            side, parent = parents[leaf]
            side[parent] = split
        parents[leaf], parents[split + 1] = (left, split), (right, split)
    return left, right
