"""What a verification finds. Everything here is plain data; digests and keys are hexadecimal."""

from collections import Counter
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

import msgspec

from poul.protocol.plan import Plan
from poul.support.deadlines import Timeliness
from verifier.core.findings import Check, Choices, Finding, Outcome, Replayed, Sample, Verdict
from verifier.standing import Case, Question, RequestState, Standing

if TYPE_CHECKING:
    from poul.protocol.accounting import Budget


@dataclass(frozen=True)
class Note:
    """Something that the verdict must state, though it does not change the verdict."""

    topic: str
    text: str


@dataclass(frozen=True)
class RequestFacts:
    """Every date but `audited` is the trainer's word. A time that ends in `_by` is proven: no later than."""

    index: int  # of its entry in the log
    received: str
    records: int
    by_owner: bool
    released: str | None  # the date of the release that honoured it; None while it is pending
    added: int = 0  # how many of its records had joined after the seal
    days: int | None = None  # from `received` to `released`
    confirmed: str | None = None  # the date of the earliest release honouring it that an audit confirmed
    confirmed_days: int | None = None
    audited: str | None = None  # the date of that audit
    deadline: Timeliness | None = None
    logged_by: str | None = None
    released_by: str | None = None
    confirmed_by: str | None = None
    deadline_proven: bool = False  # the release that its standing rests on is proven to have come in time
    asker: str | None = None  # the same for all requests that one person's asking led to
    release: int | None = None  # the entry of the release that honoured it
    carried_over: bool = False  # a later log of the chain holds the same request


@dataclass(frozen=True)
class ReturnFacts:
    """Someone who asked was taken back."""

    index: int
    date: str
    askers: tuple[str, ...]  # of their requests; none if those are older than format 3


@dataclass(frozen=True)
class Addition:
    """The records that a later roster or a revision added."""

    index: int
    records: int
    remaining: int  # that nothing has removed since
    after: str | None  # the date of the release before it
    next_request: int | None  # the entry of the first request after it


@dataclass(frozen=True)
class RunFacts:
    """What the log says, once its signatures and history hold."""

    origin: str
    head: str  # the signed note
    entries: int
    keys: list[str]  # the sealed key, then each that took over
    plan: Plan
    seeded: bool
    nonce: str | None
    declared_placement: bool
    sealed_records: int
    added_records: int
    added_after_request: int
    records: int  # that the latest release was trained on
    requests: list[RequestFacts]
    pending_requests: int
    releases: int
    release_date: str | None
    model_commitment: str | None
    additions: list[Addition] = field(default_factory=list)
    supersedes: str | None = None  # the origin of the log that this one says it replaces
    released_by: str | None = None  # the latest release is proven to have been logged no later than this
    returns: list[ReturnFacts] = field(default_factory=list)
    revisions: int = 0
    revised_records: int = 0  # that revisions removed
    retired: str | None = None  # the date on which the log was closed
    successor: str | None = None  # the origin that its last entry names


@dataclass(frozen=True)
class StageFacts:
    """One live stage: a cell of the shard-by-slice grid."""

    shard: int
    slice: int
    records: int
    steps: int
    retrained: bool  # its key is not in the previous release that differs
    replayed_steps: int = 0
    flagged_steps: int = 0
    logged_again: bool = False  # since that release, with a key that did not change
    inherited: bool = False  # an earlier audit replayed this entry


@dataclass(frozen=True)
class Tolerance:
    """The auditor's tolerance, and the residuals that passed under it."""

    value: float
    largest_residual: float
    summed_residual: float


@dataclass(frozen=True)
class Anchor:
    """The earliest head that the auditor brought."""

    entries: int
    later_requests: int  # logged after that head, and so after the seal was shown


@dataclass(frozen=True)
class Twins:
    """Remaining records with the values of a forgotten one."""

    listed: list[int]  # the entry of each one's roster; 1 is the seal's
    repeated: int  # remaining records that equal another remaining one,
    records: int  # among this many


@dataclass(frozen=True)
class Neighbour:
    """A remaining record near one of the auditor's rows. Distances are in standard deviations."""

    row: int  # counted from 1
    distance: float
    typical: float  # from that row to all remaining records
    differing: int  # how many of its values are not the row's,
    values: int  # of this many
    listed: int  # the entry of its roster


@dataclass(frozen=True)
class Changes:
    """What the log took in after an earlier head."""

    entries: int  # that the head covers
    requests: int
    removed_records: int
    additions: int
    added_records: int
    releases: int
    key_changes: int
    same_model: bool  # the latest release commits to the model of the last one under that head
    revisions: int = 0
    revised_records: int = 0  # that revisions removed
    returns: int = 0
    served: int = 0  # by the last release under that head; additions count from here


@dataclass(frozen=True)
class Names:
    """As the auditor gave them. Only the keys are checked."""

    company: str | None = None
    model: str | None = None
    auditor: str | None = None


@dataclass(frozen=True)
class Confirmation:
    """An audit replayed a release in full, and so confirmed every request below the entry `served`."""

    served: int
    released: str
    audited: str


@dataclass(frozen=True)
class Lacked:
    """On that date an audit held a log of `entries`, whose release honoured no request from `first` on."""

    first: int
    entries: int
    date: str


@dataclass(frozen=True)
class AuditedLog:
    """What audits have found about an earlier log of the chain. A certificate hands it on."""

    head: str  # the signed note of the copy that was read
    pending: tuple[int, ...] = ()  # the entries of requests that some log of the chain has not honoured
    searched: tuple[int, ...] = ()  # of those whose rows were looked for in the audited run, and not found
    confirmations: tuple[Confirmation, ...] = ()
    lacked: tuple[Lacked, ...] = ()


@dataclass(frozen=True)
class EarlierLog:
    """One that the audited log supersedes, directly or through others."""

    origin: str
    entries: int
    signed: bool  # its key signed the link to the next log
    requests: int
    returns: list[ReturnFacts]
    retired: str | None
    dates: list[RequestFacts]  # of its requests, if its history and the audited log's hold
    audited: AuditedLog


@dataclass(frozen=True)
class OpenFinding:
    """What an audit found, and what a later one needs to check it again. It says nothing of the records."""

    date: str
    reason: str
    lasting: bool = False  # nothing undoes it, as with two signed histories
    accuses: bool = False  # it lasts, and only the auditor's own certificates have handed it on
    replay: bool = False
    model: bool = False
    receipts: tuple[int, ...] = ()
    rows: int = 0
    origin: str = ""  # of the log that it was found in
    receipt_logs: tuple[str, ...] = ()  # the origin of each of `receipts`


@dataclass(frozen=True)
class TimestampFacts:
    """The RFC 3161 tokens that came with the log."""

    tokens: int
    bytes: int
    valid: int | None = None  # None if the auditor gave no root
    entries: int = 0  # that a valid token dates
    roots: list[str] = field(default_factory=list)  # their subjects


@dataclass(frozen=True)
class WitnessFacts:
    name: str
    key: str  # as NAME+ID+KEY
    entries: int  # of this log, that it has cosigned
    longest: int  # the largest size that it has cosigned, which a newer log may have
    first_seen: str | None


@dataclass(frozen=True)
class Result:
    """A verdict with its grounds. docs/spec/verification.md explains each field."""

    verdict: Verdict
    assurance: Literal["exact", "tolerance"] | None  # None unless the verdict is `accept`
    anchored: bool
    replayed_steps: int
    live_steps: int
    findings: list[Finding]
    checks: dict[Check, Outcome]
    notes: list[Note] = field(default_factory=list)
    head: str | None = None  # the signed note; None unless framing and signatures hold
    key_pinned: bool = False
    anchor: Anchor | None = None
    run: RunFacts | None = None  # None unless the log and its history hold
    model_digest: str | None = None  # None unless the model check passed
    stages: list[StageFacts] = field(default_factory=list)
    replays: list[Replayed] = field(default_factory=list)
    tolerance: Tolerance | None = None
    sample: Sample | None = None
    privacy: "Budget | None" = None  # of a private plan that was released and is not rejected
    seconds: dict[Check, float] = field(default_factory=dict)
    date: str = ""  # of this audit, in UTC
    names: Names = Names()
    qualifiers: list[str] = field(default_factory=list)  # what keeps an `accept` from being a plain one
    inherited_steps: int = 0  # not replayed, because a trusted earlier audit did
    path: Literal["reference", "fast"] | None = None  # of the engine, if anything was replayed
    accepted: dict[str, int] = field(default_factory=dict)  # what passed only on the auditor's word
    base: Literal["published", "unseen", "unaccepted"] | None = None
    choices: Choices | None = None
    twins: Twins | None = None
    nearest: list[Neighbour] = field(default_factory=list)
    changes: Changes | None = None  # since the auditor's head or certificate
    deadline: int | str | None = None  # days, or months as in "1mo"
    confirmations: list[Confirmation] = field(default_factory=list)
    carried: list[tuple[str, str]] = field(default_factory=list)  # earlier audits' dates and caveats
    timestamps: TimestampFacts | None = None
    witnesses: list[WitnessFacts] = field(default_factory=list)
    receipts: list[int] = field(default_factory=list)  # the entries of the auditor's, in their own logs
    request: RequestState | None = None  # of the person who is least far on, among those of the receipts
    absent_rows: int = 0  # that were looked for among all records, if they open every salt of the receipts
    model_files: dict[str, str] = field(default_factory=dict)  # of a converted --model: names and digests
    open_findings: list[OpenFinding] = field(default_factory=list)  # this audit's, and earlier ones'
    lacked: list[Lacked] = field(default_factory=list)  # earlier audits that a release is dated before
    earlier: list[EarlierLog] = field(default_factory=list)  # the newest comes first
    withheld: dict[str, AuditedLog] = field(default_factory=dict)  # by origin: the certificate's, not given
    deadline_gap: bool = False  # an earlier log is missing, or does not show what became of a request

    @property
    def asked_for_proof(self) -> bool:
        """Of the dates."""
        return bool(self.witnesses) or (self.timestamps is not None and self.timestamps.valid is not None)

    @property
    def complete(self) -> bool:
        """Whether every live step was replayed, now or by a trusted audit, with all the evidence at hand."""
        challenged = self.sample is not None and self.sample.challenge
        return self.replayed_steps + self.inherited_steps >= self.live_steps and not challenged

    @property
    def log_holds(self) -> bool:
        """Of the log alone. A private plan draws its batches from a secret, so only its history can hold."""
        private = self.run is not None and self.run.plan.privacy is not None
        return self.verdict == "consistent" or (private and all(f.check == "schedule" for f in self.findings))

    @property
    def first_finding(self) -> Finding | None:
        """For a verdict of `reject` or `inconclusive`."""
        return next((finding for finding in self.findings if finding.verdict == self.verdict), None)

    @property
    def first_reason(self) -> str | None:
        return self.first_finding.message if self.first_finding else None

    @property
    def taken_back(self) -> int:
        """In this log or an earlier one of its chain, since a successor may hold them too."""
        return (len(self.run.returns) if self.run else 0) + sum(len(log.returns) for log in self.earlier)

    @property
    def earlier_requests(self) -> int:
        """That the audited log does not hold, each counted once."""
        return sum(not request.carried_over for log in self.earlier for request in log.dates)

    @property
    def deadlines(self) -> Counter[Timeliness]:
        """Of the whole chain."""
        logs = [self.run.requests if self.run else [], *(log.dates for log in self.earlier)]
        return Counter(request.deadline for own in logs for request in own if request.deadline)

    @property
    def case(self) -> Case:
        requests = self.run.requests if self.run else []
        asked: dict[Question, bool] = {"person": bool(self.receipts), "timely": self.deadline is not None}
        return Case(
            subject="audit",
            also_asked=tuple(question for question, is_asked in asked.items() if is_asked),
            genuine=True if self.head else None,
            key_pinned=self.key_pinned,
            covers=True if self.absent_rows else None,
            log="holds" if self.run else None,
            request=self.request or ("released" if any(r.released for r in requests) else None),
            waiting=bool(self.run and (self.run.pending_requests or self.taken_back)),
            verdict=self.verdict,
            qualified=bool(self.qualifiers),
            file_matches=True if self.checks["model"] == "passed" else None,
            timeliness=None if self.deadline is None else self.deadlines,
            deadline_gap=self.deadline_gap,
        )

    @property
    def standing(self) -> Standing:
        return self.case.standing

    @property
    def exit_code(self) -> int:
        return self.standing.exit_code

    def to_json(self) -> dict[str, Any]:
        fields: dict[str, Any] = msgspec.to_builtins(self)
        fields["findings"] = [
            {key: value for key, value in finding.items() if value is not None}
            for finding in fields["findings"]
        ]
        return fields | {"standing": self.standing.to_json()}
