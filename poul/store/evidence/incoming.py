"""A roster's rows wait in private/incoming-N until it is logged and the seed has placed them."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from poul.protocol.files.evidence import Slice
from poul.protocol.hashing import Bytes, raw_bytes
from poul.protocol.samplers import Indices
from poul.store.paths import Paths
from poul.support import disk


class Incoming:
    def __init__(self, paths: Paths, number: int) -> None:
        self.number, self.folder, self._spooled = number, paths.incoming(number), 0

    def spool(self, rows: Bytes) -> None:
        disk.make_directory(self.folder)
        disk.write(self.folder / "rows", raw_bytes(rows), offset=self._spooled)
        self._spooled += rows.nbytes

    def set_aside(self, drawn: NDArray[Any], first: int) -> None:
        """What a large seal has no memory for, from that place among the spooled rows."""
        disk.write(self.folder / "drawn", raw_bytes(drawn), offset=first * drawn.itemsize)

    def fetch(self, kind: np.dtype[Any], first: int, count: int) -> NDArray[Any]:
        stored = disk.read(self.folder / "drawn", first * kind.itemsize, (first + count) * kind.itemsize)
        return np.frombuffer(stored, kind)

    def drop_set_aside(self) -> None:
        disk.remove_all([self.folder / "drawn"])

    def blank(self, places: Indices, record_bytes: int) -> None:
        """Spooled rows that turned out to be of someone who asked."""
        rows = np.memmap(self.folder / "rows", np.uint8, "r+")
        rows.reshape(-1, record_bytes)[places] = 0
        rows.flush()

    def discard(self) -> None:
        disk.remove_all([self.folder])

    def save(self, salts: Bytes, arrival: Indices) -> None:
        """Both are in the roster's order. `arrival` is each record's place among the spooled rows."""
        disk.sync(self.folder / "rows")
        for name, array in (("salts", salts), ("arrival", arrival)):
            disk.replace(self.folder / f"{name}.npy", disk.array_bytes(array))

    def read(self, first: int, groups: list[Indices], record_bytes: int) -> Iterator[Slice]:
        """Each group of positions, of a roster that begins at `first`. Nothing if the files are not whole."""
        with suppress(FileNotFoundError, ValueError, EOFError, IndexError):
            salts, arrival = (np.load(self.folder / f"{name}.npy") for name in ("salts", "arrival"))
            for positions in groups:
                # Mapped afresh, so that the pages of one group are let go before the next.
                rows = np.asarray(np.memmap(self.folder / "rows", np.uint8, "r")).reshape(-1, record_bytes)
                own = positions - first
                yield Slice(positions.astype(np.uint32), salts.take(own, 0), rows.take(arrival[own], 0))


class Discarding(Incoming):
    """For a dry run, which keeps no row."""

    def spool(self, rows: Bytes) -> None:
        pass

    def blank(self, places: Indices, record_bytes: int) -> None:
        pass
