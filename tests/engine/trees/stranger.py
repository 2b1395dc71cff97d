"""A second implementation of `trees/1`, written from docs/spec alone. It imports nothing of poul."""

import math
import struct
from bisect import bisect_left
from collections import Counter, namedtuple
from itertools import accumulate, pairwise

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from tests.engine.strangers.log import H

M = 3.4028234663852886e38
CODES = {"bool": "?", "uint8": "B", "int8": "b", "int16": "h", "int32": "i", "int64": "q", "float32": "f"}

Record = namedtuple("Record", "cells targets")
Split = namedtuple("Split", "gain column bins threshold missing_left categories l2")
Tree = namedtuple("Tree", "splits values members")  # each split is (the divided leaf, Split)


def f32(x):
    """Float64 is wide enough that rounding its result gives the float32 operation's."""
    return struct.unpack("<f", struct.pack("<f", x))[0]


def single(x):
    return f32(max(-M, min(M, x))) + 0.0


def log(x):
    m, e = math.frexp(x)
    q, s = (m - 1) / (m + 1), 1 / 21
    for i in range(19, 0, -2):
        s = s * (q * q) + 1 / i
    return 2 * q * s + e * 0.6931471805599453


def exp(x):
    t = f32(f32(max(-60, min(60, x))) * f32(1.4426950408889634))
    f, p = f32(t - round(t)), f32(0.0013264727)
    for c in (0.009671513, 0.055507336, 0.24022242, 0.693147, 1):
        p = f32(f32(p * f) + f32(c))
    return f32(p * 2.0 ** round(t))


def words(code, count, key, purpose, step, name):
    keystream = Cipher(algorithms.AES(H("stream", key, purpose, step, name)), modes.CTR(bytes(16)))
    form = struct.Struct(f"<{count}{code}")
    return form.unpack(keystream.encryptor().update(bytes(form.size)))


def rounded(values, bits):
    """Whole numbers, and their unit."""
    unit = 2.0 ** (math.frexp(max(map(abs, values)))[1] - bits)
    return [round(x / unit) for x in values], unit


def read_record(layout, row):
    """Numbers are floats, and categories are ints."""
    numbers, categories, targets, offset = [], [], [], 0
    for field in layout["fields"]:
        form = struct.Struct(f"<{math.prod(field.get('shape', []))}{CODES[field['dtype']]}")
        values, offset = form.unpack_from(row, offset), offset + form.size
        if field.get("encoding") in ("vocabulary", "buckets") and field.get("role") != "target":
            categories += values
        else:
            held = targets if field.get("role") == "target" else numbers
            held += [x if x != x else single(x) for x in values]
    return Record(numbers + categories, targets)


def edges_of(cells, max_bin, min_data_in_bin):
    counts = Counter(x for x in cells if x == x)
    v, m = sorted(counts), counts.total()
    B = min(max_bin, max(1, m // min_data_in_bin))
    z = range(len(v))
    if len(v) > B:
        u = [min(counts[x], -(-m // B)) for x in v]
        z = [(2 * U - own) * B // (2 * sum(u)) for U, own in zip(accumulate(u), u, strict=True)]
    edges = []
    for (low, high), (here, there) in zip(pairwise(v), pairwise(z), strict=True):
        if here != there:
            middle = single((low + high) * 0.5)
            edges.append(middle if middle < high else low)
    return [*edges, M]


def kept_categories(cells, min_data_in_bin):
    ranked = sorted(Counter(cells).items(), key=lambda item: (-item[1], item[0]))
    return sorted(category for category, count in ranked[:16384] if count >= min_data_in_bin)


class Column:
    """`marks[b - 1]` is bin b's edge, or its category."""

    def __init__(self, cells, boosting):
        self.numeric = isinstance(cells[0], float)
        if self.numeric:
            self.marks = edges_of(cells, boosting["max_bin"], boosting["min_data_in_bin"])
            self.bins = [1 + bisect_left(self.marks, x) if x == x else 0 for x in cells]
        else:
            self.marks = kept_categories(cells, boosting["min_data_in_bin"])
            self.bins = [1 + self.marks.index(x) if x in self.marks else 0 for x in cells]


class Grower:
    """One tree. A set of members is a list of those in the bag."""

    def __init__(self, boosting, columns, gradients, hessians):
        self.given, self.columns, self.gradients, self.hessians = boosting, columns, gradients, hessians

    def sums(self, members):
        return [sum(whole[i] for i in members) * unit for whole, unit in (self.gradients, self.hessians)]

    def pull(self, G):
        l1 = self.given["lambda_l1"]
        return G - l1 if l1 < G else G + l1 if -l1 > G else 0.0

    def worth(self, members, l2):
        G, H = self.sums(members)
        return self.pull(G) * self.pull(G) / (H + l2)

    def holds(self, members, least):
        H = self.sums(members)[1]
        return len(members) >= least and H > 0 and self.given["min_sum_hessian_in_leaf"] <= H

    def candidates(self, column, members):
        """The bins that go left, with the `l2` and the `least` that apply."""
        given, filled = self.given, {}
        for i in members:
            filled.setdefault(column.bins[i], []).append(i)
        missing, order = filled.pop(0, None), sorted(filled)
        plain = given["lambda_l2"], given["min_data_in_leaf"]
        if column.numeric:
            return [
                (set(range(first, b + 1)), *plain) for first in ([1, 0] if missing else [1]) for b in order
            ]
        if len(column.marks) <= given["max_cat_to_onehot"]:
            return [({b}, *plain) for b in order]
        sums = {b: self.sums(filled[b]) for b in order if len(filled[b]) >= given["cat_smooth"]}
        ratio = {b: G / (H + given["cat_smooth"]) for b, (G, H) in sums.items()}
        strict = plain[0] + given["cat_l2"], max(plain[1], given["min_data_per_group"])
        return [
            (set(sorted(ratio, key=lambda b: sign * ratio[b])[:i]), *strict)
            for sign in (1, -1)
            for i in range(1, min(given["max_cat_threshold"], (len(ratio) + 1) // 2) + 1)
        ]

    def sides(self, column, bins, members):
        own = self.columns[column].bins
        return [i for i in members if own[i] in bins], [i for i in members if own[i] not in bins]

    def best_split(self, members, depth):
        best, to_beat = None, self.given["min_gain_to_split"]
        for index, column in self.columns.items() if depth < self.given["max_depth"] else ():
            for bins, l2, least in self.candidates(column, members):
                left, right = self.sides(index, bins, members)
                if not (self.holds(left, least) and self.holds(right, least)):
                    continue
                whole = self.worth(members, self.given["lambda_l2"])
                gain = self.worth(left, l2) + self.worth(right, l2) - whole
                if gain > to_beat and column.numeric:
                    has_missing = any(column.bins[i] == 0 for i in members)
                    missing_left = 0 in bins if has_missing else len(left) > len(right)
                    best = Split(gain, index, bins, column.marks[max(bins) - 1], int(missing_left), [], l2)
                elif gain > to_beat:
                    best = Split(gain, index, bins, 0.0, 0, [column.marks[b - 1] for b in sorted(bins)], l2)
                to_beat = max(to_beat, gain)
        return best

    def value(self, members, l2):
        if not self.holds(members, 1):
            return 0.0
        G, H = self.sums(members)
        return single(-self.pull(G) / (H + l2) * self.given["learning_rate"])

    def grow(self, bag):
        splits, leaves = [], [(bag, 0, self.given["lambda_l2"], self.best_split(bag, 0))]
        while len(leaves) < self.given["num_leaves"] and any(leaf[3] for leaf in leaves):
            divided = max(range(len(leaves)), key=lambda i: leaves[i][3].gain if leaves[i][3] else -1)
            members, depth, _, split = leaves[divided]
            leaves[divided], right = [
                (side, depth + 1, split.l2, self.best_split(side, depth + 1))
                for side in self.sides(split.column, split.bins, members)
            ]
            leaves.append(right)
            splits.append((divided, split))
        values = [self.value(members, l2) for members, _, l2, _ in leaves]
        return Tree(splits, values, [len(leaf[0]) for leaf in leaves])


def leaf_value(tree, cells):
    leaf = 0
    for j, (divided, split) in enumerate(tree.splits):
        x = cells[split.column]
        left = (
            x in split.categories
            if split.categories
            else x <= split.threshold or (x != x and split.missing_left)
        )
        if divided == leaf and not left:
            leaf = j + 1
    return tree.values[leaf]


class Shard:
    def __init__(self, plan, program):
        self.plan, self.layout, self.boosting = plan, program["layout"], program["boosting"]
        self.task, outputs = self.layout["task"], self.layout["outputs"]
        self.binary = (self.task, outputs) == ("classification", 2)
        self.softmax = self.task == "classification" and not self.binary
        self.K, self.weights = 1 if self.binary else outputs, program.get("class_weights") or [1] * outputs
        self.start, self.trees = [0.0] * self.K, []

    def target(self, record, k):
        """`y` and `w`."""
        if self.task == "classification":
            c = int(record.targets[0])
            return c if self.binary else int(c == k), self.weights[c]
        y = record.targets[k]
        return y, self.weights[k] if self.task == "multilabel" and y == 1 else 1

    def first_score(self, records, k):
        y, n, weights = [self.target(record, k)[0] for record in records], len(records), self.weights
        P = y.count(1)
        if self.task == "regression":
            whole, unit = rounded(y, 52 - n.bit_length())
            return sum(whole) * unit / n
        if self.binary:
            return log((P + 0.5) * weights[1] / ((n - P + 0.5) * weights[0]))
        return log((P + 0.5) * weights[k] / (n + 0.5 if self.softmax else n - P + 0.5))

    def scores(self, record):
        scores = list(self.start)
        for t, tree in enumerate(self.trees):
            scores[t % self.K] += leaf_value(tree, record.cells)
        return scores

    def answers(self, scores):
        if self.task == "regression":
            return scores
        if not self.softmax:
            return [f32(1 / f32(exp(-s) + 1)) for s in scores]
        E, total = [exp(s - max(scores)) for s in scores], 0.0
        for e in E:
            total = f32(total + e)
        return [f32(e / total) for e in E]

    def hessian(self, a, w):
        if self.task == "regression":
            return 1.0
        return a * (1 - a) * (self.K / (self.K - 1)) * w if self.softmax else a * (1 - a) * w

    def stage(self, index, key, rows, lots):
        """Trains that slice's stage on its members' rows, and yields each step's loss. Lots play no part."""
        records = [read_record(self.layout, row) for row in rows]
        R = -(-self.plan["epochs"] // self.plan["slices"])
        del self.trees[min(index, self.plan["slices"] - 1) * R * self.K :]
        if not self.trees:
            self.start = [single(self.first_score(records, k)) for k in range(self.K)]
        columns = [Column(cells, self.boosting) for cells in zip(*(r.cells for r in records), strict=True)]
        for step in range(R):
            yield self.round(key, step, records, columns)

    def round(self, key, step, records, columns):
        given, n, F, loss = self.boosting, len(records), len(columns), 0.0
        answers, b = [self.answers(self.scores(record)) for record in records], n.bit_length()
        drawn = words("I", n, key, "bag", step // given["bagging_freq"], "")
        bag = [i for i in range(n) if drawn[i] < math.floor(given["bagging_fraction"] * 2**32)]
        for k in range(self.K):
            terms = [(a[k], *self.target(record, k)) for a, record in zip(answers, records, strict=True)]
            gradients = rounded([(a - y) * w for a, y, w in terms], 52 - b)
            hessians = rounded([self.hessian(a, w) for a, _, w in terms], min(52 - b, 62 - 2 * b))
            ranked = sorted(range(F), key=words("Q", F, key, "columns", step, str(k)).__getitem__)
            used = sorted(ranked[: max(1, math.floor(F * given["feature_fraction"] + 0.5))])
            self.trees.append(Grower(given, {c: columns[c] for c in used}, gradients, hessians).grow(bag))
            loss += gradients[1] * sum(map(abs, gradients[0]))
        return single(loss / (n * self.K))

    def checkpoint(self):
        gains = [single(split.gain) for tree in self.trees for _, split in tree.splits]
        return tensors_of(self.start, self.trees, gains, np.float32)


def tensors_of(start, trees, gains, real):
    """`real` is the type of `start` and `threshold`, which `trees/2` widens."""
    splits = [split for tree in trees for _, split in tree.splits]
    return {
        "start": real(start),
        "splits": np.int32([len(tree.splits) for tree in trees]),
        "divided": np.int32([divided for tree in trees for divided, _ in tree.splits]),
        "column": np.int32([split.column for split in splits]),
        "threshold": real([split.threshold for split in splits]),
        "missing_left": np.uint8([split.missing_left for split in splits]),
        "set_size": np.int32([len(split.categories) for split in splits]),
        "gain": np.float32(gains),
        "categories": np.int64([category for split in splits for category in split.categories]),
        "value": np.float32([value for tree in trees for value in tree.values]),
        "members": np.int32([count for tree in trees for count in tree.members]),
    }


def predict(shards, votes, rows):
    return [predict_one(shards, votes, row) for row in rows]


def predict_one(shards, votes, row):
    first = shards[0]
    record, joint = read_record(first.layout, row), [0.0] * first.K
    for shard, vote in zip(shards, votes, strict=True):
        joint = [total + vote * score for total, score in zip(joint, shard.scores(record), strict=True)]
    answers = first.answers([total / sum(votes) for total in joint])
    return [single(a) for a in ([1 - answers[0], *answers] if first.binary else answers)]
