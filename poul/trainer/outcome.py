"""What a call did and where the run stands after it; or, if it failed, what is logged and how to go on."""

import time
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from poul.protocol.accounting import Budget, spent_by
from poul.protocol.errors import InputError, PoulWarning
from poul.protocol.files.model import model_digest
from poul.protocol.log.entries import Entry, Request, Revision, Roster
from poul.protocol.rulebook import Rulebook
from poul.protocol.schedule import shard_steps
from poul.protocol.wording import counted
from poul.store import chain, timestamps
from poul.store.inspection import Inspection
from poul.store.people.names import INCOMPLETE
from poul.store.people.screening import LIST_IS_LOST
from poul.store.state import RunState
from poul.store.writer import Writer
from poul.trainer.train.shard_task import ShardResult


@dataclass(frozen=True)
class Match:
    """One person's part of a `forget`."""

    ids: list[str]
    owner: str | None
    records: int
    shard: int
    slices: list[int]
    shards: list[int]  # more than one if they own records together with others


@dataclass(frozen=True)
class Outcome:
    """What a call did, and where the run stands after it."""

    records: int  # remaining
    steps: int  # trained by this call
    owed_steps: int  # still to train before the next release
    live_steps: int
    pending: int  # requests that no release has honoured
    model_digest: str | None  # of the latest release's weights
    head: str
    train_seconds: float = 0.0
    matched: list[Match] = field(default_factory=list)  # by `forget`
    receipts: list[Path] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    privacy: Budget | None = None  # what a private plan's releases have spent
    other_runs: list[str] = field(default_factory=list)  # of the register, which a `forget` reached too
    # Records, by `add` and `sync`.
    added: int = 0
    changed: int = 0
    removed: int = 0
    kept_out: int = 0


def current_outcome(state: RunState, inspection: Inspection | None = None) -> Outcome:
    book = state.book
    return Outcome(
        records=book.membership.remaining,
        steps=0,
        owed_steps=sum(book.owed_steps()),
        live_steps=live_steps(book),
        pending=len(book.pending),
        model_digest=_released_digest(book, inspection or Inspection(state)),
        head=state.log.head.note,
        privacy=spent_by(book, state.schema.layout, *chain.private_books(state)),
    )


def outcome(writer: Writer, results: Sequence[ShardResult] = (), notes: Iterable[str] = ()) -> Outcome:
    timestamps.request_timestamp(writer.paths.root)  # in case an earlier command got none
    chain.refresh(writer.state, writer.enrolment.register)
    starts = [result.started for result in results if result.started]
    seconds, now = (
        time.time() - min(starts) if starts else 0.0,
        current_outcome(writer.state, writer.inspection),
    )
    notes = [*notes, *writer.warnings]
    if writer.has_caught_up:
        notes.append("the run was behind its newest log, as a restored backup is, and has caught up")
    if writer.enrolment.people.holds(INCOMPLETE):
        notes.append(LIST_IS_LOST)
    if (names := writer.recomputed) and not writer.has_caught_up:
        others = f" and {len(names) - 1:,} more of the evidence's files were" if names[1:] else " was"
        notes.append(f"{writer.paths.root / names[0]}{others} missing or damaged, and recomputed")
    if skipped := sum(result.skipped for result in results):
        cause = next((f": {result.skipped_because}" for result in results if result.skipped_because), "")
        notes.append(f"{counted(skipped, 'step')} gave no finite result and changed no weight{cause}")
    steps = sum(result.steps for result in results)
    return replace(now, steps=steps, train_seconds=seconds, receipts=list(writer.receipts), warnings=notes)


def warn(texts: Iterable[str]) -> None:
    """At the line that called the caller."""
    for text in texts:
        warnings.warn(text, PoulWarning, stacklevel=4)


def warned(result: Outcome) -> Outcome:
    warn(result.warnings)
    return result


def live_steps(book: Rulebook) -> int:
    """Behind a model of all who remain."""
    shards = () if book.awaits_nonce else book.membership.used_shards
    stages = (shard_steps(book.plan, book.membership.slice_sizes(shard, book.size)) for shard in shards)
    return sum(sum(steps.values()) for steps in stages)


def _released_digest(book: Rulebook, inspection: Inspection) -> str | None:
    last = {shard: inspection.opening(stages[-1]) for shard, stages in book.live.items()}
    weights = {shard: opening.states[-1].weights for shard, opening in last.items() if opening}
    return model_digest(weights).hex() if book.release and len(weights) == len(last) else None


_SUBJECTS: dict[object, str] = {
    Request: "The request is",
    Roster: "The new records are",
    Revision: "The revision is",
}


class Attempt:
    """A command that may log something. Set `writer` once there is one."""

    def __init__(self, kind: type[Entry] | None) -> None:
        self.kind = kind
        self.writer: Writer | None = None
        self.logged = False  # by this command, or by an earlier one that it repeats

    def notes(self, error: BaseException, root: Path | str) -> Iterator[str]:
        writer, subject = self.writer, _SUBJECTS.get(self.kind)
        logged = self.logged or bool(writer and self.kind and writer.has_logged(self.kind))
        if subject and not logged:
            yield f"{subject} NOT logged, so nothing is waiting to be finished: try again."
            return
        if subject:
            where = (
                f", and its receipt is in {writer.receipts[0].parent}" if writer and writer.receipts else ""
            )
            yield f"{subject} logged{where}."
        if not isinstance(error, InputError) or (logged and writer and writer.state.owes_release):
            yield f"Nothing that was logged is lost. `poul forget {root}` finishes the work."
        elif logged and writer:
            yield "The new model is released, and what it superseded is erased."


@contextmanager
def attempting(root: Path | str, kind: type[Entry] | None = None) -> Iterator[Attempt]:
    """Any failure inside gets notes that say whether the request, or the roster, is in the log."""
    attempt = Attempt(kind)
    try:
        yield attempt
    except BaseException as error:
        for note in attempt.notes(error, root):
            error.add_note(note)
        raise
