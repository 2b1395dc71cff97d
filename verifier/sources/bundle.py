"""The trainer's files: a directory or an exported ZIP. Nothing outside it is ever opened."""

import io
import json
import os
import stat
import zipfile
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO

from poul.protocol.errors import InputError, Invalid, Missing, Unsupported
from poul.protocol.files.evidence import EVIDENCE, LOG
from poul.protocol.files.tensors import Tensors, load_tensors
from poul.protocol.limits import DEFAULT_LIMITS, Limits
from poul.protocol.log.frames import MAGIC

ZIP_MAGIC = b"PK\x03\x04"
SMALL_ARCHIVE = 1 << 24  # may expand by any ratio
ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, OSError, ValueError, OverflowError, RuntimeError)

# For a file that is swapped for a link or a pipe just after it was looked at.
CAREFULLY = getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0)

# File managers leave these in any directory that they show.
LITTER = frozenset({".DS_Store", "Thumbs.db", "desktop.ini"})


class Bundle(AbstractContextManager["Bundle"], ABC):
    """Names are those of poul.protocol.files.evidence. A bundle can be sent to a worker."""

    def __init__(self, path: Path, limits: Limits) -> None:
        self.path, self.limits = path, limits

    def __exit__(self, *_: object) -> None:
        pass

    def read_log(self) -> bytes:
        return self._read(LOG, "log_bytes", None)

    def read(self, name: str, at_most: int | None = None) -> bytes:
        """`at_most` is the size above which the file cannot be what the log says it is."""
        return self._read(name, "file_bytes", at_most)

    def read_tensors(self, name: str, at_most: int) -> Tensors:
        return self.parse_tensors(self.read(name, at_most), name)

    def parse_tensors(self, data: bytes, name: str) -> Tensors:
        tensors = load_tensors(data, name, self.limits)
        check_header(data, name)
        return tensors

    def evidence_names(self) -> set[str]:
        names = set()
        for count, name in enumerate(self._evidence_names(), 1):
            self.limits.check("evidence_files", count, "the number of files in the evidence")
            if name.rpartition("/")[2] not in LITTER:
                names.add(name)
        return names

    def _check_size(self, name: str, size: int, limit: str, at_most: int | None) -> None:
        if at_most is not None and size > at_most:
            raise Invalid(f"{name} has {size:,} bytes, and what the log describes takes at most {at_most:,}")
        self.limits.check(limit, size, f"the size of {name}")

    @abstractmethod
    def _read(self, name: str, limit: str, at_most: int | None) -> bytes: ...

    @abstractmethod
    def _evidence_names(self) -> Iterator[str]: ...


class Directory(Bundle):
    def __init__(self, path: Path, limits: Limits, log_name: str = LOG) -> None:
        super().__init__(path.resolve(), limits)
        self._log_name = log_name

    def read_log(self) -> bytes:
        return self._read(self._log_name, "log_bytes", None)

    def _read(self, name: str, limit: str, at_most: int | None) -> bytes:
        try:
            with self._open(name) as file:
                size = os.fstat(file.fileno()).st_size
                self._check_size(name, size, limit, at_most)
                return file.read(size)
        except FileNotFoundError as error:
            raise Missing(f"{name} is missing") from error
        except OSError as error:
            raise Missing(f"{name} cannot be read ({error.strerror})") from error

    def _open(self, name: str) -> BinaryIO:
        path = self._unlinked(name)
        if not stat.S_ISREG(path.lstat().st_mode):
            raise Missing(f"{name} is not a plain file")
        return open(path, "rb", opener=lambda file, flags: os.open(file, flags | CAREFULLY))

    def _unlinked(self, name: str) -> Path:
        path = self.path
        for part in name.split("/"):
            path = path / part
            if path.is_symlink():
                raise Missing(
                    f"{str(path.relative_to(self.path))!r} is a link, and the verifier follows none; "
                    "ask for the files themselves"
                )
        return path

    def _evidence_names(self) -> Iterator[str]:
        if not self._unlinked(EVIDENCE).is_dir():
            return
        try:
            with os.scandir(self.path / EVIDENCE) as entries:
                for entry in entries:
                    if entry.is_dir(follow_symlinks=False):
                        with os.scandir(entry) as files:
                            yield from (f"{EVIDENCE}/{entry.name}/{file.name}" for file in files)
                    else:
                        yield self._unlinked(f"{EVIDENCE}/{entry.name}").relative_to(self.path).as_posix()
        except OSError as error:
            raise Missing(f"the evidence cannot be listed ({error.strerror})") from error


class _IndexGuard(io.FileIO):
    """zipfile reads an archive's whole index in one call, and builds an object for each name in it."""

    limits: Limits | None = None

    def read(self, size: int | None = -1, /) -> bytes:
        if self.limits and size:
            self.limits.check("archive_index_bytes", size, "the size of the ZIP's index")
        return super().read(-1 if size is None else size)


class Archive(Bundle):
    """Members are read in place, never unpacked."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Archive, (self.path, self.limits)

    def __exit__(self, *_: object) -> None:
        if archive := self.__dict__.pop("_archive", None):
            file = archive.fp
            archive.close()
            file.close()

    @cached_property
    def _archive(self) -> zipfile.ZipFile:
        file = _IndexGuard(self.path)
        try:
            file.limits = self.limits
            try:
                archive = zipfile.ZipFile(file)
            except ZIP_ERRORS as error:
                raise Invalid(f"the ZIP is damaged ({str(error)[:200]})") from error
            file.limits = None
            self._check_members(archive.infolist(), os.fstat(file.fileno()).st_size)
        except BaseException:
            file.close()
            raise
        return archive

    def _check_members(self, members: list[zipfile.ZipInfo], archive_bytes: int) -> None:
        if len({member.filename for member in members}) != len(members):
            raise Invalid("the ZIP holds two files of one name")
        for member in members:
            name = member.orig_filename
            if name.startswith("/") or ".." in name.split("/") or any(c in name for c in "\\:\0"):
                raise Invalid(f"the ZIP holds {name[:200]!r}, a path that could leave it")
            if stat.S_IFMT(member.external_attr >> 16) not in (0, stat.S_IFREG, stat.S_IFDIR):
                raise Invalid(f"the ZIP holds {name[:200]!r}, which is a link or a device")
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) or member.flag_bits & 1:
                raise Unsupported(f"{name[:200]!r} is encrypted, or packed by a method other than deflate")
        expanded = sum(member.file_size for member in members)
        if expanded > SMALL_ARCHIVE:
            self.limits.check(
                "compression_ratio", -(-expanded // archive_bytes), "the ZIP's compression ratio"
            )

    def read_log(self) -> bytes:
        if LOG not in self._archive.NameToInfo:
            raise InputError(f"{self.path} has no {LOG} at its top; `poul export` writes such a ZIP")
        return super().read_log()

    def _read(self, name: str, limit: str, at_most: int | None) -> bytes:
        member = self._archive.NameToInfo.get(name)
        if member is None:
            raise Missing(f"{name} is missing")
        self._check_size(name, member.file_size, limit, at_most)
        try:
            with self._archive.open(member) as file:
                return file.read(member.file_size)  # without a size, zipfile inflates past the declared one
        except ZIP_ERRORS as error:
            raise Invalid(f"{name} is damaged in the ZIP ({str(error)[:200]})") from error

    def _evidence_names(self) -> Iterator[str]:
        members = self._archive.infolist()
        return (m.filename for m in members if m.filename.startswith(f"{EVIDENCE}/") and not m.is_dir())


def open_bundle(path: Path, limits: Limits = DEFAULT_LIMITS) -> Bundle:
    """`path` is a log, a directory that holds one, or an exported ZIP."""
    file = path / LOG if path.is_dir() else path
    if not file.is_file():
        raise InputError(f"there is no file {file}; give a run's log.bin, its directory, or an exported ZIP")
    with file.open("rb") as opened:
        magic = opened.read(len(MAGIC))
    if magic.startswith(ZIP_MAGIC) and file == path:
        return Archive(path.resolve(), limits)
    if magic != MAGIC:
        raise InputError(f"{file} is not a poul log; give a run's log.bin, its directory, or an exported ZIP")
    return Directory(file.parent, limits, file.name)


def check_header(data: bytes, name: str) -> None:
    """A safetensors header may hold nothing that the tensors' digests leave out, not even white space."""
    header = data[8 : 8 + int.from_bytes(data[:8], "little")]
    try:
        plain = {
            tensor: {key: fields[key] for key in ("dtype", "shape", "data_offsets")}
            for tensor, fields in json.loads(header).items()
        }
        compact = json.dumps(plain, separators=(",", ":"), ensure_ascii=False).encode()
    except (ValueError, TypeError, KeyError, RecursionError):
        compact = b""
    if header != compact + b" " * (-len(compact) % 8):
        raise Invalid(f"the header of {name} is not as safetensors writes it")
