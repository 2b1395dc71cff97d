"""Choosing the reader for a path."""

from os import PathLike
from pathlib import Path

from poul.data.arrays.files import is_array_file
from poul.data.arrays.images import read_images, read_images_as
from poul.data.arrays.sets import read_arrays, read_arrays_as
from poul.data.options import IdRule, Options
from poul.data.records import Records
from poul.data.tables.tabular import read_table, read_table_as
from poul.protocol.errors import InputError
from poul.protocol.schema import Schema


def read(path: str | PathLike[str], options: Options | None = None, *, labelled: bool = True) -> Records:
    """A file or a folder of images, under a new schema. Without `labelled`, labels are optional.

    Every record is checked first, so bad input raises `InputError` here and not while chunks are read.
    """
    path, options = Path(path), options or Options()
    if path.is_dir():
        return read_images(path, options, labelled=labelled)
    if is_array_file(path):
        return read_arrays(path, options, labelled=labelled)
    options.refuse("a table, whose labels are a column (--label)", "labels", "image_size")
    return read_table(path, options, labelled=labelled)


def read_as(
    path: str | PathLike[str],
    schema: Schema,
    options: Options | None = None,
    *,
    labelled: bool = True,
    ids: IdRule = "distinct",
) -> Records:
    """A file under an existing schema: a row gives the bytes that it gave in `read`.

    Without `labelled`, labels are not read and the targets are zero. `ids="any"` allows empty and
    repeated ids; `ids="required"` also refuses a file without the schema's id or owner column.
    """
    path, options = Path(path), options or Options()
    if path.is_dir():
        return read_images_as(path, schema, options, labelled, ids)
    arrays = is_array_file(path)
    if arrays == (schema.source == "table"):
        given, needed = ("arrays", "a table") if arrays else ("a table", "arrays (.npz or IDX) or images")
        raise InputError(f"{path} holds {given}, but the model was trained on {needed}")
    if arrays:
        return read_arrays_as(path, schema, options, labelled, ids)
    options.refuse("a table, whose labels are a column", "labels")
    return read_table_as(path, schema, options, labelled, ids)
