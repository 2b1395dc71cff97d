"""A successor's copies of the logs that it supersedes. They grow until those runs are retired."""

from contextlib import suppress
from pathlib import Path

from poul.protocol.errors import PoulError
from poul.protocol.files.evidence import earlier_log_name
from poul.protocol.log.entries import Predecessor
from poul.protocol.log.frames import Log, read_log
from poul.protocol.rulebook import Rulebook
from poul.store.evidence.evidence_files import OWN_FILES
from poul.store.paths import Paths
from poul.store.register.directory import RegisterDirectory
from poul.store.register.enrolment import extend_copy
from poul.store.state import RunState
from poul.support import disk


def earlier_origins(state: RunState) -> tuple[str, ...]:
    """The oldest comes first. poul 0.2 noted only the last."""
    link = state.book.seal.supersedes
    return state.index.secrets.earlier or ((link.origin,) if link else ())


def copy_of(paths: Paths, origin: str) -> Path:
    return paths.root / earlier_log_name(origin)


def copy_logs(old: RunState, successor: Paths) -> None:
    logs = {origin: copy_of(old.paths, origin) for origin in earlier_origins(old)}
    for origin, source in (logs | {old.book.origin: old.paths.log}).items():
        if source.is_file():
            disk.make_directory(copy_of(successor, origin).parent)
            disk.replace(copy_of(successor, origin), source.read_bytes())


def sound_copies(state: RunState, register: RegisterDirectory | None) -> list[tuple[Log, bytes]]:
    """From the newest back, as far as they are whole. The register's copy stands in for a damaged one."""
    refresh(state, register)
    found, link = [], state.book.seal.supersedes
    while link:
        path = copy_of(state.paths, link.origin)
        read = _read(path, link)
        if read is None and register and (read := _read(register.log_of(link.origin), link)):
            with suppress(OSError):
                disk.replace(path, read[1])
        if read is None:
            break
        found.append(read)
        link = read[0].seal.supersedes
    return found


def private_books(state: RunState) -> tuple[list[Rulebook], bool]:
    """For a private run: the earlier ones that spent an epsilon too, and whether that is all of them."""
    if not state.plan.privacy or not state.book.seal.supersedes:
        return [], True
    logs, books = [log for log, _ in sound_copies(state, None)], []
    for log in logs:
        if log.seal.plan.privacy:
            books.append(Rulebook(log.origin, log.seal, OWN_FILES))
            for entry in log.entries[1:]:
                books[-1].admit(entry)
    return books, bool(logs) and not logs[-1].seal.supersedes and len(books) == len(logs)


def _read(path: Path, link: Predecessor) -> tuple[Log, bytes] | None:
    with suppress(OSError, PoulError):
        log = read_log(data := path.read_bytes(), OWN_FILES)
        if log.origin == link.origin and log.tree.begins_with(link.size, link.root):
            return log, data[: len(data) - log.torn_bytes]
    return None


def refresh(state: RunState, register: RegisterDirectory | None) -> None:
    """Brings each copy up to the register's. Nothing else waits for it, so a full disk is no error."""
    for origin in earlier_origins(state) if register else ():
        assert register
        source, copy = register.log_of(origin), copy_of(state.paths, origin)
        with suppress(OSError), register.lock():
            if (length := source.stat().st_size) >= (copy.stat().st_size if copy.exists() else 0):
                disk.make_directory(copy.parent)
                extend_copy(source, copy, length)
