"""Rows to predict as record bytes, without the survey that a table gets.

Each method gives what `read_as` would, or None unless every cell is there under its exact name and is plain.
"""

import math
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from poul.data.sources.objects import text_of
from poul.data.tables import cells
from poul.data.tables.columns import INFINITIES, CategoryEncoder
from poul.data.words import clean
from poul.protocol.hashing import Bytes
from poul.protocol.layout import CACHED_BYTES, FLOAT32_MAX
from poul.protocol.schema import OFFSET, WEIGHT, Column, Schema

FEW_ROWS = 64  # more are read sooner a column at a time
PIECE_BYTES = 2**24
MOST_PARSED = 2**12  # different dates or written numbers in a column; Arrow reads more of them sooner

# A column's different values, and each cell's place among them.
Distinct = tuple[Any, Any]


class RowEncoder:
    def __init__(self, schema: Schema) -> None:
        self._schema, self._missing = schema, cells.missing_markers(schema.na)
        self._markers = {cells.parse_number(marker, ".") for marker in schema.na} - {None}
        self._numeric = [column for column in schema.columns if column.numeric]
        self._numeric += [Column(schema.offset, "number")] if schema.offset else []
        self._categories = {
            column.name: CategoryEncoder(column, schema, self._missing).one
            for column in schema.columns
            if column.kind == "category"
        }
        self._texts = [column.name for column in schema.columns if column.kind == "text"]
        self._names = {*(column.name for column in self._numeric), *self._categories, *self._texts}
        self._precise = np.array([column.precise for column in self._numeric], bool)
        self._plain = [c.name for c in self._numeric if c.kind == "number" and not c.unit]

    def encode(self, rows: Sequence[Any]) -> Bytes | None:
        """For a few dicts."""
        if len(rows) > FEW_ROWS or not all(isinstance(r, Mapping) and self._names <= r.keys() for r in rows):
            return None
        return self._records(len(rows), None, lambda name: ([row[name] for row in rows], slice(None)))

    def pieces(self, table: Any, names: Sequence[str] | None) -> Iterator[Bytes | None]:
        """Of a frame, or of an array with those names. A large one is never copied whole."""
        size = 1 + PIECE_BYTES // self._schema.layout.record_bytes
        count = table.shape[0] if hasattr(table, "shape") else 0
        for start in range(0, max(1, count), size):
            piece = getattr(table, "iloc", table)[start : start + size] if count > size else table
            yield self.encode_frame(piece) if names is None else self.encode_array(piece, names)

    def encode_array(self, array: NDArray[Any], names: Sequence[str]) -> Bytes | None:
        places = {name: place for place, name in enumerate(names)}
        if array.dtype.kind not in "fiu" or not self._names <= places.keys():
            return None
        numbers = array, [places[name] for name in self._plain]
        return self._records(
            len(array), numbers, lambda n: np.unique(array[:, places[n]], return_inverse=True)
        )

    def encode_frame(self, frame: Any) -> Bytes | None:
        """For a pandas, Polars or Arrow table."""
        if isinstance(frame, getattr(sys.modules.get("pandas"), "DataFrame", ())):
            return self._pandas(frame)
        return (
            self._arrow(frame) if hasattr(frame, "__arrow_c_stream__") and hasattr(frame, "shape") else None
        )

    def _pandas(self, frame: Any) -> Bytes | None:
        places = {name: place for place, name in enumerate(frame.columns.tolist())}
        if len(places) < frame.shape[1] or not self._names <= places.keys():
            return None
        plain = [places[name] for name in self._plain]
        if self._precise.any() and np.dtype(np.float32) in set(frame.dtypes):
            return None  # beside other types, pandas would widen it and so change its digits
        if len(plain) == len(places):
            numbers = frame.to_numpy(), plain
        else:
            numbers = frame.take(plain, axis=1).to_numpy(), list(range(len(plain)))

        if numbers[0].dtype == object and all(dtype.kind in "fiu" for dtype in frame.dtypes.iloc[plain]):
            numbers = frame.take(plain, axis=1).to_numpy(float, na_value=np.nan), list(range(len(plain)))

        def distinct(name: str) -> Distinct | None:
            series = frame[name]
            if str(getattr(series.dtype, "categories", series).dtype).lower() in ("float32", "float16"):
                return None
            if len(series) <= FEW_ROWS:
                return series.tolist(), slice(None)
            try:
                codes, values = series.factorize()
            except TypeError:  # such as lists
                return None
            return [*values.tolist(), None], codes

        return self._records(len(frame), numbers, distinct)

    def _arrow(self, frame: Any) -> Bytes | None:
        import pyarrow as pa

        table = pa.table(frame)
        if len(set(names := table.column_names)) < len(names) or not self._names <= set(names):
            return None
        plain = [table[name] for name in self._plain]
        types = {column.type for column in plain}
        if not all(pa.types.is_integer(own) or pa.types.is_floating(own) for own in types):
            return None
        if pa.float32() in types and self._precise.any():
            return None

        def distinct(name: str) -> Distinct | None:
            column = table[name].combine_chunks()
            own = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
            if pa.types.is_nested(own) or pa.types.is_floating(own):
                return None
            encoded = column.dictionary_encode()
            codes = encoded.indices.cast(pa.int64()).fill_null(-1)
            return [*encoded.dictionary.to_pylist(), None], codes.to_numpy()

        numbers = np.array([column.to_numpy() for column in plain]).reshape(len(plain), len(table)).T
        return self._records(len(table), (numbers, list(range(len(plain)))), distinct)

    def _records(
        self,
        count: int,
        typed: tuple[NDArray[Any], list[int]] | None,
        distinct: Callable[[str], Distinct | None],
    ) -> Bytes | None:
        """`typed` may have the plain columns of numbers at once: an array, and their places in it."""

        def column(name: str, rule: Callable[[Any], Any], most: float = math.inf) -> NDArray[Any]:
            if (found := distinct(name)) is None or len(found[0]) > most:
                raise _NotPlain
            values: NDArray[Any] = np.array([rule(value) for value in found[0]])[found[1]]
            return values

        arrays: dict[str, Any] = {
            field.name: np.zeros((count, *field.shape), field.stored_as)
            for field in self._schema.layout.fields
        }
        try:
            numbers = self._numbers(count, typed, column)
            for place, (name, encode) in enumerate(self._categories.items()):
                arrays["categories"][:, place] = column(name, partial(_category, encode))
            for index, name in enumerate(self._texts):
                arrays[f"text{index}"] = column(name, self._counts, FEW_ROWS)
        except (_NotPlain, FloatingPointError):
            return None
        if self._schema.offset:
            numbers, arrays[OFFSET] = numbers[:, :-1], numbers[:, -1]
            if not np.isfinite(arrays[OFFSET]).all():
                return None
        return self._schema.layout.join(arrays | {"numbers": numbers, WEIGHT: np.ones(count)})

    def _numbers(
        self, count: int, typed: tuple[NDArray[Any], list[int]] | None, column: Callable[..., NDArray[Any]]
    ) -> NDArray[Any]:
        precise = self._precise.any()
        at_once = typed and typed[0].dtype.kind in "fiu" and not self._markers
        if typed and at_once and not (precise and typed[0].dtype == np.float32):
            values = _gathered(*typed, np.float64 if precise else np.float32)
        else:
            values, at_once = np.empty((count, 0)), False
        if values.shape[1] < len(self._numeric):
            plain = iter(values.T)
            each = [
                next(plain)
                if at_once and own.kind == "number" and not own.unit
                else column(own.name, partial(self._number, own), MOST_PARSED)
                for own in self._numeric
            ]
            values = np.array(each, np.float64).T
        with np.errstate(over="raise"):
            narrow = values.astype(np.float32, copy=False)
        return np.where(self._precise, values, narrow) if precise else narrow

    def _number(self, column: Column, value: object) -> float:
        number: float | None
        if isinstance(value, float) and column.kind == "number" and not self._markers:
            number = value
        elif clean(text := text_of(value)) in self._missing:
            return math.nan
        elif column.kind == "date":
            number = cells.parse_date(text, None)
        else:
            text = cells.without_unit(text, column.unit) if column.unit else text
            may_group = self._schema.decimal_commas and isinstance(value, str) and "." in clean(text)
            number = None if may_group or "," in clean(text) else cells.parse_number(text, ".")
            number = math.nan if number in self._markers else number
            if column.infinite and clean(text).lower() in INFINITIES:
                return float(clean(text))
        if number is None or abs(number) > FLOAT32_MAX:
            raise _NotPlain
        return number

    def _counts(self, value: object) -> Any:
        return cells.ngram_counts([text_of(value)], self._missing)[0]


class _NotPlain(Exception):
    pass


def _gathered(array: NDArray[Any], places: list[int], dtype: type[np.floating]) -> NDArray[Any]:
    """Those columns. A whole number passes through float64, as its text would."""
    if array.dtype == dtype and places == list(range(array.shape[1])):
        return array
    values, size = np.empty((len(array), len(places)), dtype), CACHED_BYTES // (8 * len(places) + 1) + 1
    with np.errstate(over="raise"):
        for first in range(0, len(array), size):
            block = array[first : first + size, places]
            values[first : first + size] = block if block.dtype.kind == "f" else block.astype(np.float64)
    return values


def _category(encode: Callable[[str], int], value: object) -> int:
    text = text_of(value)
    if not (
        isinstance(value, str | int | float | np.integer | np.floating | np.bool_) or text in cells.NULLS
    ):
        raise _NotPlain  # a frame spells it otherwise, as with a duration or an interval of `pd.cut`
    return encode(text)
