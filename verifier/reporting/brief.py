"""What the auditor brings for the account of an audit: names, a deadline, an earlier audit, and roots."""

from dataclasses import dataclass, field
from pathlib import Path

from poul.protocol.errors import InputError, Invalid
from poul.protocol.limits import Limits
from poul.protocol.log.signing import Head
from poul.support.documents import read_head, read_text
from poul.support.timestamps import Authorities
from verifier.reporting.statement import Statement, open_certificate
from verifier.result import Names

LONGEST_NAME = 200


@dataclass(frozen=True)
class Earlier:
    """A head, or a certificate with its head."""

    head: Head
    statement: Statement | None = None
    pinned: bool = False  # the auditor's key signed the certificate

    @property
    def trusted(self) -> Statement | None:
        """Version 1 came from a verifier that checked less, so only its head counts."""
        return self.statement if self.statement and self.pinned and self.statement.version > 1 else None

    def vouches(self, reference: bool) -> bool:
        return not self.obstacle(reference)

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


@dataclass(frozen=True)
class Brief:
    names: Names = field(default_factory=Names)
    deadline: int | None = None
    earlier: Earlier | None = None
    authorities: Authorities | None = None

    def __post_init__(self) -> None:
        if self.deadline is not None and self.deadline < 0:
            raise InputError("the deadline is a number of days, and cannot be negative")
        for name in filter(None, vars(self.names).values()):
            if len(name) > LONGEST_NAME or not " ".join(name.split()).isprintable():
                raise InputError(
                    f"the name {name[:40]!r} is not plain text of at most {LONGEST_NAME} characters"
                )


def read_earlier(
    since: Head | str | Path | None, auditor_key: bytes | None, limits: Limits
) -> Earlier | None:
    if since is None or isinstance(since, Head):
        return Earlier(since) if since else None
    text = read_text(Path(since), limits)
    if not text.lstrip().startswith("{"):
        return Earlier(read_head(Path(since), limits))
    try:
        certified = open_certificate(text, str(since))
    except Invalid as error:
        raise InputError(f"cannot use the certificate: {error}") from error
    pinned = auditor_key is not None and auditor_key.hex() == certified.key
    return Earlier(Head.parse(certified.statement.head), certified.statement, pinned)
