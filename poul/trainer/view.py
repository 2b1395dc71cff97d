"""A run at one moment, as plain values that any thread may read."""

import datetime
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from poul.data.spellings import Shape
from poul.data.words import fold
from poul.protocol.errors import InputError
from poul.protocol.hashing import DIGEST_BYTES
from poul.protocol.log.entries import Request, as_rows
from poul.protocol.log.signing import Head
from poul.protocol.rulebook import Rulebook, served_size
from poul.protocol.wording import counted
from poul.store.state import RunState
from poul.store.writer import Writer
from poul.support.deadlines import ONE_MONTH, days_between, today


@dataclass(frozen=True)
class PendingRequest:
    entry: int
    records: int
    received: datetime.date
    due: datetime.date
    age_days: int
    overdue: bool
    ticket: str


@dataclass(frozen=True)
class StaleExport:
    """An export that holds records which have been removed since, or weights that saw them."""

    path: str
    date: str
    requests: int  # that removed some of them
    revised_records: int  # that revisions removed
    later_requests: int  # other requests after such a revision, which may be of those records' people
    exists: bool  # at that path; copies elsewhere are not known

    @property
    def holdings(self) -> str:
        parts = [f"the people of {counted(self.requests, 'request')}"] if self.requests else []
        if self.revised_records:
            parts.append(f"{counted(self.revised_records, 'record')} that a revision has removed since")
        if self.later_requests:
            parts[-1] += f", perhaps of the people of {counted(self.later_requests, 'later request')}"
        return ", and ".join(parts)

    @property
    def may_hold_askers(self) -> bool:
        return bool(self.requests or self.later_requests)


@dataclass(frozen=True)
class KnownNames:
    """By which names a run can find a person. The columns' names are folded."""

    shapes: tuple[Shape, ...] | None  # None if it was recorded by an earlier release, and not synced since
    owner_columns: frozenset[str]
    alias_columns: frozenset[str]


@dataclass(frozen=True)
class RunView:
    """It costs the same for any size of run."""

    origin: str
    root: Path
    table: bytes  # a run shares it with its successors
    names: KnownNames
    has_owners: bool
    is_private: bool
    head: Head
    log_bytes: int  # up to the end of that head
    key: bytes
    key_fault: str | None  # why it cannot sign, as after a rotation to a key with another passphrase
    release: int  # the entry of the latest; 0 if there is none
    served: int
    releases: int
    owes_release: bool
    awaits_nonce: bool  # until then it logs no request


class LoggedRequest(NamedTuple):
    entry: int
    asker: bytes | None
    records: int
    received: str
    ticket: str
    needs: int  # a release honours it if it serves this size of the log


@dataclass(frozen=True)
class LogNews:
    """What a log has gained since some size."""

    requests: list[LoggedRequest]
    releases: dict[int, tuple[int, str]]  # by entry, the size that it serves and its date
    returns: list[tuple[bytes, str]]  # the asker of someone who was taken back, and the date


def view_of(writer: Writer) -> RunView:
    key_fault, state, book = _key_fault(writer), writer.state, writer.book
    secrets, schema = state.index.secrets, state.schema
    owners = [schema.id if secrets.ownership == "ids" else None, schema.owner, *schema.further_owners]
    names = KnownNames(
        secrets.shapes, frozenset(map(fold, filter(None, owners))), frozenset(map(fold, schema.aliases))
    )
    return RunView(
        origin=book.origin,
        root=writer.paths.root.resolve(),
        table=secrets.table,
        names=names,
        has_owners=secrets.has_owners,
        is_private=bool(book.plan.privacy),
        head=state.log.head,
        log_bytes=state.log.reader.length,
        key=state.log.keys[-1],
        key_fault=key_fault,
        release=book.release_index,
        served=book.served,
        releases=len(book.releases),
        owes_release=state.owes_release,
        awaits_nonce=book.awaits_nonce,
    )


def news_of(state: RunState, since: int) -> LogNews:
    """As in `Rulebook.is_honoured`, a request without records waits for the removals before it."""
    book, news = state.book, LogNews([], {}, [])
    needs = next((index + 1 for index in reversed(range(since)) if _removes(book, index)), 0)
    for index in range(since, book.size):
        needs = index + 1 if _removes(book, index) else needs
        if request := book.requests.get(index):
            records, ticket = len(request.records) // DIGEST_BYTES, state.notes.tickets.get(index, "")
            news.requests.append(
                LoggedRequest(index, request.asker, records, request.received, ticket, needs)
            )
        elif release := book.releases.get(index):
            news.releases[index] = served_size(index, release), release.date
        elif returned := book.returns.get(index):
            news.returns.extend((bytes(asker), returned.date) for asker in as_rows(returned.askers))
    return news


def _removes(book: Rulebook, index: int) -> bool:
    request, revision = book.requests.get(index), book.revisions.get(index)
    return bool((request and request.records) or (revision and revision.removes))


def pending_requests(state: RunState) -> list[PendingRequest]:
    """The first is due soonest."""
    tickets, pending = state.notes.tickets, state.book.pending
    described = (_pending(index, request, tickets.get(index, "")) for index, request in pending.items())
    return sorted(described, key=lambda request: request.due)


def stale_exports(state: RunState) -> Iterator[StaleExport]:
    for export in state.notes.exports.values():
        removed = state.book.removed_between(export.since, state.book.size)
        entries = state.book.membership.removed_at[removed[removed < export.positions]]
        asked = np.fromiter(state.book.requests, np.int64)
        revised, own = entries[~np.isin(entries, asked)], np.isin(asked, entries)
        later = int((asked[~own] > revised.min()).sum()) if len(revised) else 0
        if (requests := export.requests + int(own.sum())) or len(revised):
            yield StaleExport(
                export.path, export.date, requests, len(revised), later, Path(export.path).exists()
            )


def _pending(index: int, request: Request, ticket: str) -> PendingRequest:
    received = datetime.date.fromisoformat(request.received)
    records, now = len(request.records) // DIGEST_BYTES, today()
    due, overdue = ONE_MONTH.due(received), ONE_MONTH.is_late(received, now)
    return PendingRequest(index, records, received, due, days_between(received, now), overdue, ticket)


def _key_fault(writer: Writer) -> str | None:
    try:
        writer.unlock_key()
    except InputError as error:
        return str(error)
    return None
