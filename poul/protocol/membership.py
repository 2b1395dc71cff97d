"""Every record that a log ever lists: where it sits, and from which entry to which it is a member."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from poul.protocol.commitments import as_strings
from poul.protocol.errors import Invalid
from poul.protocol.log.entries import Entry, Request, Roster, as_rows
from poul.protocol.plan import Plan
from poul.protocol.samplers import Indices
from poul.protocol.schedule import Members, added_slice, derived_placement

NEVER = np.iinfo(np.int64).max


class Roll:
    """Indexes all rosters at once, so that each entry then costs only its own size. Arrays go by position."""

    def __init__(self, entries: Sequence[Entry], plan: Plan, seed: bytes) -> None:
        rosters = {index: entry for index, entry in enumerate(entries) if isinstance(entry, Roster)}
        counts = [roster.count for roster in rosters.values()]
        self.commitments = as_rows(b"".join(roster.commitments for roster in rosters.values()))
        self._tags = as_rows(b"".join(roster.owners for roster in rosters.values()))
        self.added_at = np.repeat(list(rosters), counts)
        self.removed_at = np.full(len(self.commitments), NEVER)
        self.sizes = np.zeros(plan.shards, np.int64)  # of the shards, after the entries so far
        self._listed = 0

        self._by_commitment = np.argsort(as_strings(self.commitments), kind="stable")
        self._sorted = as_strings(self.commitments)[self._by_commitment]
        if (self._sorted[1:] == self._sorted[:-1]).any():
            raise Invalid("the rosters list one commitment twice")

        # An owner is known by the position of their first record.
        _, firsts, inverse = np.unique(as_strings(self._tags), return_index=True, return_inverse=True)
        self._owners = firsts[inverse]
        self._owned = np.zeros(len(self._owners), np.int64)
        self._forgotten = np.zeros(len(self._owners), np.bool_)

        self.shards, self.slices = self._place(next(iter(rosters.values())), counts, plan, seed)
        self._by_place = np.lexsort((self.slices, self.shards)).astype(np.uint32)
        self._bounds = np.searchsorted(self.shards[self._by_place], np.arange(plan.shards + 1))

    def _place(self, first: Roster, counts: list[int], plan: Plan, seed: bytes) -> tuple[Indices, Indices]:
        placement = derived_placement(seed, self._tags, plan)
        declared = first.declared()
        if declared is not None:
            if (declared >= (plan.shards, plan.slices)).any():
                raise Invalid("the roster declares a shard or a slice that the plan does not have")
            if (declared != declared[self._owners[: first.count]]).any():
                raise Invalid("the roster declares two places for the records of one owner")
            placement[: first.count] = declared
        later = np.array([added_slice(plan, number) for number in range(1, len(counts))], np.int64)
        slices = np.concatenate([placement[: first.count, 1], np.repeat(later, counts[1:])])
        return placement[self._owners, 0], slices

    def add(self, index: int, roster: Roster) -> list[int]:
        """Returns the shards that gained records, as `remove` returns those that lost some."""
        span = slice(self._listed, self._listed + roster.count)
        commitments = as_strings(self.commitments[span])
        if not (commitments[1:] > commitments[:-1]).all():
            raise Invalid(f"the roster in entry {index} is not in ascending order")
        if self._listed and roster.placement:
            raise Invalid(f"the roster in entry {index} declares a placement, which only the first may")
        if self._forgotten[self._owners[span]].any():
            raise Invalid(f"the roster in entry {index} brings back an owner who was forgotten")
        self._listed = span.stop
        return self._count(span, 1)

    def remove(self, index: int, request: Request) -> list[int]:
        named = as_strings(as_rows(request.records))
        found = np.minimum(np.searchsorted(self._sorted, named), len(self._sorted) - 1)
        positions = self._by_commitment[found]
        if (self._sorted[found] != named).any() or (positions >= self._listed).any():
            raise Invalid(f"the request in entry {index} names a record that no earlier roster lists")
        if (self.removed_at[positions] != NEVER).any() or len(set(positions.tolist())) != len(positions):
            raise Invalid(f"the request in entry {index} names a record twice, or one already removed")
        self.removed_at[positions] = index
        shards = self._count(positions, -1)
        if request.owner is not None:
            owner = self._owners[positions[0]]
            if (self._tags[positions] != as_rows(request.owner)).any():
                raise Invalid(f"the request in entry {index} names a record of another owner")
            if self._owned[owner]:
                raise Invalid(
                    f"the request in entry {index} leaves {self._owned[owner]} of its owner's records"
                )
            self._forgotten[owner] = True
        return shards

    def _count(self, positions: slice | Indices, change: int) -> list[int]:
        np.add.at(self._owned, self._owners[positions], change)
        np.add.at(self.sizes, self.shards[positions], change)
        return list(set(self.shards[positions].tolist()))

    def placed(self, shard: int) -> NDArray[np.uint32]:
        """All positions that the shard ever holds, by slice and then by position."""
        return self._by_place[self._bounds[shard] : self._bounds[shard + 1]]

    def positions(self, shard: int, index: int) -> NDArray[np.uint32]:
        """Of the shard's records as entry `index` finds them."""
        placed = self.placed(shard)
        return placed[(self.added_at[placed] < index) & (self.removed_at[placed] > index)]

    def members(self, shard: int, index: int) -> Members:
        positions = self.positions(shard, index)
        return Members(positions, self.slices[positions], self.commitments.take(positions, axis=0))
