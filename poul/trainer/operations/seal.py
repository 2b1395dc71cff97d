"""Starting a run. Until log.bin appears, in one rename, a failure leaves nothing behind."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from poul.data import Records
from poul.protocol import wire
from poul.protocol.commitments import schema_commitment, secret_commitment
from poul.protocol.errors import InputError
from poul.protocol.files import evidence
from poul.protocol.files.tensors import dump_tensors
from poul.protocol.hashing import DIGEST_BYTES, SALT_BYTES
from poul.protocol.log.entries import Roster, Seal
from poul.protocol.log.frames import MAGIC, origin_of, signed_frames
from poul.protocol.log.merkle import Tree
from poul.protocol.log.signing import SigningKey, public_key
from poul.protocol.plan import NETWORK, TREES, Plan
from poul.protocol.schedule import stage_steps
from poul.support.keys import load_private_key
from poul.support.wording import counted
from poul.trainer.entropy import Entropy
from poul.trainer.journal.spending import privacy_warnings
from poul.trainer.journal.writer import Access, locked, writing
from poul.trainer.operations import risk
from poul.trainer.store import disk, keyring
from poul.trainer.store.index import Index
from poul.trainer.store.intake import Forgotten, Intake
from poul.trainer.store.state import Paths, Secrets, save
from poul.trainer.store.suppression import Suppression

FEW_STEPS = 100  # for a shard, over all its stages
FEW_RECORDS = 10  # for a slice


@dataclass(frozen=True)
class Proposal:
    """All that the seal will fix."""

    records: Records
    plan: Plan
    program: bytes
    base: Mapping[bytes, NDArray[Any]]
    entropy: Entropy
    awaits_nonce: bool = False
    supersedes: Path | None = None
    forgotten: Forgotten = "refuse"
    capacity: float | None = None  # with the records' risks, it settles the plan's shards
    votes_chosen: bool = False  # if not, shards that are placed by risk vote by size


def require_free(root: Path) -> None:
    """A directory may be used if it is empty, or holds only what a `record` killed before its seal left."""
    paths = Paths(root)
    if paths.log.exists() or paths.state.exists():
        raise InputError(f"{root} holds a run already; choose another directory, or finish it with --resume")
    if root.exists() and not root.is_dir():
        raise InputError(f"{root} is a file; choose a new directory for the run")
    names = {path.name for path in root.iterdir()} if root.exists() else set()
    ours = {paths.private.name} if paths.private.is_dir() and not any(paths.private.iterdir()) else set()
    if paths.lock.exists():
        ours = {paths.private.name, evidence.EVIDENCE, disk.temporary_name(paths.log).name}
    if names - ours:
        raise InputError(f"{root} is not empty; choose a new directory for the run")


def require_enough(records: int, plan: Plan) -> None:
    if plan.shards > records:
        raise InputError(
            f"{plan.shards:,} shards are more than the {counted(records, 'record')}; lower --shards"
        )


def seal(access: Access, proposal: Proposal) -> list[str]:
    """Returns warnings."""
    paths, entropy = Paths(access.root), proposal.entropy
    if access.key:
        key = load_private_key(access.key, access.passphrase)
    else:
        key = SigningKey.from_private_bytes(entropy.draw("signing-key", DIGEST_BYTES))
    index_key, suppressed = entropy.draw("index-key", DIGEST_BYTES), None
    if proposal.supersedes:
        if proposal.records.numbered:
            raise InputError("row numbers cannot be matched with the people forgotten earlier; give --id")
        with writing(Access(proposal.supersedes)) as earlier:
            index_key, suppressed = earlier.ledger.secrets.index_key, earlier.ledger.suppression.hashes()
    with _claim(paths):
        if suppressed is not None:
            Suppression(paths.suppressed).add(suppressed)
        intake = Intake(paths, Index(paths, []), 0, index_key, entropy, proposal.forgotten)
        intake.read(proposal.records)
        require_enough(intake.count, proposal.plan)
        plan, places, warnings = risk.declare(
            intake.columns["tags"], intake.risks, proposal.plan, proposal.capacity, proposal.votes_chosen
        )
        intake.save()
        keyring.keep(paths, key, access.key)
        _write_seal(paths, replace(proposal, plan=plan), intake, intake.roster(places), key)
    warnings += privacy_warnings(intake.count, plan, proposal.records.layout, entropy.seed is not None)
    return [*intake.warnings(), *warnings, *size_warnings(intake.count, plan)]


def _write_seal(paths: Paths, proposal: Proposal, intake: Intake, roster: Roster, key: SigningKey) -> None:
    entropy, schema = proposal.entropy, proposal.records.schema.to_bytes()
    schema_salt = entropy.draw("schema-salt", SALT_BYTES)
    secret = entropy.draw("secret", DIGEST_BYTES) if proposal.plan.privacy else None
    disk.make_directory(paths.root / evidence.EVIDENCE)
    if secret:
        disk.replace(paths.root / evidence.SECRET, secret)
    if proposal.base:
        base = {digest.hex(): array for digest, array in proposal.base.items()}
        disk.replace(paths.root / evidence.BASE, dump_tensors(base))
    entry = Seal(
        format=max(proposal.records.schema.format, 1 if proposal.plan.learner == NETWORK else 2),
        plan=proposal.plan,
        program=proposal.program,
        key=public_key(key),
        random=entropy.draw("seal", DIGEST_BYTES),
        schema=schema_commitment(schema_salt, schema),
        roster=roster.digest(),
        secret=secret_commitment(secret) if secret else None,
        seeded=entropy.seed is not None,
        awaits_nonce=proposal.awaits_nonce,
    )
    stored, seed = wire.encode(entry), None if entropy.seed is None else str(entropy.seed)
    save(paths.secrets, Secrets(1, stored, schema, schema_salt, intake.index_key, seed))
    disk.replace(
        paths.log, b"".join([MAGIC, *signed_frames([entry, roster], origin_of(stored), Tree(), key)])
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
        if path not in (paths.private, paths.lock):
            disk.remove(path)


def size_warnings(records: int, plan: Plan) -> list[str]:
    slice_size, warnings = records / (plan.shards * plan.slices), []
    if plan.learner == TREES:
        return []
    steps = sum(stage_steps(plan, round(slice_size * (index + 1))) for index in range(plan.slices))
    if steps < FEW_STEPS:
        warnings.append(
            f"each shard trains for only about {counted(steps, 'step')}, which may be too few to learn from; "
            "raise --epochs, or lower --shards or --batch-size"
        )
    if slice_size < FEW_RECORDS:
        warnings.append(
            f"a slice has only about {slice_size:.1f} records, so early stages learn and fit their scales "
            "from very little; lower --slices or --shards"
        )
    return warnings
