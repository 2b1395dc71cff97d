"""Whom each request is about, in every run of a register. Nothing here changes a run."""

import datetime
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

import msgspec

from poul.data.spellings import NEWEST, shape_of
from poul.protocol.errors import InputError
from poul.protocol.wording import counted, listing
from poul.store.people.bars import record_bars
from poul.store.people.names import SETTLE, Similar, name_hashes, once_present_mark, shared_mark, split_hashes
from poul.store.register.people import People
from poul.trainer.people import spelt
from poul.trainer.people.lookup import RunNames, fetch_around, follow_names, shared_aliases
from poul.trainer.people.spelt import Asking, SpeltName

# "known" has no record now, but had one. "earlier" has asked before, and nothing of theirs has come since.
Finding = Literal["found", "known", "earlier", "unknown"]


@dataclass
class Matched:
    """One person's request. It stands for every asking that turned out to be theirs."""

    askings: list[Asking]
    is_person: bool  # or it only names records
    finding: Finding = "unknown"
    bars: set[bytes] = field(default_factory=set)
    facts: set[bytes] = field(default_factory=set)
    records: dict[RunNames, set[int]] = field(default_factory=dict)
    identities: set[object] = field(default_factory=set)  # two that share one are the same person's
    given: set[bytes] = field(default_factory=set)  # the hashes of the names themselves
    given_marks: set[bytes] = field(default_factory=set)
    all_names: set[bytes] = field(default_factory=set)  # that are theirs alone, given or found
    kinds: set[bytes] = field(default_factory=set)  # of those, also of any that an earlier request found
    shared: set[bytes] = field(default_factory=set)  # their aliases that another owner has, or once had
    asker: bytes | None = None  # once it is logged
    problem: str | None = None  # why it cannot be logged as it stands
    warnings: list[str] = field(default_factory=list)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for asking in self.askings for name in asking.names))

    @property
    def ids(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for asking in self.askings for name in (*asking.ids, *asking.rows)))

    @property
    def received(self) -> datetime.date:
        return min(asking.received for asking in self.askings)

    @property
    def led_to(self) -> set[str]:
        """The origins of the runs in which a name that was found for them could be looked up."""
        return {run.state.book.origin for run in self.records if self.kinds & run.secrets.kinds}

    def absorb(self, other: "Matched") -> None:
        self.askings += other.askings
        self.is_person |= other.is_person
        self.bars |= other.bars
        self.given |= other.given
        self.given_marks |= other.given_marks
        self.all_names |= other.all_names
        self.kinds |= other.kinds
        self.shared |= other.shared
        self.facts |= other.facts
        self.warnings += other.warnings
        self.records = {run: self.records[run] | other.records[run] for run in self.records}


class Matcher:
    """`addressed` is the run that the requests were sent to, if it was not the whole register."""

    def __init__(
        self, runs: Sequence[RunNames], addressed: RunNames | None, people: People, similar: Similar | None
    ) -> None:
        self._runs, self._addressed, self._people, self._similar = runs, addressed, people, similar
        table = addressed.secrets.table if addressed else None
        self._of_table = [run for run in runs if run.secrets.table == table]
        self._ids_are_people = False

    def match(self, askings: Sequence[Asking]) -> list[Matched]:
        self._require_declared(askings)
        if self._addressed and self._addressed.secrets.ownership == "ids":
            ids = [name for own in askings for name in own.ids]
            self._ids_are_people = not _are_owners_apart_from_ids(ids, self._addressed)
        self._spell(askings)
        matched = [self._match(asking) for asking in askings]
        taken = {run: set[int]().union(*(own.records[run] for own in matched)) for run in self._runs}
        for own in matched:
            self._note_similar(own, taken)
        merged = _merged(matched)
        for own in merged:
            own.warnings += self._out_of_reach(own, taken)
        return merged

    def _require_declared(self, askings: Sequence[Asking]) -> None:
        """A name selects only what was declared."""
        secrets = self._addressed.secrets if self._addressed else None
        is_table = bool(self._addressed and self._addressed.state.schema.source == "table")
        has_ids, has_rows = any(own.ids for own in askings), any(own.rows for own in askings)
        if (has_ids or has_rows) and secrets is None:
            raise InputError("an id belongs to one run; name that run, or give --owner")
        if has_ids and secrets and secrets.numbered and is_table:
            raise InputError(
                "the run has no ids: poul numbered its rows, and they may have moved since. To select a row "
                "by its place in the recorded table, give --row (in Python, rows=)"
            )
        if has_rows and secrets and not secrets.numbered:
            raise InputError("the run's records have ids, so give --id and not --row")
        if any(own.owners for own in askings) and self._runs:
            self._require_owners([name for own in askings for name in own.owners])

    def _require_owners(self, names: list[str]) -> None:
        if any(run.secrets.has_owners for run in self._runs):
            return
        run = self._addressed or self._runs[0]
        if run.secrets.ownership == "unsaid" and _are_owners_apart_from_ids(names, run):
            run.secrets = run.index.secrets = msgspec.structs.replace(run.secrets, ownership="owners")
            return
        record = "--row" if run.secrets.numbered else "--id"
        declare = (
            f", or say once that its ids are people: `poul join {run.state.paths.root} --ids-are-people`"
        )
        raise InputError(
            f"the run has no owners, so {listing(names)} could only match a record that is someone else's. "
            f"Select records with {record}{'' if run.secrets.numbered else declare}"
        )

    def _spell(self, askings: Sequence[Asking]) -> None:
        runs, keys, similar = self._runs, self._people.index_keys(), self._similar
        owners = [name for own in askings for name in self._owner_names(own)]
        self._owners = spelt.spell_people(owners, None, runs, keys, similar)
        wanted = defaultdict[str, list[str]](list)
        for column, name in (alias for own in askings for alias in own.aliases):
            wanted[spelt.require_alias_column(column, runs)].append(name)
        for column in spelt.alias_columns(runs):
            wanted[column] += filter(spelt.may_be_alias, owners)
        self._aliases = {c: spelt.spell_people(names, c, runs, keys, similar) for c, names in wanted.items()}
        ids = [name for own in askings for name in (*own.ids, *own.rows)]
        self._ids = spelt.spell_ids(ids, self._of_table, keys, similar)
        names = (name for column in (self._owners, *self._aliases.values()) for name in column.values())
        fetch_around({exact for name in names for exact in name.hashes}, runs)
        for run in self._of_table:
            run.fetch_records(mark for name in self._ids.values() for mark in name.hashes)

    def _owner_names(self, asking: Asking) -> tuple[str, ...]:
        return (*asking.owners, *asking.ids) if self._ids_are_people else asking.owners

    def _people_names(self, asking: Asking) -> Iterator[tuple[str, list[SpeltName]]]:
        """A name is an owner's if a run knows it as that, and may otherwise be in any column of aliases."""
        for text in self._owner_names(asking):
            owner = self._owners[text]
            is_owner = any(run.owned(exact) for run in self._runs for exact in owner.hashes)
            aliases = [column[text] for column in self._aliases.values() if text in column]
            is_alias = spelt.may_be_alias(text) and not is_owner and not self._has_asked(owner)
            yield text, [owner, *aliases] if is_alias else [owner]
        for column, text in asking.aliases:
            yield text, [self._aliases[spelt.require_alias_column(column, self._runs)][text]]

    def _has_asked(self, name: SpeltName) -> bool:
        return any(map(self._people.holds, name.hashes))

    def _match(self, asking: Asking) -> Matched:
        named, ids = (
            list(self._people_names(asking)),
            [self._ids[name] for name in (*asking.ids, *asking.rows)],
        )
        forms = [form for _, own in named for form in own]
        given = set[bytes]().union(*(form.hashes for form in forms))
        person, matched = follow_names(given, self._runs, self._people), Matched([asking], bool(named))
        marks = set[bytes]().union(*(name.hashes for name in ids))
        for run in self._runs:
            by_id = set[int]().union(*map(run.marked, marks)) if run in self._of_table else set()
            matched.records[run] = person.records_in(run) | by_id
            matched.kinds |= run.kinds_of(person)
            matched.bars |= record_bars(run.index, sorted(matched.records[run]))
            matched.facts |= set(map(shared_mark, shared_aliases(by_id, run, self._runs)))
            owners = set(filter(None, map(run.first_owner, by_id)))
            matched.facts |= set(map(once_present_mark, owners - person.owners))
            matched.identities |= {*owners, *((run, position) for position in by_id)}
        usable = [form for form in forms if not form.hashes & (person.shared - person.owners)]
        matched.all_names, matched.shared = person.owners | person.aliases, person.shared
        matched.given = given | marks
        matched.kinds.update(*(split_hashes(earlier.kinds) for earlier in self._people.requests_with(given)))
        matched.given_marks = set[bytes]().union(*(name.marks for name in (*usable, *ids)))
        matched.bars |= person.bars(self._runs) | marks | matched.given_marks
        matched.facts |= set(map(shared_mark, person.shared))
        matched.identities |= person.owners | (given & person.aliases) | marks
        # A shared alias is never barred, so it cannot show whether the person has asked before.
        telling = [own for _, own in named if all(form in usable for form in own)]
        matched.finding = self._finding(matched, [*usable, *ids], telling or [own for _, own in named], ids)
        self._note_aliases(matched, named, person.owners, person.shared)
        return matched

    def _finding(
        self, matched: Matched, usable: list[SpeltName], named: list[list[SpeltName]], ids: list[SpeltName]
    ) -> Finding:
        if any(matched.records.values()):
            return "found"
        each_name = named or [[name] for name in ids]
        if all(any(map(self._has_asked, forms)) for forms in each_name):
            return "earlier"
        traces = (
            mark
            for name in usable
            for mark in (*name.hashes, *name.marks, *map(once_present_mark, name.hashes))
        )
        return "known" if any(map(self._people.holds, traces)) else "unknown"

    def _note_aliases(
        self,
        matched: Matched,
        named: list[tuple[str, list[SpeltName]]],
        owners: set[bytes],
        shared: set[bytes],
    ) -> None:
        hashes = {text: set[bytes]().union(*(form.hashes for form in forms)) for text, forms in named}
        gave_owner = any(own & owners or self._has_left(own, shared) for own in hashes.values())
        for text, own in hashes.items():
            count = max((len(set[bytes]().union(*map(run.holders, own))) for run in self._runs), default=0)
            if not own & shared and count <= 1:
                continue
            sharers = f"{counted(count, 'owner')} have it" if count > 1 else "several owners have had it"
            if gave_owner:
                matched.warnings.append(f"the alias {text!r} erased nobody by itself, since {sharers}")
            else:
                matched.problem = (
                    f"the alias {text!r} does not say who is meant, since {sharers}; give the owner's own "
                    "name"
                )
        apart = self._apart(matched)
        if owners and not gave_owner and apart and not matched.problem:
            matched.problem = (
                f"{apart[0].state.paths.root} joined the register with a key of its own, so an alias in "
                "another run cannot lead to its records; give the owner's own name for "
                f"{listing(list(hashes))}"
            )

    def _out_of_reach(self, matched: Matched, taken: dict[RunNames, set[int]]) -> Iterator[str]:
        """Records that may be the person's too, although none of their names can show it."""
        unnamed = matched.shared - matched.given
        sharing = {
            (run, p) for run in self._runs for alias in unnamed for p in run.aliased(alias) - taken[run]
        }
        if sharing:
            yield (
                f"{counted(len(sharing), 'record')} with an alias that {listing(matched.names)} also has "
                "will remain under another owner; if that is the same person, forget that owner too"
            )
        shapes, apart = set(map(shape_of, NEWEST.exact(matched.names))), self._apart(matched)
        for run in self._runs if matched.is_person else ():
            secrets, has_other_names = run.secrets, matched.all_names - matched.given
            if not secrets.has_owners or matched.records[run] or matched.kinds & secrets.kinds:
                continue
            if shapes.isdisjoint(secrets.shapes) if secrets.shapes else run in apart and has_other_names:
                own = "a key of its own" if run in apart and has_other_names else "names of another kind"
                yield (
                    f"{run.state.paths.root} has {own}, and no record under {listing(matched.names)}; if it "
                    "knows the person by another name, forget that too"
                )

    def _apart(self, matched: Matched) -> list[RunNames]:
        """The runs whose key is not that of any in which the person was found, so no alias leads there."""
        keys = {run.secrets.index_key for run, records in matched.records.items() if records}
        return [run for run in self._runs if run.secrets.has_owners and run.secrets.index_key not in keys]

    def _has_left(self, hashes: set[bytes], shared: set[bytes]) -> bool:
        return not hashes & shared and any(map(self._people.holds, hashes))

    def _note_similar(self, matched: Matched, taken: dict[RunNames, set[int]]) -> None:
        """A similar name may be the same person, so it is never passed over in silence."""
        (asking,) = matched.askings
        ids = [(name, [self._ids[name]]) for name in asking.ids]
        for text, forms in (*self._people_names(asking), *ids):
            doubtful, apart = (
                {(run, p) for form in forms for run, own in getattr(form, side) for p in own - taken[run]}
                for side in ("doubtful", "apart")
            )
            if apart:
                matched.warnings.append(f"records under names similar to {text!r} remain, as other people's")
            if doubtful and not matched.problem:
                matched.problem = (
                    f"the run has {counted(len(doubtful), 'record')} under a name that differs from {text!r} "
                    f"only in letter case or in how a number is written; {SETTLE}"
                )


def _merged(matched: Sequence[Matched]) -> list[Matched]:
    """One request, and so one receipt in each run, for each person."""
    merged, by_identity = [], dict[object, Matched]()
    for own in matched:
        others = (by_identity.get((own.finding, identity)) for identity in own.identities)
        first = None if own.problem else next(filter(None, others), None)
        if first:
            first.absorb(own)
        else:
            merged.append(own)
        if not own.problem:
            by_identity |= {(own.finding, identity): first or own for identity in own.identities}
    return merged


def _are_owners_apart_from_ids(names: list[str], run: RunNames) -> bool:
    """Whether these names select other records as owners than as ids, whatever the run was told.

    Earlier releases did not note that a data set had owners, and later records may bring their own.
    """
    key, spelled = run.secrets.index_key, run.secrets.names.spelled(names)
    owned = run.index.matching("owners", name_hashes(key, "owner", spelled))
    identified = run.index.matching("ids", name_hashes(key, "id", spelled))
    return owned != identified
