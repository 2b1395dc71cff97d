"""Where a run stands: what is pending and by when, what serving it costs, and which exports are stale."""

import calendar
import datetime
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from poul.protocol.files import evidence
from poul.trainer.journal.ledger import Ledger
from poul.trainer.journal.writer import Access, Busy, today, writing
from poul.trainer.store.state import Paths, Pending
from poul.trainer.train.coordinator import total_steps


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
    """An export that holds someone who has since asked to be forgotten, or weights that saw them."""

    path: str
    date: str
    requests: int
    exists: bool  # at that path; copies elsewhere are not known


@dataclass(frozen=True)
class Status:
    records: int
    requests: int
    pending: list[PendingRequest]
    owes_release: bool
    owed_stages: int
    owed_steps: int
    live_steps: int
    released: str | None  # the date
    awaits_nonce: bool
    busy: bool
    disk_bytes: dict[str, int]
    stale_exports: list[StaleExport]
    key: str
    head: str


def one_month_after(date: datetime.date) -> datetime.date:
    """The same day of the next month, or its last day if it is shorter."""
    year, month = date.year + date.month // 12, date.month % 12 + 1
    return datetime.date(year, month, min(date.day, calendar.monthrange(year, month)[1]))


def status(access: Access) -> Status:
    try:
        with writing(access) as writer:
            return _describe(writer.ledger, busy=False)
    except Busy:
        return _describe(Ledger(Paths(access.root)), busy=True)


def _describe(ledger: Ledger, busy: bool) -> Status:
    state, owed, root = ledger.state, ledger.owed(), ledger.paths.root
    parts = {
        "log": evidence.LOG,
        "model": evidence.MODEL,
        "evidence": evidence.EVIDENCE,
        "private": "private",
    }
    return Status(
        records=ledger.records,
        requests=state.requests,
        pending=sorted(map(_pending, state.pending), key=lambda request: request.due),
        owes_release=state.owes_release,
        owed_stages=sum(map(len, owed.values())),
        owed_steps=total_steps(owed),
        live_steps=ledger.live_steps(),
        released=state.released.date if state.released else None,
        awaits_nonce=ledger.awaits_nonce,
        busy=busy,
        disk_bytes={part: _disk_use(root / name) for part, name in parts.items()},
        stale_exports=[
            StaleExport(export.path, export.date, export.requests, Path(export.path).exists())
            for export in state.exports
            if export.requests
        ],
        key=state.key.hex(),
        head=state.head,
    )


def _pending(request: Pending) -> PendingRequest:
    received = datetime.date.fromisoformat(request.received)
    due, age = one_month_after(received), (today() - received).days
    return PendingRequest(
        request.index, len(request.positions), received, due, age, today() > due, request.ticket
    )


def _disk_use(path: Path) -> int:
    total = 0
    for file in [path, *path.rglob("*")]:
        with suppress(FileNotFoundError):  # a writer may be at work
            total += file.stat().st_size if file.is_file() else 0
    return total
