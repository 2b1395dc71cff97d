"""The one process that may write to a run. Opening it first finishes whatever a crash interrupted."""

import datetime
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import filelock

from poul.protocol.errors import InputError, Invalid
from poul.protocol.limits import Limits
from poul.protocol.log.entries import Entry, Rotation
from poul.protocol.log.frames import Reader, signed_frames
from poul.protocol.log.merkle import Tree
from poul.protocol.log.signing import SigningKey, public_key
from poul.support.keys import Passphrase
from poul.trainer.journal import outbox, settlement
from poul.trainer.journal.ledger import Ledger
from poul.trainer.journal.outbox import Outbox
from poul.trainer.store import disk, keyring
from poul.trainer.store.state import Export, Paths, State, load, save

# The trainer's own log is not hostile, and may outgrow what an auditor takes by default.
OWN_LOG = Limits(entry_bytes=2**32, entries=2**62)


class Busy(InputError):
    """Another process is writing to the run."""


@dataclass(frozen=True)
class Access:
    """A run, and how to get at its signing key."""

    root: Path
    key: Path | None = None
    passphrase: Passphrase = None


def today() -> datetime.date:
    return datetime.datetime.now(datetime.UTC).date()


def require_run(paths: Paths) -> None:
    if not paths.log.is_file():
        raise InputError(
            f"{paths.root} is not a run: it has no {paths.log.name}. Give a directory of `poul record`"
        )
    if not paths.secrets.is_file():
        raise InputError(f"{paths.root} lacks its private/ directory, so it can be verified but not changed")


@contextmanager
def locked(paths: Paths) -> Iterator[None]:
    lock = filelock.FileLock(paths.lock, timeout=0, thread_local=False)
    try:
        lock.acquire()
    except filelock.Timeout as error:
        raise Busy(f"another command is writing to {paths.root}; run this one when it has ended") from error
    try:
        yield
    finally:
        lock.release()


@contextmanager
def writing(access: Access, receipts: Path | None = None) -> Iterator["Writer"]:
    """`receipts` takes any that a crash held back, if the directory that they were meant for is gone."""
    paths = Paths(access.root)
    require_run(paths)
    with locked(paths):
        paths.private.chmod(0o700)  # a copy or a checkout may have lost it
        writer = Writer(access)
        writer.catch_up(receipts)
        yield writer


class Writer:
    def __init__(self, access: Access) -> None:
        self.access = access
        self.paths = Paths(access.root)
        self.ledger = Ledger(self.paths)
        self.state = self.ledger.state
        self.receipts: list[Path] = []

    @cached_property
    def key(self) -> SigningKey:
        return keyring.find(self.paths, self.state.key, self.access.key, self.access.passphrase)

    def commit(self, entries: Sequence[Entry], key: SigningKey | None = None) -> None:
        """Log the entries under one head, and do all that follows from them."""
        tree = Tree(self.state.entries, self.state.frontier)
        frames, head = signed_frames(entries, self.ledger.origin, tree, key or self.key)
        # The head follows only once its entries are durable, so a signed head is never cut away.
        self.append(frames)
        self.append(head, self.state.length + len(frames))
        self.catch_up()

    def append(self, data: bytes, offset: int | None = None) -> None:
        disk.write(self.paths.log, data, offset=offset or self.state.length)
        disk.sync(self.paths.log)

    def catch_up(self, receipts: Path | None = None) -> None:
        """Apply what the log holds beyond the state, cut a torn tail, and finish any erasure."""
        if tail := self._tail():
            self._apply(tail, receipts)
        self._clear_leftovers()
        if self.state.unsettled and self.state.released:
            settlement.settle(self.ledger, self.state.released)
            self.state.unsettled, self.state.to_erase, self.state.to_sweep = False, [], set()
            self.save()

    def save(self) -> None:
        save(self.paths.state, self.state)

    def rotate(self, new: SigningKey, source: Path | None) -> None:
        if public_key(new) in (self.state.key, self.ledger.seal.key):
            raise InputError("the run has used this key already; make a new one with `poul keygen`")
        self.ledger.require_seed()  # the nonce must follow the seal directly
        rotation = Rotation.sign(self.ledger.origin, self.state.entries, self.key, new)
        keyring.keep(self.paths, new, source)
        self.commit([rotation], new)
        self.key = new
        keyring.drop_all_but(self.paths, self.state.key)

    def register_export(self, path: Path) -> None:
        """Remember a copy of the evidence, so that `status` can say when it holds someone forgotten."""
        export = Export(
            str(path.resolve()), today().isoformat(), sum(self.state.rosters), len(self.state.pending)
        )
        self.state.exports = [*(other for other in self.state.exports if other.path != export.path), export]
        self.save()

    def discard_unlogged(self) -> None:
        """After a refusal. If the log has grown, what to keep is for the next writer to decide."""
        if self.paths.log.stat().st_size == self.state.length and load(self.paths.state, State) == self.state:
            self._clear_leftovers()

    def reader(self) -> Reader:
        state = self.state
        tree = Tree(state.entries, state.frontier)
        return Reader(self.ledger.origin, state.key, tree, state.length, limits=OWN_LOG)

    def _tail(self) -> bytes:
        head = self.state.head.encode()
        with self.paths.log.open("rb") as log:
            log.seek(self.state.length - len(head))
            if log.read(len(head)) != head:
                raise InputError(
                    f"{self.paths.log} lacks the last head that this run signed, and writing to it would "
                    "fork the log; put the newest log.bin back"
                )
            return log.read()

    def _apply(self, tail: bytes, receipts: Path | None) -> None:
        state, reader = self.state, self.reader()
        try:
            entries = list(reader.read(tail))
        except Invalid as error:
            raise InputError(
                f"{self.paths.log} cannot be continued: {error}. Put an intact copy back"
            ) from error
        if reader.length < state.length + len(tail):
            self.append(b"", reader.length)
        if reader.head is None:
            return
        disk.sync(self.paths.log)  # no receipt for a head that a power cut could still take back
        waiting = load(self.paths.outbox, Outbox) if self.paths.outbox.exists() else Outbox()
        due = {}
        for signed in entries:
            draft = waiting.drafts.get(signed.index)
            if draft and draft.request == signed.stored:
                due[signed.index] = draft
            self.ledger.apply(signed, waiting.ticket if signed.index in due else "")
        self.ledger.flush()
        state.length, state.head = reader.length, reader.head.note
        state.entries, state.frontier = reader.tree.size, reader.tree.frontier()
        directory = receipts if receipts and not Path(waiting.directory).is_dir() else Path(waiting.directory)
        self.receipts += [outbox.deliver(self.ledger, reader.tree, *item, directory) for item in due.items()]
        self.save()

    def _clear_leftovers(self) -> None:
        """Rows that are placed or were never logged, and the drafts of receipts."""
        unlogged = self.paths.roster(len(self.state.rosters))
        leftovers = [self.paths.outbox, unlogged, *self.paths.private.glob(f"*{disk.TEMPORARY}")]
        if not self.ledger.awaits_nonce:
            leftovers += self.paths.private.glob("incoming-*")
        if present := [path for path in leftovers if path.exists()]:
            for path in present:
                disk.remove(path)
            disk.sync(self.paths.private)
