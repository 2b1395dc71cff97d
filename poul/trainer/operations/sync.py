"""Following a table: one revision takes the run from what it holds to what the table holds now."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from poul.data import Records
from poul.protocol.errors import InputError
from poul.protocol.log.entries import Revision
from poul.protocol.samplers import Indices
from poul.protocol.wording import counted
from poul.store.evidence.incoming import Discarding
from poul.store.people.intake import Intake
from poul.store.people.names import Similar
from poul.store.state import RunState
from poul.store.writer import Access, Writer
from poul.support.deadlines import today
from poul.trainer.operations.add import note_new_columns, open_slice, require_fitting, taking_in
from poul.trainer.outcome import Outcome, attempting, outcome
from poul.trainer.people.runs import catch_up, open_run, writing
from poul.trainer.train.coordinator import Compute, require_compute, train_and_release

LARGEST_SHARE_GONE = 0.5  # of the run's records; a half-written export loses more


@dataclass(frozen=True)
class SyncOptions:
    similar: Similar | None = None
    confirm_removal: bool = False
    defer: bool = False
    dry_run: bool = False


@dataclass(frozen=True)
class _Difference:
    removes: Indices  # positions, also of the records that changed
    added: int
    changed: int
    kept_out: int

    def noted_in(self, result: Outcome) -> Outcome:
        removed = len(self.removes) - self.changed
        return dataclasses.replace(
            result, added=self.added, changed=self.changed, removed=removed, kept_out=self.kept_out
        )


def sync(access: Access, read: Callable[[], Records], options: SyncOptions, compute: Compute) -> Outcome:
    """One training also honours the pending requests."""
    with attempting(access.root, None if options.dry_run else Revision) as attempt:
        require_compute(compute)
        records = read()
        if records.numbered:
            raise InputError(
                "without ids, poul cannot tell a changed record from a new one; record with --id"
            )
        if options.dry_run:
            return _dry_run(open_run(access), records, options)
        with writing(access) as writer:
            attempt.writer = writer
            with taking_in(writer, records, options.similar, revises=True) as intake, writer.appending():
                intake.conclude(writer.enrolment.people, writer.state.is_remaining(), "skip")
                catch_up(writer)  # the table may have shown further names of someone who asked
                difference = _difference(writer.state, intake)
                _require_plausible(writer.state, difference, options)
                _log_revision(writer, intake, difference.removes)
            attempt.logged = True
            results = [] if options.defer else train_and_release(writer, **compute)
            return difference.noted_in(outcome(writer, results, [*records.warnings, *intake.warnings]))


def _dry_run(writer: Writer, records: Records, options: SyncOptions) -> Outcome:
    state = writer.state
    require_fitting(state, records)
    writer.enrolment.require_register()
    intake = Intake(
        Discarding(writer.paths, len(state.book.membership.spans)),
        state.index,
        state.is_remaining(),
        state.entropy,
    )
    intake.read(records, writer.enrolment.people, options.similar, revises=True)
    intake.conclude(writer.enrolment.people, state.is_remaining(), "skip", learns=False)
    intake.warnings += note_new_columns(state, records)
    return _difference(state, intake).noted_in(outcome(writer, (), [*records.warnings, *intake.warnings]))


def _difference(state: RunState, intake: Intake) -> _Difference:
    leaving = state.is_remaining()
    earlier = intake.earlier[intake.columns["rows"]]
    changed = int(leaving[earlier[earlier >= 0]].sum())
    leaving[intake.earlier[intake.kept()]] = False
    return _Difference(np.flatnonzero(leaving), intake.count - changed, changed, int(intake.kept_out.sum()))


def _require_plausible(state: RunState, difference: _Difference, options: SyncOptions) -> None:
    held, gone = state.book.membership.remaining, len(difference.removes) - difference.changed
    if gone == held and not difference.added:
        raise InputError("no record would remain. To end a run, use `poul retire`")
    if gone > LARGEST_SHARE_GONE * held and not options.confirm_removal:
        raise InputError(
            f"{gone:,} of the run's {counted(held, 'record')} would be removed, as after a half-written "
            "export. Nothing was changed. If that is right, give --confirm-removal"
        )


def _log_revision(writer: Writer, intake: Intake, removes: Indices) -> None:
    state = writer.state
    removed = state.book.membership.commitments[removes].tobytes()
    roster = intake.roster() if intake.count else None
    added = (roster.commitments, roster.owners, open_slice(state)) if roster else ()
    intake.save(state.index, intake.kept() & state.is_remaining()[intake.earlier])
    writer.save_index()
    if roster or len(removes):
        writer.commit([Revision(today().isoformat(), removed, *added)])
