"""Arithmetic on checkpoints."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from poul.engine.network.program.program import MODEL_PREFIX
from poul.protocol.files.tensors import Tensors

State = dict[str, NDArray[Any]]


def weights_of(state: Tensors) -> State:
    """The model's floating-point tensors: what a Proof-of-Learning verifier compares."""
    return {n: a for n, a in state.items() if n.startswith(MODEL_PREFIX) and a.dtype.kind == "f"}


def distance(first: Tensors, second: Tensors) -> float:
    return math.sqrt(sum(float(np.square(first[n] - second[n], dtype=np.float64).sum()) for n in first))


def toward(state: Tensors, goal: Tensors, share: float) -> State:
    """`state`, with each tensor that `goal` names moved by that share of the way."""
    moved = dict(state)
    for name, end in goal.items():
        value = (1 - share) * state[name].astype(np.float64) + share * end
        moved[name] = np.asarray(value if end.dtype.kind == "f" else np.rint(value), end.dtype)
    return moved
