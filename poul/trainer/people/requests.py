"""Taking requests into a register, and taking someone back. Every run then logs what the register says."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
import numpy as np

from poul.protocol.commitments import asker_commitment
from poul.protocol.errors import InputError
from poul.protocol.files.receipt import AskerOpening
from poul.protocol.hashing import SALT_BYTES, tagged
from poul.protocol.wording import listing
from poul.store.people import outbox
from poul.store.people.names import INHERITED, Similar, similar_marks, split_hashes
from poul.store.register.journal import LABELS, Asked, TakenBack, new_id
from poul.store.writer import Writer
from poul.support.deadlines import today
from poul.trainer.people.entries import Label, Labels, Logged
from poul.trainer.people.lookup import RunNames
from poul.trainer.people.matching import Matched, Matcher
from poul.trainer.people.runs import Runs
from poul.trainer.people.spelt import Asking


@dataclass
class Desk:
    """Use it inside `runs.appending`: first `match`, then `log` or `take_back` once."""

    runs: Runs
    is_recorded: bool = False  # the register has the requests, so a later command would finish them
    _names: dict[Writer, RunNames] = field(default_factory=dict)

    def match(self, askings: Sequence[Asking], similar: Similar | None = None) -> list[Matched]:
        runs = self.runs
        if not runs.is_finished():
            runs.log_events()
        self._names = {writer: RunNames(writer.state) for writer in runs.writers}
        addressed = self._names[runs.addressed] if runs.addressed else None
        return Matcher(list(self._names.values()), addressed, runs.people, similar).match(askings)

    def standing_requests(self, matched: Matched) -> list[Asked]:
        """Those that the register has under that person's names, and that nobody has taken back."""
        return self.runs.people.requests_with(matched.given & matched.bars)

    def require_receipts(self, matched: Sequence[Matched], writers: Sequence[Writer]) -> None:
        """What would stop one of these runs stops the requests, before any has them."""
        for writer in writers:
            writer.unlock_key()
            positions = sorted(set[int]().union(*(own.records[self._names[writer]] for own in matched)))
            self._names[writer].requested(np.array(positions, np.int64), writer.inspection)

    def require_complete_indexes(self) -> None:
        """Before a name is called unknown: it may be among records that an index has lost."""
        for writer in self.runs.writers:
            if len(nameless := writer.state.nameless()):
                raise InputError(writer.inspection.lost(writer.paths.index, len(nameless)).describe())

    def log(self, matched: Sequence[Matched], receipts: Path, ticket: str = "") -> dict[Writer, Logged]:
        """Each gets its `asker`. The register has them first, so no crash can leave a run out."""
        runs = self.runs
        if not matched:
            return {}
        self.require_receipts(matched, [runs.addressed] if runs.addressed else [])
        places = [writer.paths.root for writer in runs.writers]
        directory = outbox.prepare_directory(
            receipts, *places, *([runs.register.path] if runs.register else [])
        )
        name, files = LABELS + tagged("labels", runs.people.end.checksum)[:8].hex(), runs.label_files[0]
        events, labels = [], {}
        for own in matched:
            opening = AskerOpening(own.names, os.urandom(SALT_BYTES))
            own.asker = asker_commitment(opening.salt, opening.names)
            events.append(
                Asked(
                    new_id(),
                    bars=b"".join(sorted(own.bars)),
                    facts=b"".join(sorted(own.facts)),
                    asker=own.asker,
                    received=own.received.isoformat(),
                    logs=self._logs(own),
                    labels=name,
                    kinds=b"".join(sorted(own.kinds)),
                    of_records=not own.is_person,
                )
            )
            labels[events[-1].id] = Label(opening, own.ids)
        try:
            files.save(name, directory, msgspec.msgpack.encode(Labels(ticket, labels)))
            runs.people.append(events)
        finally:
            self.is_recorded = runs.people.knows(events[0].id)
            if not self.is_recorded:
                files.erase(name)
        return runs.log_events(list(self._names.values()))

    def take_back(self, matched: Sequence[Matched]) -> None:
        people, events = self.runs.people, []
        asked = [(own, people.requests_with(own.given)) for own in matched]
        for own, requests in asked:
            if refusal := _why_not_taken_back(own, requests):
                raise InputError(f"{refusal}. Nothing was changed")
        if self.runs.addressed:
            self.runs.addressed.unlock_key()
        for own, requests in asked:
            lists = list(filter(_is_old_list, requests))
            lifted = tuple(request.id for request in requests if request not in lists)
            askers = b"".join(dict.fromkeys(request.asker for request in requests if request.asker))
            bars = b"".join(sorted(own.given | own.given_marks | self._as_owners(own))) if lists else b""
            events.append(TakenBack(new_id(), lifted, bars, askers, today().isoformat(), self._logs(own)))
            if askers and lists:  # a receipt from before format 3 learns only of a return that names nobody
                events.append(TakenBack(new_id(), date=today().isoformat(), logs=self._logs(own)))
        people.append(events)
        self.is_recorded = True
        self.runs.log_events()

    def _as_owners(self, matched: Matched) -> set[bytes]:
        """Without owners, an earlier release also listed each id as its record's owner."""
        if not self.runs.addressed or self.runs.addressed.state.index.secrets.ownership != "unsaid":
            return set()
        key = self.runs.addressed.state.index.secrets.names
        hashed = key.hash("owner", key.spelled(matched.ids))
        return {*split_hashes(hashed.exact), *split_hashes(similar_marks(hashed.loose))}

    def _logs(self, matched: Matched) -> tuple[str, ...]:
        """A run without owners cannot say that it lacks a person, so it logs only what it finds."""
        runs, addressed = self.runs, self.runs.addressed
        if matched.is_person:
            blind = {
                writer.book.origin for writer in runs.writers if not writer.state.index.secrets.has_owners
            }
            return tuple(origin for origin in runs.origins if origin not in blind)
        assert addressed
        table = addressed.state.index.secrets.table
        return tuple(
            writer.book.origin for writer in runs.writers if writer.state.index.secrets.table == table
        )


def _is_old_list(request: Asked) -> bool:
    """An earlier release's list does not say which of its hashes belong together."""
    return INHERITED in split_hashes(request.facts)


def _why_not_taken_back(matched: Matched, requests: Sequence[Asked]) -> str | None:
    names = listing(matched.names)
    if not requests:
        return f"{names} did not ask to be forgotten under that name, or was taken back already"
    of_people = {request.asker for request in requests if not _is_old_list(request)}
    of_people -= {request.asker for request in requests if request.of_records}
    if of_people and not matched.is_person:
        return f"the record {names} left with a person who asked; to take that person back, give --owner"
    return matched.problem
