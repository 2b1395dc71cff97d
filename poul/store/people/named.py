"""The hashed names of records that are offered to a run."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields

import numpy as np
from numpy.typing import NDArray

from poul.data import Chunk
from poul.data.spellings import NEWEST, Shape, digest_names, shape_of
from poul.fast.hashing import hash_many
from poul.protocol.hashing import Bytes, tagged_rows
from poul.store.people.index import CONTACTS, FINGERPRINT_BYTES, LINK, Links, Secrets, make_links
from poul.store.people.names import LOOSE_BYTES, NEWEST_SPELLING, Hashed, NameKey, name_hashes

SAMPLED_NAMES = 1000  # of each column of a chunk, to tell what it holds


@dataclass(frozen=True)
class NameColumn:
    """The names in one column of a chunk, without the empty cells."""

    rows: NDArray[np.int64]
    names: Sequence[str]
    alias: str | None = None  # the column's name, unless it holds owners
    contacts: Sequence[int] = ()  # if the names are hashes of contacts, the kind of each

    @classmethod
    def of(cls, cells: Sequence[str], alias: str | None = None) -> "NameColumn":
        if all(cells):
            return cls(np.arange(len(cells)), cells, alias)
        rows = [row for row, cell in enumerate(cells) if cell]
        return cls(np.array(rows, np.int64), [cells[row] for row in rows], alias)

    def digests(self, is_further_owner: bool) -> Iterator["NameColumn"]:
        """The hashes of its addresses and phone numbers, which is all that some privacy platforms send."""
        if not _may_hold_contacts(self.names):
            return
        spelled = NEWEST.exact(self.names)
        numbers = {shape: number for number, shape in CONTACTS.items()}
        contacts = [numbers.get(shape_of(name), 0) for name in spelled]
        if chosen := np.flatnonzero(contacts).tolist():
            names, alias = digest_names([spelled[row] for row in chosen]), None if is_further_owner else ""
            yield NameColumn(self.rows[chosen], names, alias, list(filter(None, contacts)))

    def links(self, key: NameKey) -> Links:
        if self.contacts:
            exact = name_hashes(key.key, "owner", self.names)
            links = make_links(self.rows, self.alias is not None, Hashed(exact, exact[:, :LOOSE_BYTES]))
            links["contact"] = self.contacts
            return links
        if self.alias is not None:
            return make_links(self.rows, True, key.hash_aliases(self.alias, self.names))
        return make_links(self.rows, False, key.hash("owner", key.spelled(self.names)))


@dataclass(frozen=True)
class Named:
    """Columns of the index, with a row for each record as it arrived. A link's position is such a row."""

    ids: Bytes
    loose_ids: Bytes
    owners: Bytes
    loose_owners: Bytes
    fingerprints: Bytes
    links: Links

    @classmethod
    def joined(cls, parts: Sequence["Named"]) -> "Named":
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))

    def owner_links(self) -> Links:
        """The first owners, in the form of the other names."""
        return make_links(np.arange(len(self.ids)), False, Hashed(self.owners, self.loose_owners))[
            self.has_owner()
        ]

    def has_owner(self) -> NDArray[np.bool_]:
        return np.asarray((self.owners != self.ids).any(axis=1))


class ShapeCount:
    """What the columns of people hold. A few stray names of another shape do not count."""

    def __init__(self) -> None:
        self._columns: dict[int, Counter[Shape]] = {}
        self._aliases: set[int] = set()

    def look(self, chunk: Chunk) -> None:
        owners = (chunk.owners, *chunk.further_owners)
        for number, cells in enumerate([*owners, *chunk.aliases.values()]):
            sample = [cell for cell in cells[:: len(cells) // SAMPLED_NAMES + 1] if cell]
            self._columns.setdefault(number, Counter()).update(map(shape_of, NEWEST.exact(sample)))
            if number >= len(owners):
                self._aliases.add(number)

    def shapes(self) -> tuple[Shape, ...]:
        """A plain alias, such as a card's number, is no owner's name, and is found by its column."""
        most = {number: counts.most_common(1)[0][0] for number, counts in self._columns.items() if counts}
        return tuple(
            sorted({shape for n, shape in most.items() if shape != "plain" or n not in self._aliases})
        )


def name_columns(chunk: Chunk, secrets: Secrets) -> list[NameColumn]:
    """The first owner's comes first."""
    owners = [NameColumn.of(cells) for cells in (chunk.owners, *chunk.further_owners)]
    columns = [*owners, *(NameColumn.of(cells, column) for column, cells in chunk.aliases.items())]
    if not secrets.has_owners:
        return columns
    return columns + [own for n, column in enumerate(columns) for own in column.digests(0 < n < len(owners))]


def hash_names(chunk: Chunk, first_row: int, secrets: Secrets) -> tuple[Named, list[Links], Sequence[str]]:
    """Also the hashes of each of `name_columns`, and the name behind each record's pseudonym."""
    key, columns = secrets.names, name_columns(chunk, secrets)
    spelled_ids, first = key.spelled(chunk.ids), columns[0]
    spelled_owners = spelled_ids if first.names is chunk.ids else key.spelled(first.names)
    ids, owners = key.hash("id", spelled_ids), key.hash("owner", spelled_owners)
    hashed = [make_links(first.rows, False, owners), *(column.links(key) for column in columns[1:])]
    links = np.concatenate([np.zeros(0, LINK), *hashed[1:], *_newer_spellings(first, hashed[0], secrets)])
    links["position"] += first_row
    exact, loose, pseudonymous = ids.exact.copy(), ids.loose.copy(), spelled_owners
    exact[first.rows], loose[first.rows] = owners
    if len(first.rows) < len(chunk.ids):
        owner_of = dict(zip(first.rows.tolist(), spelled_owners, strict=True))
        pseudonymous = [owner_of.get(row, name) for row, name in enumerate(spelled_ids)]
    fingerprints = tagged_rows("index-content", chunk.rows, key.key, using=hash_many)[
        :, :FINGERPRINT_BYTES
    ].copy()
    return Named(*ids, exact, loose, fingerprints, links), hashed, pseudonymous


def _newer_spellings(owners: NameColumn, hashed: Links, secrets: Secrets) -> list[Links]:
    """A run of an earlier release keeps its rule. Its new records are also found as today's rule spells."""
    if secrets.spelling == NEWEST_SPELLING or not secrets.has_owners:
        return []
    newer = owners.links(NameKey(secrets.index_key))
    return [newer[(newer["exact"] != hashed["exact"]).any(axis=1)]]


def _may_hold_contacts(names: Sequence[str]) -> bool:
    joined = "".join(names)
    return "@" in joined or "+" in joined
