"""Moving a run into a register that it shares with others, and saying that its ids are people."""

from pathlib import Path

from poul.protocol.errors import InputError
from poul.protocol.wording import listing
from poul.store.register.directory import NEEDS_OWNERS, RegisterDirectory
from poul.store.register.enrolment import RegisterLink
from poul.store.writer import Access, Writer
from poul.trainer.outcome import Outcome, outcome
from poul.trainer.people.runs import open_run, writing


def join(access: Access, path: Path | None, ids_are_people: bool) -> Outcome:
    """It logs the requests that the run has missed. `poul forget RUN` then honours them."""
    if path is None and not ids_are_people:
        raise InputError("give --register DIR, --ids-are-people, or both")
    with writing(access) as writer:
        writer.require_live()
        if ids_are_people:
            _declare(writer)
        if path is None:
            return outcome(writer)
        warnings = _move(writer, RegisterDirectory(path))
        return outcome(open_run(access), notes=[*writer.warnings, *warnings])


def _declare(writer: Writer) -> None:
    secrets = writer.state.index.secrets
    if secrets.numbered or secrets.ownership == "owners":
        has = "owners already" if secrets.has_owners else "no ids, only the numbers that poul gave its rows"
        raise InputError(f"the run has {has}; leave --ids-are-people out")
    if secrets.ownership == "none" and writer.book.requests:
        raise InputError(
            "the run has forgotten records without knowing that they were people. Record it again with "
            "--supersedes, and with the id's own column as --owner"
        )
    writer.state.index.declare(ownership="ids")
    writer.save_index()


def _move(writer: Writer, register: RegisterDirectory) -> list[str]:
    enrolment, secrets = writer.enrolment, writer.state.index.secrets
    if not secrets.has_owners:
        raise InputError(f"{NEEDS_OWNERS}. If each record is a person, give --ids-are-people")
    register.require_outside(writer.paths.root)
    register.create()
    with register.lock():
        people = register.people()
        is_foreign = people.bars_anyone() and secrets.index_key not in people.index_keys()
    with writer.appending():
        old, has_bars = enrolment.register, enrolment.people.bars_anyone()
        RegisterLink(named=str(register.path), since=enrolment.link.since).save(writer.paths)
        if old and old.path != register.path:
            old.forward(writer.book.origin, register)
            old.drop(writer.book.origin)
        register.unforward(writer.book.origin)
    warnings = []
    if is_foreign:
        warnings.append(
            "this run hashes names under a key of its own, so it cannot look up those who asked before it "
            "joined. Forget them again by name, or `poul sync` the run, which leaves them out"
        )
    if has_bars and secrets.index_key not in people.index_keys() and register.places():
        warnings.append(
            "those who asked in this run stay out of all new data, but cannot be looked up in the records "
            "that the register's other runs hold already. Forget them again by name, or `poul sync` those "
            "runs"
        )
    if old and old.path != register.path and old.places():
        left = listing([str(place) for place in old.places().values()])
        warnings.append(f"requests to this run no longer reach {left}; `poul join` those too")
    return warnings
