"""A certificate's file: an auditor's signed verdict, which outlives the evidence that a request erases."""

from dataclasses import dataclass, replace
from importlib.metadata import version
from typing import Annotated, Any, Literal

import msgspec

from poul.protocol import wire
from poul.protocol.errors import InputError, Invalid
from poul.protocol.hashing import tagged
from poul.protocol.log.entries import Date, Signature
from poul.protocol.log.signing import Head, SigningKey, is_signed, public_key
from poul.protocol.wire import Message, Name, Natural
from poul.support.deadlines import Timeliness
from poul.support.documents import decode_document
from verifier.core.findings import Check, Outcome, Verdict
from verifier.reporting.summary import Summary
from verifier.result import AuditedLog, Confirmation, Lacked, Names, OpenFinding, Result, ReturnFacts

Hex = Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{64}\Z")]
Moment = Annotated[str, msgspec.Meta(pattern=r"\A[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-9]{2}Z\Z")]

# Topics of notes. The first tell of the records or quote the trainer, and a certificate is public.
CONFIDENTIAL = frozenset({"nearest", "repeats", "markers"})
# A later audit that takes over this one's replay repeats these.
LASTING = frozenset({"key", "seeded", "base", "twins", "accepted", "path", "dates", "skipped"})


class Statement(Message, frozen=True, kw_only=True):
    """It is public, so it holds no `model_digest` and no finding's own text."""

    verdict: Verdict
    assurance: Literal["exact", "tolerance"] | None = None
    date: Date
    verifier: Name
    head: str
    model: Hex | None = None  # the release's commitment, if the model file was checked against it
    checks: dict[Check, Outcome]
    key_pinned: bool
    anchored: bool
    replayed_steps: Natural
    live_steps: Natural
    tolerance: Name | None = None  # as text, since floats have no one spelling to sign
    sample: tuple[Natural, Natural] | None = None  # segments drawn at random, and from how many
    honoured_requests: Natural = 0
    last_honoured: Natural | None = None  # index of the last request that the release honours
    pending_requests: Natural = 0
    notes: tuple[str, ...] = ()
    version: Literal[1, 2, 3] = 1  # signed, unlike the file's label. All that follows came with version 2
    names: Names = Names()
    trainer_key: Hex | None = None
    released: Date | None = None
    released_by: Moment | None = None  # a timestamp or a witness proves that it was logged no later
    records: Natural | None = None
    qualifiers: tuple[str, ...] = ()
    complete: bool = False
    inherited_steps: Natural = 0
    path: Literal["reference", "fast"] | None = None
    base: Literal["published", "unseen", "unaccepted"] | None = None
    accepted: dict[Name, Natural] = msgspec.field(default_factory=dict)
    anchor: Natural | None = None  # the size of the earliest head that the auditor held
    deadline: Natural | Name | None = None
    deadlines: dict[Timeliness, Natural] = msgspec.field(default_factory=dict)
    confirmations: tuple[Confirmation, ...] = ()
    caveats: tuple[tuple[Date, str], ...] = ()
    report: Hex | None = None
    # From version 3.
    returns: tuple[ReturnFacts, ...] = ()
    earlier_returns: dict[str, tuple[ReturnFacts, ...]] = msgspec.field(default_factory=dict)  # by origin
    earlier: dict[str, AuditedLog] = msgspec.field(default_factory=dict)  # by origin
    earlier_requests: Natural = 0
    deadline_gap: bool = False
    unfinished: tuple[Hex, ...] = ()  # askers with one request honoured, and a later one pending
    reason: str | None = None  # for `reject` or `inconclusive`, in plain words
    waiting_since: Date | None = None
    absent_rows: Natural = 0
    files: dict[str, Hex] = msgspec.field(default_factory=dict)  # of a converted model, by name
    findings: tuple[OpenFinding, ...] = ()
    lacked: tuple[Lacked, ...] = ()

    @property
    def taken_back(self) -> int:
        return len(self.returns) + sum(map(len, self.earlier_returns.values()))

    @property
    def all_qualifiers(self) -> list[str]:
        """Version 1 states none, but its figures show some."""
        shown = {
            "on a partial check": self.replayed_steps < self.live_steps,
            "within a tolerance": self.assurance == "tolerance",
            "on a pretrained base": any("pretrained tensor" in note for note in self.notes),
        }
        unstated = self.version == 1 and self.verdict == "accept"
        return [*self.qualifiers, *(text for text, applies in shown.items() if unstated and applies)]


class Certificate(Message, frozen=True):
    format: Literal["poul-certificate/1", "poul-certificate/2", "poul-certificate/3"]
    statement: dict[str, Any]
    key: Hex
    signature: Signature


@dataclass(frozen=True)
class Certified:
    """What a genuine certificate says, and the auditor's key that signed it."""

    statement: Statement
    key: str


def report_digest(page: bytes) -> str:
    return tagged("report", page).hex()


def statement_of(result: Result, report: bytes | None = None) -> Statement:
    if result.head is None:
        raise InputError("the log has no valid signed head to bind it to")
    run, requests = result.run, result.run.requests if result.run else []
    honoured = [request.index for request in requests if request.released]
    summary = Summary.of(result)
    askers = {done: {r.asker for r in requests if bool(r.released) == done} for done in (True, False)}
    # A caveat that is stated again keeps the date of its first audit.
    caveats = {note.text: result.date for note in result.notes if note.topic in LASTING}
    caveats |= {text: date for date, text in result.carried}
    return Statement(
        verdict=result.verdict,
        assurance=result.assurance,
        date=result.date,
        verifier=f"poul {version('poul')}",
        head=result.head,
        model=run.model_commitment if run and result.checks["model"] == "passed" else None,
        checks=result.checks,
        key_pinned=result.key_pinned,
        anchored=result.anchored,
        replayed_steps=result.replayed_steps,
        live_steps=result.live_steps,
        tolerance=repr(result.tolerance.value) if result.tolerance else None,
        sample=(result.sample.drawn, result.sample.segments) if result.sample else None,
        honoured_requests=len(honoured),
        last_honoured=max(honoured, default=None),
        pending_requests=run.pending_requests if run else 0,
        notes=tuple(note.text for note in result.notes if note.topic not in CONFIDENTIAL),
        version=3,
        names=result.names,
        trainer_key=run.keys[-1] if run else None,
        released=run.release_date if run else None,
        released_by=run.released_by if run else None,
        records=run.records if run else None,
        qualifiers=tuple(result.qualifiers),
        complete=result.verdict == "accept" and result.complete,
        inherited_steps=result.inherited_steps,
        path=result.path,
        base=result.base,
        accepted=result.accepted,
        anchor=result.anchor.entries if result.anchor else None,
        deadline=result.deadline,
        deadlines=dict(summary.deadlines),
        confirmations=tuple(result.confirmations),
        caveats=tuple((date, text) for text, date in caveats.items()),
        report=report_digest(report) if report else None,
        returns=tuple(run.returns) if run else (),
        earlier_returns={log.origin: tuple(log.returns) for log in result.earlier if log.returns},
        earlier={log.origin: log.audited for log in result.earlier} | result.withheld,
        earlier_requests=result.earlier_requests,
        deadline_gap=result.deadline_gap,
        unfinished=tuple(sorted(filter(None, askers[True] & askers[False]))),
        reason=summary.reason,
        waiting_since=summary.waiting_since,
        absent_rows=result.absent_rows,
        files=result.model_files,
        findings=tuple(result.open_findings),
        lacked=tuple(result.lacked),
    )


def _signed_bytes(key: bytes, statement: dict[str, Any]) -> bytes:
    """The value is signed, not its spelling, so a certificate survives a JSON database or formatter."""
    return tagged("certificate", key, msgspec.json.encode(statement, order="sorted"))


def sign_statement(statement: dict[str, Any], key: SigningKey) -> bytes:
    signature = key.sign(_signed_bytes(public_key(key), statement))
    label: Any = f"poul-certificate/{statement.get('version', 1)}"
    return wire.encode_json(Certificate(label, statement, public_key(key).hex(), signature))


def certify(result: Result, key: SigningKey, report: bytes | None = None) -> bytes:
    return sign_statement(msgspec.to_builtins(statement_of(result, report)), key)


def open_certificate(text: str, what: str = "the certificate") -> Certified:
    """Raises `Invalid` unless the file says just what its key signed."""
    certificate = decode_document(text, Certificate, "certificate", what, newest=3)
    key, statement = bytes.fromhex(certificate.key), wire.convert(certificate.statement, Statement, what)
    signed = is_signed(key, _signed_bytes(key, certificate.statement), certificate.signature)
    if not signed or certificate.format != f"poul-certificate/{statement.version}":
        raise Invalid(f"{what} was changed after it was signed")
    earlier = {origin: replace(log, head=_own_line(log.head)) for origin, log in statement.earlier.items()}
    statement = msgspec.structs.replace(statement, head=_own_line(statement.head), earlier=earlier)
    return Certified(statement, certificate.key)


def _own_line(note: str) -> str:
    """Version 1 kept the lines that nothing checks, and did not ask that they be well formed."""
    text, _, lines = note.partition("\n\n")
    origin = text.partition("\n")[0]
    own = "".join(f"{line}\n" for line in lines.split("\n") if line.split(" ")[1:2] == [origin])
    return Head.parse(f"{text}\n\n{own}").note
