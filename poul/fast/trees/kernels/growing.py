"""The kernel that grows one tree. It sums the smaller child's histogram, and subtracts it for the larger."""

import math
from typing import Any

import numpy as np

from poul.engine.owners import FEWEST_OWNERS
from poul.engine.trees.v2.growing import SMALLEST_COUNT
from poul.engine.trees.v2.rounding import SUM_BITS
from poul.fast.storing import inline, task
from poul.fast.trees.kernels.arithmetic import binade, hessian_of, larger, smaller
from poul.fast.trees.kernels.splits import judge_of, may_split, search_columns, step
from poul.fast.trees.kernels.team import help_out, share
from poul.fast.trees.kernels.terms import fine_unit, single
from poul.fast.trees.space import (
    ABSOLUTE,
    ADD,
    BLOCK,
    FILL,
    GROW,
    HELP,
    MEASURE,
    PARTITION,
    QUANTILE,
    ROUND,
    SEARCH,
    SQUARES,
    Space,
)


@task
def run(space: Space, job: int, argument: int) -> float:
    """The one way in, since each would compile all the kernels again."""
    if job == GROW:
        return _grow(space, argument)
    if job == HELP:
        help_out(space, argument)
    else:
        share(space, job)
    return 0.0


@task
def _grow(space: Space, score: int) -> float:
    """Returns the sum of the gradients' sizes. The values of quantiles are left to the caller."""
    rules = space.rules[0]
    rules.score, rules.leaves = score, 1
    size, used = _plant(space), 0
    _search(space, 0, -1)
    while rules.leaves < len(space.leaves):
        divided = 0
        for leaf in range(1, rules.leaves):
            if space.splits[leaf].gain > space.splits[divided].gain:
                divided = leaf
        if space.splits[divided].place < 0:
            break
        if _partition(space, divided):
            used = _note_split(space, divided, used)
            _divide(space, divided)
        else:
            _search_again(space, divided)
    space.tree.splits[0], space.tree.splits[1] = rules.leaves - 1, used
    for leaf in range(rules.leaves):
        count = np.float64(max(space.leaves[leaf].count, SMALLEST_COUNT))
        space.tree.members[leaf] = _coarse(count, larger(count / 4, np.float64(SMALLEST_COUNT)))
    if rules.loss not in (ABSOLUTE, QUANTILE):
        share(space, SQUARES)
        for leaf in range(rules.leaves):
            space.tree.value[leaf] = single(_value(space, leaf))
        share(space, ADD)
    return size


@inline
def _coarse(value: float, scale: float) -> float:
    grid = binade(scale)
    return float((np.rint(value / grid) * grid if scale > 0 else value) + 0.0)


@inline
def _tally(space: Space, which: int) -> int:
    total = 0
    for part in range(len(space.ranges)):
        total += space.tallies[part, which]
    return total


@inline
def _count(space: Space, leaf: int) -> int:
    total = 0
    for part in range(len(space.ranges)):
        total += space.ranges[part, leaf, 1] - space.ranges[part, leaf, 0]
    return total


@inline
def _unit(fine: float, bound: int) -> float:
    while bound:
        fine, bound = fine * 2, bound >> 1
    return fine / (1 << SUM_BITS)


@task
def _plant(space: Space) -> float:
    rules, root, members = space.rules[0], space.leaves[0], len(space.terms)
    rules.gradient_unit, rules.hessian_unit = fine_unit(space, 0), fine_unit(space, 1)
    share(space, MEASURE)
    rules.gradient_unit = _unit(rules.gradient_unit, _tally(space, 0) + members)
    rules.hessian_unit = _unit(rules.hessian_unit, _tally(space, 1) + members)
    share(space, ROUND)
    root.term, root.count, root.depth, root.histogram = _tally(space, 0), _count(space, 0), 0, 0
    root.l2, root.low, root.high = rules.lambda_l2, -rules.bound, rules.bound
    return float(_tally(space, 1) * rules.gradient_unit)


@task
def _search(space: Space, small: int, large: int) -> None:
    """Finds the best splits of two new leaves. `large` is -1 if `small` is the root."""
    rules, wanted = space.rules[0], False
    for leaf in (small, max(large, 0)):
        space.splits[leaf].gain, space.splits[leaf].place = -1.0, -1
        wanted |= may_split(space.leaves[leaf], rules)
        for place in range(rules.columns):
            space.barred[leaf, place] = False
    if not wanted or rules.leaves == len(space.leaves):
        return
    rules.smaller, rules.larger, rules.filled = small, large, space.leaves[small].count > BLOCK
    if rules.filled:
        share(space, FILL)
    share(space, SEARCH)
    for found in range(2 * len(space.ranges)):
        _take(space, len(space.leaves) + found, large if found % 2 else small)


@inline
def _take(space: Space, found: int, leaf: int) -> None:
    """The parts' columns ascend, so the first of equal gains wins."""
    split = space.splits[found]
    if split.place >= 0 and split.gain > space.splits[leaf].gain:
        space.splits[leaf] = split
        for i in range(min(split.cut, space.sets.shape[1])):
            space.sets[leaf, i] = space.sets[found, i]


@task
def _search_again(space: Space, leaf: int) -> None:
    """The leaf gets its members back, and does without the column of its best split."""
    rules, found = space.rules[0], len(space.leaves)
    for part in range(len(space.ranges)):
        for end in (1, 3):
            space.ranges[part, leaf, end] = space.ranges[part, rules.leaves, end]
    space.barred[leaf, space.splits[leaf].place] = True
    space.splits[leaf].gain, space.splits[leaf].place = -1.0, -1
    space.splits[found].gain, space.splits[found].place = rules.min_gain_to_split, -1
    search_columns(space, 0, leaf, found, 0, rules.columns)
    _take(space, found, leaf)


@task
def _partition(space: Space, leaf: int) -> bool:
    """Whether each side has enough members."""
    rules, split = space.rules[0], space.splits[leaf]
    column = space.columns[split.place]
    cut, goes_left = split.cut if column.number < rules.numbers else 0, space.goes_left[: column.size]
    for code in range(len(goes_left)):
        goes_left[code] = code <= cut
    goes_left[0] = split.missing_left
    for i in range(split.cut - cut):
        goes_left[space.sets[leaf, i]] = 1
    rules.larger, rules.smaller = leaf, rules.leaves
    share(space, PARTITION)
    return bool(
        min(_count(space, leaf), _count(space, rules.leaves)) >= min(FEWEST_OWNERS, rules.min_data_in_leaf)
    )


@task
def _note_split(space: Space, leaf: int, used: int) -> int:
    """Returns how many categories the tree names by now."""
    rules, split, tree = space.rules[0], space.splits[leaf], space.tree
    column, j = space.columns[split.place], rules.leaves - 1
    is_set = column.number >= rules.numbers
    tree.divided[j], tree.column[j], tree.missing_left[j] = leaf, column.number, split.missing_left
    tree.threshold[j] = 0.0 if is_set else space.edges[column.values + split.cut - 1]
    tree.set_size[j], tree.gain[j] = split.cut if is_set else 0, single(_coarse(split.gain, split.gain / 4))
    for code in range(1, column.size if is_set else 0):
        if space.goes_left[code]:
            tree.categories[used] = space.categories[column.values + code - 1]
            used += 1
    return used


@task
def _divide(space: Space, leaf: int) -> None:
    rules, split, new = space.rules[0], space.splits[leaf], space.rules[0].leaves
    left, right = space.leaves[leaf], space.leaves[new]
    judge, direction = judge_of(left, rules), space.columns[split.place].direction
    left.depth, left.l2 = left.depth + 1, split.l2
    space.leaves[new] = left
    left.term, right.term = split.left, left.term - split.left
    left.count, right.count = _count(space, leaf), _count(space, new)
    if direction:
        first, second = step(judge, left.term, split.l2)[0], step(judge, right.term, split.l2)[0]
        lower, upper = (left, right) if direction > 0 else (right, left)
        lower.high = upper.low = _coarse((first + second) * 0.5, abs(first - second) * 0.5)
    small, large = (leaf, new) if left.count < right.count else (new, leaf)
    space.leaves[small].histogram, rules.leaves = new, new + 1
    _search(space, small, large)


@inline
def _value(space: Space, number: int) -> Any:
    rules, leaf = space.rules[0], space.leaves[number]
    hessian = hessian_of(leaf.term) * rules.hessian_unit
    if not hessian or hessian < rules.min_sum_hessian_in_leaf:
        return 0.0
    spread = math.sqrt(_tally(space, number)) * rules.gradient_unit
    output = _coarse(step(judge_of(leaf, rules), leaf.term, leaf.l2)[0], spread / (hessian + leaf.l2) / 2)
    return smaller(larger(output, leaf.low), leaf.high) * rules.learning_rate
