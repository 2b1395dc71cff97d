"""The trainer's one interface for the service, the hooks, planning and the lab.

A session may log requests at any time. Only an `exclusive` one may train, release and erase.
"""

from collections.abc import Generator, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self, Unpack

from poul.data import Records
from poul.engine.learner import Base, Recipe
from poul.protocol.hashing import Bytes
from poul.protocol.log.entries import Entry
from poul.protocol.schedule import Schedule
from poul.store.evidence import evidence_files
from poul.store.evidence.evidence_files import kept_steps
from poul.store.paths import Paths
from poul.store.people.index import INDEX_ROW_BYTES
from poul.store.people.names import Similar
from poul.store.retirement import Retired, is_retired
from poul.store.site import remember_site, remembered_site
from poul.store.timestamps import (
    remember_authority,
    remember_root,
    request_timestamp,
    stamped_heads,
    timestamp_fault,
)
from poul.store.writer import Access, Busy, Writer, locked
from poul.trainer.operations import add, upkeep
from poul.trainer.operations.export import register_copy
from poul.trainer.operations.proposal import Proposal, RunOptions
from poul.trainer.operations.seal import seal
from poul.trainer.outcome import Outcome, outcome, warn
from poul.trainer.people.entries import Label, Removal, log_removals
from poul.trainer.people.matching import Matched
from poul.trainer.people.open_register import OpenRegister, has_ended
from poul.trainer.people.requests import Desk
from poul.trainer.people.runs import Runs, absence_of, open_run, writing
from poul.trainer.people.spelt import Asking
from poul.trainer.train import coordinator, releasing
from poul.trainer.train.coordinator import Compute, require_compute
from poul.trainer.train.releasing import Kept
from poul.trainer.train.shard_task import ShardResult, ShardTask
from poul.trainer.train.stages import ShardWork, StageRecorder, stage_entry, train_shard
from poul.trainer.view import KnownNames, LogNews, RunView, StaleExport

__all__ = [
    "INDEX_ROW_BYTES",
    "Access",
    "Asking",
    "Busy",
    "Compute",
    "Desk",
    "KnownNames",
    "Label",
    "LogNews",
    "Matched",
    "OpenRegister",
    "Outcome",
    "OwedStages",
    "Proposal",
    "Removal",
    "Retired",
    "RunOptions",
    "RunView",
    "Session",
    "ShardResult",
    "Similar",
    "StageRecorder",
    "StaleExport",
    "absence_of",
    "has_ended",
    "is_retired",
    "kept_steps",
    "register_copy",
    "remember_authority",
    "remember_root",
    "remember_site",
    "remembered_site",
    "request_timestamp",
    "require_compute",
    "stage_entry",
    "stamped_heads",
    "timestamp_fault",
    "warn",
]


@dataclass
class OwedStages:
    """What the next release needs, for a caller who takes the steps. `Session.release` takes it back."""

    tasks: list[ShardTask]
    results: list[ShardResult]

    @property
    def steps(self) -> list[int]:
        """Of each stage."""
        return [steps for task in self.tasks for steps in task.steps.values()]

    def recorders(self, recipe: Recipe) -> Generator[StageRecorder[Any], None, None]:
        """Finish each before you ask for the next."""
        for task in self.tasks:
            work = ShardWork(task, recipe)
            yield from work.recorders()
            self.results.append(work.result)


class Session:
    def __init__(self, writer: Writer) -> None:
        self._writer, self._state = writer, writer.state
        self.path, self.book = writer.paths.root, writer.book
        self.schema, self.receipts = writer.state.schema, writer.receipts

    @classmethod
    def open(cls, access: Access, receipts: Path | None = None) -> Self:
        """`receipts` takes any that a crash held back, if the directory that they were meant for is gone."""
        return cls(open_run(access, receipts))

    @classmethod
    @contextmanager
    def exclusive(
        cls, access: Access, receipts: Path | None = None, nonce: str | None = None
    ) -> Iterator[Self]:
        """First finishes any erasure that was cut short. Raises `Busy` if another command is training."""
        with writing(access, receipts) as writer:
            upkeep.log_nonce(writer, nonce)
            yield cls(writer)

    @classmethod
    def seal(cls, access: Access, proposal: Proposal) -> Self:
        seal(access, proposal)
        writer = open_run(access)
        writer.settle()
        return cls(writer)

    @property
    def recipe(self) -> Recipe:
        return self._state.recipe

    @staticmethod
    def require_idle(access: Access) -> None:
        """Raises `Busy` if another command is training."""
        with locked(Paths(access.root)):
            return

    def appending(self) -> AbstractContextManager[None]:
        """Inside this, the session is current and nobody else appends to the log."""
        return self._writer.appending()

    @contextmanager
    def requests(self, receipts: Path) -> Iterator[Desk]:
        """Takes requests that are sent to this run, for every run of its register."""
        with (runs := Runs.around(self._writer)).appending(receipts):
            yield Desk(runs)

    @property
    def has_owners(self) -> bool:
        return self._state.index.secrets.has_owners

    @property
    def is_numbered(self) -> bool:
        return self._state.index.secrets.numbered

    def log_removals(self, removals: Sequence[Removal], receipts: Path) -> None:
        """Requests for just these records, of which the register knows nothing."""
        with self.appending():
            self._writer.unlock_key()
            log_removals(self._writer, removals, receipts)

    def add_records(self, records: Records) -> None:
        add.add_roster(self._writer, records, "refuse")

    def owed_stages(self, device: str) -> OwedStages:
        return OwedStages(coordinator.shard_tasks(self._writer, device), [])

    def release(self, trained: OwedStages | None = None, **compute: Unpack[Compute]) -> Outcome:
        """Logs the owed stages and their release, and erases. Without `trained`, it trains them first."""
        if trained is None:
            return outcome(self._writer, coordinator.train_and_release(self._writer, **compute))
        return outcome(self._writer, coordinator.release_trained(self._writer, trained.results, **compute))

    def release_entries(self, results: Sequence[ShardResult], extra: Kept) -> list[Entry]:
        """The entries of a release with these stages and these old ones. Any other owed shard is trained."""
        book, kept = self.book, releasing.still_called_for(self.book, self.book.size)
        for shard, stages in extra.items():
            kept[shard] = [*kept.get(shard, ()), *stages]
        for result in results:
            kept[result.shard] = [s for s in kept[result.shard] if s.entry.slice < result.stages[0].slice]
        settled = {result.shard for result in results} | extra.keys()
        firsts = {
            shard: owed[0].slice for shard, owed in book.owed(book.size).items() if shard not in settled
        }
        others = map(train_shard, coordinator.tasks_from(self._writer, firsts, book.size, "cpu"))
        return releasing.release_entries(self._writer, kept, [*results, *others], book.size)

    def remaining_rows(self) -> Iterator[Bytes]:
        """Shard by shard. A record that is damaged is left out."""
        book, width = self.book, self.recipe.layout.record_bytes
        for shard in book.membership.used_shards:
            files = (
                evidence_files.find_slice(p, width) for p in evidence_files.records_files(self.path, shard)
            )
            gathered = evidence_files.gather(
                files, book.membership.members(shard, book.size).commitments, width
            )
            yield gathered.rows[gathered.found]

    def trial(self, stage: Schedule, records: int) -> tuple[Schedule, Bytes, Base]:
        """For timing: the stage cut down to so many records, their rows, and the pretrained base."""
        members, width = stage.members[:records], self.recipe.layout.record_bytes
        commitments = self.book.membership.commitments[members]
        rows = evidence_files.read_few_records(self.path, stage.shard, members, commitments, width)
        schedule = replace(stage, slice=0, members=members, secret=evidence_files.read_secret(self.path))
        return schedule, rows, evidence_files.read_base(self.path, self.recipe)
