"""Following a person's names through the runs' indexes. Names are only hashes here, and nothing changes."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from poul.data.spellings import Shape
from poul.protocol.hashing import Bytes
from poul.protocol.membership import NEVER
from poul.protocol.samplers import Indices
from poul.store.evidence.requested import read_requested
from poul.store.inspection import Inspection
from poul.store.people.index import CONTACTS
from poul.store.people.names import (
    LOOSE_BYTES,
    attached_mark,
    hash_rows,
    kind_mark,
    shared_mark,
    similar_marks,
    split_hashes,
)
from poul.store.register.people import People
from poul.store.state import RunState


class RunNames:
    """The remaining records of one run, by name. It remembers its answers, so it lasts for one append."""

    def __init__(self, state: RunState) -> None:
        self.state, self.index, self.secrets = state, state.index, state.index.secrets
        self._membership = state.book.membership
        self._owned: dict[bytes, set[int]] = {}
        self._aliased: dict[bytes, set[int]] = {}
        self._marked: dict[bytes, set[int]] = {}
        self._nameless: Indices | None = None
        self._requested: dict[bytes, tuple[Bytes, Bytes]] = {}

    def requested(self, positions: Indices, inspection: Inspection) -> tuple[Bytes, Bytes]:
        """The salts and the rows of these records."""
        if (key := positions.tobytes()) not in self._requested:
            self._requested[key] = read_requested(self.state, inspection, positions)
        return self._requested[key]

    def fetch(self, names: Iterable[bytes]) -> None:
        """Many names are best looked up at once."""
        if not (new := [name for name in set(names) if name not in self._owned]):
            return
        hashes = hash_rows(new)
        firsts = self.index.matching("owners", hashes) if self.secrets.has_owners else [[]] * len(new)
        for name, first, links in zip(new, firsts, self.index.matching_links("exact", hashes), strict=True):
            self._owned[name] = self.remaining([*first, *links["position"][~links["is_alias"]].tolist()])
            self._aliased[name] = self.remaining(links["position"][links["is_alias"]].tolist())

    def fetch_records(self, marks: Iterable[bytes]) -> None:
        if new := [mark for mark in set(marks) if mark not in self._marked]:
            found = self.index.matching("ids", self.secrets.in_table(hash_rows(new)))
            self._marked |= {
                mark: self.remaining(positions) for mark, positions in zip(new, found, strict=True)
            }

    def owned(self, name: bytes) -> set[int]:
        """As the first owner or a further one."""
        if name not in self._owned:
            self.fetch([name])
        return self._owned[name]

    def aliased(self, name: bytes) -> set[int]:
        if name not in self._aliased:
            self.fetch([name])
        return self._aliased[name]

    def marked(self, mark: bytes) -> set[int]:
        """The record whose id has this mark."""
        if mark not in self._marked:
            self.fetch_records([mark])
        return self._marked[mark]

    def similar(self, column: str, loose: Sequence[bytes]) -> list[dict[bytes, set[int]]]:
        """For each loose hash, the ids or the names that have it, and their records."""
        hashes, found = hash_rows(loose, LOOSE_BYTES), [dict[bytes, set[int]]() for _ in loose]
        for names, positions in zip(found, self.index.matching(f"loose_{column}", hashes), strict=True):
            for position in self.remaining(positions):
                names.setdefault(self.index.take(column, [position]).tobytes(), set()).add(position)
        for names, links in zip(found, self.index.matching_links("loose", hashes), strict=True):
            for link in links if column == "owners" else ():
                if positions_left := self.remaining([int(link["position"])]):
                    names.setdefault(link["exact"].tobytes(), set()).update(positions_left)
        return found

    def remaining(self, positions: Iterable[int]) -> set[int]:
        count, removed_at = self._membership.count, self._membership.removed_at
        return {position for position in positions if position < count and removed_at[position] == NEVER}

    def first_owner(self, position: int) -> bytes | None:
        owner, record = (self.index.take(column, [position]).tobytes() for column in ("owners", "ids"))
        return owner if self.secrets.has_owners and owner != record else None

    def under_tags_of(self, positions: Sequence[int]) -> set[int]:
        """An owner's request must name all records under their tag, even one that the index has lost."""
        if not positions:
            return set()
        if self._nameless is None:
            self._nameless = self.state.nameless()
        owners = self._membership.owners
        return set(self._nameless[np.isin(owners[self._nameless], owners[list(positions)])].tolist())

    def holders(self, alias: bytes) -> set[bytes]:
        return {owner for position in self.aliased(alias) if (owner := self.first_owner(position))}

    def aliases_at(self, positions: Iterable[int]) -> set[bytes]:
        links = (self.index.links_of(position) for position in (positions if self.index.has_links else ()))
        return {alias for own in links for alias in split_hashes(own["exact"][own["is_alias"]])}

    def aliases_of(self, owner: bytes) -> set[bytes]:
        return self.aliases_at(
            position for position in self.owned(owner) if self.first_owner(position) == owner
        )

    def kinds_of(self, person: "Person") -> set[bytes]:
        """Of the names that the run has for them, and that are theirs alone."""
        own, shapes = person.owners | person.aliases, set[Shape]()
        for position in person.records_in(self):
            links = self.index.links_of(position)
            contacts = links[links["contact"] > 0]
            shapes.update(CONTACTS[link["contact"]] for link in contacts if link["exact"].tobytes() in own)
        if "plain" in (self.secrets.shapes or ()) and any(map(self.owned, person.owners)):
            shapes.add("plain")
        return {kind_mark(self.secrets.index_key, shape) for shape in shapes}

    def similar_marks_of(self, name: bytes) -> set[bytes]:
        """They make poul ask about a later name that is spelt nearly like this one."""
        for position in self.owned(name) | self.aliased(name):
            links = self.index.links_of(position)
            loose = links["loose"][(links["exact"] == np.frombuffer(name, np.uint8)).all(axis=1)]
            return set(
                split_hashes(
                    similar_marks(loose if len(loose) else self.index.take("loose_owners", [position]))
                )
            )
        return set()


@dataclass
class Person:
    owners: set[bytes] = field(default_factory=set)  # the names under which they own records
    aliases: set[bytes] = field(default_factory=set)  # their other names, which are theirs alone
    shared: set[bytes] = field(default_factory=set)  # aliases that another owner has, or once had

    def records_in(self, run: RunNames) -> set[int]:
        owned = set[int]().union(*map(run.owned, self.owners))
        return owned.union(*map(run.aliased, self.aliases))

    def bars(self, runs: Sequence[RunNames]) -> set[bytes]:
        names = self.owners | self.aliases
        attached = {attached_mark(alias) for alias in self.aliases if any(run.holders(alias) for run in runs)}
        return (names | attached).union(*(run.similar_marks_of(name) for run in runs for name in names))


def fetch_around(names: Collection[bytes], runs: Sequence[RunNames]) -> None:
    """Looks up, in a few passes, what `follow_names` will ask for about any of these names."""
    for run in runs:
        run.fetch(names)
    holders = {holder for run in runs for name in names for holder in run.holders(name)}
    for run in runs:
        run.fetch(holders)
    aliases = {alias for run in runs for owner in {*names, *holders} for alias in run.aliases_of(owner)}
    for run in runs:
        run.fetch(aliases)


def follow_names(given: Collection[bytes], runs: Sequence[RunNames], people: People) -> Person:
    """From some names of one person to all of them. An alias in one run may be an owner in another."""
    owners = {name for name in given if any(run.owned(name) for run in runs)}
    while True:
        person = Person(set(owners))
        for alias in set(given).union(*(run.aliases_of(owner) for run in runs for owner in owners)):
            holders = set[bytes]().union(*(run.holders(alias) for run in runs))
            # The alias of someone who has left leads to nobody new: another owner has it now.
            leads = alias in given and len(holders) == 1 and not people.holds(attached_mark(alias))
            if people.holds(shared_mark(alias)) or not (holders <= person.owners or leads):
                person.shared.add(alias)
            else:
                person.aliases.add(alias)
                owners |= holders | ({alias} if any(run.owned(alias) for run in runs) else set())
        if owners == person.owners:
            return person


def shared_aliases(positions: Iterable[int], run: RunNames, runs: Sequence[RunNames]) -> set[bytes]:
    """Of these records, which are about to leave the index, the aliases that several owners have."""
    aliases = run.aliases_at(positions)
    return {
        alias for alias in aliases if len(set[bytes]().union(*(other.holders(alias) for other in runs))) > 1
    }
