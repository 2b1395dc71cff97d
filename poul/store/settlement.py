"""Bringing the model and the evidence in line with the log, without training.

After a release, the new model replaces the old, and all that it superseded is erased. The same steps
finish an interrupted command, and erase again what a file from a backup has brought back.
"""

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from pathlib import Path

import filelock
import numpy as np

from poul.protocol import wire
from poul.protocol.files import evidence
from poul.protocol.files.evidence import Opening, Slice
from poul.protocol.files.model import manifest_for, model_commitment, model_tensors
from poul.protocol.files.tensors import Tensors, released_tensors, tensors_digest
from poul.protocol.rulebook import LoggedStage
from poul.protocol.samplers import Positions
from poul.store.classes import adopt_schema, without_vanished
from poul.store.evidence import evidence_files
from poul.store.evidence.features import features_directory
from poul.store.evidence.incoming import Incoming
from poul.store.evidence.tensor_files import file_parts
from poul.store.inspection import Inspection, Listed
from poul.store.state import RunState
from poul.support import disk


def settle(state: RunState, inspection: Inspection) -> list[str]:
    """Returns what it mended. Erasure goes ahead even if the model cannot be written.

    The model goes first: while old stages remain, a verifier can put an old model down to a crash.
    """
    book, mended = state.book, list[str]()
    if book.awaits_nonce:
        return mended
    _distribute(state, inspection)
    _adopt_openings(state, inspection)
    try:
        mended += _settle_model(state, inspection)
    except OSError:
        disk.remove_all([state.paths.model])  # it still holds whoever has left, and can be written again
        raise
    finally:
        for shard in book.membership.used_shards:
            _sweep(state, shard)
            mended += _settle_records(state, inspection, shard)
    return mended


def manifest_bytes(
    state: RunState, sizes: Mapping[int, int], last: Mapping[int, Opening], schema: bytes | None = None
) -> bytes:
    book, secrets = state.book, state.index.secrets
    salts = {shard: opening.salt for shard, opening in last.items()}
    return wire.encode(
        manifest_for(book.origin, book.seal, schema or secrets.schema, secrets.schema_salt, sizes, salts)
    )


def _released_manifest(state: RunState, last: Mapping[int, Opening]) -> bytes:
    """An index from a backup may still name a class that the release has withdrawn."""
    book, weights = state.book, {shard: opening.states[-1].weights for shard, opening in last.items()}
    manifest = manifest_bytes(state, book.sizes, last)
    if not book.release or model_commitment(manifest, weights) == book.release.model:
        return manifest
    manifest = manifest_bytes(state, book.sizes, last, schema := without_vanished(state))
    if model_commitment(manifest, weights) == book.release.model:
        adopt_schema(state, schema)
    return manifest


def _adopt_openings(state: RunState, inspection: Inspection) -> None:
    """Of the stages that were trained again, once the log commits to how they came out."""
    root, live = state.paths.root, state.book.live
    folders = {shard: disk.names_in(root / evidence.shard_directory(shard)) for shard in live}
    waiting = (s for s, names in folders.items() if any(n.endswith(evidence_files.UNLOGGED) for n in names))
    for stage in chain(*(live[shard] for shard in waiting)):
        name = evidence_files.unlogged_name(stage.stem)
        if not (root / name).exists():
            continue
        if inspection.opening(stage, name):
            disk.rename(root / name, root / evidence.opening_name(stage.stem))
            disk.sync((root / name).parent)
        elif inspection.opening(stage):
            disk.remove_all([root / name])


def _settle_model(state: RunState, inspection: Inspection) -> Iterator[str]:
    paths = state.paths
    if inspection.model_is_current() and inspection.base_is_whole():
        return disk.remove_all([disk.temporary_name(paths.model)])
    old = inspection.model_file()
    if not inspection.base_is_whole() and old and old.base.keys() == state.recipe.stored_digests:
        evidence_files.write_base(paths.root, old.base)
        yield f"{paths.root / evidence.BASE} was missing or damaged, and has been restored from the model"
    if inspection.model_is_current():
        return
    ends = {
        shard: _end(state, inspection, stages[-1], old.shards if old else {})
        for shard, stages in state.book.live.items()
    }
    whole = {shard: end for shard, end in ends.items() if end}
    if len(whole) < len(ends) or not inspection.base_is_whole():
        return disk.remove_all([disk.temporary_name(paths.model), paths.model])  # until the stages are mended
    manifest = _released_manifest(state, {shard: end[0] for shard, end in whole.items()})
    weights = {shard: end[1] for shard, end in whole.items()}
    base = evidence_files.stored_base(paths.root)
    disk.replace(paths.model, file_parts(model_tensors(manifest, weights, base)), mode=disk.OWNER_ONLY)
    if not base:  # every weight has just been hashed, so the file need not be read again
        digests = {shard: end[0].states[-1].weights for shard, end in whole.items()}
        inspection.trust_model(model_commitment(manifest, digests))
    if inspection.model_is_current():
        yield f"{paths.model} was missing, damaged or out of date, and has been written again"


def _end(
    state: RunState, inspection: Inspection, stage: LoggedStage, earlier: Mapping[int, Tensors]
) -> tuple[Opening, Tensors] | None:
    """A shard's last opening and its weights, which the earlier model has too if the shard is unchanged."""
    if (opening := inspection.opening(stage)) is None:
        return None
    weights = earlier.get(stage.entry.shard)
    if weights is not None and tensors_digest(weights) == opening.states[-1].weights:
        return opening, weights
    checkpoint = evidence_files.find_checkpoint(state.paths.root, stage.schedule, opening, stage.entry.steps)
    return None if checkpoint is None else (opening, released_tensors(checkpoint))


def _sweep(state: RunState, shard: int) -> None:
    """Removes the files of each stage that is neither live nor owed, logged or not, and its features."""
    book, directory = state.book, state.paths.root / evidence.shard_directory(shard)
    features = features_directory(state.paths, shard)

    def superseded() -> list[Path]:
        names = disk.names_in(directory)
        files = [(directory, name) for name in names if name.startswith("stage-")]
        files += [(features, name) for name in disk.names_in(features)]
        if files := _apart_from(files, (stage.stem for stage in book.live.get(shard, ()))):
            files = _apart_from(files, map(evidence_files.stem_of, book.owed_by(shard, book.size)))
        files += [(directory, name) for name in names if name.endswith(disk.TEMPORARY)]
        return [folder / name for folder, name in files]

    if superseded():
        with filelock.FileLock(state.paths.shard_lock(shard)):  # waits for a worker that outlived its command
            disk.remove_all(superseded())


def _apart_from(files: list[tuple[Path, str]], stems: Iterable[str]) -> list[tuple[Path, str]]:
    kept = {stem.rpartition("/")[2] for stem in stems}
    return [file for file in files if file[1].partition(".")[0] not in kept]


def _distribute(state: RunState, inspection: Inspection) -> None:
    """Moves the waiting rows of logged rosters into the evidence, and drops those of any other."""
    book, membership, root = state.book, state.book.membership, state.paths.root
    waiting = list(state.paths.private.glob("incoming-*"))
    for number, index in enumerate(membership.spans if waiting else ()):
        incoming = Incoming(state.paths, number)
        if incoming.folder not in waiting:
            continue
        positions = membership.listed_by(index)
        places = membership.shards[positions].astype(np.int64) << 32 | membership.slices(
            positions, book.served
        )
        order = np.argsort(places, kind="stable")
        cells, starts = np.unique(places[order], return_index=True)
        groups = incoming.read(
            positions[0], np.split(positions[order], starts[1:]), state.schema.layout.record_bytes
        )
        for cell, records in zip(cells.tolist(), groups, strict=False):
            name = evidence.records_name(cell >> 32, cell & 0xFFFFFFFF)
            if (root / name).exists():  # `_settle_records` merges the two
                name = name.replace(".safetensors", f"-from-{number}.safetensors")
            evidence_files.write_slice(root / name, records)
            inspection.trust(name, records.positions)
    disk.remove_all(waiting)


def _settle_records(state: RunState, inspection: Inspection, shard: int) -> Iterator[str]:
    """Makes each file hold just its own records, from whichever of the shard's files has them."""
    root, width = state.paths.root, state.schema.layout.record_bytes
    if (faulty := inspection.faulty_records_files(shard)) is None:
        return
    wanted = inspection.records_files(shard)
    others = [name for name in evidence_files.records_names(root, shard) if name not in wanted]
    for name, listed in faulty.items():
        sources = [evidence_files.find_slice(root / source, width) for source in (name, *others)]
        is_sound = all(map(inspection.is_untouched, (name, *others)))
        if is_sound and (records := _by_position(sources, listed.positions)):
            evidence_files.write_slice(root / name, records)
        elif not _rewrite(state, root / name, listed, sources):
            continue
        inspection.trust(name, listed.positions)
        yield f"{root / name} did not hold just the records that the log lists, and has been put right"
    disk.remove_all(root / name for name in others)


def _by_position(sources: list[Slice | None], positions: Positions) -> Slice | None:
    """From files that have passed before, so that no record is hashed again. None unless all are there."""
    parts = [source.select(np.isin(source.positions, positions)) for source in sources if source]
    if not parts or not np.array_equal(np.concatenate([part.positions for part in parts]), positions):
        return None
    if len(parts) == 1:
        return parts[0]
    return Slice(
        positions, *(np.concatenate([part.tensors()[n] for part in parts]) for n in ("salts", "rows"))
    )


def _rewrite(state: RunState, path: Path, listed: Listed, sources: list[Slice | None]) -> bool:
    """Returns whether that made the file whole. One that cannot be read is left for its owner to look at."""
    (positions, commitments), held = listed, sources[0]
    salts, rows, found = evidence_files.gather(sources, commitments, state.schema.layout.record_bytes)
    records = Slice(positions, salts, rows).select(found)
    unchanged = held is not None and all(
        map(np.array_equal, held.tensors().values(), records.tensors().values())
    )
    if not found.any():
        disk.remove_all([] if held is None else [path])
    elif not unchanged:
        evidence_files.write_slice(path, records)
    return bool(found.all())
