"""Starting a run. Until log.bin appears, in one rename, a failure leaves nothing behind."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from poul.data import Records, risk
from poul.engine.tables import load_recipe
from poul.learners.table import family_of
from poul.protocol import wire
from poul.protocol.class_names import CoveredSchema
from poul.protocol.commitments import schema_commitment, secret_commitment
from poul.protocol.errors import InputError, PoulError
from poul.protocol.files import evidence
from poul.protocol.hashing import DIGEST_BYTES, SALT_BYTES
from poul.protocol.log.entries import FORMAT, FORMAT_3, Entry, Release, Seal, as_rows
from poul.protocol.log.frames import origin_of, read_log
from poul.protocol.log.signing import SigningKey, public_key
from poul.protocol.schema import NEWEST_FORMAT
from poul.store import keyring, migration
from poul.store.classes import stored_schema
from poul.store.entropy import Entropy
from poul.store.evidence import evidence_files
from poul.store.evidence.incoming import Incoming
from poul.store.notes import Notes
from poul.store.own_log import begin_log
from poul.store.paths import Paths
from poul.store.people.index import Index, Secrets, Settled
from poul.store.people.intake import Intake
from poul.store.people.names import NAME_BYTES, NEWEST_SPELLING
from poul.store.private import PrivateFiles
from poul.store.register import relatives
from poul.store.register.directory import NEEDS_OWNERS
from poul.store.retirement import is_retired
from poul.store.writer import Access, locked
from poul.support import disk
from poul.support.keys import load_private_key
from poul.support.memory import return_freed_memory
from poul.support.pretrained import POINTER
from poul.trainer.operations import advice
from poul.trainer.operations.enrol import enrolling
from poul.trainer.operations.proposal import Proposal
from poul.trainer.succession.inheriting import remembered
from poul.trainer.succession.linking import Superseded


def require_free(root: Path, *, from_python: bool = True) -> None:
    """A directory may be used if it is empty, or holds only what a `record` killed before its seal left."""
    paths = Paths(root)
    if paths.log.exists() or paths.notes.exists() or migration.has_old_files(paths):
        raise InputError(f"{root} holds a run already{_way_on(paths, from_python)}")
    if root.exists() and not root.is_dir():
        raise InputError(f"{root} is a file; choose a new directory for the run")
    names = {path.name for path in root.iterdir()} if root.exists() else set()
    ours = {paths.private.name} if paths.private.is_dir() and not any(paths.private.iterdir()) else set()
    if paths.lock.exists() or paths.look_lock.exists():
        ours = {paths.private.name, evidence.EVIDENCE, evidence.EARLIER, disk.temporary_name(paths.log).name}
        ours |= {POINTER, POINTER + disk.TEMPORARY}
    if names - ours:
        raise InputError(f"{root} is not empty; choose a new directory for the run")


def _way_on(paths: Paths, from_python: bool) -> str:
    opening, another = f"poul.Run.open({str(paths.root)!r})", "choose another directory"
    if is_retired(paths.root):
        return f", which is retired; {another}"
    try:
        entries = read_log(paths.log.read_bytes(), evidence_files.OWN_FILES).entries
    except (OSError, PoulError):
        return f"; {another}"
    if any(isinstance(entry, Release) for entry in entries):
        use = (
            f"`{opening}` opens it, and `poul.load` its model"
            if from_python
            else "`poul status` describes it"
        )
        return f", which is trained: {use}. For a new run, {another}"
    finish = f"`{opening}.train()`, or `.stages()` for your own loop" if from_python else "--resume"
    return f", which is sealed but not trained; finish it with {finish}, or {another}"


def seal(access: Access, proposal: Proposal) -> list[str]:
    """Returns warnings."""
    options, records = proposal.options, proposal.records
    place = options.supersedes
    earlier = Superseded(place, access, records, options.rows_removed) if place else None
    if earlier:
        access = replace(access, key=access.key or earlier.own_key_file)
        proposal = proposal._replace(
            options=(options := replace(options, seed=earlier.seed_from(options.seed)))
        )
    paths, entropy, settings = Paths(access.root), Entropy(options.seed), options.choice.settings
    if access.key:
        key = load_private_key(access.key, access.passphrase)
    else:
        key = SigningKey.from_private_bytes(entropy.draw("signing-key", DIGEST_BYTES))
    if options.register and not records.has_owners:
        raise InputError(
            f"{NEEDS_OWNERS}. Give --owner; if each record is a person, name the id's own column"
        )
    with _claim(paths):
        home = enrolling(paths, options.register, earlier, entropy.draw("index-key", DIGEST_BYTES))
        index, nobody = Index(_secrets(proposal, home.index_key, earlier)), np.zeros(0, bool)
        intake = Intake(Incoming(paths, 0), index, nobody, entropy)
        intake.inherited = partial(earlier.pseudonyms, key=home.index_key) if earlier else None
        intake.read(records, home.people, options.similar_names)
        with earlier.appending() if earlier else home.locked():
            home.people.refresh()
            intake.conclude(home.people, nobody, options.forgotten)
            if earlier:
                earlier.hand_down(paths, index, intake.rosters())
        capacity, votes_chosen = settings.get("capacity"), "vote_weights" in settings
        tags = intake.tags() if (risks := intake.columns.get("risks")) is not None else as_rows(b"")
        plan, places, warnings = risk.declare(tags, risks, proposal.plan, capacity, votes_chosen)
        advice.require_sensible(intake.count, plan)
        digests = _roster_digests(intake, places)
        entry = _seal_entry(paths, proposal._replace(plan=plan), index.secrets, digests, key)
        entry = earlier.linked(entry) if earlier else entry
        index.declare(seal=wire.encode(entry))
        if intake.ids_are_owners and _declares_ids_as_people(records):
            index.declare(ownership="ids")
        origin, draft, private = (
            origin_of(index.secrets.seal),
            disk.temporary_name(paths.log),
            PrivateFiles(paths),
        )
        bookmark = begin_log(draft, _opening(entry, intake, places, digests), origin, key)
        intake.save(index, spill=private.index_files.spill)
        warnings = [*intake.warnings, *warnings]
        del intake  # the index's lookup needs its memory
        return_freed_memory()
        index.settled = Settled(index.count)  # the seal ties these rows to the log
        private.save_index(index)
        keyring.keep(paths, key, access.key)
        home.save(paths, origin)
        disk.rename(draft, paths.log)
        disk.sync(paths.root)
        private.save_notes(Notes(bookmark))
        if earlier:
            with home.locked():
                relatives.introduce(earlier.writer.enrolment)
    return [
        *(earlier.warnings if earlier else ()),
        *proposal.warnings,
        *warnings,
        *advice.program_warnings(load_recipe(proposal.program.stored, plan), records.schema),
        *advice.privacy_warnings(index.count, plan, records.layout, entropy.seed is not None),
        *family_of(plan).size_warnings(index.count, plan),
    ]


def _declares_ids_as_people(records: Records) -> bool:
    """Two columns of a table may agree by chance, as when every customer has made one order so far."""
    schema = records.schema
    return records.has_owners and (schema.source != "table" or schema.owner == schema.id)


def _roster_digests(intake: Intake, places: NDArray[Any] | None) -> list[bytes]:
    """Each roster names the next, so the last is hashed first."""
    digests: list[bytes] = []
    for roster in intake.rosters(places, backwards=True):
        digests.insert(0, msgspec.structs.replace(roster, more=digests[0] if digests else None).digest())
    return digests


def _opening(
    seal: Seal, intake: Intake, places: NDArray[Any] | None, digests: list[bytes]
) -> Iterator[Entry]:
    yield seal
    for number, (roster, more) in enumerate(zip(intake.rosters(places), [*digests[1:], None], strict=True)):
        yield msgspec.structs.replace(roster, more=more, requires=() if number else (FORMAT_3,))


def _secrets(proposal: Proposal, index_key: bytes, earlier: Superseded | None) -> Secrets:
    """Without the seal, which needs the roster."""
    entropy, records = Entropy(proposal.options.seed), proposal.records
    return Secrets(
        format=FORMAT,
        seal=b"",
        schema=stored_schema(records.schema, entropy),
        schema_salt=entropy.draw("schema-salt", SALT_BYTES),
        index_key=index_key,
        seed=None if entropy.seed is None else str(entropy.seed),
        spelling=NEWEST_SPELLING,
        similar_names=proposal.options.similar_names,
        numbered=records.numbered,
        ownership="owners" if records.has_owners else "none",
        table=earlier.secrets.table if earlier and earlier.shares_ids else os.urandom(NAME_BYTES),
        unused=tuple(records.unused),
        given=remembered(proposal),
    )


def _seal_entry(
    paths: Paths, proposal: Proposal, secrets: Secrets, digests: Sequence[bytes], key: SigningKey
) -> Seal:
    """Also writes the evidence that it commits to. Its own format stays 1 unless it holds something newer."""
    entropy, plan, program = Entropy(proposal.options.seed), proposal.plan, proposal.program
    secret = entropy.draw("secret", DIGEST_BYTES) if plan.privacy else None
    disk.make_directory(paths.root / evidence.EVIDENCE, 0o700)
    if secret:
        disk.replace(paths.root / evidence.SECRET, secret, mode=disk.OWNER_ONLY)
    if program.base:
        evidence_files.write_base(paths.root, program.base)
    if program.outside:
        evidence_files.remember_base(paths.root, program.outside)
    schema_format = NEWEST_FORMAT if CoveredSchema.read(secrets.schema) else proposal.records.schema.format
    oldest = 3 if schema_format == NEWEST_FORMAT or digests[1:] else 2 if schema_format > 1 else 1
    return Seal(
        format=max(oldest, family_of(plan).seal_format(program.stored, plan)),
        plan=plan,
        program=program.stored,
        key=public_key(key),
        random=entropy.draw("seal", DIGEST_BYTES),
        schema=schema_commitment(secrets.schema_salt, secrets.schema),
        roster=digests[0],
        secret=secret_commitment(secret) if secret else None,
        seeded=entropy.seed is not None,
        awaits_nonce=proposal.options.await_nonce,
    )


@contextmanager
def _claim(paths: Paths) -> Iterator[None]:
    require_free(paths.root)
    existed = paths.root.exists()
    disk.make_directory(paths.private, 0o700)
    with locked(paths):
        require_free(paths.root)  # another `record` may have won the race
        _empty(paths)
        try:
            yield
        except BaseException:
            if not paths.log.exists():
                _empty(paths)
                disk.remove(paths.private if existed else paths.root)
            raise


def _empty(paths: Paths) -> None:
    for path in [*paths.root.iterdir(), *paths.private.iterdir()]:
        if path not in (paths.private, paths.lock, paths.look_lock):
            disk.remove(path)
