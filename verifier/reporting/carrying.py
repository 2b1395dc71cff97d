"""What an audit found stays found: a later one repeats it, until one that looks as closely finds nothing."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from poul.protocol.log.entries import Retirement
from poul.protocol.log.signing import Head
from verifier.core.audit import Audit
from verifier.core.findings import Finding
from verifier.core.verdict import judge
from verifier.reporting.summary import plain_reason
from verifier.result import AuditedLog, OpenFinding

if TYPE_CHECKING:
    from verifier.reporting.earlier import EarlierAudit

EARLIER = "earlier audit"


def carried_over(audit: Audit, earlier: "EarlierAudit") -> list[OpenFinding]:
    """Only the auditor's own certificate can accuse. Anyone else's is still a reason to look."""
    accepted = judge(audit).verdict == "accept"
    still_open = [found for found in earlier.findings if not (accepted and _checks_again(audit, found))]
    return still_open if earlier.pinned else [replace(found, accuses=False) for found in still_open]


def _checks_again(audit: Audit, found: OpenFinding) -> bool:
    options = audit.options
    replays_all = not (options.challenge or options.steps or options.sample is not None)
    return (
        not found.lasting
        and (replays_all or not found.replay)
        and (bool(options.model or options.conversion) or not found.model)
        and set(zip(found.receipt_logs, found.receipts, strict=False)) <= set(_receipts(audit))
        and not _may_be_served(audit, found.origin)
        and found.rows <= _rows(audit)
    )


def _receipts(audit: Audit) -> list[tuple[str, int]]:
    return sorted({(receipt.head.origin, receipt.index) for receipt in audit.options.receipts})


def _may_be_served(audit: Audit, origin: str) -> bool:
    """A sound successor clears nothing while the faulty run lives on. A lost key cannot close it."""
    chain = audit.signed.chain
    if not (chain and (log := chain.earlier(origin))):
        return False
    return chain.is_signed_since(origin) and not isinstance(log.entries[-1], Retirement)


def as_finding(audit: Audit, found: OpenFinding) -> Finding:
    lead = f"the audit of {found.date} found that {found.reason}"
    if found.lasting:
        return Finding("history", lead, "reject" if found.accuses else "inconclusive", about=EARLIER)
    needs = {
        "that run's retirement": _may_be_served(audit, found.origin),
        "a full replay": found.replay,
        "--model": found.model,
        f"--receipt for entry {', '.join(map(str, found.receipts))}": found.receipts,
        "--absent with the same rows": found.rows,
    }
    remedy = ", ".join(need for need, needed in needs.items() if needed)
    return Finding("history", f"{lead}; to check that again takes {remedy}", "inconclusive", about=EARLIER)


def withheld_logs(audit: Audit, earlier: "EarlierAudit") -> dict[str, AuditedLog]:
    """Earlier logs that the certificate covers, and that this audit lacks. They may hold bad news."""
    chain, said = audit.signed.chain, earlier.statement
    if chain is None or said is None:
        return {}
    return {
        origin: replace(earlier.logs[origin], searched=())
        for origin, known in said.earlier.items()
        if not ((log := chain.earlier(origin)) and log.extends(Head.parse(known.head)))
    }


def withheld_finding(origin: str) -> Finding:
    lead = f"your certificate covers the earlier log {origin}, which is now missing, shorter or different"
    return Finding("history", f"{lead}; ask for an export that has it", "inconclusive", about="withheld")


def still_open(audit: Audit, carried: list[OpenFinding], date: str) -> list[OpenFinding]:
    """What the next audit must take over. One that was found again keeps its first date."""
    first: dict[OpenFinding, OpenFinding] = {}
    for found in [*carried, *_found(audit, date)]:
        first.setdefault(replace(found, date=""), found)
    return list(first.values())


def _found(audit: Audit, date: str) -> Iterator[OpenFinding]:
    """The first of each kind."""
    kinds = {(finding.check, finding.about): finding for finding in reversed(audit.findings)}
    for finding in reversed(kinds.values()):
        found = OpenFinding(date, plain_reason(finding), origin=audit.log.origin if audit.log else "")
        if finding.about == "twins":
            given = _receipts(audit)
            logs, receipts = tuple(log for log, _ in given), tuple(index for _, index in given)
            yield replace(found, receipts=receipts, receipt_logs=logs, rows=_rows(audit))
        elif finding.verdict == "reject" and finding.about != EARLIER:
            served = finding.about in ("served", "conversion")
            lasting = finding.check == "log"
            yield replace(found, lasting=lasting, accuses=lasting, replay=not served, model=served)


def _rows(audit: Audit) -> int:
    return 0 if audit.evidence.absent is None else len(audit.evidence.absent)
