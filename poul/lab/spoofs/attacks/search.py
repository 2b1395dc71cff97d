"""Finding remaining records that can stand in for the forgotten one."""

from collections.abc import Iterable

import numpy as np

from poul.engine.learner import Steps
from poul.engine.network.learner import NetworkLearner
from poul.lab.spoofs.scene import Scene
from poul.lab.spoofs.states import State, distance
from poul.protocol.hashing import Bytes
from poul.protocol.samplers import Indices

CANDIDATES = 32
CHUNK_RECORDS = 1024


def nearest_first(scene: Scene) -> Indices:
    """The remaining members by their distance from the record as the model sees it, its own class first."""
    learner, rows = scene.retraining.shard.learner(), scene.retraining.shard.rows
    learner.load(scene.past.end)
    layout, record = learner.program.layout, learner.prepare(scene.record)

    def distances(chunk: Bytes, role: str) -> list[float]:
        batch, total = learner.prepare(chunk), np.zeros(len(chunk))
        for name in layout.named(role):
            apart = batch[name].double() - record[name].double()
            total += apart.square().reshape(len(chunk), -1).sum(1).numpy()
        return list(total)

    chunks = [rows[start : start + CHUNK_RECORDS] for start in range(0, len(rows), CHUNK_RECORDS)]
    roles = ("input", "target") if layout.task in ("classification", "multilabel") else ("input",)
    return np.lexsort([[d for chunk in chunks for d in distances(chunk, role)] for role in roles])


def candidates(scene: Scene, allowed: Indices) -> Indices:
    """The nearest of `allowed`, and as many others at random."""
    near, far = np.split(allowed, [CANDIDATES // 2])
    return np.concatenate([near, scene.random.permutation(far)[: CANDIDATES // 2]])


def gradient(steps: Steps[NetworkLearner], step: int, rows: Bytes) -> State:
    steps.learner.begin(steps, step)
    return steps.learner.gradient(rows, steps.schedule.stream_key, step)


def closest(steps: Steps[NetworkLearner], step: int, wanted: State, batches: Iterable[Bytes]) -> int:
    """Which of the batches has the gradient nearest to `wanted`."""
    distances = [distance(wanted, gradient(steps, step, rows)) for rows in batches]
    return int(np.nan_to_num(distances, nan=np.inf).argmin())
