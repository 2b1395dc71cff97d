"""The files of a run that an auditor gets, and how they open the log's commitments."""

import re
from dataclasses import dataclass
from typing import Annotated

import msgspec
import numpy as np
from numpy.typing import NDArray

from poul.protocol.errors import Invalid
from poul.protocol.files.tensors import Tensors, released_tensors, tensors_digest
from poul.protocol.hashing import SALT_BYTES, Bytes, tagged
from poul.protocol.layout import canonical_floats
from poul.protocol.log.entries import Machine
from poul.protocol.samplers import Positions
from poul.protocol.wire import Digest, Message, Salt

LOG = "log.bin"
MODEL = "model.safetensors"
CONTENTS = "contents.json"  # only in an export
EVIDENCE = "evidence"
BASE = f"{EVIDENCE}/base.safetensors"  # pretrained tensors, each named by its digest in hex
SECRET = f"{EVIDENCE}/secret.bin"  # a private plan's second seed
EARLIER = "earlier"  # the logs that this one supersedes
TIMESTAMPS = "timestamps"  # RFC 3161 responses, each named after the size of the head that it stamps
LONGEST_TIMESTAMP = 32_768  # bytes, with the authority's certificates


def file_digest(data: bytes) -> bytes:
    return tagged("file", data)


def shard_directory(shard: int) -> str:
    return f"{EVIDENCE}/shard-{shard}"


def records_name(shard: int, slice_index: int) -> str:
    return f"{shard_directory(shard)}/records-{slice_index}.safetensors"


def stage_stem(shard: int, slice_index: int, key: bytes) -> str:
    """What the names of a stage's files begin with. The key is public."""
    return f"{shard_directory(shard)}/stage-{slice_index}-{key[:8].hex()}"


def opening_name(stem: str) -> str:
    return f"{stem}.opening"


def checkpoint_name(stem: str, steps_done: int) -> str:
    return f"{stem}.{steps_done}.safetensors"


def earlier_log_name(origin: str) -> str:
    return f"{EARLIER}/{origin.removeprefix('poul/')}.bin"


def timestamp_name(size: int) -> str:
    return f"{TIMESTAMPS}/{size}.tsr"


def stamped_size(name: str) -> int | None:
    """The size of the head that a file of this name stamps. None for any other name."""
    match = re.fullmatch(rf"{TIMESTAMPS}/([1-9][0-9]{{0,17}})\.tsr", name)
    return int(match[1]) if match else None


@dataclass(frozen=True)
class Slice:
    """The records of one slice of one shard, by ascending position. An empty slice has no file."""

    positions: Positions
    salts: Bytes
    rows: Bytes

    @classmethod
    def from_tensors(cls, tensors: Tensors, record_bytes: int, what: str) -> "Slice":
        count = tensors["positions"].size if "positions" in tensors else 0
        expected = {
            "positions": ("uint32", (count,)),
            "salts": ("uint8", (count, SALT_BYTES)),
            "rows": ("uint8", (count, record_bytes)),
        }
        if {name: (array.dtype.name, array.shape) for name, array in tensors.items()} != expected:
            raise Invalid(f"{what} does not hold positions, salts and rows of the sealed layout")
        return cls(tensors["positions"], tensors["salts"], tensors["rows"])

    def tensors(self) -> Tensors:
        return {"positions": self.positions, "salts": self.salts, "rows": self.rows}

    def select(self, chosen: NDArray[np.bool_] | NDArray[np.int64]) -> "Slice":
        places = np.flatnonzero(chosen) if chosen.dtype == bool else chosen
        return Slice(self.positions[places], self.salts.take(places, axis=0), self.rows.take(places, axis=0))


class StateDigest(Message, frozen=True):
    """A checkpoint's digest. It has two halves so that a model can be checked without the optimizer's."""

    weights: Digest
    optimizer: Digest

    @classmethod
    def of(cls, checkpoint: Tensors) -> "StateDigest":
        weights = released_tensors(checkpoint)
        rest = {name: array for name, array in checkpoint.items() if name not in weights}
        return cls(tensors_digest(weights), tensors_digest(rest))


def pack_losses(losses: NDArray[np.float32] | list[float]) -> bytes:
    """A skipped step's loss is NaN."""
    return canonical_floats(np.asarray(losses, "<f4")).tobytes()


class Opening(Message, frozen=True):
    """What a stage's commitments hide. It is erased with the stage."""

    salt: Salt
    # The start, then each segment's end.
    states: Annotated[tuple[StateDigest, ...], msgspec.Meta(min_length=2)]
    losses: bytes  # a little-endian float32 for each step
    machine: Machine | None = None  # as in the stage's entry

    def commitments(self, segment_steps: int) -> bytes:
        """What the stage's entry must hold as `checkpoints`."""
        width = 4 * segment_steps
        losses = [b"", *(self.losses[start : start + width] for start in range(0, len(self.losses), width))]
        if len(losses) != len(self.states) or len(self.losses) % 4:
            raise Invalid("an opening's losses and checkpoints differ in number")
        return b"".join(
            tagged("checkpoint", self.salt, number, state.weights, state.optimizer, part)
            for number, (state, part) in enumerate(zip(self.states, losses, strict=True))
        )

    def loss_values(self) -> NDArray[np.float32]:
        return np.frombuffer(self.losses, "<f4")
