"""The receipts that wait to be collected. With the platforms' references, they are all that names anyone."""

import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from poul.protocol.errors import PoulError
from poul.protocol.files.receipt import Receipt
from poul.service.state import State
from poul.support import disk
from poul.support.documents import read_receipt

_OWN_ASKERS = "SELECT asker FROM asks WHERE request = ?1 AND is_own"


class HeldReceipt(NamedTuple):
    run: str
    entry: int
    text: bytes


class Receipts:
    """They are rows, so that one sync keeps a whole group's. Other processes leave files in `directory`."""

    def __init__(self, directory: Path, state: State, keep_seconds: float) -> None:
        self._directory, self._state, self._keep_seconds = directory, state, keep_seconds

    def keep(self, receipts: Sequence[Receipt], since: float | None = None) -> None:
        rows = [
            (own.head.partition("\n")[0], own.index, since or time.time(), msgspec.json.encode(own))
            for own in receipts
        ]
        with self._state.changing() as database:
            database.executemany("INSERT OR IGNORE INTO receipts VALUES (?, ?, ?, ?)", rows)

    def take_in_files(self) -> None:
        """Of a command that finished a request after a crash, or of poul 0.2."""
        taken = []
        with self._state.changing():
            for path in self._directory.glob("receipt-*.json"):
                with suppress(PoulError, FileNotFoundError):
                    self.keep([read_receipt(path)], path.stat().st_mtime)
                    taken.append(path)
        disk.remove_all(taken)

    def of(self, request: str) -> list[HeldReceipt]:
        rows = self._state.ask(
            "SELECT name, entry, text FROM entries JOIN receipts USING (origin, entry) "
            f"JOIN runs USING (origin) WHERE asker IN ({_OWN_ASKERS}) ORDER BY name, entry",
            request,
        )
        return [HeldReceipt(*row) for row in rows]

    def count(self) -> int:
        """Of the requests that have some."""
        query = "SELECT count(DISTINCT asker) FROM receipts JOIN entries USING (origin, entry)"
        return int(self._state.ask(query)[0][0])

    def erase(self, request: str) -> None:
        """With the reference of every request that shares them."""
        with self._state.changing() as database:
            database.execute(
                "DELETE FROM receipts WHERE rowid IN (SELECT receipts.rowid FROM entries "
                f"JOIN receipts USING (origin, entry) WHERE asker IN ({_OWN_ASKERS}))",
                (request,),
            )
            database.execute(
                "UPDATE requests SET reference = NULL WHERE id = ?1 "
                f"OR id IN (SELECT request FROM asks WHERE asker IN ({_OWN_ASKERS}) AND is_own)",
                (request,),
            )
        self._state.wipe()

    def expire(self) -> None:
        oldest = time.time() - self._keep_seconds
        with self._state.changing():
            erased = self._state.change("DELETE FROM receipts WHERE kept < ?", oldest)
            erased += self._state.change(
                "UPDATE requests SET reference = NULL WHERE reference IS NOT NULL AND arrived < ?", oldest
            )
        if erased:
            self._state.wipe()

    def expire_strays(self) -> None:
        """What a crash left half written."""
        oldest = time.time() - self._keep_seconds
        with suppress(FileNotFoundError):
            disk.remove_all(path for path in self._directory.iterdir() if path.stat().st_mtime < oldest)
