"""Check 4, evidence: the files open the log's commitments, and nothing that was erased is among them."""

import re
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import TYPE_CHECKING

from poul.protocol.errors import Invalid, Missing, Undecidable
from poul.protocol.files.evidence import (
    BASE,
    CONTENTS,
    EVIDENCE,
    SECRET,
    TIMESTAMPS,
    opening_name,
    shard_directory,
    stage_stem,
    timestamp_name,
)
from poul.protocol.hashing import Bytes
from poul.protocol.rulebook import Rulebook
from poul.protocol.schema import Schema
from verifier.core.log import LogFacts
from verifier.core.opened.base import BaseStatus, judge_base
from verifier.core.opened.checkpoints import ShardEvidence, ShardFiles, check_shard
from verifier.core.opened.records import listed_slices
from verifier.core.opened.stages import OpenedStage, ReplayContext, open_stage
from verifier.core.options import AuditOptions
from verifier.core.replayer import StartTask, check_start
from verifier.core.scope import Scope
from verifier.core.tally import Tally
from verifier.sources.bundle import Bundle

if TYPE_CHECKING:
    from verifier.core.opened.search import RecordSearch

STAGE_FILE = re.compile(
    rf"(?P<stem>{EVIDENCE}/shard-[0-9]+/stage-[0-9]+-[0-9a-f]{{16}})\.(opening|[0-9]+\.safetensors)"
)

# File managers leave these in any directory that they show. Each with the way that it begins.
LITTER = {
    ".DS_Store": (b"\0",),
    "Thumbs.db": (b"\xd0\xcf\x11\xe0",),
    "desktop.ini": (b"[", b"\xff\xfe", b"\r\n["),
}
LITTER_BYTES = 2**16


@dataclass(frozen=True)
class Evidence:
    """What check 4 found sound. Replay and the model check build on it alone."""

    base: BaseStatus | None = None
    shards: Mapping[int, ShardEvidence] = field(default_factory=dict)
    replayable: bool = False  # all that every replay needs is there
    unchecked_files: int = 0  # of stages that no release names yet
    superseded_files: bool = False
    litter: Mapping[str, int] = field(default_factory=dict)  # file managers' files, and their sizes
    packing_bytes: int = 0  # of a ZIP that another archiver packed
    absent: Bytes | None = None  # the auditor's rows
    absent_rows: int = 0  # how many, if they open every salt of the receipts
    twins: list[int] = field(default_factory=list)  # positions of records that equal a forgotten one

    def stage(self, shard: int, slice_index: int) -> OpenedStage | None:
        return self.shards[shard].stages.get(slice_index) if shard in self.shards else None

    @property
    def stages(self) -> list[OpenedStage]:
        return [stage for shard in self.shards.values() for stage in shard.stages.values()]

    @property
    def erasure_unfinished(self) -> bool:
        return self.superseded_files or any(f.unerased for shard in self.shards.values() for f in shard.files)

    @property
    def opened_records(self) -> int:
        return sum(file.opened for shard in self.shards.values() for file in shard.files)


def check(tally: Tally, scope: Scope, schema: bytes | None, earlier: set[str]) -> Evidence:
    """`schema` is the sealed one, if the model holds it. Check 1 has read the `earlier` logs' files."""
    context, book, options = scope.context, scope.book, scope.options
    base, unaccepted = judge_base(context.recipe, context.bases)
    if unaccepted:
        tally.inconclusive(unaccepted)
    evidence, absence, parsed = Evidence(base), None, _parse_schema(schema, context)
    if options.receipts or options.absent is not None:
        from verifier.core.absence import AbsenceCheck

        with tally.guard():
            absence = AbsenceCheck(book, context.recipe.layout, schema, options)
        if any(finding.verdict == "reject" for finding in tally.findings):
            return evidence
    with tally.guard():
        names = _evidence_names(scope) - earlier
        shards = _check_shards(tally, scope, names, parsed, absence.search if absence else None)
        evidence = _check_leftovers(tally, scope, names, replace(evidence, shards=shards))
        if absence:
            evidence = replace(evidence, absent=absence.rows, twins=absence.check(tally, evidence.shards))
            evidence = replace(evidence, absent_rows=0 if absence.unopened else len(absence.named))
        with tally.showing("packing"):
            evidence = replace(evidence, packing_bytes=context.bundle.packing_bytes())
        context.base()
        if book.plan.privacy and not context.secret:
            raise Missing("no step can be replayed without the second seed")
        if not unaccepted:
            tally.discharge("base")
        starts = [StartTask(context, stage) for stage in evidence.stages if stage.is_first]
        for part in scope.workers.map(check_start, starts):
            tally.merge(part)
        evidence = replace(evidence, replayable=True)
    return evidence


def check_listing(tally: Tally, bundle: Bundle, signed: LogFacts, options: AuditOptions) -> bool:
    """Returns whether the trainer has signed the files. A run or an older export needs no list."""
    assert signed.log
    with tally.showing("contents"):
        if not (listed := bundle.has(CONTENTS)) and not bundle.is_export:
            return False
        from verifier.core.opened.contents import check_contents, check_timestamps

        if listed:
            names = {name for name in bundle.evidence_names() if name.rpartition("/")[2] not in LITTER}
            names.update(map(timestamp_name, bundle.stamped(signed.heads)), signed.earlier_names)
            check_contents(bundle, signed.log.keys[-1], names, with_model=options.model is None)
        check_timestamps(bundle, signed.heads)
        return listed
    return False


def _parse_schema(stored: bytes | None, context: ReplayContext) -> Schema | None:
    """None for one that check 6 will not pass."""
    with suppress(Invalid, Undecidable):
        if stored is not None and (schema := Schema.from_bytes(stored)).stores_like(context.recipe.layout):
            return schema
    return None


def _evidence_names(scope: Scope) -> set[str]:
    """All but the timestamps, which `check_listing` accounts for."""
    bundle = scope.context.bundle
    names = bundle.evidence_names().difference(map(timestamp_name, scope.log.heads))
    if scope.book.live and not names:
        raise Missing(f"there is no {EVIDENCE}/ beside the log; --log-only checks a log alone")
    return names


def _check_shards(
    tally: Tally, scope: Scope, names: set[str], schema: Schema | None, search: "RecordSearch | None"
) -> dict[int, ShardEvidence]:
    context, book, options = scope.context, scope.book, scope.options
    by_directory, tasks, sizes = defaultdict(set), [], book.sizes
    for name in names:
        by_directory[name.rpartition("/")[0]].add(name)
    for shard in book.membership.used_shards:
        shard_bytes = sizes.get(shard, 0) * context.recipe.layout.record_bytes
        options.limits.check("shard_bytes", shard_bytes, "the size of a shard's records")
        task = ShardFiles(
            context=context,
            shard=shard,
            slices=listed_slices(book, shard),
            stages=_open_stages(tally, scope, shard),
            names=frozenset(by_directory[shard_directory(shard)]),
            partial=options.challenge is not None,
            schema=schema,
            search=search,
            measures_updates=options.sample is not None,
        )
        tasks.append(task)
    shards = {}
    for found, part in scope.workers.map(check_shard, tasks):
        shards[found.shard] = found
        tally.merge(part)
    return shards


def _open_stages(tally: Tally, scope: Scope, shard: int) -> list[OpenedStage]:
    """Those that open their entries."""
    opened: dict[int, OpenedStage] = {}  # by entry
    for parent, logged in pairwise([None, *scope.book.live.get(shard, ())]):
        assert logged is not None
        try:
            stage = opened[logged.index] = open_stage(scope.context, logged, parent)
        except (Invalid, Undecidable) as error:
            tally.record(error, shard, logged.entry.slice)
            continue
        earlier = opened.get(parent.index) if parent else None
        if earlier and earlier.opening.states[-1] != stage.states[0]:
            fault = Invalid(f"the stage in entry {logged.index} does not start where the previous one ended")
            with tally.about("chain"):
                tally.record(fault, shard, logged.entry.slice)
        else:
            tally.discharge("opening", shard, logged.entry.slice)
    return list(opened.values())


def _check_leftovers(tally: Tally, scope: Scope, names: set[str], evidence: Evidence) -> Evidence:
    """Any file that nothing accounts for could hold a forgotten record, so none passes in silence."""
    context, book = scope.context, scope.book
    live = {stage.stem for stages in book.live.values() for stage in stages}
    unopened = live - {stage.stem for stage in evidence.stages}
    earlier = (stage for index, stage in book.stages.items() if index < book.release_index)
    superseded = {stage_stem(stage.shard, stage.slice, stage.key) for stage in earlier} - live
    known = {opening_name(stem) for stem in live}.union(*(s.known_names for s in evidence.shards.values()))
    if book.plan.privacy:
        known.add(SECRET)
    if context.recipe.stored_digests:
        known.add(BASE)
    unerased, stray, litter, unchecked = [], [], {}, 0
    work_is_pending = not context.bundle.is_export and bool(book.changed_shards(book.size))
    for name in sorted(names - known):
        stem = match["stem"] if (match := STAGE_FILE.fullmatch(name)) else None
        if stem in superseded:
            unerased.append(name)
        elif stem and work_is_pending and stem not in live:
            unchecked += 1
        elif (size := _litter_bytes(context.bundle, book, name)) is not None:
            litter[name] = size
        elif stem not in unopened:
            stray.append(name)
    with tally.showing("other files"):
        if unerased:
            tally.inconclusive(
                f"erasure unfinished: the evidence still holds {_some(unerased)} of superseded stages; "
                "`poul forget RUN` finishes it"
            )
        if stray:
            tally.inconclusive(
                f"the evidence holds {_some(stray)} that the log does not account for; "
                "ask the trainer why, or for a fresh export"
            )
    return replace(evidence, unchecked_files=unchecked, superseded_files=bool(unerased), litter=litter)


def _litter_bytes(bundle: Bundle, book: Rulebook, name: str) -> int | None:
    """The size of a file manager's own small file. None for anything that only borrows its name."""
    folder, _, own = name.rpartition("/")
    shards = map(shard_directory, book.membership.used_shards)
    if own not in LITTER or folder not in ("", EVIDENCE, TIMESTAMPS, *shards):
        return None
    try:
        data = bundle.read(name, LITTER_BYTES)
    except (Invalid, Undecidable):
        return None
    return len(data) if not data or data.startswith(LITTER[own]) else None


def _some(names: list[str]) -> str:
    first = repr(names[0][:200])
    return f"a file ({first})" if len(names) == 1 else f"{len(names):,} files (such as {first})"
