"""What the trainer keeps in private/: its secrets, and a summary of the log that spares reading it."""

from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import msgspec

from poul.protocol.accounting import Spend
from poul.protocol.errors import InputError
from poul.protocol.files import evidence
from poul.protocol.log.entries import FORMAT
from poul.protocol.log.frames import MAGIC
from poul.trainer.store import disk

T = TypeVar("T")


@dataclass(frozen=True)
class Paths:
    root: Path

    @property
    def log(self) -> Path:
        return self.root / evidence.LOG

    @property
    def model(self) -> Path:
        return self.root / evidence.MODEL

    @property
    def private(self) -> Path:
        return self.root / "private"

    @property
    def lock(self) -> Path:
        return self.private / "lock"

    @property
    def secrets(self) -> Path:
        return self.private / "secrets"

    @property
    def state(self) -> Path:
        return self.private / "state"

    @property
    def outbox(self) -> Path:
        return self.private / "outbox"

    @property
    def suppressed(self) -> Path:
        return self.private / "suppressed"

    def roster(self, number: int) -> Path:
        return self.private / f"roster-{number}"

    def incoming(self, number: int) -> Path:
        return self.private / f"incoming-{number}"

    def shard_lock(self, shard: int) -> Path:
        return self.root / ".locks" / f"shard-{shard}"


class Secrets(msgspec.Struct, frozen=True):
    """Written once, before the log."""

    format: int
    seal: bytes
    schema: bytes
    schema_salt: bytes
    index_key: bytes
    seed: str | None = None  # of a repeatable experiment


class Logged(msgspec.Struct, frozen=True, array_like=True):
    """A stage's entry in the log."""

    index: int
    key: bytes


class Pending(msgspec.Struct, frozen=True):
    """A request that no release has honoured."""

    index: int
    received: str
    positions: list[int]
    ticket: str = ""


class Export(msgspec.Struct):
    path: str
    date: str
    positions: int  # it holds no record from this position on
    requests: int = 0  # for records that it holds, or that its weights saw


class Released(msgspec.Struct, frozen=True):
    """The latest release. It is not `whole` if a restored backup lacks some of its evidence."""

    index: int
    date: str
    stages: list[dict[int, Logged]]
    sizes: list[int]
    whole: bool


class State(msgspec.Struct):
    """The log up to `length`, summarised. Lists run over the shards, and their keys are slices."""

    sizes: list[dict[int, int]]  # of records that nobody has asked to remove
    stages: list[dict[int, Logged]]  # that are valid for those records, and whose evidence is here
    format: int = 1
    length: int = len(MAGIC)
    entries: int = 0
    frontier: list[bytes] = []
    head: str = ""
    key: bytes = b""
    rotations: list[bytes] = []
    nonce: str | None = None
    rosters: list[int] = []  # each one's number of records
    lost: list[int] = []  # rosters that were added after a restored backup was taken
    requests: int = 0
    pending: list[Pending] = []
    touched: set[int] = set()  # shards that changed since the release
    owes_release: bool = True
    released: Released | None = None
    unsettled: bool = False  # the release's model is not yet written, or its erasure not finished
    to_erase: list[int] = []
    to_sweep: set[int] = set()
    exports: list[Export] = []
    spent: dict[bytes, Spend] = {}  # every stage that a private plan has logged, by key


def load(path: Path, kind: type[T]) -> T:
    try:
        loaded = msgspec.msgpack.decode(path.read_bytes(), type=kind)
    except msgspec.DecodeError as error:
        raise InputError(f"{path} is damaged ({error}); restore the run from a backup") from error
    if getattr(loaded, "format", FORMAT) > FORMAT:
        raise InputError(f"{path} was written by a newer poul; upgrade poul")
    return loaded


def save(path: Path, value: object) -> None:
    disk.replace(path, msgspec.msgpack.encode(value), mode=disk.OWNER_ONLY)
