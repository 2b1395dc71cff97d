"""A second implementation of `trees/2`, written from docs/spec alone. NumPy, and nothing of poul."""

import math

import numpy as np

from tests.engine.strangers import growth
from tests.engine.strangers.growth import coarse, quantile, rounded
from tests.engine.strangers.records import M, Records, read_records, total
from tests.engine.trees import stranger
from tests.engine.trees.stranger import log, tensors_of, words

exp, single = (np.vectorize(function, otypes=[float]) for function in (stranger.exp, stranger.single))
logs = np.vectorize(log, otypes=[float])

IF_ABSENT = {
    "objective": "l2",
    "alpha": 0.9,
    "tweedie_variance_power": 1.5,
    "poisson_max_delta_step": 0.7,
    "max_delta_step": 0,
    "is_unbalance": False,
    "boost_from_average": True,
    "bin_construct_sample_cnt": 200_000,
    "early_stopping_round": 0,
    "metric": "loss",
    "calibrate": False,
    "averaging": "answers",
}


def number(x):
    return np.clip(x, -M, M) + 0.0


def leaves_of(tree, records):
    leaves = np.zeros(len(records.number), int)
    for j, (divided, split) in enumerate(tree.splits):
        if split.categories:
            left = np.isin(records.category[:, split.column - records.number.shape[1]], split.categories)
        else:
            x = records.number[:, split.column]
            left = np.where(np.isnan(x), split.missing_left == 1, x <= split.threshold)
        leaves[(leaves == divided) & ~left] = j + 1
    return leaves


def pairs_out_of_order(s, y, w):
    order = np.argsort(s, kind="stable")
    P = np.cumsum([0, *(w * y)[order]])
    i, j = np.searchsorted(s[order], s, "left"), np.searchsorted(s[order], s, "right")
    return total(w * (1 - y) * (P[i] + P[j]) / 2)


class Shard:
    """Scores, answers, targets and weights have a row for each score, and a column for each record."""

    def __init__(self, plan, program):
        self.plan, self.layout, self.given = (
            plan,
            program["layout"],
            IF_ABSENT | program | program["boosting"],
        )
        self.task, outputs, objective = self.layout["task"], self.layout["outputs"], self.given["objective"]
        self.binary = (self.task, outputs) == ("classification", 2)
        self.K, self.T = 1 if self.binary else outputs, -(-plan["epochs"] // plan["slices"])
        self.power = {"poisson": 1, "gamma": 2, "tweedie": self.given["tweedie_variance_power"]}.get(
            objective
        )
        self.given["share"] = {"l1": 0.5, "quantile": self.given["alpha"]}.get(objective)
        if self.task == "regression":
            self.link = "exponential" if self.power else "identity"
        else:
            self.link = "softmax" if self.task == "classification" and not self.binary else "logistic"
        self.loss = objective if self.link == "identity" else self.link
        self.start, self.trees, self.rounds, self.best = [0.0] * self.K, [], [0] * plan["slices"], [0.0, 0.0]

    def read(self, rows):
        stored = read_records(self.layout, rows)
        return Records(*(part if part.dtype == np.int64 else number(part) for part in stored))

    def targets(self, records):
        """`y` and `w`."""
        targets, outputs = records.target.T, self.layout["outputs"]
        v = records.weight[:, 0] if records.weight.size else np.ones(targets.shape[1])
        if self.task == "regression":
            possible = targets >= (0 if self.power else -M)
        else:
            possible = np.isin(targets, range(outputs if self.task == "classification" else 2))
        sound = (v >= 0) & possible.all(axis=0)
        y, v = np.where(sound, targets, 0), np.where(sound, v, 0)
        factor = np.array(self.given.get("class_weights") or [1.0] * outputs)
        if self.task == "classification":
            factor = factor[y.astype(int)]
            y = y if self.binary else 1.0 * (y == np.arange(outputs)[:, None])
        else:
            factor = np.where(y == 1, factor[:, None], 1)
        w = np.broadcast_to(v * factor, y.shape)
        if self.given["is_unbalance"]:
            n0, n1 = (np.maximum(((y == c) & sound).sum(axis=1, keepdims=True), 1) for c in (0, 1))
            w = w * (np.maximum(n0, n1) / np.where(y == 1, n1, n0))
        return y, single(w)

    def first_score(self, y, w):
        y, w = y[w > 0], w[w > 0]
        if not len(y):
            return 0.0
        if self.given["share"]:
            return quantile(y, rounded(w)[0], self.given["share"])
        m = total(w * y) / total(w)
        if self.task != "regression":
            m = (m * len(y) + 0.5) / (len(y) + 1)
        d = w * (y - m)
        E = math.sqrt(total(d * d)) / total(w)
        if self.link == "identity":
            return coarse(m, E / 2)
        o, m = 1 - m if self.link == "logistic" else 1, max(m, 2**-80)
        return coarse(log(m / o), E / (m * o) / 2)

    def scores(self, records):
        s = np.array(self.start)[:, None] + np.zeros(len(records.number))
        if records.offset.size:
            s += np.nan_to_num(records.offset.T)
        for t, tree in enumerate(self.trees):
            s[t % self.K] += np.array(tree.values)[leaves_of(tree, records)]
        return s

    def answers(self, s):
        if self.link == "logistic":
            return (1 / (exp(-s).astype(np.float32) + 1)).astype(float)
        if self.link == "softmax":
            E = exp(s - s.max(axis=0)).astype(np.float32)
            return (E / np.cumsum(E, axis=0)[-1]).astype(float)
        return exp(s) if self.power else s

    def derivatives(self, s, y):
        """`g`, and `h * C`."""
        a, alpha, p = self.answers(s), self.given["alpha"], self.power
        if self.task != "regression":
            return a - y, a * (1 - a) * (self.K / (self.K - 1) if self.link == "softmax" else 1)
        if p:
            observed, expected = y * exp((1 - p) * s), exp((2 - p) * s)
            C = exp(self.given["poisson_max_delta_step"]) if p == 1 else 1
            return expected - observed, ((p - 1) * observed + (2 - p) * expected) * C
        return {
            "l2": a - y,
            "l1": np.sign(a - y),
            "huber": np.clip(a - y, -alpha, alpha),
            "quantile": np.where(a - y >= 0, 1 - alpha, -alpha),
        }[self.loss], np.ones_like(s)

    def stage(self, index, key, rows, lots):
        """Trains that slice's stage on its members, and yields each step's loss."""
        records, slot = self.read(rows), min(index, self.plan["slices"] - 1)
        held = np.array([lot < math.floor(self.plan.get("holdout", 0) * 2**64) for lot in lots])
        y, w = self.targets(records)
        training, columns = np.where(held, 0, w), self.columns(records, lots)
        self.best, self.rounds[slot:] = [0.0, 0.0], [0] * (self.plan["slices"] - slot)
        del self.trees[sum(self.rounds) * self.K :]
        if not self.trees and self.given["boost_from_average"] and not records.offset.size:
            self.start = list(map(self.first_score, y, training))
        for step in range(self.T):
            if self.rounds[slot] != step:
                yield 0.0
                continue
            loss = self.round(key, step, columns, self.scores(records), y, training)
            self.rounds[slot] += 1
            if w[:, held].any():
                ends = self.stops(slot, self.scores(records)[:, held], y[:, held], w[:, held])
                if ends and self.given["calibrate"]:
                    self.calibrate(self.scores(records)[:, held], w[:, held], mean(y, w))
            yield loss

    def stops(self, slot, s, y, w):
        """Applies early stopping, and says whether the stage ends."""
        done, patience = self.rounds[slot], self.given["early_stopping_round"]
        if not patience:
            return done == self.T
        loss = self.held_out_loss(s, y, w)
        if done == 1 or loss < self.best[0]:
            self.best = [loss + 0.0, done]
        if ends := done == self.T or done - self.best[1] >= patience:
            self.rounds[slot] = self.best[1]
            del self.trees[sum(self.rounds) * self.K :]
        return ends

    def columns(self, records, lots):
        directions = self.given.get("monotone_constraints") or [0] * records.number.shape[1]
        return [
            growth.column_of_numbers(cells, self.given, direction)
            for cells, direction in zip(records.number.T, directions, strict=True)
        ] + [growth.column_of_categories(cells, lots, self.given) for cells in records.category.T]

    def round(self, key, step, columns, s, y, w):
        given, n, F, sizes = self.given, y.shape[1], len(columns), []
        g, h = self.derivatives(s, y)
        draws = np.array(words("I", n, key, "bag", step // given["bagging_freq"], ""))
        drawn = draws < math.floor(given["bagging_fraction"] * 2**32)
        for k in range(self.K):
            gradients, hessians = rounded(single(g[k] * w[k])), rounded(single(h[k] * w[k]))
            ranked = sorted(range(F), key=words("Q", F, key, "columns", step, str(k)).__getitem__)
            used = sorted(ranked[: max(1, math.floor(F * given["feature_fraction"] + 0.5))])
            grower = growth.Grower(given, {c: columns[c] for c in used}, gradients, hessians)
            self.trees.append(grower.grow(np.flatnonzero(drawn & (w[k] > 0)), y[k] - s[k]))
            sizes.append(np.abs(gradients[0]).sum() * gradients[1])
        return single(total(sizes) / (n * self.K))

    def held_out_loss(self, s, y, w):
        if self.given["metric"] == "auc":
            return total(list(map(pairs_out_of_order, s, y, w)))
        a, alpha, p = self.answers(s), self.given["alpha"], self.power
        e = np.abs(a - y)

        def integral(z):
            return exp(z * s) / z if z else s

        term = {
            "l2": lambda: e * e,
            "l1": lambda: e,
            "huber": lambda: np.minimum(e, alpha) * (2 * e - np.minimum(e, alpha)),
            "quantile": lambda: e * np.where(a >= y, 1 - alpha, alpha),
            "logistic": lambda: -logs(np.maximum(np.where(y == 1, a, 1 - a), 2**-50)),
            "softmax": lambda: -logs(np.maximum(a, 2**-50)) * y,
            "exponential": lambda: integral(2 - p) - y * integral(1 - p),
        }[self.loss if self.given["metric"] == "loss" else self.given["metric"]]()
        return total((term * w).ravel())

    def calibrate(self, s, w, rate):
        def L(m):
            return logs(np.maximum(m, 2**-50) / np.maximum(1 - m if self.link == "logistic" else 1, 2**-50))

        first = mean(self.answers(s), w)
        d = w * (self.answers(s) - first[:, None])
        E = np.sqrt(total(d * d)) / divisor(w)
        goal = np.array(
            [r - e * e / (r - f) if abs(r - f) > e else f for r, f, e in zip(rate, first, E, strict=True)]
        )
        shift = np.zeros(self.K)
        for _ in range(8):
            shift += L(goal) - L(mean(self.answers(s + shift[:, None]), w))
        for tree, amount, error in zip(self.trees[-self.K :], shift, L(goal + E) - L(goal), strict=True):
            tree.values[:] = single(np.array(tree.values) + coarse(amount, error / 2))

    def checkpoint(self):
        gains = [coarse(split.gain, split.gain / 4) for tree in self.trees for _, split in tree.splits]
        return tensors_of(self.start, self.trees, single(gains), np.float64) | {
            "optimizer/rounds": np.int32(self.rounds),
            "optimizer/best": np.float64(self.best),
        }


def divisor(w):
    return np.where(total(w) == 0, 1, total(w))


def mean(x, w):
    return total(x * w) / divisor(w)


def predict(shards, votes, rows):
    first = shards[0]
    each = [shard.scores(first.read(rows)) for shard in shards]
    of_answers = first.given["averaging"] == "answers"
    terms = [v * (first.answers(s) if of_answers else s) for v, s in zip(votes, each, strict=True)]
    joint = total(np.stack(terms, axis=-1)) / sum(votes)
    a = number(joint if of_answers else first.answers(joint))
    return (np.vstack([1 - a, a]) if first.binary else a).T
