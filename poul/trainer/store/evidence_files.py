"""Reading and writing the evidence of a run's own directory."""

from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from poul.protocol import wire
from poul.protocol.errors import InputError, Invalid
from poul.protocol.files import evidence
from poul.protocol.files.evidence import Opening, Slice, StateDigest
from poul.protocol.files.tensors import dump_tensors, load_tensors
from poul.trainer.store import disk


def damaged(path: Path) -> InputError:
    return InputError(
        f"{path} is missing or damaged; put it back from a backup, or see `poul restore --help`"
    )


def read_tensors(path: Path) -> dict[str, NDArray[Any]]:
    try:
        return load_tensors(path.read_bytes(), str(path))
    except (FileNotFoundError, Invalid) as error:
        raise damaged(path) from error


def read_slice(root: Path, shard: int, slice_index: int) -> Slice:
    tensors = read_tensors(root / evidence.records_name(shard, slice_index))
    return Slice(tensors["positions"], tensors["salts"], tensors["rows"])


def write_slice(root: Path, shard: int, slice_index: int, records: Slice) -> None:
    path = root / evidence.records_name(shard, slice_index)
    disk.make_directory(path.parent)
    disk.replace(path, dump_tensors(records.tensors()))


def find_opening(root: Path, stem: str) -> Opening | None:
    """None if the stage was never finished here."""
    try:
        return wire.decode((root / evidence.opening_name(stem)).read_bytes(), Opening, "an opening")
    except (FileNotFoundError, Invalid):
        return None


def read_opening(root: Path, stem: str) -> Opening:
    opening = find_opening(root, stem)
    if opening is None:
        raise damaged(root / evidence.opening_name(stem))
    return opening


def read_checkpoint(root: Path, stem: str, steps_done: int, expected: StateDigest) -> dict[str, NDArray[Any]]:
    path = root / evidence.checkpoint_name(stem, steps_done)
    checkpoint = read_tensors(path)
    if StateDigest.of(checkpoint) != expected:
        raise damaged(path)
    return checkpoint


def read_base(root: Path) -> dict[bytes, NDArray[Any]]:
    path = root / evidence.BASE
    return {bytes.fromhex(name): array for name, array in read_tensors(path).items()} if path.exists() else {}


def read_secret(root: Path) -> bytes | None:
    path = root / evidence.SECRET
    return path.read_bytes() if path.exists() else None
