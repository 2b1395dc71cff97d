"""What a plan will cost, worked out before any training: steps to serve requests, and bytes to keep."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from poul.data import Chunk, Records
from poul.data.risk import Integers, Owners
from poul.data.spellings import NEWEST
from poul.learners.family import Footprint
from poul.protocol.hashing import DIGEST_BYTES, SALT_BYTES, stream, tagged
from poul.protocol.log.entries import BATCH_DIGEST_BYTES
from poul.protocol.plan import ROUNDS, Plan
from poul.protocol.samplers import stage_rounds
from poul.protocol.schedule import derived_placement, stage_steps
from poul.trainer.session import INDEX_ROW_BYTES

# Beside its row: in the log, in the evidence, and in the private index and its spare copy.
BYTES_PER_RECORD = 2 * DIGEST_BYTES + (4 + SALT_BYTES) + 2 * INDEX_ROW_BYTES
BYTES_PER_STEP = BATCH_DIGEST_BYTES + 4
BYTES_PER_STAGE = 800  # its entry, its opening and the header of its slice's records


@dataclass(frozen=True)
class Cost:
    train_steps: int
    expected_steps: float  # to serve one batch of requests; rounds count as if over all the records
    storage_bytes: int


def units(chunk: Chunk) -> list[str]:
    """What each record is placed with: its first owner, or else nothing but itself."""
    return [name or f"record {id_}" for name, id_ in zip(NEWEST.exact(chunk.owners), chunk.ids, strict=True)]


def census(records: Records) -> tuple[list[str], Owners]:
    """The owners' names, and the owners in that order."""
    known: dict[str, int] = {}
    numbers, risks = [], []
    for chunk in records.chunks():
        numbers.append(np.array([known.setdefault(name, len(known)) for name in units(chunk)], np.int64))
        if chunk.risks is not None:
            risks.append(chunk.risks)
    return list(known), Owners.of(np.concatenate(numbers), np.concatenate(risks) if risks else None)


def shares(owners: Owners) -> NDArray[np.float64]:
    """The chance that a request is each owner's."""
    known = owners.chances is not None and owners.chances.any()
    weights = np.asarray(owners.chances) if known else np.ones(len(owners.records))
    return weights / float(weights.sum())


def uniform_places(owners: Owners, plan: Plan, seeds: int) -> Iterator[Integers]:
    """The placements that some seeds would derive; always the same ones."""
    tags = stream(
        tagged("experiment", "0"), "planning-tags", 0, "", DIGEST_BYTES * len(owners.records)
    ).reshape(-1, DIGEST_BYTES)
    return (derived_placement(str(seed).encode(), tags, plan) for seed in range(seeds))


def cost(plan: Plan, owners: Owners, places: Integers, requests: int, footprint: Footprint) -> Cost:
    """A stage is retrained if a request falls into its slice or an earlier one, then without those records.

    Requests are independent draws, so one owner may ask twice.
    """
    cells, asking = places[:, 0] * plan.slices + places[:, 1], shares(owners)

    def by_stage(values: NDArray[np.float64] | Integers) -> NDArray[np.float64]:
        sums = np.bincount(cells, values, plan.shards * plan.slices).reshape(plan.shards, plan.slices)
        return np.asarray(sums.cumsum(axis=1), np.float64)

    def at_least_once(chance: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.asarray(1 - (1 - chance.clip(max=1)) ** requests)

    sizes, retrained = by_stage(owners.records), at_least_once(by_stage(asking))
    removed = by_stage(owners.records * at_least_once(asking)) / np.maximum(retrained, np.finfo(float).tiny)
    steps = _steps(plan, sizes)
    checkpoints = -(-steps // plan.segment) if plan.keep == "segments" else steps > 0
    storage = (
        int(owners.records.sum()) * (footprint.record + BYTES_PER_RECORD)
        + int(steps.sum()) * BYTES_PER_STEP
        + int(np.count_nonzero(steps)) * BYTES_PER_STAGE
        + int(checkpoints.sum()) * footprint.checkpoint
        + int(np.count_nonzero(sizes[:, -1])) * footprint.weights
        + 2 * footprint.base
    )
    expected = retrained * _steps(plan, sizes - removed)
    if plan.sampler == ROUNDS:  # a round takes time in proportion to its stage's members
        expected *= (sizes - removed) / owners.records.sum()
    return Cost(int(steps.sum()), float(expected.sum()), storage)


def training_rounds(plan: Plan) -> float:
    """What training every shard in rounds takes, as rounds over all the records."""
    return stage_rounds(plan) * (plan.slices + 1) / 2


def _steps(plan: Plan, sizes: NDArray[np.float64]) -> Integers:
    newest = np.diff(sizes, axis=1, prepend=0)
    stages = zip(sizes.ravel().tolist(), newest.ravel().tolist(), strict=True)
    return np.array([stage_steps(plan, round(size), round(own)) for size, own in stages]).reshape(sizes.shape)
