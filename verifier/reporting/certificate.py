"""What a certificate's reader learns: whether it holds, what it says, and what has happened since."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from poul.protocol.errors import InputError, Invalid
from poul.protocol.limits import DEFAULT_LIMITS, Limits
from poul.protocol.log.entries import Release
from poul.protocol.log.signing import Head
from poul.protocol.wording import counted, listing
from poul.support.documents import read_text
from poul.support.keys import load_public_key
from verifier.api import audit_log
from verifier.core.options import AuditOptions
from verifier.reporting.notes.history import changes_text
from verifier.reporting.served import unchecked_files
from verifier.reporting.statement import Certified, Statement, open_certificate, report_digest
from verifier.reporting.summary import Summary
from verifier.result import Changes
from verifier.standing import Case


@dataclass(frozen=True, kw_only=True)
class CertificateCheck(Case):
    """A genuine certificate's case, with the details."""

    statement: Statement
    key: str
    with_report: bool = False
    later: Changes | None = None  # what the log took in after the certified head
    newest: Summary | None = None  # of that log
    unsettled: str | None = None  # why its history could not be followed to the end
    unchecked_files: tuple[str, ...] = ()

    @classmethod
    def of(cls, certified: Certified) -> Self:
        """Before it is compared with anything."""
        said = certified.statement
        return cls(
            subject="certificate",
            also_asked=() if said.deadline is None else ("timely",),
            statement=said,
            covers=True if said.absent_rows else None,
            key=certified.key,
            genuine=True,
            request="released" if said.honoured_requests else None,
            waiting=bool(said.pending_requests or said.taken_back),
            verdict=said.verdict,
            qualified=bool(said.all_qualifiers),
            timeliness=None if said.deadline is None else said.deadlines,
            deadline_gap=said.deadline_gap,
        )

    @property
    def summary(self) -> Summary:
        said = self.statement
        failed = [check for check, outcome in said.checks.items() if outcome in ("rejected", "inconclusive")]
        now = self.newest
        return Summary(
            standing=self.standing,
            reason=said.reason or next((f"the {check} check did not pass" for check in failed), None),
            honoured=said.honoured_requests,
            earlier=said.earlier_requests,
            pending=now.pending if now else said.pending_requests,
            waiting_since=now.waiting_since if now else said.waiting_since,
            returns=now.returns if now else said.taken_back,
            deadline=said.deadline,
            deadlines=said.deadlines,
        )


class Refuted(Invalid):
    """The certificate does not hold, or not for these files."""

    def __init__(self, message: str, case: Case) -> None:
        super().__init__(message)
        self.standing = case.standing


@contextmanager
def _if_invalid(**facts: Any) -> Iterator[None]:
    try:
        yield
    except Invalid as error:
        raise Refuted(str(error), replace(Case(subject="certificate", genuine=True), **facts)) from error


def check_certificate(
    path: str | Path,
    *,
    key: str | Path | None = None,
    log: str | Path | None = None,
    model: str | Path | None = None,
    report: str | Path | None = None,
    limits: Limits = DEFAULT_LIMITS,
) -> CertificateCheck:
    """Raises `Refuted` unless it is genuine, by the auditor's `key`, and about these files."""
    with _if_invalid(genuine=False):
        certified = open_certificate(read_text(Path(path), limits), str(path))
    said = certified.statement
    with _if_invalid(other_key=True):
        if key is not None and load_public_key(key).hex() != certified.key:
            raise Invalid(f"{path} is signed by the key {certified.key}, which is not the one you gave")
    with _if_invalid(file_matches=False):
        unchecked = () if model is None else tuple(unchecked_files(Path(model), said, limits))
        if report is not None:
            if said.report is None:
                raise InputError(f"{path} names no report, so nothing can be said about {report}")
            limits.check("file_bytes", Path(report).stat().st_size, f"the size of {report}")
            if report_digest(Path(report).read_bytes().replace(b"\r\n", b"\n")) != said.report:
                raise Invalid(f"{report} is not a report that this certificate names, or it was changed")
    checked = replace(CertificateCheck.of(certified), key_pinned=key is not None, with_report=bool(report))
    if model is not None:
        checked = replace(checked, file_matches=True, unchecked_files=unchecked)
        checked = replace(checked, file_doubt="unchecked-file" if unchecked else None)
    with _if_invalid(mismatch="other-history"):
        return checked if log is None else _with_log(checked, Path(log), limits)


def _with_log(checked: CertificateCheck, path: Path, limits: Limits) -> CertificateCheck:
    said, head = checked.statement, Head.parse(checked.statement.head)
    audit, result = audit_log(path, AuditOptions(since=head, limits=limits))
    log, outline = audit.log, audit.signed.outline
    if outline and outline.tree.size and outline.origin != head.origin:
        # Anyone can write a faulty log, so only the certified key can spoil a certificate.
        is_company_s = said.trainer_key in [key.hex() for key in audit.signed.keys]
        if result.verdict == "reject" and log and log.seal.supersedes and is_company_s:
            raise Invalid(f"{path} is no sound successor of the certified log: {result.first_reason}")
        own = (
            "it is another run's log, which no audit of this one covers; ask for the certificate of that run"
        )
        return replace(checked, log="unsettled", unsettled=own)
    if outline and result.verdict == "reject" and not outline.extends(head):
        raise Invalid(f"{path} does not continue the certified head: it was rewritten")
    if log and log.extends(head) and said.model:
        releases = [entry.model.hex() for entry in log.entries[: head.size] if isinstance(entry, Release)]
        if [said.model] != releases[-1:]:
            raise Invalid("the certified model is not that of the last release under the certified head")
    if result.verdict == "reject" and said.verdict != "reject":
        raise Invalid(f"{path} breaks the rules after the audit: {result.first_reason}")
    later = result.changes
    checked = replace(checked, later=later, replaced=bool(later and later.releases and not later.same_model))
    if run := result.run if later else None:
        # Also a request without records, if it needed a later release: a revision may have taken them.
        has_left = run.retired or any((request.release or 0) >= head.size for request in run.requests)
        if checked.file_matches and has_left:
            checked = replace(checked, file_doubt="outdated")
        checked = replace(checked, replaced=checked.replaced or bool(run.retired))
        checked = replace(checked, waiting=result.case.waiting, newest=Summary.of(result))
    if result.log_holds:
        return replace(checked, log="holds")
    return replace(checked, log="unsettled", unsettled=result.first_reason)


def later_lines(checked: CertificateCheck) -> Iterator[str]:
    if checked.later:
        yield f"After the certified head, the log holds: {changes_text(checked.later)}."
        if checked.replaced:
            yield "The certified model is no longer the latest. Nobody vouches here for the later one."
    if checked.unchecked_files:
        yield f"The auditor did not check {listing(checked.unchecked_files)}, or you lack it."
    if checked.unsettled:
        yield f"The log that you gave settles nothing: {checked.unsettled}."


def certified_lines(checked: CertificateCheck) -> Iterator[str]:
    said, head = checked.statement, Head.parse(checked.statement.head)
    verdict = ", ".join(filter(None, [said.verdict, said.assurance, *said.all_qualifiers]))
    pinned, summary = checked.standing.answers["signer"].word == "yes", checked.summary
    lead = "Verdict" if pinned else "Signer not checked. It claims the verdict"
    why = f": {summary.reason}" if summary.reason else ""
    yield summary.first_line(f"{lead}: {verdict}, on {said.date}, by {said.verifier}{why}")
    yield from later_lines(checked)
    if pinned:
        yield f"The certificate is genuine: it is signed by the auditor's key that you gave, {checked.key}."
    else:
        yield f"It is signed by the key {checked.key}. Anyone can make one, so give the auditor's with --key."
    if named := [f"{role} {name!r}" for role, name in vars(said.names).items() if name]:
        yield f"The auditor names the {', the '.join(named)}."
    compared = (
        "The log that you gave continues it." if checked.later else "Compare the newest log with --log."
    )
    yield f"Log: {head.origin}, at {head.size:,} entries. {compared}"
    inherited = f", and {said.inherited_steps:,} in an earlier audit" if said.inherited_steps else ""
    yield f"Replayed: {said.replayed_steps:,} of {counted(said.live_steps, 'live step')}{inherited}."
    yield "Checks: " + ", ".join(f"{check} {outcome}" for check, outcome in said.checks.items()) + "."
    if said.model:
        same = checked.standing.answers["file"].word == "yes"
        compared = "The model that you gave is this one." if same else "Compare a file with --model."
        compared = "" if checked.file_doubt else compared
        yield f"Model: the release with the commitment {said.model}. {compared}".rstrip()
    if said.report:
        yield "Report: " + (
            "the one that you gave is the auditor's." if checked.with_report else "compare it with --report."
        )
    if said.verdict == "accept":
        span = f", all up to entry {said.last_honoured}" if said.honoured_requests else ""
        yield f"Requests honoured: {said.honoured_requests:,}{span}. Pending: {said.pending_requests:,}."
        if said.earlier_requests:
            yield f"Requests in earlier logs: {said.earlier_requests:,}."
    if said.version == 1:
        yield "An earlier poul issued it, which did not look for copies of a record or for data in the seal."
    yield from (f"- {note}" for note in said.notes)
