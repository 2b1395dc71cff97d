"""Lays out the arrays that the training kernels work on, and calls those."""

import math
from threading import Thread
from typing import Any

import numpy as np
from numpy.typing import NDArray

from poul.engine.context import KERNEL_THREADS
from poul.engine.trees.columns import Doubles, Integers, Mask, as_numbers
from poul.engine.trees.forest import DTYPES, Forest
from poul.engine.trees.v2.bins import Bins
from poul.engine.trees.v2.losses import Targets, curvature
from poul.engine.trees.v2.program import TunedProgram
from poul.engine.trees.v2.rounding import coarse_quantile
from poul.fast.stored import StoredKernel
from poul.fast.trees import space
from poul.fast.trees.binning import codes_of
from poul.fast.trees.space import AHEAD, BLOCK, LINE, NARROW, STRIDE, Space
from poul.protocol.hashing import Bytes

PART_CELLS = 100_000  # a thread that gets fewer costs more than it gains
CACHE_LINE = 64
LOSSES = {"l1": space.ABSOLUTE, "huber": space.HUBER, "quantile": space.QUANTILE}
LOSSES |= {"logistic": space.LOGISTIC, "softmax": space.SOFTMAX, "exponential": space.TWEEDIE}

_run = StoredKernel("poul.fast.trees.kernels.growing:run")


class FastGrower:
    def __init__(
        self, program: TunedProgram, bins: Bins, rows: Bytes, targets: Targets, scores: Doubles
    ) -> None:
        self._program, self._columns = program, _describe_columns(program, bins)
        parts = max(1, min(KERNEL_THREADS.get(), len(rows) * len(self._columns) // PART_CELLS))
        self._space = _lay_out(program, bins, rows, targets, scores, parts)
        self._kernel = _run.given(self._space)
        self._helpers = [Thread() for _ in range(parts - 1)]
        self._chosen = np.empty(0, np.int64)

    def derive(self) -> None:
        self._run(space.DERIVE)

    def grow(self, score: int, bag: Mask, columns: Integers) -> tuple[Forest, float]:
        if not np.array_equal(columns, self._chosen):
            self._choose(columns)
        self._space.bag[:] = bag
        size, tree = self._run(space.GROW, score), self._space.tree
        splits, used = tree.splits.tolist()
        if self._program.quantile:
            tree.value[: splits + 1] = as_numbers(
                np.array([self._quantile(score, n) for n in range(splits + 1)])
            )
            self._run(space.ADD)
        lengths = [1, *[splits] * 6, used, splits + 1, splits + 1]
        return Forest(
            *(array[:length].copy() for array, length in zip(tree.arrays(), lengths, strict=True))
        ), size

    def _run(self, job: int, argument: int = 0) -> float:
        """Helpers end by themselves when no job comes, so none outlives the training."""
        for index, helper in enumerate(self._helpers):
            if not helper.is_alive():
                self._helpers[index] = Thread(target=self._kernel, args=(space.HELP, index + 1))
                self._helpers[index].start()
        return self._kernel(job, argument)

    def _choose(self, columns: Integers) -> None:
        """A histogram holds the narrow columns, and then the wide ones."""
        chosen, count = self._space.columns, len(columns)
        chosen[:count] = self._columns[columns]
        is_narrow = chosen["size"][:count] <= NARROW
        chosen["slot"][1 : count + 1] = is_narrow.cumsum()
        wide = chosen["size"][:count] * ~is_narrow
        after = is_narrow.sum() * STRIDE + wide.cumsum() - wide
        chosen["start"][:count] = np.where(is_narrow, chosen["slot"][:count] * STRIDE, after)
        self._space.rules["columns"], self._chosen = count, columns
        self._run(space.COPY)

    def _quantile(self, score: int, leaf: int) -> float:
        own, boosting = self._space, self._program.boosting
        members = np.concatenate([own.order[begin:end] for begin, end, _, _ in own.ranges[:, leaf].tolist()])
        hessians, bound = own.terms.take(members) & 0xFFFFFFFF, self._program.max_delta_step or math.inf
        hessian = hessians.sum() * own.rules["hessian_unit"][0]
        if not hessian or hessian < boosting.min_sum_hessian_in_leaf:
            return 0.0
        residuals = own.targets[score].take(members) - own.scores[score].take(members)
        output = coarse_quantile(residuals, hessians, self._program.quantile)
        return min(max(output, -bound), bound) * boosting.learning_rate


def _describe_columns(program: TunedProgram, bins: Bins) -> NDArray[Any]:
    sizes, columns = np.array(bins.sizes), np.zeros(len(bins.sizes), space.COLUMN)
    columns["number"], columns["size"] = np.arange(len(sizes)), sizes
    columns["row"] = np.where(sizes <= NARROW, (sizes <= NARROW).cumsum(), (sizes > NARROW).cumsum()) - 1
    columns["values"] = (sizes - 1).cumsum() - (sizes - 1)
    columns["values"][len(bins.edges) :] -= sum(map(len, bins.edges))
    columns["direction"][: len(program.monotone_constraints)] = program.monotone_constraints
    return columns


def _rules(program: TunedProgram) -> NDArray[Any]:
    rules = np.zeros(1, space.RULES)
    for name in set(space.RULES.names or ()).intersection(program.boosting.__struct_fields__):
        rules[name] = getattr(program.boosting, name)
    rules["loss"] = LOSSES.get(program.link) or LOSSES.get(program.objective, space.SQUARED)
    rules["numbers"], rules["alpha"], rules["power"] = program.numbers, program.alpha, program.power
    rules["curvature"], rules["bound"] = curvature(program), program.max_delta_step or math.inf
    return rules


def _aligned(shape: tuple[int, ...], dtype: type) -> NDArray[Any]:
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.empty(size + CACHE_LINE, np.uint8)
    return raw[-raw.ctypes.data % CACHE_LINE :][:size].view(dtype).reshape(shape)


def _lay_out(
    program: TunedProgram, bins: Bins, rows: Bytes, targets: Targets, scores: Doubles, parts: int
) -> Space:
    members, leaves, sizes = len(rows), program.boosting.num_leaves, bins.sizes
    narrow, wide = codes_of(program.layout, bins, rows)
    cells = len(narrow) * STRIDE + sum(size for size in sizes if size > NARROW)
    most = program.boosting.max_cat_threshold if bins.categories else 1
    scratch = max(BLOCK, max(sizes) + 2 * most + 2)
    room = {"splits": 2, "categories": leaves * most}  # `splits` also says how many categories are used
    return Space(
        rules=_rules(program),
        narrow=narrow,
        wide=wide,
        by_member=_aligned((members, -(-len(narrow) // 16) * 16), np.uint8),
        edges=np.concatenate([np.empty(0), *bins.edges]),
        categories=np.concatenate([np.empty(0, np.int64), *bins.categories]),
        targets=np.ascontiguousarray(targets.values),
        weights=targets.weights,
        scores=scores,
        gradients=np.empty(scores.shape, np.float32),
        hessians=np.empty(scores.shape, np.float32),
        bag=np.empty(members, np.bool_),
        terms=np.empty(members, np.int64),
        order=np.empty(members, np.uint32),
        spare=np.empty(members, np.uint32),
        columns=np.zeros(len(sizes) + 1, space.COLUMN),
        leaves=np.zeros(leaves, space.LEAF),
        splits=np.zeros(leaves + 2 * parts, space.SPLIT),
        sets=np.zeros((leaves + 2 * parts, most), np.int64),
        barred=np.zeros((leaves, len(sizes)), np.bool_),
        ranges=np.zeros((parts, leaves, 4), np.int64),
        histograms=_aligned((leaves + parts - 1, -(-cells // 8) * 8), np.int64),
        goes_left=np.empty(max(sizes), np.uint8),
        tree=Forest(*(np.empty(room.get(name, leaves), dtype) for name, dtype in DTYPES.items())),
        largest=np.zeros((parts, 2 * len(scores) + 2 * LINE), np.int32),
        tallies=np.zeros((parts, leaves + LINE), np.int64),
        block_members=np.zeros((parts, BLOCK + AHEAD), np.uint32),
        block_terms=np.empty((parts, BLOCK), np.int64),
        reals=np.empty((parts, scratch)),
        bins=np.empty((parts, scratch), np.int64),
        signals=np.zeros(space.CLAIMED + parts * LINE, np.int64),
    )
