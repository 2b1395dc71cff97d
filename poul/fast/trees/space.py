"""The arrays that the training kernels work on, and the jobs that they do."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from poul.engine.trees.columns import Doubles, Integers, Singles
from poul.engine.trees.forest import Forest

Records = Any  # an array of one of the types below
Members = NDArray[np.uint32]

NARROW = 256  # the most bins of a column whose codes are bytes
STRIDE = NARROW + 8  # between the histograms of such columns, so that their first bins spread over the cache
GROUP = 16  # columns whose histograms fit the fastest cache together
BLOCK = 4096  # members whose terms do so too
LINE = 16  # words that keep two threads' counters in different cache lines
AHEAD = 24  # members whose codes are fetched before they are needed
IN_STEP = 256  # values whose bins are searched together

# The last two are whole calls. The others are jobs that the threads share.
DERIVE, MEASURE, ROUND, COPY, PARTITION, FILL, SEARCH, SQUARES, ADD, GROW, HELP = range(11)
# In `signals`: how many jobs were posted, how many tasks are done, and for each part the last job claimed.
POSTED, DONE, CLAIMED = 0, LINE, 2 * LINE
SQUARED, ABSOLUTE, HUBER, QUANTILE, LOGISTIC, SOFTMAX, TWEEDIE = range(7)


def _record(integers: str, reals: str) -> np.dtype[Any]:
    return np.dtype([*((n, np.int64) for n in integers.split()), *((n, np.float64) for n in reals.split())])


# A `term` holds a gradient, or a sum of them, in its upper half and the hessian in its lower half.
RULES = _record(
    "loss numbers max_depth min_data_in_leaf max_cat_to_onehot max_cat_threshold min_data_per_group"
    # Of the tree that is growing, and of the job that the threads are to do.
    " score columns leaves job smaller larger filled",
    "learning_rate min_sum_hessian_in_leaf min_gain_to_split lambda_l1 lambda_l2 cat_l2 cat_smooth"
    " alpha power curvature bound gradient_unit hessian_unit",
)
LEAF = _record("term count depth histogram", "l2 low high")
# `place` is among the tree's columns, or -1. `cut` is a bin of numbers, or the size of a set.
SPLIT = _record("place cut missing_left left", "gain l2")
# `row` is in `narrow` or `wide`. For the tree's columns, `slot` counts the narrow ones before.
COLUMN = _record("number size row values direction slot start", "")


class Space(NamedTuple):
    """The members are cut into one part for each thread. Each part has its own row of the scratch arrays."""

    rules: Records  # one
    # The members
    narrow: NDArray[np.uint8]  # codes, by column and member
    wide: NDArray[np.uint16]
    by_member: NDArray[np.uint8]  # the codes of the tree's narrow columns
    edges: Doubles  # a column's bin b has its edge, or its category, at `values + b - 1`
    categories: Integers
    targets: Doubles  # by score and member, down to `hessians`
    weights: Singles
    scores: Doubles
    gradients: Singles
    hessians: Singles
    bag: NDArray[np.bool_]
    terms: Integers
    order: Members
    spare: Members
    # The tree
    columns: Records  # and one more, which marks their end
    leaves: Records
    splits: Records  # each leaf's best, then two for each part to search with
    sets: Integers  # the bins that those send left
    barred: NDArray[np.bool_]  # by leaf and place: the column's best split had too few members on a side
    ranges: Integers  # in `order`: by part, leaf, and (begin, end) in the bag and then outside it
    histograms: Integers  # one for each leaf, then one for each part but the first
    goes_left: NDArray[np.uint8]
    tree: Forest
    # By part
    largest: NDArray[np.int32]  # by score, the bits of the largest gradient and of the largest hessian
    tallies: Integers
    block_members: Members
    block_terms: Integers
    reals: Doubles
    bins: Integers
    signals: Integers  # see `team`
