"""What follows a logged release: the new model replaces the old, and all that it superseded is erased."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import filelock
import numpy as np
import safetensors

from poul.protocol import wire
from poul.protocol.files import evidence
from poul.protocol.files.evidence import Opening
from poul.protocol.files.model import Manifest, model_tensors
from poul.protocol.files.tensors import OPTIMIZER_PREFIX, Tensors, dump_tensors, tensors_digest
from poul.protocol.hashing import SALT_BYTES, tagged
from poul.trainer.journal.ledger import Ledger
from poul.trainer.store import disk, evidence_files
from poul.trainer.store.state import Logged, Released


def last_stems(stages: Sequence[Mapping[int, Logged]]) -> dict[int, str]:
    return {
        shard: evidence.stage_stem(shard, max(held), held[max(held)].key)
        for shard, held in enumerate(stages)
        if held
    }


def manifest_bytes(ledger: Ledger, sizes: Sequence[int], last: Mapping[int, Opening]) -> bytes:
    """The salt follows from the last stages' salts, so it survives a crash and is erased with them."""
    secrets = ledger.secrets
    salt = tagged("model-salt", secrets.schema_salt, *(last[shard].salt for shard in sorted(last)))[
        :SALT_BYTES
    ]
    program = ledger.seal.program
    return wire.encode(
        Manifest(
            ledger.seal.format,
            ledger.origin,
            ledger.plan,
            program,
            secrets.schema,
            secrets.schema_salt,
            tuple(sizes),
            salt,
        )
    )


def settle(ledger: Ledger, released: Released) -> None:
    """Safe to repeat from any point.

    The model goes first: while old stages remain, a verifier can put an old model down to a crash.
    """
    if released.whole:
        _write_model(ledger, released)
    else:
        disk.remove(disk.temporary_name(ledger.paths.model))
        disk.remove(ledger.paths.model)
        disk.sync(ledger.paths.root)
    for shard in sorted(ledger.state.to_sweep):
        _sweep(ledger, shard, released.stages[shard])
    _erase_records(ledger, ledger.state.to_erase)


def _sweep(ledger: Ledger, shard: int, live: Mapping[int, Logged]) -> None:
    """Remove every stage's files but the live ones', also of attempts that were never logged."""
    directory = ledger.paths.root / evidence.shard_directory(shard)
    if not directory.is_dir():
        return
    kept = {evidence.stage_stem(shard, index, stage.key).rpartition("/")[2] for index, stage in live.items()}
    with filelock.FileLock(ledger.paths.shard_lock(shard)):  # waits for a worker that outlived its command
        for path in list(directory.iterdir()):
            superseded = path.name.startswith("stage-") and path.name.partition(".")[0] not in kept
            if superseded or path.suffix == disk.TEMPORARY:
                disk.remove(path)
        disk.sync(directory)


def _erase_records(ledger: Ledger, positions: list[int]) -> None:
    if not positions:
        return
    root, by_slice = ledger.paths.root, defaultdict(list)
    for position, place in zip(positions, ledger.index.take("places", positions).tolist(), strict=True):
        by_slice[tuple(place)].append(position)
    for (shard, slice_index), erased in by_slice.items():
        path = root / evidence.records_name(shard, slice_index)
        if not path.exists():
            continue
        records = evidence_files.read_slice(root, shard, slice_index)
        kept = ~np.isin(records.positions, erased)
        if kept.any():
            evidence_files.write_slice(root, shard, slice_index, records.select(kept))
        else:
            disk.remove(path)
            disk.sync(path.parent)
    ledger.index.erase(positions)


def _write_model(ledger: Ledger, released: Released) -> None:
    root, stems = ledger.paths.root, last_stems(released.stages)
    last = {shard: evidence_files.read_opening(root, stem) for shard, stem in stems.items()}
    shards = {shard: _read_weights(ledger, stem, last[shard]) for shard, stem in stems.items()}
    tensors = model_tensors(
        manifest_bytes(ledger, released.sizes, last), shards, evidence_files.read_base(root)
    )
    disk.replace(ledger.paths.model, dump_tensors(tensors))


def _read_weights(ledger: Ledger, stem: str, opening: Opening) -> Tensors:
    path = ledger.paths.root / evidence.checkpoint_name(stem, len(opening.loss_values()))
    try:
        with safetensors.safe_open(path, "numpy") as file:
            names = [name for name in file.keys() if not name.startswith(OPTIMIZER_PREFIX)]  # noqa: SIM118
            weights = {name: file.get_tensor(name) for name in names}
    except (FileNotFoundError, safetensors.SafetensorError) as error:
        raise evidence_files.damaged(path) from error
    if tensors_digest(weights) != opening.states[-1].weights:
        raise evidence_files.damaged(path)
    return weights
