"""The standing of an audit in a few sentences. The terminal, the report and the certificate all use them."""

from collections.abc import Mapping
from dataclasses import dataclass

from poul.protocol.wording import counted, ranges
from poul.support.deadlines import Deadline, Timeliness
from verifier.core.findings import Finding
from verifier.result import Result
from verifier.standing import Standing

# Why a verdict is `reject`, by what the finding is about, or else by its check.
REJECTIONS = {
    "log": "the company signed a log that is malformed, or that differs from one that it signed before",
    "link": "the link to the log that it supersedes is forged or forked",
    "earlier requests": "it brings back someone who had left an earlier run",
    "earlier head": "the company has rewritten its log, since it signed another version before",
    "witness": "the company showed a witness another version of its log",
    "history": "the company's log breaks the rules on which records a model may be trained on",
    "schedule": "the company did not train in the order that was fixed beforehand",
    "evidence": "the files that the company signed are not those that its log commits to",
    "twins": "rows that should be gone are still among the training records",
    "first state": "the training did not start afresh, so it may carry what an older model learnt",
    "chain": "the training jumps from one state to another, which may come from an older model",
    "replay": "repeating the training does not give the result that the company signed",
    "model": "the model is not the result of the training that was logged",
    "served": "the model in use is not the last release in this log",
    "conversion": "the model in use is not a conversion of the last release in this log",
}
CARRIED = "an earlier audit found a fault, and this one did not check that again"
LATENESS: dict[Timeliness, str] = {
    "overdue": "overdue and still pending",
    "missed": "honoured late",
    "unmet": "not met, since the release is rejected",
    "disputed": "in doubt, since an audit after the deadline found no release yet",
}
# For a headline that is worse than the verdict. Lateness has a sentence of its own.
ALARMS = {
    "returned": "Taken back: the person of a receipt is in the run again",
    "maybe-returned": "Cannot tell: someone was taken back, who may be the person of a receipt",
    "undecided": "Cannot tell: the log that you gave does not show what happened since",
    "outdated": "Outdated: this model still holds records that have left since the audit",
    "unchecked-file": "Cannot tell: the auditor did not check every file that you gave",
}
UNCHECKED = {
    "unpinned": "who signed this",
    "no-rows": "whether a copy of a forgotten record remains",
    "no-log": "what the company has logged since",
    "replaced": "the later model that has replaced this one",
    "no-deadline": "deadlines",
    "earlier-logs": "deadlines of earlier logs",
    "unconfirmed": "dates of earlier releases",
}


def plain_reason(finding: Finding) -> str:
    """It quotes nothing of the records, so a certificate may hold it."""
    if finding.about == "earlier audit":
        return CARRIED if finding.verdict == "inconclusive" else REJECTIONS["earlier head"]
    if finding.about == "withheld":
        return "an earlier log that the last audit had read was not given in full"
    if finding.verdict == "inconclusive" and finding.about == "twins":
        return "it could not be settled whether a forgotten person's rows remain"
    if finding.verdict == "inconclusive":
        return f"the {finding.check} check could not be settled"
    reason, place = REJECTIONS.get(finding.about or "", REJECTIONS[finding.check]), place_of(finding)
    return f"{reason} ({', '.join(place)})" if place else reason


def place_of(finding: Finding, most_ranges: int = 3) -> list[str]:
    place = [f"shard {finding.shard}"] if finding.shard is not None else []
    place += [f"slice {finding.slice}"] if finding.slice is not None else []
    if finding.steps:
        place.append(f"{'steps' if finding.steps[1:] else 'step'} {ranges(finding.steps, most_ranges)}")
    return place


@dataclass(frozen=True, kw_only=True)
class Summary:
    standing: Standing
    reason: str | None  # for a verdict of `reject` or `inconclusive`
    honoured: int
    earlier: int  # requests that only earlier logs hold
    pending: int
    waiting_since: str | None
    returns: int
    deadline: int | str | None
    deadlines: Mapping[Timeliness, int]

    @classmethod
    def of(cls, result: Result) -> "Summary":
        requests = result.run.requests if result.run else []
        pending = [request.received for request in requests if not request.released]
        return cls(
            standing=result.standing,
            reason=plain_reason(result.first_finding) if result.first_finding else None,
            honoured=len(requests) - len(pending),
            earlier=result.earlier_requests,
            pending=len(pending),
            waiting_since=min(pending, default=None),
            returns=result.taken_back,
            deadline=result.deadline,
            deadlines=result.deadlines,
        )

    @property
    def alarm(self) -> str | None:
        """What must be read before the verdict."""
        reason = self.standing.headline.reason
        return f"Late: {self.late}" if reason in LATENESS else ALARMS.get(reason)

    @property
    def late(self) -> str | None:
        counts = {words: self.deadlines.get(kind, 0) for kind, words in LATENESS.items()}
        parts = [f"{counted(count, 'request')} {words}" for words, count in counts.items() if count]
        if not parts or self.deadline is None:
            return None
        return f"against a deadline of {Deadline.parse(self.deadline)}, {'; '.join(parts)}"

    @property
    def still_held(self) -> str | None:
        since = f" since {self.waiting_since}" if self.waiting_since else ""
        parts = [f"the people of {counted(self.pending, 'request')} pending{since}"] if self.pending else []
        parts += [f"{counted(self.returns, 'person', 'people')} taken back"] if self.returns else []
        return ", and ".join(parts) or None

    @property
    def unchecked(self) -> list[str]:
        moot = () if self.honoured or self.pending or self.earlier else ("no-rows", "no-deadline")
        reasons = (answer.reason for answer in self.standing.answers.values())
        return [UNCHECKED[reason] for reason in reasons if reason in UNCHECKED and reason not in moot]

    def first_line(self, verdict: str) -> str:
        """`verdict` is the sentence that says what the audit found."""
        parts = [self.alarm, verdict]
        if self.late and self.standing.headline.reason not in LATENESS:
            parts.append(f"Late: {self.late}")
        if self.still_held:
            parts.append(f"Still in the model: {self.still_held}")
        if self.unchecked and self.reason is None:
            parts.append(f"Not checked: {'; '.join(self.unchecked)}")
        return " ".join(f"{part}." for part in parts if part)
