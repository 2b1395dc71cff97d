"""The kernel that adds up trees. A block of records is divided split by split, as in training."""

import numpy as np
from numpy.typing import NDArray

from poul.engine.trees.columns import Doubles
from poul.engine.trees.forest import Forest
from poul.fast.storing import inline, task
from poul.fast.trees.kernels.histograms import divide, move_back
from poul.fast.trees.space import Members


@task
def add_scores(
    forest: Forest,
    numbers: Doubles,
    codes: NDArray[np.uint32],
    scores: Doubles,
    first: int,
    orders: Members,
    ranges: NDArray[np.int64],
    flags: NDArray[np.uint8],
) -> float:
    order, spare, split, named = orders[0], orders[1], 0, 0
    for tree in range(len(forest.splits)):
        for i in range(len(order)):
            order[i] = i
        ranges[0, 0], ranges[0, 1], values = 0, len(order), forest.value[split + tree :]
        for j in range(forest.splits[tree]):
            leaf, column, size, left = forest.divided[split], forest.column[split], forest.set_size[split], 0
            begin, end = ranges[leaf, 0], ranges[leaf, 1]
            if begin < end and size:
                for i in range(named, named + size):
                    flags[forest.categories[i]] = 1
                left = divide(order[begin:end], spare, codes[column - len(numbers)], flags)
                for i in range(named, named + size):
                    flags[forest.categories[i]] = 0
            elif begin < end:
                threshold, missing_left = forest.threshold[split], forest.missing_left[split] == 1
                left = _divide_numbers(order[begin:end], spare, numbers[column], threshold, missing_left)
            ranges[leaf, 1], ranges[j + 1, 0], ranges[j + 1, 1] = begin + left, begin + left, end
            split, named = split + 1, named + size
        own = scores[tree % len(scores), first:]
        for leaf in range(forest.splits[tree] + 1):
            members, value = order[ranges[leaf, 0] : ranges[leaf, 1]], np.float64(values[leaf])
            for i in range(len(members)):
                own[members[i]] += value
    return 0.0


@inline
def _divide_numbers(
    members: Members, spare: Members, numbers: Doubles, threshold: float, missing_left: bool
) -> int:
    left = np.uint64(0)
    for i in range(np.uint64(len(members))):
        member = members[i]
        members[left] = spare[i - left] = member
        left += np.uint64(not numbers[member] > threshold if missing_left else numbers[member] <= threshold)
    return int(move_back(members, spare, np.int64(left)))
