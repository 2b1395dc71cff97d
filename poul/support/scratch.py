"""Directories for temporary runs. A killed process leaves records in one, so the next erases them."""

import os
import shutil
import tempfile
import weakref
from contextlib import suppress
from pathlib import Path

import filelock

PREFIX, LOCK = "poul-scratch-", "lock"


class Scratch:
    """It is erased by `erase`, or with this object. Until then its lock shows that it is in use."""

    def __init__(self) -> None:
        erase_abandoned()
        self.path = Path(tempfile.mkdtemp(prefix=PREFIX))
        lock = _lock_of(self.path)
        lock.acquire(timeout=-1)
        self.erase = weakref.finalize(self, _erase, self.path, lock)

    def __enter__(self) -> Path:
        return self.path

    def __exit__(self, *exception: object) -> None:
        self.erase()


def erase_abandoned() -> None:
    for path in Path(tempfile.gettempdir()).glob(f"{PREFIX}*"):
        with suppress(OSError):  # it is in use, or has just gone
            # An empty one may be so new that its maker has yet to lock it.
            if path.lstat().st_uid == os.geteuid() and any(own.name != LOCK for own in path.iterdir()):
                lock = _lock_of(path)
                lock.acquire(timeout=0)
                _erase(path, lock)


def _lock_of(path: Path) -> filelock.BaseFileLock:
    return filelock.FileLock(path / LOCK, thread_local=False)


def _erase(path: Path, lock: filelock.BaseFileLock) -> None:
    shutil.rmtree(path, ignore_errors=True)
    lock.release()
