"""From a register's events to one run's entries and receipts.

An event is logged in the same way whether it was written a moment ago, before a crash, or while the run was
away. Logging it twice adds nothing.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path

import msgspec
import numpy as np

from poul.protocol import wire
from poul.protocol.commitments import owner_tag
from poul.protocol.files.receipt import AskerOpening, OwnerOpening
from poul.protocol.hashing import Bytes
from poul.protocol.log.entries import Request, Return
from poul.protocol.rulebook import Rulebook
from poul.store.people import outbox
from poul.store.people.bars import record_bars
from poul.store.people.names import earlier_spellings, shared_mark, split_hashes
from poul.store.people.outbox import Outbox, ReceiptDraft
from poul.store.register.journal import Asked, Cursor, Event, TakenBack, new_id
from poul.store.register.people import People
from poul.store.writer import Writer
from poul.support.deadlines import today
from poul.trainer.people.lookup import RunNames, fetch_around, follow_names


class Label(msgspec.Struct, frozen=True):
    """What a receipt says in plain words, and the register must not hold."""

    asker: AskerOpening
    ids: tuple[str, ...] = ()


class Labels(msgspec.Struct, frozen=True):
    ticket: str = ""
    by_event: dict[bytes, Label] = {}


@dataclass(frozen=True)
class Removal:
    """What one request takes out of one run."""

    positions: Sequence[int]
    received: str
    asker: bytes | None
    label: Label | None = None
    owned: Sequence[int] = ()  # those of which the person is the first owner


@dataclass
class Logged:
    requests: dict[int, Removal] = field(default_factory=dict)  # by entry
    owners: dict[int, str] = field(default_factory=dict)  # where the receipt opens the owner's tag
    rows: list[Bytes] = field(default_factory=list)

    def extend(self, later: "Logged") -> None:
        self.requests |= later.requests
        self.owners |= later.owners
        self.rows += later.rows


def log_events(writer: Writer, run: RunNames | None = None) -> Logged:
    """All that the run has not logged yet. `run` may have looked their names up already."""
    logged = Logged()
    with writer.appending():
        while not writer.book.awaits_nonce:
            people, cursor = writer.enrolment.people, writer.applied()
            if not (events := list(people.journal.read(cursor))):
                break
            writer.enrolment.exchange_people(cursor)
            for _, group in groupby(events, lambda pair: (type(pair[0]), _labels_name(pair[0]))):
                own, ends = zip(*group, strict=True)
                logged.extend(_log_group(writer, own, ends[-1], run or RunNames(writer.state)))
                run = None
    return logged


def log_removals(
    writer: Writer,
    removals: Sequence[Removal],
    receipts: Path | None,
    ticket: str = "",
    run: RunNames | None = None,
) -> Logged:
    """Under one head. Call it inside `writer.appending`, with the key unlocked."""
    state, logged, requests, drafts = writer.state, Logged(), [], {}
    positions = np.array(sorted(position for removal in removals for position in removal.positions), np.int64)
    salts, rows = (run or RunNames(state)).requested(positions, writer.inspection)
    for index, removal in enumerate(removals, writer.book.size):
        own, (tag, owner) = np.array(sorted(removal.positions), np.int64), _owner_of(removal, writer)
        records = state.book.membership.commitments[own].tobytes()
        requests.append(Request(records, removal.received, tag, removal.asker))
        own_salts = tuple(map(bytes, salts[positions.searchsorted(own)]))
        ids, asker = (removal.label.ids, removal.label.asker) if removal.label else ((), None)
        drafts[index] = ReceiptDraft(wire.encode(requests[-1]), ids, owner, own_salts, asker)
        logged.requests[index] = removal
        logged.owners |= {index: owner.name} if owner else {}
    if receipts:
        state.outbox = Outbox(str(outbox.prepare_directory(receipts, writer.paths.root)), ticket, drafts)
        state.outbox.save(writer.paths.outbox)
    writer.commit(requests)
    logged.rows.append(rows)
    return logged


def _log_group(writer: Writer, events: Sequence[Event], end: Cursor, run: RunNames) -> Logged:
    """Events of one kind, from one command."""
    people, name, book = writer.enrolment.people, _labels_name(events[0]), writer.book
    ways = (files.find(name) for files in writer.enrolment.label_files if name)
    path = next(filter(None, ways), None)
    labels, logged = _read_labels(path), Logged()
    removals = list(_removals([event for event in events if isinstance(event, Asked)], run, people, labels))
    returns = list(_returns([event for event in events if isinstance(event, TakenBack)], book))
    if removals or returns:
        writer.unlock_key()
    writer.state.notes.applied = end  # it is saved once the entries are signed
    if removals:
        # Records that are found later get no receipt: nobody is left to give it to.
        meant, other = path.parent if path else None, writer.other_directory if name else None
        receipts = meant if meant and meant.is_dir() else other or meant
        logged = log_removals(writer, removals, receipts, labels.ticket, run)
    elif returns:
        writer.commit(returns)
    else:
        writer.save_notes()
    return logged


def _removals(events: Sequence[Asked], run: RunNames, people: People, labels: Labels) -> Iterator[Removal]:
    if not events:
        return
    book, taken = run.state.book, set[int]()
    askers = {request.asker for request in book.requests_of(event.asker for event in events).values()}
    owes = {event.id for event in events if book.origin in event.logs and event.asker not in askers}
    everyone = {bar for event in events for bar in split_hashes(event.bars)}
    fetch_around(everyone, [run])
    run.fetch_records(everyone)
    present = {bar for bar in everyone if run.owned(bar) or run.aliased(bar) or run.marked(bar)}
    events = [
        event for event in events if event.id in owes or not present.isdisjoint(split_hashes(event.bars))
    ]
    # Of someone who was taken back since, only a request that the log still lacks counts.
    bars = {e.id: {b for b in split_hashes(e.bars) if e.id in owes or people.bars(b, e)} for e in events}
    for event in events:
        names = {bar for bar in bars[event.id] if run.owned(bar) or run.aliased(bar)}
        person = follow_names(names, [run], people)
        theirs = person.records_in(run).union(*map(run.marked, bars[event.id]))
        owned = sorted(position for position in theirs - taken if run.first_owner(position) in person.owners)
        positions = (theirs | run.under_tags_of(owned)) - taken
        taken |= positions
        if not people.is_lifted(event):
            found = (person.bars([run]) | record_bars(run.index, sorted(positions))) - bars[event.id]
            _tell_register(people, event, names, found, set(map(shared_mark, person.shared)))
        if positions or event.id in owes:
            label = labels.by_event.get(event.id)
            yield Removal(sorted(positions), event.received or today().isoformat(), event.asker, label, owned)


def _tell_register(
    people: People, event: Asked, names: set[bytes], bars: set[bytes], facts: set[bytes]
) -> None:
    """A run that was away may know further names of the person, under which the other runs hold them."""
    bars, facts = ({mark for mark in marks if not people.holds(mark)} for marks in (bars, facts))
    if bars or facts:
        joined = b"".join(sorted(bars | names if event.asker is None else bars))
        people.append([Asked(new_id(), joined, b"".join(sorted(facts)), event.asker, event.received)])


def _returns(events: Sequence[TakenBack], book: Rulebook) -> Iterator[Return]:
    for event in events:
        if book.origin in event.logs:
            entry = Return(event.askers, event.date)
            if not (event.askers and entry in book.returns.values()):
                yield entry


def _owner_of(removal: Removal, writer: Writer) -> tuple[bytes | None, OwnerOpening | None]:
    """The person's own tag, and its opening if a name that they gave is the one behind it."""
    book, index = writer.book, writer.state.index
    if not removal.owned or removal.asker is None:
        return None, None
    names = removal.label.asker.names if removal.label else ()
    spelled = {
        *index.secrets.names.spelled(names),
        *(form for name in names for form in earlier_spellings(name)),
    }
    by_tag = {book.tag_of(position): position for position in removal.owned}
    for tag, position in by_tag.items():
        salt = index.take("owner_salts", [position]).tobytes()
        if name := next((name for name in spelled if owner_tag(salt, name) == tag), None):
            return tag, OwnerOpening(name, salt)
    return next(iter(by_tag)), None


def _labels_name(event: Event) -> str:
    return event.labels if isinstance(event, Asked) else ""


def _read_labels(path: Path | None) -> Labels:
    with suppress(OSError, msgspec.DecodeError, UnicodeError):
        return msgspec.msgpack.decode(path.read_bytes(), type=Labels) if path else Labels()
    return Labels()
