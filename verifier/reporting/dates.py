"""When each request was served: by the log's own account, and as far as an audit confirmed it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import UTC, date, datetime
from itertools import pairwise

from poul.protocol.rulebook import Rulebook
from verifier.result import Confirmation, RequestFacts, Timeliness

BEFORE_POUL = "2020-01-01"  # no log of this format is older


def today() -> str:
    return datetime.now(UTC).date().isoformat()


def days_between(first: str, last: str) -> int:
    return (date.fromisoformat(last) - date.fromisoformat(first)).days


def credited(
    request: RequestFacts, confirmations: Sequence[Confirmation], deadline: int | None, now: str
) -> RequestFacts:
    """Only a release that was replayed gets credit. Earlier ones may have held the old weights."""
    if first := next((audit for audit in confirmations if request.index < audit.served), None):
        days = days_between(request.received, first.released)
        request = replace(request, confirmed=first.released, confirmed_days=days, audited=first.audited)
    return request if deadline is None else replace(request, deadline=_timeliness(request, deadline, now))


def _timeliness(request: RequestFacts, deadline: int, now: str) -> Timeliness:
    """A deadline is missed only on the log's own word. An audit that comes late does not make it so."""
    if request.days is None:
        return "overdue" if days_between(request.received, now) > deadline else "open"
    if request.days > deadline:
        return "missed"
    in_time = request.confirmed_days is not None and -1 <= request.confirmed_days <= deadline
    return "met" if in_time else "unconfirmed"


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
