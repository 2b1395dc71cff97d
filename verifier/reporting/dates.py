"""When each request was honoured: by the log's own account, and as far as an audit confirmed it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

from poul.protocol.rulebook import Rulebook
from poul.protocol.wording import counted
from poul.support.deadlines import Deadline, days_between
from verifier.result import Confirmation, Lacked, RequestFacts, Result, RunFacts

BEFORE_POUL = "2020-01-01"  # no log of this format is older


def spoken(time: str) -> str:
    return time.replace("T", " ").replace("Z", " UTC")


def after(days: int) -> str:
    """From a request to its release. Two time zones can put the release on the day before."""
    return f"after {counted(days, 'day')}" if days >= 0 else "before the request's own date"


def is_postdated(claimed: str, logged_by: str | None) -> bool:
    """Whether an entry is dated after it is proven to have existed, by more than a time zone explains."""
    return logged_by is not None and days_between(logged_by, claimed) > 1


def first_confirmation(request: RequestFacts, confirmations: Sequence[Confirmation]) -> Confirmation | None:
    return next((audit for audit in confirmations if request.index < audit.served), None)


def credited(request: RequestFacts, confirmations: Sequence[Confirmation]) -> RequestFacts:
    """Only a release that was replayed gets credit. Earlier ones may have held the old weights."""
    if not (first := first_confirmation(request, confirmations)):
        return request
    released = first.released if request.records else max(first.released, request.received)
    days = days_between(request.received, released)
    return replace(request, confirmed=released, confirmed_days=days, audited=first.audited)


def with_dates(result: Result, lacked: Sequence[Lacked], deadline: Deadline | None) -> Result:
    if result.run is None:
        return replace(result, lacked=list(lacked))
    requests, kept = judged(result.run.requests, lacked, deadline, result.date, result.verdict == "reject")
    return replace(result, run=replace(result.run, requests=requests), lacked=kept)


def judged(
    own: Sequence[RequestFacts],
    lacked: Sequence[Lacked],
    deadline: Deadline | None,
    now: str,
    is_rejected: bool = False,
) -> tuple[list[RequestFacts], list[Lacked]]:
    """One log's requests, and those of `lacked` that still bear on any.

    No release is credited before an audit that lacked it, unless a timestamp or a witness proves it.
    """
    requests, kept = [], set[Lacked]()
    for request in own:
        claimed = request.released
        against = [one for one in lacked if one.first <= request.index and claimed and claimed < one.date]
        kept.update(against)
        request = _not_before(request, against)
        if deadline:
            request = _against_deadline(request, deadline, against, now, is_rejected)
        requests.append(request)
    return requests, [one for one in lacked if one in kept]


def _not_before(request: RequestFacts, lacked: Sequence[Lacked]) -> RequestFacts:
    if not lacked or request.confirmed is None:
        return request
    earliest = max(one.date for one in lacked)
    confirmed = max(request.confirmed, min(earliest, (request.confirmed_by or earliest)[:10]))
    return replace(request, confirmed=confirmed, confirmed_days=days_between(request.received, confirmed))


def _against_deadline(
    request: RequestFacts, deadline: Deadline, lacked: Sequence[Lacked], now: str, is_rejected: bool
) -> RequestFacts:
    start = request.received
    if request.logged_by and is_postdated(start, request.logged_by):  # a later date must buy no time
        start = request.logged_by
    timeliness = deadline.timeliness(start, now, request.released, request.confirmed)
    proof = {"met": request.confirmed_by, "unconfirmed": request.released_by}.get(timeliness)
    in_time = proof is not None and not deadline.is_late(start, proof)
    was_overdue = any(request.index < one.entries and deadline.is_late(start, one.date) for one in lacked)
    if timeliness == "unconfirmed" and is_rejected:
        timeliness, in_time = "unmet", False
    elif timeliness == "unconfirmed" and was_overdue and not in_time:
        timeliness = "disputed"
    return replace(request, deadline=timeliness, deadline_proven=in_time)


def oddities(book: Rulebook, requests: Sequence[RequestFacts], now: str) -> Iterator[str]:
    """Dates that cannot be true. One day is allowed, for a trainer in another time zone."""
    for index, release in book.releases.items():
        if release.date < BEFORE_POUL or days_between(now, release.date) > 1:
            when = "before poul existed" if release.date < BEFORE_POUL else "in the future"
            yield f"the release in entry {index} is dated {release.date}, {when}"
    for (_, previous), (index, release) in pairwise(book.releases.items()):
        if days_between(previous.date, release.date) < -1:
            yield f"the release in entry {index} is dated {release.date}, before the one of {previous.date}"
    for request in requests:
        lead = f"the request in entry {request.index} is dated {request.received}"
        if days_between(now, request.received) > 1:
            yield f"{lead}, in the future"
        elif request.days is not None and request.days < -1:
            yield f"{lead}, after the release of {request.released} that honours it"


def contradictions(run: RunFacts) -> Iterator[str]:
    """Dates that a timestamp or a witness disproves."""
    for request in run.requests:
        if request.logged_by and is_postdated(request.received, request.logged_by):
            lead = f"the request in entry {request.index} is dated {request.received}"
            yield f"{lead}, but is proven to have been logged by {request.logged_by[:10]}"
    releases = [*((r.released, r.released_by) for r in run.requests), (run.release_date, run.released_by)]
    for claimed, proof in dict.fromkeys(releases):
        if claimed and proof and is_postdated(claimed, proof):
            yield f"a release is dated {claimed}, but is proven to have been logged by {proof[:10]}"
