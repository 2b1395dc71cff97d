"""The service's database. Apart from receipts and references, which expire, it holds no name and no salt."""

import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from poul.protocol.errors import InputError
from poul.protocol.hashing import DIGEST_BYTES, tagged
from poul.service.upgrade import FROM_VERSION_1, SET_ASIDE
from poul.support import disk

VERSION = 2

# `entries` mirrors the requests in each log, with the day on which each reached a stage. One without a number
# is still owed by its run. `asks` ties them to `requests`, through the asker that the entries commit to.
_TABLES = """
CREATE TABLE runs (
    origin TEXT PRIMARY KEY, name, place, register, lineage, size, release, served, deploys, retired,
    next_retraining, retraining_seconds);
CREATE TABLE entries (
    origin, entry, asker, records, needs, due, retrained, deployed, confirmed, returned,
    UNIQUE (origin, entry));
CREATE TABLE requests (
    id TEXT PRIMARY KEY, reference, source, outcome, names, arrived, received, due, expected,
    unsearched, unreached);
CREATE TABLE asks (request, asker, is_own, PRIMARY KEY (request, asker)) WITHOUT ROWID;
CREATE TABLE receipts (origin, entry, kept, text, UNIQUE (origin, entry));
CREATE TABLE callbacks (request, url, sent, failures, due, token, fault, PRIMARY KEY (request, url));
CREATE TABLE secrets (key);
CREATE INDEX entries_by_asker ON entries (asker);
CREATE INDEX untrained_by_needs ON entries (origin, needs) WHERE retrained IS NULL;
CREATE INDEX untrained_by_due ON entries (origin, due) WHERE retrained IS NULL;
CREATE INDEX undeployed ON entries (origin, needs) WHERE deployed IS NULL;
CREATE INDEX asks_by_asker ON asks (asker);
CREATE INDEX referenced ON requests (arrived) WHERE reference IS NOT NULL;
CREATE INDEX receipts_by_age ON receipts (kept);
CREATE INDEX callbacks_by_due ON callbacks (due);
INSERT INTO secrets VALUES (new_key());
"""
# One sync for each transaction. Only this process opens the file, so it needs no shared memory.
_PRAGMAS = """
PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;
PRAGMA fullfsync = ON; PRAGMA secure_delete = ON; PRAGMA temp_store = MEMORY;
"""


def asker_of(origin: str, entry: int | None) -> bytes:
    """For a request of an earlier release, which has none."""
    return tagged("service-entry", origin, entry or 0)


class State:
    def __init__(self, path: Path, receipts: Path) -> None:
        self._lock, self._depth = threading.RLock(), 0
        try:
            os.close(os.open(path, os.O_CREAT | os.O_RDWR, disk.OWNER_ONLY))
            self._database = sqlite3.connect(path, check_same_thread=False)
            self._database.executescript(_PRAGMAS)
            self._database.create_function("asker_of", 2, asker_of)
            [(version,)] = self.ask("PRAGMA user_version")
            if version > VERSION:
                raise InputError(f"{path} was written by a newer poul; upgrade poul")
            if version < VERSION:
                self._create(version, receipts)
            [(self.key,)] = self.ask("SELECT key FROM secrets")
            self.wipe()
        except sqlite3.DatabaseError as error:
            raise InputError(
                f"cannot use {path}: {error}. Without it, the runs still honour every logged request, "
                "but the service forgets their ids, receipts and callbacks"
            ) from error

    def _create(self, version: int, receipts: Path) -> None:
        self._database.create_function("new_key", 0, lambda: os.urandom(DIGEST_BYTES))
        self._database.create_function("is_kept", 1, lambda name: bool(name and (receipts / name).exists()))
        script = f"{SET_ASIDE} {_TABLES} {FROM_VERSION_1}" if version else _TABLES
        self._database.executescript(f"BEGIN; {script} PRAGMA user_version = {VERSION}; COMMIT;")

    def close(self) -> None:
        with self._lock:
            self._database.close()

    @contextmanager
    def changing(self) -> Iterator[sqlite3.Connection]:
        """One transaction, which ends with the outermost call. No other thread reads meanwhile."""
        with self._lock:
            self._depth += 1
            try:
                if self._depth > 1:
                    yield self._database
                else:
                    with self._database:
                        yield self._database
            finally:
                self._depth -= 1

    def ask(self, query: str, *values: object) -> list[Any]:
        with self._lock:
            return self._database.execute(query, values).fetchall()

    def change(self, query: str, *values: object) -> int:
        """Returns the number of rows."""
        with self.changing() as database:
            return database.execute(query, values).rowcount

    def wipe(self) -> None:
        """SQLite overwrites what is deleted, but its write-ahead log has the earlier pages until now."""
        self.ask("PRAGMA wal_checkpoint(TRUNCATE)")
