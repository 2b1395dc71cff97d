"""New records join the open last slice, or open the next. `sync` takes them in in the same way."""

import dataclasses
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import msgspec
import numpy as np

from poul.data import Records
from poul.data.texts.tokenizer import refuse_cutting_later
from poul.data.words import fold
from poul.engine.model import Model, read_model
from poul.learners.table import family_of
from poul.learners.truths import refuse_other_spelling
from poul.protocol.errors import InputError
from poul.protocol.log.entries import Revision, Roster
from poul.protocol.wording import listing
from poul.store.evidence.incoming import Incoming
from poul.store.people.index import first_words
from poul.store.people.intake import Forgotten, Intake
from poul.store.people.names import Similar
from poul.store.state import RunState
from poul.store.writer import Access, Writer
from poul.trainer.outcome import Outcome, attempting, outcome
from poul.trainer.people.runs import catch_up, writing
from poul.trainer.succession.given import Given
from poul.trainer.train.coordinator import Compute, require_compute, train_and_release

FULL_SHARE = 0.5  # of all records; a last slice that holds so many is closed

REPEATED = "these records are the ones that were added last, so they were not added again"


def add(
    access: Access,
    read: Callable[[], Records],
    forgotten: Forgotten,
    similar: Similar | None,
    defer: bool,
    compute: Compute,
) -> Outcome:
    """One training also serves the pending requests."""
    with attempting(access.root, Roster) as attempt:
        require_compute(compute)
        records = read()
        with writing(access) as writer:
            attempt.writer = writer
            intake = add_roster(writer, records, forgotten, similar)
            attempt.logged = True
            results = [] if defer else train_and_release(writer, **compute)
            result = outcome(writer, results, [*records.warnings, *intake.warnings])
            return dataclasses.replace(result, added=intake.added, kept_out=int(intake.kept_out.sum()))


def add_roster(
    writer: Writer, records: Records, forgotten: Forgotten, similar: Similar | None = None
) -> Intake:
    state, first = writer.state, writer.book.membership.count
    with taking_in(writer, records, similar, revises=False) as intake, writer.appending():
        intake.conclude(writer.enrolment.people, state.is_remaining(), forgotten)
        catch_up(writer)  # the new records may have shown further names of someone who asked
        if _is_news(state, intake, records.numbered):
            roster = msgspec.structs.replace(intake.roster(), slice=open_slice(state))
            intake.save(state.index)
            writer.save_index()
            writer.commit([roster])
            intake.warnings += _numbering(state, first, records) if records.numbered else ()
    return intake


@contextmanager
def taking_in(writer: Writer, records: Records, similar: Similar | None, revises: bool) -> Iterator[Intake]:
    """Reads the records. Afterwards they are in the evidence if they were logged, and gone if not."""
    state, number = writer.state, len(writer.book.membership.spans)
    require_fitting(state, records)
    if not revises and (model := _released_table_model(state)):
        refuse_other_spelling(model, records)
    writer.enrolment.require_register()
    writer.unlock_key()
    writer.inspection.require_whole()
    incoming = Incoming(writer.paths, number)
    intake = Intake(incoming, state.index, state.is_remaining(), state.entropy)
    try:
        intake.read(records, writer.enrolment.people, similar, revises)
        yield intake
    except BaseException:
        if not writer.has_logged(Roster) and not writer.has_logged(Revision):
            incoming.discard()
        raise
    intake.warnings += note_new_columns(state, records)
    writer.settle()


def note_new_columns(state: RunState, records: Records) -> list[str]:
    """Returns a warning. Once the index is saved, those columns are no news either."""
    known = state.index.secrets.unused
    if not (new := [name for name in records.unused if fold(name) not in map(fold, known)]):
        return []
    state.index.declare(unused=(*known, *new))
    return [
        f"the data has columns that the run does not learn: {listing(new)}. To learn them, record a new run "
        "with --supersedes"
    ]


def require_fitting(state: RunState, records: Records) -> None:
    state.require_seed()
    secrets = state.index.secrets
    if not (state.schema.encodes_like(records.schema) and state.schema.stores_like(records.layout)):
        raise InputError(
            "the new records do not have the fields, columns, labels, classes and markers of missing values "
            "that the run was sealed with, or have another tokenizer; read them with poul.data.read_as"
        )
    family_of(state.plan).require_learnable(state.recipe, records)
    _require_whole_texts(state, records)
    if secrets.ownership == "owners" and not records.has_owners:
        raise InputError("the run has owners, but the new records have none, so no request could reach them")
    if secrets.ownership == "none" and records.has_owners:
        raise InputError(
            "the new records have owners, but the run has none, so a request would miss its earlier records. "
            "Leave the owners out, or record all the data again with them and --supersedes"
        )
    if records.numbered and not secrets.numbered and secrets.ownership == "ids":
        raise InputError("each of the run's records is a person, but the new ones have no ids")


def _released_table_model(state: RunState) -> Model | None:
    with suppress(InputError):  # there is none yet, or it is about to be repaired
        return read_model(state.paths.root) if state.schema.category_capacity else None
    return None


def _require_whole_texts(state: RunState, records: Records) -> None:
    """A run of an earlier release does not say what it was given, and goes on cutting."""
    if records.longest_cut and (stored := state.index.secrets.given):
        schema = state.schema
        if "max_length" not in msgspec.json.decode(stored, type=Given).reader:
            length = schema.padding.length if schema.padding else schema.layout.fields[0].shape[0]
            refuse_cutting_later(records.longest_cut, length)


def open_slice(state: RunState) -> int:
    """A slice is closed only once the data has doubled, so their number grows with its logarithm.

    With one sealed slice, a further stage would cost as much as training that one again.
    """
    book, remaining = state.book, state.remaining()
    last = book.membership.last_slice
    held = int((book.membership.slices(remaining, book.size) == last).sum())
    doublings = math.log2(max(1, len(remaining)) / book.membership.sealed)
    is_full = held > 0 and held >= FULL_SHARE * len(remaining) and last - book.plan.slices < doublings
    return last + 1 if book.plan.slices > 1 and is_full else last


def _is_news(state: RunState, intake: Intake, numbered: bool) -> bool:
    """False if every record was left out, or if this is the last `add` again, as after a crash."""
    rows = intake.columns["rows"]
    if not len(rows):
        return False
    last = state.book.membership.listed_by(max(state.book.membership.spans))
    last = last[state.is_remaining()[last]]
    compared = ["fingerprints"] if numbered else ["fingerprints", "ids"]  # row numbers run on
    new, old = (
        [np.sort(first_words(take(name))).tolist() for name in compared]
        for take in (
            lambda name: getattr(intake.named, name)[rows],
            lambda name: state.index.take(name, last),
        )
    )
    if new == old:
        intake.warnings.append(REPEATED)
        return False
    if (taken := (intake.earlier >= 0) & ~intake.kept_out).any():
        raise InputError(
            f"the run has these ids already: {intake.ids_of(taken)}. To correct records, give the whole "
            "table to `poul sync`"
        )
    return True


def _numbering(state: RunState, first: int, records: Records) -> Iterator[str]:
    if state.book.requests and not state.index.secrets.numbered:
        yield "the new records have no ids, so a record that was forgotten cannot be recognised among them"
    elif state.book.requests and not records.has_owners:
        before = ", and not at all if poul 0.1 forgot them" if state.index.secrets.spelling == 1 else ""
        yield f"without ids, someone who was forgotten is recognised only by identical values{before}"
    yield f"the new records have the row numbers {first} to {first + records.count - 1}"
