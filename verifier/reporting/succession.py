"""What the logs before the audited one say: about a receipt from one of them, and about themselves."""

from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from poul.protocol.errors import Undecidable
from poul.protocol.log.entries import Return
from poul.protocol.log.frames import Log
from poul.protocol.rulebook import Rulebook
from poul.protocol.wording import counted
from verifier.core.audit import Audit
from verifier.core.chain import Chain, link_of, requests_of
from verifier.core.options import AuditOptions
from verifier.reporting.facts import request_facts, return_facts, return_of
from verifier.result import Lacked, Note, Result, ReturnFacts
from verifier.standing import RequestState

if TYPE_CHECKING:
    from verifier.reporting.earlier import EarlierAudit


class Followed(NamedTuple):
    state: RequestState
    date: str | None = None  # of the last release that it took, or of the return


def follow(chain: Chain, origin: str, index: int) -> Followed:
    """A request of an earlier log, through every later one."""
    trail = list(chain.trail(origin, index))
    asker = requests_of(trail[0][0])[index].asker
    for log, _ in trail:
        start = index if log.origin == origin else 0
        if back := return_of(asker.hex() if asker else None, start, returns_in(log)):
            return Followed("returned" if asker else "maybe-returned", back.date)
    if chain.is_pending(origin, index):
        return Followed("pending")
    facts = (
        request
        for log, own in trail
        if own
        for request in request_facts(chain.book(log))
        if request.index in own
    )
    return Followed("released", max(request.released or "" for request in facts))


def returns_in(log: Log) -> list[ReturnFacts]:
    return [return_facts(at, entry) for at, entry in enumerate(log.entries) if isinstance(entry, Return)]


def states_of(chain: Chain, options: AuditOptions) -> Iterator[RequestState]:
    """Of the auditor's receipts from earlier logs."""
    for receipt in options.receipts:
        if (log := chain.earlier(receipt.head.origin)) and log.extends(receipt.head):
            with suppress(Undecidable):  # check 2 has said so
                yield follow(chain, log.origin, receipt.index).state


def private_books(chain: Chain) -> tuple[list[Rulebook], bool]:
    """Those of the earlier logs that spent an epsilon, and whether that is all of them."""
    books = []
    for log in chain.logs[1:]:
        with suppress(Undecidable):
            books += [chain.book(log)] if log.seal.plan.privacy else []
    return books, not chain.missing and len(books) == len(chain.logs) - 1


def lacked_before(audit: Audit, earlier: "EarlierAudit | None") -> list[Lacked]:
    """Requests that an audit found pending, and a successor took over, were not honoured before it."""
    said, book = earlier.statement if earlier else None, audit.book
    if not (earlier and said and said.pending_requests and book and (link := book.seal.supersedes)):
        return []
    is_later = link.origin == earlier.head.origin and link.size >= earlier.head.size
    return [Lacked(0, min(book.stages, default=book.size), said.date)] if is_later else []


def is_one_sided(chain: Chain, options: AuditOptions) -> bool:
    """Whether something that the auditor brought lies beyond a link that the old key did not sign."""
    origins = {head.origin for _, head in options.earlier_heads} - {chain.logs[0].origin}
    return not all(map(chain.is_signed_since, origins))


def chain_notes(chain: Chain, options: AuditOptions, result: Result) -> Iterator[Note]:
    link, earlier = link_of(chain.logs[0]), result.earlier
    text = f"This log supersedes the log {link.origin}."
    if earlier and result.run:
        requests = counted(sum(log.requests for log in earlier), "request")
        text += (
            f" It was compared with {requests} in {counted(len(earlier), 'earlier log')}. That can show only "
            "that a pseudonym stayed out: someone who came back under a new one is found only with their "
            "receipt or their rows. No earlier training was checked."
        )
    if chain.missing:
        text += f" The log {chain.missing.origin} was not given, so nothing shows that its people stayed out."
    if result.deadline_gap:
        text += (
            " Not all deadlines of the earlier logs were checked: a log is missing or faulty, or its copy "
            "ends before a request that is due was honoured."
        )
    if options.since and (log := chain.earlier(options.since.origin)) and log.extends(options.since):
        text += " The chain continues the auditor's earlier head."
    yield Note("supersedes", text)
    if not chain.is_signed_since(""):
        yield Note(
            "supersedes",
            "A link is one-sided: the old log's key did not sign it, as when that key is lost. Only the "
            "holder of the new key says that the one run follows the other.",
        )
    if returns := sum(len(log.returns) for log in earlier):
        yield Note(
            "returns", f"The earlier logs took back {counted(returns, 'person', 'people')} who had asked."
        )
    if live := sum(not log.retired for log in earlier):
        yield Note(
            "supersedes",
            f"Not retired: {counted(live, 'earlier run')}. Such a model may still be served, and "
            "needs its own audit.",
        )
