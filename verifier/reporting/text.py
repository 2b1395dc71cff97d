"""A verdict, or a log, in lines of plain text."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from poul.protocol.plan import Plan
from poul.protocol.wording import counted
from verifier.core.findings import Choices, Finding
from verifier.reporting.dates import after, spoken
from verifier.reporting.summary import LATENESS, Summary, place_of
from verifier.result import RequestFacts, Result, RunFacts, StageFacts

MOST_FINDINGS = 20
MOST_RANGES = 12
MOST_REQUESTS = 10


def verdict_lines(result: Result) -> Iterator[str]:
    summary = Summary.of(result)
    yield summary.first_line(_verdict(result, summary.reason))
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
        if result.asked_for_proof:
            yield f"Its date: {_proof(result.run.released_by)}."
        yield f"Replayed {result.replayed_steps:,} of {counted(result.live_steps, 'live step')}."
    if choices := result.choices:
        yield f"Chosen by the company before the seal: {choices_text(choices)}."
    if result.model_digest:
        yield f"Model digest {result.model_digest}"
    if result.run and (requests := result.run.requests):
        yield from ("", "Requests:", *_request_lines(requests, audited=True, proofs=result.asked_for_proof))
    for log in (log for log in result.earlier if log.dates):
        yield from (
            "",
            f"Requests of the earlier log {log.origin}:",
            *_request_lines(log.dates, audited=True),
        )
    yield from ("", "Notes:")
    for note in result.notes:
        if note.topic != "unproven" or result.verdict in ("accept", "consistent"):
            yield f"  - {note.text}"


def _verdict(result: Result, reason: str | None) -> str:
    match result.standing.answers["audit"].reason:
        case "confirmed" | "qualified":
            how = "bit for bit" if result.assurance == "exact" else "within the tolerance"
            steps = "every live step replays" if result.complete else "the chosen steps replay"
            source = "the base and the remaining records" if result.base else "the remaining records"
            verdict = ", ".join([f"accept ({result.assurance})", *result.qualifiers])
            return f"{verdict}: {steps} {how} from {source}"
        case "consistent":
            return "consistent: signatures, history and batches hold. The weights were not checked"
        case "rejected":
            return f"reject: {reason}"
    return f"inconclusive: {reason}"


def choices_text(choices: Choices) -> str:
    return (
        f"a program of {choices.program_bytes:,} bytes with {counted(choices.constants, 'free number')}, "
        f"and a schema of {choices.schema_bytes:,} bytes with {counted(len(choices.names), 'name')} and "
        f"{counted(choices.text, 'byte')} of free text"
    )


def _request_lines(requests: Sequence[RequestFacts], *, audited: bool, proofs: bool = False) -> Iterator[str]:
    """The latest ones, but those that are late before any other."""
    if len(requests) > MOST_REQUESTS:
        yield f"  ({len(requests) - MOST_REQUESTS:,} earlier ones are listed by --json)"
    shown = sorted(requests, key=lambda request: request.deadline in LATENESS)[-MOST_REQUESTS:]
    for request in sorted(shown, key=lambda request: request.index):
        records = counted(request.records, "record") + (" of one owner" if request.by_owner else "")
        state = _credit(request) if audited else f"released on {request.released}"
        deadline = f"; deadline {request.deadline}" if request.deadline else ""
        deadline += "; carried over" if request.carried_over else ""
        yield (
            f"  entry {request.index}: {records}, received on {request.received}, "
            f"{state if request.released else 'pending'}{deadline}"
        )
        if proofs:
            yield from _proof_lines(request)


def _proof_lines(request: RequestFacts) -> Iterator[str]:
    yield f"    the request: {_proof(request.logged_by)}"
    if request.released:
        yield f"    its release: {_proof(request.released_by)}"
    if request.confirmed and request.confirmed_by != request.released_by:
        yield f"    the confirmed release: {_proof(request.confirmed_by)}"


def _proof(time: str | None) -> str:
    return f"proven to be no later than {spoken(time)}" if time else "not proven, only the log's word"


def _credit(request: RequestFacts) -> str:
    claimed = f"the log claims a release on {request.released} ({after(request.days or 0)})"
    if request.confirmed is None:
        return f"{claimed}, not confirmed"
    return (
        f"{claimed}; an audit confirmed the one of {request.confirmed} ({after(request.confirmed_days or 0)})"
    )


def finding_line(finding: Finding) -> str:
    return f"{', '.join([finding.check, *place_of(finding, MOST_RANGES)])}: {finding.message}"


def plan_text(plan: Plan) -> str:
    sizes = [counted(plan.shards, "shard"), counted(plan.slices, "slice")]
    batches = [counted(plan.epochs, "epoch"), f"batches of {plan.batch_size:,}", plan.optimizer]
    rounds = [f"{counted(plan.epochs, 'round')} of {plan.learner}"]
    return ", ".join([*sizes, *(batches if plan.optimizer else rounds), plan.arithmetic])


def log_lines(run: RunFacts, stages: Sequence[StageFacts]) -> Iterator[str]:
    changed = f" (changed {counted(len(run.keys) - 1, 'time')})" if run.keys[1:] else ""
    yield f"origin    {run.origin}"
    yield f"key       {run.keys[-1]}{changed}"
    yield f"entries   {run.entries:,}" + (" (recorded with --seed)" if run.seeded else "")
    yield f"plan      {plan_text(run.plan)}"
    yield f"records   {run.sealed_records:,} sealed, {run.added_records:,} added, {run.records:,} released"
    yield f"releases  {run.releases:,}" + (f", the latest on {run.release_date}" if run.releases else "")
    yield f"requests  {len(run.requests):,}, of which {run.pending_requests:,} pending"
    yield from _request_lines(run.requests, audited=False)
    if run.returns:
        yield f"returns   {len(run.returns):,} taken back, the latest on {run.returns[-1].date}"
    if run.revisions:
        yield f"revisions {run.revisions:,}, which removed {counted(run.revised_records, 'record')}"
    if run.supersedes:
        yield f"replaces  {run.supersedes}"
    if run.retired:
        yield f"retired   on {run.retired}" + (f", for {run.successor}" if run.successor else "")
    if stages:
        yield "live stages, as slice:steps (* retrained on other records since the previous release)"
    for shard, own in groupby(stages, lambda stage: stage.shard):
        yield f"  shard {shard}: " + " ".join(f"{s.slice}:{s.steps}{'*' if s.retrained else ''}" for s in own)
