"""All that the seed decides: placement, the stages of a shard, and the batch of every step."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from poul.protocol.hashing import Bytes, hasher, keyed_blocks, raw_bytes, stream, tagged
from poul.protocol.plan import Plan
from poul.protocol.samplers import SAMPLERS, Indices, Positions, Sampler

Lots = NDArray[np.uint64]


def run_seed(origin: str, nonce: str = "") -> bytes:
    return tagged("seed", origin, nonce)


def derived_placement(seed: bytes, owners: Bytes, plan: Plan) -> NDArray[np.int64]:
    """(shard, slice) for each owner tag. AES serves as a keyed function of the tag's first 16 bytes."""
    words = keyed_blocks(tagged("placement", seed), owners[:, :16]).view("<u8")
    return np.asarray(words % np.array([plan.shards, plan.slices], np.uint64), np.int64)


def owner_lots(seed: bytes, owners: Bytes) -> Lots:
    """A random number for each owner tag. Learners know an owner by it."""
    return keyed_blocks(tagged("lots", seed), owners[:, :16]).view("<u8")[:, 0]


def stage_steps(plan: Plan, records: int, newest: int = 0) -> int:
    """`newest` of the records lie in the stage's own slice."""
    return SAMPLERS[plan.sampler].steps(plan, records, newest)


def shard_steps(plan: Plan, slice_sizes: Mapping[int, int]) -> dict[int, int]:
    """For each stage of a shard whose slices hold that many records: slice -> steps."""
    stages = stage_sizes(plan, slice_sizes)
    return {index: stage_steps(plan, count, slice_sizes.get(index, 0)) for index, count in stages.items()}


def stage_sizes(plan: Plan, slice_sizes: Mapping[int, int]) -> dict[int, int]:
    """The stages of a shard whose slices hold that many records: slice -> records trained on."""
    stages, records = {}, 0
    added = sorted(index for index, size in slice_sizes.items() if index >= plan.slices and size)
    for index in (*range(plan.slices), *added):
        records += slice_sizes.get(index, 0)
        if records:
            stages[index] = records
    return stages


@dataclass(frozen=True)
class Schedule:
    """One stage. Its members are the shard's remaining records up to its slice, by slice and position."""

    plan: Plan
    shard: int
    slice: int
    key: bytes
    members: Positions
    secret: bytes | None = None  # a private plan's second seed; its batches need it
    parent_key: bytes | None = None  # of the shard's previous stage, as `schedules` derives it
    lots: Lots | None = None  # of the members' owners; a trial outside any run may have none
    newest: int = 0  # how many of the members lie in the stage's own slice

    @cached_property
    def owners(self) -> Lots:
        """By member, the lot of its owner. In a trial each member has an owner of its own."""
        if self.lots is None:
            return stream(self.key, "lots", 0, "", 8 * len(self.members)).view("<u8")
        return self.lots[: len(self.members)]  # a trial may keep only the first members

    @cached_property
    def held_out(self) -> NDArray[np.bool_]:
        """By member, whether it only judges the training. An owner is held out in all stages or in none."""
        return self.owners < np.uint64(int(self.plan.holdout * 2**64))

    @cached_property
    def steps(self) -> int:
        return stage_steps(self.plan, len(self.members), self.newest)

    @property
    def segments(self) -> int:
        return -(-self.steps // self.plan.segment)

    def segment_steps(self, segment: int) -> range:
        return range(segment * self.plan.segment, min((segment + 1) * self.plan.segment, self.steps))

    @cached_property
    def stream_key(self) -> bytes:
        """The key of the stage's order, dropout and noise."""
        if not self.plan.privacy:
            return self.key
        if self.secret is None:
            raise ValueError("a private plan's schedule needs the secret seed")
        return tagged("secret-stage", self.key, self.secret)

    def batch(self, step: int) -> Indices:
        return self._sampler.batch(step)

    def batch_digests(self) -> bytes:
        return self._sampler.digests()

    @cached_property
    def _sampler(self) -> Sampler:
        return SAMPLERS[self.plan.sampler](self.plan, self.members, self.stream_key, self.newest)


def order_digest(batch_digests: bytes) -> bytes:
    return tagged("order", batch_digests)


@dataclass(frozen=True)
class ShardMembers:
    """A shard's remaining records, sorted by slice and then by position."""

    positions: Positions
    slices: NDArray[np.int64]
    commitments: Bytes
    lots: Lots


def schedules(
    plan: Plan, seed: bytes, shard: int, members: ShardMembers, secret: bytes | None = None
) -> Iterator[Schedule]:
    """The shard's stages in order. Each one's members are a prefix of `members`."""
    indices, sizes = np.unique(members.slices, return_counts=True)
    stages = stage_sizes(plan, dict(zip(indices.tolist(), sizes.tolist(), strict=True)))
    running, hashed, key = hasher("members"), 0, None
    for index, count in stages.items():
        running.update(raw_bytes(members.commitments[hashed:count]))
        newest, hashed = count - hashed, count
        parent_key, key = key, tagged("stage", seed, shard, index, running.digest())
        positions, lots = members.positions[:count], members.lots[:count]
        yield Schedule(plan, shard, index, key, positions, secret, parent_key, lots, newest)
