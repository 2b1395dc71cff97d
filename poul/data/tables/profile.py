"""What a first pass learns about one column, in bounded memory. None of it reaches a record."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from poul.data.options import Options
from poul.data.tables import cells as parse
from poul.data.tables.cells import Numbers
from poul.data.words import clean

DISTINCT_KEPT = 1000
_LEADING_ZERO = re.compile(r"\n *(0\d+) *\n")


class Cell(NamedTuple):
    line: int
    text: str


def first(mask: NDArray[np.bool_], lines: Sequence[int], cells: Sequence[str]) -> Cell | None:
    index = int(mask.argmax())
    return Cell(lines[index], clean(cells[index])) if mask[index] else None


@dataclass
class Reading:
    """How a column fares under one way of reading it as numbers."""

    good: int = 0
    bad: int = 0
    nonzero: int = 0
    total: float = 0.0
    whole: bool = True
    first_bad: Cell | None = None
    first_missing: Cell | None = None
    first_not_chance: Cell | None = None

    def add(self, values: Numbers, lines: Sequence[int], cells: Sequence[str]) -> None:
        good = values[np.isfinite(values)]
        if len(good) < len(values):
            self.bad += int(np.isinf(values).sum())
            self.first_bad = self.first_bad or first(np.isinf(values), lines, cells)
            self.first_missing = self.first_missing or first(np.isnan(values), lines, cells)
        self.good += len(good)
        self.nonzero += int(np.count_nonzero(good))
        self.total += float(good.sum())
        self.whole = self.whole and bool((good == np.rint(good)).all())
        self.first_not_chance = self.first_not_chance or first((values < 0) | (values > 1), lines, cells)


class Profile:
    """`kind` is the declared one, if any; it spares the readings that cannot apply."""

    def __init__(self, name: str, kind: str | None, options: Options, missing: frozenset[str]) -> None:
        self.name, self.kind, self.missing = name, kind, missing
        self.date_format = options.date_format
        self.by_decimal = {decimal: Reading() for decimal in options.decimal or ".,"}
        self.dates = Reading()
        self.ambiguous: Cell | None = None  # a number under both decimal marks, but not the same one
        self.leading_zero: str | None = None
        self.values: Counter[str] = Counter()  # of the first blocks that hold anything but numbers

    @property
    def numbers(self) -> Reading:
        return next(iter(self.by_decimal.values()))

    def add(self, lines: Sequence[int], cells: Sequence[str]) -> None:
        starting = not self.numbers.good
        if self.kind in (None, "number"):
            self._add_numbers(lines, cells)
        undeclared = self.kind is None
        if self.kind == "date" or (undeclared and self.dates.bad <= self.dates.good):
            self.dates.add(parse.dates(cells, self.date_format, self.missing), lines, cells)
        wordy = self.kind in ("category", "text") or self.numbers.bad
        if wordy and len(self.values) < DISTINCT_KEPT:
            for cell, count in Counter(cells).items():
                if clean(cell) not in self.missing:
                    self.values[parse.keyword(cell[:200])] += count
        if undeclared and (starting or self.numbers.whole) and not self.leading_zero:
            match = _LEADING_ZERO.search("\n".join(["", *cells, ""]))
            self.leading_zero = match[1] if match else None

    def _add_numbers(self, lines: Sequence[int], cells: Sequence[str]) -> None:
        values = [parse.numbers(cells, next(iter(self.by_decimal)), self.missing)]
        if len(self.by_decimal) == 2:
            text = "".join(cells)
            marked = "." in text or "," in text or not text.isascii()
            values.append(parse.numbers(cells, ",", self.missing) if marked else values[0])
            differs = (values[0] != values[1]) & np.isfinite(values[0]) & np.isfinite(values[1])
            self.ambiguous = self.ambiguous or first(differs, lines, cells)
        for reading, parsed in zip(self.by_decimal.values(), values, strict=True):
            reading.add(parsed, lines, cells)
        fewest = min(reading.bad for reading in self.by_decimal.values())
        self.by_decimal = {
            mark: reading for mark, reading in self.by_decimal.items() if reading.bad == fewest
        }

    def sums_to(self, cell: str) -> bool:
        """Whether `cell` is the total of the column so far, rounding apart."""
        return any(
            reading.nonzero > 1
            and not reading.bad
            and (value := parse.parse_number(cell, decimal)) is not None
            and value != 0
            and math.isclose(value, reading.total, rel_tol=1e-9 if reading.whole else 1e-4)
            for decimal, reading in self.by_decimal.items()
        )
