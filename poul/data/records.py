"""Records, handed out a chunk at a time."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from poul.data.options import Options
from poul.data.words import fold
from poul.protocol import wire
from poul.protocol.errors import InputError
from poul.protocol.hashing import Bytes, hasher, raw_bytes, tagged
from poul.protocol.layout import Field, Layout, Task
from poul.protocol.limits import DEFAULT_LIMITS
from poul.protocol.schema import Schema, target_fields

CHUNK_BYTES = 2**22
CHUNK_RECORDS = 2**14

# A value for each item of a data set, or the key under which dict items hold theirs.
PerItem = Iterable[Any] | str | None
# A model's outputs for the bytes of records. A causal model gives logits by record, position and token.
Predict = Callable[[Bytes], NDArray[Any]]


@dataclass(frozen=True)
class Chunk:
    """`owners` holds each record's first owner, or its id in data without owners. An empty name is nobody.

    `further_owners` has a list for each further column. `aliases` are other names of the first owner, by
    the folded name of their column. `expired` is there when the reader was given an age at which rows expire.
    """

    rows: Bytes
    ids: list[str]
    owners: list[str]
    risks: NDArray[np.float64] | None = None
    further_owners: Sequence[list[str]] = ()
    aliases: Mapping[str, list[str]] = field(default_factory=dict)
    expired: NDArray[np.bool_] | None = None


@dataclass(frozen=True)
class Records:
    """`chunks` is any function that yields the same `count` records each time it is called.

    `numbered` says that the ids are row numbers. `has_owners` says that owners were declared, which
    may be the ids themselves.
    """

    schema: Schema
    count: int
    chunks: Callable[[], Iterator[Chunk]]
    warnings: list[str] = field(default_factory=list)
    numbered: bool = False
    has_owners: bool = False
    unused: Sequence[str] = ()  # a table's columns that were dropped or left out
    options: Options | None = None  # that `read` was given
    source: str = ""  # the kind of file that it read
    longest_cut: int = 0  # the tokens of the longest text, if it was cut

    @property
    def layout(self) -> Layout:
        return self.schema.layout

    def rows(self) -> Bytes:
        return np.concatenate([chunk.rows for chunk in self.chunks()])

    def column(self, name: str) -> NDArray[Any]:
        """One field of every record."""
        return np.concatenate([self.layout.split(chunk.rows)[name] for chunk in self.chunks()])

    def digest(self) -> bytes:
        """A hash of the parsed content, whatever the file's format, spelling and order of columns."""
        digest = ContentDigest(self.schema)
        for chunk in self.chunks():
            digest.update(chunk)
        return digest.result()


class ContentDigest:
    """One running hash for each part of a chunk, so that chunk boundaries do not count."""

    def __init__(self, schema: Schema) -> None:
        names = [[fold(column.name) for column in schema.columns], [fold(name) for name in schema.classes]]
        self.meaning = wire.encode([schema.layout, names])
        self.parts = {part: hasher(f"content/{part}") for part in ("rows", "ids", "owners", "risks")}

    def update(self, chunk: Chunk) -> None:
        self.parts["rows"].update(raw_bytes(chunk.rows))
        others = {f"owner {n}": names for n, names in enumerate(chunk.further_owners, 2)}
        others |= {f"alias {kind}": chunk.aliases[kind] for kind in sorted(chunk.aliases)}
        for part, texts in {"ids": chunk.ids, "owners": chunk.owners, **others}.items():
            running = self.parts.setdefault(part, hasher("content/names", part))
            running.update(b"".join(text.encode() + b"\xff" for text in texts))  # never in UTF-8
        if chunk.risks is not None:
            self.parts["risks"].update(raw_bytes(chunk.risks.astype("<f8")))

    def result(self) -> bytes:
        return tagged("content", self.meaning, *(part.digest() for part in self.parts.values()))


def chunk_records(layout: Layout) -> int:
    return max(1, min(CHUNK_RECORDS, CHUNK_BYTES // layout.record_bytes))


def build_layout(inputs: Sequence[Field], task: Task, outputs: int) -> Layout:
    joined = all(len(field.shape) == 1 for field in inputs)
    return checked_layout(Layout((*inputs, *target_fields(task, outputs)), task, outputs, joined))


def checked_layout(layout: Layout) -> Layout:
    if layout.record_bytes > DEFAULT_LIMITS.record_bytes:
        raise InputError(
            f"a record would take {layout.record_bytes:,} bytes, above the limit of "
            f"{DEFAULT_LIMITS.record_bytes:,}; use fewer inputs or smaller images (--image-size)"
        )
    return layout
