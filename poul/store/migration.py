"""Runs of earlier releases. All that poul knows of their private files is here.

Both releases kept a suppression list where a run now has a register. poul 0.1 kept it without a checksum,
the secrets in a file of their own, the index as a folder of arrays for each roster, and a summary of the log
in `state`. poul 0.2 kept its own files beside those, and the two could take turns. So each part is taken
from the release that wrote it last.
"""

import io
from contextlib import suppress
from pathlib import Path

import msgspec
import numpy as np

from poul.data import Schema
from poul.protocol.commitments import schema_commitment
from poul.protocol.errors import InputError
from poul.protocol.hashing import Bytes, tagged
from poul.protocol.log.entries import FORMAT, FORMAT_2, FORMAT_3, Roster, Upgrade, as_rows
from poul.protocol.log.frames import origin_of
from poul.protocol.rulebook import Rulebook
from poul.store.mirrored import MirroredFile
from poul.store.notes import Export, Notes
from poul.store.own_log import OwnLog, origin_in
from poul.store.paths import Paths
from poul.store.people.bars import bars_of_request, record_bars
from poul.store.people.index import WIDTHS, Index, Ownership, Secrets, first_words, index_rows, split_header
from poul.store.people.names import (
    INCOMPLETE,
    INHERITED,
    LOOSE_BYTES,
    NAME_BYTES,
    name_hashes,
    similar_marks,
    split_hashes,
)
from poul.store.private import PrivateFiles
from poul.store.register.journal import ID_BYTES, Asked, Event, KeyAdded
from poul.support import disk

COLUMNS = ("ids", "owners", "owner_salts", "fingerprints")
MIGRATED = (
    "the run has moved from format {} to format 3. Its key and its receipts stay valid, but earlier releases "
    "of poul can no longer verify or change it"
)


class _Pending(msgspec.Struct):
    index: int
    ticket: str = ""


class _Summary(msgspec.Struct):
    """The part of `state` that the log cannot give."""

    entries: int = 0
    pending: list[_Pending] = []
    exports: list[Export] = []


def has_old_files(paths: Paths) -> bool:
    return any(path.exists() for path in _old_files(paths))


def open_private(paths: Paths) -> PrivateFiles:
    has_link = any(path.exists() for path in MirroredFile(paths.register).copies)
    return PrivateFiles(paths) if has_link and not has_old_files(paths) else OldFiles(paths)


def register_name(paths: Paths) -> str:
    """Of the default register of a run that has none yet. Its predecessors and successors get the same."""
    try:
        return tagged("register-name", _lineage(OldFiles(paths).read_secrets()))[:16].hex()
    except InputError:  # opening the run says what is wrong
        return origin_in(paths.log)[-32:]


def remove_old_files(paths: Paths) -> None:
    """Call it once the present files are saved."""
    disk.remove_all([paths.private / "state"])
    disk.remove_all(_old_files(paths))


def upgrade_entries(book: Rulebook, may_fold: bool) -> list[Upgrade]:
    """What an older log needs before poul signs anything else in it. Nothing may come before a nonce.

    Each `add` of format 1 left a slice of its own. Folding them calls for a training that no request needs.
    """
    if book.format == FORMAT or book.awaits_nonce:
        return []
    folds = may_fold and book.format == 1 and len(book.rosters) > 2
    return [Upgrade(requires=(name,)) for name in ((FORMAT_2, FORMAT_3) if folds else (FORMAT_3,))]


def _old_files(paths: Paths) -> list[Path]:
    single = (paths.private / name for name in ("state", "secrets"))
    return [*single, *paths.private.glob("roster-*"), *_suppression_list(paths).copies]


def _suppression_list(paths: Paths) -> MirroredFile:
    return MirroredFile(paths.private / "suppressed")


class OldFiles(PrivateFiles):
    """Reads as if the run were migrated already, and saves only the present files."""

    def __init__(self, paths: Paths) -> None:
        super().__init__(paths)
        self._summary: _Summary | None = None
        with suppress(FileNotFoundError, msgspec.DecodeError, UnicodeError):
            self._summary = msgspec.msgpack.decode((paths.private / "state").read_bytes(), type=_Summary)
        self._had_index = self.has_index()
        self.is_migrated = False  # only its old files are left, or its link to the register is lost

    def read_index(self) -> Index | None:
        index = super().read_index()
        if index and index.secrets.spelling:
            self.is_migrated = True
            return index
        if index is None and not (self.paths.private / "roster-0").is_dir():
            return None
        stored = self._index.load()
        is_canonical = stored and split_header(stored.data)[0].get("canonical_names")
        index = index or Index(self.read_secrets())
        self._import_rosters(index)
        index.declare(
            format=FORMAT,
            spelling=2 if is_canonical else 1,
            ownership=_ownership(index),
            table=_table(index.secrets),
        )
        return index

    def read_notes(self) -> Notes:
        notes, summary = super().read_notes() or Notes(), self._summary or _Summary()
        notes.tickets |= {pending.index: pending.ticket for pending in summary.pending if pending.ticket}
        for export in summary.exports:
            notes.exports.setdefault(export.path, msgspec.structs.replace(export, since=summary.entries))
        return notes

    def inherited_events(self, index: Index, book: Rulebook) -> list[Event]:
        """The run's key and its suppression list, as a register takes them."""
        hashes, log_size = self._read_list(book)
        listed = np.frombuffer(hashes, np.uint8, len(hashes) - len(hashes) % NAME_BYTES).reshape(
            -1, NAME_BYTES
        )
        if index.secrets.spelling == 1:  # it marked no similar names, but a name may be in loose form itself
            listed = np.concatenate([listed, similar_marks(listed[:, :LOOSE_BYTES])])
        # The list does not say which of its hashes are people's and which are records', so each bars both.
        bars = {*split_hashes(listed), *split_hashes(index.secrets.in_table(listed))}
        for entry in range(max(log_size, 2), book.size):  # a crash kept these from the list
            if request := book.requests.get(entry):
                bars.update(*bars_of_request(request, book.membership, index))
            elif entry in book.rosters:
                positions = book.membership.listed_by(entry)
                bars -= record_bars(index, positions) | set(split_hashes(index.take("owners", positions)))
        joined = b"".join(sorted(bars))
        inherited = Asked(tagged("inherited", book.origin, joined)[:ID_BYTES], joined, INHERITED)
        return [KeyAdded.of(index.secrets.index_key), inherited]

    def _read_list(self, book: Rulebook) -> tuple[bytes, int]:
        """Its hashes, and the number of entries that it accounts for."""
        file = _suppression_list(self.paths)
        checked, path, entries = file.load(), file.path, self._summary.entries if self._summary else 0
        if checked and not (entries > checked.log_size and path.exists() and path in file.faulty):
            return bytes(checked.data), checked.log_size
        data = path.read_bytes() if path.exists() else b""
        requests = sum(max(book.rosters) < entry < entries for entry in book.requests)
        is_whole = path.exists() and len(data) >= 2 * NAME_BYTES * requests and not len(data) % NAME_BYTES
        if is_whole and (self._summary or not self._had_index):
            return data, entries
        erased_any = min(book.requests, default=book.served) < book.served or book.seal.supersedes
        return (INCOMPLETE + data if erased_any else data), 0  # each hash that is left still counts

    def read_secrets(self) -> Secrets:
        if stored := self._index.load():
            return msgspec.convert(split_header(stored.data)[0], Secrets, builtin_types=(bytes,))
        path = self.paths.private / "secrets"
        with suppress(FileNotFoundError, msgspec.DecodeError, UnicodeError, TypeError, KeyError):
            secrets = msgspec.msgpack.decode(path.read_bytes(), type=Secrets)
            sealed = msgspec.msgpack.decode(secrets.seal)["schema"]
            if sealed == schema_commitment(secrets.schema_salt, secrets.schema):
                return secrets
        raise _needs_backup(path)

    def _import_rosters(self, index: Index) -> None:
        if not (self.paths.private / "roster-0").is_dir():
            return
        log, known, first = OwnLog(self.paths, index.secrets.seal, None), index.count, 0
        if self._summary and self._summary.entries > log.book.size:
            raise log.outdated()
        index.align_with(log.book.membership, log.reader.length, log.head.note)
        for number, roster in enumerate(log.book.rosters.values()):
            if first >= known and (rows := self._read_rows(number, roster)) is not None:
                index.fill(first, rows)
            first += roster.count
        if not known:
            index.declare(numbered=_has_row_numbers(index))

    def _read_rows(self, number: int, roster: Roster) -> Bytes | None:
        """None if poul 0.1 never had this roster."""
        folder, columns = (
            self.paths.private / f"roster-{number}",
            {"commitments": as_rows(roster.commitments)},
        )
        if not folder.is_dir():
            return None
        with suppress(OSError, ValueError, EOFError):
            if np.load(folder / "commitments.npy").tobytes() != roster.commitments:
                return None
        for name in COLUMNS:
            try:
                data = (folder / f"{name}.npy").read_bytes()
                columns[name] = np.load(io.BytesIO(data)).view(np.uint8).reshape(roster.count, WIDTHS[name])
            except Exception as error:  # NumPy parses the header as Python, and fails in many ways
                raise _needs_backup(folder / f"{name}.npy") from error
        rows = index_rows(columns | {f"loose_{name}": columns[name][:, :LOOSE_BYTES] for name in COLUMNS[:2]})
        rows[~columns["ids"].any(axis=1)] = 0
        return rows


def _ownership(index: Index) -> Ownership:
    """Without owners, earlier releases took each id for an owner, and did not note that they had."""
    schema, owners = (
        Schema.from_bytes(index.secrets.schema),
        first_words(index.column("owners")[index.named()]),
    )
    if schema.owner is not None:
        return "ids" if schema.owner == schema.id else "owners"
    return "owners" if len(np.unique(owners)) < len(owners) else "unsaid"


def _lineage(secrets: Secrets) -> bytes | str:
    """Only a run's successors had its key, unless a seed gave the same one to an unrelated run."""
    if secrets.seed is None:
        return secrets.index_key
    link = msgspec.msgpack.decode(secrets.seal).get("supersedes")
    return str(link["origin"]) if link else origin_of(secrets.seal)


def _table(secrets: Secrets) -> bytes:
    return tagged("index-table", secrets.seal if secrets.numbered else _lineage(secrets))[:NAME_BYTES]


def _has_row_numbers(index: Index) -> bool:
    """poul 0.1 did not note whether ids are row numbers, so this looks for some."""
    numbers = name_hashes(index.secrets.index_key, "id", [str(number) for number in range(32)])
    return Schema.from_bytes(index.secrets.schema).id is None and any(index.matching("ids", numbers))


def _needs_backup(path: Path) -> InputError:
    return InputError(
        f"{path} is missing or damaged, and this run has no second copy of it yet. Put it back from a backup"
    )
