"""Opening a run, and the other runs of its register. Each first logs whatever it has missed."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from poul.protocol.errors import InputError, PoulError
from poul.protocol.log.entries import Request, Revision
from poul.protocol.membership import NEVER
from poul.protocol.samplers import Indices
from poul.protocol.wording import counted
from poul.store.chain import earlier_origins
from poul.store.register.directory import RegisterDirectory, holds_run
from poul.store.register.journal import LabelFiles, Progress, ending
from poul.store.register.people import People
from poul.store.register.relatives import places_of_relatives
from poul.store.retirement import Retired, is_retired
from poul.store.writer import Access, Writer
from poul.support.deadlines import today
from poul.support.keys import Passphrase
from poul.trainer.people.entries import Logged, log_events
from poul.trainer.people.lookup import RunNames

NO_REGISTER = (
    "the run's register {} is missing, so the request has reached no other run. Put the register back, or "
    "make it again with `poul join RUN --register DIR` for each run"
)


def open_run(access: Access, receipts: Path | None = None) -> Writer:
    writer = Writer(access, receipts)
    catch_up(writer)
    return writer


@contextmanager
def writing(access: Access, receipts: Path | None = None) -> Iterator[Writer]:
    """For the one command that trains and erases."""
    writer = Writer(access, receipts)
    with writer.exclusive():
        catch_up(writer)
        yield writer


def catch_up(writer: Writer) -> None:
    """Logs what the run has missed, and finishes a request that a crash cut off between two runs."""
    if writer.enrolment.live_place():
        return
    with writer.appending():
        log_missed(writer)
        if (runs := Runs.around(writer)).is_finished():
            return
        with runs.appending(writer.other_directory):
            logged = runs.log_events()
    writer.warnings += [
        f"{other.paths.root} still holds someone who asked to be forgotten; `poul forget` on it retrains it"
        for other in runs.writers[1:]
        if other in logged and any(removal.positions for removal in logged[other].requests.values())
    ]
    writer.receipts += [path for other in runs.writers[1:] for path in other.receipts]
    writer.warnings += runs.faults()


def log_missed(writer: Writer, run: RunNames | None = None) -> Logged:
    with writer.appending():
        if (first := writer.state.notes.adopted_from) and not writer.book.awaits_nonce:
            nameless = writer.state.nameless()
            later = nameless[writer.book.membership.added_at[nameless] >= first]
            writer.warnings += withdraw(writer, later, "were added after this backup was taken")
            writer.state.notes.adopted_from = 0
            writer.save_notes()
        _log_carried(writer)
        return log_events(writer, run)


def _log_carried(writer: Writer) -> None:
    """A successor lacks these people from the start, but their deadlines run on until it has released."""
    book, carried = writer.book, writer.state.index.secrets.carried
    if carried and not book.requests and not book.awaits_nonce:
        writer.unlock_key()
        writer.commit([Request(b"", received, asker=asker) for asker, received in carried])


def withdraw(writer: Writer, positions: Indices, fate: str) -> list[str]:
    """Logs a revision without the records that this run can no longer train on. Returns a warning."""
    membership = writer.book.membership
    with writer.appending():
        if not len(positions := positions[membership.removed_at[positions] == NEVER]):
            return []
        writer.unlock_key()
        writer.commit([Revision(today().isoformat(), membership.commitments[np.sort(positions)].tobytes())])
    return [f"{counted(len(positions), 'record')} {fate}, and a revision has withdrawn them. Add them again"]


def absence_of(origin: str, place: Path, register: Path) -> str:
    """For one of `Runs.gone`, with the remedy."""
    if holds_run(place, origin):
        return (
            f"{place} has the same people, but is not in this register. If an earlier release recorded it, "
            f"`poul forget {place}` brings it in. Otherwise `poul join` both runs to one register"
        )
    is_listed = RegisterDirectory(register).place_of(origin) == place
    where = f"{place} is not there" if place.is_absolute() else "a run that was superseded is not known here"
    return (
        f"{where}. If that run lies elsewhere, give its directory to `poul forget`. If it was deleted, say "
        f"so with `poul retire {place if is_listed and not place.exists() else origin} --register {register}`"
    )


class Runs:
    """The live runs of one register. If a request was sent to one of them, that one comes first."""

    def __init__(self, register: RegisterDirectory | None, writers: Sequence[Writer], access: Access) -> None:
        self.register, self.writers, self._access = register, list(writers), access
        self.addressed = writers[0] if writers else None
        self.gone: dict[str, Path] = {}  # by origin; it may have been deleted, or only be out of reach
        self.failed: dict[Path, str] = {}
        self._unopened: set[str] = set()

    @classmethod
    def around(cls, writer: Writer) -> "Runs":
        return cls(writer.enrolment.register, [writer], writer.access)

    @classmethod
    def of_register(cls, path: Path, key: Path | None = None, passphrase: Passphrase = None) -> "Runs":
        (register := RegisterDirectory(path)).require()
        return cls(register, [], Access(path, key, passphrase, register.path))

    @property
    def path(self) -> Path:
        return self._access.root

    @property
    def people(self) -> People:
        if self.writers:
            return self.writers[0].enrolment.people
        assert self.register
        return self.register.people()

    @property
    def origins(self) -> list[str]:
        """Of every run, also one that is out of reach."""
        return [*(writer.book.origin for writer in self.writers), *self.gone, *self._unopened]

    @property
    def label_files(self) -> list[LabelFiles]:
        """New ones go to the first."""
        own = [LabelFiles(writer.paths.private) for writer in self.writers]
        return [LabelFiles(self.register.path), *own] if self.register else own

    def access_to(self, place: Path) -> Access:
        return replace(self._access, root=place, may_lack_key=True)

    def open_others(self, receipts: Path | None = None) -> None:
        """Those that are not open yet. One that cannot be opened holds up no other."""
        known = {writer.book.origin for writer in self.writers}
        self.gone, self.failed, self._unopened = {}, {}, set()
        for origin, place in self.register.places().items() if self.register else ():
            if origin in known:
                continue
            if not holds_run(place, origin):
                self.gone[origin] = place
                continue
            try:
                self.writers.append(Writer(self.access_to(place), receipts))
            except Retired:
                continue
            except (PoulError, OSError) as error:
                self.failed[place] = str(error)
                self._unopened.add(origin)
        self.gone |= self._unmet_relatives() if self.register else {}

    def _unmet_relatives(self) -> dict[str, Path]:
        """Predecessors and successors that the register does not have. An origin stands in for no place."""
        relatives = {origin: Path(origin) for own in self.writers for origin in earlier_origins(own.state)}
        for writer in self.writers:
            relatives |= places_of_relatives(writer.paths)
        return {
            origin: place
            for origin, place in relatives.items()
            if origin not in self.origins
            and not self.people.knows(ending(origin).id)
            and not (holds_run(place, origin) and is_retired(place))
        }

    @contextmanager
    def appending(self, receipts: Path | None = None) -> Iterator[None]:
        """Inside this, every run is current, and nobody else appends to any of them."""
        with ExitStack() as stack:
            if self.register:
                stack.enter_context(self.register.lock())
            self.open_others(receipts)
            for writer in list(self.writers):
                with self._surviving(writer):
                    stack.enter_context(writer.appending())
            yield

    def log_events(self, looked_up: Sequence[RunNames] = ()) -> dict[Writer, Logged]:
        """Call it inside `appending`. It goes round until no run teaches the register another name."""
        logged = {writer: Logged() for writer in self.writers}
        names, end = {run.state: run for run in looked_up}, None
        while end != (end := self.people.end):
            for writer in list(self.writers):
                with self._surviving(writer):
                    logged[writer].extend(log_missed(writer, names.pop(writer.state, None)))
        if not self.failed and not self.gone and not any(writer.book.awaits_nonce for writer in self.writers):
            self._finish()
        return logged

    def require_any(self) -> None:
        """Without an index, no name can be followed or checked, and nobody gets a receipt."""
        if not self.writers and (self.gone or self.failed):
            causes = "".join(f"\n{text}" for text in (*self.faults(), *self.absences()))
            raise InputError(f"no run of the register can be reached, so nothing was changed{causes}")

    def faults(self) -> list[str]:
        return [f"{place} could not log what it owes: {fault}" for place, fault in self.failed.items()]

    def absences(self) -> Iterator[str]:
        """Why a request may have missed a run that holds the person."""
        if self.register:
            yield from (absence_of(*run, self.register.path) for run in self.gone.items())
        elif (own := self.addressed) and (missing := own.enrolment.directory):
            has_others = own.enrolment.is_named or self._unmet_relatives()
            yield from [NO_REGISTER.format(missing.path)] if has_others else ()

    def delays(self) -> list[str]:
        return [
            f"{writer.paths.root} waits for its nonce, and logs the request before its first training"
            for writer in self.writers
            if writer.book.awaits_nonce
        ]

    def _finish(self) -> None:
        """The names that the receipts needed are erased."""
        if not self.is_finished():
            for files in self.label_files:
                files.erase()
            self._progress().save(self.people.end)

    def _progress(self) -> Progress:
        return Progress(self.register.path if self.register else self.writers[0].paths.private)

    def is_finished(self) -> bool:
        return self._progress().read() == self.people.end

    @contextmanager
    def _surviving(self, writer: Writer) -> Iterator[None]:
        try:
            yield
        except (PoulError, OSError) as error:
            if writer is self.addressed:
                raise
            if not isinstance(error, Retired):
                self.failed[writer.paths.root] = str(error)
                self._unopened.add(writer.book.origin)
            self.writers.remove(writer)  # it must not go on after an error
