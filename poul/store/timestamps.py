"""Getting RFC 3161 timestamps for a run's heads, on a thread that no erasure and no receipt waits for.

A timestamp for a head also dates every entry before it. So only the newest head is ever stamped, and one
timestamp makes up for all that an outage held back.
"""

import atexit
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import filelock
import msgspec

from poul.protocol.errors import InputError, Invalid
from poul.protocol.files.evidence import LONGEST_TIMESTAMP, TIMESTAMPS, stamped_size, timestamp_name
from poul.protocol.log.signing import Head
from poul.store.mirrored import MirroredFile
from poul.store.notes import Notes
from poul.store.paths import Paths
from poul.support import disk
from poul.support.fetching import checked_url, without_password

SECONDS_TO_ANSWER = 20.0
SECONDS_AT_THE_END = 3.0  # that a command which has done its work waits for a timestamp
FIRST_PAUSE, LONGEST_PAUSE = 2.0, 300.0  # seconds between attempts


def check_authority(url: str) -> str:
    from poul.support.timestamps import require_timestamps_extra

    require_timestamps_extra()
    return checked_url(url)


def remember_authority(root: Path, url: str) -> None:
    """From now on, each new head of the run is stamped there. Another authority's root no longer counts."""
    if (url := check_authority(url)) != remembered_url(root):
        disk.remove_all([_root_file(root)] if remembered_url(root) else [])
        disk.replace(Paths(root).timestamp_url, f"{url}\n".encode(), mode=disk.OWNER_ONLY)


def remember_root(root: Path, certificate: Path) -> None:
    """From now on, a timestamp is kept only if it leads to that certificate."""
    from poul.support.timestamps import Authorities

    Authorities([certificate])
    disk.replace(_root_file(root), certificate.read_bytes(), mode=disk.OWNER_ONLY)


def _root_file(root: Path) -> Path:
    return Paths(root).private / "timestamp-root"


def switch_off(root: Path) -> None:
    disk.remove_all([Paths(root).timestamp_url, _root_file(root)])


def remembered_url(root: Path) -> str | None:
    with suppress(FileNotFoundError):
        return Paths(root).timestamp_url.read_text("utf-8-sig", "replace").strip() or None
    return None


def stamped_heads(root: Path) -> dict[int, Path]:
    """By the size of their heads, ascending."""
    found = ((stamped_size(f"{TIMESTAMPS}/{path.name}"), path) for path in (root / TIMESTAMPS).glob("*.tsr"))
    return dict(sorted((size, path) for size, path in found if size and _may_be_timestamp(path)))


def _may_be_timestamp(path: Path) -> bool:
    return path.is_file() and 0 < path.stat().st_size <= LONGEST_TIMESTAMP


def unstamped_entries(root: Path, size: int) -> int:
    return size - max((stamped for stamped in stamped_heads(root) if stamped <= size), default=0)


def stamp(root: Path) -> Path | None:
    """Waits for the newest head's timestamp, and returns its file if it is new. Holds no lock meanwhile."""
    from poul.support.timestamps import fetch_timestamp, require_root

    paths, url = Paths(root), remembered_url(root)
    stored = MirroredFile(paths.notes).load() if url else None
    bookmark = msgspec.msgpack.decode(stored.data, type=Notes).bookmark if stored else None
    if not url or not bookmark:  # a bookmark is saved once its head is durable
        return None
    path = root / timestamp_name(Head.parse(bookmark.head).size)
    if _may_be_timestamp(path):
        return None
    try:
        timestamp = fetch_timestamp(url, bookmark.head.encode(), SECONDS_TO_ANSWER)
        if _root_file(root).exists():
            require_root(timestamp, bookmark.head.encode(), _root_file(root))
    except Invalid as error:
        raise InputError(f"the timestamp from {without_password(url)} was not kept, since {error}") from error
    path.parent.mkdir(exist_ok=True)
    with filelock.FileLock(paths.timestamp_lock):
        if not _may_be_timestamp(path):  # another process may have got an earlier one
            disk.replace(path, timestamp)
    return path


class _Courier(threading.Thread):
    """Stamps one run until its newest head has a timestamp, and tries again after a failure."""

    def __init__(self, root: Path) -> None:
        super().__init__(name="poul timestamps", daemon=True)
        self.root, self.is_wanted, self.last_call = root, True, threading.Event()
        self.failure: str | None = None

    def run(self) -> None:
        pause = FIRST_PAUSE
        try:
            while self._has_work():
                is_last = self.last_call.is_set()
                try:
                    stamp(self.root)
                    self.failure, pause = None, FIRST_PAUSE
                except (InputError, OSError) as error:
                    self.failure, self.is_wanted = str(error), not is_last
                    self.last_call.wait(pause)
                    pause = min(2 * pause, LONGEST_PAUSE)
        finally:
            with _GUARD:
                self._leave()

    def _has_work(self) -> bool:
        with _GUARD:
            is_wanted, self.is_wanted = self.is_wanted, False
            if not is_wanted:
                self._leave()
            return is_wanted

    def _leave(self) -> None:
        if _COURIERS.get(self.root) is self:
            del _COURIERS[self.root]


_COURIERS: dict[Path, _Courier] = {}
_GUARD = threading.Lock()


def request_timestamp(root: Path) -> None:
    """Has the newest head stamped in the background, if the run has an authority. Returns at once."""
    if not Paths(root).timestamp_url.exists():
        return
    root = root.resolve()
    with _GUARD:
        if root in _COURIERS:
            _COURIERS[root].is_wanted = True
        else:
            _COURIERS[root] = _Courier(root)
            _COURIERS[root].start()


def timestamp_fault(root: Path) -> str | None:
    """Why this process's last attempt failed, while it keeps trying."""
    courier = _COURIERS.get(root.resolve())
    return courier.failure if courier else None


def finish(root: Path | None = None) -> list[str]:
    """Gives the timestamps that are under way, of one run or of all, a last moment. Returns warnings."""
    with _GUARD:
        couriers = [courier for path, courier in _COURIERS.items() if root is None or path == root.resolve()]
    for courier in couriers:
        courier.last_call.set()
    return list(_awaited(couriers, time.monotonic() + SECONDS_AT_THE_END))


def _awaited(couriers: list[_Courier], deadline: float) -> Iterator[str]:
    for courier in couriers:
        courier.join(max(0.0, deadline - time.monotonic()))
        if cause := "the authority is slow" if courier.is_alive() else courier.failure:
            with _GUARD:
                courier._leave()  # so that nobody waits for it again
            yield (
                f"the newest head has no timestamp yet: {cause}. "
                f"The next command tries again, and so does `poul timestamp {courier.root}`"
            )


atexit.register(finish)
