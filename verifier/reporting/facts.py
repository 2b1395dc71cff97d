"""What a log says about its run, once its signatures and history hold."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from poul.protocol.hashing import DIGEST_BYTES
from poul.protocol.limits import DEFAULT_LIMITS, Limits
from poul.protocol.log.frames import Log
from poul.protocol.rulebook import Rulebook, served_size
from verifier.challenge import signed_log
from verifier.core.history import read_history
from verifier.result import Finding, Replayed, RequestFacts, RunFacts, StageFacts


def overview(path: Path, limits: Limits = DEFAULT_LIMITS) -> tuple[RunFacts, list[StageFacts]]:
    """For `poul show`. Signatures and history are checked; nothing else is."""
    log = signed_log(path, limits)
    book = read_history(log, limits)
    return run_facts(log, book), stage_facts(book)


def run_facts(log: Log, book: Rulebook) -> RunFacts:
    first_request = min(book.requests, default=book.size)
    return RunFacts(
        origin=log.origin,
        head=log.head.note,
        entries=log.head.size,
        keys=[key.hex() for key in log.keys],
        plan=book.plan,
        seeded=log.seal.seeded,
        nonce=book.nonce,
        declared_placement=bool(book.rosters[1].placement),
        sealed_records=book.rosters[1].count,
        added_records=book.membership.count - book.rosters[1].count,
        added_after_request=sum(r.count for index, r in book.rosters.items() if index > first_request),
        records=sum(book.sizes.values()),
        requests=_requests(book),
        pending_requests=len(book.pending),
        releases=len(book.releases),
        release_date=book.release.date if book.release else None,
        model_commitment=book.release.model.hex() if book.release else None,
    )


def _requests(book: Rulebook) -> list[RequestFacts]:
    """A request is honoured by the first release that serves a size above it."""
    served = [served_size(index, release) for index, release in book.releases.items()]
    dates = [*(release.date for release in book.releases.values()), None]
    return [
        RequestFacts(
            index=index,
            received=request.received,
            records=len(request.records) // DIGEST_BYTES,
            by_owner=request.owner is not None,
            released=dates[bisect_right(served, index)],
        )
        for index, request in book.requests.items()
    ]


def stage_facts(
    book: Rulebook, replays: Sequence[Replayed] = (), findings: Sequence[Finding] = ()
) -> list[StageFacts]:
    replayed: Counter[tuple[int, int]] = Counter()
    for replay in replays:
        replayed[replay.shard, replay.slice] += replay.stop - replay.start
    flagged: defaultdict[tuple[int | None, int | None], set[int]] = defaultdict(set)
    for finding in findings:
        if finding.verdict == "reject":
            flagged[finding.shard, finding.slice].update(finding.steps or ())
    previous = max(book.releases.keys() - {book.release_index}, default=0)
    return [
        StageFacts(
            shard=shard,
            slice=stage.entry.slice,
            records=len(stage.schedule.members),
            steps=stage.entry.steps,
            retrained=0 < previous < stage.index,
            replayed_steps=replayed[shard, stage.entry.slice],
            flagged_steps=sum(step < stage.entry.steps for step in flagged[shard, stage.entry.slice]),
        )
        for shard, stages in book.live.items()
        for stage in stages
    ]
