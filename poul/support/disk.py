"""Every write to a run goes through here, so that a crash at any point leaves a state that is understood."""

import io
import os
import shutil
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

TEMPORARY = ".tmp"
OWNER_ONLY = 0o600

Content = bytes | memoryview | list[bytes | memoryview]  # a list saves joining large parts


def write(path: Path, data: Content, *, offset: int | None = None, mode: int = 0o666) -> None:
    """Replace the file's content, or with `offset` all that follows it. Neither atomic nor synced."""
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | getattr(os, "O_BINARY", 0), mode)
    with os.fdopen(descriptor, "wb") as file:
        file.truncate(offset or 0)
        file.seek(offset or 0)
        file.writelines(data if isinstance(data, list) else [data])


def extend(path: Path, data: bytes, offset: int) -> None:
    """Durably replace all that follows `offset` in a secret file."""
    is_new = not path.exists()
    write(path, data, offset=offset, mode=OWNER_ONLY)
    sync(path)
    if is_new:
        sync(path.parent)


def read(path: Path, start: int, stop: int) -> bytes:
    """As much of that part as there is; nothing if the file is missing."""
    with suppress(FileNotFoundError, NotADirectoryError), path.open("rb") as file:
        file.seek(start)
        return file.read(max(0, stop - start))
    return b""


def names_in(folder: Path) -> list[str]:
    """Nothing if it is missing. Far quicker than a path for each."""
    with suppress(FileNotFoundError, NotADirectoryError):
        return os.listdir(folder)  # noqa: PTH208
    return []


def sync(path: Path) -> None:
    if path.is_dir() and os.name == "nt":  # Windows cannot open a directory
        return
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        flush(descriptor)
    finally:
        os.close(descriptor)


def flush(descriptor: int) -> None:
    """On macOS, `fsync` leaves the data in the drive's cache, where a power cut loses or reorders it."""
    if sys.platform == "darwin":
        import fcntl

        with suppress(OSError):  # some file systems, such as network ones, do not have it
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
    os.fsync(descriptor)


def rename(source: Path, target: Path) -> None:
    source.replace(target)


def replace(path: Path, data: Content, *, mode: int = 0o666) -> None:
    """Atomic and durable. A crash may leave the temporary file, whose name the next attempt reuses."""
    temporary = temporary_name(path)
    try:
        write(temporary, data, mode=mode)
        sync(temporary)
        rename(temporary, path)
    except OSError:
        temporary.unlink(missing_ok=True)
        raise
    sync(path.parent)


def swap(path: Path, data: Content, *, mode: int = 0o666) -> None:
    """Atomic for other processes, but not durable: for a checked file that can be made again."""
    write(temporary_name(path), data, mode=mode)
    rename(temporary_name(path), path)


def temporary_name(path: Path) -> Path:
    return path.with_name(path.name + TEMPORARY)


def array_bytes(array: NDArray[Any]) -> bytes:
    buffer = io.BytesIO()
    np.save(buffer, array, allow_pickle=False)
    return buffer.getvalue()


def make_directory(path: Path, mode: int = 0o777) -> None:
    if not path.is_dir():
        make_directory(path.parent)
        path.mkdir(mode, exist_ok=True)
        sync(path.parent)


def remove(path: Path) -> None:
    """Durable only once the directory is synced."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def remove_all(paths: Iterable[Path]) -> None:
    """Durably, and without a write if none of them is there."""
    present = [path for path in paths if os.path.lexists(path)]
    for path in present:
        remove(path)
    for directory in sorted({path.parent for path in present}):
        if directory.is_dir():
            sync(directory)
