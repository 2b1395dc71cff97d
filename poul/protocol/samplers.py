"""Which members each step of a stage trains on. A plan names its sampler."""

from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from poul.protocol.hashing import raw_bytes, stream, tagged, tagged_rows
from poul.protocol.log.entries import BATCH_DIGEST_BYTES
from poul.protocol.plan import DRAWN, NEWEST_FIRST, PERMUTATIONS, POISSON, ROUNDS, Plan
from poul.protocol.tables import NameTable

Positions = NDArray[np.uint32]  # of records, counted through all rosters
Indices = NDArray[np.int64]  # into a stage's members
Words = NDArray[np.uint64]


def batch_digest(stream_key: bytes, positions: Positions) -> bytes:
    return tagged("batch", stream_key, raw_bytes(positions.astype("<u4")))[:BATCH_DIGEST_BYTES]


class Sampler(ABC):
    """The batches of one stage. The class methods say what a stage of so many records takes.

    The last `newest` of the members lie in the stage's own slice, so no earlier stage has had them.
    """

    def __init__(self, plan: Plan, members: Positions, stream_key: bytes, newest: int) -> None:
        self.plan, self.members, self.stream_key, self.newest = plan, members, stream_key, newest

    @classmethod
    def steps(cls, plan: Plan, records: int, newest: int) -> int:
        """Over equal slices, a shard's stages together take as many steps as `epochs` passes would."""
        return -(-2 * plan.epochs * records // ((plan.slices + 1) * plan.batch_size))

    @classmethod
    @abstractmethod
    def draws(cls, plan: Plan, records: int, newest: int) -> int:
        """How many random numbers the batches take: what deriving them costs."""

    @classmethod
    def draws_at_once(cls, plan: Plan, records: int, newest: int) -> int:
        """How many of them must be in memory together, beyond one for each member."""
        return 0

    @abstractmethod
    def batch(self, step: int) -> Indices: ...

    def digests(self) -> bytes:
        """Each step's `batch_digest`, one after another."""
        steps = range(self.steps(self.plan, len(self.members), self.newest))
        return b"".join(batch_digest(self.stream_key, self.members[self.batch(step)]) for step in steps)


class Permutations(Sampler):
    """Consecutive permutations of the members, cut into batches."""

    @classmethod
    def draws(cls, plan: Plan, records: int, newest: int) -> int:
        return -(-cls.steps(plan, records, newest) * plan.batch_size // records) * records

    @classmethod
    def draws_at_once(cls, plan: Plan, records: int, newest: int) -> int:
        return cls.draws(plan, records, newest)

    def batch(self, step: int) -> Indices:
        batch: Indices = self._order[step]
        return batch

    def digests(self) -> bytes:
        positions = self.members.astype("<u4", copy=False)[self._order]
        digests = tagged_rows("batch", positions.view(np.uint8), self.stream_key)
        return digests[:, :BATCH_DIGEST_BYTES].tobytes()

    @cached_property
    def _order(self) -> Indices:
        """A member's index in the low bits of its draw breaks ties."""
        plan, count = self.plan, len(self.members)
        draws, steps = self._draws(), self.steps(plan, count, self.newest)
        low_bits = np.uint64((1 << count.bit_length()) - 1)
        draws &= ~low_bits
        draws |= np.arange(count, dtype=np.uint64)
        draws.sort(axis=1)
        draws &= low_bits
        return draws.reshape(-1)[: steps * plan.batch_size].view(np.int64).reshape(steps, plan.batch_size)

    def _draws(self) -> Words:
        """A row for each permutation."""
        count = len(self.members)
        words = stream(self.stream_key, "order", 0, "", 8 * self.draws(self.plan, count, self.newest))
        return words.view("<u8").reshape(-1, count)


class NewestFirst(Permutations):
    """For stages shorter than a pass. Each begins with its own slice, and has steps for all of it."""

    @classmethod
    def steps(cls, plan: Plan, records: int, newest: int) -> int:
        return max(super().steps(plan, records, newest), -(-newest // plan.batch_size))

    def _draws(self) -> Words:
        draws = super()._draws()
        favour_last(draws[0], self.newest)
        return draws


def favour_last(draws: Words, count: int) -> None:
    """Sets each draw's highest bit so that the last `count` sort before all others."""
    highest, others = np.uint64(1 << 63), max(0, len(draws) - count)
    draws[:others] |= highest
    draws[others:] &= ~highest


class Poisson(Sampler):
    """Each member joins with a chance of at most batch_size / members, so a batch may be empty."""

    @classmethod
    def draws(cls, plan: Plan, records: int, newest: int) -> int:
        return cls.steps(plan, records, newest) * records

    def batch(self, step: int) -> Indices:
        count = len(self.members)
        if self.plan.batch_size >= count:
            return np.arange(count)
        draws = stream(self.stream_key, "poisson", step, "", 8 * count).view("<u8")
        return np.flatnonzero(draws < np.uint64((self.plan.batch_size << 64) // count))


class Rounds(Sampler):
    """Every step reads all members, as a boosting round does."""

    @classmethod
    def steps(cls, plan: Plan, records: int, newest: int) -> int:
        return stage_rounds(plan) if records else 0

    @classmethod
    def draws(cls, plan: Plan, records: int, newest: int) -> int:
        """It draws nothing, but hashes each member and lists a digest for each step."""
        return records + cls.draws_at_once(plan, records, newest)

    @classmethod
    def draws_at_once(cls, plan: Plan, records: int, newest: int) -> int:
        return cls.steps(plan, records, newest)

    def batch(self, step: int) -> Indices:
        return np.arange(len(self.members))

    def digests(self) -> bytes:
        return batch_digest(self.stream_key, self.members) * self.steps(
            self.plan, len(self.members), self.newest
        )


class Drawn(Rounds):
    """A network's steps, each of which may read all members. The learner draws its batch from them."""

    @classmethod
    def steps(cls, plan: Plan, records: int, newest: int) -> int:
        return NewestFirst.steps(plan, records, newest)


def stage_rounds(plan: Plan) -> int:
    """The sealed stages share the plan's rounds equally."""
    return -(-plan.epochs // plan.slices)


SAMPLERS: NameTable[type[Sampler]] = NameTable(
    "sampler",
    {PERMUTATIONS: Permutations, NEWEST_FIRST: NewestFirst, POISSON: Poisson, ROUNDS: Rounds, DRAWN: Drawn},
)
