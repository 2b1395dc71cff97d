"""Parquet files and data frames. DuckDB spells each typed value, so that both give one text for it."""

import glob
import sys
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa

from poul.data.files import File
from poul.data.sources.arrow import NumberCells, TextCells, strings, without_empty_rows
from poul.data.sources.base import Block, Cells, Grid, grid_of_blocks
from poul.data.sources.objects import IN_MEMORY, text_of
from poul.protocol.errors import InputError

INDEX = "index"
BATCH_ROWS = 2**14
BATCH_CELLS = 2**21
NUMBER_TYPES = {
    "float",
    "double",
    *(f"{u}{n}" for u in ("", "u") for n in ("tinyint", "smallint", "integer", "bigint")),
}


@cache
def _connection() -> duckdb.DuckDBPyConnection:
    connection = duckdb.connect(
        config={
            "temp_directory": "",  # never spill users' data to disk
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "enable_external_file_cache": False,
            "threads": 1,
        }
    )
    connection.execute("SET enable_progress_bar = false; SET GLOBAL TimeZone = 'UTC'")
    return connection


@contextmanager
def _cursor() -> Iterator[duckdb.DuckDBPyConnection]:
    try:
        with _connection().cursor() as cursor:
            yield cursor
    except Exception:
        _connection.cache_clear()  # after an internal error, DuckDB refuses every further query
        raise


def _spell(array: pa.Array) -> pa.Array:
    if array.type == pa.float64():  # Python spells these as DuckDB does, and sooner
        return strings(["" if value is None else repr(value) for value in array.to_pylist()])
    if pa.types.is_integer(array.type) or array.type in (pa.string(), pa.large_string(), pa.string_view()):
        return array.cast(pa.large_string()).fill_null(strings([""])[0])
    if pa.types.is_dictionary(array.type):
        values = array.dictionary
        is_view = values.type == pa.string_view()  # from which Arrow cannot take
        return _spell((values.cast(pa.large_string()) if is_view else values).take(array.indices))
    if array.type == pa.bool_():
        return _spell(array.cast(pa.string()))
    if array.type == pa.float32() and len(array) == 1 and (value := array[0].as_py()) is not None:
        shortest = float(str(np.float32(value)))
        is_no_tie = shortest == value or len(repr(value)) > 16
        if value == 0 or (is_no_tie and 1e-4 < abs(shortest) < 1e6):  # DuckDB agrees, but is slow to start
            return strings([repr(shortest)])
    with _cursor() as cursor:
        values = cursor.from_arrow(pa.Table.from_arrays([array], ["value"]))
        return values.select("coalesce(value::VARCHAR, '')").to_arrow_table()[0].combine_chunks()


def _cells(array: pa.Array) -> Cells:
    if pa.types.is_integer(array.type) or array.type in (pa.float32(), pa.float64()):
        return NumberCells(array, lambda rows: _spell(array[rows]), typed=True)
    return TextCells(_spell(array))


def _blocks(batches: Iterator[pa.RecordBatch]) -> Iterator[Block]:
    start = 1
    for batch in filter(len, batches):
        yield Block(np.arange(start, start + len(batch)), list(map(_cells, batch.columns)))
        start += len(batch)


def _batch_rows(width: int) -> int:
    return min(BATCH_ROWS, 1 + BATCH_CELLS // max(1, width))


@contextmanager
def _parquet(path: File) -> Iterator[duckdb.DuckDBPyRelation]:
    with ExitStack() as stack:
        source: Any
        if isinstance(path, Path):
            source = glob.escape(str(path.absolute()))
        else:
            source = stack.enter_context(path.open("rb"))
        yield stack.enter_context(_cursor()).read_parquet(source, hive_partitioning=False)


def open_parquet(path: File) -> Grid:
    def unreadable(error: Exception) -> InputError:
        return InputError(f"{path} is not a readable Parquet file ({str(error).splitlines()[0]})")

    def blocks() -> Iterator[Block]:
        try:
            with _parquet(path) as table:
                columns = [
                    f"#{n}" + ("" if t.id in NUMBER_TYPES else "::VARCHAR")
                    for n, t in enumerate(table.types, 1)
                ]
                batches = table.select(", ".join(columns)).to_arrow_reader(_batch_rows(len(columns)))
                yield from map(without_empty_rows, _blocks(batches))
        except (duckdb.Error, pa.ArrowException, OSError) as error:
            raise unreadable(error) from error

    try:
        with _parquet(path) as table:
            return grid_of_blocks(path, table.columns, blocks)
    except (duckdb.Error, OSError) as error:
        raise unreadable(error) from error


def open_frame(frame: Any, wanted: Collection[str] = ()) -> Grid:
    """A pandas frame, or whatever else gives an Arrow stream, such as a Polars frame."""
    pandas = sys.modules.get("pandas")

    def unreadable(error: Exception) -> InputError:
        return InputError(
            f"the {type(frame).__name__} cannot be read as a table ({str(error).splitlines()[0]})"
        )

    def blocks() -> Iterator[Block]:
        try:
            yield from _blocks(iter(table.to_batches(_batch_rows(table.num_columns))))
        except (duckdb.Error, pa.ArrowException) as error:
            raise unreadable(error) from error

    try:
        is_pandas = pandas and isinstance(frame, pandas.DataFrame)
        table = _from_pandas(frame, wanted) if is_pandas else pa.table(frame)
    except (pa.ArrowException, TypeError, ValueError) as error:
        raise unreadable(error) from error
    widened = [f.with_type(pa.float32()) if f.type == pa.float16() else f for f in table.schema]
    table = table.cast(pa.schema(widened)).combine_chunks()
    return grid_of_blocks(IN_MEMORY, table.column_names, blocks)


def has_own_index(frame: Any) -> bool:
    """Whether a pandas frame's index names its rows: it is not the default one, and repeats no name."""
    index = frame.index
    if index.nlevels > 1 or not index.is_unique or index.hasnans:
        return False
    return (
        index.name is not None or index.dtype.kind not in "iu" or bool((index != np.arange(len(index))).any())
    )


def _from_pandas(frame: Any, wanted: Collection[str]) -> pa.Table:
    """An index counts as a column if it has a name, or is asked for as `index`."""
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    columns = [*((name, frame.index.get_level_values(name)) for name in levels), *frame.items()]
    if INDEX in wanted and INDEX not in dict(columns) and has_own_index(frame):
        columns.append((INDEX, frame.index))
    return pa.Table.from_arrays([from_series(c) for _, c in columns], [str(name) for name, _ in columns])


def from_series(series: Any) -> pa.Array:
    try:
        array = pa.array(series, from_pandas=True)
        if not isinstance(array.type, pa.BaseExtensionType):  # a period is stored as a count, not as a date
            return array
    except (pa.ArrowException, TypeError, OverflowError):  # objects of several types
        pass
    return strings([text_of(value) for value in series])
