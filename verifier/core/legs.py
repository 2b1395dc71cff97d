"""Cuts the chosen segments into legs, each from one checkpoint at hand to the next, and those into tasks."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from poul.protocol.files.challenge import Segment
from verifier.core.evidence import Evidence
from verifier.core.opened.records import RecordsFile
from verifier.core.opened.stages import Claim, Setting
from verifier.result import Finding, Replayed

TASKS_PER_WORKER = 8
CLUSTER_WORKERS = 16  # assumed at least, under a scheduler


@dataclass(frozen=True)
class Leg:
    """Replay ends at `stop` if all is exact. Otherwise only the checkpoint at `checkpoint` can settle it."""

    slice: int
    start: int
    stop: int
    checkpoint: int | None


@dataclass(frozen=True)
class StartTask:
    setting: Setting
    claim: Claim


@dataclass(frozen=True)
class ReplayTask:
    setting: Setting
    files: list[RecordsFile]
    claims: dict[int, Claim]  # by slice
    legs: list[Leg]
    tolerance: float | None
    challenged: bool

    @property
    def steps(self) -> int:
        return sum(leg.stop - leg.start for leg in self.legs)


class TaskResult(NamedTuple):
    findings: list[Finding]
    replays: list[Replayed]


def plan_legs(evidence: Evidence, chosen: Iterable[Segment]) -> tuple[dict[int, list[Leg]], list[Segment]]:
    """The legs of each shard, and the segments that no checkpoint at hand leads to."""
    by_stage = defaultdict(list)
    for segment in sorted(chosen):
        by_stage[segment.shard, segment.slice].append(segment)
    legs, unreachable = defaultdict(list), []
    for (shard, slice_index), segments in by_stage.items():
        claim = evidence.claim(shard, slice_index)
        if claim is None:
            unreachable += segments
            continue
        stored = sorted(claim.stored)
        stops: dict[int, int] = {}  # by the index in `stored` of a leg's start
        for segment in segments:
            steps = claim.schedule.segment_steps(segment.segment)
            first = bisect_right(stored, steps.start) - 1
            if first < 0:
                unreachable.append(segment)
            else:
                stops |= dict.fromkeys(range(first, bisect_right(stored, steps.stop - 1)), steps.stop)
        for index, stop in stops.items():
            following = stored[index + 1] if index + 1 < len(stored) else None
            legs[shard].append(Leg(slice_index, stored[index], min(stop, following or stop), following))
    return dict(legs), unreachable


def steps_per_task(legs: dict[int, list[Leg]], workers: int, scheduler: str | None) -> int:
    """Each task reads its shard's records again, so one worker takes whole shards."""
    workers = max(workers, CLUSTER_WORKERS) if scheduler else workers
    total = sum(leg.stop - leg.start for own in legs.values() for leg in own)
    return total if workers == 1 else total // (TASKS_PER_WORKER * workers)


def grouped(legs: list[Leg], steps: int) -> Iterator[list[Leg]]:
    """Runs of consecutive legs, each of about that many steps."""
    group: list[Leg] = []
    held = 0
    for leg in legs:
        group.append(leg)
        held += leg.stop - leg.start
        if held >= steps:
            yield group
            group, held = [], 0
    if group:
        yield group
