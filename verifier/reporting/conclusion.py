"""From the checks' findings to a `Result`."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from poul.protocol.files.model import model_digest
from verifier.core.history import History
from verifier.core.log import anchor
from verifier.core.verification import Verification
from verifier.reporting.notes import notes
from verifier.reporting.privacy import recompute
from verifier.result import CHECKS, Finding, Replayed, Result, StageFacts, Tolerance, Verdict


def conclude(done: Verification) -> Result:
    options, history = done.options, done.history
    replays = done.replay.replays if done.replay else []
    verdict, tolerance = _verdict(done), _tolerance(options.tolerance, replays)
    stages = stage_facts(history, replays, done.findings) if history else []
    trusted = done.log if done.outcomes["log"] != "rejected" else None
    anchored = anchor(trusted, options) if trusted else None
    within = any(replayed.outcome == "tolerance" for replayed in replays)
    released = done.model if done.outcomes["model"] == "passed" else None
    result = Result(
        verdict=verdict,
        assurance=None if verdict != "accept" else "tolerance" if within else "exact",
        anchored=anchored is not None,
        replayed_steps=sum(stage.replayed_steps for stage in stages),
        live_steps=sum(stage.steps for stage in stages),
        findings=done.findings,
        checks=done.outcomes,
        head=done.log.head.note if done.log else None,
        key_pinned=done.log is not None and options.key in done.log.keys,
        anchor=anchored,
        run=history.facts() if history else None,
        model_digest=model_digest(released.weights).hex() if released else None,
        stages=stages,
        replays=replays,
        tolerance=tolerance,
        sample=done.sample if done.outcomes["replay"] != "not run" else None,
        privacy=recompute(done) if verdict != "reject" else None,
        seconds=done.seconds,
    )
    result.notes.extend(notes(done, result))
    return result


def _verdict(done: Verification) -> Verdict:
    """A check that did not run never counts as passed."""
    outcomes = [done.outcomes[check] for check in (CHECKS[:3] if done.options.log_only else CHECKS)]
    if "rejected" in outcomes:
        return "reject"
    if set(outcomes) != {"passed"}:
        return "inconclusive"
    return "consistent" if done.options.log_only else "accept"


def _tolerance(value: float | None, replays: list[Replayed]) -> Tolerance | None:
    residuals = [replayed.residual or 0.0 for replayed in replays if replayed.outcome == "tolerance"]
    return None if value is None else Tolerance(value, max(residuals, default=0.0), sum(residuals, 0.0))


def stage_facts(
    history: History, replays: Sequence[Replayed] = (), findings: Sequence[Finding] = ()
) -> list[StageFacts]:
    replayed: Counter[tuple[int, int]] = Counter()
    for replay in replays:
        replayed[replay.shard, replay.slice] += replay.stop - replay.start
    flagged: defaultdict[tuple[int | None, int | None], set[int]] = defaultdict(set)
    for finding in findings:
        if finding.verdict == "reject":
            flagged[finding.shard, finding.slice].update(finding.steps or ())
    previous = history.previous_release_index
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
        for shard, stages in history.live.items()
        for stage in stages
    ]
