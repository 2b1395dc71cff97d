"""The journal of a register: all that it knows about people, as events that are only ever appended.

Each run keeps a copy, from which a lost register is made again. No event holds a name, only keyed hashes.
"""

import os
import struct
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from poul.protocol.errors import InputError
from poul.protocol.hashing import tagged
from poul.support import disk

ID_BYTES = CHECKSUM_BYTES = 16
LABELS = "names-"  # begins the name of each such file
LENGTH = struct.Struct("<I")


def new_id() -> bytes:
    return os.urandom(ID_BYTES)


class BaseEvent(msgspec.Struct, frozen=True, omit_defaults=True, tag_field="kind"):
    id: bytes


class KeyAdded(BaseEvent, frozen=True, tag="key"):
    """New runs hash their names under the first key. A run that joins later brings its own."""

    key: bytes

    @classmethod
    def of(cls, key: bytes) -> "KeyAdded":
        return cls(tagged("register-key", key)[:ID_BYTES], key)


class Asked(BaseEvent, frozen=True, tag="asked"):
    """Someone is to be out of every run. Both lists hold the hashes of `people/names.py`."""

    bars: bytes = b""  # their names and records; each keeps out whatever has it, until they are taken back
    facts: bytes = b""  # stay true even then, such as that an alias is shared
    asker: bytes | None = None  # as in the log. A second event with it adds names that were learnt later
    received: str = ""
    logs: tuple[str, ...] = ()  # the origins of the runs that log it even if they hold no record
    labels: str = ""  # names the file, beside the receipts, that has the names until every run has logged it
    kinds: bytes = b""  # of the names that the person was found to have, as `kind_mark` gives them
    of_records: bool = False  # it named only records, and no person


def ending(origin: str) -> Asked:
    """Says that a run was retired or deleted, so that no request waits for it."""
    mark = tagged("register-ended", origin)[:ID_BYTES]
    return Asked(mark, facts=mark)


class TakenBack(BaseEvent, frozen=True, tag="taken-back"):
    events: tuple[bytes, ...] = ()  # whose bars are lifted
    bars: bytes = b""  # further ones, from a list that does not say which belong together
    askers: bytes = b""
    date: str = ""
    logs: tuple[str, ...] = ()


Event = KeyAdded | Asked | TakenBack
_DECODER = msgspec.msgpack.Decoder(Event)


class Cursor(msgspec.Struct, frozen=True):
    """The end of an event. Its checksum covers all earlier events too."""

    length: int = 0
    checksum: bytes = b""
    event: bytes = b""


START = Cursor()


class Journal:
    """Each event is stored as its length, its msgpack and a checksum."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def size(self) -> int:
        return self.path.stat().st_size if self.path.exists() else 0

    def has(self, cursor: Cursor) -> bool:
        """Whether it begins as the journal did that gave the cursor."""
        return (
            cursor == START
            or disk.read(self.path, cursor.length - CHECKSUM_BYTES, cursor.length) == cursor.checksum
        )

    def read(self, cursor: Cursor = START) -> Iterator[tuple[Event, Cursor]]:
        """The events after the cursor, each with its end, as far as they are whole."""
        size = self.size()
        with suppress(FileNotFoundError), self.path.open("rb") as file:
            file.seek(cursor.length)
            while len(header := file.read(LENGTH.size)) == LENGTH.size:
                (length,) = LENGTH.unpack(header)
                stored, checksum = file.read(min(length, size)), file.read(CHECKSUM_BYTES)
                if checksum != _checksum(cursor.checksum, stored):
                    return
                try:
                    event = _DECODER.decode(stored)
                except msgspec.DecodeError as error:
                    raise InputError(f"{self.path} was written by a newer poul; upgrade poul") from error
                yield event, (cursor := Cursor(file.tell(), checksum, event.id))

    def end(self, cursor: Cursor = START) -> Cursor:
        return next(iter(deque((end for _, end in self.read(cursor)), 1)), cursor)

    def event_at(self, start: int) -> Event | None:
        """None if it is damaged."""
        before = Cursor(start, disk.read(self.path, start - CHECKSUM_BYTES, start)) if start else START
        return next((event for event, _ in self.read(before)), None)

    def append(self, events: Iterable[Event], end: Cursor) -> None:
        """Durably. Whatever follows `end`, such as a torn event, is cut off."""
        parts, checksum = [], end.checksum
        for event in events:
            stored = msgspec.msgpack.encode(event)
            parts += [LENGTH.pack(len(stored)), stored, checksum := _checksum(checksum, stored)]
        disk.extend(self.path, b"".join(parts), end.length)


class Progress:
    """How far in the journal every run has logged. If it is lost, the runs are only looked at again."""

    def __init__(self, directory: Path) -> None:
        self._path = directory / "finished"

    def read(self) -> Cursor:
        with suppress(FileNotFoundError, msgspec.DecodeError):
            return msgspec.msgpack.decode(self._path.read_bytes(), type=Cursor)
        return START

    def save(self, cursor: Cursor) -> None:
        disk.write(self._path, msgspec.msgpack.encode(cursor), mode=disk.OWNER_ONLY)


class LabelFiles:
    """Where requests' names wait. The way to them may hold a name too, so it is erased with them."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory

    def save(self, name: str, receipts: Path, data: bytes) -> None:
        disk.extend(self._directory / name, os.fsencode(receipts), 0)
        disk.extend(receipts / f".{name}", data, 0)

    def find(self, name: str) -> Path | None:
        with suppress(OSError):
            receipts = Path(os.fsdecode((self._directory / name).read_bytes().replace(b"\0", b"")))
            return receipts / f".{name}" if receipts.is_absolute() else None
        return None

    def erase(self, name: str = f"{LABELS}*") -> None:
        ways = list(self._directory.glob(name))
        disk.remove_all(filter(None, (self.find(way.name) for way in ways)))
        disk.remove_all(ways)


def _checksum(previous: bytes, stored: bytes) -> bytes:
    return tagged("register-event", previous, stored)[:CHECKSUM_BYTES]
