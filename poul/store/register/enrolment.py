"""A run's tie to its register. Each keeps a copy of what the other has, so that either can be restored."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from poul.protocol.errors import InputError, PoulError
from poul.protocol.log.frames import read_log
from poul.store import migration
from poul.store.evidence.evidence_files import OWN_FILES
from poul.store.mirrored import MirroredFile
from poul.store.own_log import OwnLog, origin_in
from poul.store.paths import Paths
from poul.store.register.directory import RegisterDirectory, default_register, holds_run
from poul.store.register.journal import START, Cursor, Journal, LabelFiles
from poul.store.register.people import People
from poul.support import disk

COPIED_AT_ONCE = 2**26  # bytes
HEAD_TAIL = 64  # bytes that end a head, and so belong to its signature


class RegisterLink(msgspec.Struct, frozen=True):
    """Which register a run belongs to. A temporary run has neither name."""

    default: str = ""  # of its own, in the user's state directory
    named: str = ""  # the path of one that the user chose
    since: Cursor = START  # whoever asked up to here was kept out of its first roster

    def save(self, paths: Paths) -> None:
        file = MirroredFile(paths.register)
        file.load()
        file.save(msgspec.msgpack.encode(self))


class Enrolment:
    """`moved` is where the named register may be now. A `detached` copy of a run leaves it alone."""

    def __init__(self, paths: Paths, moved: Path | None = None, detached: bool = False) -> None:
        self.paths, self.journal, self.origin = paths, Journal(paths.people), origin_in(paths.log)
        self.file = MirroredFile(paths.register)
        stored = self.file.load()
        self.has_link = stored is not None
        if stored:
            self.link = msgspec.msgpack.decode(stored.data, type=RegisterLink)
        else:
            self.link = RegisterLink(default=migration.register_name(paths))
        self.is_named = bool(self.link.named)
        self.directory = None if detached else self._find(moved)
        self._people: People | None = None

    def _find(self, moved: Path | None) -> RegisterDirectory | None:
        if moved and self.link.named and RegisterDirectory(moved).place_of(self.origin):
            return RegisterDirectory(moved)
        if not (self.link.named or self.link.default):
            return None
        directory = RegisterDirectory(
            Path(self.link.named) if self.link.named else default_register(self.link.default)
        )
        visited = {directory.path}
        while (later := directory.forwarded(self.origin)) and later.path not in visited:
            directory, self.is_named = later, True
            visited.add(later.path)
        return directory

    @property
    def register(self) -> RegisterDirectory | None:
        """None while it is missing."""
        with suppress(PermissionError):
            return self.directory if self.directory and self.directory.exists() else None
        return None

    def make_default(self) -> None:
        """Again, if it was lost. A run goes on without it where the state directory cannot be written."""
        if self.directory and not self.is_named:
            with suppress(OSError):
                self.directory.create()

    def require_register(self) -> None:
        """Without its named register, a run cannot know who has asked since it last saw it."""
        if self.is_named and self.directory and not self.register:
            raise InputError(
                f"the run's register {self.directory.path} is missing, so poul cannot tell who must stay out "
                "of new data. Put it back, or make it again from each of its runs with "
                f"`poul join RUN --register {self.directory.path}`"
            )

    @contextmanager
    def locked(self) -> Iterator[None]:
        if register := self.register:
            with register.lock():
                yield
        else:
            yield

    @property
    def people(self) -> People:
        """The register's, or the run's own copy while there is none."""
        register = self.register
        journal = register.journal if register else self.journal
        if self._people is None or self._people.journal is not journal:
            self._people = register.people() if register else People(journal)
        self._people.refresh()
        return self._people

    @property
    def label_files(self) -> list[LabelFiles]:
        """New ones go to the first. The run's own are from a time when its register was missing."""
        register = self.register
        return [*([LabelFiles(register.path)] if register else []), LabelFiles(self.paths.private)]

    def exchange_people(self, known: Cursor) -> None:
        """Gives the register any event that only the run has, and the run all of the register's."""
        if not self.register:
            return
        people, end = self.people, self.journal.end(known if self.journal.has(known) else START)
        if not people.journal.has(end):
            people.append(event for event, _ in self.journal.read())
            end = START
        if end == people.end and self.journal.size() == end.length:
            return
        if people.journal.end(end) != people.end:  # it is damaged; the other runs will bring back the rest
            people.fold_again()
            return self.exchange_people(START)
        events = disk.read(people.journal.path, end.length, people.end.length)
        if end == START:
            disk.replace(self.journal.path, events, mode=disk.OWNER_ONLY)
        else:
            disk.extend(self.journal.path, events, end.length)

    def live_place(self) -> Path | None:
        """Where the run itself is, if this is only a second copy of it."""
        place = self.register.place_of(self.origin) if self.register else None
        is_elsewhere = place and holds_run(place, self.origin) and not place.samefile(self.paths.root)
        return place if is_elsewhere else None

    def make_live(self) -> None:
        if self.register and self.register.place_of(self.origin) != self.paths.root.resolve():
            self.register.enrol(self.origin, self.paths.root)

    def log_copy(self) -> Path:
        assert self.directory
        return self.directory.log_of(self.origin)

    def newer_log(self, log: OwnLog) -> bytes:
        """What the register's copy has beyond the run's log. Nothing vouches for these bytes yet."""
        if not self.register or not (copy := self.log_copy()).exists():
            return b""
        size, length = copy.stat().st_size, log.reader.length
        if _agree(self.paths.log, copy, min(size, length)):
            return disk.read(copy, length, size)
        is_forked = False
        with suppress(PoulError):  # a copy that is only torn or damaged is written again
            data = copy.read_bytes()
            whole = len(data) - read_log(data, OWN_FILES).torn_bytes
            is_forked = disk.read(self.paths.log, 0, min(whole, length)) != data[: min(whole, length)]
        if is_forked:
            raise InputError(
                f"{self.paths.log} and its register's copy, {copy}, are two different histories, and an "
                "auditor who has seen both will reject the run. Move away the one that nobody has seen"
            )
        return b""

    def copy_log(self, log: OwnLog) -> None:
        if not self.register or self.register.place_of(self.origin) != self.paths.root.resolve():
            return
        extend_copy(self.paths.log, self.log_copy(), log.reader.length)

    def lengthen_log(self, length: int) -> None:
        """For a log that alone was set back, while the run's other files know that it had this length."""
        size = self.paths.log.stat().st_size
        if self.register and size < length and _agree(self.paths.log, copy := self.log_copy(), size):
            disk.extend(self.paths.log, disk.read(copy, size, length), size)


def extend_copy(log: Path, copy: Path, length: int) -> None:
    """Makes `copy` hold so much of the log, and writes only what it lacks."""
    size = copy.stat().st_size if copy.exists() else 0
    start = min(size, length) if _agree(log, copy, min(size, length)) else 0
    if (start, size) != (length, length):
        for offset in range(start, max(length, start + 1), COPIED_AT_ONCE):
            disk.extend(copy, disk.read(log, offset, min(length, offset + COPIED_AT_ONCE)), offset)


def _agree(log: Path, copy: Path, length: int) -> bool:
    """Whether both logs have the same head at that length, and so the same entries before it."""
    start = max(0, length - HEAD_TAIL)
    ours = disk.read(log, start, length)
    return ours.endswith(b"=\n") and ours == disk.read(copy, start, length)
