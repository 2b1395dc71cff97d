"""The kernels that find a leaf's best split. A column of numbers keeps running sums from its bin 1 up."""

from typing import Any, NamedTuple

import numpy as np

from poul.engine.trees.columns import Doubles, Integers
from poul.fast.storing import inline, task
from poul.fast.trees.kernels.arithmetic import hessian_of, larger, part_range, smaller
from poul.fast.trees.kernels.histograms import add_block, clear, gather, group_end
from poul.fast.trees.space import Space

MARGIN = 1 - 2**-17  # far more than float32 loses in `_may_reach`


class Judge(NamedTuple):
    """All that the gain of a leaf's split depends on."""

    term: int
    gradient_unit: float
    hessian_unit: float
    l1: float
    low: float
    high: float
    least: float = 0.0  # the hessian that each side needs
    worth: float = 0.0  # of the undivided leaf


@inline
def step(judge: Judge, term: int, l2: float) -> tuple[float, float]:
    gradient = np.float64(np.int32(term >> 32)) * judge.gradient_unit
    hessian = np.float64(np.int32(term)) * judge.hessian_unit + l2
    pull = -np.copysign(larger(abs(gradient) - judge.l1, 0.0), gradient)
    output = smaller(larger(pull / hessian, judge.low), judge.high)
    return output, output * (2 * pull - hessian * output)


@inline
def _hessian_for(members: float, leaf: Any, rules: Any) -> float:
    return float((members - 0.5) * (hessian_of(leaf.term) * rules.hessian_unit) / leaf.count)


@inline
def judge_of(leaf: Any, rules: Any) -> Judge:
    fixed = leaf.term, rules.gradient_unit, rules.hessian_unit, rules.lambda_l1, leaf.low, leaf.high
    least = larger(_hessian_for(rules.min_data_in_leaf, leaf, rules), rules.min_sum_hessian_in_leaf)
    return Judge(*fixed, least, step(Judge(*fixed, 0.0, 0.0), leaf.term, rules.lambda_l2)[1])


@inline
def may_split(leaf: Any, rules: Any) -> bool:
    hessian = hessian_of(leaf.term) * rules.hessian_unit
    return bool(leaf.depth < rules.max_depth and hessian > 0 and hessian >= 2 * judge_of(leaf, rules).least)


@inline
def _gain(judge: Judge, left: int, l2: float, direction: int) -> float:
    (first, left_worth), (second, right_worth) = step(judge, left, l2), step(judge, judge.term - left, l2)
    lighter = np.float64(min(np.int32(left), np.int32(judge.term - left))) * judge.hessian_unit
    allowed = (lighter >= judge.least) & (direction * (second - first) >= 0)
    return left_worth + right_worth - judge.worth if allowed else 0.0


@task
def search(space: Space, part: int) -> None:
    """For the part's share of the columns, finishes two leaves' histograms and finds their best splits.

    `larger` holds the parent's histogram, or is -1 for none. A group of columns is done while cached.
    """
    rules, parts = space.rules[0], len(space.ranges)
    histogram, count = space.histograms[space.leaves[rules.smaller].histogram], 0
    for share in range(0 if rules.filled else parts):
        ranges = space.ranges[share, rules.smaller]
        count = gather(space, part, space.order[ranges[0] : ranges[1]], count)
    found = len(space.leaves) + 2 * part
    for own in (found, found + 1):
        space.splits[own].gain, space.splits[own].place = rules.min_gain_to_split, -1
    first, end = part_range(rules.columns, part, parts)
    while first < end:
        last = group_end(space, first, end)
        if not rules.filled:
            clear(space, histogram, first, last)
            add_block(space, part, count, histogram, first, last)
        for place in range(first, last):
            _finish(space, histogram, space.columns[place])
        search_columns(space, part, rules.smaller, found, first, last)
        if rules.larger >= 0:
            search_columns(space, part, rules.larger, found + 1, first, last)
        first = last


@inline
def _finish(space: Space, histogram: Integers, column: Any) -> None:
    rules, cells = space.rules[0], histogram[column.start : column.start + column.size]
    for other in range(len(space.leaves), len(space.histograms) if rules.filled else 0):
        shares = space.histograms[other, column.start :]
        for i in range(len(cells)):
            cells[i] += shares[i]
    if column.number < rules.numbers:
        sums, running = cells[1:], 0
        for i in range(len(sums)):
            running += sums[i]
            sums[i] = running
    if rules.larger >= 0:
        rest = space.histograms[space.leaves[rules.larger].histogram, column.start :]
        for i in range(len(cells)):
            rest[i] -= cells[i]


@task
def search_columns(space: Space, part: int, number: int, found: int, first: int, last: int) -> None:
    """Improves on the split `found`, for that leaf."""
    rules, leaf, best = space.rules[0], space.leaves[number], space.splits[found]
    if not may_split(leaf, rules):
        return
    judge, histogram = judge_of(leaf, rules), space.histograms[leaf.histogram]
    for place in range(first, last):
        column, before = space.columns[place], best.gain
        cells = histogram[column.start : column.start + column.size]
        if space.barred[number, place]:
            continue
        if column.number < rules.numbers:
            _search_numbers(judge, cells, rules.lambda_l2, column.direction, space.reals[part], best)
        elif column.size <= rules.max_cat_to_onehot:
            for code in range(1, len(cells)):
                if _improves(best, judge, cells[code], rules.lambda_l2, 1):
                    space.sets[found, 0] = code
        else:
            _search_sets(
                judge, leaf, rules, cells, space.reals[part], space.bins[part], best, space.sets[found]
            )
        if best.gain > before:
            best.place = place


@inline
def _search_numbers(
    judge: Judge, cells: Integers, l2: float, direction: int, gains: Doubles, best: Any
) -> None:
    sums, has_missing = cells[1:], hessian_of(cells[0]) > 0
    for missing_left in range(2 if has_missing else 1):
        missing = cells[0] * missing_left
        if not _may_reach(judge, sums, missing, l2, best.gain):
            continue
        for i in range(len(sums)):
            gains[i] = _gain(judge, sums[i] + missing, l2, direction)
        cut = _first_largest(gains[: len(sums)])
        if gains[cut] > best.gain:
            is_larger = 2 * hessian_of(sums[cut]) > hessian_of(judge.term)
            best.gain, best.l2, best.cut = gains[cut], l2, cut + 1
            best.missing_left = missing_left if has_missing else is_larger
            best.left = sums[cut] + cells[0] * best.missing_left


@inline
def _first_largest(gains: Doubles) -> int:
    """If it is positive. Such numbers are ordered as their bits are, and loops over integers vectorise."""
    top, first = 0, len(gains) - 1
    for i in range(len(gains)):
        top = max(top, int(np.float64(gains[i]).view(np.int64)))
    for i in range(len(gains)):
        first = min(first, i if np.float64(gains[i]).view(np.int64) == top else len(gains))
    return first


@inline
def _may_reach(judge: Judge, sums: Integers, missing: int, l2: float, gain: float) -> bool:
    """Rules most columns out without a division, in float32 and in whole units. An overflow passes."""
    per_hessian, per_gradient, zero = 1 / judge.hessian_unit, 1 / judge.gradient_unit, np.float32(0)
    goal = np.float32((gain + judge.worth) * MARGIN * judge.hessian_unit * per_gradient * per_gradient)
    l1, penalty = np.float32(judge.l1 * per_gradient * MARGIN), np.float32(l2 * per_hessian)
    least, hits = np.float32(judge.least * per_hessian * MARGIN), np.int32(0)
    all_gradient, all_hessian = np.int32(judge.term >> 32), np.int32(judge.term)
    for i in range(len(sums)):
        gradient, hessian = np.int32((sums[i] + missing) >> 32), np.int32(sums[i] + missing)
        left, right = np.float32(hessian), np.float32(np.int32(all_hessian - hessian))
        left_pull = larger(abs(np.float32(gradient)) - l1, zero)
        right_pull = larger(abs(np.float32(np.int32(all_gradient - gradient))) - l1, zero)
        allowed = smaller(left, right) >= least
        left, right = left + penalty, right + penalty
        falls_short = left_pull * left_pull * right + right_pull * right_pull * left < goal * left * right
        hits = np.int32(hits | np.int32(allowed & ~falls_short))
    return bool(hits)


@inline
def _improves(best: Any, judge: Judge, left: int, l2: float, size: int) -> bool:
    gain = _gain(judge, left, l2, 0)
    if gain <= best.gain:
        return False
    best.gain, best.l2, best.cut, best.missing_left, best.left = gain, l2, size, 0, left
    return True


@task
def _search_sets(
    judge: Judge,
    leaf: Any,
    rules: Any,
    cells: Integers,
    ratios: Doubles,
    bins: Integers,
    best: Any,
    chosen: Integers,
) -> None:
    enough, usable = _hessian_for(larger(rules.cat_smooth, 1.0), leaf, rules), 0
    for code in range(1, len(cells)):
        bins[np.uint64(usable)] = code
        usable += hessian_of(cells[code]) * judge.hessian_unit >= enough
    for i in range(usable):
        term = cells[np.uint64(bins[i])]
        ratios[i] = (
            (term >> 32) * judge.gradient_unit / (hessian_of(term) * judge.hessian_unit + rules.cat_smooth)
        )
    most = min(rules.max_cat_threshold, (usable + 1) // 2)
    ranked, group = bins[usable:], _hessian_for(rules.min_data_per_group, leaf, rules)
    _rank(ratios[:usable], ratios[usable:], bins, ranked, most)
    for side in range(2):
        order, left, last, size = ranked[side * most :], 0, 0.0, 0
        for i in range(most):
            left += cells[order[i]]
            hessian, rest = (
                hessian_of(left) * judge.hessian_unit,
                hessian_of(judge.term - left) * judge.hessian_unit,
            )
            if hessian >= judge.least and smaller(hessian - last, rest) >= group:
                last = hessian
                if _improves(best, judge, left, rules.lambda_l2 + rules.cat_l2, i + 1):
                    size = i + 1
        for i in range(size):
            chosen[i] = order[i]


FEW = 96  # so many categories are ranked by counting, which needs no branch


@inline
def _rank(ratios: Doubles, keys: Doubles, bins: Integers, ranked: Integers, most: int) -> None:
    """Lists the first `most` bins of the ascending order, and then those of its reverse."""
    count = len(ratios)
    if count <= FEW:
        for i in range(count):
            ratio, below = ratios[i], 0
            for j in range(count):
                below += (ratios[j] < ratio) | ((ratios[j] == ratio) & (j < i))
            ranked[np.uint64(below if below < most else 2 * most)] = bins[i]
            ranked[np.uint64(most + min(count - 1 - below, most))] = bins[i]
        return
    for side in range(2):
        order, held = ranked[side * most :], 0
        for turn in range(count):
            i = count - 1 - turn if side else turn
            key, place = -ratios[i] if side else ratios[i], held
            while place and keys[place - 1] > key:
                keys[place], order[place] = keys[place - 1], order[place - 1]
                place -= 1
            keys[place], order[place], held = key, bins[i], min(held + 1, most)
