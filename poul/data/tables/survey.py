"""The first pass over a table: it checks every row before any record is handed out."""

import re
from collections.abc import Collection, Iterator, Mapping

import numpy as np

from poul.data.ids import MAYBE_ROUNDED, DuplicateIds, rounding
from poul.data.options import IdRule
from poul.data.people import ownerless_warning
from poul.data.sources.base import Block
from poul.data.tables.cells import MISSING
from poul.data.tables.expiry import Expiry
from poul.data.tables.kept import KeptBlocks
from poul.data.tables.profile import Profile
from poul.data.tables.roles import Roles
from poul.data.tables.table import Table
from poul.data.words import clean, listed, shown
from poul.protocol.errors import InputError

_DIGITS = b"0123456789"
_TOTAL = re.compile(
    r"(?:grand |sub-?)?(?:totals?|totale|totaal|totalt|totaux|sum|summe|suma|somme|gesamt\w*|average|mean"
    r"|итого|всего|合計|合计|总计|합계)(?: ?[:(].*)?",
    re.IGNORECASE,
)
_UNUSUAL = "^[^0-9]*$|[:(+]|[^ -~]"  # every name that raises a doubt is among these


class Survey:
    def __init__(
        self, table: Table, roles: Roles, profiles: Mapping[int, Profile], rule: IdRule, expiry: Expiry | None
    ) -> None:
        self.table, self.roles, self.profiles, self.rule = table, roles, profiles, rule
        self.expiry = expiry
        self.count = self._ownerless = 0
        self._kept = KeptBlocks(profiles, {*roles.positions, *([expiry.position] if expiry else [])})
        self._notes: dict[str, str] = {}
        self._duplicates = DuplicateIds()
        self._unnamed = [index for index, name in enumerate(table.names) if not name]

    @property
    def warnings(self) -> list[str]:
        return [*self.table.warnings, *self._notes.values()]

    def run(self) -> None:
        held = None  # the last row is judged against all the others
        for block in self.table.blocks():
            if held:
                self._add(held)
                self._kept.add(held)
            held = block
        if not held:
            raise InputError(f"{self.table.grid.path} is empty: it has a header but no records")
        if len(held.lines) > 1:
            self._add(held.part(slice(-1)))
        last = held.part(slice(-1, None))
        if not self._is_totals(last):
            self._add(last)
        self._kept.add(held)
        if self._ownerless:
            self._notes["ownerless"] = ownerless_warning(self._ownerless, self.count)
        if self.roles.id is not None and self.rule != "any":
            remedy = "If a person has several rows, name that column with --owner"
            self._duplicates.refuse(self._ids, self.table.grid.place, remedy)

    def blocks(self, most_rows: int, plain_numbers: Collection[int]) -> Iterator[Block]:
        """For a later pass. The columns `plain_numbers` are float32 with a decimal point, and no unit."""
        for block in self._kept.take(plain_numbers) or self.table.blocks():
            yield from block.split(most_rows)

    def _ids(self) -> Iterator[tuple[int, str]]:
        assert self.roles.id is not None
        for block in self.table.blocks():
            yield from zip(block.lines.tolist(), map(clean, block.columns[self.roles.id]), strict=True)

    def _add(self, block: Block) -> None:
        self.count += len(block.lines)
        for index, profile in self.profiles.items():
            profile.add(block.lines, block.columns[index])
        if self.expiry:
            self.expiry.add(block)
        for index in self._unnamed:
            if f"unnamed {index}" not in self._notes and any(map(str.strip, block.columns[index])):
                self._notes[f"unnamed {index}"] = f"Column {index + 1} has no name and is left out."
        if self.rule != "any":
            self._add_names(block)

    def _add_names(self, block: Block) -> None:
        roles = self.roles
        if roles.id is not None:
            ids = block.columns[roles.id].names
            self._check_names(block, roles.id, ids, "id")
            self._duplicates.add(ids)
        owners = [roles.people(block.columns[index]) for index in roles.owners]
        for index, names in zip(roles.owners, owners, strict=True):
            if index != roles.id:
                self._check_names(block, index, names, "owner")
        if owners and "" in owners[0]:
            self._ownerless += sum(not any(names) for names in zip(*owners, strict=True))
        for index in roles.aliases.values():
            self._check_names(block, index, roles.people(block.columns[index]), "alias")

    def _check_names(self, block: Block, index: int, names: list[str], role: str) -> None:
        cells = block.columns[index]

        def where(name: str) -> str:
            place = self.table.grid.place(block.lines[names.index(name)])
            subject = f"the {role} {shown(name)}" if name else f"the {role}"
            return f"{place}: {subject} in column {shown(self.table.names[index])}"

        if role == "id" and "" in names:
            raise InputError(f"{where('')} is empty. Fill it in, or delete the row if it is not a record")
        if cells.has_only(_DIGITS):
            return
        for place in np.flatnonzero(cells.matching(MAYBE_ROUNDED)):
            if cause := rounding(names[place], cells.exact_below):
                raise InputError(f"{where(names[place])} {cause}")
        if role == "alias":
            return
        unusual = [names[place] for place in np.flatnonzero(cells.matching(_UNUSUAL)) if names[place]]
        for test, doubt in (
            (MISSING.__contains__, "looks like a missing value, but is taken as a name"),
            (
                _TOTAL.fullmatch,
                "looks like a totals row, but is learnt as a record; delete the row if it is one",
            ),
        ):
            if doubt not in self._notes and (name := next(filter(test, unusual), None)):
                self._notes[doubt] = f"{where(name)} {doubt}."

    def _is_totals(self, last: Block) -> bool:
        """The signs are a name such as Total, sums, and gaps. Two leave the row out; one gets a warning."""
        cells = [clean(column[0]) for column in last.columns]
        seen = {index: profile.values for index, profile in self.profiles.items()}
        named = any(_TOTAL.fullmatch(cell) and cell not in seen.get(i, ()) for i, cell in enumerate(cells))
        sums = [profile.name for index, profile in self.profiles.items() if profile.sums_to(cells[index])]
        figures = sum(bool(p.numbers.nonzero and cells[i].strip("0")) for i, p in self.profiles.items())
        if not named and 2 * len(sums) < figures:  # among many columns, a few agree by chance
            sums = []
        words = [i for i, p in self.profiles.items() if p.values and not p.numbers.good]
        needed = [index for index in (self.roles.id, *self.roles.labels) if index is not None]
        gaps = any(not cells[i] for i in needed) or (len(words) > 1 and not any(cells[i] for i in words))
        place = self.table.grid.place(last.lines[0])
        sure = (named and (sums or gaps)) or (len(sums) > 1 and (gaps or self.count >= 10))
        if self.count and sure and not self.table.grid.only_records:
            self._notes["totals"] = f"{place} is a totals row and is left out."
            return True
        if self.count > 2 and (named or (sums and self.count >= 10)):
            sign = f"it holds the sum of {listed(sums)}" if sums else "it is named like one"
            self._notes["totals"] = f"{place} is learnt as a record, but may be a totals row: {sign}."
        return False
