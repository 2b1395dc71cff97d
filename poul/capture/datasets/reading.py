"""A map-style data set as records. It is read a chunk at a time, and never held whole."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch.utils.data import IterableDataset, TensorDataset

from poul.capture.datasets.items import Key, as_array, described, field_keys, part_of
from poul.data import Chunk, Records, Schema, from_arrays
from poul.data.people import PeopleColumns, RecordMetadata, RecordNames, by_column, require_people
from poul.data.records import PerItem, chunk_records
from poul.protocol.errors import InputError
from poul.protocol.layout import Field

READ_TWICE = 24  # items; a fair coin in `__getitem__` goes unnoticed once in 2**24


def first_item(data: Any) -> Any:
    indexable = hasattr(data, "__len__") and hasattr(data, "__getitem__")
    if not indexable or isinstance(data, IterableDataset | Mapping | str | bytes) or hasattr(data, "iloc"):
        raise InputError(
            f"the data is a {type(data).__name__}; give a map-style Dataset (a DataLoader's is `.dataset`), "
            "a list of items, or the records of `poul.data.read(path)`"
        )
    if isinstance(data, tuple) and len(data) <= 3:
        raise InputError("the data is a tuple; wrap whole tensors as `TensorDataset(x, y)`")
    if not len(data):
        raise InputError("the data is empty")
    return data[0]


def named_entries(data: Any, metadata: RecordMetadata) -> list[str]:
    """The entries of dict items that hold names, risks or weights, and so are no inputs."""
    owners, aliases = _people(data, metadata)
    given = [metadata.ids, metadata.risks, metadata.weights, *owners.values(), *aliases.values()]
    return [key for key in given if isinstance(key, str)]


def read_dataset(data: Any, schema: Schema, metadata: RecordMetadata) -> Records:
    reader = _Reader(data, schema, field_keys(schema, first_item(data)))
    reader.require_repeatable()
    count, size = len(data), chunk_records(schema.layout)
    owners, aliases = _people(data, metadata)
    columns = PeopleColumns.of_later_data(schema, list(owners), list(aliases), _has_entry(data))
    given = {name: name for name in filter(_has_entry(data), (*schema.owners, *schema.aliases))}
    given |= owners | aliases
    owned = [per_item(data, given[name], "owners") for name in columns.owners if name in given]
    others = {
        k: per_item(data, given[name], "aliases") for k, name in columns.aliases.items() if name in given
    }
    require_people(schema, len(owned), others)
    names = RecordNames.checked(count, per_item(data, metadata.ids, "ids"), owned, others, "item")
    chances = _chances(data, metadata.risks)

    def chunks() -> Iterator[Chunk]:
        for start in range(0, count, size):
            span = slice(start, min(start + size, count))
            chunk = reader.chunk(span, chances and chances[span])
            yield names.chunk(start, chunk.rows, chunk.risks)

    return names.records(columns.in_schema(schema), count, chunks)


def _has_entry(data: Any) -> Callable[[str], bool]:
    item = first_item(data)
    return lambda key: isinstance(item, Mapping) and key in item


def _people(data: Any, metadata: RecordMetadata) -> tuple[dict[str, Any], dict[str, Any]]:
    exists = _has_entry(data)
    return by_column(metadata.owners, "owners", exists), by_column(metadata.aliases, "alias", exists)


@dataclass(frozen=True)
class _Reader:
    data: Any
    schema: Schema
    keys: dict[str, Key]

    def require_repeatable(self) -> None:
        for attempt in range(READ_TWICE):
            number = attempt % len(self.data)
            once, again = self.data[number], self.data[number]
            for key in self.keys.values():
                if not np.array_equal(
                    part_of(once, key, number), part_of(again, key, number), equal_nan=True
                ):
                    raise InputError(
                        f"item {number} of the data changes from one reading to the next, but a record is "
                        "fixed. Take random transforms out of the data set, and put poul.RandomFlip or "
                        "poul.RandomCrop at the start of the model"
                    )

    def chunk(self, span: slice, risks: list[Any] | None) -> Chunk:
        arrays = self._arrays(span)
        try:
            return next(from_arrays(arrays, self.schema.with_people((), ()), risks=risks).chunks())
        except InputError as error:
            if not span.start:
                raise
            raise InputError(f"counting from item {span.start:,} of the data, {error}") from None

    def _arrays(self, span: slice) -> dict[str, Any]:
        if type(self.data) is TensorDataset:
            return {
                name: as_array(part[span]) for name, part in zip(self.keys, self.data.tensors, strict=True)
            }
        items = [(number, self.data[number]) for number in range(span.start, span.stop)]
        fields = self.schema.layout.fields
        return {f.name: np.stack([self._value(item, f, number) for number, item in items]) for f in fields}

    def _value(self, item: Any, field: Field, number: int) -> NDArray[Any]:
        key = self.keys[field.name]
        array = part_of(item, key, number)
        if array.shape != field.shape:
            raise InputError(
                f"the {described(key)} of item {number} has the shape {array.shape}, not {field.shape}; give "
                "every item one shape. Only lists of tokens may differ in length, in a run that was sealed "
                "with such items or with max_length="
            )
        return array


def per_item(data: Any, given: PerItem, what: str) -> Any:
    if not isinstance(given, str):
        return given
    try:
        return [data[number][given] for number in range(len(data))]
    except (KeyError, IndexError, TypeError):
        raise InputError(
            f"the items have no entry {given!r}; `{what}` is a key of dict items, or a list"
        ) from None


def _chances(data: Any, risks: PerItem) -> list[Any] | None:
    if (given := per_item(data, risks, "risks")) is None:
        return None
    if isinstance(given, set | frozenset | Mapping):
        raise InputError("`risks` must be in the order of the data; give a list")
    values = [value.item() if hasattr(value, "item") else value for value in given]
    if len(values) != len(data):
        raise InputError(f"there are {len(data):,} records, but {len(values):,} risks")
    return values
