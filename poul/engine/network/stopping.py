"""Early stopping on the owners who are held out. docs/spec/program.md defines it."""

import math
from typing import Any, Protocol

import numpy as np

from poul.engine.learner import Array, Steps
from poul.engine.network.drawing import Batches
from poul.engine.network.program.program import MODEL_PREFIX, Program, average_names
from poul.protocol.files.tensors import OPTIMIZER_PREFIX
from poul.protocol.hashing import Bytes
from poul.protocol.layout import ValueType
from poul.protocol.plan import Plan

BEST = OPTIMIZER_PREFIX + "best/"  # before the name of a tensor, as it was at the lowest loss
LOWEST_LOSS = OPTIMIZER_PREFIX + "stopping/loss"
SINCE_LOWEST = OPTIMIZER_PREFIX + "stopping/checks"  # 0 until there is a lowest loss, whose own check counts


def stopping_types(program: Program, plan: Plan) -> dict[str, ValueType]:
    """What early stopping adds to a checkpoint."""
    if not plan.patience:
        return {}
    weights = {MODEL_PREFIX + t.name: t.type for t in program.tensors if t.kind != "frozen"}
    weights |= {name: weights[own] for name, own in average_names(program, plan).items()}
    counters = {LOWEST_LOSS: ValueType("float32", ()), SINCE_LOWEST: ValueType("int64", ())}
    return {BEST + name: kind for name, kind in weights.items()} | counters


class Judged(Protocol):
    """What early stopping needs of a learner."""

    plan: Plan

    def state(self) -> dict[str, Array]: ...

    def load(self, state: dict[str, Array]) -> None: ...

    def step(self, rows: Bytes, key: bytes, step: int, rate: float) -> float: ...


class Stopping:
    """`tensors` are part of the learner's state, and are changed in place."""

    def __init__(self, program: Program, plan: Plan) -> None:
        types, self._patience = stopping_types(program, plan), plan.patience
        self._averages = average_names(program, plan)
        self.tensors: dict[str, Array] = {name: np.zeros(t.shape, t.dtype) for name, t in types.items()}

    def reset(self) -> None:
        for array in self.tensors.values():
            array[...] = 0

    @property
    def has_stopped(self) -> bool:
        return bool(self._patience and self.tensors[SINCE_LOWEST] > self._patience)

    def check(self, learner: Judged, steps: Steps[Any], step: int, batches: Batches) -> None:
        """Judges the weights that would be released. A stage ends on its best ones."""
        is_last, state = step + 1 == steps.schedule.steps, learner.state()
        if self._averages:
            learner.load(state | {own: state[average] for average, own in self._averages.items()})
        loss, checks = _held_out_loss(learner, steps, batches), int(state[SINCE_LOWEST])
        names = [name.removeprefix(BEST) for name in self.tensors if name.startswith(BEST)]
        if math.isfinite(loss) and (not checks or loss < state[LOWEST_LOSS]):
            state |= {BEST + name: state[name] for name in names}
            state[LOWEST_LOSS][...], state[SINCE_LOWEST][...] = loss, 1
        elif checks:
            state[SINCE_LOWEST][...] = checks + 1
            if is_last or checks >= self._patience:
                state |= {name: state[BEST + name] for name in names}
        learner.load(state)


def _held_out_loss(learner: Judged, steps: Steps[Any], batches: Batches) -> float:
    """From steps at the rate 0, which move no weight. The caller undoes whatever else they change."""
    size, total, count = learner.plan.batch_size, 0.0, 0
    for start in range(0, len(batches.judges), size):
        members = batches.judges.take(range(start, start + size), mode="wrap")
        loss = learner.step(steps.rows[members], steps.schedule.stream_key, count, 0.0)
        total, count = total + (loss if math.isfinite(loss) else math.inf), count + 1
    return float(np.float32(total / count))
