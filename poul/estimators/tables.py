"""From an estimator's X, y and ids to the one table that `poul.data` reads."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from poul.data.sources.objects import text_of
from poul.data.sources.typed import from_series
from poul.protocol.errors import InputError


def has_names(X: Any) -> bool:
    return _is_pandas(X) or hasattr(X, "__arrow_c_stream__")


def _is_pandas(X: Any) -> bool:
    return "pandas" in sys.modules and isinstance(X, sys.modules["pandas"].DataFrame)


def as_table(X: Any, names: Sequence[str] | None = None) -> pa.Table:
    """An array's columns get the `names`, or x0, x1 and so on. A pandas index is no input."""
    if _is_pandas(X):
        return pa.table([from_series(column) for _, column in X.items()], list(map(str, X.columns)))
    if has_names(X):
        return pa.table(X)
    if hasattr(X, "toarray"):
        raise InputError("X is a sparse matrix; give X.toarray(), or the raw columns")
    array = X if isinstance(X, np.ndarray) else np.array(X, object)
    if array.ndim != 2 or not array.size:
        raise InputError(f"X has the shape {array.shape}; give a frame, or an array of rows and columns")
    if names is not None and len(names) != array.shape[1]:
        raise InputError(f"X has {array.shape[1]} columns, but the estimator was fitted on {len(names)}")
    columns = [column if column.dtype.kind in "fiub" else list(map(text_of, column)) for column in array.T]
    return pa.table(columns, names or [f"x{index}" for index in range(len(columns))])


def declared_types(table: pa.Table) -> dict[str, str]:
    """A categorical column stays one, even if its values are numbers."""
    return {field.name: "category" for field in table.schema if pa.types.is_dictionary(field.type)}


class Joined:
    """X with further columns, each under a name that X does not use."""

    def __init__(self, table: pa.Table) -> None:
        self.table = table

    def add(self, name: str, values: Any, what: str) -> str:
        if len(values) != len(self.table):
            raise InputError(f"X has {len(self.table):,} rows, but {what} has {len(values):,}")
        while name.casefold() in map(str.casefold, self.table.column_names):
            name += "_"
        self.table = self.table.append_column(name, from_series(values))
        return name

    def names(self, given: Any, role: str) -> str | None:
        """The column of ids or owners. Text names one of X's own."""
        if given is None or isinstance(given, str):
            return given
        return self.add(role, list(map(text_of, given)), f"{role}s")

    def targets(self, columns: Mapping[str, Any]) -> tuple[str, ...]:
        return tuple(self.add(name, values, "y") for name, values in columns.items())
