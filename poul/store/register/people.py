"""Who must stay out: a journal, folded into tables so that one request does not read it all.

The tables are only a cache, and SQLite keeps no checksums. So they are made again whenever anything else has
touched their file, or they do not fit the journal.
"""

import sqlite3
import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from poul.protocol.digests import DigestIndex
from poul.protocol.errors import InputError
from poul.protocol.hashing import Bytes
from poul.store.people.names import NAME_BYTES, ids_only_mark, split_hashes
from poul.store.register.journal import START, Asked, Cursor, Event, Journal, KeyAdded, TakenBack
from poul.support import disk
from poul.support.sqlite import require_sqlite

BYTES_A_LOOKUP = 200  # of the journal; looking up more hashes than that is slower than reading them all
CACHE_KB = 500_000  # at most, and only while a long journal is folded or read
FOR_EVER = -1  # in place of the event that a mark belongs to

_TABLES = """
CREATE TABLE IF NOT EXISTS events (id PRIMARY KEY, start, asker, lifted) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS marks (hash, start, PRIMARY KEY (hash, start)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS keys (key UNIQUE);
CREATE TABLE IF NOT EXISTS folded (cursor);
CREATE INDEX IF NOT EXISTS by_asker ON events (asker) WHERE asker IS NOT NULL;
"""


class DamagedTables(InputError):
    pass


class People:
    """Change it only under the register's lock. Without a `cache`, the tables are kept in memory."""

    def __init__(
        self, journal: Journal, cache: Path | None = None, start: sqlite3.Connection | None = None
    ) -> None:
        require_sqlite()
        self.journal, self._cache = journal, cache
        self.end = START
        self._all_marks: tuple[Cursor, DigestIndex] | None = None
        try:
            if cache and not _is_untouched(cache):
                cache.unlink(missing_ok=True)
            self._connect()
            if start:
                start.backup(self._database)
            self.refresh()
        except (sqlite3.DatabaseError, DamagedTables):
            self.fold_again()

    @classmethod
    def copied(cls, journal: Journal, cache: Path) -> "People":
        """For a reader that must write nothing. It starts from the cache, if that can be read."""
        if _is_untouched(cache):
            with (
                suppress(sqlite3.Error),
                closing(sqlite3.connect(f"{cache.as_uri()}?mode=ro", uri=True)) as source,
            ):
                return cls(journal, start=source)
        return cls(journal)

    def refresh(self) -> None:
        """Takes in the events that have been appended since."""
        if self._cache and self._inode != _inode_of(self._cache):  # another process has made it again
            self._connect()
        stored = self._ask("SELECT cursor FROM folded")
        try:
            self.end = msgspec.msgpack.decode(stored[0][0], type=Cursor) if stored else START
        except (msgspec.DecodeError, TypeError):
            return self.fold_again()
        if not self.journal.has(self.end):
            return self.fold_again()
        if self.journal.size() > self.end.length:
            with self._noticing_damage(), self._database:
                for event, end in self.journal.read(self.end):
                    self.fold(event, self.end.length)
                    self.end = end
                self._database.execute("DELETE FROM folded")
                self._database.execute("INSERT INTO folded VALUES (?)", [msgspec.msgpack.encode(self.end)])
            if self._cache:
                disk.write(_stamp_file(self._cache), _stamp(self._cache), mode=disk.OWNER_ONLY)

    def fold_again(self) -> None:
        """From the start of the journal, as far as it is whole."""
        if self._cache:
            self._cache.unlink(missing_ok=True)
        self._connect()
        self.refresh()

    def has_decayed(self) -> bool:
        """Whether the tables differ from what the journal gives. It reads all of both."""
        fresh = People(self.journal)
        with suppress(DamagedTables):
            queries = (f"SELECT * FROM {table}" for table in ("events", "marks", "keys"))
            is_alike = all(self._ask(query) == fresh._ask(query) for query in queries)
            return not is_alike or self._ask("PRAGMA integrity_check") != [("ok",)]
        return True

    def append(self, events: Iterable[Event]) -> None:
        """Those that it does not have yet."""
        self.refresh()
        if new := [event for event in events if not self.knows(event.id)]:
            self.journal.append(new, self.end)
            self.refresh()

    def knows(self, event: bytes) -> bool:
        return bool(self._ask("SELECT 1 FROM events WHERE id = ?", [event]))

    def knows_asker(self, asker: bytes | None) -> bool:
        return bool(self._ask("SELECT 1 FROM events WHERE asker = ?", [asker]))

    def is_lifted(self, event: Event) -> bool:
        return bool(self._ask("SELECT 1 FROM events WHERE id = ? AND lifted", [event.id]))

    def index_keys(self) -> list[bytes]:
        """Those under which people's names are hashed."""
        return [key for key in self.all_keys() if not self.holds(ids_only_mark(key))]

    def all_keys(self) -> list[bytes]:
        return [key for (key,) in self._ask("SELECT key FROM keys ORDER BY rowid")]

    def count(self) -> int:
        """Of the requests that stand, without those that older releases logged."""
        return int(self._ask("SELECT count(DISTINCT asker) FROM events WHERE NOT lifted")[0][0])

    def is_empty(self) -> bool:
        return not self._ask("SELECT 1 FROM marks LIMIT 1")

    def bars_anyone(self) -> bool:
        query = "SELECT 1 FROM marks WHERE start != ? LIMIT 1"
        return bool(self._ask(query, [FOR_EVER]))

    def holds(self, mark: bytes) -> bool:
        return bool(self._ask("SELECT 1 FROM marks WHERE hash = ? LIMIT 1", [mark]))

    def bars(self, mark: bytes, event: Event) -> bool:
        """Whether that event's bar still stands."""
        query = "SELECT 1 FROM marks JOIN events USING (start) WHERE hash = ? AND id = ?"
        return bool(self._ask(query, [mark, event.id]))

    def holds_each(self, marks: Bytes) -> NDArray[np.bool_]:
        if len(marks) * BYTES_A_LOOKUP <= self.end.length:
            return np.array([self.holds(mark.tobytes()) for mark in marks], bool)
        if self._all_marks is None or self._all_marks[0] != self.end:
            with self._noticing_damage():
                stored = b"".join(mark for (mark,) in self._database.execute("SELECT hash FROM marks"))
            self._all_marks = self.end, DigestIndex(np.frombuffer(stored, np.uint8).reshape(-1, NAME_BYTES))
        return self._all_marks[1].find(marks) >= 0

    def requests_with(self, bars: Iterable[bytes]) -> list[Asked]:
        """The events that set these bars, and all others of the same requests. The oldest comes first."""
        query = "SELECT start FROM marks WHERE hash = ? AND start >= 0"
        events = self._asked_at({start for bar in bars for (start,) in self._ask(query, [bar])})
        query = "SELECT start FROM events WHERE asker = ? AND NOT lifted"
        starts = {start for event in events.values() for (start,) in self._ask(query, [event.asker])}
        return [event for _, event in sorted((events | self._asked_at(starts - events.keys())).items())]

    def fold(self, event: Event, start: int) -> None:
        execute = self._database.execute
        asker = event.asker if isinstance(event, Asked) else None
        execute("INSERT OR IGNORE INTO events VALUES (?, ?, ?, 0)", [event.id, start, asker])
        match event:
            case KeyAdded():
                execute("INSERT OR IGNORE INTO keys VALUES (?)", [event.key])
            case Asked():
                marks = [(bar, start) for bar in split_hashes(event.bars)]
                marks += [(fact, FOR_EVER) for fact in split_hashes(event.facts)]
                self._database.executemany("INSERT OR IGNORE INTO marks VALUES (?, ?)", marks)
            case TakenBack():
                self._lift(event)

    def _lift(self, event: TakenBack) -> None:
        database, query = self._database, "SELECT start FROM events WHERE id = ?"
        starts = {start for lifted in event.events for (start,) in database.execute(query, [lifted])}
        for start, asked in self._asked_at(starts).items():
            database.execute("UPDATE events SET lifted = 1 WHERE id = ?", [asked.id])
            marks = [(bar, start) for bar in split_hashes(asked.bars)]
            database.executemany("DELETE FROM marks WHERE hash = ? AND start = ?", marks)
        bars: Sequence[tuple[bytes]] = [(bar,) for bar in split_hashes(event.bars)]
        database.executemany("DELETE FROM marks WHERE hash = ?", bars)

    def _asked_at(self, starts: Iterable[int]) -> dict[int, Asked]:
        events = {start: self.journal.event_at(start) for start in starts}
        return {start: event for start, event in events.items() if isinstance(event, Asked)}

    def _ask(self, query: str, values: Sequence[object] = ()) -> list[Any]:
        with self._noticing_damage():
            return self._database.execute(query, values).fetchall()

    @contextmanager
    def _noticing_damage(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            raise DamagedTables(
                f"cannot use {self._cache}: {error}. If it is damaged, delete it, and poul makes it again"
            ) from error

    def _connect(self) -> None:
        if self._cache:
            with suppress(FileExistsError):
                self._cache.touch(disk.OWNER_ONLY, exist_ok=False)
            self._inode = _inode_of(self._cache)
        self._database = sqlite3.connect(self._cache or ":memory:", timeout=600, check_same_thread=False)
        weakref.finalize(self, self._database.close)
        self._database.executescript(f"PRAGMA cache_size = -{CACHE_KB}; BEGIN; {_TABLES} COMMIT;")


def _inode_of(cache: Path) -> int | None:
    with suppress(FileNotFoundError):
        return cache.stat().st_ino
    return None


def _stamp(cache: Path) -> bytes:
    with suppress(FileNotFoundError):
        return f"{(status := cache.stat()).st_size} {status.st_mtime_ns}".encode()
    return b"missing"


def _stamp_file(cache: Path) -> Path:
    return cache.with_suffix(".checked")


def _is_untouched(cache: Path) -> bool:
    return disk.read(_stamp_file(cache), 0, 64) == _stamp(cache)
