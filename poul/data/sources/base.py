"""What every source hands over: numbered rows of text, or the same cells a column at a time."""

import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from poul.data.files import File
from poul.data.ids import DOUBLES_EXACT_BELOW
from poul.data.words import clean

Row = tuple[int, Sequence[str]]
Numbers = NDArray[np.float64]  # NaN is a missing cell; infinity, one that cannot be read
Places = NDArray[np.int64]

SAMPLE_ROWS = 60
MANY_CELLS = 2**13  # fewer are read sooner in Python than Arrow is imported
MANY_ROWS = 64
VISIBLE_ASCII = bytes(range(ord("!"), ord("~") + 1))


class Cells:
    """Consecutive cells of one column, as text. The subclasses in `arrow` give the same answers faster."""

    typed = False  # the source holds numbers, so no decimal mark applies
    is_parsed = False  # a file's text that was read as numbers at once
    exact_below = DOUBLES_EXACT_BELOW  # a whole number from here on may have been rounded

    def __init__(self, texts: Sequence[str]) -> None:
        self._texts = texts

    def __len__(self) -> int:
        return len(self._texts)

    def __getitem__(self, index: int) -> str:
        return self._texts[index]

    def __iter__(self) -> Iterator[str]:
        return iter(self._texts)

    def part(self, rows: slice) -> "Cells":
        return Cells(self._texts[rows])

    def take(self, places: Places) -> "Cells":
        return Cells([self._texts[place] for place in places])

    def detached(self) -> "Cells":
        """The same cells, which keep no other column in memory."""
        return self

    @cached_property
    def distinct(self) -> tuple[list[str], Places]:
        """The different texts in order of appearance, and each cell's place among them."""
        places: dict[str, int] = {}
        codes = np.array([places.setdefault(text, len(places)) for text in self], np.int64)
        return list(places), codes

    def each(self, rule: Callable[[str], Any], dtype: DTypeLike) -> NDArray[Any]:
        """The rule's value for every cell. It is asked once for each different text."""
        texts, codes = self.distinct
        return np.array([rule(text) for text in texts], dtype)[codes]

    @property
    def nbytes(self) -> int:
        """Roughly the memory that it holds."""
        return sum(map(sys.getsizeof, self))

    @cached_property
    def names(self) -> list[str]:
        """Each cell as an id or an owner."""
        return list(self) if self.has_only(VISIBLE_ASCII) else list(map(clean, self))

    def has_only(self, characters: bytes) -> bool:
        """Whether every cell is made of these. It is far quicker than a pattern."""
        return not "".join(self).encode().translate(None, characters)

    def matching(self, pattern: str) -> NDArray[np.bool_]:
        """The pattern must mean the same to Python and to RE2."""
        return self.each(re.compile(pattern).search, bool)

    def with_leading_zero(self) -> NDArray[np.bool_]:
        return self.matching("^ *0[0-9]+ *$")

    def plain_numbers(self, decimal: str) -> Numbers | None:
        """What can be read without the per-cell rules, with infinity for the other cells."""
        return None

    def plain_dates(self) -> Numbers | None:
        """The same for ISO dates, as days since 1970."""
        return None


@dataclass(frozen=True)
class Block:
    lines: Places
    columns: Sequence[Cells]

    def part(self, rows: slice) -> "Block":
        return Block(self.lines[rows], [column.part(rows) for column in self.columns])

    def split(self, most_rows: int) -> Iterator["Block"]:
        count = len(self.lines)
        for start in range(0, count, most_rows):
            yield self if count <= most_rows else self.part(slice(start, start + most_rows))

    def rows(self) -> Iterator[Row]:
        return zip(self.lines.tolist(), zip(*self.columns, strict=True), strict=True)


Part = Block | Iterable[Row]


@dataclass(frozen=True)
class Grid:
    """`rows` leaves out the empty ones, and `unit` is what their numbers are called.

    A source that names its own columns gives the names as row 0. `parts(header_line, width)`, if
    there is one, gives the rows below the header once more, as blocks wherever it can.
    """

    path: File | str  # words such as "the table" for a source that is no file
    rows: Callable[[], Iterator[Row]]
    parts: Callable[[int, int], Iterator[Part]] | None = None
    unit: str = "row"
    separator: str | None = None
    quotes_first_cells: bool = False
    only_records: bool = False  # a program made the table, so no row is empty or holds totals
    has_nulls: bool = False  # the source marks missing values itself, so its text "NA" is a value
    locate: Callable[[int], str] | None = None  # says where a row is, in a table of several files
    warnings: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return self.path if isinstance(self.path, str) else self.path.name

    def place(self, number: int) -> str:
        return self.locate(number) if self.locate else f"{self.name}, {self.unit} {number}"


def grid_of_blocks(path: File | str, names: Sequence[str], blocks: Callable[[], Iterator[Block]]) -> Grid:
    """For a source that names its own columns."""

    def rows() -> Iterator[Row]:
        yield 0, names
        for block in blocks():
            yield from block.rows()

    return Grid(path, rows, lambda *_: blocks(), only_records=isinstance(path, str), has_nulls=True)


def non_empty_rows(rows: Iterable[Row]) -> Iterator[Row]:
    return (row for row in rows if any(map(str.strip, row[1])))
