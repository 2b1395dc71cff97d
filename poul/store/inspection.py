"""Which of a run's files are not what the log says they are. Nothing here changes one.

A file that passed is remembered by its size and its time of change, and is not read again until they
differ, so a request does not pay for the whole run. `poul status --check` reads everything.
"""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from poul.fast.hashing import hash_many
from poul.protocol.commitments import record_commitments, secret_commitment
from poul.protocol.errors import InputError, Invalid, Undecidable
from poul.protocol.files import evidence
from poul.protocol.files.evidence import Opening, Slice
from poul.protocol.files.model import ModelFile, decode_model_file
from poul.protocol.files.tensors import tensor_digest
from poul.protocol.hashing import Bytes, raw_bytes, tagged
from poul.protocol.membership import NEVER
from poul.protocol.rulebook import LoggedStage
from poul.protocol.samplers import Positions
from poul.protocol.wording import counted
from poul.store.evidence import evidence_files
from poul.store.state import RunState
from poul.support import disk

RECORDS_BACKUP = "records-backup.safetensors"

Seen = tuple[int, int, bytes]  # size, time of change, and what the file was expected to be
UNSEEN: Seen = (0, 0, b"")


class Listed(NamedTuple):
    """What a records file should hold."""

    positions: Positions
    commitments: Bytes


@dataclass(frozen=True)
class Damage:
    path: str
    fault: str
    remedy: str
    recomputable: bool = False  # any command that trains mends it

    def describe(self) -> str:
        return f"{self.path} {self.fault}. {self.remedy}"


class Inspection:
    def __init__(self, state: RunState, *, thorough: bool = False) -> None:
        self._state, self._book, self._root = state, state.book, state.paths.root
        self._saved: dict[str, Seen] = {}
        self._seen: dict[str, Seen] = {}
        with suppress(FileNotFoundError, msgspec.DecodeError, UnicodeError):
            path = state.paths.checked
            self._saved = {} if thorough else msgspec.msgpack.decode(path.read_bytes(), type=dict[str, Seen])
            # A file that changed in the same tick of the clock as the list could have changed after it.
            written = path.stat().st_mtime_ns
            self._seen = {name: seen for name, seen in self._saved.items() if seen[1] < written}

    def save(self) -> None:
        if self._seen == self._saved:
            return
        folders = {name.rpartition("/")[0] for name in self._seen}
        present = {f"{f}/{name}".lstrip("/") for f in folders for name in disk.names_in(self._root / f)}
        seen = self._seen = {name: seen for name, seen in sorted(self._seen.items()) if name in present}
        if seen != self._saved:
            disk.write(self._state.paths.checked, msgspec.msgpack.encode(seen), mode=disk.OWNER_ONLY)
            self._saved = dict(seen)

    def _passes(self, name: str, expected: bytes, test: Callable[[], object]) -> bool:
        try:
            status = os.stat(f"{self._root}/{name}")  # noqa: PTH116 (a large run has thousands)
        except FileNotFoundError:
            return False
        seen = status.st_size, status.st_mtime_ns, expected[-8:]
        if self._seen.get(name) != seen:
            if not test():
                return False
            self._seen[name] = seen
        return True

    def is_untouched(self, name: str) -> bool:
        """Since it last passed, whatever it was expected to be then."""
        return self._passes(name, self._seen.get(name, UNSEEN)[2], lambda: False)

    def opening(self, stage: LoggedStage, name: str = "") -> Opening | None:
        """Only if it opens the stage's entry."""
        opening = evidence_files.find_opening(self._root / (name or evidence.opening_name(stage.stem)))
        with suppress(Invalid):
            logged = stage.entry.checkpoints, stage.entry.machine
            if opening and (opening.commitments(self._book.plan.segment), opening.machine) == logged:
                return opening
        self._seen.pop(evidence.opening_name(stage.stem), None)  # it may have decayed since it passed
        return None

    def damaged_files(self, stage: LoggedStage) -> list[str]:
        expected, name = stage.entry.checkpoints, evidence.opening_name(stage.stem)
        if not self._passes(name, expected, lambda: self.opening(stage)):
            return [name]

        def is_whole(done: int) -> bool:
            def test() -> bool:
                opening = self.opening(stage)
                return bool(
                    opening and evidence_files.find_checkpoint(self._root, stage.schedule, opening, done)
                )

            return self._passes(evidence.checkpoint_name(stage.stem, done), expected, test)

        kept = evidence_files.steps_kept_by(self._book.plan, stage.entry.steps)
        return [evidence.checkpoint_name(stage.stem, done) for done in kept if not is_whole(done)]

    def trust_checkpoints(self, shard: int, written: Mapping[str, tuple[int, int]]) -> None:
        """They were hashed as they were written, with that size and time of change, and are now logged."""
        for stage in self._book.live.get(shard, ()):
            for done in evidence_files.steps_kept_by(self._book.plan, stage.entry.steps):
                if (name := evidence.checkpoint_name(stage.stem, done)) in written:
                    self._seen[name] = *written[name], stage.entry.checkpoints[-8:]

    def damaged_stages(self, shard: int) -> list[LoggedStage]:
        return [stage for stage in self._book.live.get(shard, ()) if self.damaged_files(stage)]

    def model_file(self) -> ModelFile | None:
        with suppress(FileNotFoundError, Invalid, Undecidable):
            return decode_model_file(self._state.paths.model.read_bytes(), evidence_files.OWN_FILES)
        return None

    def model_is_current(self) -> bool:
        def test() -> bool:
            model = self.model_file()
            bases = self._state.recipe.stored_digests
            return model is not None and model.commitment() == committed and model.base.keys() == bases

        committed = self._book.release.model if self._book.release else b""
        earlier = self._seen.get(evidence.MODEL, UNSEEN)[2]
        is_other = committed and earlier not in (b"", committed[-8:])
        if is_other and self._passes(evidence.MODEL, earlier, lambda: False):
            return False  # it is unchanged since it passed for another release
        return not committed or self._passes(evidence.MODEL, committed, test)

    def trust_model(self, commitment: bytes) -> None:
        """For a file that was just written with that commitment."""
        if self._book.release and commitment == self._book.release.model:
            self._passes(evidence.MODEL, commitment, lambda: True)

    def base_is_whole(self) -> bool:
        def test() -> bool:
            base = evidence_files.find_tensors(self._root / evidence.BASE) or {}
            digests = {name: tensor_digest(array) for name, array in base.items()}
            return digests == {digest.hex(): digest for digest in self._state.recipe.stored_digests}

        return not self._state.recipe.stored_digests or self._passes(evidence.BASE, b"", test)

    def records_files(self, shard: int) -> dict[str, Listed]:
        """What each of the shard's files should hold: all that is listed there, and not yet to be erased."""
        held = self._book.membership.held(shard, self._book.served)
        homes = {home: np.flatnonzero(held.slices == home) for home in np.unique(held.slices).tolist()}
        return {
            evidence.records_name(shard, home): Listed(held.positions[own], held.commitments.take(own, 0))
            for home, own in homes.items()
        }

    def faulty_records_files(self, shard: int) -> dict[str, Listed] | None:
        """None if the shard has just the right files. That is remembered too, so its members are not read."""
        directory = evidence.shard_directory(shard)
        names = evidence_files.records_names(self._root, shard)
        untouched = all(map(self.is_untouched, names))
        if untouched and self._seen.get(directory) == self._summary(shard, names):
            return None
        wanted = self.records_files(shard)
        faulty = {name: listed for name, listed in wanted.items() if not self.holds_exactly(name, listed)}
        if faulty or wanted.keys() != set(names):
            return faulty
        self._seen[directory] = self._summary(shard, names)
        return None

    def _summary(self, shard: int, names: list[str]) -> Seen:
        """It changes with the shard's files, and with whatever changes the records that they should hold."""
        book, membership = self._book, self._book.membership
        released = [stage.entry.key for stage in book.live.get(shard, ())[-1:]]
        pending = (
            membership.commitments[-1].tobytes()
            if membership.count_at(book.served) < membership.count
            else b""
        )
        files = msgspec.msgpack.encode([(name, self._seen.get(name)) for name in names])
        since = membership.unchanged_since(shard, book.served)
        return 0, 0, tagged("shard-files", book.seed, since, *released, pending, files)[:8]

    def holds_exactly(self, name: str, listed: Listed) -> bool:
        def test() -> bool:
            held = self._read(name)
            if held is None or not np.array_equal(held.positions, listed.positions):
                return False
            return np.array_equal(record_commitments(held.salts, held.rows, hash_many), listed.commitments)

        return self._passes(name, tagged("positions", raw_bytes(listed.positions)), test)

    def trust(self, name: str, positions: Positions) -> None:
        """For a records file that was just written. Training opens each record's commitment anyway."""
        self._passes(name, tagged("positions", raw_bytes(positions)), lambda: True)

    def _read(self, name: str) -> Slice | None:
        return evidence_files.find_slice(self._root / name, self._state.schema.layout.record_bytes)

    def lost_records(self, shards: Sequence[int] | None = None) -> dict[str, Positions]:
        """By file, the records that nobody has asked to remove and that it no longer opens."""
        membership, lost = self._book.membership, {}
        for shard in membership.used_shards if shards is None else shards:
            for name, listed in (self.faulty_records_files(shard) or {}).items():
                wanted = membership.removed_at[listed.positions] == NEVER
                width = self._state.schema.layout.record_bytes
                found = evidence_files.gather([self._read(name)], listed.commitments[wanted], width).found
                lost[name] = listed.positions[wanted][~found]
        return {name: positions for name, positions in lost.items() if len(positions)}

    def losses(self, shards: Sequence[int] | None = None) -> Iterator[Damage]:
        """What cannot be recomputed. With `shards`, only what training them needs."""
        backup = "Put it back from a backup"
        if not self.base_is_whole():
            yield Damage(str(self._root / evidence.BASE), "is missing or damaged", backup)
        sealed = self._book.seal.secret
        if sealed and secret_commitment(evidence_files.read_secret(self._root) or b"") != sealed:
            yield Damage(str(self._root / evidence.SECRET), "is missing or damaged", backup)
        for name, positions in self.lost_records(shards).items():
            yield self.lost(self._root / name, len(positions))
        if shards is None and len(nameless := self._state.nameless()):
            yield self.lost(self._state.paths.index, len(nameless))

    def lost(self, path: Path, records: int) -> Damage:
        beside = f" (copy it beside this one, as {RECORDS_BACKUP})" if path.suffix == ".safetensors" else ""
        return Damage(
            str(path),
            f"is missing, damaged or out of date: it lacks {counted(records, 'record')}",
            f"Put it back from a backup{beside}, and whoever has left since is erased again. If the records "
            f"are lost for good, `poul repair {self._root} --accept-losses` withdraws them by a logged "
            "revision",
        )

    def require_whole(self, shards: Sequence[int] | None = None) -> None:
        if losses := [] if self._book.awaits_nonce else list(self.losses(shards)):
            more = (
                f"\n`poul status {self._root} --check` lists {len(losses) - 1:,} more" if losses[1:] else ""
            )
            raise InputError(losses[0].describe() + more)
