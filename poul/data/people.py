"""Which columns name records and people, and those names for data that is held in memory."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from poul.data.ids import NUMBERED, DuplicateIds, names_of, row_numbers
from poul.data.options import IdRule
from poul.data.records import Chunk, PerItem, Records
from poul.data.words import fold, listed, shown
from poul.protocol.errors import InputError
from poul.protocol.hashing import Bytes
from poul.protocol.schema import Schema


class RecordMetadata(NamedTuple):
    """As `Run.create` takes it. Several owners or aliases are a list of columns, or values by column name."""

    ids: PerItem = None
    owners: PerItem = None
    risks: PerItem = None
    aliases: PerItem = None
    weights: PerItem = None

    def as_columns(self) -> dict[str, Any]:
        """As the options of a table's reader."""
        owners, aliases = (by_column(given, "", lambda _: True) for given in (self.owners, self.aliases))
        given = [self.ids, self.risks, self.weights, *owners.values(), *aliases.values()]
        if not all(isinstance(name, str | None) for name in given):
            raise InputError("for a table, ids, owners, aliases, risks and weights are the names of columns")
        names = {"id": self.ids, "owner": tuple(owners), "alias": tuple(aliases)}
        return names | {"risk": self.risks, "weight": self.weights}


def by_column(given: Any, role: str, exists: Callable[[str], bool]) -> dict[str, Any]:
    """Each column's values, or its name again where the data holds them. Bare values get the name `role`."""
    if given is None:
        return {}
    if isinstance(given, str):
        return {given: given}
    if isinstance(given, Mapping):
        if any(isinstance(values, str) or not isinstance(values, Iterable) for values in given.values()):
            raise InputError(
                f"`{role}` must be in the order of the data; give a list, or lists by their name"
            )
        return {str(name): values for name, values in given.items()}
    if isinstance(given, list | tuple) and given and all(isinstance(n, str) and exists(n) for n in given):
        return {name: name for name in given}
    return {role: given}


class PeopleColumns(NamedTuple):
    """`aliases` holds the columns by their kind, which is the folded name that the run knows them under."""

    owners: Sequence[str]
    aliases: Mapping[str, str]

    @classmethod
    def declared(cls, owners: Iterable[str], aliases: Iterable[str]) -> "PeopleColumns":
        columns = cls(list(dict.fromkeys(owners)), {fold(name): name for name in aliases})
        if columns.aliases and not columns.owners:
            raise InputError(
                "an alias is another name of an owner, so --alias needs --owner. "
                "If each record is one person, give --owner the column of ids"
            )
        if both := [name for name in columns.owners if fold(name) in columns.aliases]:
            raise InputError(f"column {shown(both[0])} is named twice, by --owner and by --alias")
        return columns

    @classmethod
    def of_later_data(
        cls, schema: Schema, owners: Sequence[str], aliases: Sequence[str], exists: Callable[[str], bool]
    ) -> "PeopleColumns":
        """The schema's columns, unless others are given. New aliases stand in for those that are gone."""
        if 0 < len(owners) < len(schema.owners):
            raise InputError(
                f"the run's records have the owners {listed(schema.owners)}; give --owner once for each"
            )
        known, given = ({fold(name): name for name in names} for names in (schema.aliases, aliases))
        gone = [kind for kind, name in known.items() if kind not in given and not exists(name)]
        new = [kind for kind in given if kind not in known]
        renamed = {old: given.pop(kind) for old, kind in zip(gone, new, strict=False)}
        columns = known | renamed | given
        return cls(cls.declared(owners or schema.owners, columns.values()).owners, columns)

    def in_schema(self, schema: Schema) -> Schema:
        """For data in memory. One owner alone is not written there, as in earlier releases."""
        if (len(self.owners) > 1 or self.aliases) and not (schema.further_owners or schema.aliases):
            return schema.with_people(self.owners, list(self.aliases.values()))
        return schema


def needs_names(schema: Schema, rule: IdRule) -> bool:
    """Whether a further file must have each of the schema's columns of ids, owners and aliases."""
    return rule == "required" or (rule == "distinct" and bool(schema.further_owners or schema.aliases))


def require_people(schema: Schema, owners: int, aliases: Collection[str]) -> None:
    """Records that lack a name which the run's others have would be missed by a request under that name."""
    kinds = set(map(fold, aliases))
    lacking = [*schema.further_owners[max(0, owners - 1) :]]
    lacking += [name for name in schema.aliases if fold(name) not in kinds]
    if lacking:
        raise InputError(
            f"the run also knows people by {listed(lacking)}, so the new records need that too; "
            "give it among `owners` or `aliases`, with None for a record that has no such name"
        )


@dataclass(frozen=True)
class RecordNames:
    ids: list[str] | None = None
    owners: Sequence[list[str]] = ()
    aliases: Mapping[str, list[str]] = field(default_factory=dict)

    @classmethod
    def checked(
        cls,
        count: int,
        ids: Any,
        owners: Iterable[Any],
        aliases: Mapping[str, Any],
        unit: str,
        rule: IdRule = "distinct",
    ) -> "RecordNames":
        """`unit` is what a record is called in a message."""

        def column(values: Any, role: str) -> list[str]:
            names = names_of(values, role, exact=rule != "any")
            if len(names) != count:
                plural = "aliases" if role == "alias" else f"{role}s"
                raise InputError(f"there are {count:,} records, but {len(names):,} {plural}")
            return names

        id_list = None if ids is None else column(ids, "id")
        if id_list and "" in id_list:
            raise InputError(f"{unit} {id_list.index('')} of the ids is empty")
        if id_list and rule != "any":
            duplicates = DuplicateIds()
            duplicates.add(id_list)
            remedy = "Several records of one person share an owner"
            duplicates.refuse(lambda: enumerate(id_list), lambda number: f"{unit} {number}", remedy)
        by_kind = {kind: column(values, "alias") for kind, values in aliases.items()}
        return cls(id_list, [column(values, "owner") for values in owners], by_kind)

    def chunk(self, start: int, rows: Bytes, risks: NDArray[np.float64] | None) -> Chunk:
        span = slice(start, start + len(rows))
        ids = self.ids[span] if self.ids else row_numbers(start, len(rows))
        first, *further = [names[span] for names in self.owners] or [ids]
        return Chunk(rows, ids, first, risks, further, {k: names[span] for k, names in self.aliases.items()})

    def records(
        self, schema: Schema, count: int, chunks: Callable[[], Iterator[Chunk]], warnings: Sequence[str] = ()
    ) -> Records:
        notes = [*warnings, *([] if self.ids else [NUMBERED])]
        if self.owners and (ownerless := sum(not any(names) for names in zip(*self.owners, strict=True))):
            notes.append(ownerless_warning(ownerless, count))
        return Records(schema, count, chunks, notes, numbered=not self.ids, has_owners=bool(self.owners))


def ownerless_warning(ownerless: int, count: int) -> str:
    return f"No owner is named in {ownerless:,} of {count:,} records, so no request by owner reaches those."
