"""The cells that wait in memory between two passes over a table, so that its file is parsed only once."""

from collections import deque
from collections.abc import Collection, Iterator, Mapping

import numpy as np
from numpy.typing import NDArray

from poul.data.sources.base import Block, Cells
from poul.data.tables import columns
from poul.data.tables.profile import Profile

KEPT_BYTES = 2**29  # a table that takes more is read again


class StoredNumbers(Cells):
    """Only the float32 values that a record will hold. They take a fifth of the room of their text."""

    def __init__(self, values: NDArray[np.floating]) -> None:
        self.values = values

    def __len__(self) -> int:
        return len(self.values)

    def part(self, rows: slice) -> Cells:
        return StoredNumbers(self.values[rows])

    @property
    def nbytes(self) -> int:
        return self.values.nbytes


class KeptBlocks:
    def __init__(self, inputs: Mapping[int, Profile], others: Collection[int]) -> None:
        """`inputs` may turn out to be plain numbers. Of the `others`, the later pass needs the text."""
        self._inputs, self._others = inputs, others
        self._blocks: deque[Block] = deque()
        self._narrowed: set[int] = set()
        self._size = 0

    def add(self, block: Block) -> None:
        """Once the profiles have seen it."""
        if self._size <= KEPT_BYTES:
            kept = [self._kept(index, cells) for index, cells in enumerate(block.columns)]
            self._blocks.append(Block(block.lines, kept))
            self._size += sum(cells.nbytes for cells in kept)
        if self._size > KEPT_BYTES:
            self._blocks.clear()

    def take(self, plain_numbers: Collection[int]) -> Iterator[Block] | None:
        """They serve one pass, and are freed as it goes. None if a narrowed column is not a plain one."""
        blocks, self._blocks = self._blocks, deque()
        if not blocks or not self._narrowed.issubset(plain_numbers):
            return None
        return (blocks.popleft() for _ in range(len(blocks)))

    def _kept(self, index: int, cells: Cells) -> Cells:
        profile = self._inputs.get(index)
        if index in self._others or cells.typed:
            return cells.detached()
        if profile is None:
            return Cells(())
        if cells.is_parsed and _seems_plain(profile):
            self._narrowed.add(index)
            return StoredNumbers(columns.stored(columns.numbers(cells, ".", profile.missing), precise=False))
        return cells.detached()


def _seems_plain(profile: Profile) -> bool:
    reading = profile.by_decimal.readings.get(".")
    is_number = profile.kind in (None, "number") and not profile.unit and not profile.date_format
    return is_number and reading is not None and not reading.bad and not reading.precise
