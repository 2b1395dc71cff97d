"""The private index: which position has which id, owners and aliases. It holds keyed hashes, never names."""

from collections.abc import Iterable, Mapping
from itertools import accumulate, pairwise
from typing import Any, Literal, NamedTuple, Protocol

import msgspec
import numpy as np
from numpy.typing import ArrayLike, NDArray

from poul.data.spellings import Shape
from poul.protocol.hashing import SALT_BYTES, Bytes
from poul.protocol.membership import NEVER, Membership
from poul.store.folded.book import KeptRulebook
from poul.store.people.names import LOOSE_BYTES, NAME_BYTES, Hashed, NameKey, Similar, kind_mark

FINGERPRINT_BYTES = 8
CHECK_BYTES = 8
PART_ROWS = 2**13

WIDTHS = {
    "ids": NAME_BYTES,
    "owners": NAME_BYTES,  # the first owner; for a record that has none, its id again
    "owner_salts": SALT_BYTES,
    "fingerprints": FINGERPRINT_BYTES,  # of the record's content
    "loose_ids": LOOSE_BYTES,
    "loose_owners": LOOSE_BYTES,
    "checks": CHECK_BYTES,  # the start of the record's commitment, which ties the row to the log
}
INDEX_ROW_BYTES = sum(WIDTHS.values())
COLUMNS = {
    n: slice(*span) for n, span in zip(WIDTHS, pairwise(accumulate(WIDTHS.values(), initial=0)), strict=True)
}

# A further name of a record: another owner, or an alias of its first owner.
LINK = np.dtype(
    [
        ("position", "<u4"),
        ("is_alias", "?"),
        ("contact", "u1"),  # for the hash of an address or a phone number, which of `CONTACTS`; or else 0
        ("exact", "u1", NAME_BYTES),
        ("loose", "u1", LOOSE_BYTES),
    ]
)
CONTACTS: dict[int, Shape] = {1: "address", 2: "phone"}
Links = NDArray[Any]
NO_LINKS = np.zeros(0, LINK)

# Whether a run has owners. With "ids", each record is a person. Earlier releases left that "unsaid".
Ownership = Literal["none", "owners", "ids", "unsaid"]


class Secrets(msgspec.Struct, frozen=True, omit_defaults=True):
    format: int
    seal: bytes
    schema: bytes
    schema_salt: bytes
    index_key: bytes
    seed: str | None = None  # of a repeatable experiment
    spelling: int = 0  # the rule by which it spells names before it hashes them
    similar_names: Similar | None = None  # as chosen at the seal
    numbered: bool = False  # the ids are row numbers, so only its content tells a record again
    ownership: Ownership = "unsaid"
    table: bytes = bytes(NAME_BYTES)  # a run and its successors share it: order 17 is not payment 17
    # Of its people's names. While that is unknown, its records may also lack the links of hashed contacts.
    shapes: tuple[Shape, ...] | None = None
    unused: tuple[str, ...] = ()  # the columns of its tables that it does not learn, and has named
    given: bytes = b""  # what the user said at the seal, which a successor inherits
    earlier: tuple[str, ...] = ()  # the origins of the logs that it supersedes, the oldest first
    carried: tuple[tuple[bytes, str], ...] = ()  # the askers and dates of the last one's pending requests

    @property
    def names(self) -> NameKey:
        return NameKey(self.index_key, self.spelling, self.similar_names == "same")

    @property
    def has_owners(self) -> bool:
        return self.ownership in ("owners", "ids")

    @property
    def kinds(self) -> set[bytes]:
        """Of the names by which it can find a person."""
        return {kind_mark(self.index_key, shape) for shape in self.shapes or ()}

    def in_table(self, hashes: Bytes) -> Bytes:
        """The marks of records with these hashes; and for such marks, the hashes again."""
        return hashes ^ np.frombuffer(self.table, np.uint8)


class Settled(msgspec.Struct, frozen=True):
    """How far the rows have been compared with the log, so that no command compares them all again."""

    count: int = 0
    unnamed: bytes = b""  # below `count`, the remaining positions without a row
    served: int = 0  # whatever was removed below this size is erased
    length: int = 0  # of the log then
    head: str = ""


class Index:
    """A row for each position. An erased row, or one that this copy of the run never had, is all zeros.

    It is kept in parts of `PART_ROWS` positions. The `stored` ones are read when they are first touched.
    """

    def __init__(self, secrets: Secrets, stored: "StoredParts | None" = None) -> None:
        self.secrets, self.stored, self.settled = secrets, stored, Settled()
        self.count = stored.count if stored else 0
        self.changed = False  # since it was saved
        self.unsaved: set[int] = set()  # the parts that differ from the stored ones
        self._rows = np.zeros((self.count, INDEX_ROW_BYTES), np.uint8)  # takes memory only once written
        self._links: dict[int, Links] = {}  # by part, and then by position
        self._unread = set(range(-(-self.count // PART_ROWS)))

    @property
    def rows(self) -> Bytes:
        self._read(self._unread)
        return self._rows[: self.count]

    @property
    def links(self) -> Links:
        return self._links_in(range(-(-self.count // PART_ROWS))) if self.has_links else NO_LINKS

    @property
    def has_links(self) -> bool:
        return bool(self.stored and self.stored.has_links) or any(map(len, self._links.values()))

    def part(self, number: int) -> "Part":
        self._read({number})
        return Part(number * PART_ROWS, self._rows[self._span(number)], self._links.get(number, NO_LINKS))

    def column(self, name: str) -> Bytes:
        return self.rows[:, COLUMNS[name]]

    def take(self, name: str, positions: ArrayLike) -> Bytes:
        positions = np.asarray(positions, np.int64)
        if self._unread:
            self._read(_parts_of(positions))
        return np.asarray(self._rows[: self.count, COLUMNS[name]][positions])

    def named(self) -> NDArray[np.bool_]:
        return np.asarray(first_words(self.column("ids")) != 0)

    def matching(self, name: str, hashes: Bytes) -> list[list[int]]:
        """For each hash, the positions that have it in this column."""
        candidates = self._candidates(hashes)
        return [
            candidates[own].tolist() if own else [] for own in _places(self.take(name, candidates), hashes)
        ]

    def matching_links(self, field: Literal["exact", "loose"], hashes: Bytes) -> list[Links]:
        links = self._links_in(sorted(_parts_of(self._candidates(hashes)))) if self.has_links else NO_LINKS
        return [links[own] if own else NO_LINKS for own in _places(links[field], hashes)]

    def links_of(self, position: int) -> Links:
        links = self.part(position // PART_ROWS).links if self.has_links else NO_LINKS
        return np.asarray(links[links["position"] == position])

    def declare(self, **changes: Any) -> None:
        self.secrets, self.changed = msgspec.structs.replace(self.secrets, **changes), True

    def append(self, rows: Bytes) -> None:
        self.fill(self.count, rows)

    def fill(self, first: int, rows: Bytes) -> None:
        """The index may keep `rows` itself."""
        stop = first + len(rows)
        self._change(set(range(first // PART_ROWS, -(-stop // PART_ROWS))))
        if first < self.settled.count:
            self.settled = Settled()
        if not self.count and not first and rows.flags.writeable:
            self._rows = rows
        elif stop > len(self._rows):
            longer = np.zeros((2 * stop, INDEX_ROW_BYTES), np.uint8)
            for number in set(range(-(-self.count // PART_ROWS))) - self._unread:
                longer[self._span(number)] = self._rows[self._span(number)]
            self._rows = longer
        if self._rows is not rows:
            self._rows[first:stop] = rows
        self.count = max(self.count, stop)

    def let_go(self) -> None:
        """Of all rows, once they are stored."""
        self._rows, self._links, self.unsaved = np.zeros((self.count, INDEX_ROW_BYTES), np.uint8), {}, set()
        self._unread = set(range(-(-self.count // PART_ROWS)))

    def relink(self, positions: ArrayLike, links: Links) -> None:
        """These positions get these links, in place of any that they had."""
        if not len(links) and not self.has_links:
            return
        positions, links = np.sort(positions), links[np.argsort(links["position"], kind="stable")]
        placed = np.ascontiguousarray(links["position"], np.int64)
        for number in _parts_of(positions):
            old, bounds = self.part(number).links, [number * PART_ROWS, (number + 1) * PART_ROWS]
            kept = old[~np.isin(old["position"], positions[slice(*positions.searchsorted(bounds))])]
            joined = np.concatenate([kept, links[slice(*placed.searchsorted(bounds))]])
            joined = joined[np.argsort(joined["position"], kind="stable")]
            if joined.tobytes() != old.tobytes():
                self._change({number})
                self._links[number] = joined

    def align_with(self, membership: Membership, length: int, head: str) -> None:
        """Gives each logged position a row, and blanks any row that belongs to another roster."""
        first, count, unnamed = self.settled.count, membership.count, self.settled.unnamed
        if first == count:
            self.settled = msgspec.structs.replace(self.settled, length=length, head=head)
            return
        if self.count < count:
            self.append(np.zeros((count - self.count, INDEX_ROW_BYTES), np.uint8))
        new = np.arange(first, count)
        checks = first_words(self.take("checks", new))
        self._blank(new[(checks != 0) & (checks != first_words(membership.commitments[first:count]))])
        blank = new[first_words(self.take("ids", new)) == 0]
        unnamed += blank[membership.removed_at[blank] == NEVER].tobytes()
        self.settled = Settled(count, unnamed, self.settled.served, length, head)
        self.changed |= self.stored is not None

    def unnamed(self, membership: Membership) -> NDArray[np.int64]:
        """The remaining positions that have no row."""
        positions = np.frombuffer(self.settled.unnamed, np.int64)
        return positions[membership.removed_at[positions] == NEVER] if len(positions) else positions

    def erase_served(self, book: KeptRulebook) -> None:
        """The rows of the records that a release has left out, and of any roster that was never logged."""
        membership, served = book.membership, book.served
        if self.count > membership.count:
            self._blank(np.arange(membership.count, self.count))
            self._change(set(range(membership.count // PART_ROWS, -(-self.count // PART_ROWS))))
            self.count = membership.count
        if self.settled.served:
            self._blank(book.removed_between(self.settled.served, served))
        elif membership.remaining < membership.count:
            self._blank(np.flatnonzero(membership.removed_at[:] < served))
        unnamed = self.unnamed(membership).tobytes()
        self.changed |= self.stored is not None and served > 0 == self.settled.served
        self.settled = msgspec.structs.replace(self.settled, unnamed=unnamed, served=served)

    def _blank(self, positions: NDArray[np.int64]) -> None:
        if len(named := positions[first_words(self.take("ids", positions)) != 0]):
            self._change(_parts_of(named))
            self._rows[named] = 0
            self.relink(named, NO_LINKS)

    def _candidates(self, hashes: Bytes) -> NDArray[np.int64]:
        """Ascending positions, among which are all that have one of these hashes anywhere."""
        if self.stored is None:
            return np.arange(self.count)
        unsaved = (np.arange(span.start, span.stop) for span in map(self._span, self.unsaved))
        positions = np.unique(np.concatenate([self.stored.find(hashes), *unsaved]))
        return positions[positions < self.count]

    def _links_in(self, numbers: Iterable[int]) -> Links:
        return np.concatenate([NO_LINKS, *(self.part(number).links for number in numbers)])

    def _span(self, number: int) -> slice:
        return slice(number * PART_ROWS, min((number + 1) * PART_ROWS, self.count))

    def _change(self, numbers: set[int]) -> None:
        self._read(numbers)
        self.unsaved, self.changed = self.unsaved | numbers, True

    def _read(self, numbers: set[int]) -> None:
        for number in sorted(numbers & self._unread):
            assert self.stored
            part, span = self.stored.read(number), self._span(number)
            rows = part.rows[: span.stop - span.start]
            self._rows[part.first : part.first + len(rows)], self._links[number] = rows, part.links
            self._unread.remove(number)


class Part(NamedTuple):
    first: int  # position
    rows: Bytes
    links: Links


class StoredParts(Protocol):
    count: int
    has_links: bool

    def read(self, number: int) -> Part: ...

    def find(self, hashes: Bytes) -> NDArray[np.int64]: ...


def _parts_of(positions: NDArray[np.integer]) -> set[int]:
    return set(np.flatnonzero(np.bincount(positions.astype(np.int64) // PART_ROWS)).tolist())


def split_header(data: memoryview) -> tuple[dict[str, Any], memoryview]:
    end = 8 + int.from_bytes(data[:8], "little")
    return msgspec.msgpack.decode(data[8:end]), data[end:]


def make_links(positions: ArrayLike, is_alias: bool, hashed: Hashed) -> Links:
    links = np.zeros(len(hashed.exact), LINK)
    links["position"], links["is_alias"], links["exact"], links["loose"] = positions, is_alias, *hashed
    return links


def index_rows(columns: Mapping[str, Bytes]) -> Bytes:
    """`columns` has the commitments, and every column but the checks."""
    whole = {**columns, "checks": columns["commitments"][:, :CHECK_BYTES]}
    return np.concatenate([whole[name] for name in WIDTHS], axis=1)


def first_words(hashes: Bytes) -> NDArray[np.uint64]:
    """Each hash's first 8 bytes as one number, which is quick to sort and compare."""
    return np.ascontiguousarray(hashes[:, :8]).view(np.uint64).reshape(len(hashes))


def _places(column: Bytes, hashes: Bytes) -> list[list[int]]:
    found: dict[bytes, list[int]] = {row.tobytes(): [] for row in hashes}
    for place in np.flatnonzero(np.isin(first_words(column), first_words(hashes))).tolist() if found else ():
        found.get(column[place].tobytes(), []).append(place)
    return [found[row.tobytes()] for row in hashes]
