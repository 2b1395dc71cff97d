"""Who remains, which stages are owed, and whether an entry may follow. A state machine without I/O.

The verifier folds a log through it. The trainer folds each entry through it before signing.

1. The seal is followed by the roster that it names, and that by any which it names in turn. Then comes a
   nonce, exactly if the seal awaits one.
2. Rosters, requests and revisions change the members of shards (see `Membership`).
3. A stage serves the log at some size, and is judged against the members at that size: its key, its number
   of steps, and the stage that it continues. A key covers all members up to its slice, so the right parent
   has the right ancestors.
4. A release names the last stage of every shard with records, at the size that it serves. It thereby
   honours every request below that size. The size never falls. The same stages give the same model, and
   stages with other keys give another.
5. In format 1, an entry serves the whole log before it, and each later roster is a slice of its own.
6. Revisions, returns, a request's `asker` and a retirement need format 3. Nothing follows a retirement.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property
from itertools import groupby

from poul.protocol.errors import Invalid, need
from poul.protocol.files.evidence import stage_stem
from poul.protocol.hashing import DIGEST_BYTES
from poul.protocol.limits import DEFAULT_LIMITS, Limits
from poul.protocol.log.entries import (
    FORMAT_2,
    Entry,
    Nonce,
    Release,
    Request,
    Retirement,
    Return,
    Revision,
    Roster,
    Seal,
    Stage,
    Upgrade,
)
from poul.protocol.membership import Membership
from poul.protocol.plan import NATIVE
from poul.protocol.samplers import SAMPLERS, Indices, Positions
from poul.protocol.schedule import Lots, Schedule, run_seed, schedules

DRAWS_OF_A_KEY = 500  # what deriving one stage's key costs beside its members, in draws
DRAWS_OF_A_STEP = 1024  # that a logged step pays for, however few the members are


class MisplacedEntry(Invalid):
    """A stage or a release that does not fit the members. The entries after it can still be judged."""

    def __init__(self, message: str, shard: int | None = None, slice_index: int | None = None) -> None:
        super().__init__(message)
        self.shard, self.slice = shard, slice_index


@dataclass(frozen=True)
class LoggedStage:
    index: int
    entry: Stage
    derive: Callable[[Stage], Schedule] = field(compare=False, repr=False)

    @cached_property
    def schedule(self) -> Schedule:
        return self.derive(self.entry)

    @cached_property
    def stem(self) -> str:
        return stage_stem(self.entry.shard, self.entry.slice, self.entry.key)


class Rulebook:
    """Begins after the seal. `judge` changes nothing; `admit` takes an entry on trust; `take` does both."""

    def __init__(self, origin: str, seal: Seal, limits: Limits = DEFAULT_LIMITS) -> None:
        self.origin, self.seal, self.plan, self._limits = origin, seal, seal.plan, limits
        self.size = 1
        self.sealed_size = 2  # once the rosters that are named so far have come
        self._named_roster = seal.roster
        self.format = max(seal.required_format, seal.format)
        self.nonce: str | None = None
        self.seed = run_seed(origin)
        self.membership = self._new_membership()
        # Each by the index of its entry.
        self.rosters: dict[int, Roster] = {}  # also those within revisions
        self.requests: dict[int, Request] = {}
        self.returns: dict[int, Return] = {}
        self.revisions: dict[int, Revision] = {}
        self.stages: dict[int, Stage] = {}
        self.releases: dict[int, Release] = {}
        self.retirement: Retirement | None = None
        self.release_index = 0  # of the latest; 0 if there is none
        self.served = 0  # the size that the latest release serves
        self._removals: list[int] = []  # the entries that remove a record
        self._latest_with: dict[tuple[int, ...] | bytes, Release] = {}  # these stages, or this model
        self._called_for: dict[int, tuple[int, dict[int, Schedule]]] = {}
        self._live: dict[int, list[LoggedStage]] | None = None
        self._draws = 0

    def take(self, entry: Entry) -> None:
        self.judge(entry)
        self.admit(entry)

    def judge(self, entry: Entry) -> None:
        """Raises `Invalid` unless the entry may be the next one."""
        index = self.size
        if index < self.sealed_size:
            opens = isinstance(entry, Roster) and entry.digest() == self._named_roster
            need(opens, "the seal is not followed by the roster that it names")
        need(not self.retirement, f"entry {index} follows the log's retirement")
        need(
            isinstance(entry, Nonce) == (index == self.sealed_size and self.seal.awaits_nonce)
            or isinstance(entry, Retirement),
            "a nonce follows the first roster exactly when the seal awaits one, and nowhere else",
        )
        is_new = isinstance(entry, Return | Revision | Retirement) or (
            isinstance(entry, Request) and entry.asker
        )
        need(not is_new or self.format >= 3, f"entry {index} needs format 3, which the log does not have")
        match entry:
            case Roster():
                self._judge_roster(entry, f"the roster in entry {index}")
            case Request():
                self.membership.check_removal(entry.records, f"the request in entry {index}")
                self.membership.check_owner(entry, f"the request in entry {index}")
            case Revision():
                self.membership.check_removal(entry.removes, f"the revision in entry {index}")
                if roster := entry.roster():
                    self._judge_roster(roster, f"the revision in entry {index}")
            case Stage():
                self._judge_stage(entry, f"the stage in entry {index}")
            case Release():
                self._judge_release(entry, f"the release in entry {index}")
            case Upgrade():
                is_older = self.format < entry.required_format
                need(is_older, f"entry {index} upgrades a log that has format {self.format} already")
        switches = self.format < entry.required_format
        need(not switches or index == 1 or isinstance(entry, Upgrade), f"entry {index} is not an upgrade")

    def admit(self, entry: Entry) -> None:
        index = self.size
        match entry:
            case Stage():
                self.stages[index] = entry
            case Release():
                self.releases[index] = entry
                self._remember(entry)
                self.release_index, self.served, self._live = index, served_size(index, entry), None
            case Request():
                self._remove(entry.records, entry.owner)
                self.requests[index] = entry
            case Return():
                self.returns[index] = entry
            case Retirement():
                self.retirement = entry
            case Roster():
                self._admit_roster(entry)
            case Revision():
                self._remove(entry.removes)
                if roster := entry.roster():
                    self._admit_roster(roster)
                self.revisions[index] = entry
            case Nonce():
                self.nonce, self.seed = entry.value, run_seed(self.origin, entry.value)
                self.membership = self._new_membership()  # the seed places the records
                for number in range(1, self.sealed_size):
                    self.membership.add(number, self.rosters[number], None)
            case Upgrade() if FORMAT_2 in entry.requires:
                self.membership.fold(index)
        self.format = max(self.format, entry.required_format)
        self.size += 1

    def _new_membership(self) -> Membership:
        return Membership(self.plan, self.seed)

    def _remember(self, release: Release) -> None:
        self._latest_with[release.stages] = self._latest_with[release.model] = release

    def _alike(self, release: Release) -> Iterable[Release]:
        """Earlier ones with its stages or its model."""
        return filter(None, (self._latest_with.get(release.stages), self._latest_with.get(release.model)))

    def _remove(self, records: bytes, owner: bytes | None = None) -> None:
        if records:
            self.membership.remove(self.size, records, owner)
            self._removals.append(self.size)

    def _admit_roster(self, roster: Roster) -> None:
        own_slice = None if self.size < self.sealed_size else self.membership.last_slice + 1
        if roster.more:
            self.sealed_size, self._named_roster = self.size + 2, roster.more
        self.membership.add(self.size, roster, own_slice if roster.slice is None else roster.slice)
        self.rosters[self.size] = roster

    @property
    def awaits_nonce(self) -> bool:
        return self.seal.awaits_nonce and self.nonce is None

    @property
    def release(self) -> Release | None:
        return self.releases.get(self.release_index)

    @property
    def pending(self) -> dict[int, Request]:
        """The requests that no release has honoured."""
        later = (index for index in range(self.served, self.size) if index in self.requests)
        return {index: self.requests[index] for index in later if not self.is_honoured(index)}

    def is_honoured(self, index: int) -> bool:
        """Whether the latest release leaves out whoever made the request in that entry.

        A request without records needs no new release, unless the model still has removed ones: those may be
        the same person's.
        """
        if index < self.served or self.retirement:
            return True
        return bool(self.release_index) and self._first_unserved_removal() > index

    def _first_unserved_removal(self) -> int:
        first = bisect_left(self._removals, self.served)
        return self._removals[first] if first < len(self._removals) else self.size

    def changed_shards(self, size: int) -> list[int]:
        """Those whose members at that size may not be the ones of the latest release."""
        shards = self.membership.used_shards
        return [shard for shard in shards if self.membership.unchanged_since(shard, size) > self.served]

    def called_for(self, shard: int, size: int) -> dict[int, Schedule]:
        """The stages that the shard's members at that size call for, by slice."""
        since = self.membership.unchanged_since(shard, size)
        if not since:
            return {}
        if self._called_for.get(shard, (None,))[0] != since:
            stages = list(schedules(self.plan, self.seed, shard, self.membership.members(shard, since)))
            self._spend(self._cost_of_keys(shard, len(stages)))
            self._called_for[shard] = since, {stage.slice: stage for stage in stages}
        return self._called_for[shard][1]

    def owed(self, size: int) -> dict[int, list[Schedule]]:
        """By shard, the stages that a release at that size needs and the latest release does not have."""
        owed = {shard: self.owed_by(shard, size) for shard in self.changed_shards(size)}
        return {shard: stages for shard, stages in owed.items() if stages}

    def owed_by(self, shard: int, size: int) -> list[Schedule]:
        live = {stage.entry.key for stage in self.live.get(shard, ())}
        return [stage for stage in self.called_for(shard, size).values() if stage.key not in live]

    @property
    def live(self) -> dict[int, list[LoggedStage]]:
        """The stages of the latest release, by shard and in order."""
        if self._live is None:
            chains = [self._ancestry(last) for last in (self.release.stages if self.release else ())]
            scheduled = (self._scheduled(chain, self.served) for chain in chains)
            self._live = {stages[0].entry.shard: stages for stages in scheduled}
        return self._live

    @property
    def sizes(self) -> dict[int, int]:
        """How many records each shard of the latest release was trained on."""
        return {shard: sum(self.membership.slice_sizes(shard, self.served).values()) for shard in self.live}

    def logged_stages(self, first: int = 0) -> Iterator[LoggedStage]:
        """From that entry on, live or superseded, with the schedule of the size that each served."""

        def members_of(index: int) -> tuple[int, int]:
            stage = self.stages[index]
            return stage.shard, self.membership.unchanged_since(stage.shard, served_size(index, stage))

        later = (index for index in self.stages if index >= first)
        for (_, size), indices in groupby(sorted(later, key=members_of), members_of):
            yield from self._scheduled({index: self.stages[index] for index in indices}, size)

    def _scheduled(self, entries: dict[int, Stage], size: int) -> list[LoggedStage]:
        """The members are only looked up once a schedule is asked for."""
        membership, shard = self.membership, next(iter(entries.values())).shard

        @cache
        def members() -> tuple[Positions, Indices, Lots]:
            found = membership.members(shard, size)
            return found.positions, found.slices, found.lots

        def derive(entry: Stage) -> Schedule:
            positions, slices, lots = members()
            older, count = slices.searchsorted([entry.slice, entry.slice + 1]).tolist()
            own = positions[:count]
            return Schedule(
                self.plan, shard, entry.slice, entry.key, own, lots=lots[:count], newest=count - older
            )

        return [LoggedStage(index, entry, derive) for index, entry in entries.items()]

    def _ancestry(self, last: int) -> dict[int, Stage]:
        chain = {last: (stage := self.stages[last])}
        while (parent := stage.parent) is not None:
            chain[parent] = stage = self.stages[parent]
        return dict(reversed(chain.items()))

    def _judge_roster(self, roster: Roster, what: str) -> None:
        last, is_sealed = self.membership.last_slice, self.size < self.sealed_size
        need(not roster.more or (is_sealed and self.seal.format >= 3), f"{what} may not name another")
        allowed = (last, last + 1) if self.format > 1 and not is_sealed else (None,)
        need(roster.slice in allowed, f"{what} must join the last slice or open the next, as its format says")
        self.membership.check_roster(roster, what, is_sealed)

    def _judged_size(self, entry: Stage | Release, what: str) -> int:
        size = served_size(self.size, entry)
        need(entry.serves is None or self.format > 1, f"{what} names a size, which format 1 does not allow")
        earliest = self.sealed_size + self.seal.awaits_nonce
        need(earliest <= size <= self.size, f"{what} serves a size that the log never had")
        need(size >= self.served, f"{what} serves less of the log than the previous release did")
        return size

    def _judge_stage(self, entry: Stage, what: str) -> None:
        called_for = self.called_for(entry.shard, self._judged_size(entry, what))
        if fault := self._stage_fault(entry, called_for):
            raise MisplacedEntry(f"{what} {fault}", entry.shard, entry.slice)
        sampler, records = SAMPLERS[self.plan.sampler], len(called_for[entry.slice].members)
        newest = called_for[entry.slice].newest
        order, listed = (
            sampler.draws_at_once(self.plan, records, newest),
            2 * DIGEST_BYTES * self.membership.count,
        )
        self._limits.check("stage_draws", order, "the length of a stage's order", listed)
        # An entry pays for its shard's keys, and with each step for one pass over its members.
        paid = self._cost_of_keys(entry.shard, len(called_for))
        paid += (entry.steps + 1) * max(records, DRAWS_OF_A_STEP)
        self._spend(sampler.draws(self.plan, records, newest) - paid)

    def _stage_fault(self, entry: Stage, called_for: dict[int, Schedule]) -> str:
        if (schedule := called_for.get(entry.slice)) is None:
            return "is not one that the records call for"
        if entry.key != schedule.key:
            return "is not keyed to the records that remain"
        if entry.steps != schedule.steps:
            return f"has {entry.steps:,} steps, where the plan calls for {schedule.steps:,}"
        if len(entry.checkpoints) != DIGEST_BYTES * (schedule.segments + 1):
            return "does not commit to its start and to the end of each segment"
        if (entry.machine is not None) != (self.plan.arithmetic == NATIVE):
            return "must describe its machine exactly when the arithmetic is native"
        if schedule.parent_key is None:
            return "" if entry.parent is None else "continues another, though it is the shard's first"
        if not self._is_stage(entry.parent, entry.shard, schedule.parent_key):
            return "does not continue the shard's previous stage on the records that remain"
        return ""

    def _judge_release(self, entry: Release, what: str) -> None:
        size = self._judged_size(entry, what)
        ends = {shard: end for shard in self.membership.used_shards if (end := self._last_stage(shard, size))}
        self._spend(len(self.membership.used_shards))
        if len(entry.stages) != len(ends):
            raise MisplacedEntry(f"{what} has {len(entry.stages)} shards, not {len(ends)}")
        for (shard, (slice_index, key)), named in zip(ends.items(), entry.stages, strict=True):
            if not self._is_stage(named, shard, key):
                fault = "does not end this shard on its last stage over exactly the records that remain"
                raise MisplacedEntry(f"{what} {fault}", shard, slice_index)
        for earlier in self._alike(entry):
            if earlier.stages == entry.stages and earlier.model != entry.model:
                raise MisplacedEntry(f"{what} has the stages of an earlier release, but another model")
            if earlier.model == entry.model and self._keys(earlier) != self._keys(entry):
                raise MisplacedEntry(f"{what} commits to the model of an earlier release, on other records")

    def _last_stage(self, shard: int, size: int) -> tuple[int, bytes] | None:
        """Its slice and its key."""
        return next(((s.slice, s.key) for s in reversed(self.called_for(shard, size).values())), None)

    def _keys(self, release: Release) -> list[bytes]:
        return [self.stages[index].key for index in release.stages if index in self.stages]

    def _is_stage(self, index: int | None, shard: int, key: bytes) -> bool:
        stage = None if index is None else self.stages.get(index)
        return stage is not None and (stage.shard, stage.key) == (shard, key)

    def _cost_of_keys(self, shard: int, stages: int) -> int:
        return self.membership.listed_in(shard) + DRAWS_OF_A_KEY * max(stages, self.plan.slices)

    def _spend(self, draws: int) -> None:
        """Counts the work of check 3 too, so that a log past the limit is refused before any of it."""
        self._draws = max(0, self._draws + draws)
        self._limits.check("log_draws", self._draws, "the work that the log's size does not explain")


def served_size(index: int, entry: Stage | Release) -> int:
    """An entry that names no size serves the whole log before it."""
    return index if entry.serves is None else entry.serves
