"""What the fast path may replace. Everything else in this folder serves both paths."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from poul.engine.trees import forest, growing, losses
from poul.engine.trees.bins import Bins, Rank
from poul.engine.trees.columns import Doubles, Integers, Singles
from poul.engine.trees.program import Boosting, Loss


class Grows(Protocol):
    def grow(
        self, score: int, answer: Doubles, bag: growing.Mask, columns: Integers, scores: Doubles
    ) -> tuple[forest.Forest, float]: ...


class Path(NamedTuple):
    name: str
    rank: Rank
    answers: Callable[[Loss, Doubles], Doubles]
    grower: Callable[[Bins, losses.Targets, Boosting], Grows]
    add_scores: Callable[[forest.Forest, Singles, Integers, Doubles], None]


REFERENCE = Path("reference", np.searchsorted, losses.answers, growing.Grower, forest.add_scores)
