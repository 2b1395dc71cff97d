"""A register whose runs stay open between requests, while commands may work on them too."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Self

from poul.store.paths import Paths
from poul.store.people.outbox import Courier
from poul.store.register.directory import RegisterDirectory, holds_run
from poul.store.register.enrolment import Enrolment
from poul.store.register.journal import START, Asked, KeyAdded
from poul.store.retirement import Retired, is_retired
from poul.store.writer import Access, Writer
from poul.trainer.people.requests import Desk
from poul.trainer.people.runs import Runs, open_run
from poul.trainer.view import LogNews, RunView, StaleExport, news_of, stale_exports, view_of


class OpenRegister:
    """One thread at a time may use it. Runs that join are opened, and those that leave are let go.

    `courier` takes the receipts that are meant for `receipts`. Other processes leave theirs there as files.
    """

    def __init__(
        self, register: RegisterDirectory | None, access: Access, receipts: Path, courier: Courier
    ) -> None:
        self._register, self._access, self._receipts, self._courier = register, access, receipts, courier
        self.path = register.path if register else None
        self._runs = Runs(register, [], access)

    @classmethod
    def at(cls, access: Access, receipts: Path, courier: Courier) -> Self:
        """`access.root` is the register."""
        (register := RegisterDirectory(access.root)).require()
        return cls(
            register, Access(register.path, access.key, access.passphrase, register.path), receipts, courier
        )

    @classmethod
    def around(cls, access: Access, receipts: Path, courier: Courier) -> Self:
        """The register of that run, also of a retired one. A run that has none stands alone."""
        try:
            writer = open_run(access, receipts)
        except Retired:
            if not (register := Enrolment(Paths(access.root)).register):
                raise
            return cls.at(replace(access, root=register.path), receipts, courier)
        writer.require_live()
        writer.enrolment.require_register()
        opened = cls(writer.enrolment.register, access, receipts, courier)
        opened._runs.writers.append(writer)
        return opened

    @contextmanager
    def appending(self) -> Iterator[Desk]:
        """Inside this, every run is current, and nobody else appends to any of them."""
        try:
            runs = self._runs = self._reopened()
            with runs.appending(self._receipts):
                opened = [writer for writer in runs.writers if not writer.courier]
                for writer in runs.writers:
                    writer.courier, writer.receipts, writer.warnings = self._courier, [], []
                if opened or not runs.is_finished():
                    runs.log_events()
                yield Desk(runs)
        except BaseException:
            self._runs.writers.clear()  # none may go on after an error
            raise

    def _reopened(self) -> Runs:
        writers = [own for own in self._runs.writers if holds_run(own.paths.root, own.book.origin)]
        if not self._register:
            return Runs(None, writers or [open_run(self._access, self._receipts)], self._access)
        self._register.require()
        places = self._register.places()
        staying = [own for own in writers if places.get(own.book.origin) == own.paths.root.resolve()]
        runs = Runs(self._register, staying, self._access)
        runs.addressed = None
        return runs

    def views(self) -> list[RunView]:
        """Like `news`, call it inside `appending`."""
        return [view_of(writer) for writer in self._runs.writers]

    def news(self, origin: str, since: int) -> LogNews:
        return news_of(self._writer(origin).state, since)

    def askers_hidden_from(self, origin: str) -> set[bytes]:
        """A run that joined with a key of its own cannot look up those who had asked by then."""
        writer, askers = self._writer(origin), set[bytes]()
        for event, _ in writer.enrolment.people.journal.read(START):
            if isinstance(event, KeyAdded) and event.key == writer.state.index.secrets.index_key:
                break
            if isinstance(event, Asked) and event.asker:
                askers.add(event.asker)
        return askers

    def _writer(self, origin: str) -> Writer:
        return next(own for own in self._runs.writers if own.book.origin == origin)

    def stale_exports(self) -> dict[str, list[StaleExport]]:
        """By origin, as the last `appending` left them."""
        return {own.book.origin: list(stale_exports(own.state)) for own in self._runs.writers}

    def absent(self) -> dict[str, tuple[Path, str | None]]:
        """By origin, each run that the last `appending` did not reach: its place, and why, if it is there."""
        reached = {writer.book.origin for writer in self._runs.writers}
        places = self._runs.gone | self._register.places() if self._register else {}
        return {o: (at, self._runs.failed.get(at)) for o, at in places.items() if o not in reached}

    def version(self) -> object:
        """It differs after any command has changed a run or the register. It takes no lock."""
        places = self._register.places() if self._register else {"": self._access.root}
        files = [path for at in map(Paths, places.values()) for path in (at.log, at.index, at.notes)]
        return places, [_version_of(path) for path in files], self._register and self._register.journal.size()


def has_ended(origin: str, place: Path, register: Path | None) -> bool:
    """Whether that run was retired, and did not only move or go out of reach."""
    directory = RegisterDirectory(register) if register else None
    is_released = directory and directory.exists() and origin not in directory.places()
    return is_retired(place) if holds_run(place, origin) else bool(is_released)


def _version_of(path: Path) -> object:
    with suppress(FileNotFoundError, NotADirectoryError):
        status = path.stat()
        return status.st_ino, status.st_size, status.st_mtime_ns
    return None
