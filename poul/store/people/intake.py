"""Turning new records into a roster and its part of the index."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, compress, pairwise
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from poul.data import Chunk, Records
from poul.data.ids import row_numbers
from poul.fast.hashing import hash_many
from poul.protocol.commitments import owner_tags, record_commitments
from poul.protocol.digests import DigestIndex, sort_order
from poul.protocol.errors import InputError
from poul.protocol.hashing import DIGEST_BYTES, SALT_BYTES, Bytes, keyed_blocks, tagged_rows
from poul.protocol.log.entries import Roster, as_rows
from poul.protocol.wording import counted, listing
from poul.store.entropy import Entropy
from poul.store.evidence.incoming import Incoming
from poul.store.people.index import Index, first_words, index_rows
from poul.store.people.named import Named, ShapeCount, hash_names
from poul.store.people.names import SETTLE, Similar
from poul.store.people.screening import Mask, Screen
from poul.store.register.people import People
from poul.support.memory import return_freed_memory

# What to do with a record that was forgotten by its id. The records of a person who asked are always skipped.
Forgotten = Literal["refuse", "skip"]

# From owners' hashes and names, to which of them a superseded run holds, and the salts of those.
Pseudonyms = Callable[[Bytes, Sequence[str]], tuple[Mask, Bytes]]

MOST_ADDED = 40_000_000  # an entry's length has 32 bits, and a changed record takes 96 bytes of it
SEALED_AT_ONCE = 2**20  # records of one roster; a larger seal has several

DRAWN = np.dtype(
    [("commitments", "u1", DIGEST_BYTES), ("tags", "u1", DIGEST_BYTES), ("owner_salts", "u1", SALT_BYTES)]
)


class Intake:
    """`read`, then `conclude` under the register's lock, then `save`. Arrays go by record, as it arrived."""

    def __init__(self, incoming: Incoming, index: Index, remaining: Mask, entropy: Entropy) -> None:
        """`remaining` has a value for each row of the index."""
        self._incoming, self._index, self._entropy = incoming, index, entropy
        self._remaining = np.flatnonzero(remaining)
        self._known = {name: DigestIndex(index.take(name, self._remaining)) for name in ("ids", "owners")}
        self._salt_key = entropy.draw("owner-salts", DIGEST_BYTES, str(incoming.number))
        self.columns: dict[str, NDArray[Any]] = {}  # of the records that go into the roster, in its order
        self.inherited: Pseudonyms | None = None
        self._drawn, self._spooled = list[NDArray[Any]](), 0  # as they arrived, unless they are set aside
        self.ids_are_owners = True
        self._shapes = ShapeCount()
        self.added = 0  # once they are saved
        self.warnings: list[str] = []

    def read(self, records: Records, people: People, similar: Similar | None, revises: bool = False) -> None:
        """If it `revises`, a record that the run has already, unchanged, is not taken in again."""
        if self._incoming.number and not revises and records.count > MOST_ADDED:
            raise InputError(f"one command adds at most {MOST_ADDED:,} records; give them in several parts")
        self.is_split = not self._incoming.number and records.count > SEALED_AT_ONCE
        self._records, secrets = records, self._index.secrets
        self._similar = similar or secrets.similar_names
        self._screen = Screen(people, self._index, records.count, self._similar)
        drawn = self._entropy.draw("salts", SALT_BYTES * records.count, str(self._incoming.number))
        self._salts, parts, all_named, expired, seen = as_rows(drawn, SALT_BYTES), [], [], [], 0
        for chunk in self._chunks():
            named, hashed, pseudonymous = hash_names(chunk, seen, secrets)
            expired.append(np.zeros(len(chunk.ids), bool) if chunk.expired is None else chunk.expired)
            wanted = ~self._screen.look(chunk, named, hashed, seen) & ~expired[-1]
            if revises:
                wanted &= ~self._is_unchanged(named)
            rows = np.flatnonzero(wanted)
            names = pseudonymous if wanted.all() else list(compress(pseudonymous, wanted))
            parts.append(
                self._take(chunk, named, names, rows, self._salts[seen + rows]) | {"rows": seen + rows}
            )
            self.ids_are_owners &= chunk.owners == chunk.ids
            self._shapes.look(chunk)
            all_named.append(named)
            seen += len(chunk.ids)
        if not seen:
            raise InputError("the data has no records")
        self.named, self.expired = Named.joined(all_named), np.concatenate(expired)
        del all_named
        return_freed_memory()
        self.earlier = self._positions(self.named.ids)  # of the run's record with that id, or -1
        self.unchanged = self._is_unchanged(self.named)
        self._sort(parts)
        self._check_names()

    def conclude(self, people: People, remaining: Mask, forgotten: Forgotten, learns: bool = True) -> None:
        """Leaves out whoever asked, also during the reading, and tells the register what it learnt."""
        rows, is_inherited = self.columns["rows"], self.columns.pop("is_inherited", slice(0))
        screening = self._screen.conclude(people, self.named, remaining, rows[is_inherited])
        if (doubtful := screening.doubtful & ~self.unchanged).any():
            raise InputError(
                "these ids, or their owners, differ only in letter case or in how a number is written from "
                f"one that was forgotten: {self.ids_of(doubtful)}; {SETTLE}"
            )
        by_id = screening.records & ~screening.people
        if by_id.any() and forgotten == "refuse":
            raise InputError(
                f"these records were forgotten earlier: {self.ids_of(by_id)}. Leave them out with "
                "--skip-forgotten. After new consent, name them to `poul take-back`. To correct records, "
                "give the whole table to `poul sync` and do not forget them"
            )
        self.kept_out = screening.people | screening.records
        self.warnings += _left_out(int(screening.people.sum()), int(by_id.sum()), screening.spared)
        if (late := self.kept_out[self.columns["rows"]]).any():
            self._incoming.blank(self.columns["arrival"][late], self._records.layout.record_bytes)
            self.columns = {name: column[~late] for name, column in self.columns.items()}
        if learns:
            people.append(screening.events)

    @property
    def count(self) -> int:
        return len(self.columns["rows"])

    def kept(self) -> Mask:
        """The records that the run has already, and keeps."""
        return self.unchanged & ~self.kept_out & ~self.expired

    def roster(self) -> Roster:
        """Of records that are added."""
        (roster,) = self.rosters()
        return roster

    def rosters(self, placement: NDArray[Any] | None = None, backwards: bool = False) -> Iterator[Roster]:
        for span in self._spans()[:: -1 if backwards else 1]:
            drawn = self._drawn_of(span)
            declared = b"" if placement is None else placement[span].astype("<u2").tobytes()
            yield Roster(drawn["commitments"].tobytes(), drawn["tags"].tobytes(), declared)

    def tags(self) -> Bytes:
        return as_rows(b"".join(roster.owners for roster in self.rosters()))

    def save(
        self, index: Index, kept: Mask | None = None, spill: Callable[[Index], None] | None = None
    ) -> None:
        """Before the roster is logged: makes the waiting rows durable, and gives `index` its new rows.

        The `kept` records are the run's own, unchanged. Their other names are brought up to date.
        `spill` takes each roster's rows out of memory.
        """
        has_seen_all, shapes = kept is not None or not index.count, self._shapes.shapes()
        if has_seen_all and index.secrets.has_owners and shapes != index.secrets.shapes:
            index.declare(shapes=shapes)
        if self.count:
            self.added = self.count
            self._incoming.save(self._salts.take(self.columns["rows"], axis=0), self.columns["arrival"])
        del self._salts
        if kept is not None:
            self._link(index, np.flatnonzero(kept), self.earlier[kept])
        for span in self._spans():
            rows, drawn, first = self.columns["rows"][span], self._drawn_of(span), index.count
            names = ("ids", "loose_ids", "owners", "loose_owners", "fingerprints")
            named = {name: getattr(self.named, name).take(rows, axis=0) for name in names}
            index.append(index_rows(named | {name: drawn[name] for name in ("commitments", "owner_salts")}))
            self._link(index, rows, np.arange(first, index.count))
            if spill and self.is_split:
                spill(index)
                return_freed_memory()
        if self.is_split:
            self._incoming.drop_set_aside()

    def _link(self, index: Index, rows: NDArray[np.int64], positions: NDArray[np.int64]) -> None:
        links = self.named.links
        if len(links):
            position_of = np.full(len(self.earlier), -1)
            position_of[rows] = positions
            links = links[position_of[links["position"]] >= 0]
            links["position"] = position_of[links["position"]]
        index.relink(positions, links)

    def _spans(self) -> list[slice]:
        """Of each roster, among `columns`."""
        blocks = self.columns["arrival"] // SEALED_AT_ONCE if self.is_split else np.zeros(0)
        cuts = (np.flatnonzero(np.diff(blocks)) + 1).tolist()
        return [slice(*span) for span in pairwise([0, *cuts, self.count]) if self.count]

    def _block(self, first: int) -> NDArray[Any]:
        """What was drawn for the roster whose records arrived from there on."""
        return self._incoming.fetch(DRAWN, first, SEALED_AT_ONCE) if self.is_split else self._drawn[0]

    def _drawn_of(self, span: slice) -> NDArray[Any]:
        arrival = self.columns["arrival"][span]
        first = int(arrival[0]) // SEALED_AT_ONCE * SEALED_AT_ONCE if self.is_split else 0
        whole = self._block(first).view(f"V{DRAWN.itemsize}")  # NumPy copies fields one by one
        drawn: NDArray[Any] = whole.take(arrival - first).view(DRAWN)
        return drawn

    def ids_of(self, chosen: Mask) -> str:
        """For a message. It reads the records again."""
        if self._records.numbered:
            return listing([f"row {row}" for row in np.flatnonzero(chosen).tolist()])
        return listing(list(compress(chain.from_iterable(chunk.ids for chunk in self._chunks()), chosen)))

    def _chunks(self) -> Iterator[Chunk]:
        """Row numbers run on from the earlier rosters."""
        first = self._index.count
        for chunk in self._records.chunks():
            if self._records.numbered and self._incoming.number:
                numbers, first = row_numbers(first, len(chunk.ids)), first + len(chunk.ids)
                chunk = replace(
                    chunk, ids=numbers, owners=chunk.owners if self._records.has_owners else numbers
                )
            yield chunk

    def _positions(self, ids: Bytes) -> NDArray[np.int64]:
        if not len(self._remaining):
            return np.broadcast_to(np.int64(-1), len(ids))
        return np.append(self._remaining, -1)[self._known["ids"].find(ids)]

    def _is_unchanged(self, named: Named) -> Mask:
        positions = self._positions(named.ids)
        same = positions >= 0
        for name in ("fingerprints", "owners"):
            same[same] = (self._index.take(name, positions[same]) == getattr(named, name)[same]).all(axis=1)
        return same

    def _take(
        self, chunk: Chunk, named: Named, owners: Sequence[str], rows: NDArray[np.int64], salts: Bytes
    ) -> dict[str, NDArray[Any]]:
        records = chunk.rows if len(rows) == len(chunk.rows) else chunk.rows[rows]
        owner_salts = self._owner_salts(named.owners[rows])
        columns: dict[str, NDArray[Any]] = {} if chunk.risks is None else {"risks": chunk.risks[rows]}
        if self.inherited:
            is_known, known_salts = self.inherited(named.owners[rows], owners)
            owner_salts[is_known], columns["is_inherited"] = known_salts, is_known
        self._incoming.spool(records)
        drawn = np.zeros(len(rows), DRAWN)
        drawn["commitments"], drawn["owner_salts"] = (
            record_commitments(salts, records, hash_many),
            owner_salts,
        )
        drawn["tags"] = owner_tags(owner_salts, owners, hash_many)
        if self.is_split:
            self._incoming.set_aside(drawn, self._spooled)
        else:
            self._drawn.append(drawn)
        self._spooled += len(rows)
        return columns

    def _owner_salts(self, owners: Bytes) -> Bytes:
        """A known owner keeps their salt. The key that gives new ones theirs is never stored."""
        if self._entropy.seed is None:
            salts = keyed_blocks(self._salt_key, owners).copy()
        else:  # slower, but a seed must go on giving the run that it gave in poul 0.1
            salts = tagged_rows("owner-salt", owners, self._salt_key, using=hash_many)[:, :SALT_BYTES].copy()
        known = self._known["owners"].find(owners)
        salts[known >= 0] = self._index.take("owner_salts", self._remaining[known[known >= 0]])
        return salts

    def _sort(self, parts: list[dict[str, NDArray[Any]]]) -> None:
        self._drawn = [np.concatenate(self._drawn)] if self._drawn else []
        firsts = range(0, self._spooled + 1, SEALED_AT_ONCE) if self.is_split else [0]
        arrival = np.concatenate([first + sort_order(self._block(first)["commitments"]) for first in firsts])
        for name in list(parts[0]):
            self.columns[name] = np.concatenate([part.pop(name) for part in parts]).take(arrival, axis=0)
        self.columns["arrival"] = arrival  # each record's place among the spooled rows

    def _check_names(self) -> None:
        words = np.sort(first_words(self.named.ids))
        if (words[1:] == words[:-1]).any():
            firsts = DigestIndex().add(self.named.ids)
            if (repeated := np.bincount(firsts)[firsts] > 1).any():
                raise InputError(
                    f"two records have one id ({self.ids_of(repeated)}); give each record its own, and group "
                    "them by owner"
                )
        kinds = ("id", "owner") if self._index.secrets.has_owners and not self.ids_are_owners else ("id",)
        for kind in kinds if self._similar is None else ():
            if names := self._similar_names(kind):
                self.warnings.append(
                    f"some {kind}s differ from others only in letter case or in how a number is written: "
                    f"{listing(names)}. They are kept apart, and `forget` will ask about each; {SETTLE}"
                )

    def _similar_names(self, kind: str) -> list[str]:
        exact, loose = (
            first_words(np.concatenate([getattr(self.named, name), self._index.take(name, self._remaining)]))
            for name in (f"{kind}s", f"loose_{kind}s")
        )
        if (exact == loose).all():
            return []
        values = np.sort(loose[np.unique(exact, return_index=True)[1]])
        chosen = np.isin(loose[: len(self.earlier)], values[1:][values[1:] == values[:-1]]) & ~self.unchanged
        if not chosen.any():
            return []
        names = chain.from_iterable(chunk.ids if kind == "id" else chunk.owners for chunk in self._chunks())
        found = dict(zip(compress(names, chosen), loose[: len(chosen)][chosen].tolist(), strict=True))
        return sorted(found, key=lambda name: (name.casefold().lstrip("0"), found[name]))


def _left_out(of_people: int, by_id: int, spared: int) -> Iterator[str]:
    if of_people:
        yield f"left out: {counted(of_people, 'record')} of people who asked to be forgotten"
    if by_id:
        yield f"left out: {counted(by_id, 'record')} forgotten earlier"
    if spared:
        yield (
            f"let in: {counted(spared, 'record')} with an alias that someone who asked to be forgotten also "
            "had. Several owners share it, so it bars nobody"
        )
