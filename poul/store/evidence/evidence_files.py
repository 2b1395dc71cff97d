"""Reading and writing the evidence of a run's own directory."""

import fnmatch
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from poul.engine.learner import Base, Recipe
from poul.fast.hashing import hash_many
from poul.protocol import wire
from poul.protocol.commitments import record_commitments
from poul.protocol.digests import DigestIndex
from poul.protocol.errors import InputError, Invalid, Undecidable
from poul.protocol.files import evidence
from poul.protocol.files.evidence import Opening, Slice, StateDigest
from poul.protocol.files.tensors import Tensors, load_tensors
from poul.protocol.hashing import SALT_BYTES, Bytes
from poul.protocol.layout import ValueType
from poul.protocol.limits import Limits
from poul.protocol.plan import Plan
from poul.protocol.samplers import Positions
from poul.protocol.schedule import Schedule
from poul.store.evidence.tensor_files import file_parts, header
from poul.support import disk
from poul.support.pretrained import POINTER, Lazy, Published

UNLOGGED = ".new"

# The trainer's own files are not hostile, and may outgrow what an auditor takes by default.
OWN_FILES = Limits(
    log_bytes=2**62, entry_bytes=2**32, entries=2**62, file_bytes=2**62, stage_draws=2**62, log_draws=2**62
)


def damaged(path: Path) -> InputError:
    return InputError(f"{path} is missing or damaged; `poul repair` mends it, or says what it needs")


def find_tensors(path: Path) -> dict[str, NDArray[Any]] | None:
    """Like every `find_` here, None if the file is missing or cannot be read."""
    with suppress(FileNotFoundError, Invalid, Undecidable):
        return load_tensors(path.read_bytes(), str(path), OWN_FILES)
    return None


def find_slice(path: Path, record_bytes: int) -> Slice | None:
    with suppress(FileNotFoundError):
        return _slice_in(np.fromfile(path, np.uint8), record_bytes)
    return None


def map_slice(path: Path, record_bytes: int) -> Slice | None:
    """For a look at a few records: only those are read."""
    with suppress(FileNotFoundError, ValueError):
        return _slice_in(np.asarray(np.memmap(path, np.uint8, "r")), record_bytes)
    return None


def write_slice(path: Path, records: Slice) -> None:
    tensors = {**records.tensors(), "positions": records.positions.astype(np.uint32, copy=False)}
    disk.make_directory(path.parent, 0o700)
    disk.replace(path, file_parts(tensors), mode=disk.OWNER_ONLY)


def _slice_header(count: int, record_bytes: int) -> bytes:
    rows, salts = (ValueType("uint8", (count, width)) for width in (record_bytes, SALT_BYTES))
    return header({"positions": ValueType("uint32", (count,)), "rows": rows, "salts": salts})


def _slice_in(stored: Bytes, record_bytes: int) -> Slice | None:
    """Views of a file's bytes. None unless it is just what `write_slice` writes."""
    start = 8 + int.from_bytes(stored[:8].tobytes(), "little")
    count, spare = divmod(len(stored) - start, 4 + record_bytes + SALT_BYTES)
    if count < 0 or spare or stored[:start].tobytes() != _slice_header(count, record_bytes):
        return None
    positions, rows, salts = np.split(stored[start:], [4 * count, (4 + record_bytes) * count])
    return Slice(positions.view("<u4"), salts.reshape(count, SALT_BYTES), rows.reshape(count, record_bytes))


def records_files(root: Path, shard: int) -> list[Path]:
    return [root / name for name in records_names(root, shard)]


def records_names(root: Path, shard: int) -> list[str]:
    folder = evidence.shard_directory(shard)
    names = fnmatch.filter(disk.names_in(root / folder), "records-*.safetensors")
    return [f"{folder}/{name}" for name in sorted(names)]


class Gathered(NamedTuple):
    salts: Bytes
    rows: Bytes
    found: NDArray[np.bool_]


def gather(sources: Iterable[Slice | None], commitments: Bytes, record_bytes: int) -> Gathered:
    """The records that open these commitments, wherever they lie. A damaged record opens none."""
    wanted, count = DigestIndex(), len(commitments)
    gathered = Gathered(
        np.zeros((count, SALT_BYTES), np.uint8),
        np.zeros((count, record_bytes), np.uint8),
        np.zeros(count, bool),
    )
    for source in filter(None, sources):
        opened = record_commitments(source.salts, source.rows, hash_many)
        if np.array_equal(opened, commitments):
            return Gathered(source.salts, source.rows, np.ones(count, bool))
        if not wanted.count:
            wanted.add(commitments)
        places = wanted.find(opened)
        if (places < 0).any():
            source, places = source.select(places >= 0), places[places >= 0]
        gathered.salts[places], gathered.rows[places], gathered.found[places] = (
            source.salts,
            source.rows,
            True,
        )
        if gathered.found.all():
            break
    return gathered


def read_records(root: Path, shard: int, commitments: Bytes, record_bytes: int) -> Gathered:
    """All of these records of the shard, in this order."""
    sources = (find_slice(path, record_bytes) for path in records_files(root, shard))
    gathered = gather(sources, commitments, record_bytes)
    if not gathered.found.all():
        raise damaged(root / evidence.shard_directory(shard) / "records-*")
    return gathered


def read_few_records(root: Path, shard: int, positions: Positions, commitments: Bytes, width: int) -> Bytes:
    """The rows of `read_records`, without reading the shard's others."""
    files = filter(None, (map_slice(path, width) for path in records_files(root, shard)))
    gathered = gather((own.select(np.isin(own.positions, positions)) for own in files), commitments, width)
    return (gathered if gathered.found.all() else read_records(root, shard, commitments, width)).rows


def stem_of(schedule: Schedule) -> str:
    return evidence.stage_stem(schedule.shard, schedule.slice, schedule.key)


def kept_steps(schedule: Schedule) -> list[int]:
    return steps_kept_by(schedule.plan, schedule.steps)


def steps_kept_by(plan: Plan, steps: int) -> list[int]:
    """Of a stage with so many steps, the counts after which the plan keeps a checkpoint."""
    return [steps] if plan.keep == "stages" else [*range(plan.segment, steps, plan.segment), steps]


def unlogged_name(stem: str) -> str:
    """Where a logged stage that is trained again puts its opening, until the log is known to commit to it.

    Without its opening, a verifier does not judge the stage's files, so it cannot catch them half written.
    """
    return evidence.opening_name(stem) + UNLOGGED


def find_opening(path: Path) -> Opening | None:
    with suppress(FileNotFoundError, Invalid, Undecidable):
        data = path.read_bytes()
        opening = wire.decode(data, Opening, "an opening")
        return opening if wire.encode(opening) == data else None
    return None


def newest_opening(root: Path, stem: str) -> Opening | None:
    return find_opening(root / unlogged_name(stem)) or find_opening(root / evidence.opening_name(stem))


def read_opening(root: Path, stem: str) -> Opening:
    if (opening := newest_opening(root, stem)) is None:
        raise damaged(root / evidence.opening_name(stem))
    return opening


def find_checkpoint(root: Path, schedule: Schedule, opening: Opening, steps_done: int) -> Tensors | None:
    """Only if it is the state that the opening commits to."""
    checkpoint = find_tensors(root / evidence.checkpoint_name(stem_of(schedule), steps_done))
    committed = opening.states[-(-steps_done // schedule.plan.segment)]
    return checkpoint if checkpoint is not None and StateDigest.of(checkpoint) == committed else None


def read_checkpoint(root: Path, schedule: Schedule, opening: Opening, steps_done: int) -> Tensors:
    if (checkpoint := find_checkpoint(root, schedule, opening, steps_done)) is None:
        raise damaged(root / evidence.checkpoint_name(stem_of(schedule), steps_done))
    return checkpoint


def read_base(root: Path, recipe: Recipe) -> Base:
    return Lazy(Published(recipe, root).tensors) if recipe.pretrained.outside else stored_base(root)


def remember_base(root: Path, directory: Path) -> None:
    disk.replace(root / POINTER, os.fsencode(directory), mode=disk.OWNER_ONLY)


def stored_base(root: Path) -> dict[bytes, NDArray[Any]]:
    return {bytes.fromhex(name): array for name, array in (find_tensors(root / evidence.BASE) or {}).items()}


def write_base(root: Path, base: Mapping[bytes, NDArray[Any]]) -> None:
    disk.make_directory(root / evidence.EVIDENCE, 0o700)
    stored = file_parts({digest.hex(): array for digest, array in base.items()})
    disk.replace(root / evidence.BASE, stored, mode=disk.OWNER_ONLY)


def read_secret(root: Path) -> bytes | None:
    path = root / evidence.SECRET
    return path.read_bytes() if path.exists() else None


def keep_to_owner(root: Path) -> None:
    """An earlier release left these open to every user, and a copy or a checkout may open them again."""
    for name, mode in ((evidence.EVIDENCE, 0o700), (evidence.MODEL, 0o600), (POINTER, 0o600)):
        with suppress(FileNotFoundError, PermissionError):  # only its owner may change a file's mode
            if (root / name).stat().st_mode & 0o077:
                (root / name).chmod(mode)
