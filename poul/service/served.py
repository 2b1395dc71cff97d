"""A register that the service keeps open, with the runs that it has at the moment."""

import threading
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from poul.protocol.errors import PoulError
from poul.service.errors import describe_error
from poul.service.progress import Progress, RunProgress
from poul.service.receipts import Receipts
from poul.service.settings import Settings
from poul.trainer.session import (
    Desk,
    KnownNames,
    OpenRegister,
    RunView,
    StaleExport,
    remember_authority,
    remember_root,
    remember_site,
    remembered_site,
)

SECONDS_TO_WAIT = 1.0  # for a fresh view, before the last one has to do
RETRY_SECONDS = 5.0
NO_NAMES = KnownNames((), frozenset(), frozenset())


@dataclass(frozen=True)
class ServedRun:
    name: str
    view: RunView


class ServedRegister:
    """Any thread may read `runs`, `absent` and `fault`. They are as the last look left them."""

    def __init__(
        self, opened: OpenRegister, progress: Progress, receipts: Receipts, settings: Settings
    ) -> None:
        self._opened, self._progress, self._receipts, self._settings = opened, progress, receipts, settings
        self.path = opened.path
        self.runs: dict[str, ServedRun] = {}  # by origin
        self.absent: dict[str, tuple[Path, str | None]] = {}
        self.fault: str | None = None
        self.waiting_since: float | None = None  # for the locks, on the monotonic clock
        self._lock = threading.RLock()
        self._last_names: dict[str, KnownNames] = {}
        self._version: object = None
        self._retry_at = 0.0

    @contextmanager
    def appending(self) -> Iterator[Desk]:
        """Inside this, the runs and their mirror are current, and nobody else appends."""
        with self._lock:
            self.waiting_since = time.monotonic()
            try:
                with self._opened.appending() as desk:
                    self.waiting_since = None
                    self._receipts.take_in_files()
                    self.follow()
                    yield desk
                    self._version = self._opened.version()
            except BaseException:
                self._version = None
                raise
            finally:
                self.waiting_since = None

    def follow(self) -> None:
        """Brings the mirror up to the logs. Call it inside `appending`."""
        views, absent = self._opened.views(), self._opened.absent()
        with self._progress.changing():  # or a reader could see a request in only some of its runs
            runs = {view.origin: self._mirror(view, absent) for view in views}
            for origin in absent.keys() - self.absent.keys():
                self._progress.expect(origin, absent[origin][0], self.path)
            for origin in (self.runs.keys() | self.absent.keys()) - runs.keys() - absent.keys():
                self._let_go(self._progress.of(origin))
        self.runs, self.absent, self.fault = runs, absent, None

    def _mirror(self, view: RunView, absent: Collection[str]) -> ServedRun:
        known = self.runs.get(view.origin)
        name = known.name if known and known.view.root == view.root else self._enrol(view)
        if (size := self._progress.of(view.origin).size) > view.head.size:
            raise PoulError(
                f"{view.root} has an older log than the service has seen, and writing to it would fork "
                "the log. If it is a backup, give `poul restore` the newest log.bin first"
            )
        if not size:
            self._progress.hold(view.origin, self._opened.askers_hidden_from(view.origin))
        if size < view.head.size:
            self._progress.follow(view, self._opened.news(view.origin, size), absent)
        if not view.awaits_nonce:
            self._progress.caught_up(view.origin)
        self._last_names[view.origin] = view.names if view.has_owners else NO_NAMES
        return ServedRun(name, view)

    def _let_go(self, run: RunProgress) -> None:
        """Later requests would be completed without a run that the operator has asked to serve."""
        is_named = any(str(path.resolve()) == run.place for path in self._settings.runs)
        if not self._progress.retire_if_ended(run) and is_named:
            raise PoulError(f"{run.place} has moved to another register; restart the service to follow it")

    def _enrol(self, view: RunView) -> str:
        settings = self._settings
        if settings.url.lower().startswith("https:") and not remembered_site(view.root):
            remember_site(view.root, settings.link("/public/"))
        if settings.timestamp_url:
            remember_authority(view.root, settings.timestamp_url)
        if settings.timestamp_root:
            remember_root(view.root, settings.timestamp_root)
        first_start = time.time() + settings.every
        return self._progress.enrol(view, self.path, first_start, bool(settings.after_release)).name

    def names(self) -> dict[str, KnownNames]:
        """By origin. A run that has been out of reach since the start can look nothing up."""
        return {origin: self._last_names.get(origin, NO_NAMES) for origin in (*self.runs, *self.absent)}

    def refresh(self) -> None:
        """It costs little while nothing has changed."""
        if not self._lock.acquire(timeout=SECONDS_TO_WAIT):
            return
        try:
            is_ailing = self.fault or self.absent or any(run.view.key_fault for run in self.runs.values())
            if self._version != self._opened.version() or (is_ailing and time.monotonic() > self._retry_at):
                self._retry_at = time.monotonic() + RETRY_SECONDS
                self._version = self._opened.version()
                self._look()
        except Exception as error:
            self.fault = describe_error(error)
        finally:
            self._lock.release()

    def _look(self) -> None:
        """A run that was replaced while it was open fails once, and is then opened afresh."""
        for _ in range(2):
            with self.appending():
                if not any(fault for _, fault in self.absent.values()):
                    return

    def stale_exports(self) -> dict[str, list[StaleExport]]:
        """By origin, as of the last look. Empty while the register is busy."""
        if not self._lock.acquire(timeout=SECONDS_TO_WAIT):
            return {}
        try:
            return self._opened.stale_exports()
        finally:
            self._lock.release()
