"""How far a claimed state lies from a replayed one, for the tolerance tier."""

import math
from collections import defaultdict

import numpy as np
from numpy.typing import NDArray

from poul.engine.network.program.operators import RUNNING
from poul.protocol.files.tensors import OPTIMIZER_PREFIX, Tensors

FIRST, SECOND = OPTIMIZER_PREFIX + "first/", OPTIMIZER_PREFIX + "second/"


def residual(start: Tensors, replayed: Tensors, claimed: Tensors, eps: float = 1e-8) -> float:
    """The error's norm over the replayed update's, in the part of the state where that is largest.

    The parts are the weights, each kind of running statistic and each kind of optimizer moment, so that
    none can hide in another's larger update. Counts and fitted scales must be equal. NaN gives infinity.
    Under Adam, whose smallest `eps` is given, the direction of the next step is one more part.
    """
    if not start.keys() == replayed.keys() == claimed.keys():
        return math.inf
    errors: defaultdict[str, float] = defaultdict(float)
    updates: defaultdict[str, float] = defaultdict(float)
    for name, array in replayed.items():
        if any(
            (other[name].dtype, other[name].shape) != (array.dtype, array.shape) for other in (start, claimed)
        ):
            return math.inf
        if array.dtype.kind != "f" or name.startswith("scaling/"):
            if not np.array_equal(array, claimed[name]):
                return math.inf
            continue
        wide = array.astype(np.float64)
        with np.errstate(invalid="ignore"):
            errors[_part(name)] += float(np.square(claimed[name] - wide).sum())
            updates[_part(name)] += float(np.square(start[name] - wide).sum())
    for name in replayed:
        if name.startswith(FIRST) and SECOND + name.removeprefix(FIRST) in replayed:
            honest, other = (
                _direction(state, name.removeprefix(FIRST), eps) for state in (replayed, claimed)
            )
            errors["direction"] += float(np.square(other - honest).sum())
            updates["direction"] += float(np.square(honest).sum())
    return max((_ratio(errors[part], updates[part]) for part in errors), default=0.0)


def _direction(state: Tensors, name: str, eps: float) -> NDArray[np.float64]:
    """Where the second moment is near zero, a tiny error in the first moves a weight by any amount."""
    with np.errstate(all="ignore"):
        return state[FIRST + name] / (np.sqrt(state[SECOND + name].astype(np.float64)) + max(eps, 2.0**-100))


def _part(name: str) -> str:
    if name.startswith(OPTIMIZER_PREFIX):
        return OPTIMIZER_PREFIX + name.split("/")[1]
    last = name.partition("/")[2].rpartition(".")[2]
    return last if last in RUNNING else "weights"


def _ratio(squared_error: float, squared_update: float) -> float:
    if not math.isfinite(squared_error + squared_update):
        return math.inf
    if not squared_error:
        return 0.0
    return math.sqrt(squared_error / squared_update) if squared_update else math.inf
