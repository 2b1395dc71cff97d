"""Cells in Arrow arrays, read a whole column at a time.

Arrays are built from buffers and read as buffers, because Arrow's own conversions import pandas.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from poul.data.ids import exact_below
from poul.data.sources.base import Block, Cells, Numbers, Places

PLAIN_NUMBER = r"^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?$"
# In these years, float64 holds the microseconds since 1970 exactly.
PLAIN_DATE = r"^(1[7-9]|2[01])\d\d-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d{1,6})?)?)?$"
FIRST_CELLS = 64  # a cast is slow to fail, so these are tried first


def strings(texts: Sequence[str]) -> pa.Array:
    encoded = [text.encode() for text in texts]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int64)
    return pa.LargeStringArray.from_buffers(
        len(texts), pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))
    )


def _from_numpy(values: NDArray[Any]) -> pa.Array:
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, pa.py_buffer(values)])


def _to_numpy(array: pa.Array, dtype: type[np.generic]) -> NDArray[Any]:
    """A view, which holds any value where the array is null."""
    if not len(array):
        return np.zeros(0, dtype)
    data = array.cast(pa.from_numpy_dtype(dtype), safe=False)
    return np.frombuffer(data.buffers()[1], dtype, data.offset + len(data))[data.offset :]


def _mask(array: pa.Array) -> NDArray[np.bool_]:
    return _to_numpy(array, np.uint8).astype(bool)


def _floats(array: pa.Array) -> Numbers:
    """Null becomes NaN. A NaN of the array's own becomes infinity, since text spells it in many ways."""
    values = _to_numpy(array, np.float64)
    finite = np.isfinite(values)
    values = values.copy() if finite.all() else np.where(finite, values, np.inf)
    if array.null_count:
        values[_mask(array.is_null())] = np.nan
    return values


class TextCells(Cells):
    def __init__(self, array: pa.Array) -> None:
        self.array = array

    @property
    def text(self) -> pa.Array:
        return self.array

    def __len__(self) -> int:
        return len(self.array)

    def __getitem__(self, index: int) -> str:
        return str(self.text[index].as_py())

    def __iter__(self) -> Iterator[str]:
        texts: list[str] = self.text.to_pylist()
        return iter(texts)

    def part(self, rows: slice) -> Cells:
        return TextCells(self.array[rows])

    def take(self, places: Places) -> Cells:
        return TextCells(self.text.take(_from_numpy(places)))

    @cached_property
    def distinct(self) -> tuple[list[str], Places]:
        encoded = self.text.dictionary_encode()
        return encoded.dictionary.to_pylist(), _to_numpy(encoded.indices, np.int64)

    @property
    def nbytes(self) -> int:
        return int(self.array.nbytes)

    def _packed(self) -> tuple[NDArray[np.uint8], NDArray[Any]]:
        """The cells' bytes, and where each starts in them. One more place says where the last ends."""
        text = self.text
        if not len(text):
            return np.zeros(0, np.uint8), np.zeros(1, np.int64)
        _, offsets, data = text.buffers()
        starts = np.frombuffer(offsets, np.int32 if text.type == pa.string() else np.int64)
        return np.frombuffer(data or b"", np.uint8), starts[text.offset : text.offset + len(text) + 1]

    def has_only(self, characters: bytes) -> bool:
        data, starts = self._packed()
        return not data[starts[0] : starts[-1]].tobytes().translate(None, characters)

    def with_leading_zero(self) -> NDArray[np.bool_]:
        data, starts = self._packed()
        first = data[starts[:-1][np.diff(starts) > 1]]
        is_possible = (first == ord("0")).any() or (first == ord(" ")).any()
        return super().with_leading_zero() if is_possible else np.zeros(len(self), bool)

    def matching(self, pattern: str) -> NDArray[np.bool_]:
        return _mask(pc.match_substring_regex(self.text, pattern))

    def plain_numbers(self, decimal: str) -> Numbers | None:
        text = self.text
        if decimal == ",":  # a point may then group thousands, and is made unreadable
            text = pc.replace_substring(pc.replace_substring(text, ".", "_"), ",", ".")
        with suppress(pa.ArrowInvalid):
            text[:FIRST_CELLS].cast(pa.float64())
            return _floats(text.cast(pa.float64()))
        if not pc.any(pc.match_substring_regex(text[:FIRST_CELLS], "^ *([-+.0-9]|$)")).as_py():
            return None
        return _where_plain(pc.ascii_trim(text, " "), PLAIN_NUMBER, _floats)

    def plain_dates(self) -> Numbers | None:
        return None if self._plain_dates is None else self._plain_dates.copy()

    @cached_property
    def _plain_dates(self) -> Numbers | None:
        def days(text: pa.Array) -> Numbers:
            return _to_numpy(text.cast(pa.timestamp("us")), np.int64).astype(np.float64) / 1e6 / 86_400

        try:
            return _where_plain(self.text, PLAIN_DATE, days)
        except pa.ArrowInvalid:  # such as 30 February
            return None


def _where_plain(text: pa.Array, pattern: str, read: Callable[[pa.Array], Numbers]) -> Numbers:
    plain = pc.match_substring_regex(text, pattern)
    values = np.full(len(text), np.inf)
    values[_mask(plain)] = read(text.filter(plain))
    return values


class NumberCells(TextCells):
    """Numbers that the source has read already. `spell(rows)` gives their text, which few callers need."""

    def __init__(self, array: pa.Array, spell: Callable[[slice], pa.Array], *, typed: bool) -> None:
        self.array, self._spell, self.typed = array, spell, typed
        self.is_parsed, self.exact_below = not typed, exact_below(array)

    def detached(self) -> Cells:
        return self if self.typed else TextCells(self.text)

    @cached_property
    def text(self) -> pa.Array:
        return self._spell(slice(0, len(self)))

    def __getitem__(self, index: int) -> str:
        return str(self._spell(slice(index, index + 1))[0].as_py())

    def part(self, rows: slice) -> Cells:
        start = rows.indices(len(self))[0]

        def spell(inner: slice) -> pa.Array:
            return self._spell(slice(start + inner.start, start + inner.stop))

        return NumberCells(self.array[rows], spell, typed=self.typed)

    def plain_numbers(self, decimal: str) -> Numbers | None:
        if not self.typed:
            return _floats(self.array) if decimal == "." else super().plain_numbers(decimal)
        values = _to_numpy(self.array, np.float64).copy()
        if self.array.null_count:
            values[_mask(self.array.is_null())] = np.nan
        return values


def without_empty_rows(block: Block) -> Block:
    empty = np.ones(len(block.lines), bool)
    for cells in sorted(block.columns, key=lambda cells: not isinstance(cells, NumberCells)):
        if isinstance(cells, NumberCells):
            empty &= _mask(cells.array.is_null())
        else:
            empty &= ~cells.matching("[!-~]")
        if not empty.any():
            return block
    suspects = np.flatnonzero(empty)
    for cells in block.columns:
        empty[suspects] &= ~cells.take(suspects).each(str.strip, bool)
    kept = np.flatnonzero(~empty)
    return Block(block.lines[kept], [_kept(cells, kept) for cells in block.columns]) if empty.any() else block


def _kept(cells: Cells, places: Places) -> Cells:
    if not isinstance(cells, NumberCells):
        return cells.take(places)
    indices = _from_numpy(places)
    return NumberCells(
        cells.array.take(indices), lambda rows: cells.text.take(indices[rows]), typed=cells.typed
    )
