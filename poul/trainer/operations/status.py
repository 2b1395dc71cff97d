"""Where a run stands: what is pending and by when, what honouring it costs, stale exports, and damage."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from poul.protocol.errors import InputError
from poul.protocol.files import evidence
from poul.store import keyring, timestamps
from poul.store.inspection import Damage, Inspection
from poul.store.paths import Paths
from poul.store.people.names import INCOMPLETE
from poul.store.register.directory import holds_run
from poul.store.register.enrolment import Enrolment
from poul.store.register.people import People
from poul.store.state import RunState, require_run
from poul.store.writer import Access, Busy, Writer, locked
from poul.support.fetching import without_password
from poul.support.pretrained import POINTER, Published
from poul.trainer.outcome import live_steps, outcome
from poul.trainer.people.runs import Runs, catch_up
from poul.trainer.view import PendingRequest, StaleExport, pending_requests, stale_exports

READ_ONLY = (errno.EACCES, errno.EPERM, errno.EROFS)


@dataclass(frozen=True)
class Status:
    records: int
    requests: int
    pending: list[PendingRequest]
    owes_release: bool
    owed_stages: int
    owed_steps: int
    live_steps: int
    released: str | None  # the date
    awaits_nonce: bool
    busy: bool
    disk_bytes: dict[str, int]
    stale_exports: list[StaleExport]
    key: str
    head: str
    format: int = 1
    warnings: list[str] = field(default_factory=list)  # about what was mended on the way
    damage: list[Damage] | None = None  # None unless it was checked
    timestamp_url: str | None = None
    unstamped_entries: int | None = None  # that no timestamp dates yet; None if the run never asked for one
    revisions: int = 0
    returns: int = 0
    register: str | None = None  # None for a temporary run
    register_is_missing: bool = False  # a backup that was copied over the run would then go unnoticed
    copy_of: str | None = None  # the live run's place, if this is only a second copy


@dataclass(frozen=True)
class RegisterStatus:
    people: int  # whose requests stand, without those that earlier releases logged
    runs: dict[str, Status]  # by place
    missing: list[str]  # places that no longer hold their run
    faults: list[str]  # of runs that cannot be read or cannot log


def status(access: Access, check: bool = False) -> Status:
    """With `check`, every file is read and none is changed. Without, an interrupted command is finished."""
    paths, busy = Paths(access.root), False
    require_run(paths)
    try:
        if check:
            with locked(paths):
                return _read(access, check, busy)
        with (writer := Writer(access, only_looks=True)).exclusive():
            try:
                catch_up(writer)
            except InputError as error:  # as when the key needs a passphrase
                fault = f"the run has a request or a withdrawal that it could not log: {error}"
                return replace(_read(access, check, busy), warnings=[*writer.warnings, fault])
            return replace(_describe(writer.state, writer.enrolment, busy), warnings=outcome(writer).warnings)
    except Busy:
        if check:  # files that are being written would look damaged
            raise
        busy = True
    except OSError as error:
        if error.errno not in READ_ONLY:
            raise
    return _read(access, check, busy)


def register_status(runs: Runs, check: bool = False) -> RegisterStatus:
    """Without `check`, it first finishes a request that a crash cut off between two runs."""
    assert runs.register
    if not check:
        with runs.appending():
            runs.log_events()
    statuses, missing, faults = {}, [], runs.faults()
    for origin, place in runs.register.places().items():
        try:
            if holds_run(place, origin):
                statuses[str(place)] = status(runs.access_to(place), check)
            else:
                missing.append(str(place))
        except InputError as error:
            faults += [] if place in runs.failed else [f"{place} cannot be read: {error}"]
    with runs.register.lock():
        return RegisterStatus(runs.people.count(), statuses, missing, faults)


def _read(access: Access, check: bool, busy: bool) -> Status:
    state = RunState(Paths(access.root))
    enrolment = Enrolment(state.paths, access.register, access.detached)
    if check:
        state.log.require_intact()
    damage = [*_damage(state, access), *_damage_to_people(state, enrolment)] if check else None
    return replace(_describe(state, enrolment, busy), damage=damage)


def _describe(state: RunState, enrolment: Enrolment, busy: bool) -> Status:
    book, owed, root = state.book, state.book.owed_steps(), state.paths.root
    parts = {
        "log": evidence.LOG,
        "model": evidence.MODEL,
        "evidence": evidence.EVIDENCE,
        "private": "private",
    }
    url, unstamped = timestamps.remembered_url(root), timestamps.unstamped_entries(root, book.size)
    return Status(
        records=book.membership.remaining,
        requests=len(book.requests),
        pending=pending_requests(state),
        owes_release=state.owes_release,
        owed_stages=len(owed),
        owed_steps=sum(owed),
        live_steps=live_steps(book),
        released=book.release.date if book.release else None,
        awaits_nonce=book.awaits_nonce,
        busy=busy,
        disk_bytes={part: _disk_use(root / name) for part, name in parts.items()},
        stale_exports=list(stale_exports(state)),
        key=state.log.keys[-1].hex(),
        head=state.log.head.note,
        format=book.format,
        timestamp_url=without_password(url) if url else None,
        unstamped_entries=unstamped if url or unstamped < book.size else None,
        revisions=len(book.revisions),
        returns=len(book.returns),
        register=str(enrolment.directory.path) if enrolment.directory else None,
        register_is_missing=bool(enrolment.directory and not enrolment.register),
        copy_of=str(live) if (live := enrolment.live_place()) else None,
    )


def _damage(state: RunState, access: Access) -> Iterator[Damage]:
    book, root, inspection = state.book, state.paths.root, Inspection(state, thorough=True)
    lost = [] if book.awaits_nonce else list(inspection.losses())
    yield from lost
    if fault := keyring.fault(state.paths, state.log.keys[-1], access.key):
        yield Damage(*fault, keyring.REMEDY)
    try:
        Published(state.recipe, root).check()
    except InputError as error:
        fault_of_base, _, remedy = str(error).rpartition(". ")
        yield Damage(str(root / POINTER), f"does not lead to the base: {fault_of_base}", remedy)
    for path in state.private.index_files.read_every_part():
        yield Damage(str(path), "and its second copy are missing or damaged", "Put one back from a backup")
    paths = state.private.faulty_copies(state.paths.index, state.paths.notes)
    paths += [
        root / name for stages in book.live.values() for s in stages for name in inspection.damaged_files(s)
    ]
    if not inspection.model_is_current():
        paths.append(state.paths.model)
    for shard in () if book.awaits_nonce else book.membership.used_shards:
        files = inspection.records_files(shard).items()
        paths += [root / name for name, listed in files if not inspection.holds_exactly(name, listed)]
    for path in paths:
        if str(path) not in {damage.path for damage in lost}:
            yield Damage(
                str(path), "is missing, damaged or out of date", f"`poul repair {root}` mends it", True
            )


def _damage_to_people(state: RunState, enrolment: Enrolment) -> Iterator[Damage]:
    paths, mends = state.paths, f"`poul repair {state.paths.root}` mends it"
    if not enrolment.has_link:
        return  # a run of an earlier release, which its next command migrates
    yield from (Damage(str(path), "is missing or damaged", mends, True) for path in enrolment.file.faulty)
    if (register := enrolment.register) and register.people_to_read().has_decayed():
        yield Damage(str(register.tables), "is damaged", mends, True)
    applied = state.notes.applied or enrolment.link.since
    journals = [enrolment.journal, *([enrolment.register.journal] if enrolment.register else [])]
    whole = [journal for journal in journals if applied.length <= journal.end().length == journal.size()]
    if not whole or People(whole[-1]).holds(INCOMPLETE):
        remedy = f"Keep forgotten people out yourself, and give `poul repair {paths.root} --accept-losses`"
        yield Damage(str(paths.people), "was lost or damaged, and so was the register", remedy)
    elif len(whole) < len(journals):
        yield from (
            Damage(str(j.path), "is missing or damaged", mends, True) for j in journals if j not in whole
        )


def _disk_use(path: Path | str) -> int:
    with suppress(FileNotFoundError):  # a writer may be at work
        if not stat.S_ISDIR((status := os.stat(path)).st_mode):  # noqa: PTH116 (a large run has thousands)
            return status.st_size
        return sum(_disk_use(f"{path}/{name}") for name in os.listdir(path))  # noqa: PTH208
    return 0
