"""A table's records in the float32 in which a network computes."""

import dataclasses
from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from poul.data import Records
from poul.data.records import Chunk
from poul.data.words import shown
from poul.protocol.errors import InputError

LEAST_STEPS = 16  # of float32 between a column's quartiles; a network could not use finer ones


def narrowed(records: Records) -> Records:
    schema, wide = records.schema, records.layout
    if schema.offset:
        raise InputError("a network takes no --offset; choose the model `trees` or `linear`")
    if schema.source != "table" or all(field.dtype != "float64" for field in wide.fields):
        return records
    _require_differences(records)
    fields = [replace(field, dtype="float32") if field.dtype == "float64" else field for field in wide.fields]
    layout, columns = replace(wide, fields=tuple(fields)), [replace(c, precise=False) for c in schema.columns]
    schema = replace(schema, layout=layout, columns=tuple(columns))

    def chunks() -> Iterator[Chunk]:
        return (dataclasses.replace(c, rows=layout.join(wide.split(c.rows))) for c in records.chunks())

    return dataclasses.replace(records, schema=replace(schema, format=schema.oldest_format), chunks=chunks)


def _require_differences(records: Records) -> None:
    schema, layout = records.schema, records.layout
    samples = [layout.split(chunk.rows[:: len(chunk.rows) // 64 + 1]) for chunk in records.chunks()]
    names = {"numbers": [column.name for column in schema.columns if column.numeric], "y": schema.labels}
    for field in (field for field in layout.fields if field.dtype == "float64"):
        columns = np.concatenate([sample[field.name] for sample in samples]).T
        for name, values in zip(names[field.name], columns, strict=True):
            finite = values[np.isfinite(values)]
            if np.array_equal(finite, finite.astype(np.float32)) or np.ptp(finite) == 0:
                continue
            low, high = np.quantile(np.unique(finite), [0.25, 0.75])
            if high - low < LEAST_STEPS * np.spacing(np.float32(max(-low, high))):
                raise InputError(
                    f"the values of column {shown(name)} are so large beside their differences that a "
                    "network's float32 loses those. Choose the model `trees`, or subtract a constant"
                )
