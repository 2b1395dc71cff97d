"""From an estimator's X, y and ids to the one table that `poul.data` reads."""

import re
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from poul.data.ids import names_of
from poul.data.people import by_column
from poul.data.sources.objects import text_of
from poul.data.sources.typed import INDEX, from_series, has_own_index
from poul.data.tables.undeclared import is_named_for_people
from poul.protocol.errors import InputError

TRANSPOSED_ROWS = 2048


def has_names(X: Any) -> bool:
    return _is_pandas(X) or hasattr(X, "__arrow_c_stream__")


def _is_pandas(X: Any) -> bool:
    return "pandas" in sys.modules and isinstance(X, sys.modules["pandas"].DataFrame)


def _is_column_of(X: Any, values: Any) -> bool:
    """Whether the values were given as `X[name]`, from pandas or Polars."""
    name, own = getattr(values, "name", None), list(getattr(X, "columns", ()))
    return hasattr(values, "equals") and own.count(name) == 1 and bool(values.equals(X[name]))


def as_array(X: Any) -> NDArray[Any]:
    """What has no names for its columns. A sparse matrix is filled with its zeros."""
    array: NDArray[Any] = (
        X.toarray() if hasattr(X, "toarray") else np.asarray(X, object if isinstance(X, list) else None)
    )
    if array.ndim != 2:
        raise InputError(
            f"X has the shape {array.shape}. Reshape your data to rows and columns, or give a frame"
        )
    if array.dtype.kind == "c":
        raise InputError("Complex data not supported; give the real and the imaginary part as two columns")
    if not array.size:
        what = "feature(s)" if len(array) else "sample(s)"
        raise InputError(f"X has 0 {what} (shape={array.shape}) while a minimum of 1 is required.")
    return array


def array_names(names: Sequence[str]) -> list[str]:
    """Those of all its columns, if these names are an array's."""
    if not all(re.fullmatch(r"x(0|[1-9][0-9]{0,4})", name) for name in names):
        return []
    places = [int(name[1:]) for name in names]
    return [] if min(places) else [f"x{place}" for place in range(max(places) + 1)]


def as_table(X: Any, names: Sequence[str] | None = None) -> pa.Table:
    """An array's columns get the `names`, or x0, x1 and so on. A pandas index is no input."""
    if _is_pandas(X):
        return pa.table([from_series(column) for _, column in X.items()], list(map(str, X.columns)))
    if has_names(X):
        return pa.table(X)
    array = as_array(X)
    if array.dtype.kind in "fiub":
        columns: list[Any] = list(_by_column(array))
    else:
        columns = [list(map(text_of, column)) for column in array.T]
    return pa.table(columns, names or [f"x{index}" for index in range(len(columns))])


def _by_column(array: NDArray[Any]) -> NDArray[Any]:
    """A block at a time, which is several times as fast as a column at a time."""
    if array.flags.f_contiguous:
        return array.T
    columns = np.empty(array.shape[::-1], array.dtype)
    for start in range(0, len(array), TRANSPOSED_ROWS):
        columns[:, start : start + TRANSPOSED_ROWS] = array[start : start + TRANSPOSED_ROWS].T
    return columns


def declared_types(table: pa.Table, categorical: Any) -> dict[str, str]:
    """A categorical column stays one even if it holds numbers, but may still turn out to name people.

    `categorical` is LightGBM's list of further ones, by name or by position.
    """
    names = [field.name for field in table.schema if pa.types.is_dictionary(field.type)]
    types = {name: "category" for name in names if not is_named_for_people(name)}
    if isinstance(categorical, str):
        categorical = _listed_columns(categorical)
    for own in () if categorical is None else categorical:
        if not isinstance(own, str) and not 0 <= own < table.num_columns:
            raise InputError(f"categorical_feature names column {own}, but X has {table.num_columns} columns")
        types[own if isinstance(own, str) else table.column_names[own]] = "category"
    return types


def _listed_columns(text: str) -> list[str | int]:
    """LightGBM's forms in a dict of parameters: `auto`, `0,3` and `name:job,city`."""
    parts = [
        part.strip() for part in text.removeprefix("name:").split(",") if part.strip() and text != "auto"
    ]
    return [int(part) if part.isdecimal() and not text.startswith("name:") else part for part in parts]


class Joined:
    """X with further columns, each under a name that X does not use."""

    def __init__(self, table: pa.Table) -> None:
        self.table = table

    def add(self, name: str, values: Any, what: str) -> str:
        if len(values) != len(self.table):
            raise InputError(f"X has {len(self.table):,} rows, but {what} has {len(values):,}")
        while name.casefold() in map(str.casefold, self.table.column_names):
            name += "_"
        self.table = self.table.append_column(
            name, values if isinstance(values, pa.Array) else from_series(values)
        )
        return name

    def names(self, X: Any, ids: Any, owners: Any, aliases: Any) -> dict[str, Any]:
        """As the options of the table's reader. Without `ids`, a frame's own index gives them."""
        levels = [name for name in X.index.names if isinstance(name, str)] if _is_pandas(X) else []
        known = [*self.table.column_names, *levels]

        def column(name: str, values: Any, role: str) -> str:
            if _is_column_of(X, values):  # it must not stay behind as an input
                return str(values.name)
            if not isinstance(values, str):
                return self.add(name, np.array(names_of(values, role), object), f"the list of {role} names")
            if name in levels and name not in self.table.column_names:
                return self.add(name, X.index.get_level_values(name), "its index")
            return name

        def columns(given: Any, role: str) -> list[str]:
            return [column(*item, role) for item in by_column(given, role, known.__contains__).items()]

        named: dict[str, Any] = {"owner": columns(owners, "owner"), "alias": columns(aliases, "alias")}
        if ids is not None:
            named["id"] = column(ids if isinstance(ids, str) else "id", ids, "id")
        elif _is_pandas(X) and has_own_index(X):
            name = X.index.name
            named["id"] = (
                column(name, name, "id") if name in levels else self.add(INDEX, X.index, "its index")
            )
        return named

    def targets(self, columns: Mapping[str, Any]) -> tuple[str, ...]:
        return tuple(self.add(name, values, "y") for name, values in columns.items())

    def amounts(self, name: str, values: Any) -> str | None:
        """The column of weights or offsets. Text names one of X's own."""
        if values is None or isinstance(values, str):
            return values
        array = np.asarray(values, np.float64)
        if array.ndim != 1:
            raise InputError(f"{name} has the shape {array.shape}; give one number for each record")
        return self.add(name, array, name)

    def with_offset(self, name: str, values: Any) -> pa.Table:
        if name in self.table.column_names:
            if values is None:
                return self.table
            self.table = self.table.drop_columns(name)
        self.amounts(name, np.zeros(len(self.table)) if values is None else values)
        return self.table
