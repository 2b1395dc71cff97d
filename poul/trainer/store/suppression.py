"""The suppression list: keyed hashes of the ids and owners that were forgotten."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from poul.protocol.hashing import Bytes, raw, tagged_rows
from poul.trainer.store import disk
from poul.trainer.store.index import NAME_BYTES, Lookup


def once_present(owners: Bytes) -> Bytes:
    """Marks an owner who had a record removed. It tells them from a typing error, and bars nothing."""
    return tagged_rows("index-once-present", owners)[:, :NAME_BYTES]


class Suppression:
    def __init__(self, path: Path) -> None:
        self._path = path

    def hashes(self) -> Bytes:
        data = self._path.read_bytes() if self._path.exists() else b""
        return np.frombuffer(data, np.uint8, len(data) - len(data) % NAME_BYTES).reshape(-1, NAME_BYTES)

    def holds(self, hashes: Bytes) -> NDArray[np.bool_]:
        return Lookup(self.hashes()).find(hashes) >= 0 if len(hashes) else np.zeros(0, bool)

    def add(self, hashes: Bytes) -> None:
        if len(hashes):
            size = self._path.stat().st_size if self._path.exists() else 0
            disk.write(self._path, raw(hashes), offset=size - size % NAME_BYTES, mode=disk.OWNER_ONLY)
            disk.sync(self._path)

    def discard(self, hashes: Bytes) -> None:
        held = self.hashes()
        if len(held) and len(kept := held[Lookup(hashes).find(held) < 0]) < len(held):
            disk.replace(self._path, kept.tobytes(), mode=disk.OWNER_ONLY)
