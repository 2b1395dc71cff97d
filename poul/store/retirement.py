"""What is left of a retired run: its log, its timestamps, the earlier logs, and a mark that says so."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from poul.protocol.errors import InputError
from poul.protocol.files import evidence
from poul.store.mirrored import SPARE, MirroredFile
from poul.store.paths import Paths
from poul.support import disk


class Retired(InputError):
    def __init__(self, paths: Paths) -> None:
        super().__init__(f"{paths.root} is retired, and its model and records are erased; {_way_on(paths)}")


def _way_on(paths: Paths) -> str:
    places: list[str] = []
    with suppress(OSError, ValueError):
        noted = (
            paths.root.resolve() / os.fsdecode(way) for way in paths.retired.read_bytes().split(b"\0") if way
        )
        places = [os.path.normpath(place) for place in noted if Paths(place).log.exists()]
    return f"use its successor, {' or '.join(places)}" if places else "use its successor, if it has one"


def is_retired(root: Path) -> bool:
    return Paths(root).retired.exists()


def require_active(paths: Paths) -> None:
    if is_retired(paths.root):
        raise Retired(paths)


def mark(paths: Paths, successors: Iterable[Path] = ()) -> None:
    """From now on, whatever opens the run only finishes its erasure. The mark holds the ways to its heirs."""
    if not paths.retired.exists():
        ways = (os.fsencode(os.path.relpath(place.resolve(), paths.root.resolve())) for place in successors)
        disk.replace(paths.retired, b"\0".join(ways), mode=disk.OWNER_ONLY)


def erase(paths: Paths) -> None:
    """Call it with the run's lock. Safe to repeat from any point."""
    disk.remove_all([paths.model, disk.temporary_name(paths.model), paths.root / evidence.EVIDENCE])
    spare = paths.private / SPARE
    kept = {spare, paths.retired, paths.lock, paths.look_lock, paths.log_lock}
    kept.update(MirroredFile(paths.register).copies)
    disk.remove_all(path for path in [*paths.private.iterdir(), *spare.glob("*")] if path not in kept)
