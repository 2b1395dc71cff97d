"""The private index: which position belongs to which id and owner. It holds keyed hashes, never names.

Each roster is a directory of memory-mapped columns, so that erasing a row overwrites it in place.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from poul.protocol.digests import as_strings
from poul.protocol.hashing import SALT_BYTES, Bytes, hasher
from poul.trainer.store import disk
from poul.trainer.store.state import Paths

NAME_BYTES = 16
FINGERPRINT_BYTES = 8

# Zeroed on erasure. The others (commitments, tags, places) repeat what the log shows.
PRIVATE_COLUMNS = {
    "ids": NAME_BYTES,
    "owners": NAME_BYTES,
    "owner_salts": SALT_BYTES,
    "fingerprints": FINGERPRINT_BYTES,
}


def name_hashes(key: bytes, kind: str, names: Sequence[str]) -> Bytes:
    prefix, hashes = hasher(f"index-{kind}", key), bytearray()
    for name in names:
        state = prefix.copy()
        state.update(name.encode())
        hashes += state.digest()[:NAME_BYTES]
    return np.frombuffer(hashes, np.uint8).reshape(-1, NAME_BYTES)


class Lookup:
    """Finds rows in a table of hashes."""

    def __init__(self, table: Bytes) -> None:
        strings = as_strings(table)
        self._order = np.argsort(strings, kind="stable")
        self._sorted = strings[self._order]

    def find(self, hashes: Bytes) -> NDArray[np.int64]:
        """Each one's row in the table, or -1."""
        if not len(self._sorted):
            return np.full(len(hashes), -1)
        strings = as_strings(hashes)
        nearest = np.searchsorted(self._sorted, strings).clip(max=len(self._sorted) - 1)
        return np.where(self._sorted[nearest] == strings, self._order[nearest], -1)


class Index:
    def __init__(self, paths: Paths, rosters: list[int]) -> None:
        self._paths = paths
        self._rosters = rosters  # the state's own list, which grows
        self._columns: dict[tuple[int, str], Any] = {}

    def column(self, roster: int, name: str) -> Any:
        if (roster, name) not in self._columns:
            self._columns[roster, name] = np.load(self._paths.roster(roster) / f"{name}.npy", mmap_mode="r")
        return self._columns[roster, name]

    def write(self, roster: int, columns: Mapping[str, NDArray[Any]]) -> None:
        disk.make_directory(self._paths.roster(roster))
        for name, array in columns.items():
            self._columns.pop((roster, name), None)
            disk.save_array(self._paths.roster(roster) / f"{name}.npy", array)

    def start(self, roster: int) -> int:
        return sum(self._rosters[:roster])

    def whole(self, name: str, rosters: int | None = None) -> NDArray[Any]:
        """A column through the first `rosters` rosters, in memory."""
        return np.concatenate([self.column(roster, name) for roster in range(len(self._rosters))[:rosters]])

    def take(self, name: str, positions: ArrayLike) -> NDArray[Any]:
        first = self.column(0, name)
        rosters, rows = self._locate(positions)
        values = np.empty((len(rows), *first.shape[1:]), first.dtype)
        for roster in np.unique(rosters).tolist():
            values[rosters == roster] = self.column(roster, name)[rows[rosters == roster]]
        return values

    def matching(self, name: str, hashes: Bytes) -> list[list[int]]:
        """For each hash, the positions that have it in this column."""
        found: dict[bytes, list[int]] = {row.tobytes(): [] for row in hashes}
        prefixes = np.ascontiguousarray(hashes).view(np.uint64)[:, 0]
        for roster in range(len(self._rosters) if found else 0):
            column, start = np.asarray(self.column(roster, name)), self.start(roster)
            for row in np.flatnonzero(np.isin(column.view(np.uint64)[:, 0], prefixes)).tolist():
                found.get(column[row].tobytes(), []).append(start + row)
        return [found[row.tobytes()] for row in hashes]

    def positions_of(self, commitments: Bytes) -> list[int]:
        wanted, positions = as_strings(commitments), []
        for roster in range(len(self._rosters)):
            column = as_strings(self.column(roster, "commitments"))
            nearest = np.searchsorted(column, wanted).clip(max=len(column) - 1)
            positions += (nearest[column[nearest] == wanted] + self.start(roster)).tolist()
        return positions

    def erase(self, positions: Sequence[int]) -> None:
        rosters, rows = self._locate(positions)
        blanks = {name: bytes(width) for name, width in PRIVATE_COLUMNS.items()} | {"erased": b"\x01"}
        for roster in np.unique(rosters).tolist():
            for name, blank in blanks.items():
                offsets = self.column(roster, name).offset + rows[rosters == roster] * len(blank)
                path = self._paths.roster(roster) / f"{name}.npy"
                disk.overwrite(path, ((offset, blank) for offset in offsets.tolist()))

    def _locate(self, positions: ArrayLike) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        wanted, starts = np.asarray(positions, np.int64), np.cumsum([0, *self._rosters])
        rosters = np.searchsorted(starts, wanted, side="right") - 1
        return rosters, wanted - starts[rosters]
