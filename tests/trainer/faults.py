"""Makes the n-th write, sync, rename or removal fail."""

import errno
from contextlib import contextmanager

import pytest

from poul import InputError
from poul.trainer.store import disk

OPERATIONS = ("write", "overwrite", "sync", "rename", "remove")


class Killed(BaseException):
    pass


@contextmanager
def failing(at, how):
    """A write fails halfway. After "kill" nothing more reaches the disk; after "full" clean-up may."""
    calls = []

    def guard(name, real):
        def operation(path, *arguments, **options):
            calls.append(name)
            if len(calls) <= at or (how == "full" and len(calls) > at + 1):
                return real(path, *arguments, **options)
            if name == "write" and len(calls) == at + 1:
                real(path, arguments[0][: len(arguments[0]) // 2], **options)
            raise Killed if how == "kill" else OSError(errno.ENOSPC, "No space left on device")

        return operation

    with pytest.MonkeyPatch.context() as patch:
        for name in OPERATIONS:
            patch.setattr(disk, name, guard(name, getattr(disk, name)))
        try:
            yield calls
        except (Killed, OSError, InputError):
            assert len(calls) > at
