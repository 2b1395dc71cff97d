"""The requests of the logs before the audited one, so that a successor erases no lateness.

A request that several logs hold has a `deadline` in only one of them, and so counts once.
"""

from collections import defaultdict
from dataclasses import replace
from itertools import pairwise
from typing import TYPE_CHECKING

from poul.protocol.errors import Undecidable
from poul.protocol.log.frames import Log
from poul.protocol.log.signing import Head
from poul.support.deadlines import Deadline
from verifier.core.audit import Audit
from verifier.core.chain import Chain, link_of, requests_of, retirement_of
from verifier.reporting.dates import credited, judged
from verifier.reporting.facts import request_facts
from verifier.reporting.succession import returns_in
from verifier.result import AuditedLog, EarlierLog, RequestFacts, Result

if TYPE_CHECKING:
    from verifier.reporting.earlier import EarlierAudit

Place = tuple[str, int]  # a log's origin, and an entry of it
WORST_FIRST = ("missed", "overdue", "unmet", "disputed")


def with_earlier_logs(
    result: Result, audit: Audit, chain: Chain, earlier: "EarlierAudit | None", deadline: Deadline | None
) -> Result:
    """Call it once the audited log's own requests have their dates."""
    facts = {result.run.origin: result.run.requests} if result.run else {}
    has_gap, audited = chain.missing is not None, {}
    for log in chain.logs[1:]:
        before = earlier.logs.get(log.origin) if earlier else None
        if not (before and log.extends(Head.parse(before.head))):
            has_gap, before = has_gap or before is not None, AuditedLog(log.head.note)
        try:
            own = list(request_facts(chain.book(log))) if result.run and requests_of(log) else []
        except Undecidable:
            has_gap, own = True, []
        own, lacked = judged(
            [credited(r, before.confirmations) for r in own], before.lacked, deadline, result.date
        )
        # The copy may be out of date, or the key lost, so nothing shows that these are still pending.
        has_gap |= any(request.deadline == "overdue" for request in own)
        facts[log.origin] = [replace(r, deadline=None) if r.deadline == "overdue" else r for r in own]
        searched = _searched(result, audit, log.origin, before)
        audited[log.origin] = AuditedLog(log.head.note, (), searched, before.confirmations, tuple(lacked))
    facts, waiting = _counted_once(chain, facts), _waiting(chain, facts)
    logs = [
        EarlierLog(
            origin=log.origin,
            entries=log.head.size,
            signed=link_of(later).signature is not None,
            requests=len(requests_of(log)),
            returns=returns_in(log),
            retired=end.date if (end := retirement_of(log)) else None,
            dates=facts[log.origin],
            audited=replace(audited[log.origin], pending=_entries_of(log, waiting)),
        )
        for later, log in pairwise(chain.logs)
    ]
    run = result.run and replace(result.run, requests=facts[result.run.origin])
    if run and any(log.requests for log in logs):
        run = replace(run, added_after_request=run.added_records)
    return replace(result, run=run, earlier=logs, deadline_gap=has_gap and deadline is not None)


def _searched(result: Result, audit: Audit, origin: str, before: AuditedLog) -> tuple[int, ...]:
    """A receipt's salts are the company's word, so a search counts only with rows that open them."""
    given = {receipt.index for receipt in audit.options.receipts if receipt.head.origin == origin}
    has_same_records = result.changes and not result.changes.added_records  # a successor has its own
    known = set(before.searched) if has_same_records else set()
    if audit.evidence.twins:
        return tuple(sorted(known - given))
    is_thorough = result.verdict == "accept" and result.complete and result.absent_rows
    return tuple(sorted(known | given if is_thorough else known))


def _waiting(chain: Chain, facts: dict[str, list[RequestFacts]]) -> set[bytes]:
    """The askers whom some log is not shown to have honoured."""
    waiting = chain.unreached()
    for log in chain.logs:
        honoured = {request.index for request in facts.get(log.origin, ()) if request.released}
        waiting |= {r.asker_in(log.origin, at) for at, r in requests_of(log).items() if at not in honoured}
    return waiting


def _entries_of(log: Log, askers: set[bytes]) -> tuple[int, ...]:
    return tuple(at for at, request in requests_of(log).items() if request.asker_in(log.origin, at) in askers)


def _counted_once(chain: Chain, facts: dict[str, list[RequestFacts]]) -> dict[str, list[RequestFacts]]:
    at = {(origin, request.index): request for origin, own in facts.items() for request in own}
    for copies in _copies(chain, facts):
        deciding = _deciding(chain, {place: at[place] for place in copies})
        for place in copies:
            deadline = at[place].deadline if place == deciding else None
            at[place] = replace(at[place], deadline=deadline, carried_over=place != copies[-1])
    return {origin: [at[origin, request.index] for request in own] for origin, own in facts.items()}


def _copies(chain: Chain, facts: dict[str, list[RequestFacts]]) -> list[list[Place]]:
    """Each request's places, the oldest first. One that was honoured before a link ends there."""
    found: list[list[Place]] = []
    handed_on: defaultdict[tuple[bytes, str], list[list[Place]]] = defaultdict(list)
    for log, later in reversed(list(zip(chain.logs, [None, *chain.logs], strict=False))):
        entries, unfinished = requests_of(log), []
        for request in facts.get(log.origin, ()):
            key = entries[request.index].asker_in(log.origin, request.index), request.received
            if not handed_on[key]:
                found.append(copies := [])
            else:
                copies = handed_on[key].pop(0)
            copies.append((log.origin, request.index))
            if later and (not request.release or max(request.release, request.index) >= link_of(later).size):
                unfinished.append((key, copies))
        for key, copies in unfinished:
            handed_on[key].append(copies)
    return [copies for copies in found if copies[1:]]


def _deciding(chain: Chain, copies: dict[Place, RequestFacts]) -> Place:
    """The worst, or else the newest. A run that never held the person cannot make a timely removal late.

    While an older run has not honoured the request, a successor's release does not meet its deadline.
    """
    first, *later = copies
    if copies[first].deadline in ("met", "unconfirmed"):
        later = [
            (origin, index)
            for origin, index in later
            if copies[origin, index].records
            or copies[origin, index].deadline not in WORST_FIRST
            or min(chain.books[origin].releases, default=index) < index
        ]
    places = [first, *later]
    late = [place for kind in WORST_FIRST for place in places if copies[place].deadline == kind]
    waiting = [place for place in reversed(places) if not copies[place].released]
    return [*late, *waiting, places[-1]][0]
