"""The kernels from scores to terms, and from a tree back to the scores. Each does one part of the members."""

import math
from typing import Any

import numpy as np

from poul.engine.trees.answers import EXP2, LARGEST_EXPONENT, LOG2_E
from poul.engine.trees.v2.rounding import SUM_BITS
from poul.fast.storing import inline, task
from poul.fast.trees.kernels.arithmetic import binade, larger, part_range, smaller
from poul.fast.trees.space import ABSOLUTE, BLOCK, HUBER, LOGISTIC, QUANTILE, SOFTMAX, TWEEDIE, Space
from poul.protocol.layout import FLOAT32_MAX

C5, C4, C3, C2, C1, C0 = EXP2


@inline
def _exp(x: float) -> Any:
    t = np.float32(smaller(larger(x, -LARGEST_EXPONENT), LARGEST_EXPONENT)) * LOG2_E
    whole = np.rint(t)
    f = t - whole
    power = np.int32((np.int32(whole) + 127) << 23).view(np.float32)
    return (((((C5 * f + C4) * f + C3) * f + C2) * f + C1) * f + C0) * power


@inline
def single(x: float) -> Any:
    return np.float32(smaller(larger(x, -FLOAT32_MAX), FLOAT32_MAX)) + np.float32(0)


@task
def derive(space: Space, part: int) -> None:
    begin, end = part_range(len(space.terms), part, len(space.ranges))
    for score in range(len(space.scores)):
        space.largest[part, 2 * score] = space.largest[part, 2 * score + 1] = 0
    for first in range(begin, end, BLOCK):
        last = min(first + BLOCK, end)
        if space.rules[0].loss == SOFTMAX:
            _softmax(space, part, first, last)
        for score in range(len(space.scores)):
            _derive_block(space, part, score, first, last)


@task
def _softmax(space: Space, part: int, first: int, last: int) -> None:
    """Leaves the answers where the hessians belong."""
    top, totals = space.reals[part, : last - first], space.gradients[0, first:last]
    for i in range(len(top)):
        top[i], totals[i] = -math.inf, 0
    for score in range(len(space.scores)):
        scores = space.scores[score, first:last]
        for i in range(len(top)):
            top[i] = larger(top[i], scores[i])
    for score in range(len(space.scores)):
        scores, powers = space.scores[score, first:last], space.hessians[score, first:last]
        for i in range(len(top)):
            powers[i] = _exp(scores[i] - top[i])
            totals[i] += powers[i]
    for score in range(len(space.scores)):
        powers = space.hessians[score, first:last]
        for i in range(len(top)):
            powers[i] /= totals[i]


@task
def _derive_block(space: Space, part: int, score: int, first: int, last: int) -> None:
    rules = space.rules[0]
    loss, alpha, power, curvature = rules.loss, rules.alpha, rules.power, rules.curvature
    scores, targets = space.scores[score, first:last], space.targets[score, first:last]
    gradients, hessians = space.gradients[score, first:last], space.hessians[score, first:last]
    weights = space.weights[score, first:last]
    if loss == LOGISTIC:
        for i in range(len(scores)):
            hessians[i] = np.float32(1) / (_exp(-scores[i]) + np.float32(1))
    if loss in (LOGISTIC, SOFTMAX):
        for i in range(len(scores)):
            answer = np.float64(hessians[i])
            gradients[i] = single((answer - targets[i]) * weights[i])
            hessians[i] = single(answer * (1 - answer) * curvature * weights[i])
    elif loss == TWEEDIE:
        for i in range(len(scores)):
            observed, expected = targets[i] * _exp((1 - power) * scores[i]), _exp((2 - power) * scores[i])
            gradients[i] = single((expected - observed) * weights[i])
            hessians[i] = single(((power - 1) * observed + (2 - power) * expected) * curvature * weights[i])
    else:
        limit = alpha if loss == HUBER else math.inf
        for i in range(len(scores)):
            error = smaller(larger(scores[i] - targets[i], -limit), limit)
            error = np.float64(error > 0) - np.float64(error < 0) if loss == ABSOLUTE else error
            error = (1 - alpha if error >= 0 else -alpha) if loss == QUANTILE else error
            gradients[i], hessians[i] = single(error * weights[i]), weights[i]
    # Numbers without a sign are ordered as their bits are, and a maximum of integers vectorises.
    top_gradient, top_hessian = space.largest[part, 2 * score], space.largest[part, 2 * score + 1]
    for i in range(len(scores)):
        top_gradient = max(top_gradient, np.float32(abs(gradients[i])).view(np.int32))
        top_hessian = max(top_hessian, np.float32(abs(hessians[i])).view(np.int32))
    space.largest[part, 2 * score], space.largest[part, 2 * score + 1] = top_gradient, top_hessian


@task
def fine_unit(space: Space, which: int) -> float:
    """Of the gradients, or with 1 of the hessians."""
    bits = np.int32(0)
    for part in range(len(space.ranges)):
        bits = max(bits, space.largest[part, 2 * space.rules[0].score + which])
    return binade(np.float64(np.int32(bits).view(np.float32))) * 2 / (1 << SUM_BITS)


@task
def measure(space: Space, part: int) -> None:
    """Tallies the sizes of the gradients and of the hessians, in the fine units."""
    rules, (begin, end) = space.rules[0], part_range(len(space.terms), part, len(space.ranges))
    gradients, hessians = space.gradients[rules.score, begin:end], space.hessians[rules.score, begin:end]
    per_gradient, per_hessian = 1 / rules.gradient_unit, 1 / rules.hessian_unit  # powers of two, so exact
    gradient = hessian = 0
    for i in range(len(gradients)):
        gradient += int(np.int32(abs(gradients[i]) * per_gradient))
        hessian += int(np.int32(hessians[i] * per_hessian))
    space.tallies[part, 0], space.tallies[part, 1] = gradient, hessian


@task
def round_terms(space: Space, part: int) -> None:
    """Makes the part's share of the root. Tallies the bag's term, and the sizes of all gradients."""
    rules, (begin, end) = space.rules[0], part_range(len(space.terms), part, len(space.ranges))
    gradients, hessians = space.gradients[rules.score, begin:end], space.hessians[rules.score, begin:end]
    terms, order = space.terms[begin:end], space.order[begin:end]
    bag, weights = space.bag[begin:end], space.weights[rules.score, begin:end]
    per_gradient, per_hessian = 1 / rules.gradient_unit, 1 / rules.hessian_unit
    whole = size = inside = 0
    for i in range(len(terms)):
        gradient = np.int64(np.int32(np.rint(gradients[i] * per_gradient)))
        term = (gradient << 32) + np.int32(np.rint(hessians[i] * per_hessian))
        chosen = np.int64(bag[i] & (weights[i] > 0))
        terms[i], order[i] = term, begin + i
        whole, size, inside = whole + (term & -chosen), size + int(abs(gradient)), inside + int(chosen)
    if inside < len(terms):
        places = np.uint64(0), np.uint64(inside)
        for i in range(len(terms)):
            taken = np.uint64(bag[i] & (weights[i] > 0))
            order[places[0] if taken else places[1]] = begin + i
            places = places[0] + taken, places[1] + np.uint64(1) - taken
    ranges = space.ranges[part, 0]
    ranges[0], ranges[1], ranges[2], ranges[3] = begin, begin + inside, begin + inside, end
    space.tallies[part, 0], space.tallies[part, 1] = whole, size


@task
def sum_squares(space: Space, part: int) -> None:
    """Of each leaf's gradients."""
    for leaf in range(space.rules[0].leaves):
        members, squares = space.order[space.ranges[part, leaf, 0] : space.ranges[part, leaf, 1]], 0
        for i in range(len(members)):
            gradient = space.terms[members[i]] >> 32
            squares += gradient * gradient
        space.tallies[part, leaf] = squares


@task
def add_values(space: Space, part: int) -> None:
    scores = space.scores[space.rules[0].score]
    for leaf in range(space.rules[0].leaves):
        value, ranges = np.float64(space.tree.value[leaf]), space.ranges[part, leaf]
        for side in (0, 2):
            members = space.order[ranges[side] : ranges[side + 1]]
            for i in range(len(members)):
                scores[members[i]] += value
