"""What a first pass learns about one column, in bounded memory. None of it reaches a record."""

import math
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from poul.data.options import Options
from poul.data.sources.base import Cells, Numbers, Places
from poul.data.tables import columns
from poul.data.tables.cells import keyword, parse_number
from poul.data.tables.precision import EXACT_WHOLE, NumberSample
from poul.data.tables.written import ORDERS, PERCENT, order_of, parse_amount
from poul.data.words import clean

PROBED = 64  # cells, which spare a column the readings that are plainly wrong for it
SAMPLED = 2**14  # cells of a column, or fewer in a wide table
SAMPLED_IN_ALL = 2**21
LONGEST_SAMPLE = 200


class Cell(NamedTuple):
    line: int
    text: str


def first_cell(mask: NDArray[np.bool_], lines: Places, cells: Cells) -> Cell | None:
    index = int(mask.argmax())
    return Cell(int(lines[index]), clean(cells[index])) if mask[index] else None


@dataclass
class ColumnReading:
    """How a column fares under one way of reading it as numbers."""

    good: int = 0
    bad: int = 0
    nonzero: int = 0
    total: float = 0.0
    whole: bool = True
    sample: NumberSample = field(default_factory=NumberSample)
    largest: float = -math.inf
    units: dict[str, str] = field(default_factory=dict)
    first_bad: Cell | None = None
    first_missing: Cell | None = None
    first_endless: Cell | None = None
    first_negative: Cell | None = None
    first_not_chance: Cell | None = None

    @property
    def precise(self) -> bool:
        return self.sample.needs_float64

    def add(self, values: Numbers, lines: Places, cells: Cells) -> None:
        good, low, high = values, values.min(), values.max()
        if not -columns.ENDLESS < low <= high < columns.ENDLESS:
            bad, endless = np.isinf(values), np.abs(values) == columns.ENDLESS
            good = values[np.abs(values) < columns.ENDLESS]
            self.bad, self.good = self.bad + int(bad.sum()), self.good + int(endless.sum())
            self.first_bad = self.first_bad or first_cell(bad, lines, cells)
            self.first_endless = self.first_endless or first_cell(endless, lines, cells)
            self.first_missing = self.first_missing or first_cell(np.isnan(values), lines, cells)
            low, high = good.min(initial=math.inf), good.max(initial=-math.inf)
        self.good += len(good)
        self.nonzero += int(np.count_nonzero(good != 0))
        self.total += float(good.sum())
        self.largest = max(self.largest, float(high))
        self.whole = self.whole and bool((good == np.rint(good)).all())
        if not (self.whole and max(-low, high) <= EXACT_WHOLE):
            self.sample.add(good)
        if low < 0 and not self.first_negative:
            self.first_negative = first_cell(values < 0, lines, cells)
        if (low < 0 or high > 1) and not self.first_not_chance:
            self.first_not_chance = first_cell((values < 0) | (values > 1), lines, cells)


class RivalReadings:
    """Readings under each decimal mark, or each order of day and month. Those that fail least stay."""

    def __init__(
        self,
        ways: Iterable[str],
        parse: Callable[[Cells, str, ColumnReading], Numbers],
        sign: str,
        plain: bytes,
    ) -> None:
        """The ways differ only over a cell that matches `sign`, and none of `plain` characters does."""
        self.readings = {way: ColumnReading() for way in ways}
        self.ambiguous: Cell | None = None  # has a value in two ways, but not the same one
        self._parse, self._sign, self._plain = parse, sign, plain

    @property
    def best(self) -> ColumnReading:
        return next(iter(self.readings.values()))

    def add(self, lines: Places, cells: Cells) -> None:
        found = self._values(cells)
        self.readings = {way: reading for way, reading in self.readings.items() if way in found}
        for way, reading in self.readings.items():
            reading.add(found[way], lines, cells)
        fewest = min(reading.bad for reading in self.readings.values())
        self.readings = {way: reading for way, reading in self.readings.items() if reading.bad == fewest}
        one, *others = (found[way] for way in self.readings)
        for other in others:
            if not self.ambiguous and other is not one:
                differ = (one != other) & np.isfinite(one) & np.isfinite(other)
                self.ambiguous = first_cell(differ, lines, cells)

    def _values(self, cells: Cells) -> dict[str, Numbers]:
        """Leaves out a way that fails more often in the first cells than another does in all."""
        (way, reading), *others = self.readings.items()
        plain = not others or cells.typed or cells.has_only(self._plain)
        if plain or not cells.matching(self._sign).any():
            values = self._parse(cells, way, reading)
            for _, other in others:
                other.units = reading.units
            return dict.fromkeys(self.readings, values)
        head = cells.part(slice(PROBED))
        failures = {way: _failures(self._parse(head, way, ColumnReading())) for way in self.readings}
        found: dict[str, Numbers] = {}
        for way in sorted(failures, key=failures.__getitem__):
            if failures[way] <= min(map(_failures, found.values()), default=PROBED):
                found[way] = self._parse(cells, way, self.readings[way])
        return found


def _failures(values: Numbers) -> int:
    return int(np.isinf(values).sum())


class Profile:
    """`kind` is the declared one, if any; it spares the readings that cannot apply."""

    def __init__(
        self, name: str, kind: str | None, options: Options, missing: frozenset[str], width: int
    ) -> None:
        self.name, self.kind, self.missing = name, kind, missing
        self.date_format = pattern = options.date_format
        self.by_decimal = RivalReadings(
            options.decimal or ".,",
            lambda cells, mark, reading: columns.numbers(cells, mark, missing, reading.units),
            r"[.,]|[^\x00-\x7f]",
            bytes(range(128)).translate(None, b".,"),
        )
        self.by_order = RivalReadings(
            [order_of(pattern)] if pattern else ORDERS,
            lambda cells, order, _: columns.dates(cells, pattern, order, missing),
            r"^[^0-9]*[0-9][0-9]?[-/.]|[^\x00-\x7f]",
            b"0123456789",
        )
        self.unit = ""  # that follows each number
        self.notes_spellings = False  # of numbers too, in `different`
        self.cells = 0
        self.typed_fractions = False
        self.leading_zero: str | None = None
        self.percentages = 0  # other than 0%
        self.values: Counter[str] = Counter()  # of the first cells, once the column holds more than numbers
        self.different: set[str] = set()  # of all its cells, as far as there is room
        self.room = max(2**10, min(SAMPLED, SAMPLED_IN_ALL // width))

    @property
    def numbers(self) -> ColumnReading:
        return self.by_decimal.best

    @property
    def dates(self) -> ColumnReading:
        return self.by_order.best

    def add(self, lines: Places, cells: Cells) -> None:
        starting, cells = not self.numbers.good, columns.without_unit(cells, self.unit)
        self.cells += len(cells)
        if self.kind in (None, "number"):
            self._add_numbers(lines, cells, starting)
        if self.kind == "date":
            self.by_order.add(lines, cells)
        elif self.kind is None and (self.date_format or not cells.typed):
            self._try_dates(lines, cells)
        if self.kind in ("category", "text", "date") or self.numbers.bad:
            self._sample(cells)
        elif self.notes_spellings and not cells.typed and len(self.different) <= self.room:
            self.different.update(cells.distinct[0])
        numeric = self.kind is None and self.numbers.good and not cells.typed
        if numeric and (starting or self.numbers.whole) and not self.leading_zero:
            found = first_cell(cells.with_leading_zero(), lines, cells)
            self.leading_zero = found.text if found else None

    def _add_numbers(self, lines: Places, cells: Cells, starting: bool) -> None:
        self.by_decimal.add(lines, cells)
        if cells.typed and (not self.numbers.whole or (starting and "." in cells[0])):
            self.typed_fractions = True
        if PERCENT in self.numbers.units:
            self.percentages += int(cells.matching("[1-9].*[%\uff05]").sum())

    def _try_dates(self, lines: Places, cells: Cells) -> None:
        """In growing pieces, and only while most cells are dates."""
        plausible = self.date_format or self.numbers.bad  # without a pattern, no number is a date
        start, size = 0, len(lines) if self.dates.good else PROBED if plausible else 1
        while start < len(lines) and self.dates.bad <= self.dates.good:
            piece = slice(start, start + size)
            self.by_order.add(lines[piece], cells.part(piece))
            start, size = start + size, 4 * size

    def _sample(self, cells: Cells) -> None:
        if len(self.different) > self.room and self.values.total() >= self.room:
            return
        texts, codes = cells.distinct
        if len(self.different) <= self.room:
            self.different.update(text[:LONGEST_SAMPLE] for text in texts)
        if (wanted := self.room - self.values.total()) > 0:
            codes = codes[cells.each(lambda text: clean(text) not in self.missing, bool)][:wanted]
            for text, count in zip(texts, np.bincount(codes).tolist(), strict=False):
                if count:
                    self.values[keyword(text[:LONGEST_SAMPLE])] += count

    @property
    def categories(self) -> int:
        """At least so many. Missing cells count as one."""
        return len({"" if clean(t) in self.missing else keyword(t).casefold() for t in self.different})

    def sums_to(self, cell: str) -> bool:
        """Whether `cell` is the total of the column so far, rounding apart."""
        return any(
            reading.nonzero > 1
            and not reading.bad
            and (value := amount_of(cell, decimal))
            and math.isclose(value, reading.total, rel_tol=1e-9 if reading.whole else 1e-4)
            for decimal, reading in self.by_decimal.readings.items()
        )


def amount_of(cell: str, decimal: str) -> float | None:
    amount = parse_amount(cell, decimal)
    return amount.value if amount else parse_number(cell, decimal)
