"""What the auditor gives with --since, and how far a new audit may build on it."""

from dataclasses import dataclass, replace
from pathlib import Path

from poul.protocol.errors import InputError, Invalid
from poul.protocol.limits import Limits
from poul.protocol.log.signing import Head
from poul.support.documents import read_head, read_text
from verifier.reporting.statement import Statement, open_certificate
from verifier.result import AuditedLog, Lacked, OpenFinding


@dataclass(frozen=True)
class EarlierAudit:
    """A head, or a certificate with its head."""

    head: Head
    statement: Statement | None = None
    pinned: bool = False  # the auditor's key signed the certificate

    @property
    def trusted(self) -> Statement | None:
        """Version 1 came from a verifier that checked less, so only its head counts."""
        return self.statement if self.statement and self.pinned and self.statement.version > 1 else None

    @property
    def findings(self) -> tuple[OpenFinding, ...]:
        said = self.statement
        if said is None or said.version >= 3 or said.verdict != "reject":
            return said.findings if said else ()
        # An older certificate says only which check rejected.
        check = next((check for check, outcome in said.checks.items() if outcome == "rejected"), "log")
        reason, rows = f"the {check} check failed", int(check == "evidence")
        return (OpenFinding(said.date, reason, replay=True, model=check == "model", rows=rows),)

    @property
    def lacked(self) -> list[Lacked]:
        said = self.statement
        if said is None or said.trainer_key is None:  # it did not follow the log's history
            return list(said.lacked) if said else []
        return [*said.lacked, Lacked((said.last_honoured or 0) + 1, self.head.size, said.date)]

    @property
    def logs(self) -> dict[str, AuditedLog]:
        """By origin, its own log and the earlier ones. Only a trusted certificate gives credit."""
        if (said := self.statement) is None:
            return {}
        own = AuditedLog(self.head.note, confirmations=said.confirmations, lacked=tuple(self.lacked))
        logs = said.earlier | {self.head.origin: own}
        if self.trusted:
            return logs
        return {origin: replace(log, searched=(), confirmations=()) for origin, log in logs.items()}

    def obstacle(self, reference: bool) -> str:
        """Why this audit cannot take over the earlier one's replay, if it cannot."""
        if self.statement is None:
            return "it is only a head"
        if not self.pinned:
            return "its signer is not the auditor whose key was given (--auditor-key)"
        if not self.trusted:
            return "an earlier poul, which checked less, issued it"
        if (self.trusted.verdict, self.trusted.assurance, self.trusted.complete) != ("accept", "exact", True):
            return "it is not a full, exact acceptance"
        if reference and self.trusted.path == "fast":
            return "it relied on compiled kernels, which --reference does not trust"
        return ""


def read_earlier(since: Head | str | Path, auditor_key: bytes | None, limits: Limits) -> EarlierAudit:
    if isinstance(since, Head):
        return EarlierAudit(since)
    text = read_text(Path(since), limits)
    if not text.lstrip().startswith("{"):
        return EarlierAudit(read_head(Path(since), limits))
    try:
        certified = open_certificate(text, str(since))
    except Invalid as error:
        raise InputError(f"cannot use the certificate: {error}") from error
    pinned = auditor_key is not None and auditor_key.hex() == certified.key
    return EarlierAudit(Head.parse(certified.statement.head), certified.statement, pinned)
