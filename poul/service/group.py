"""Logging a group of requests in every run, under one head for each run.

The register has a request before any log does, and the state notes it last. So one that a crash cut off is
found in the register when it is sent again, and its `asker` leads to its entries and receipts.
"""

import datetime
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from poul.protocol.wording import listing
from poul.service.callbacks import Callbacks
from poul.service.errors import Refused
from poul.service.identities import Identity, Search
from poul.service.life import NAME_BYTES, Life, Lives, Outcome, Taken
from poul.service.progress import Progress
from poul.service.receipts import HeldReceipt, Receipts
from poul.service.served import ServedRegister
from poul.service.settings import Settings
from poul.service.state import State
from poul.trainer.session import Asking, Desk, Matched

REUSED = "this id belongs to an earlier request that named someone else; send this one under a new id"
# OpenDSR forbids an error to repeat an identity, and the trainer's own messages do.
SIMILAR = (
    "a run has a name that differs from an identity only in letter case or in how a number is written. The "
    "operator must say with --similar-names whether such names mean one person. Nothing was logged"
)
AMBIGUOUS = (
    "the identities do not say who is meant in every run, as when several owners share an address; give the "
    "owner's own name too. Nothing was logged"
)


@dataclass(frozen=True)
class Arrival:
    id: str
    identities: Sequence[Identity]  # of one person
    received: datetime.date
    due: datetime.date
    source: str = "webhook"
    reference: str | None = None
    callbacks: Sequence[str] = ()
    resume: tuple[str, str] | None = None  # Fides' path and token, if it can wait for the deployment


class Answer(NamedTuple):
    life: Life
    receipts: list[HeldReceipt]


class Books(NamedTuple):
    """All that the service notes about requests."""

    state: State
    progress: Progress
    lives: Lives
    receipts: Receipts
    callbacks: Callbacks


@dataclass
class _Request:
    arrival: Arrival
    known: Life | None  # under the same id
    names: set[bytes]
    search: Search | None = None  # None for a repeat, which is not looked up again
    askings: list[Asking | None] = field(default_factory=list)  # for each register
    matched: dict[ServedRegister, Matched] = field(default_factory=dict)


class Group:
    """Use it while every register is `appending`. No two of its arrivals have the same id."""

    def __init__(self, desks: Mapping[ServedRegister, Desk], books: Books, settings: Settings) -> None:
        self._desks, self._books, self._lives, self._settings = desks, books, books.lives, settings
        self._names = [register.names() for register in desks]
        self._earlier: dict[int, tuple[set[bytes], bool]] = {}  # by the id of a Matched that is not logged

    def log(
        self, arrivals: Sequence[Arrival], expected: Callable[[datetime.date], float]
    ) -> dict[str, Answer | Refused]:
        results: dict[str, Answer | Refused] = {}
        requests = []
        for arrival in arrivals:
            try:
                requests.append(self._request(arrival))
            except Refused as error:
                results[arrival.id] = error
        self._match(requests)
        if refusals := {own.arrival.id: refusal for own in requests if (refusal := self._refusal(own))}:
            results |= refusals
            requests = [own for own in requests if own.arrival.id not in refusals]
            self._match(requests)
        self._log(requests)
        with self._books.state.changing():
            outcomes = [self._link(request) for request in requests]
            for register in self._desks:
                register.follow()
            for request, outcome in zip(requests, outcomes, strict=True):
                results[request.arrival.id] = self._acknowledge(request, outcome, expected)
        return results

    def _request(self, arrival: Arrival) -> _Request:
        """A repeat may add identities. One that adds none erases nobody who has been taken back since."""
        known = self._lives.of(arrival.id)
        names = self._lives.hash_names(arrival.id, [own.spelled for own in arrival.identities])
        request, is_repeat = _Request(arrival, known, names), False
        if known and (stored := known.taken.names):
            before = {stored[start : start + NAME_BYTES] for start in range(0, len(stored), NAME_BYTES)}
            if not (names <= before or names >= before):
                raise Refused(REUSED, 409)
            is_backdated = str(arrival.received) < known.taken.received and not known.retrained
            is_repeat = names < before or (names == before and not known.is_held and not is_backdated)
            request.names |= before
        if not is_repeat:
            request.search = Search(arrival.identities, self._settings.identities, self._names)
            request.askings = request.search.askings(arrival.received)
        return request

    def _match(self, requests: Sequence[_Request]) -> None:
        for number, (register, desk) in enumerate(self._desks.items()):
            asked = [(asking, own) for own in requests if own.search and (asking := own.askings[number])]
            by_asking = {id(asking): request for asking, request in asked}
            for matched in (
                desk.match([asking for asking, _ in asked], self._settings.similar) if asked else ()
            ):
                for asking in matched.askings:
                    by_asking[id(asking)].matched[register] = matched

    def _refusal(self, request: _Request) -> Refused | None:
        if not request.search:
            return None
        known, findings = request.known, {matched.finding for matched in request.matched.values()}
        if problem := next(filter(None, (matched.problem for matched in request.matched.values())), None):
            return Refused(SIMILAR if "--similar-names" in problem else AMBIGUOUS)
        is_unnamed = (
            known and not known.taken.names and not known.is_held and known.taken.outcome != "unknown"
        )
        if is_unnamed and ("found" in findings or "earlier" not in findings):  # poul 0.2 kept no names
            return Refused(REUSED, 409)
        if findings <= {"unknown"} and not request.search.searched():
            return Refused(self._nothing_to_search(request.arrival))
        return None

    def _nothing_to_search(self, arrival: Arrival) -> str:
        rules, runs = self._settings.identities, [run for own in self._names for run in own.values()]
        given = listing(sorted({f"{own.kind} ({own.format})" for own in arrival.identities}))
        types = ", ".join(f"{kind} ({format})" for kind, format in rules.supported(runs))
        remedy = f"Give one of {types}, or have" if types else "Have"
        return (
            f"no run is known to hold identities of the type {given}, so nothing was logged. {remedy} the "
            "operator record them with --alias, or declare them with --identity"
        )

    def _log(self, requests: Sequence[_Request]) -> None:
        new: dict[ServedRegister, list[Matched]] = {}
        for register, desk in self._desks.items():
            matched = {
                id(own): own for request in requests if (own := request.matched.get(register))
            }.values()
            new[register] = [own for own in matched if not self._has_asked(own, desk)]
            if any(own.finding == "unknown" for own in matched):
                desk.require_complete_indexes()
            if new[register]:
                desk.require_receipts(new[register], desk.runs.writers)
        for register, desk in self._desks.items():
            desk.log(new[register], self._settings.receipts)

    def _has_asked(self, matched: Matched, desk: Desk) -> bool:
        """While that request is pending, an earlier date is logged too, since the auditor counts from it."""
        if matched.finding != "earlier":
            return False
        events = desk.standing_requests(matched)
        askers = {event.asker for event in events if event.asker}
        is_backdated = all(str(matched.received) < event.received for event in events)
        if is_backdated and any(map(self._lives.is_pending, askers)):
            return False
        self._earlier[id(matched)] = askers, not askers or any(event.asker is None for event in events)
        for event in events:
            if event.asker:
                self._books.progress.owe(event.asker, set(event.logs).intersection(desk.runs.origins))
        return True

    def _link(self, request: _Request) -> Outcome:
        """Before the new entries are mirrored, so that they do not look like a command's."""
        lives, findings = self._lives, set[str]()
        for register, matched in request.matched.items():
            askers, has_unnamed = self._earlier.get(id(matched), (set(), False))
            if matched.asker:
                askers = {matched.asker}
            elif sum(map(lives.adopt, askers)):
                findings.add("cut off")
            lives.link(request.arrival.id, askers)
            lives.link(request.arrival.id, lives.last_unnamed(register.runs) if has_unnamed else (), False)
            findings.add(matched.finding)
        if "found" in findings or ("cut off" in findings and lives.found_in(request.arrival.id)):
            return "logged"
        return "earlier" if "earlier" in findings and "cut off" not in findings else "unknown"

    def _acknowledge(
        self, request: _Request, outcome: Outcome, expected: Callable[[datetime.date], float]
    ) -> Answer:
        arrival, books = request.arrival, self._books
        for register, matched in request.matched.items():
            if matched.asker:
                books.progress.owe(matched.asker, register.names())
        taken = Taken(
            id=arrival.id,
            reference=arrival.reference,
            source=arrival.source,
            outcome=outcome,
            names=b"".join(sorted(request.names)),
            arrived=time.time(),
            received=str(arrival.received),
            due=str(arrival.due),
            expected=expected(arrival.due),
        )
        if before := request.known and request.known.taken:
            taken = before._replace(
                outcome="logged" if outcome == "logged" else before.outcome,
                names=taken.names,
                received=min(before.received, taken.received),
                due=min(before.due, taken.due),
            )
        if request.search:
            led_to = set[str]().union(*(own.led_to for own in request.matched.values()))
            gaps = request.search.gaps(self._lives.found_in(arrival.id), led_to)
            taken = taken._replace(unsearched=gaps.unsearched, unreached=gaps.unreached)
        self._lives.save(taken)
        life = self._lives.of(arrival.id)
        assert life
        books.callbacks.add(arrival.id, arrival.callbacks, arrival.resume if not life.deployed else None)
        return Answer(life, books.receipts.of(arrival.id))
