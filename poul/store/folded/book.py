"""The run's own rulebook. It has the same rules, and only keeps its facts elsewhere."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from poul.protocol import wire
from poul.protocol.hashing import tagged
from poul.protocol.log.entries import Entry, Release, Request, Seal, Stage
from poul.protocol.log.frames import origin_of
from poul.protocol.rulebook import Rulebook
from poul.protocol.samplers import Indices
from poul.protocol.schedule import run_seed, shard_steps
from poul.store.evidence.evidence_files import OWN_FILES
from poul.store.folded.entries import EntryTable, StoredEntries
from poul.store.folded.members import KeptMembership, StoredMembers
from poul.store.parts import Shelf


class StoredBook(msgspec.Struct, frozen=True):
    values: dict[str, Any]
    entries: StoredEntries
    members: StoredMembers

    def part_names(self) -> Iterator[bytes]:
        yield from (*self.entries.rows.parts, *self.entries.marks.parts, *self.members.part_names())


class KeptRulebook(Rulebook):
    """`refolded` gives the book as it was last saved, from the log itself."""

    VALUES = ("size", "sealed_size", "format", "nonce", "release_index", "served")
    membership: KeptMembership

    def __init__(self, log: Path, seal: bytes, shelf: Shelf, refolded: Callable[[], "KeptRulebook"]) -> None:
        self._shelf, self._refolded = shelf, refolded
        self._chains: dict[int, dict[int, Stage]] = {}  # by shard, its live stages when last asked for
        super().__init__(origin_of(seal), wire.decode(seal, Seal, "the seal"), OWN_FILES)
        self.table = EntryTable(log, shelf, lambda: refolded().table)
        vars(self).update(self.table.kinds)

    def restore(self, stored: StoredBook) -> None:
        """Whoever holds the book or its membership sees the change."""
        awaited = self.awaits_nonce
        vars(self).update(stored.values)
        if awaited:
            self.seed = run_seed(self.origin, self.nonce or "")
            self.membership = self._new_membership()
        self.table.restore(stored.entries)
        self.membership.restore(stored.members)
        self._live, self._chains = None, {}

    def save(self) -> StoredBook:
        values = {name: getattr(self, name) for name in self.VALUES}
        values["_removals"] = [index for index in self._removals if index >= self.served]
        return StoredBook(values, self.table.save(), self.membership.save(self.served, self.size))

    def admit(self, entry: Entry) -> None:
        if isinstance(entry, Request) and entry.asker:
            self.table.mark(self.size, entry.asker)
        super().admit(entry)

    def requests_of(self, askers: Iterable[bytes | None]) -> dict[int, Request]:
        wanted = set(filter(None, askers))
        found = ((index, self.requests.get(index)) for index in self.table.marked(wanted))
        return {index: request for index, request in found if request and request.asker in wanted}

    def removed_between(self, first: int, size: int) -> Indices:
        """The positions that the entries from `first` on, below that size, remove."""
        indices = self.membership.changes_between(first, size)
        records = [self.requests[index].records for index in indices if index in self.requests]
        records += [self.revisions[index].removes for index in indices if index in self.revisions]
        return self.membership.positions_of(b"".join(records)) if records else np.zeros(0, np.int64)

    def tag_of(self, position: int) -> bytes:
        return bytes(self.membership.tags[position])

    def owed_steps(self) -> list[int]:
        """Of each stage that the next release needs. Counts tell that, so no record's commitment is read."""
        steps, membership = list[int](), self.membership
        for shard in () if self.awaits_nonce else self.changed_shards(self.size):
            first = membership.first_changed_slice(shard, self.served, self.size) if self.release_index else 0
            if first is None:
                steps += [stage.steps for stage in self.owed_by(shard, self.size)]
            else:
                stages = shard_steps(self.plan, membership.slice_sizes(shard, self.size))
                steps += [count for index, count in stages.items() if index >= first]
        return steps

    def _ancestry(self, last: int) -> dict[int, Stage]:
        """A release leaves most shards as they were, so their entries are read from the log only once."""
        if (known := self._chains.get(shard := self.stages[last].shard)) is None or max(known) != last:
            known = self._chains[shard] = super()._ancestry(last)
        return known

    def _new_membership(self) -> KeptMembership:
        return KeptMembership(self.plan, self.seed, self._shelf, lambda: self._refolded().membership)

    def _last_stage(self, shard: int, size: int) -> tuple[int, bytes] | None:
        """The latest release was judged before it was signed, so it names that of an unchanged shard."""
        if self.membership.unchanged_since(shard, size) > self.served:
            return super()._last_stage(shard, size)
        stages = self.live.get(shard)
        return (stages[-1].entry.slice, stages[-1].entry.key) if stages else None

    def _remember(self, release: Release) -> None:
        for mark in _marks(release):
            self.table.mark(self.size, mark)

    def _alike(self, release: Release) -> Iterable[Release]:
        return [
            self.releases[index] for index in self.table.marked(_marks(release)) if index in self.releases
        ]


def _marks(release: Release) -> tuple[bytes, bytes]:
    return release.model, tagged("kept-release", *release.stages)
