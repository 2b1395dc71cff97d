"""Check 2, history: a state machine that takes a log's entries in order. It does no I/O.

- The seal is followed by the roster that it names, then by a nonce exactly if it awaits one.
- Rosters and requests change the members of shards (see `Roll`).
- A stage is judged against the members at its place in the log: its key, its number of steps, and the stage
  that it continues. A key covers all members up to its slice, so the right parent has the right ancestors.
- A release names the last stage of every shard with records, under the key that those records now give.
  It thereby honours every request before it.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from poul.engine.tables import check_plan
from poul.protocol.accounting import Spend
from poul.protocol.errors import Invalid, Undecidable
from poul.protocol.files.evidence import stage_stem
from poul.protocol.files.receipt import Receipt
from poul.protocol.hashing import DIGEST_BYTES
from poul.protocol.limits import DEFAULT_LIMITS, Limits
from poul.protocol.log.entries import Entry, Nonce, Release, Request, Roster, Stage
from poul.protocol.log.frames import Log
from poul.protocol.membership import Roll
from poul.protocol.plan import NATIVE
from poul.protocol.schedule import Schedule, run_seed, schedules
from verifier.result import Finding, RequestFacts, RunFacts

MOST_FINDINGS = 100
DRAWS_OF_A_KEY = 500  # what deriving one stage's key costs beside its members, in draws


@dataclass(frozen=True)
class LoggedStage:
    index: int
    entry: Stage
    schedule: Schedule

    @property
    def stem(self) -> str:
        return stage_stem(self.entry.shard, self.entry.slice, self.entry.key)


@dataclass(frozen=True)
class _Owed:
    """A stage that a shard's members call for, as entry `since` found them."""

    schedule: Schedule
    parent_key: bytes | None
    since: int


class History:
    """Goes through the log when it is made. Its facts are to be trusted if `findings` is empty."""

    def __init__(self, log: Log, limits: Limits = DEFAULT_LIMITS) -> None:
        self.log, self.plan, self._limits = log, log.seal.plan, limits
        check_plan(self.plan, limits)
        self.nonce = _check_opening(log)
        self.seed = run_seed(log.origin, self.nonce or "")
        self.roll = Roll(log.entries, self.plan, self.seed)
        self.findings: list[Finding] = []
        self.releases: dict[int, Release] = {}
        self.spent: dict[bytes, Spend] = {}  # a private plan's stages, live or not, by key
        self._owed: dict[int, dict[int, _Owed]] = {}
        self._draws = 0
        # By (shard, since): each stage's index, entry and number of members. Keeping the members would
        # take memory in proportion to the requests.
        self._logged: defaultdict[tuple[int, int], list[tuple[int, Stage, int]]] = defaultdict(list)
        try:
            for index, entry in enumerate(log.entries):
                if len(self.findings) < MOST_FINDINGS:
                    self._take(index, entry)
        except (Invalid, Undecidable) as error:
            self.findings.append(Finding.of("history", error))

    def _take(self, index: int, entry: Entry) -> None:
        if isinstance(entry, Roster):
            self._outdate(self.roll.add(index, entry))
        elif isinstance(entry, Request):
            self._outdate(self.roll.remove(index, entry))
        elif isinstance(entry, Release):
            self._check_release(index, entry)
        elif isinstance(entry, Stage):
            self._check_stage(index, entry)

    def _outdate(self, shards: list[int]) -> None:
        for shard in shards:
            self._owed.pop(shard, None)

    def _stages_owed(self, shard: int, index: int) -> dict[int, _Owed]:
        if shard >= self.plan.shards:
            return {}
        if shard not in self._owed:
            stages = list(schedules(self.plan, self.seed, shard, self.roll.members(shard, index)))
            self._spend(len(self.roll.placed(shard)) + DRAWS_OF_A_KEY * max(len(stages), self.plan.slices))
            keys = [None, *(stage.key for stage in stages)]
            self._owed[shard] = {stage.slice: _Owed(stage, keys[i], index) for i, stage in enumerate(stages)}
        return self._owed[shard]

    def _spend(self, draws: int) -> None:
        """Counts the work of check 3 too, so that a log past the limit is refused before any of it."""
        self._draws += draws
        self._limits.check("log_draws", self._draws, "the work of deriving the log's stages")

    def _check_stage(self, index: int, entry: Stage) -> None:
        owed = self._stages_owed(entry.shard, index).get(entry.slice)
        fault = self._stage_fault(index, entry, owed) if owed else "is not one that the records call for"
        if fault or not owed:
            return self._find(f"the stage in entry {index} {fault}", entry.shard, entry.slice)
        if not self.plan.privacy:  # a private plan's batches are drawn one at a time
            self._limits.check("stage_draws", owed.schedule.draws, "the length of a stage's order")
        self._spend(owed.schedule.draws)
        if self.plan.privacy:
            self.spent[entry.key] = Spend(entry.shard, len(owed.schedule.members), entry.parent is None)
        self._logged[entry.shard, owed.since].append((index, entry, len(owed.schedule.members)))

    def _stage_fault(self, index: int, entry: Stage, owed: _Owed) -> str:
        schedule = owed.schedule
        if entry.key != schedule.key:
            return "is not keyed to the records that remain"
        if entry.steps != schedule.steps:
            return f"has {entry.steps:,} steps, where the plan calls for {schedule.steps:,}"
        if len(entry.checkpoints) != DIGEST_BYTES * (schedule.segments + 1):
            return "does not commit to its start and to the end of each segment"
        if (entry.machine is not None) != (self.plan.arithmetic == NATIVE):
            return "must describe its machine exactly when the arithmetic is native"
        if owed.parent_key is None:
            return "" if entry.parent is None else "continues another, though it is the shard's first"
        if not self._is_stage(entry.parent, index, entry.shard, owed.parent_key):
            return "does not continue the shard's previous stage on the records that remain"
        return ""

    def _is_stage(self, named: int | None, before: int, shard: int, key: bytes) -> bool:
        entry = self.log.entries[named] if named is not None and named < before else None
        return isinstance(entry, Stage) and (entry.shard, entry.key) == (shard, key)

    def _check_release(self, index: int, entry: Release) -> None:
        self.releases[index] = entry
        shards = np.flatnonzero(self.roll.sizes)
        if len(entry.stages) != len(shards):
            self._find(f"the release in entry {index} has {len(entry.stages)} shards, not {len(shards)}")
            return
        for shard, named in zip(shards.tolist(), entry.stages, strict=True):
            last = next(reversed(self._stages_owed(shard, index).values())).schedule
            if not self._is_stage(named, index, shard, last.key):
                fault = "does not end this shard on its last stage over exactly the records that remain"
                self._find(f"the release in entry {index} {fault}", shard, last.slice)

    def _find(self, message: str, shard: int | None = None, slice_index: int | None = None) -> None:
        self.findings.append(Finding("history", message, "reject", shard, slice_index))

    def logged_stages(self) -> Iterator[LoggedStage]:
        """Every stage, live or superseded, with the schedule that it had at its place in the log."""
        for (shard, since), stages in self._logged.items():
            positions = self.roll.positions(shard, since)
            for index, entry, count in stages:
                schedule = Schedule(self.plan, shard, entry.slice, entry.key, positions[:count])
                yield LoggedStage(index, entry, schedule)

    @cached_property
    def release_index(self) -> int:
        """Of the latest release; 0 if there is none."""
        return max(self.releases, default=0)

    @property
    def release(self) -> Release | None:
        return self.releases.get(self.release_index)

    @property
    def previous_release_index(self) -> int:
        return max(self.releases.keys() - {self.release_index}, default=0)

    @property
    def work_is_pending(self) -> bool:
        return any(isinstance(entry, Roster | Request) for entry in self.log.entries[self.release_index :])

    @cached_property
    def live(self) -> dict[int, list[LoggedStage]]:
        """The stages of the latest release, by shard and in order."""
        live = {}
        for last in self.release.stages if self.release else ():
            chain = list(self._ancestry(last))[::-1]
            shard = chain[0][1].shard
            owed = schedules(self.plan, self.seed, shard, self.roll.members(shard, self.release_index))
            live[shard] = [
                LoggedStage(*logged, schedule) for logged, schedule in zip(chain, owed, strict=True)
            ]
        return live

    @cached_property
    def sizes(self) -> dict[int, int]:
        """How many records each shard of the latest release was trained on."""
        return {shard: len(stages[-1].schedule.members) for shard, stages in self.live.items()}

    def _ancestry(self, index: int | None) -> Iterator[tuple[int, Stage]]:
        while index is not None and isinstance(entry := self.log.entries[index], Stage):
            yield index, entry
            index = entry.parent

    def facts(self) -> RunFacts:
        log, requests = self.log, self._requests()
        rosters = {index: entry for index, entry in enumerate(log.entries) if isinstance(entry, Roster)}
        first_request = requests[0].index if requests else len(log.entries)
        return RunFacts(
            origin=log.origin,
            head=log.head.note,
            entries=log.head.size,
            keys=[key.hex() for key in log.keys],
            plan=self.plan,
            seeded=log.seal.seeded,
            nonce=self.nonce,
            declared_placement=bool(rosters[1].placement),
            sealed_records=rosters[1].count,
            added_records=sum(roster.count for index, roster in rosters.items() if index > 1),
            added_after_request=sum(
                roster.count for index, roster in rosters.items() if index > first_request
            ),
            records=sum(self.sizes.values()),
            requests=requests,
            pending_requests=sum(request.released is None for request in requests),
            releases=len(self.releases),
            release_date=self.release.date if self.release else None,
            model_commitment=self.release.model.hex() if self.release else None,
        )

    def _requests(self) -> list[RequestFacts]:
        requests, released = [], None
        for index, entry in reversed(list(enumerate(self.log.entries))):
            if isinstance(entry, Release):
                released = entry.date
            elif isinstance(entry, Request):
                records = len(entry.records) // DIGEST_BYTES
                requests.append(
                    RequestFacts(index, entry.received, records, entry.owner is not None, released)
                )
        return requests[::-1]


def _check_opening(log: Log) -> str | None:
    """The nonce, if there is one."""
    entries = log.entries
    if len(entries) < 2 or not isinstance(entries[1], Roster) or entries[1].digest() != log.seal.roster:
        raise Invalid("the seal is not followed by the roster that it names")
    nonces = {index: entry.value for index, entry in enumerate(entries) if isinstance(entry, Nonce)}
    if list(nonces) != ([2] if log.seal.awaits_nonce and len(entries) > 2 else []):
        raise Invalid("a nonce follows the first roster exactly when the seal awaits one, and nowhere else")
    if nonces and log.heads[0] > 2:
        raise Invalid("the nonce lies under the seal's own head, so the seal did not wait for it")
    return nonces.get(2)


def check_released(history: History, receipts: Iterable[Receipt]) -> Iterator[Finding]:
    """Other people's pending requests do not block a verdict."""
    if not history.release:
        yield Finding("history", "the log has no release yet", "inconclusive")
    for receipt in receipts:
        if receipt.index > history.release_index:
            message = f"the receipt's request, in entry {receipt.index}, is still pending"
            yield Finding("history", message, "inconclusive")


def read_history(log: Log, limits: Limits = DEFAULT_LIMITS) -> History:
    """For readers that want the facts or an error. The logged batches are not compared."""
    history = History(log, limits)
    for finding in history.findings:
        raise (Invalid if finding.verdict == "reject" else Undecidable)(finding.message)
    return history
