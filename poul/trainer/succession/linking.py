"""The run that a new seal supersedes: its head, its key, its pseudonyms and its pending requests."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
from numpy.typing import NDArray

from poul.data import Records
from poul.data.words import fold
from poul.protocol.digests import DigestIndex
from poul.protocol.errors import InputError
from poul.protocol.hashing import Bytes, tagged
from poul.protocol.log.entries import Predecessor, Roster, Seal, as_rows
from poul.protocol.log.signing import SigningKey, public_key
from poul.store import chain, keyring, site, timestamps
from poul.store.paths import Paths
from poul.store.people.index import Index
from poul.store.people.names import name_hashes
from poul.store.writer import Access, Writer
from poul.support.keys import load_private_key
from poul.trainer.people.runs import catch_up

ONE_SIDED = (
    "the signing key of {} is lost, so only the new key signs the link, and verdicts will say so. Auditors "
    "must be given the new key. The old run can log no request, so `poul retire` it soon"
)
ROWS_ARE_NO_IDS = (
    "{} has no ids, so a record that you forget there by its place stays in its successor. Until you retire "
    "it, forget such a record in both"
)
FORGOTTEN_ROWS = (
    "{} has no ids, so the records that it forgot by their place cannot be recognised, and could come back. "
    "Take them out of the data, and say so with --rows-removed (in Python, rows_removed=True)"
)


class Superseded:
    """Its evidence is not read, so no damage to that matters."""

    def __init__(self, path: Path, access: Access, records: Records, rows_removed: bool) -> None:
        self.writer = Writer(replace(access, root=path, key=None))
        self.writer.require_live()
        self.state, self.book, self.secrets = (
            self.writer.state,
            self.writer.book,
            self.writer.state.index.secrets,
        )
        self.state.require_seed()
        self._records, self._rows_removed = records, rows_removed
        if records.numbered:
            raise InputError("row numbers cannot be matched with the people forgotten earlier; give --id")
        if self.secrets.has_owners and not records.has_owners:
            raise InputError(
                f"{path} has owners, so its successor needs them to keep its people out; give --owner"
            )
        self._require_rows_removed()
        self._key = self._find_key(access)
        self.warnings = [] if self._key else [ONE_SIDED.format(path)]
        self.warnings += [] if self.shares_ids else [ROWS_ARE_NO_IDS.format(path)]
        self._remaining = self.state.remaining()
        self._owners = DigestIndex(self.state.index.take("owners", self._remaining))
        self._salts = self.state.index.take("owner_salts", self._remaining)

    def _require_rows_removed(self) -> None:
        by_place = (request.records and not request.owner for request in self.book.requests.values())
        if not self.shares_ids and not self._rows_removed and any(by_place):
            raise InputError(FORGOTTEN_ROWS.format(self.state.paths.root))

    def _find_key(self, access: Access) -> SigningKey | None:
        """The successor's key may be this run's own, which has moved."""
        current = self.state.log.keys[-1]
        if access.key and public_key(load_private_key(access.key, access.passphrase)) == current:
            self.writer.access = replace(self.writer.access, key=access.key)
        elif keyring.fault(self.state.paths, current, None):
            return None
        return self.writer.unlock_key()

    @property
    def own_key_file(self) -> Path | None:
        """If the user brought the key."""
        place = keyring.location(self.state.paths, self.state.log.keys[-1])
        is_inside = place.resolve().is_relative_to(self.state.paths.private.resolve())
        return place if self._key and not is_inside else None

    @property
    def shares_ids(self) -> bool:
        """Row 17 of a table is not order 17."""
        return not (self.secrets.numbered and self.state.schema.source == "table")

    @property
    def has_other_people(self) -> bool:
        """Earlier releases took each id of a run without owners for a person, but order 17 is no customer."""
        old, new = self.state.schema, self._records.schema
        if self.secrets.has_owners or old.source != "table" or new.owner is None:
            return False
        return fold(new.owner) not in (fold(old.id or ""), fold(new.id or ""))

    def seed_from(self, seed: int | None) -> int | None:
        """The same seed would draw this run's salts, key and noise again."""
        return seed if seed is None else int.from_bytes(tagged("successor", str(seed), self.book.origin)[:7])

    def pseudonyms(self, owners: Bytes, names: Sequence[str], key: bytes) -> tuple[NDArray[np.bool_], Bytes]:
        """Which of these owners the run holds, and the salts of those. `key` gave their hashes."""
        if key != self.secrets.index_key:
            owners = name_hashes(self.secrets.index_key, "owner", names)
        known = self._owners.find(owners)
        is_known = (known >= 0) & (not self.has_other_people)
        return is_known, self._salts[known[is_known]]

    def appending(self) -> AbstractContextManager[None]:
        return self.writer.appending()

    def linked(self, seal: Seal) -> Seal:
        head = self.state.log.head
        link = Predecessor(head.origin, head.size, head.root)
        if self._key:
            link = msgspec.structs.replace(
                link, key=public_key(self._key), signature=self._key.sign(link.statement(seal))
            )
        awaits_nonce = seal.awaits_nonce or self.book.seal.awaits_nonce
        return msgspec.structs.replace(seal, format=3, supersedes=link, awaits_nonce=awaits_nonce)

    def hand_down(self, paths: Paths, index: Index, rosters: Iterable[Roster]) -> None:
        """Inside `appending`, so that the link's head has every request that the successor will not log."""
        if self._key:
            catch_up(self.writer)
        self._require_rows_removed()  # one may have been forgotten during the reading
        tags = b"".join(request.owner for request in self.book.requests.values() if request.owner)
        asked = DigestIndex(as_rows(tags))
        if tags and any((asked.find(as_rows(roster.owners)) >= 0).any() for roster in rosters):
            raise InputError("someone asked and was taken back while the data was being read; try again")
        origin, root = self.book.origin, self.state.paths.root
        chain.copy_logs(self.state, paths)
        if authority := timestamps.remembered_url(root):
            timestamps.remember_authority(paths.root, authority)
        if address := site.remembered_site(root):
            site.remember_site(paths.root, address)
        carried = tuple(
            (request.asker_in(origin, entry), request.received)
            for entry, request in self.book.pending.items()
        )
        index.declare(earlier=(*chain.earlier_origins(self.state), origin), carried=carried)
