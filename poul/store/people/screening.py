"""Keeping whoever asked out of new records, under any of their names.

Each chunk is looked at as it is read. Who is out is only settled at the end, because an alias stops barring
if the data shows that someone who stays has it too.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from poul.data import Chunk
from poul.data.spellings import SPELLINGS, other_spellings
from poul.protocol.digests import DigestIndex
from poul.protocol.errors import InputError
from poul.protocol.hashing import Bytes
from poul.store.people.index import Index, Links, first_words
from poul.store.people.named import NameColumn, Named, name_columns
from poul.store.people.names import (
    INCOMPLETE,
    INHERITED,
    Kind,
    NameKey,
    Similar,
    attached_mark,
    content_marks,
    hash_rows,
    name_hashes,
    respellings,
    shared_mark,
    similar_marks,
    split_hashes,
)
from poul.store.register.journal import Asked, new_id
from poul.store.register.people import People

MOST_RESPELLED = 10_000  # records; each takes dozens of hashes

LIST_IS_LOST = (
    "the run's register and its copy, private/people, were both lost or damaged, so poul cannot tell who was "
    "forgotten. Remove those people from the data yourself, then accept the loss with "
    "`poul repair RUN --accept-losses`"
)

Mask = NDArray[np.bool_]
Rows = NDArray[np.int64]


@dataclass
class Screening:
    """The masks go by record, as it arrived."""

    people: Mask  # of someone who asked
    records: Mask  # that were forgotten themselves
    doubtful: Mask  # with a name that is only similar to one of those
    spared: int = 0  # records that are let in, though someone who asked shares their alias
    events: list[Asked] = field(default_factory=list)  # what the data has taught


class Screen:
    def __init__(self, people: People, index: Index, records: int, similar: Similar | None) -> None:
        if people.holds(INCOMPLETE):
            raise InputError(LIST_IS_LOST)
        self._people, self._index, self._secrets, self._similar = people, index, index.secrets, similar
        self._seen, self._is_empty = people.end, people.is_empty()
        self._foreign = [NameKey(key) for key in people.index_keys() if key != self._secrets.index_key]
        self._other_keys = [NameKey(key) for key in people.all_keys() if key != self._secrets.index_key]
        self._inherits = people.holds(INHERITED)
        self._guesses = self._inherits and records <= MOST_RESPELLED
        # By the hash of a name in the data, the mark that bars it.
        self._owners: dict[bytes, bytes] = {}
        self._aliases: dict[bytes, bytes] = {}
        self._records: set[int] = set()
        self._doubtful: set[int] = set()

    def look(self, chunk: Chunk, named: Named, hashed: Sequence[Links], first_row: int) -> Mask:
        """Which of the chunk's records are out, whatever else the data holds."""
        if self._is_empty:
            return np.zeros(len(chunk.ids), bool)
        out = self._look_at_records(named, first_row, chunk.ids)
        for column, links in zip(name_columns(chunk, self._secrets), hashed, strict=True):
            barred = self._look_at_names(links, first_row, column)
            if column.alias is None:
                out[column.rows[barred]] = True
        return out

    def conclude(self, people: People, named: Named, remaining: Mask, inherited: Rows) -> Screening:
        """Whoever has asked since the reading began is out too.

        `remaining` goes by position. A superseded run holds the owners of the `inherited` records.
        """
        self._people = people
        if people.end != self._seen:
            self._look_at_records(named, 0, None)
            self._look_at_names(np.concatenate([named.owner_links(), named.links]), 0, None)
        shared, learnt = self._shared_aliases(named, remaining), defaultdict[bytes, set[bytes]](set)
        aliases = named.links[named.links["is_alias"]]
        known = aliases[_among(aliases["exact"], self._aliases)]
        owned = known[named.has_owner()[known["position"]]]
        self._settle_sharing(named, owned, remaining, inherited, shared)
        self._follow_aliases(named, owned, shared, learnt)
        for link in aliases[_among(named.owners[aliases["position"]], self._owners)]:
            alias, cause = link["exact"].tobytes(), self._owners[named.owners[link["position"]].tobytes()]
            if not self._is_shared(alias, shared):
                self._aliases.setdefault(alias, cause)
                learnt[cause] |= {alias, attached_mark(alias), similar_marks(link["loose"][None]).tobytes()}
        barred = self._owners.keys() | {
            alias for alias in self._aliases if not self._is_shared(alias, shared)
        }
        links = named.links[
            ~(named.links["is_alias"] & _among(named.links["exact"], shared | self._marked()))
        ]
        out = _among(named.owners, barred)
        out[links["position"][_among(links["exact"], barred)]] = True
        records, doubtful = (
            np.isin(np.arange(len(out)), list(rows)) for rows in (self._records, self._doubtful)
        )
        spared = len(np.unique(known["position"][~out[known["position"]]]))
        return Screening(out, records, doubtful & ~out & ~records, spared, list(self._events(learnt, shared)))

    def _look_at_records(self, named: Named, first_row: int, ids: Sequence[str] | None) -> Mask:
        def holds(hashes: Bytes) -> Mask:
            return self._people.holds_each(self._secrets.in_table(hashes))

        out, similar = holds(named.ids), holds(similar_marks(named.loose_ids))
        if self._secrets.numbered:
            out, similar = holds(content_marks(named.fingerprints)), np.zeros(len(out), bool)
        elif ids is not None:
            for key in self._other_keys:  # a superseded run may have had one of them
                exact, loose = key.hash("id", key.spelled(ids))
                out, similar = out | holds(exact), similar | holds(similar_marks(loose))
            for key in (self._secrets.names, *self._other_keys):
                for rows, hashes, is_exact in self._other_hashes(key, "id", ids):
                    (out if is_exact else similar)[rows[holds(hashes)]] = True
        if self._similar == "same":
            out |= similar
        elif self._similar is None:
            self._doubtful.update((first_row + np.flatnonzero(similar)).tolist())
        self._records.update((first_row + np.flatnonzero(out)).tolist())
        return out

    def _look_at_names(self, links: Links, first_row: int, column: NameColumn | None) -> Mask:
        """Which of these are barred. With their `column`, also under other keys and spellings."""
        barred, everyone = np.zeros(len(links), bool), np.arange(len(links))
        if self._secrets.ownership == "none":
            return barred
        keys = [self._secrets.names, *self._foreign]
        versions = [links, *(column.links(key) for key in self._foreign if column)]
        trials = [(everyone, version["exact"], True) for version in versions]
        trials += [(everyone, similar_marks(version["loose"]), False) for version in versions]
        if column and column.alias is None:
            trials += chain(*(self._other_hashes(key, "owner", column.names) for key in keys))
        for rows, hashes, is_exact in trials:
            held = self._people.holds_each(hashes)
            if is_exact or self._similar == "same":
                barred[rows[held]] = True
                for link, mark in zip(links[rows[held]], split_hashes(hashes[held]), strict=True):
                    (self._aliases if link["is_alias"] else self._owners).setdefault(
                        link["exact"].tobytes(), mark
                    )
            elif self._similar is None:
                self._doubtful.update((first_row + links["position"][rows[held & ~barred[rows]]]).tolist())
        return barred

    def _other_hashes(
        self, key: NameKey, kind: Kind, names: Sequence[str]
    ) -> Iterator[tuple[Rows, Bytes, bool]]:
        """Rows, the hashes that an earlier release may have given their names, and if those are exact."""
        if not self._inherits:
            return
        own = key.spelled(names)
        forms = [(row, form) for rule in SPELLINGS.values() for row, form in enumerate(rule.exact(names))]
        exact, similar = [(row, form) for row, form in forms if form != own[row]], []
        if self._guesses:
            exact += [(row, form) for row, name in enumerate(names) for form in other_spellings(name)]
            similar += [(row, form) for row, name in enumerate(names) for form in respellings(name)]
        for found, is_exact in ((exact, True), (similar, False)):
            rows = np.array([row for row, _ in found], np.int64)
            yield rows, name_hashes(key.key, kind, [form for _, form in found]), is_exact

    def _shared_aliases(self, named: Named, remaining: Mask) -> set[bytes]:
        """Those that several owners have, in the new records and the run's together."""
        index, new, old = self._index, named.links, self._index.links
        new = new[new["is_alias"] & named.has_owner()[new["position"]]]
        old = old[old["is_alias"] & remaining[old["position"]]]
        old = old[(index.take("owners", old["position"]) != index.take("ids", old["position"])).any(axis=1)]
        aliases = np.concatenate([new["exact"], old["exact"]])
        holders = first_words(
            np.concatenate([named.owners[new["position"]], index.take("owners", old["position"])])
        )
        return set(split_hashes(aliases[holders != holders[DigestIndex().add(aliases)]]))

    def _settle_sharing(
        self, named: Named, barred: Links, remaining: Mask, inherited: Rows, shared: set[bytes]
    ) -> None:
        """Only an owner whom the run holds can share a barred alias. A new one may be the leaver again."""
        holders = named.owners[barred["position"]]
        is_held = np.isin(barred["position"], inherited)
        is_held |= np.array([remaining[own].any() for own in self._index.matching("owners", holders)], bool)
        taken_over = set(split_hashes(barred["exact"][is_held & ~_among(holders, self._owners)]))
        shared -= self._aliases.keys() - taken_over
        shared |= {alias for alias in taken_over if self._people.holds(attached_mark(self._aliases[alias]))}

    def _follow_aliases(
        self, named: Named, barred: Links, shared: set[bytes], learnt: dict[bytes, set[bytes]]
    ) -> None:
        """An alias of someone who asked shows their owner name."""
        for link, holder in zip(barred, split_hashes(named.owners[barred["position"]]), strict=True):
            alias = link["exact"].tobytes()
            if holder not in self._owners and not self._is_shared(alias, shared):
                cause = self._owners[holder] = self._aliases[alias]
                learnt[cause] |= {holder, similar_marks(named.loose_owners[[link["position"]]]).tobytes()}

    def _is_shared(self, alias: bytes, shared: set[bytes]) -> bool:
        marks = {shared_mark(alias), shared_mark(self._aliases.get(alias, alias))}
        return alias in shared or any(map(self._people.holds, marks))

    def _marked(self) -> set[bytes]:
        """The barred owner names that are also a shared alias, as a family's address may be."""
        return {name for name in self._owners if self._people.holds(shared_mark(name))}

    def _events(self, learnt: dict[bytes, set[bytes]], shared: set[bytes]) -> Iterator[Asked]:
        if facts := sorted(mark for mark in map(shared_mark, shared) if not self._people.holds(mark)):
            yield Asked(new_id(), facts=b"".join(facts))
        for cause, marks in learnt.items():
            if new := sorted(mark for mark in marks if not self._people.holds(mark)):
                for request in self._people.requests_with([cause])[:1]:
                    yield Asked(
                        new_id(), b"".join([cause, *new]), asker=request.asker, received=request.received
                    )


def _among(hashes: Bytes, wanted: "set[bytes] | dict[bytes, bytes]") -> Mask:
    return DigestIndex(hash_rows(wanted)).find(hashes) >= 0
