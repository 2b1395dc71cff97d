"""One ZIP for an auditor: the latest release with all its evidence, or with what a challenge needs."""

import os
import stat
import zipfile
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import BinaryIO

from poul.engine.model import decode_model
from poul.protocol.errors import InputError, Invalid, Unsupported
from poul.protocol.files import evidence
from poul.protocol.files.challenge import Challenge
from poul.protocol.log.entries import Release, Stage
from poul.protocol.log.frames import Log, read_log
from poul.protocol.log.signing import Head
from poul.support.documents import check_target, read_challenge
from poul.support.tasks import Progress
from poul.trainer.journal.writer import OWN_LOG, Access, Writer, writing
from poul.trainer.store import disk, evidence_files
from poul.trainer.store.state import Logged, Released
from poul.trainer.train.released_shard import Asked, ReleasedShard


@dataclass(frozen=True)
class Exported:
    path: Path
    bytes: int
    files: int
    records: int
    recomputed_steps: int
    pending_requests: int  # their records are part of the release, and so of the export
    head: str


def export(
    run: str | Path,
    out: str | Path,
    challenge: Challenge | str | Path | None = None,
    *,
    device: str = "cpu",
    progress: Progress | None = None,
) -> Exported:
    """Only files that the release names are read, so nothing of private/ can get in."""
    root, out = Path(run), Path(out)
    if out.parent.resolve().joinpath(out.name).is_relative_to(root.resolve()):
        raise InputError(
            f"{out} is inside the run, where it would outlive a `forget`; name a path outside it"
        )
    check_target(out)
    if isinstance(challenge, str | Path):
        challenge = read_challenge(Path(challenge))
    with writing(Access(root)) as writer:
        logged = writer.paths.log.read_bytes()
        log = read_log(logged, OWN_LOG)
        released = _release_to_export(writer, log, challenge)
        checked = {evidence.LOG: logged, evidence.MODEL: _checked_model(writer.paths.model, log, released)}
        shards = [
            ReleasedShard(writer.ledger, shard, _entries(log, stages), device)
            for shard, stages in enumerate(released.stages)
        ]
        asked = _asked(challenge, shards) if challenge else None
        with _published(out) as file:
            files = _pack(file, chain(checked.items(), _evidence(root, shards, asked, progress)))
            writer.register_export(out)
        records, steps = sum(s.records_sent for s in shards), sum(s.recomputed_steps for s in shards)
        return Exported(
            out, out.stat().st_size, files, records, steps, len(writer.state.pending), writer.state.head
        )


def _release_to_export(writer: Writer, log: Log, challenge: Challenge | None) -> Released:
    released = writer.state.released
    if released is None or not released.whole:
        remedy = "`poul forget RUN`" if released else "`poul record --out RUN --resume`"
        raise InputError(f"{writer.paths.root} has no release with all its evidence; {remedy} finishes one")
    if challenge:
        head = Head.parse(challenge.head)
        if not log.extends(head):
            raise InputError(f"the challenge was drawn from another log than {writer.paths.log}")
        if released.index >= head.size:
            raise InputError(
                "the challenge is about an earlier release, whose evidence has been erased; "
                "send the auditor the new log, and ask for a new challenge"
            )
    return released


def _checked_model(path: Path, log: Log, released: Released) -> bytes:
    """An auditor would reject a model that the release does not commit to."""
    try:
        data = path.read_bytes()
        model = decode_model(data, OWN_LOG)
    except (FileNotFoundError, Invalid, Unsupported) as error:
        raise evidence_files.damaged(path) from error
    release = log.entries[released.index]
    assert isinstance(release, Release)
    if model.commitment() != release.model:
        raise evidence_files.damaged(path)
    return data


def _entries(log: Log, stages: Mapping[int, Logged]) -> list[Stage]:
    entries = (log.entries[stages[index].index] for index in sorted(stages))
    return [entry for entry in entries if isinstance(entry, Stage)]


def _asked(challenge: Challenge, shards: list[ReleasedShard]) -> dict[int, Asked]:
    asked: dict[int, Asked] = defaultdict(lambda: defaultdict(dict))
    windows = set(challenge.windows)
    for named in challenge.segments:
        if named.shard >= len(shards) or named.segment >= shards[named.shard].segments(named.slice):
            raise InputError(
                f"the challenge names segment {named.segment} of shard {named.shard}, slice {named.slice}, "
                "which the release does not have; ask for a new challenge"
            )
        asked[named.shard][named.slice][named.segment] = named in windows
    return asked


def _evidence(
    root: Path, shards: list[ReleasedShard], asked: Mapping[int, Asked] | None, progress: Progress | None
) -> Iterator[tuple[str, bytes]]:
    optional = [name for name in (evidence.BASE, evidence.SECRET) if (root / name).exists()]
    openings = [evidence.opening_name(stem) for shard in shards for stem in shard.stems.values()]
    for name in (*optional, *openings):
        try:
            yield name, (root / name).read_bytes()
        except FileNotFoundError as error:
            raise evidence_files.damaged(root / name) from error
    for number, shard in enumerate(shards):
        if shard.stems and (asked is None or number in asked):
            yield from shard.files(None if asked is None else asked[number])
        if progress:
            progress(number + 1, len(shards))


def _pack(file: BinaryIO, contents: Iterator[tuple[str, bytes]]) -> int:
    """Stored, since weights hardly compress. Members carry no date, so one release gives one ZIP."""
    with zipfile.ZipFile(file, "w") as archive:
        for name, data in contents:
            member = zipfile.ZipInfo(name)
            member.external_attr = (stat.S_IFREG | disk.OWNER_ONLY) << 16
            archive.writestr(member, data)
        return len(archive.infolist())


@contextmanager
def _published(path: Path) -> Iterator[BinaryIO]:
    """A file that gets its name only once it is whole."""
    disk.make_directory(path.parent)
    temporary, nameless = disk.temporary_name(path), _nameless_file(path.parent)
    try:
        temporary.unlink(missing_ok=True)
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)
        with os.fdopen(nameless or os.open(temporary, flags, disk.OWNER_ONLY), "wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
            if nameless:  # only with a directory's descriptor does Python follow the link
                os.link(f"/proc/self/fd/{nameless}", temporary, src_dir_fd=nameless, follow_symlinks=True)
        disk.rename(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)
    disk.sync(path.parent)


def _nameless_file(directory: Path) -> int | None:
    """Where the system has such files, not even a killed process leaves records behind."""
    if hasattr(os, "O_TMPFILE") and Path("/proc/self/fd").is_dir():
        with suppress(OSError):
            return os.open(directory, os.O_TMPFILE | os.O_WRONLY, disk.OWNER_ONLY)
    return None
