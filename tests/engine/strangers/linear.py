"""A second implementation of `linear/1`, written from docs/spec alone. NumPy, and nothing of poul.

It leaves out skipped steps, which poul's readers of data never let happen.
"""

import math

import numpy as np

from tests.engine.strangers.records import M, owners_of, read_records, total
from tests.engine.trees.stranger import log


def exponent(x):
    return math.frexp(x)[1]


def unit(x, bits):
    return 2.0 ** (max(exponent(x), -300) - bits)


def grid(v, bits):
    u = np.array([[unit(np.abs(row).max(), bits)] for row in v])
    return np.rint(v / u) * u


def exp(x):
    t = np.clip(x, -64, 64) / 256
    p = t * (1 / 720)
    for c in (1 / 120, 1 / 24, 1 / 6, 1 / 2, 1):
        p = (p + c) * t
    p = p + 1
    for _ in range(8):
        p = p * p
    return p


def dot(a, b):
    return total((a * b).ravel())


def is_absent(x):
    return ~(np.abs(x) <= M)


def answers(loss, s):
    if loss == "softmax":
        e = exp(s - s.max(axis=0))
        return e / total(e.T)
    return {"squared": s, "poisson": exp(s), "logistic": 1 / (exp(-s) + 1)}[loss]


class Scale:
    """Of one column of numbers."""

    def __init__(self, x):
        self.u, self.c, self.v, self.levels = 1.0, 0, 0.0, np.zeros(len(x))
        present = ~is_absent(x)
        if m := int(present.sum()):
            self.u = unit(x[present].max() - x[present].min(), 20)
            q = [round(value / self.u) for value in x[present].tolist()]
            A, B = sum(q), sum(whole * whole for whole in q)
            V = (m * B - A * A) / (m * m)
            g = 2 ** max(0, exponent(V) // 2 - 3)
            self.v, self.c = V * 2**-40, (2 * A + m * g) // (2 * m * g) * g
            self.levels[present] = [whole - self.c for whole in q]


class Terms:
    """`values` has a row for each term, and a column for each member."""

    def __init__(self, records, lots):
        def shared(marks):
            return owners_of(marks, lots).get(True, 0) >= 5

        self.scales = [Scale(x) for x in records.number.T]
        self.lacked = [i for i, x in enumerate(records.number.T) if shared(is_absent(x))]
        self.counted = [i for i, x in enumerate(records.count.T) if shared(x != 0)]
        self.kept = []
        for cells in records.category.T:
            ranked = sorted(owners_of(cells, lots).items(), key=lambda item: (-item[1], item[0]))
            self.kept.append(sorted(category for category, owners in ranked[:65536] if owners >= 5))
        kinds = [
            [np.ones(len(lots))],
            [scale.levels * 2**-20 for scale in self.scales],
            [is_absent(records.number[:, i]) for i in self.lacked],
            [records.category[:, i] == category for i, kept in enumerate(self.kept) for category in kept],
            [records.count[:, i] for i in self.counted],
        ]
        self.values = np.array([term for kind in kinds for term in kind], float)
        self.ends = np.cumsum([len(kind) for kind in kinds])
        self.of_numbers = np.isin(range(len(self.values)), range(1, self.ends[1]))
        self.v = np.ones(len(self.values))
        self.v[self.of_numbers] = [scale.v for scale in self.scales]
        self.squares = np.array([math.fsum(term * term) for term in self.values])
        self.columns = sum(part.shape[1] for part in (records.number, records.category, records.count))

    def times(self, d):
        numbers, others = (d[:, kind] @ self.values[kind] for kind in (self.of_numbers, ~self.of_numbers))
        return numbers + others

    def sums(self, r):
        r = grid(r, 20)
        blocks = [r[:, i : i + 4096] @ self.values[:, i : i + 4096].T for i in range(0, r.shape[1], 4096)]
        return total(np.stack(blocks, axis=-1)) + 0.0


def direction(G, inverse, pairs):
    d, alphas = -G, []
    for p, q, rho in reversed(pairs):
        alphas.insert(0, dot(p, d) / rho)
        d = d - alphas[0] * q
    d = d * inverse
    if pairs and (tau := dot(pairs[-1][1] * inverse, pairs[-1][1])) > 0:
        d = d * (pairs[-1][2] / tau)
    for (p, q, rho), alpha in zip(pairs, alphas, strict=True):
        d = d + (alpha - dot(q, d) / rho) * p
    return d


class Shard:
    """Scores, answers, targets and weights have a row for each score, and a column for each record."""

    def __init__(self, plan, program):
        self.program, self.layout, self.loss = program, program["layout"], program["loss"]
        self.task, self.outputs = self.layout["task"], self.layout["outputs"]
        self.binary = (self.task, self.outputs) == ("classification", 2)
        K, none = 1 if self.binary else self.outputs, read_records(self.layout, [], has_counts=True)
        self.state = {
            "slope": np.zeros((K, none.number.shape[1])),
            "missing": np.zeros((K, none.number.shape[1])),
            "intercept": np.zeros(K),
            "per_count": np.zeros((K, none.count.shape[1])),
            "categories": np.int64([]),
            "effect": np.zeros((K, 0)),
            "sizes": np.zeros(none.category.shape[1], np.int64),
            "converged": np.uint8([0]),
        }

    def targets(self, records):
        """`y`, `w` and `o`."""
        y, w = records.target.T, records.weight.T if records.weight.size else 1.0
        factors = np.array(self.program.get("class_weights") or [1.0] * self.outputs)
        if self.task == "classification":
            w = w * factors[y.astype(int)]
            y = y if self.binary else 1.0 * (y == np.arange(self.outputs)[:, None])
        else:
            w = w * np.where(y == 1, factors[:, None], 1)
        return y, np.broadcast_to(w, y.shape), records.offset.T if records.offset.size else np.zeros_like(y)

    def first_scores(self, y, w, o):
        if self.loss == "squared":
            return total(w * (y - o)) / total(w)
        if self.loss == "poisson":
            return np.array([log(max(rate, 2**-64)) for rate in total(w * y) / total(w * exp(o))])
        return np.zeros(len(y))

    def curvature(self, a, w):
        return w if self.loss == "squared" else a * w if self.loss == "poisson" else (1 - a) * a * w

    def bend(self, z, a, w):
        if self.loss != "softmax":
            return total(total(z * z * self.curvature(a, w)))
        k = total((a * z).T)
        return total(total(((z - k) * (z - k) * a).T) * w[0])

    def stage(self, index, key, rows, lots):
        """Solves the stage, and yields its one step's loss."""
        records, n = read_records(self.layout, rows, has_counts=True), len(rows)
        (y, w, o), terms = self.targets(records), Terms(records, lots)
        b = self.first_scores(y, w, o)
        P = np.tile(self.program["penalty"] * terms.v, (len(y), 1))
        P[:, 0] = total(w) / n * 2**-12
        theta, r, converged = self.solve(terms, P, o + b[:, None], y, w)
        self.state = self.state_of(terms, theta, b, records.count.shape[1])
        self.state["converged"] = np.uint8([converged])
        yield min(M, total(total(np.abs(r))) / r.size)

    def solve(self, terms, P, s, y, w):
        def residuals(s):
            return (answers(self.loss, s) - y) * w

        def length(d, z, sigma, kappa):
            if not (-math.inf < sigma < 0 < kappa < math.inf):
                return None
            t = -sigma / kappa
            for _ in range(60):
                slope = total(total(residuals(s + t * z) * z)) + dot(P * d, theta + t * d)
                if self.loss == "squared" or t * np.abs(z).max() <= 0.5 or slope <= 0:
                    return t
                t /= 2
            return None

        theta, pairs = np.zeros_like(P), []
        G = terms.sums(residuals(s)) + P * theta
        for _ in range(self.program["iterations"]):
            a, r = answers(self.loss, s), residuals(s)
            H = total(self.curvature(a, w)) / s.shape[1]
            D = H[:, None] * terms.squares + P
            inverse = np.divide(1, D, out=np.zeros_like(D), where=D > 0)
            if dot(G * inverse, G) <= 2**-30 * total(total(r * r) / H):
                return theta, r, True
            d = grid(direction(G, inverse, pairs), 32 - terms.columns.bit_length())
            z = terms.times(d)
            t = length(d, z, dot(G, d), self.bend(z, a, w) + dot(P * d, d))
            if t is None:
                if not pairs:
                    break
                pairs = []
                continue
            s, theta, before = s + t * z, theta + t * d, G
            G = terms.sums(residuals(s)) + P * theta
            if (rho := dot(t * d, G - before)) > 0:
                pairs = [*pairs, (t * d, G - before, rho)][-20:]
        return theta, residuals(s), False

    def state_of(self, terms, theta, b, count_columns):
        constant, numbers, absences, effects, counts = np.split(theta, terms.ends[:-1], axis=1)
        e = numbers * 2**-20 * [float(scale.c) for scale in terms.scales]
        missing, per_count = e.copy(), np.zeros((len(b), count_columns))
        missing[:, terms.lacked] += absences
        per_count[:, terms.counted] = counts
        return {
            "slope": numbers * 2**-20 / [scale.u for scale in terms.scales] + 0.0,
            "missing": missing + 0.0,
            "intercept": total(np.hstack([b[:, None] + constant, -e])) + 0.0,
            "per_count": per_count + 0.0,
            "categories": np.int64([category for kept in terms.kept for category in kept]),
            "effect": effects + 0.0,
            "sizes": np.int64([len(kept) for kept in terms.kept]),
        }

    def checkpoint(self):
        return self.state

    def effects(self, column, cells):
        """By score and record."""
        first, last = np.cumsum([0, *self.state["sizes"]])[column : column + 2]
        return self.state["effect"][:, first:last] @ (self.state["categories"][first:last, None] == cells)


def predict(shards, votes, rows):
    def joint(coefficients):
        return total(
            np.stack([v / sum(votes) * c for v, c in zip(votes, coefficients, strict=True)], axis=-1)
        )

    first = shards[0]
    records = read_records(first.layout, rows, has_counts=True)
    intercept, slope, missing, per_count = (
        joint([shard.state[name][:, None] for shard in shards])
        for name in ("intercept", "slope", "missing", "per_count")
    )
    s = intercept + total(np.where(is_absent(records.number), missing, records.number * slope))
    s = s + total(records.count * per_count)
    for column, cells in enumerate(records.category.T):
        s = s + joint([shard.effects(column, cells) for shard in shards])
    a = answers(first.loss, s + records.offset.T if records.offset.size else s)
    return (np.vstack([1 - a, a]) if first.binary else a).T
