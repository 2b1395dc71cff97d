"""A register's files: its journal, and for each run its place and a copy of its log."""

import os
from contextlib import suppress
from pathlib import Path

import filelock

from poul.protocol.errors import InputError
from poul.store.own_log import origin_in
from poul.store.paths import Paths
from poul.store.register.journal import Journal, ending
from poul.store.register.people import People
from poul.support import disk

REGISTER_VARIABLE = "POUL_REGISTER"
POLL_SECONDS = 0.005
NEEDS_OWNERS = "a run without owners cannot share a register, since no request for a person could reach it"


def default_register(name: str) -> Path:
    """For a run that names none, and its successors. Unrelated runs must not share one: `17` is not `17`."""
    from platformdirs import user_state_path

    return user_state_path("poul") / "registers" / name


class RegisterDirectory:
    def __init__(self, path: Path) -> None:
        self.path = path.resolve()
        self.journal = Journal(self.path / "people")
        self.tables = self.path / "lookup.sqlite"
        self._runs, self._moved = self.path / "runs", self.path / "moved"

    def exists(self) -> bool:
        return self._runs.is_dir()

    def require(self) -> None:
        if not self.exists():
            raise InputError(
                f"{self.path} is not a register. Put it back if it was moved or lost, or make it again from "
                f"its runs with `poul join RUN --register {self.path}`"
            )

    def require_outside(self, run: Path) -> None:
        if self.path.is_relative_to(run.resolve()):
            raise InputError(
                f"{self.path} is inside the run, where a backup would turn it back; keep it outside"
            )

    def create(self) -> None:
        """Unless it exists. It is as secret as a run's private/."""
        if self.exists():
            return
        if self.path.is_file() or (self.path.is_dir() and any(self.path.iterdir()) and not self.exists()):
            raise InputError(f"{self.path} is not empty, and is no register; name a new directory for it")
        disk.make_directory(self.path, 0o700)
        self.path.chmod(0o700)
        disk.make_directory(self._runs, 0o700)

    def lock(self) -> filelock.BaseFileLock:
        """Taken before any run's log lock. One thread may take it for several runs at once."""
        return filelock.FileLock(self.path / "lock", is_singleton=True, poll_interval=POLL_SECONDS)

    def people(self) -> People:
        return People(self.journal, self.tables)

    def people_to_read(self) -> People:
        return People.copied(self.journal, self.tables)

    def places(self) -> dict[str, Path]:
        """By origin, where each run was last at work. A `record` that failed before its seal is left out."""
        origins = (f"poul/{folder.name}" for folder in sorted(self._runs.iterdir()))
        known = {origin: place for origin in origins if (place := self.place_of(origin))}
        return {o: place for o, place in known.items() if self.log_of(o).exists() or holds_run(place, o)}

    def place_of(self, origin: str) -> Path | None:
        with suppress(FileNotFoundError, NotADirectoryError):
            return Path(os.fsdecode((self._folder(origin) / "place").read_bytes().replace(b"\0", b"")))
        return None

    def enrol(self, origin: str, place: Path) -> None:
        disk.make_directory(self._folder(origin), 0o700)
        disk.replace(self._folder(origin) / "place", os.fsencode(place.resolve()), mode=disk.OWNER_ONLY)

    def drop(self, origin: str) -> None:
        disk.remove_all([self._folder(origin)])

    def release(self, origin: str) -> None:
        """No request waits for that run any more. Its log stays, for its successors and its backups."""
        self.people().append([ending(origin)])
        disk.remove_all([self._folder(origin) / "place"])

    def log_of(self, origin: str) -> Path:
        return self._folder(origin) / "log.bin"

    def forward(self, origin: str, register: "RegisterDirectory") -> None:
        """A backup of that run from before it joined another register is sent there."""
        disk.make_directory(self._moved, 0o700)
        disk.replace(
            self._moved / self._folder(origin).name, os.fsencode(register.path), mode=disk.OWNER_ONLY
        )

    def unforward(self, origin: str) -> None:
        disk.remove_all([self._moved / self._folder(origin).name])

    def forwarded(self, origin: str) -> "RegisterDirectory | None":
        note = self._moved / self._folder(origin).name
        with suppress(OSError):
            return RegisterDirectory(Path(os.fsdecode(note.read_bytes())))
        return None

    def _folder(self, origin: str) -> Path:
        return self._runs / origin.removeprefix("poul/")


def holds_run(place: Path, origin: str) -> bool:
    return origin_in(Paths(place).log) == origin and Paths(place).private.is_dir()
