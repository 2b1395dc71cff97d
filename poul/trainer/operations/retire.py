"""Closing a run's log and erasing all else, once a successor has taken over or a trial is given up."""

from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from poul.protocol.errors import InputError
from poul.protocol.log.entries import Retirement
from poul.protocol.log.frames import read_log
from poul.protocol.wording import counted, listing
from poul.store import chain, keyring, retirement, timestamps
from poul.store.evidence.evidence_files import OWN_FILES
from poul.store.paths import Paths
from poul.store.register.directory import RegisterDirectory, holds_run
from poul.store.register.journal import ending
from poul.store.writer import Access, Writer, finish_retirement, locked
from poul.support.deadlines import today
from poul.trainer.people.runs import Runs

AWAITS_NONCE = "an earlier release sealed it, and only a nonce may follow"


@dataclass(frozen=True)
class Retiring:
    """What `retire` did. All is empty for a run that was retired already, or whose directory is gone."""

    head: str | None = None  # of the closed log
    successors: list[str] = field(default_factory=list)  # the live runs that descend from it
    warnings: list[str] = field(default_factory=list)


def retire(access: Access, abandon: bool = False) -> Retiring:
    """`abandon` allows what could lose a model that is still needed."""
    paths = Paths(access.root)
    if not paths.log.exists() and not paths.private.exists():
        return _drop(access)
    done = Retiring()
    with suppress(retirement.Retired):
        writer = Writer(access)
        with locked(paths):
            done = _close(writer, abandon)
    finish_retirement(access)
    return done


def _drop(access: Access) -> Retiring:
    """By its place or its origin. The register keeps the log, so a backup that comes back can catch up."""
    if access.register is None:
        raise InputError(
            f"{access.root} is not a run. If it was deleted, give --register, which then stops waiting"
        )
    (register := RegisterDirectory(access.register)).require()
    with register.lock():
        (runs := Runs.of_register(register.path, access.key, access.passphrase)).open_others()
        name, place = access.root.as_posix(), access.root.resolve()
        gone = [o for o, at in runs.gone.items() if (o == name or at == place) and not holds_run(at, o)]
        if not gone:
            raise InputError(
                f"{register.path} waits for no run at {access.root}; `poul status` lists its runs"
            )
        for origin in gone:
            register.release(origin)
        with runs.appending():
            runs.log_events()  # each run learns of it, and the names that waited for that one are erased
    return Retiring(warnings=[f"nothing was at {access.root} to erase, so delete any backup of it yourself"])


def _close(writer: Writer, abandon: bool) -> Retiring:
    writer.require_live()
    state, runs = writer.state, Runs.around(writer)
    key_fault = _key_fault(writer)
    with runs.appending():
        if not key_fault:
            runs.log_events()
        heirs = [other for other in runs.writers if state.book.origin in chain.earlier_origins(other.state)]
        entry = _closing_entry(writer, heirs)
        if not abandon and (doubt := _doubt(writer, runs, heirs, key_fault)):
            raise InputError(f"{doubt}. Nothing was changed; --abandon erases the run all the same")
        if not key_fault:
            writer.commit([entry])
        runs.people.append([ending(state.book.origin)])
        for other in runs.writers:  # a default register may be lost before their next command
            other.enrolment.exchange_people(other.applied())
        for heir in heirs:
            chain.refresh(heir.state, runs.register)
    warnings = [*writer.warnings, *timestamps.finish(writer.paths.root)]
    retirement.mark(writer.paths, [heir.paths.root for heir in heirs])
    if key_fault:
        warnings.append(f"the log has no closing entry, since {key_fault}")
    if copies := [export.path for export in state.notes.exports.values() if Path(export.path).exists()]:
        warnings.append(
            f"no later request will reach these copies of its data or model; delete {listing(copies)}"
        )
    return Retiring(state.log.head.note, [str(heir.paths.root) for heir in heirs], warnings)


def _key_fault(writer: Writer) -> str | None:
    if writer.book.awaits_nonce and writer.book.format < 3:
        return AWAITS_NONCE
    if fault := keyring.fault(writer.paths, writer.state.log.keys[-1], writer.access.key):
        return " ".join(fault)
    writer.unlock_key()
    return None


def _closing_entry(writer: Writer, heirs: list[Writer]) -> Retirement:
    """It names the next log of the chain, which may be retired itself."""
    root, successors = writer.paths.root, {}
    for heir in heirs:
        line = [*chain.earlier_origins(heir.state), heir.book.origin]
        successors[line[line.index(writer.book.origin) + 1]] = heir
        if keyring.location(heir.paths, heir.state.log.keys[-1]).is_relative_to(
            writer.paths.private.resolve()
        ):
            raise InputError(f"{heir.paths.root} signs with a key inside {root}; first `poul rotate` it")
        if not heir.book.release or heir.book.pending:
            owed = counted(len(heir.book.pending), "pending request") if heir.book.release else "no release"
            raise InputError(
                f"its successor {heir.paths.root} has {owed}; `poul status {heir.paths.root}` says how to "
                "go on. If that was only a trial, retire it first. Nothing was changed"
            )
    if len(successors) > 1:
        places = listing([str(heir.paths.root) for heir in successors.values()])
        raise InputError(f"{root} has several successors, {places}; first retire those that you do not keep")
    for origin, heir in successors.items():
        is_direct = origin == heir.book.origin
        seal = (
            heir.book.seal
            if is_direct
            else read_log(chain.copy_of(heir.paths, origin).read_bytes(), OWN_FILES).seal
        )
        return Retirement(today().isoformat(), origin, seal.key)
    return Retirement(today().isoformat())


def _doubt(writer: Writer, runs: Runs, heirs: list[Writer], key_fault: str | None) -> str | None:
    links = [heir.book.seal.supersedes for heir in heirs]
    if key_fault and not any(link and not link.signature for link in links):
        remedy = "" if key_fault == AWAITS_NONCE else f". {keyring.REMEDY}"
        return f"its log cannot be closed, since {key_fault}{remedy}"
    if heirs:
        return None
    earlier = set(chain.earlier_origins(writer.state))
    if unreached := [*runs.failed, *(at for origin, at in runs.gone.items() if origin not in earlier)]:
        return f"{unreached[0]} cannot be opened, and may be its successor"
    if earlier.isdisjoint(other.book.origin for other in runs.writers):
        return f"no run of its register supersedes {writer.paths.root}, so no model would be left"
    return None
