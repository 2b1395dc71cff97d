"""Turning new records into a roster. Rows wait in private/incoming-N until the seed places them."""

from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from poul.data import Chunk, Records
from poul.protocol.commitments import owner_tag, record_commitments
from poul.protocol.digests import as_strings
from poul.protocol.errors import InputError
from poul.protocol.files.evidence import Slice
from poul.protocol.hashing import DIGEST_BYTES, SALT_BYTES, Bytes, raw, tagged_rows
from poul.protocol.log.entries import Roster, as_rows
from poul.support.wording import listing
from poul.trainer.entropy import Entropy
from poul.trainer.store import disk, evidence_files
from poul.trainer.store.index import FINGERPRINT_BYTES, NAME_BYTES, Index, Lookup, name_hashes
from poul.trainer.store.state import Paths
from poul.trainer.store.suppression import Suppression

# What to do with a record whose id or owner is on the suppression list.
Forgotten = Literal["refuse", "skip", "readmit"]

ROSTER_RECORDS = 60_000_000  # an entry's length has 32 bits, and a record takes up to 68 bytes of it


@dataclass
class Intake:
    """Reads records once. Afterwards `columns` and `risks` are in the roster's order."""

    paths: Paths
    index: Index
    number: int  # of the roster
    index_key: bytes
    entropy: Entropy
    forgotten: Forgotten = "refuse"
    columns: dict[str, NDArray[Any]] = field(default_factory=dict)
    risks: NDArray[Any] | None = None
    taken_ids: list[str] = field(default_factory=list)  # that the run has already
    barred: list[str] = field(default_factory=list)
    has_owners: bool = False

    def read(self, records: Records) -> None:
        if records.count > ROSTER_RECORDS:
            raise InputError(
                f"{records.count:,} records are more than the {ROSTER_RECORDS:,} that a roster holds; "
                "record a part of them, and bring in the rest with `poul add`"
            )
        self._known_ids, self._known_owners = Lookup(self._earlier("ids")), Lookup(self._earlier("owners"))
        self._suppressed = Lookup(Suppression(self.paths.suppressed).hashes())
        self._salt_key = self.entropy.draw("owner-salts", DIGEST_BYTES, str(self.number))
        salts = as_rows(self.entropy.draw("salts", SALT_BYTES * records.count, str(self.number)), SALT_BYTES)
        spool = self.paths.incoming(self.number) / "rows"
        disk.make_directory(spool.parent)
        parts, seen, spooled = [], 0, 0
        for chunk in records.chunks():
            count = len(chunk.rows)
            part = self._digest(chunk, salts[seen : seen + count], seen if records.numbered else None)
            rows = part.pop("rows")
            disk.write(spool, raw(rows), offset=spooled)
            parts.append(part)
            seen, spooled = seen + count, spooled + rows.nbytes
        self._refuse_barred()
        self._sort(parts)

    def roster(self, placement: NDArray[Any] | None = None) -> Roster:
        declared = b"" if placement is None else placement.astype("<u2").tobytes()
        return Roster(self.columns["commitments"].tobytes(), self.columns["tags"].tobytes(), declared)

    @property
    def count(self) -> int:
        return len(self.columns["ids"])

    def repeats_last_roster(self, numbered: bool) -> bool:
        """Whether this is the last `add` run again, as after a crash. Row numbers would not show that."""
        last = self.number - 1
        return all(
            np.array_equal(
                np.sort(as_strings(self.columns[name])), np.sort(as_strings(self.index.column(last, name)))
            )
            for name in (["fingerprints"] if numbered else ["fingerprints", "ids"])
        )

    def lacks_owners(self) -> bool:
        """Whether each new record is its own owner, though earlier ones share theirs."""
        earlier = self._earlier("owners")
        owners = as_strings(earlier[earlier.any(axis=1)])
        return not self.has_owners and len(np.unique(owners)) < len(owners)

    def warnings(self) -> list[str]:
        done = "left out" if self.forgotten == "skip" else "taken back"
        return [f"forgotten earlier, and {done}: {listing(self.barred)}"] if self.barred else []

    def save(self) -> None:
        """Make all that placement needs durable, before the roster is logged."""
        incoming = self.paths.incoming(self.number)
        disk.sync(incoming / "rows")
        columns = dict(self.columns, erased=np.zeros(self.count, bool))
        for name in ("salts", "arrival"):
            disk.save_array(incoming / f"{name}.npy", columns.pop(name))
        self.index.write(self.number, columns)

    def _earlier(self, name: str) -> Bytes:
        return self.index.whole(name, self.number) if self.number else np.empty((0, NAME_BYTES), np.uint8)

    def _digest(self, chunk: Chunk, salts: Bytes, first_row: int | None) -> dict[str, NDArray[Any]]:
        ids, owners = chunk.ids, chunk.owners
        self.has_owners |= owners != ids
        if first_row is not None and self.number:  # row numbers run on from the earlier rosters
            start = self.index.start(self.number) + first_row
            numbers = [str(start + row) for row in range(len(ids))]
            ids, owners = numbers, numbers if owners == ids else owners
        id_hashes, owner_hashes = (
            name_hashes(self.index_key, "id", ids),
            name_hashes(self.index_key, "owner", owners),
        )
        barred = (self._suppressed.find(id_hashes) >= 0) | (self._suppressed.find(owner_hashes) >= 0)
        self.barred += [ids[row] for row in np.flatnonzero(barred)]
        self.taken_ids += [ids[row] for row in np.flatnonzero(self._known_ids.find(id_hashes) >= 0)]
        owner_salts = self._owner_salts(owner_hashes)
        part: dict[str, NDArray[Any]] = {
            "rows": chunk.rows,
            "salts": salts,
            "commitments": record_commitments(salts, chunk.rows),
            "tags": as_rows(b"".join(map(owner_tag, map(bytes, owner_salts), owners))),
            "ids": id_hashes,
            "owners": owner_hashes,
            "owner_salts": owner_salts,
            "fingerprints": tagged_rows("index-content", chunk.rows, self.index_key)[
                :, :FINGERPRINT_BYTES
            ].copy(),
        }
        if chunk.risks is not None:
            part["risks"] = chunk.risks
        return {name: array[~barred] for name, array in part.items()} if self.forgotten == "skip" else part

    def _owner_salts(self, owner_hashes: Bytes) -> Bytes:
        """A known owner keeps their salt. The key that gives new ones theirs is never stored."""
        salts = tagged_rows("owner-salt", owner_hashes, self._salt_key)[:, :SALT_BYTES].copy()
        known = self._known_owners.find(owner_hashes)
        if (known >= 0).any():
            salts[known >= 0] = self.index.take("owner_salts", known[known >= 0])
        return salts

    def _refuse_barred(self) -> None:
        if self.barred and self.forgotten == "refuse":
            raise InputError(
                f"these ids, or their owners, were forgotten earlier: {listing(self.barred)}. Leave them out "
                "with --skip-forgotten, or take them back with --readmit after a correction or new consent"
            )

    def _sort(self, parts: list[dict[str, NDArray[Any]]]) -> None:
        if not parts:
            raise InputError("the data has no records")
        arrival = np.argsort(as_strings(np.concatenate([part["commitments"] for part in parts])))
        for name in list(parts[0]):
            self.columns[name] = np.concatenate([part.pop(name) for part in parts])[arrival]
        self.columns["arrival"] = arrival
        self.risks = self.columns.pop("risks", None)
        if len(np.unique(as_strings(self.columns["ids"]))) != self.count:
            raise InputError("two records have one id; give each record its own, and group them by owner")


def distribute(paths: Paths, number: int, start: int, places: NDArray[Any]) -> None:
    """Move a roster's waiting rows into the evidence, a slice at a time."""
    incoming = paths.incoming(number)
    salts, arrival = np.load(incoming / "salts.npy"), np.load(incoming / "arrival.npy")
    order = np.lexsort((places[:, 1], places[:, 0]))
    for group in np.split(order, np.flatnonzero(np.diff(places[order], axis=0).any(axis=1)) + 1):
        # Mapped afresh, so that the pages of one slice are let go before the next.
        rows = np.memmap(incoming / "rows", np.uint8, "r").reshape(len(arrival), -1)
        records = Slice((start + group).astype(np.uint32), salts[group], np.asarray(rows[arrival[group]]))
        shard, slice_index = places[group[0]].tolist()
        evidence_files.write_slice(paths.root, shard, slice_index, records)
