"""Forgetting people and records, and taking them back: in one run, and in every other of its register."""

import dataclasses
import datetime
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from poul.data.ids import typed_names
from poul.protocol.errors import InputError, PoulError
from poul.protocol.log.entries import Request, Revision
from poul.protocol.wording import listing
from poul.store import migration
from poul.store.paths import Paths
from poul.store.people.names import Similar, check_similar
from poul.store.register.directory import holds_run
from poul.store.register.enrolment import Enrolment
from poul.store.register.people import People
from poul.store.state import RunState
from poul.store.writer import Access, Writer
from poul.support.deadlines import today
from poul.support.scratch import erase_abandoned
from poul.trainer.operations.leftovers import leftover_warnings
from poul.trainer.outcome import Attempt, Match, Outcome, attempting, current_outcome, outcome
from poul.trainer.people.entries import Logged
from poul.trainer.people.lookup import RunNames
from poul.trainer.people.matching import Matched, Matcher
from poul.trainer.people.requests import Desk
from poul.trainer.people.runs import Runs, catch_up
from poul.trainer.people.spelt import Asking
from poul.trainer.train.coordinator import Compute, require_compute, train_and_release

ONCE_MENDED = "Once that is mended, `poul forget` on the run finishes it"


@dataclass(frozen=True)
class Selection:
    """Whom a command names. Each name is a request of its own, unless two turn out to be one person's."""

    owners: Sequence[str] = ()
    aliases: Sequence[tuple[str, str]] = ()
    ids: Sequence[str] = ()
    rows: Sequence[str] = ()
    similar: Similar | None = None

    @classmethod
    def of(
        cls,
        *,
        owners: object = (),
        aliases: Mapping[str, object] | None = None,
        ids: object = (),
        rows: object = (),
        similar: Similar | None = None,
    ) -> "Selection":
        """From Python's values: each may be one name or several."""
        pairs = [
            (column, name)
            for column, names in (aliases or {}).items()
            for name in typed_names(names, "alias")
        ]
        names = typed_names(ids, "id"), typed_names(rows, "id")
        return cls(typed_names(owners, "owner"), pairs, *names, check_similar(similar))

    def askings(self, received: datetime.date) -> list[Asking]:
        return [
            *(Asking(received, owners=(name,)) for name in dict.fromkeys(self.owners)),
            *(Asking(received, aliases=(alias,)) for alias in dict.fromkeys(self.aliases)),
            *(Asking(received, ids=(name,)) for name in dict.fromkeys(self.ids)),
            *(Asking(received, rows=(name,)) for name in dict.fromkeys(self.rows)),
        ]


@dataclass(frozen=True)
class ForgetOptions:
    selection: Selection
    received: datetime.date | str | None = None
    ticket: str = ""
    receipts: Path = Path("receipts")
    defer: bool = False
    ignore_unknown: bool = False

    def askings(self) -> list[Asking]:
        askings = self.selection.askings(received_date(self.received))
        if not askings and (self.ticket or self.received):
            raise InputError(
                "a ticket or a date belongs to a request, but nobody is named; give --owner or --id"
            )
        return askings


def forget(access: Access, options: ForgetOptions, compute: Compute) -> Outcome:
    """The outcome is this run's, with the receipts and the warnings of the others."""
    askings = options.askings()
    with attempting(access.root, Request if askings else None) as attempt, ExitStack() as stack:
        require_compute(compute)
        writer = attempt.writer = Writer(access, options.receipts)
        if not options.defer:  # a deferred request waits for no training
            stack.enter_context(writer.exclusive())
        catch_up(writer)
        if writer.enrolment.live_place() and not askings:
            return outcome(
                writer, notes=["this is a second copy of the run, so it only erased what has left"]
            )
        if askings:
            writer.state.require_seed()
            writer.unlock_key()  # a passphrase is asked for before others have to wait
        own, *others = _forget(Runs.around(writer), askings, options, compute, attempt).items()
        return dataclasses.replace(
            own[1],
            receipts=[*own[1].receipts, *(path for _, other in others for path in other.receipts)],
            warnings=[
                *own[1].warnings,
                *(f"{run}: {text}" for run, other in others for text in other.warnings),
            ],
            other_runs=[run for run, other in others if other.receipts or other.matched or other.steps],
        )


def forget_everywhere(runs: Runs, options: ForgetOptions, compute: Compute) -> dict[str, Outcome]:
    askings = options.askings()
    with attempting(f"--register {runs.path}", Request if askings else None) as attempt:
        require_compute(compute)
        return _forget(runs, askings, options, compute, attempt)


def take_back(runs: Runs, selection: Selection) -> dict[str, Outcome]:
    if not (askings := selection.askings(today())):
        raise InputError("nobody is named; give --owner or --id")
    if runs.addressed:
        runs.addressed.enrolment.require_register()
    with runs.appending():
        runs.require_any()
        desk = Desk(runs)
        desk.take_back(desk.match(askings, selection.similar))
    if faults := _unfinished(runs):
        raise InputError("\n".join([*faults, f"The return is in the register. {ONCE_MENDED}"]))
    return {str(writer.paths.root): outcome(writer) for writer in runs.writers}


def dry_run(
    roots: Sequence[Path], people: People, addressed: bool, options: ForgetOptions
) -> dict[str, Outcome]:
    """It writes to no run, so it works on one that is busy or read-only."""
    runs = [RunNames(RunState(Paths(root))) for root in roots]
    for run in runs[: int(addressed)]:
        run.state.require_seed()
        if isinstance(old := run.state.private, migration.OldFiles) and not old.is_migrated:
            for event in old.inherited_events(run.index, run.state.book):
                people.fold(event, 0)
    matched = Matcher(runs, runs[0] if addressed else None, people, options.selection.similar).match(
        options.askings()
    )
    warnings, outcomes = _settle_doubts(matched, options), {}
    for run in runs:
        found = [(own, sorted(own.records[run])) for own in matched if own.records[run]]
        listed = [_match(run.state, positions, own.ids, _owner(own)) for own, positions in found]
        before = dataclasses.replace(current_outcome(run.state), matched=listed, warnings=warnings)
        if positions := sorted({position for _, own in found for position in own}):
            book = run.state.book
            book.admit(Revision(today().isoformat(), book.membership.commitments[positions].tobytes()))
        outcomes[str(run.state.paths.root)] = dataclasses.replace(
            before, owed_steps=sum(run.state.book.owed_steps())
        )
        warnings = []
    return outcomes


def dry_run_around(access: Access, options: ForgetOptions) -> Outcome:
    enrolment = Enrolment(Paths(access.root), access.register, access.detached)
    places = enrolment.register.places() if enrolment.register else {}
    others = [
        place for origin, place in places.items() if origin != enrolment.origin and holds_run(place, origin)
    ]
    people = enrolment.register.people_to_read() if enrolment.register else People(enrolment.journal)
    own, *rest = dry_run([access.root, *others], people, True, options).items()
    return dataclasses.replace(own[1], other_runs=[run for run, other in rest if other.matched])


def received_date(received: datetime.date | str | None) -> datetime.date:
    try:
        date = datetime.date.fromisoformat(str(received)[:10]) if received else today()
    except ValueError as error:
        raise InputError(f"{received!r} is not a date; write it as YYYY-MM-DD") from error
    if date > today() + datetime.timedelta(days=1):  # a day's room for time zones
        raise InputError(f"the date received, {date}, is in the future")
    return date


def _forget(
    runs: Runs, askings: Sequence[Asking], options: ForgetOptions, compute: Compute, attempt: Attempt
) -> dict[str, Outcome]:
    erase_abandoned()
    desk, warnings, logged = Desk(runs), list[str](), dict[Writer, Logged]()
    try:
        with runs.appending(options.receipts):
            runs.require_any()
            matched = desk.match(askings, options.selection.similar)
            if any(own.finding == "unknown" for own in matched):
                desk.require_complete_indexes()
            warnings = _settle_doubts(matched, options)
            attempt.logged = any(own.finding == "earlier" for own in matched)
            new = [own for own in matched if own.finding != "earlier" and not _is_no_row(own)]
            logged = desk.log(new, options.receipts, options.ticket)
            warnings += runs.delays() if askings else ()
    finally:
        attempt.logged |= desk.is_recorded
    outcomes, own_errors = {}, []
    for writer in list(runs.writers):
        own = logged.get(writer, Logged())
        listed = _listed(writer.state, own)
        warnings += leftover_warnings(writer.state, own, any(m.is_person for m in matched))
        try:
            with nullcontext() if options.defer or writer is runs.addressed else writer.exclusive():
                is_due = not options.defer and (writer is runs.addressed or _owes_erasure(writer))
                result = outcome(writer, train_and_release(writer, **compute) if is_due else [], warnings)
        except (PoulError, OSError) as error:
            if writer is runs.addressed:
                own_errors.append(error)
            else:
                runs.failed[writer.paths.root] = str(error)
            continue
        outcomes[str(writer.paths.root)], warnings = dataclasses.replace(result, matched=listed), []
    if own_errors:  # only now, so that one run's damage holds up no other's erasure
        raise own_errors[0]
    if faults := [*_unfinished(runs), *(runs.absences() if askings or not runs.addressed else ())]:
        raise _not_finished(faults, list(outcomes.values()))
    return outcomes


def _owes_erasure(writer: Writer) -> bool:
    """Another run's first training, or its new records, are for its own commands."""
    return bool(writer.book.release and writer.book.pending)


def _is_no_row(matched: Matched) -> bool:
    return matched.finding == "unknown" and any(asking.rows for asking in matched.askings)


def _unfinished(runs: Runs) -> list[str]:
    return [f"{place} is not finished: {fault}" for place, fault in runs.failed.items()]


def _not_finished(faults: Sequence[str], done: Sequence[Outcome]) -> InputError:
    """The person may still be in a model, so no exit code may say otherwise."""
    error = InputError("\n".join([*faults, f"The runs within reach have done their part. {ONCE_MENDED}"]))
    for text in (text for own in done for text in own.warnings):
        error.add_note(f"Warning: {text}")
    return error


def _settle_doubts(matched: Sequence[Matched], options: ForgetOptions) -> list[str]:
    """Refuses all the requests, or returns warnings."""
    if problem := next((own.problem for own in matched if own.problem), None):
        raise InputError(f"{problem}. Nothing was changed")
    unknown = [f"the run has no {names}" for names in _by_kind(matched, "unknown")]
    if unknown and not options.ignore_unknown:
        raise InputError(
            f"{'; '.join(unknown)}. Nothing was changed. Check the spelling and whether it is an --id, an "
            "--owner or an --alias. With --ignore-unknown, the request is logged, and keeps them out of "
            "later data"
        )
    return [
        *(f"{text}; that name is kept out from now on" for text in unknown),
        *(f"requested earlier: {names}" for names in _by_kind(matched, "earlier")),
        *(text for own in matched for text in own.warnings),
    ]


def _by_kind(matched: Sequence[Matched], finding: str) -> Iterator[str]:
    askings = [asking for own in matched if own.finding == finding for asking in own.askings]
    for kind, field in (("id", "ids"), ("row", "rows"), ("owner", "owners"), ("alias", "aliases")):
        if names := [name for asking in askings if getattr(asking, field) for name in asking.names]:
            yield f"{kind} {listing(names)}"


def _listed(state: RunState, logged: Logged) -> list[Match]:
    listed = []
    for entry, removal in logged.requests.items():
        ids = removal.label.ids if removal.label else ()
        others = [name for name in removal.label.asker.names if name not in ids] if removal.label else []
        if removal.positions:
            listed.append(
                _match(state, removal.positions, ids, logged.owners.get(entry) or next(iter(others), None))
            )
    return listed


def _owner(matched: Matched) -> str | None:
    return next((name for name in matched.names if name not in matched.ids), None)


def _match(state: RunState, positions: Sequence[int], ids: Sequence[str], owner: str | None) -> Match:
    membership = state.book.membership
    slices = np.unique(membership.slices(np.array(positions), state.book.size)).tolist()
    shards = np.unique(membership.shards[list(positions)]).tolist()
    return Match(list(ids), owner, len(positions), shards[0], slices, shards)
