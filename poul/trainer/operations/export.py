"""One ZIP for an auditor: the latest release with all its evidence, or with what a challenge needs."""

import os
import stat
import zipfile
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import BinaryIO

from poul.engine.model import decode_model
from poul.protocol.errors import InputError, Invalid, Undecidable
from poul.protocol.files import evidence
from poul.protocol.files.challenge import Challenge
from poul.protocol.files.contents import Contents
from poul.protocol.files.evidence import timestamp_name
from poul.protocol.log.frames import HEAD, MAGIC, frames_in, read_log
from poul.protocol.log.signing import Head, SigningKey
from poul.protocol.rulebook import served_size
from poul.store import timestamps
from poul.store.chain import copy_of, sound_copies
from poul.store.evidence import evidence_files
from poul.store.inspection import Inspection
from poul.store.notes import Export
from poul.store.writer import Access, Writer
from poul.support import disk
from poul.support.deadlines import today
from poul.support.documents import check_target, read_challenge
from poul.support.tasks import Progress
from poul.trainer.people.runs import writing
from poul.trainer.train.coordinator import mend
from poul.trainer.train.released_shard import Challenged, ReleasedShard


@dataclass(frozen=True)
class Exported:
    path: Path
    bytes: int
    files: int
    records: int
    recomputed_steps: int
    pending_requests: int  # their records are part of the release, and so of the export
    head: str
    warnings: list[str] = field(default_factory=list)  # about what was mended first


def export(
    run: str | Path | Access,
    out: str | Path,
    challenge: Challenge | str | Path | None = None,
    *,
    device: str = "cpu",
    progress: Progress | None = None,
) -> Exported:
    """Only files that the release names are read, so nothing of private/ can get in."""
    access = run if isinstance(run, Access) else Access(Path(run))
    root, out = access.root, Path(out)
    if out.parent.resolve().joinpath(out.name).is_relative_to(root.resolve()):
        raise InputError(
            f"{out} is inside the run, where it would outlive a `forget`; name a path outside it"
        )
    check_target(out)
    if isinstance(challenge, str | Path):
        challenge = read_challenge(Path(challenge))
    with writing(access) as writer:
        logged = _whole_release(writer, challenge, device)
        shards = {s: ReleasedShard(writer.state, writer.inspection, s, device) for s in writer.book.live}
        asked = _asked(challenge, shards) if challenge else None
        book, head, pending = writer.book, writer.state.log.head.note, len(writer.book.pending)
        checked = {evidence.LOG: logged, evidence.MODEL: _checked_model(writer)}
        checked |= _timestamps(writer, logged) | _earlier_logs(writer)
        key = _signing_key(writer)
        with _published(out) as file:
            contents = chain(checked.items(), _evidence(writer, shards, asked, progress))
            files = _pack(file, _with_signed_list(contents, key) if key else contents)
            _register(writer, out, book.served)
        records = sum(shard.records_sent for shard in shards.values())
        steps = sum(shard.recomputed_steps for shard in shards.values())
        return Exported(out, out.stat().st_size, files, records, steps, pending, head, writer.warnings)


def register_copy(run: Path, path: Path, commitment: bytes) -> None:
    """Remembers a file made from the release with that commitment, for `status` to list when stale."""
    writer = Writer(Access(run))
    for index in reversed(writer.book.releases):
        if (release := writer.book.releases[index]).model == commitment:
            return _register(writer, path, served_size(index, release))


def _register(writer: Writer, path: Path, served: int) -> None:
    membership, where = writer.book.membership, str(path.resolve())
    with writer.appending():
        positions = membership.count_at(served)
        writer.state.notes.exports[where] = Export(where, today().isoformat(), positions, since=served)
        writer.save_notes()


def _whole_release(writer: Writer, challenge: Challenge | None, device: str) -> bytes:
    """Mends the latest release's evidence, and returns the log."""
    if not writer.book.release:
        raise InputError(
            f"{writer.paths.root} has no release with all its evidence; `poul record --out RUN --resume` "
            "finishes one"
        )
    writer.inspection.require_whole()
    if not Inspection(writer.state, thorough=True).base_is_whole():  # whatever is signed is read afresh
        raise evidence_files.damaged(writer.paths.root / evidence.BASE)
    mend(writer, device=device)
    writer.state.log.require_intact()
    logged = writer.paths.log.read_bytes()[: writer.state.log.reader.length]
    if challenge:
        head = Head.parse(challenge.head)
        if not read_log(logged, evidence_files.OWN_FILES).extends(head):
            raise InputError(f"the challenge was drawn from another log than {writer.paths.log}")
        if writer.book.release_index >= head.size:
            raise InputError(
                "the challenge is about an earlier release, whose evidence has been erased; "
                "send the auditor the new log, and ask for a new challenge"
            )
    return logged


def _timestamps(writer: Writer, logged: bytes) -> dict[str, bytes]:
    """Those of the exported log's heads. One that is still missing gets a last chance."""
    from poul.protocol.files.timestamp import Timestamp

    root = writer.paths.root
    timestamps.request_timestamp(root)
    writer.warnings += timestamps.finish(root)
    files, sound = timestamps.stamped_heads(root), {}
    for kind, note in frames_in(logged, len(MAGIC)) if files else ():
        if kind == HEAD and (path := files.get(size := Head.parse(str(note, "utf-8")).size)):
            try:
                Timestamp(stored := path.read_bytes(), bytes(note))
                sound[timestamp_name(size)] = stored
            except Undecidable as error:
                writer.warnings.append(f"{path} is left out, since {error}. Put it back from a backup")
    return sound


def _earlier_logs(writer: Writer) -> dict[str, bytes]:
    copies = sound_copies(writer.state, writer.enrolment.register)
    if link := (copies[-1][0].seal if copies else writer.book.seal).supersedes:
        writer.warnings.append(
            "the export lacks a log that this run supersedes, so --since cannot reach back to it. Copy that "
            f"run's log.bin to {copy_of(writer.paths, link.origin)}"
        )
    return {evidence.earlier_log_name(log.origin): data for log, data in copies}


def _checked_model(writer: Writer) -> bytes:
    """An auditor would reject a model that the release does not commit to."""
    with suppress(FileNotFoundError, Invalid, Undecidable):
        data, release = writer.paths.model.read_bytes(), writer.book.release
        if release and decode_model(data, evidence_files.OWN_FILES).commitment() == release.model:
            return data
    raise evidence_files.damaged(writer.paths.model)


def _asked(challenge: Challenge, shards: Mapping[int, ReleasedShard]) -> dict[int, Challenged]:
    asked: dict[int, Challenged] = defaultdict(lambda: defaultdict(dict))
    windows = set(challenge.windows)
    for named in challenge.segments:
        if named.shard not in shards or named.segment >= shards[named.shard].segments(named.slice):
            raise InputError(
                f"the challenge names segment {named.segment} of shard {named.shard}, slice {named.slice}, "
                "which the release does not have; ask for a new challenge"
            )
        asked[named.shard][named.slice][named.segment] = named in windows
    return asked


def _evidence(
    writer: Writer,
    shards: Mapping[int, ReleasedShard],
    asked: Mapping[int, Challenged] | None,
    progress: Progress | None,
) -> Iterator[tuple[str, bytes]]:
    root = writer.paths.root
    optional = [name for name in (evidence.BASE, evidence.SECRET) if (root / name).exists()]
    openings = [evidence.opening_name(stage.stem) for stages in writer.book.live.values() for stage in stages]
    yield from ((name, (root / name).read_bytes()) for name in (*optional, *openings))
    for done, (number, shard) in enumerate(shards.items(), 1):
        if asked is None or number in asked:
            yield from shard.files(None if asked is None else asked[number])
        if progress:
            progress(done, len(shards))


def _signing_key(writer: Writer) -> SigningKey | None:
    """An export needs no key, but without one an auditor cannot tell an altered file from a damaged one."""
    try:
        return writer.current_key()
    except InputError as error:
        writer.warnings.append(f"the export's list of files is not signed: {error}")
        return None


def _with_signed_list(contents: Iterator[tuple[str, bytes]], key: SigningKey) -> Iterator[tuple[str, bytes]]:
    digests = {}
    for name, data in contents:
        digests[name] = evidence.file_digest(data)
        yield name, data
    yield evidence.CONTENTS, Contents.sign(digests, key).to_bytes()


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
            disk.flush(file.fileno())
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
