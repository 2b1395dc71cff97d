"""A verdict, or a log, in lines of plain text."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from poul.support.wording import counted, ranges
from verifier.result import Finding, Result, RunFacts, StageFacts

MOST_FINDINGS = 20
MOST_RANGES = 12
MOST_REQUESTS = 10


def verdict_lines(result: Result) -> Iterator[str]:
    yield _headline(result)
    yield ""
    for check, outcome in result.checks.items():
        yield f"  {check:<9} {outcome}"
    if result.findings:
        yield from ("", "Findings:")
        findings = sorted(result.findings, key=lambda finding: finding.verdict != "reject")
        yield from (f"  - {finding_line(finding)}" for finding in findings[:MOST_FINDINGS])
        if len(findings) > MOST_FINDINGS:
            yield f"  and {len(findings) - MOST_FINDINGS:,} more; --json lists them all"
    if result.run and result.run.release_date:
        yield ""
        yield f"Release of {result.run.release_date}, on {counted(result.run.records, 'record')}."
        yield f"Replayed {result.replayed_steps:,} of {counted(result.live_steps, 'live step')}."
    if result.model_digest:
        yield f"Model digest {result.model_digest}"
    yield from ("", "Notes:")
    for note in result.notes:
        if note.topic != "unproven" or result.verdict in ("accept", "consistent"):
            yield f"  - {note.text}"


def _headline(result: Result) -> str:
    if result.verdict == "accept":
        how = "bit for bit" if result.assurance == "exact" else "within the tolerance"
        if result.replayed_steps < result.live_steps:
            return f"accept ({result.assurance}): the chosen steps replay {how} from the remaining records."
        return f"accept ({result.assurance}): every live step replays {how} from the remaining records."
    if result.verdict == "consistent":
        return "consistent: signatures, history and batches hold. The weights were not checked."
    outcome = "rejected" if result.verdict == "reject" else "inconclusive"
    check = next(check for check, found in result.checks.items() if found == outcome)
    ending = "failed" if outcome == "rejected" else "could not be settled"
    return f"{result.verdict}: the {check} check {ending}."


def finding_line(finding: Finding) -> str:
    place: list[str] = [finding.check]
    place += [f"shard {finding.shard}"] if finding.shard is not None else []
    place += [f"slice {finding.slice}"] if finding.slice is not None else []
    if finding.steps:
        place.append(f"step{'s' * (len(finding.steps) > 1)} {ranges(finding.steps, MOST_RANGES)}")
    return f"{', '.join(place)}: {finding.message}"


def log_lines(run: RunFacts, stages: Sequence[StageFacts]) -> Iterator[str]:
    plan = run.plan
    yield f"origin    {run.origin}"
    yield f"key       {run.keys[-1]}" + (
        f" (changed {counted(len(run.keys) - 1, 'time')})" * (len(run.keys) > 1)
    )
    yield f"entries   {run.entries:,}" + (" (recorded with --seed)" * run.seeded)
    sizes = [counted(plan.shards, "shard"), counted(plan.slices, "slice"), counted(plan.epochs, "epoch")]
    yield f"plan      {', '.join(sizes)}, batches of {plan.batch_size}, {plan.optimizer}, {plan.arithmetic}"
    yield f"records   {run.sealed_records:,} sealed, {run.added_records:,} added, {run.records:,} released"
    yield f"releases  {run.releases:,}" + (f", the latest on {run.release_date}" * bool(run.releases))
    yield f"requests  {len(run.requests):,}, of which {run.pending_requests:,} pending"
    if len(run.requests) > MOST_REQUESTS:
        yield f"  ({len(run.requests) - MOST_REQUESTS:,} earlier ones are listed by --json)"
    for request in run.requests[-MOST_REQUESTS:]:
        state = f"released on {request.released}" if request.released else "pending"
        records = counted(request.records, "record") + " of one owner" * request.by_owner
        yield f"  entry {request.index}: {records}, received on {request.received}, {state}"
    if stages:
        yield "live stages, as slice:steps (* trained since the previous release)"
    for shard, own in groupby(stages, lambda stage: stage.shard):
        yield f"  shard {shard}: " + " ".join(f"{s.slice}:{s.steps}{'*' * s.retrained}" for s in own)
