"""Makes the n-th write, sync, rename or removal fail, or cuts the power there."""

import errno
import random
import shutil
from contextlib import contextmanager
from dataclasses import dataclass

import pytest

from poul import InputError
from poul.support import disk

OPERATIONS = ("write", "sync", "rename", "remove")
WAYS = ("kill", "full", "power")


class Killed(BaseException):
    pass


@dataclass
class File:
    written: bytes = b""
    synced: bytes = b""


class Cache:
    """What a drive has promised to keep of a directory. The rest is dropped or kept, each part by itself."""

    def __init__(self, root):
        self.root = root.resolve()
        self.names = {p: File(p.read_bytes(), p.read_bytes()) for p in self.root.rglob("*") if p.is_file()}
        self.synced_names = dict(self.names)

    def write(self, path, *_):
        self.names.setdefault(path, File()).written = path.read_bytes()

    def sync(self, path):
        if path in self.names:
            self.names[path].synced = self.names[path].written
        else:
            kept = {p: f for p, f in self.synced_names.items() if p.parent != path and p.parent.exists()}
            self.synced_names = kept | {p: f for p, f in self.names.items() if p.parent == path}

    def rename(self, source, target):
        self.names[target.resolve()] = self.names.pop(source)

    def remove(self, path):
        self.names = {p: file for p, file in self.names.items() if not p.is_relative_to(path)}

    def cut_power(self, chance):
        for path in sorted(self.names.keys() | self.synced_names.keys()):
            file = chance.choice([self.names.get(path), self.synced_names.get(path)])
            if file is None:
                path.unlink(missing_ok=True)
                continue
            shared = len(file.synced) if file.written.startswith(file.synced) else 0
            torn = file.written[: (shared + len(file.written)) // 2]
            zeros = file.written[:shared].ljust(len(file.written), b"\0")
            whole = file.written == file.synced
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(
                file.synced if whole else chance.choice([file.synced, file.written, torn, zeros])
            )


@contextmanager
def failing(at, how, root=None):
    """A write fails halfway. After "kill" nothing more reaches the disk; after "full" clean-up may.

    After "power", what was not synced under `root` may also be lost, in any order.
    """
    calls, cache = [], Cache(root) if how == "power" else None

    def guard(name, real):
        def perform(path, *arguments, **options):
            real(path, *arguments, **options)
            if cache:
                getattr(cache, name)(path.resolve(), *arguments)

        def operation(path, *arguments, **options):
            calls.append(name)
            if len(calls) <= at or (how == "full" and len(calls) > at + 1):
                return perform(path, *arguments, **options)
            if name == "write" and len(calls) == at + 1:
                data = b"".join(arguments[0]) if isinstance(arguments[0], list) else arguments[0]
                perform(path, data[: len(data) // 2], **options)
            raise OSError(errno.ENOSPC, "No space left on device") if how == "full" else Killed

        return operation

    with pytest.MonkeyPatch.context() as patch:
        for name in OPERATIONS:
            patch.setattr(disk, name, guard(name, getattr(disk, name)))
        try:
            yield calls
        except (Killed, OSError, InputError) as error:
            assert len(calls) > at, error
            calls.append(error)
    if cache:
        cache.cut_power(random.Random(at))


def fresh_copy(source, target):
    shutil.rmtree(target, ignore_errors=True)
    return shutil.copytree(source, target)
