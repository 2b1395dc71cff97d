"""Appending to a run's log. Opening a writer first finishes whatever a crash interrupted.

One command at a time trains and erases, and holds the run's lock throughout. Any number may log requests
meanwhile: each append takes the register's lock and then the log's, for a moment.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import filelock
import msgspec

from poul.protocol.errors import InputError, Invalid, Undecidable
from poul.protocol.hashing import tagged
from poul.protocol.log.entries import FORMAT, Entry, Release, as_rows
from poul.protocol.log.frames import signed_frames
from poul.protocol.log.merkle import MerkleTree
from poul.protocol.log.signing import SigningKey, public_key
from poul.store import keyring, migration, retirement, settlement, timestamps
from poul.store.evidence.evidence_files import keep_to_owner
from poul.store.inspection import Inspection
from poul.store.mirrored import SPARE
from poul.store.paths import Paths
from poul.store.people import outbox
from poul.store.people.bars import bars_of_request
from poul.store.people.names import INCOMPLETE
from poul.store.private import PrivateFiles
from poul.store.register import relatives
from poul.store.register.directory import POLL_SECONDS
from poul.store.register.enrolment import Enrolment
from poul.store.register.journal import ID_BYTES, START, Asked, Cursor, KeyAdded, new_id
from poul.store.register.people import People
from poul.store.site import remembered_site
from poul.store.state import RunState, require_run
from poul.support import disk
from poul.support.keys import Passphrase

RESTORED = "missing, damaged or out of date, and has been restored from its second copy"


class Busy(InputError):
    """Another process is training the run."""


@dataclass(frozen=True)
class Access:
    """A run, and how to get at its signing key."""

    root: Path
    key: Path | None = None
    passphrase: Passphrase = None
    register: Path | None = None  # where its named register is, if that has moved
    may_lack_key: bool = False  # `key` was given for several runs, and may be another's
    detached: bool = False  # a scratch copy, which must leave the real run's register alone


@contextmanager
def locked(paths: Paths, only_looks: bool = False) -> Iterator[None]:
    """Another command waits for one that `only_looks`, and is refused while any other is at work."""
    _require_in_place(paths)
    lock = filelock.FileLock(paths.lock, timeout=0, thread_local=False)
    with filelock.FileLock(paths.look_lock, poll_interval=POLL_SECONDS) as turn:
        _acquire(lock, paths)
        if not only_looks:
            turn.release()
        try:
            yield
        finally:
            lock.release()


def _require_in_place(paths: Paths) -> None:
    """A lock makes its directories, which would stand in the way of a run that is moved back."""
    if not paths.private.is_dir():
        require_run(paths)


def _acquire(lock: filelock.BaseFileLock, paths: Paths) -> None:
    try:
        lock.acquire()
    except filelock.Timeout as error:
        raise Busy(
            f"another command is writing to {paths.root}; run this one when it has ended. "
            "Only `poul forget --defer` need not wait"
        ) from error


def finish_retirement(access: Access) -> None:
    """Of a run that is marked as retired: the register lets go of it, and its files are erased."""
    paths = Paths(access.root)
    enrolment = Enrolment(paths, access.register, access.detached)
    if (register := enrolment.register) and not enrolment.live_place():
        with register.lock():
            register.release(enrolment.origin)
    with locked(paths):
        retirement.erase(paths)


class Writer:
    """By itself it may log requests. All else needs the run's lock, which `exclusive` holds."""

    def __init__(self, access: Access, receipts: Path | None = None, *, only_looks: bool = False) -> None:
        """`receipts` takes any that a crash held back, if the directory that they were meant for is gone.

        One that `only_looks` does not make a lost register again, and does not tell it where the run is.
        """
        self.access, self.paths, self.other_directory = access, Paths(access.root), receipts
        self.receipts: list[Path] = []
        self.courier: outbox.Courier | None = None  # takes those for `other_directory`, in place of files
        self.warnings: list[str] = []  # about what was mended
        self.recomputed: list[str] = []  # the evidence's files that were missing or damaged
        self.has_caught_up = False  # with a newer log, as a restored backup does
        self._appended: list[tuple[int, bytes, Sequence[Entry]]] = []  # where each head was to go
        self._only_looks = only_looks
        self._key: SigningKey | None = None
        require_run(self.paths)
        if retirement.is_retired(access.root):
            self._stop_as_retired()
        self.paths.private.chmod(0o700)  # a copy or a checkout may have lost it
        keep_to_owner(self.paths.root)
        self._lock = filelock.FileLock(self.paths.log_lock, thread_local=False, poll_interval=POLL_SECONDS)
        self.enrolment = Enrolment(self.paths, access.register, access.detached)
        if not only_looks:
            self.enrolment.make_default()
        with self.enrolment.locked(), self._lock:
            if (notes := PrivateFiles(self.paths).read_notes()) and notes.bookmark:
                self.enrolment.lengthen_log(notes.bookmark.length)
            self.state = RunState(self.paths)
            self.book, self.inspection = self.state.book, Inspection(self.state)
            self.warnings += self._restored(self.paths.notes)
            self._settle_link()
            if not only_looks and not self.enrolment.live_place():
                self.enrolment.make_live()
                relatives.gather(self.enrolment)
                relatives.introduce(self.enrolment)
            self._follow_register()
            migration.remove_old_files(self.paths)

    def unlock_key(self) -> SigningKey:
        """Call it before any entry is drawn up: it may ask for a passphrase, and it upgrades an older log."""
        self.require_live()
        key, before = self.current_key(), self.book.format
        if before < FORMAT and not self.book.awaits_nonce:
            is_whole = before == 1 and not any(self.inspection.losses())
            with self.appending():
                if entries := migration.upgrade_entries(
                    self.book, is_whole
                ):  # unless another process just did
                    self.commit(entries)
                    self.warnings.append(migration.MIGRATED.format(before))
        return key

    def require_live(self) -> None:
        if live := self.enrolment.live_place():
            raise InputError(
                f"{self.paths.root} is a second copy of the run at {live}, and two copies that sign would "
                "fork its log. Use that one, or make this one the live run with `poul restore "
                f"{self.paths.root}`"
            )

    def current_key(self) -> SigningKey:
        current = self.state.log.keys[-1]
        if self._key is None or public_key(self._key) != current:
            given = self.access.key
            if self.access.may_lack_key and keyring.location(self.paths, current).is_file():
                given = None
            self._key = keyring.find(self.paths, current, given, self.access.passphrase)
        return self._key

    @contextmanager
    def appending(self) -> Iterator[None]:
        """Inside this, the state is current, and nobody else appends to the log or to the register."""
        _require_in_place(self.paths)
        outermost = not self._lock.is_locked
        with self.enrolment.locked(), self._lock:
            if outermost:
                self.state.refresh()
                self._follow_register()
            yield

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        """Takes the run's lock, and first finishes any erasure that was cut short."""
        with locked(self.paths, self._only_looks):
            with self.appending():
                self.inspection = Inspection(self.state)
            self.warnings += self.settle()
            yield

    def applied(self) -> Cursor:
        """The point in the register's journal up to which the log has all that it calls for."""
        people, cursor = self.enrolment.people, self.state.notes.applied or self.enrolment.link.since
        if people.journal.has(cursor):
            return cursor
        if not people.knows(cursor.event) and not people.holds(INCOMPLETE):
            people.append([Asked(new_id(), INCOMPLETE)])
        return START

    def adopt(self, newer: bytes, source: Path) -> None:
        """Takes over the entries that follow the log's last head in a newer copy of it."""
        reader = self.state.log.reader
        trial = replace(reader, tree=MerkleTree(reader.tree.size, reader.tree.frontier()), heads=[])
        try:
            entries = [signed.entry for signed in trial.read(newer)]
        except (Invalid, Undecidable) as error:
            raise InputError(f"{source} cannot be used: {error}") from error
        if not entries:
            return
        self.state.notes.adopted_from = self.state.notes.adopted_from or self.book.size
        self.save_notes()
        if any(isinstance(entry, Release) for entry in entries):  # the older model would look like a cheat
            disk.remove_all([self.paths.model])
        self.has_caught_up = True
        self.append(newer[: trial.length - reader.length], reader.length)
        self._bar_adopted()

    def commit(self, entries: Sequence[Entry], key: SigningKey | None = None) -> None:
        """Signs the entries under one head, once the rulebook has allowed each. After an error, stop."""
        signer = key or self.current_key()
        with self.appending():
            self.require_live()
            for entry in entries:
                self.judge(entry)
                self.book.admit(entry)
            reader = self.state.log.reader
            frames, head = signed_frames(entries, self.book.origin, reader.tree, signer)
            self._appended.append((reader.length + len(frames), head, entries))
            self._key = signer
            # The head follows only once its entries are durable, so a signed head is never cut away.
            self._write(frames, reader.length)
            self.append(head, reader.length + len(frames))

    def judge(self, entry: Entry) -> None:
        try:
            self.book.judge(entry)
        except Invalid as error:
            raise InputError(f"poul did not sign this, since an auditor would reject it: {error}") from error

    def append(self, signed: bytes, offset: int) -> None:
        self._write(signed, offset)
        self.state.catch_up()
        self._record()
        timestamps.request_timestamp(self.paths.root)

    def has_logged(self, kind: type[Entry]) -> bool:
        """Whether a head that this writer signed over such an entry is in the file, whatever failed since."""
        with suppress(OSError), self.paths.log.open("rb") as log:
            for offset, head, entries in self._appended:
                log.seek(offset)
                if log.read(len(head)) == head and any(isinstance(entry, kind) for entry in entries):
                    return True
        return False

    def save_index(self) -> None:
        with self._lock:
            self.state.private.save_index(self.state.index)

    def save_notes(self) -> None:
        """Call it inside `appending`."""
        state = self.state
        disk.remove_all([self.paths.outbox])  # before the bookmark passes the leaves that its receipts need
        state.outbox, state.notes.bookmark = outbox.Outbox(), state.log.bookmark()
        state.private.save_notes(state.notes)
        state.log.keep()

    def settle(self) -> list[str]:
        """Brings every file in line with the log. Safe to repeat from any point. Returns what it mended."""
        try:
            mended = settlement.settle(self.state, self.inspection)
        finally:
            restored = self._settle_private()
        self.inspection.save()
        return restored + mended

    def _settle_private(self) -> list[str]:
        folders = self.paths.private, self.paths.private / SPARE
        self.state.index.erase_served(self.book)
        restored = self._restored(self.paths.index)
        with self._lock:
            self.save_index()
            self.state.log.drop_unused()
            disk.remove_all(path for folder in folders for path in folder.glob(f"*{disk.TEMPORARY}"))
        keyring.drop_earlier(self.paths, self.state.log.keys)
        return restored

    def _settle_link(self) -> None:
        """Gives a run of an earlier release its register, and mends a faulty copy of the link."""
        enrolment, private = self.enrolment, self.state.private
        if isinstance(private, migration.OldFiles) and not private.is_migrated:
            relatives.look_around(enrolment)
            own = People(enrolment.journal)
            own.append(private.inherited_events(self.state.index, self.book))
            self.save_index()
            if not enrolment.has_link:
                enrolment.link = msgspec.structs.replace(enrolment.link, since=own.end)
        elif not enrolment.has_link and not migration.has_old_files(self.paths):
            raise InputError(
                f"{self.paths.register} and its second copy are missing or damaged, so the run does not know "
                "its register. Put one back from a backup"
            )
        if enrolment.file.faulty:
            self.warnings += [f"{enrolment.file.faulty[0]} was {RESTORED}"] if enrolment.has_link else []
            enrolment.link.save(self.paths)

    def _follow_register(self) -> None:
        """A run that is behind its register catches up. Then each gets what it lacks of the other."""
        enrolment = self.enrolment
        if newer := enrolment.newer_log(self.state.log):
            self._deliver()
            self.adopt(newer, enrolment.log_copy())
        self._record()
        if self.book.retirement:
            self._stop_as_retired()
        known = self.state.notes.applied or enrolment.link.since
        enrolment.exchange_people(known)
        if self.state.notes.adopted_from:
            self._bar_adopted()
        if not enrolment.people.knows((key := KeyAdded.of(self.state.index.secrets.index_key)).id):
            enrolment.people.append([key])

    def _stop_as_retired(self) -> None:
        """After a crash, or for a backup that has come back."""
        retirement.mark(self.paths)
        with suppress(Busy):
            finish_retirement(self.access)
        raise retirement.Retired(self.paths)

    def _bar_adopted(self) -> None:
        """The people of requests that a newer log has and the register does not, because it was lost too."""
        book, people, events = self.book, self.enrolment.people, []
        returned = {asker for entry in book.returns.values() for asker in map(bytes, as_rows(entry.askers))}
        for index, request in book.requests.items():
            is_known = request.asker in returned or people.knows_asker(request.asker)
            if index >= self.state.notes.adopted_from and not is_known:
                bars, facts = map(b"".join, bars_of_request(request, book.membership, self.state.index))
                name = tagged("adopted-request", book.origin, index)[:ID_BYTES]
                asked = Asked(name, bars, facts, request.asker, request.received)
                events.append(msgspec.structs.replace(asked, of_records=request.owner is None))
        people.append(events)

    def _restored(self, *paths: Path) -> list[str]:
        return [f"{path} was {RESTORED}" for path in self.state.private.faulty_copies(*paths)]

    def _write(self, data: bytes, offset: int) -> None:
        disk.write(self.paths.log, data, offset=offset)
        disk.sync(self.paths.log)

    def _record(self) -> None:
        """Cuts a torn tail, delivers the receipts that are due, and saves what follows from the log."""
        state = self.state
        if state.log.torn:
            self._write(b"", state.log.reader.length)
            state.log.torn = False
        elif state.notes.bookmark != state.log.bookmark():
            disk.sync(self.paths.log)  # nothing may follow from a head that a power cut could still take back
        self.enrolment.copy_log(state.log)
        self._deliver()
        self.save_notes()

    def _deliver(self) -> None:
        state, directory = self.state, Path(self.state.outbox.directory)
        if self.other_directory and not directory.is_dir():
            directory = self.other_directory
        site, due = remembered_site(self.paths.root), state.outbox.due(self.book).items()
        receipts = [outbox.receipt_of(state.log, state.index.secrets, *own, site) for own in due]
        if receipts and self.courier and directory == self.other_directory:
            self.courier(receipts)
        else:
            self.receipts += [outbox.deliver(receipt, self.book, directory) for receipt in receipts]
