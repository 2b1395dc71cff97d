"""A shard's records files: opened against the roster, and read again for a replay."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from poul.protocol.commitments import record_commitments
from poul.protocol.errors import Invalid
from poul.protocol.files.evidence import Slice, file_digest, records_name
from poul.protocol.files.tensors import load_tensors
from poul.protocol.hashing import SALT_BYTES, Bytes
from poul.protocol.rulebook import Rulebook
from poul.protocol.samplers import Positions
from poul.protocol.schema import IGNORED, NEXT_TOKENS, TOKEN_IDS, TOKEN_MASK, Schema
from verifier.core.opened.stages import FIXED_BYTES, ReplayContext, changed, reading_again

if TYPE_CHECKING:
    from verifier.core.opened.search import RecordMatch, RecordSearch

Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class ListedSlice:
    """All that the rosters ever place in one slice of one shard, by position."""

    shard: int
    slice: int
    positions: Positions
    commitments: Bytes
    members: Mask  # the latest release was trained on it
    erased: Mask  # an entry that the latest release serves removed it

    @property
    def name(self) -> str:
        return records_name(self.shard, self.slice)


@dataclass(frozen=True)
class RecordsFile:
    """A file whose records all open their commitments."""

    name: str
    slice: int
    size: int
    digest: bytes
    first_member: int  # where the slice begins among the shard's members
    members: int  # how many it should hold
    opened: int  # how many of those it holds
    unerased: int
    misspelt: int  # members whose padding, mask or labels are those of no text
    matches: list["RecordMatch"]  # its records that the auditor is looking for


def listed_slices(book: Rulebook, shard: int) -> list[ListedSlice]:
    membership, served = book.membership, book.served
    placed = membership.placed(shard)
    homes, slices = membership.slices(placed, served), []
    for index in np.unique(homes).tolist():
        positions = placed[homes == index]
        erased = membership.removed_at[positions] < served
        members = (membership.added_at[positions] < served) & ~erased
        slices.append(
            ListedSlice(shard, index, positions, membership.commitments[positions], members, erased)
        )
    return slices


def open_records(
    context: ReplayContext,
    listed: ListedSlice,
    first_member: int,
    schema: Schema | None,
    search: "RecordSearch | None",
) -> RecordsFile:
    layout, name = context.recipe.layout, listed.name
    most = FIXED_BYTES + len(listed.positions) * (4 + SALT_BYTES + layout.record_bytes)
    data = context.bundle.read(name, most)
    held = Slice.from_tensors(load_tensors(data, name, context.bundle.limits), layout.record_bytes, name)
    found = np.minimum(np.searchsorted(listed.positions, held.positions), len(listed.positions) - 1)
    if not len(found) or (listed.positions[found] != held.positions).any() or (np.diff(found) <= 0).any():
        raise Invalid(f"{name} does not hold records of its own slice, in order")
    committed = listed.commitments.take(found, axis=0)
    is_sound = np.array_equal(record_commitments(held.salts, held.rows, context.hash_many), committed)
    if not is_sound and (wrong := (record_commitments(held.salts, held.rows) != committed).any(axis=1).sum()):
        raise Invalid(
            f"{wrong:,} of the {len(found):,} records in {name} are not those that the roster commits to"
        )
    return RecordsFile(
        name=name,
        slice=listed.slice,
        size=len(data),
        digest=file_digest(data),
        first_member=first_member,
        members=int(listed.members.sum()),
        opened=int(listed.members[found].sum()),
        unerased=int(listed.erased[found].sum()),
        misspelt=int((misspelt(schema, held.rows) & listed.members[found]).sum())
        if schema and schema.tokens
        else 0,
        matches=list(search.matches(layout, held)) if search else [],
    )


def misspelt(schema: Schema, rows: Bytes) -> Mask:
    """No model reads a text's padding, so other values there could hold anyone's data."""
    assert schema.tokens
    fields = schema.layout.split(rows)
    ids, mask = fields[TOKEN_IDS], fields[TOKEN_MASK]
    own = np.arange(mask.shape[1]) < np.count_nonzero(mask, axis=1).clip(1)[:, None]
    wrong = (mask != own) | (~own & (ids != schema.tokens.pad))
    if NEXT_TOKENS in fields:
        wrong |= fields[NEXT_TOKENS] != np.where(own, ids, IGNORED)
    found: Mask = wrong.any(axis=1)
    return found


def member_rows(
    context: ReplayContext, members: Positions, files: Sequence[RecordsFile]
) -> tuple[Bytes, Mask]:
    """A row for each member, and whether the files hold it."""
    record_bytes = context.recipe.layout.record_bytes
    rows, present = np.zeros((len(members), record_bytes), np.uint8), np.zeros(len(members), np.bool_)
    for file in files:
        if not file.opened or file.first_member >= len(members):
            continue
        with reading_again(file.name):
            data = context.bundle.read(file.name, file.size)
        if file_digest(data) != file.digest:
            raise changed(file.name)
        held = Slice.from_tensors(
            load_tensors(data, file.name, context.bundle.limits), record_bytes, file.name
        )
        own = members[file.first_member : file.first_member + file.members]
        if file.opened < len(held.positions):
            held = held.select(np.isin(held.positions, own))
        places = file.first_member + np.searchsorted(own, held.positions)
        rows[places], present[places] = held.rows, True
    return rows, present
