"""Check 4, evidence: the files open the log's commitments, and nothing that was erased is among them."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from poul.protocol.errors import Invalid, Missing, Undecidable
from poul.protocol.files.challenge import Segment
from poul.protocol.files.evidence import BASE, EVIDENCE, SECRET, opening_name, shard_directory, stage_stem
from poul.protocol.hashing import Bytes
from poul.protocol.log.entries import Stage
from verifier.core.history import History
from verifier.core.opened.checkpoints import ShardEvidence, ShardTask, check_shard
from verifier.core.opened.records import listed_slices
from verifier.core.opened.stages import Claim, Setting, open_claim
from verifier.core.options import Options
from verifier.result import Finding

STAGE_FILE = re.compile(
    rf"(?P<stem>{EVIDENCE}/shard-[0-9]+/stage-[0-9]+-[0-9a-f]{{16}})\.(opening|[0-9]+\.safetensors)"
)


@dataclass
class Evidence:
    """What check 4 found sound. Replay and the model check build on it alone."""

    shards: dict[int, ShardEvidence] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    unchecked_files: int = 0  # of stages that no release names yet
    obstructed: bool = False  # a file may be there, but could not be judged
    superseded_files: bool = False

    def claim(self, shard: int, slice_index: int) -> Claim | None:
        return self.shards[shard].claims.get(slice_index) if shard in self.shards else None

    @property
    def claims(self) -> list[Claim]:
        return [claim for shard in self.shards.values() for claim in shard.claims.values()]

    @property
    def erasure_unfinished(self) -> bool:
        return self.superseded_files or any(f.unerased for shard in self.shards.values() for f in shard.files)

    @property
    def updates(self) -> dict[Segment, float]:
        return {segment: size for shard in self.shards.values() for segment, size in shard.updates.items()}

    @property
    def windows(self) -> set[Segment]:
        """Nothing but a replay vouches for the checkpoints inside these."""
        return {segment for shard in self.shards.values() for segment in shard.windows}

    @property
    def opened_records(self) -> int:
        return sum(file.opened for shard in self.shards.values() for file in shard.files)


def check_evidence(
    history: History, setting: Setting, options: Options, secret: bytes | None, absent: Bytes | None
) -> Evidence:
    evidence, names = Evidence(), setting.bundle.evidence_names()
    if history.live and not names:
        raise Missing(f"there is no {EVIDENCE}/ beside the log; --log-only checks a log alone")
    by_directory = defaultdict(set)
    for name in names:
        by_directory[name.rpartition("/")[0]].add(name)
    tasks = []
    for shard in np.unique(history.roll.shards).tolist():
        shard_bytes = history.sizes.get(shard, 0) * setting.program.layout.record_bytes
        options.limits.check("shard_bytes", shard_bytes, "the size of a shard's records")
        task = ShardTask(
            setting=setting,
            shard=shard,
            slices=listed_slices(history, shard),
            claims=_open_claims(history, setting, shard, secret, evidence),
            names=frozenset(by_directory[shard_directory(shard)]),
            partial=options.challenge is not None,
            absent=absent,
            measures_updates=options.sample is not None,
        )
        tasks.append(task)
    for found in setting.run(check_shard, tasks, options):
        evidence.shards[found.shard] = found
        evidence.findings += found.findings
        evidence.obstructed |= found.obstructed
        names -= found.known_names
    names -= {BASE} if setting.program.base_digests else set()
    evidence.findings += _check_leftovers(history, names, evidence)
    if absent is not None and evidence.opened_records < sum(history.sizes.values()):
        message = "your rows cannot be shown absent, since not every remaining record was opened"
        evidence.findings.append(Finding("evidence", message, "inconclusive"))
    return evidence


def _open_claims(
    history: History, setting: Setting, shard: int, secret: bytes | None, evidence: Evidence
) -> list[Claim]:
    claims: dict[int, Claim] = {}
    for parent, stage in pairwise([None, *history.live.get(shard, ())]):
        assert stage is not None
        try:
            claim = claims[stage.index] = open_claim(setting.bundle, stage, parent, secret)
            if (
                parent
                and parent.index in claims
                and claims[parent.index].opening.states[-1] != claim.states[0]
            ):
                raise Invalid(f"the stage in entry {stage.index} does not start where the previous one ended")
        except (Invalid, Undecidable) as error:
            evidence.obstructed |= not isinstance(error, Invalid | Missing)
            evidence.findings.append(Finding.of("evidence", error, shard, stage.entry.slice))
    return list(claims.values())


def _check_leftovers(history: History, names: set[str], evidence: Evidence) -> Iterator[Finding]:
    """Any file that nothing accounts for could hold a forgotten record, so none passes in silence."""
    live = {stage.stem for stages in history.live.values() for stage in stages}
    unopened = live - {claim.stem for claim in evidence.claims}
    earlier = history.log.entries[: history.release_index]
    superseded = {stage_stem(e.shard, e.slice, e.key) for e in earlier if isinstance(e, Stage)} - live
    names = names - {opening_name(stem) for stem in live} - ({SECRET} if history.plan.privacy else set())
    unerased, stray, pending = [], [], history.work_is_pending
    for name in sorted(names):
        stem = match["stem"] if (match := STAGE_FILE.fullmatch(name)) else None
        if stem in superseded:
            unerased.append(name)
        elif stem and pending and stem not in live:
            evidence.unchecked_files += 1
        elif stem not in unopened:
            stray.append(name)
    if unerased:
        evidence.superseded_files = True
        message = f"erasure unfinished: the evidence still holds {_some(unerased)} of superseded stages"
        yield Finding("evidence", f"{message}; `poul forget RUN` finishes it", "inconclusive")
    if stray:
        message = f"the evidence holds {_some(stray)} that the log does not account for"
        yield Finding("evidence", f"{message}; ask the trainer why, or for a fresh export", "inconclusive")


def _some(names: list[str]) -> str:
    return (
        f"a file ({names[0][:200]!r})"
        if len(names) == 1
        else f"{len(names):,} files (such as {names[0][:200]!r})"
    )
