"""What happened in the run, and when."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from poul.protocol.wording import SHOWN, counted
from poul.support.deadlines import Deadline, Timeliness
from verifier.core.audit import Audit
from verifier.reporting.dates import contradictions, oddities
from verifier.result import Addition, Changes, Note, Result, RunFacts

if TYPE_CHECKING:
    from verifier.reporting.earlier import EarlierAudit

DEADLINES: dict[Timeliness, str] = {
    "met": "met, as an audit confirmed",
    "unconfirmed": "met by the log's account, which no audit confirmed (that is not a missed deadline)",
    "missed": "missed, by the log's own account",
    "overdue": "past it and still pending",
    "open": "pending, with time left",
    "disputed": "met by the log's account, though an audit after the deadline found no such release",
    "unmet": "not met, since the release is rejected",
}


def history_notes(audit: Audit, result: Result, earlier: "EarlierAudit | None") -> Iterator[Note]:
    run, book = result.run, audit.book
    if run is None or book is None:
        return
    if result.changes:
        said = earlier.statement if earlier else None
        since = f"the audit of {said.date}" if said else "the auditor's head"
        yield Note("changes", f"Since {since}: {changes_text(result.changes)}.")
    yield from _requests(result, run)
    if run.returns:
        people = counted(len(run.returns), "person", "people")
        yield Note(
            "returns",
            f"The company took back {people} who had asked, the latest on {run.returns[-1].date}. "
            "The model may hold them again, and no audit can show that they agreed.",
        )
    if run.revisions:
        yield Note(
            "revisions",
            f"Apart from requests, {counted(run.revisions, 'revision')} removed "
            f"{counted(run.revised_records, 'record')} as housekeeping, without receipts or deadlines.",
        )
    if odd := [*contradictions(run), *oddities(book, run.requests, result.date)]:
        yield Note("dates", f"Some of the log's dates cannot be true: {_some(odd)}.")
    yield from _additions(result, run)
    if audit.signed.chain:
        from verifier.reporting.succession import chain_notes

        yield from chain_notes(audit.signed.chain, audit.options, result)
    if run.retired:
        successor = f" Its successor is {run.successor}." if run.successor else ""
        text = f"The log was closed on {run.retired}, and the company says that it erased the model."
        yield Note("retired", f"{text}{successor}")
    if run.declared_placement:
        yield Note(
            "placement", "The company declared which records train together, in place of a random draw."
        )


def changes_text(changes: Changes) -> str:
    removed, added = counted(changes.removed_records, "record"), counted(changes.added_records, "record")
    parts = []
    if changes.requests:
        parts.append(f"{counted(changes.requests, 'request')} for {removed}")
    if changes.returns:
        parts.append(f"{counted(changes.returns, 'person', 'people')} taken back")
    if changes.revisions:
        revised = counted(changes.revised_records, "record")
        parts.append(f"{counted(changes.revisions, 'revision')} that removed {revised}")
    if changes.additions:
        parts.append(f"{counted(changes.additions, 'addition')} of {added}")
    if changes.releases:
        model = " of the same model" if changes.same_model else ""
        parts.append(f"{counted(changes.releases, 'release')}{model}")
    if changes.key_changes:
        parts.append(f"{counted(changes.key_changes, 'change')} of key")
    return ", ".join(parts) or "no request, addition or release"


def _requests(result: Result, run: RunFacts) -> Iterator[Note]:
    if honoured := [request for request in run.requests if request.released]:
        records, longest = sum(r.records for r in honoured), max(0, *(r.days or 0 for r in honoured))
        yield Note(
            "requests",
            f"By the log's own account, {counted(len(honoured), 'request')} for {counted(records, 'record')} "
            f"got a new model, after {counted(longest, 'day')} at the longest.",
        )
    if earlier := [r for r in honoured if r.confirmed and r.confirmed != r.released]:
        yield Note(
            "releases",
            f"For {counted(len(earlier), 'request')}, the log claims an earlier release than any audit "
            "confirmed. The evidence of earlier releases is erased, so they can no longer be checked.",
        )
    if pending := [request.received for request in run.requests if not request.released]:
        yield Note(
            "pending",
            f"Still pending: {counted(len(pending), 'request')}, the oldest received on {min(pending)}. "
            "This verdict does not cover them, and the model still holds what it learnt from their records.",
        )
    if result.deadline is not None and (counts := result.deadlines):
        told = "; ".join(f"{counts[kind]:,} {words}" for kind, words in DEADLINES.items() if counts[kind])
        whose = "Requests, with those of earlier logs," if result.earlier else "Requests"
        text = f"{whose} against a deadline of {Deadline.parse(result.deadline)}: {told}."
        if result.asked_for_proof:
            proven = sum(request.deadline_proven for request in run.requests if request.deadline)
            text += f" For {proven:,}, the release is proven to have been logged in time, counting from the "
            text += "day on which the company says that the request came."
        yield Note("deadline", text)


def _additions(result: Result, run: RunFacts) -> Iterator[Note]:
    if not run.added_records:
        return
    text = (
        f"Added after the seal: {counted(run.added_records, 'record')}, "
        f"{run.added_after_request:,} of them after a request."
    )
    if recent := [_addition(addition) for addition in reversed(recent_additions(result))]:
        text += f" {'Since the earlier head, latest' if result.changes else 'Latest'} first: {_some(recent)}."
        text += " Near copies of a person, added before or after their request, would keep them in the model."
    yield Note("added", text)


def recent_additions(result: Result) -> list[Addition]:
    """Every addition since the auditor's head. A receipt's head would hide those just before its request."""
    first = result.changes.served if result.changes else 0
    return [addition for addition in result.run.additions if addition.index >= first] if result.run else []


def _addition(addition: Addition) -> str:
    before = f", before the request in entry {addition.next_request}" if addition.next_request else ""
    return f"{counted(addition.records, 'record')} in entry {addition.index}{before}"


def _some(parts: Sequence[str]) -> str:
    rest = [f"and {len(parts) - SHOWN:,} more"] if parts[SHOWN:] else []
    return "; ".join([*parts[:SHOWN], *rest])
