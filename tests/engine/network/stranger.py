"""A multilayer perceptron under `portable/1`, from the pages under docs/spec with NumPy alone.

Sums go through `math.fsum`, not BLAS. It covers what the first selftest vector needs.
"""

import itertools
import math
from fractions import Fraction

import numpy as np

from poul.protocol.hashing import stream

f32 = np.float32


def unit(x, axis=None):
    largest = np.maximum(np.abs(x).max(axis, keepdims=axis is not None), 2.0**-40)
    return np.ldexp(1.0, np.frexp(largest)[1] - 1)


def spare(terms):
    return 53 - math.ceil(math.log2(terms))


def grid(x, u, bits):
    step = 2 * u / 2.0**bits
    return np.rint(x / step) * step


def total(x, axis, u=None, terms=None):
    fine = grid(x, unit(x, axis) if u is None else u, min(40, spare(terms or x.shape[axis])))
    return f32(np.apply_along_axis(math.fsum, axis, fine))


def dot(a, b):
    return f32(np.apply_along_axis(math.fsum, 1, a[:, :, None] * b))


def poly(x, first, *rest):
    result = f32(first)
    for coefficient in rest:
        result = result * x + f32(coefficient)
    return result


def exp(x):
    t = (x * f32(1.4426950408889634)).clip(-127, 128)
    n = np.rint(t)
    fraction = poly(t - n, 0.0013264727, 0.009671513, 0.055507336, 0.24022242, 0.693147, 1)
    return fraction * np.where(n == -127, 0, np.ldexp(f32(1), n.astype(int)))


def log(x):
    m, e = np.frexp(x)
    small = m < f32(math.sqrt(0.5))
    m, e = np.where(small, 2 * m, m), e - small
    s = (m - 1) / (m + 1)
    return poly(s * s, 2 / 9, 2 / 7, 2 / 5, 2 / 3, 2) * s + f32(e) * f32(0.6931471805599453)


def linear(x, weight, bias):
    b, p = min(21, spare(max(weight.shape)) // 2), unit(x, 1)
    rows, matrix = grid(x, p, b), grid(weight, unit(weight), b)

    def backward(g):
        q = unit(g, 1)
        across = grid(g, (q * p).max() / p, min(21, spare(len(x)) - b))
        return dot(grid(g, q, b), matrix), dot(across.T, rows), total(g, 0)

    return dot(rows, matrix.T) + bias, backward


def rate(plan, step, steps):
    """For one slice, under cosine/1."""
    if step / steps < plan["warmup"]:
        return min(1, (step + 1) / steps / plan["warmup"])
    a, s = (0.5 - (step / steps - plan["warmup"]) / (1 - plan["warmup"])) * math.pi, 1
    for n in range(20, 0, -2):
        s = 1 - a * a / (n * (n + 1)) * s
    return min(1, max(0, 0.5 + 0.5 * (a * s)))


def fit(column):
    values = column[np.isfinite(column)].astype(float)
    low, span = values.min(), values.max() - values.min()
    levels = [Fraction(low) + round((x - low) * (65536 / span)) * Fraction(span) / 65536 for x in values]
    mean = sum(levels) / len(levels)
    scale = 2.0 ** (math.frexp(sum((x - mean) ** 2 for x in levels) / len(levels))[1] // 2)
    return round(8 * mean / Fraction(scale)) * scale / 8, scale


def prepare(fields, buckets):
    mean, scale = f32([fit(column) for column in fields["numbers"].T]).T
    numbers = np.nan_to_num(((fields["numbers"] - mean) / scale).clip(-5, 5))
    categories = np.eye(buckets)[fields["categories"]].reshape(len(numbers), -1)
    return f32(np.hstack([numbers, np.isnan(fields["numbers"]), categories, np.sqrt(f32(fields["words"]))]))


def initial(tensor, seed):
    words = stream(seed, "initial", 0, tensor["name"], 4 * math.prod(tensor["shape"])).view("<u4")
    return f32((2 * ((words + 0.5) / 2**32) - 1) * tensor["init"]["value"]).reshape(tensor["shape"])


def loss_and_gradients(weights, x, classes):
    hidden, first = linear(x, *weights[:2])
    logits, second = linear(np.maximum(hidden, 0), *weights[2:])
    d, chosen = logits - logits.max(1, keepdims=True), f32(np.eye(logits.shape[1])[classes])
    s = total(exp(d), 1, u=1.0)
    loss = total(log(s) - d[chosen == 1], 0) * f32(1 / len(x))
    g, *late = second((exp(d) / s[:, None] - chosen) * f32(1 / len(x)))
    return loss, [*first(np.where(hidden <= 0, 0, g))[1:], *late]


def power(base, exponent):
    digits = f"{exponent:b}"
    *_, result = itertools.accumulate(digits, lambda r, d: r * r * (base if d == "1" else 1), initial=1.0)
    return result


def train(vector, fields, seed, steps):
    """The weights and the losses after some steps of AdamW with clipping."""
    plan, program = vector["plan"], vector["program"]
    (group,), weights = plan["groups"], [initial(tensor, seed) for tensor in program["tensors"]]
    first, second, losses = [f32(0)] * 4, [f32(0)] * 4, []
    inputs = prepare(fields, program["layout"]["fields"][1]["buckets"])
    for step, (x, y) in enumerate(zip(np.split(inputs, steps), np.split(fields["y"], steps), strict=True)):
        loss, gradients = loss_and_gradients(weights, x, y)
        squares = np.concatenate([(g * g).ravel() for g in gradients])
        terms = sum(math.ceil(g.size / 16) * 16 for g in gradients)
        factor = min(1, plan["clip"] / (math.sqrt(total(squares, 0, terms=terms)) + 1e-6))
        alpha, rho = (
            group["lr"] * rate(plan, step, steps),
            math.sqrt((1 - power(0.999, step + 1)) / (1 - 0.999)),
        )
        for i, g in enumerate(g * f32(factor) for g in gradients):
            first[i], second[i] = first[i] * f32(0.9) + g, second[i] * f32(0.999) + g * g
            size = f32(alpha * (1 - 0.9) / (1 - power(0.9, step + 1)) * rho)
            decayed = weights[i] * f32(1 - alpha * group["weight_decay"])
            weights[i] = decayed - first[i] / (np.sqrt(second[i]) + f32(1e-8 * rho)) * size
        losses.append(loss)
    return weights, losses
