"""Arrow's CSV parser, for the stretches of a file that Python's `csv` would split in the same way."""

import re
from contextlib import suppress
from functools import cache, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from poul.data.sources.arrow import FIRST_CELLS, NumberCells, TextCells, without_empty_rows
from poul.data.sources.base import Block, Cells

# A few of the markers of a missing value, which would otherwise turn a column of numbers into text.
COMMON_GAPS = ["", "NA", "NULL", "?"]
# No decimal comma can give such a number, so its text will hardly be asked for.
CLEAR_FRACTION = r"^[+-]?[0-9]*\.([0-9]{1,2}|[0-9]{4,})([eE][+-]?[0-9]+)?$"


class ArrowParser:
    """Columns that showed fractions in the stretch before are parsed as numbers at once, which is faster."""

    def __init__(self, separator: str, width: int, *, quoted: bool) -> None:
        self._separator, self._quoted = separator, quoted
        self._names = list(map(str, range(width)))
        self._fractions: set[str] = set()

    def parse(self, stretch: bytes, first_line: int) -> tuple[Block, int] | None:
        """The rows that are not empty, and the number of lines. None if a line needs more care."""
        if not self._is_regular(stretch):
            return None
        texts = cache(partial(self._read, stretch, set()))
        table = None
        with suppress(pa.ArrowInvalid):
            table = self._read(stretch, self._fractions) if self._fractions else None
        if table is None:
            try:
                table = texts()
            except pa.ArrowInvalid:
                return None
            self._fractions = {name for name in self._names if _has_fractions(table[name].chunk(0))}

        def cells(name: str) -> Cells:
            array = table[name].chunk(0)
            if array.type == pa.string():
                return TextCells(array)
            return NumberCells(array, lambda rows: texts()[name].chunk(0)[rows], typed=False)

        lines = np.arange(first_line, first_line + len(table))
        return without_empty_rows(Block(lines, list(map(cells, self._names)))), len(table)

    def _is_regular(self, stretch: bytes) -> bool:
        """Each line is a row, and a quote stands only where RFC 4180 allows one."""
        if self._separator in " \0" or not self._separator.isascii() or stretch.startswith("\ufeff".encode()):
            return False
        if b'"' not in stretch:
            return True
        separator = f"\\x{ord(self._separator):02x}"
        if re.search(f'" +(?:[{separator}\r\n]|$)'.encode(), stretch):  # padding, which `csv` is spared
            return False
        offsets = pa.py_buffer(np.array([0, len(stretch)], np.int64))
        whole = pa.Array.from_buffers(pa.large_binary(), 1, [None, offsets, pa.py_buffer(stretch)])
        cell = f'(?:"(?:[^"\r\n]|"")*"|[^"{separator}\r\n]*)'
        pattern = f"^(?:{cell}[{separator}\r\n])*{cell}$"
        return not self._quoted or bool(pc.match_substring_regex(whole, pattern)[0].as_py())

    def _read(self, stretch: bytes, numbers: set[str]) -> pa.Table:
        types = {name: pa.float64() if name in numbers else pa.string() for name in self._names}
        quote = self._quoted and b'"' in stretch and '"'
        return csv.read_csv(
            pa.py_buffer(stretch),
            csv.ReadOptions(column_names=self._names, use_threads=False, block_size=len(stretch) + 1),
            csv.ParseOptions(delimiter=self._separator, quote_char=quote, ignore_empty_lines=False),
            csv.ConvertOptions(column_types=types, null_values=COMMON_GAPS),
        ).combine_chunks()


def _has_fractions(text: pa.Array) -> bool:
    first = TextCells(text[:FIRST_CELLS])
    if first.has_only(b"-0123456789") or not first.matching(CLEAR_FRACTION).any():
        return False
    gaps = "|".join(map(re.escape, COMMON_GAPS))
    return bool(TextCells(text).matching(f"^(?:[-+.0-9eE]+|{gaps})$").all())
