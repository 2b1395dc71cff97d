"""The standing: six answers, and the headline and exit code that follow from them.

Whatever shows an answer, in a terminal, a report, a certificate or the service, takes it from here and only
words it. This does no I/O. The person's page has the same rules in reporting/page/checks/standing.js.
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal, NamedTuple

from poul.support.deadlines import Timeliness
from verifier.core.findings import Verdict

Subject = Literal["audit", "certificate", "receipt", "service"]
Question = Literal["signer", "person", "removal", "audit", "file", "timely"]
Word = Literal["no", "not yet", "not checked", "yes"]
RequestState = Literal["returned", "maybe-returned", "pending", "released"]
# Why a certificate does not confirm this request. docs/spec/receipts.md defines each.
Mismatch = Literal[
    "altered", "other-signer", "own", "unknown-accuser", "other-history",
    "other-log", "earlier", "unlinked", "unsearched",
]  # fmt: skip

WEAKEST_FIRST: tuple[Word, ...] = ("no", "not yet", "not checked", "yes")
EXIT_CODES: dict[Word, int] = {"no": 1, "not yet": 3, "not checked": 0, "yes": 0}

# Any other question leads only with bad news. Of two equally weak answers, the first leads.
ASKED: dict[Subject, tuple[Question, ...]] = {
    "audit": ("audit", "signer", "removal"),
    "certificate": ("signer", "audit", "removal"),
    "receipt": ("signer", "removal", "audit"),
    "service": ("timely",),
}
LATE: tuple[Timeliness, ...] = ("overdue", "missed", "unmet")


@dataclass(frozen=True, kw_only=True)
class Case:
    """What was established about a subject. A fact that is None was not checked."""

    subject: Subject
    also_asked: tuple[Question, ...] = ()
    genuine: bool | None = None  # the signatures of the log, the certificate or the receipt hold
    key_pinned: bool = False  # the reader gave the key that signed it,
    other_key: bool = False  # or a key that did not
    named: bool | None = None  # the receipt bears the person's name
    covers: bool | None = None  # it names all the person's rows
    log: Literal["holds", "unsettled", "contradicts"] | None = None
    moved: bool = False  # the log supersedes another
    request: RequestState | None = None  # of several, the one that is least far on
    waiting: bool = False  # the model holds others who asked: their request is pending, or they came back
    witnessed: bool | None = None  # each witness cosigned the request, and the release that honours it
    verdict: Verdict | None = None
    mismatch: Mismatch | None = None
    unknown_auditor: bool = False  # a certificate came with a receipt, and without its auditor's key
    qualified: bool = False  # the verdict has qualifiers
    replaced: bool = False  # another model was released after the audited one
    file_matches: bool | None = None
    file_doubt: Literal["unchecked-file", "outdated"] | None = None
    timeliness: Collection[Timeliness] | None = None  # of each request
    deadline_gap: bool = False  # some requests of an earlier log could not be judged
    stalled: bool = False  # the service fails at some step, so it would serve nobody in time

    @property
    def standing(self) -> "Standing":
        return standing_of(self)


class Answer(NamedTuple):
    word: Word
    reason: str  # no two questions share one


@dataclass(frozen=True)
class Standing:
    answers: dict[Question, Answer]
    headline: Answer

    @property
    def exit_code(self) -> int:
        return EXIT_CODES[self.headline.word]

    def to_json(self) -> dict[str, dict[str, str]]:
        named = [("headline", self.headline), *self.answers.items()]
        return {name: answer._asdict() for name, answer in named}


def standing_of(case: Case) -> Standing:
    """The headline is the weakest answer among the questions that are asked, and all bad news."""
    answers: dict[Question, Answer] = {
        "signer": _signer(case),
        "person": _person(case),
        "removal": _removal(case),
        "audit": _audit(case),
        "file": _file(case),
        "timely": _timely(case),
    }
    counted = [answers[question] for question in (*ASKED[case.subject], *case.also_asked)]
    counted += [answer for answer in answers.values() if answer.word in ("no", "not yet")]
    return Standing(answers, min(counted, key=lambda answer: WEAKEST_FIRST.index(answer.word)))


def _signer(case: Case) -> Answer:
    """Who signed this, and is it the key that you trust?"""
    if case.other_key:
        return Answer("no", "other-key")
    if case.genuine is None:
        return Answer("not yet", "unreadable")
    if not case.genuine:
        return Answer("no", "forged")
    return Answer("yes", "pinned") if case.key_pinned else Answer("not checked", "unpinned")


def _person(case: Case) -> Answer:
    """Is the receipt about this person?"""
    if case.named is False:
        return Answer("no", "other-person")
    if case.covers is None:
        return Answer("yes", "named") if case.named else Answer("not checked", "no-rows")
    return Answer("yes", "covered") if case.covers else Answer("no", "uncovered")


def _removal(case: Case) -> Answer:
    """Is the request logged, and has a release left them out, with nothing since that took them back?"""
    if case.log == "contradicts":
        return Answer("no", "contradicted")
    if case.request == "returned":
        return Answer("no", "returned")
    if case.log is None:
        return Answer("not yet", "unseen") if case.witnessed is False else Answer("not checked", "no-log")
    if case.moved:
        return Answer("not yet", "moved")
    if case.log == "unsettled":
        return Answer("not yet", "undecided")
    if case.request in ("pending", "maybe-returned"):
        return Answer("not yet", case.request)
    if case.witnessed is False:
        return Answer("not yet", "unwitnessed")
    if case.waiting:
        return Answer("not checked", "waiting")
    return Answer("yes", "honoured") if case.request else Answer("not checked", "no-request")


def _audit(case: Case) -> Answer:
    """Did an auditor rebuild that release, and does the finding still hold for the latest one?"""
    if case.mismatch == "other-history":
        return Answer("no", case.mismatch)
    if case.mismatch in ("altered", "other-signer", "own", "unknown-accuser"):  # anyone can write such a file
        return Answer("not yet", case.mismatch)
    if case.mismatch:
        return Answer("not checked", case.mismatch)
    if case.verdict is None:
        return Answer("not checked", "no-audit")
    if case.verdict == "reject":
        return Answer("no", "rejected")
    if case.verdict == "inconclusive":
        return Answer("not yet", "inconclusive")
    if case.verdict == "consistent":
        return Answer("not checked", "consistent")
    if case.unknown_auditor:
        return Answer("not checked", "unknown-auditor")
    if case.qualified:
        return Answer("not checked", "qualified")
    return Answer("not checked", "replaced") if case.replaced else Answer("yes", "confirmed")


def _file(case: Case) -> Answer:
    """Is this file that release?"""
    if case.file_matches is False:
        return Answer("no", "other-file")
    if case.file_doubt:
        return Answer("not yet", case.file_doubt)
    return Answer("yes", "same-file") if case.file_matches else Answer("not checked", "no-file")


def _timely(case: Case) -> Answer:
    """Was it in time?"""
    if case.timeliness is None:
        return Answer("not checked", "no-deadline")
    for late in LATE:
        if late in case.timeliness:
            return Answer("no", late)
    if case.stalled:
        return Answer("no", "stalled")
    if "disputed" in case.timeliness:
        return Answer("not yet", "disputed")
    if case.deadline_gap:
        return Answer("not checked", "earlier-logs")
    if "unconfirmed" in case.timeliness:
        return Answer("not checked", "unconfirmed")
    return Answer("yes", "in-time")
