"""Released trees: the shards' raw scores are averaged, and the average becomes the answer."""

from collections.abc import Mapping

import numpy as np

from poul.engine.learner import CHUNK_BYTES
from poul.engine.trees.columns import Doubles, Singles, as_numbers, inputs
from poul.engine.trees.forest import Forest
from poul.engine.trees.path import Path
from poul.engine.trees.program import TreeProgram
from poul.protocol.errors import InputError
from poul.protocol.hashing import Bytes
from poul.protocol.layout import FLOAT32_MAX


def raw_scores(program: TreeProgram, path: Path, start: Singles, forest: Forest, rows: Bytes) -> Doubles:
    """By score and record."""
    scores, size = np.empty((len(start), len(rows))), max(1, CHUNK_BYTES // program.layout.record_bytes)
    for first in range(0, len(rows), size):
        chunk = np.ascontiguousarray(rows[first : first + size])
        part = np.repeat(start.astype(np.float64)[:, None], len(chunk), axis=1)
        if len(forest.splits):
            path.add_scores(forest, *inputs(program.layout, chunk), part)
        scores[:, first : first + size] = part
    return scores


class TreeEnsemble:
    """A record's prediction has the same bits alone as in any batch, and on any machine."""

    def __init__(
        self,
        program: TreeProgram,
        path: Path,
        shards: Mapping[int, tuple[Singles, Forest]],
        weights: Mapping[int, int],
    ) -> None:
        self.program, self._path, self.weights = program, path, weights
        self.shards = dict(sorted(shards.items()))

    def predict(self, rows: Bytes) -> Singles:
        return self._answers(self.scores(rows))

    def per_shard(self, rows: Bytes) -> Singles:
        return np.stack([self._answers(self._own_scores(shard, rows)) for shard in self._remaining(rows)])

    def scores(self, rows: Bytes) -> Doubles:
        """The shards' weighted mean, by score and record."""
        total = np.zeros((self.program.scores, len(rows)))
        for shard in self._remaining(rows):
            total += float(self.weights[shard]) * self._own_scores(shard, rows)
        return total / float(sum(self.weights.values()))

    def _remaining(self, rows: Bytes) -> list[int]:
        if not self.shards:
            raise InputError("the model has no shard left, since every record was forgotten")
        if rows.dtype != np.uint8 or rows.shape[1:] != (self.program.layout.record_bytes,):
            raise InputError("these records have another layout than the model; read them with its schema")
        return list(self.shards)

    def _own_scores(self, shard: int, rows: Bytes) -> Doubles:
        return raw_scores(self.program, self._path, *self.shards[shard], rows)

    def _answers(self, scores: Doubles) -> Singles:
        answers = self._path.answers(self.program.loss, scores)
        if self.program.is_binary:
            answers = np.vstack([1.0 - answers, answers])
        return as_numbers(answers.T.clip(-FLOAT32_MAX, FLOAT32_MAX))
