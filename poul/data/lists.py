"""Lists of ids as people save them. Forgetting cannot be undone, so nothing here is guessed."""

import re
from collections.abc import Callable, Iterable, Sequence
from os import PathLike
from pathlib import Path
from typing import Literal, NamedTuple

from poul.data.ids import rounding
from poul.data.options import Options
from poul.data.sources.base import Grid, Row
from poul.data.tables.grid import open_grid
from poul.data.tables.table import Table
from poul.data.tables.undeclared import is_named_for_people
from poul.data.words import clean, fold, listed, shown
from poul.protocol.errors import InputError
from poul.protocol.schema import Schema

Role = Literal["id", "owner"]

GENERAL_HEADINGS = {"id": {"id", "ids"}, "owner": {"owner", "owners"}}
_GROUPED_NUMBER = re.compile(r"\d{1,3}(,\d{3})+")


def _squeezed(heading: str) -> str:
    return re.sub("[ _-]", "", fold(heading))


class _Headings(NamedTuple):
    """As `key` gives them. A table's names are taken from `columns`, or failing that from `aliases`."""

    key: Callable[[str], str]
    columns: list[str]
    aliases: list[str]
    right: set[str]
    wrong: set[str]
    wrong_names: set[str]  # those of `wrong` that are the run's own ids, owners or aliases
    advised: str

    @classmethod
    def of(cls, role: Role, schemas: Sequence[Schema]) -> "_Headings":
        kinds = (
            [schema.id for schema in schemas if schema.id],
            [name for schema in schemas for name in schema.owners],
            [name for schema in schemas for name in schema.aliases],
            [name for schema in schemas for name in (*schema.labels, *(c.name for c in schema.columns))],
        )
        # Where a hyphen or the like is all that tells two of a run's columns apart, it counts.
        folded = {fold(name) for kind in kinds for name in kind}
        key = _squeezed if len(set(map(_squeezed, folded))) == len(folded) else fold
        ids, owners, aliases, others = (list(map(key, kind)) for kind in kinds)
        fitting = kinds[0] or [role] if role == "id" else [*(kinds[1] or [role]), *kinds[2]]
        columns, further = (ids, []) if role == "id" else (owners, aliases)
        right, general = {*columns, *further, *GENERAL_HEADINGS[role]}, set.union(*GENERAL_HEADINGS.values())
        if ids and set(ids) == set(owners):  # each record is a person
            right |= general
        names = {*ids, *owners, *aliases} - right
        wrong = {*names, *others, *general} - right
        advised = " or ".join(map(shown, dict.fromkeys(fitting)))
        return cls(key, list(dict.fromkeys(columns)) or [role], further, right, wrong, names, advised)


def read_ids(
    path: str | PathLike[str],
    *,
    role: Role = "id",
    schemas: Iterable[Schema] = (),
    encoding: str | None = None,
) -> list[str]:
    """Normalised names, in order and without repeats: one a line, all on one line, or a table's column.

    `schemas` are those of the runs that are asked. They say which headings are right for the `role`.
    """
    if Path(path).is_file() and not Path(path).stat().st_size:
        return []
    grid = open_grid(Path(path), Options(encoding=encoding), separators="\t;,")  # ids may hold a bar
    rows = [(line, [cell for cell in map(clean, cells) if cell]) for line, cells in grid.rows()]
    headings = _Headings.of(role, list(schemas))
    if all(len(cells) <= 1 for _, cells in rows):
        names = _one_a_line(grid, [row for row in rows if row[1]], headings, role)
    elif len(rows) == 1 and (headings.right | headings.wrong).isdisjoint(map(headings.key, rows[0][1])):
        names = _one_line(grid, rows[0])
    else:
        names = _column(grid, rows, _chosen_column(grid, rows, headings), headings)
    for name in names:
        if cause := rounding(name):
            raise InputError(f"{grid.name}: the {role} {shown(name)} {cause}")
    return list(dict.fromkeys(names))


def _one_a_line(grid: Grid, rows: Sequence[Row], headings: _Headings, role: Role) -> list[str]:
    names = [cells[0] for _, cells in rows]
    if not names:
        return []
    first, from_format = headings.key(names[0]), not rows[0][0]  # Parquet's header is row 0
    if first in headings.right:
        return [name for name in names if headings.key(name) != first]  # lists joined end to end repeat it
    if first in headings.wrong or (len(names) > 1 and is_named_for_people(names[0])):
        raise _wrongly_headed(grid, names[0], headings, role)
    for name in names[1:] if not from_format else ():  # a title may hide the heading
        if headings.key(name) in headings.wrong_names:
            raise _wrongly_headed(grid, name, headings, role)
        if headings.key(name) in (*headings.columns, *headings.aliases):
            raise InputError(f"{grid.place(rows[0][0])} lies above the header; move it below, or delete it")
    return names[from_format:]


def _wrongly_headed(grid: Grid, heading: str, headings: _Headings, role: Role) -> InputError:
    other = "--owners-from takes owners" if role == "id" else "--from takes the ids of records"
    return InputError(
        f"{grid.name} is headed {shown(heading)}, but was given as a list of {role}s. "
        f"If it is one, head it {headings.advised}; {other}"
    )


def _one_line(grid: Grid, row: Row) -> list[str]:
    line, cells = row
    if grid.separator == "," and _GROUPED_NUMBER.fullmatch(text := ",".join(cells)):
        raise InputError(f"{grid.place(line)}: {shown(text)} may be one number or several; put one id a line")
    return list(cells)


def _chosen_column(grid: Grid, rows: Sequence[Row], headings: _Headings) -> str:
    for choices in (headings.columns, headings.aliases):
        found = next(
            filter(None, ([c for c in cells if headings.key(c) in choices] for _, cells in rows)), []
        )
        if len(found) > 1:
            raise InputError(f"{grid.name} has the columns {listed(found)}; keep only that of who asked")
        if found:
            return found[0]
    line, cells = next(row for row in rows if len(row[1]) > 1)
    raise InputError(
        f"{grid.place(line)} has several cells ({listed(cells, 4)}), "
        f"and no column is headed {headings.advised}. "
        "Head the names' column so, or put one name a line, in quotes if it holds a comma"
    )


def _column(grid: Grid, rows: Sequence[Row], column: str, headings: _Headings) -> list[str]:
    header = next(row for row in rows if column in row[1])
    table = Table(grid, Options(), [column])
    position = table.require(column, "the ids")
    for line, cells in rows:
        if line < table.header_line and len(cells) >= len(header[1]):
            raise InputError(f"{grid.place(line)} lies above the header; move it below, or delete it")
    ids = []
    for block in table.blocks():
        for line, cell in zip(block.lines, map(clean, block.columns[position]), strict=True):
            if not cell:
                raise InputError(
                    f"{grid.place(line)}: column {shown(column)} is empty; fill it in or delete the row"
                )
            if headings.key(cell) != headings.key(column):  # lists joined end to end repeat their header
                ids.append(cell)
    return ids
