"""The kernels that find bins."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from poul.engine.trees.columns import Integers
from poul.fast.storing import task
from poul.fast.trees.space import IN_STEP
from poul.protocol.schedule import Lots


@task
def search(lists: Any, starts: Integers, values: Any, exact: int, codes: NDArray[np.uint32]) -> float:
    """Binary searches without branches, a block of them in step. With `exact`, an unlisted value gets 0."""
    for column in range(len(values)):
        ascending = lists[starts[column] : starts[column + 1]]
        for first in range(0, values.shape[1] if len(ascending) else 0, IN_STEP):
            block, places = values[column, first : first + IN_STEP], codes[column, first : first + IN_STEP]
            left = len(ascending)
            while left > 1:
                half = left // 2
                ahead = ascending[half - 1 :]
                for i in range(len(block)):
                    places[i] += half * (ahead[places[i]] < block[i])
                left -= half
            for i in range(len(block)):
                places[i] = (places[i] + 1) * (block[i] == (ascending[places[i]] if exact else block[i]))
    return 0.0


@task
def note_owners(codes: NDArray[np.uint32], owners: Lots, seen: NDArray[np.uint64]) -> float:
    """A row of `seen` counts a category's owners, and then lists them, until it is full."""
    for i in range(len(codes)):
        count = np.int64(seen[codes[i], 0])
        if count < seen.shape[1] - 1:
            known = False
            for j in range(count):
                known |= seen[codes[i], j + 1] == owners[i]
            seen[codes[i], count + 1], seen[codes[i], 0] = owners[i], count + (not known)
    return 0.0
