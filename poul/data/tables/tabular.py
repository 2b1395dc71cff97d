"""Tables as records: one pass to check and decide, then one for each use."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from poul.data.files import unchanged
from poul.data.ids import NUMBERED, row_numbers
from poul.data.labels import ClassIndex
from poul.data.options import IdRule, Options
from poul.data.records import Chunk, Records, chunk_records
from poul.data.tables import cells as parse
from poul.data.tables.grid import open_grid
from poul.data.tables.kinds import check_cells, decide_kind, decimal_marks
from poul.data.tables.profile import Profile
from poul.data.tables.survey import Roles, Survey
from poul.data.tables.table import Block, Table
from poul.data.tables.targets import LabelProfile, check_labels, decide_target, encode_classes
from poul.data.words import clean, fold, listed, shown
from poul.protocol.errors import InputError
from poul.protocol.schema import (
    MAX_TEXT_COLUMNS,
    TARGET,
    Column,
    Schema,
    build_layout,
    format_for,
    table_fields,
)

Guard = Callable[[Iterator[Block]], Iterator[Block]]


def read_table(path: Path, options: Options, *, labelled: bool) -> Records:
    guard = unchanged(path)
    named = [*options.label_columns, options.id, options.owner, options.risk, *options.drop, *options.types]
    table = _open(path, options, named)
    roles, dropped = _declared_roles(table, options, labelled)
    kinds = {table.require(name, "--type"): kind for name, kind in options.types.items()}
    taken = {*roles.labels, roles.id, roles.owner, roles.risk, *dropped}
    candidates = [index for index, name in enumerate(table.names) if name and index not in taken]
    candidates.sort(key=lambda index: (fold(table.names[index]), table.names[index]))
    if options.task == "regression":
        kinds.update(dict.fromkeys(roles.labels, "number"))
    missing = parse.missing_markers(options.na)
    survey = _survey(table, roles, candidates, kinds, options, options.task, missing, "distinct")

    warnings = survey.warnings
    inputs = _decide_inputs(survey, candidates, warnings)
    task, classes = decide_target(_labels(survey), options.task, table.grid, warnings)
    columns = tuple(inputs.values())
    layout = build_layout(table_fields(columns, options.category_capacity or 0), task, len(classes))
    schema = Schema(
        format=format_for(layout),
        source="table",
        layout=layout,
        classes=classes,
        columns=columns,
        labels=tuple(table.names[index] for index in roles.labels),
        id=None if roles.id is None else table.names[roles.id],
        owner=None if roles.owner is None else table.names[roles.owner],
        na=tuple(sorted(missing - parse.MISSING)),
    )
    if roles.id is None:
        warnings.append(f"{NUMBERED} Name a column of lasting ids with --id.")
    return _records(survey, schema, inputs, options, missing, warnings, guard)


def read_table_as(path: Path, schema: Schema, options: Options, labelled: bool, rule: IdRule) -> Records:
    guard = unchanged(path)
    wanted = [*(column.name for column in schema.columns), *schema.labels, options.id or schema.id]
    table = _open(path, options, wanted)
    inputs = {table.require(column.name, "an input of the model"): column for column in schema.columns}
    if len(inputs) < len(schema.columns):
        raise InputError(f"{path} lacks one of two columns whose names differ only in letter case")

    def position(given: str | None, known: str | None, role: str) -> int | None:
        if given or (known and rule == "required"):
            return table.require(given or known or "", f"the {role}s; name another with --{role}")
        return table.position(known) if known else None

    roles = Roles(
        [table.require(name, "the label") for name in schema.labels if labelled],
        position(options.id, schema.id, "id"),
        position(options.owner, schema.owner, "owner"),
        position(options.risk, None, "risk"),
    )
    kinds: dict[int, str] = {index: column.kind for index, column in inputs.items()}
    kinds.update(dict.fromkeys(roles.labels, "number" if schema.layout.task == "regression" else "category"))
    missing = parse.missing_markers([*schema.na, *options.na])
    survey = _survey(table, roles, list(inputs), kinds, options, schema.layout.task, missing, rule)
    for index, column in inputs.items():
        check_cells(survey.profiles[index], column.kind, table.grid, can_retype=False)
    warnings = survey.warnings
    for role, name, found in (("id", schema.id, roles.id), ("owner", schema.owner, roles.owner)):
        if name and found is None and rule != "any":
            warnings.append(f"{path.name} has no column {shown(name)}; name its {role}s with --{role}.")
    return _records(survey, schema, inputs, options, missing, warnings, guard)


def _open(path: Path, options: Options, names: Sequence[str | None]) -> Table:
    wanted = list(filter(None, names))
    return Table(open_grid(path, options, wanted), options, wanted)


def _declared_roles(table: Table, options: Options, labelled: bool) -> tuple[Roles, list[int]]:
    if not options.label_columns and (labelled or options.task):
        names = list(filter(None, table.names))
        raise InputError(
            f"name the column to predict with --label; {table.grid.path} has {listed(names, 20)}"
        )
    labels = [table.require(name, "--label") for name in options.label_columns]
    id_, owner, risk = (
        None if name is None else table.require(name, flag)
        for name, flag in ((options.id, "--id"), (options.owner, "--owner"), (options.risk, "--risk"))
    )
    dropped = [table.require(name, "--drop") for name in options.drop]
    for index in labels:
        if labels.count(index) > 1 or index in (id_, owner, risk, *dropped):
            raise InputError(f"column {shown(table.names[index])} is named twice, once by --label")
    return Roles(labels, id_, owner, risk), dropped


def _survey(
    table: Table,
    roles: Roles,
    inputs: Sequence[int],
    kinds: Mapping[int, str],
    options: Options,
    task: str | None,
    missing: frozenset[str],
    rule: IdRule,
) -> Survey:
    profiles = {index: Profile(table.names[index], kinds.get(index), options, missing) for index in inputs}
    if roles.risk is not None:
        profiles[roles.risk] = Profile(table.names[roles.risk], "number", options, missing)
    tagged = task == "multilabel" and len(roles.labels) == 1
    for index in roles.labels:
        kind = kinds.get(index) if len(roles.labels) == 1 or task else None
        profiles[index] = LabelProfile(table.names[index], kind, options, missing, tagged=tagged)
    survey = Survey(table, roles, profiles, rule)
    survey.run()
    return survey


def _labels(survey: Survey) -> list[LabelProfile]:
    return [profile for profile in survey.profiles.values() if isinstance(profile, LabelProfile)]


def _decide_inputs(survey: Survey, candidates: Sequence[int], warnings: list[str]) -> dict[int, Column]:
    grid, inputs = survey.table.grid, {}
    for index in candidates:
        profile = survey.profiles[index]
        if kind := decide_kind(profile, grid, warnings):
            check_cells(profile, kind, grid, can_retype=True)
            inputs[index] = Column(profile.name, kind)
    if not inputs:
        raise InputError(" ".join([f"{grid.path} has no column left to learn from.", *warnings]))
    if sum(column.kind == "text" for column in inputs.values()) > MAX_TEXT_COLUMNS:
        raise InputError(f"at most {MAX_TEXT_COLUMNS} columns can be text; join or drop some")
    return inputs


def _check_risks(profile: Profile, table: Table) -> str:
    """Returns the decimal mark, which the range settles: a chance has no thousands."""
    mark, reading = min(profile.by_decimal.items(), key=lambda item: bool(item[1].first_not_chance))
    if cell := reading.first_bad or reading.first_missing or reading.first_not_chance:
        raise InputError(
            f"{table.grid.place(cell.line)}: the risk {shown(cell.text)} in column {shown(profile.name)} "
            "is not a chance from 0 to 1"
        )
    return mark


def _records(
    survey: Survey,
    schema: Schema,
    inputs: Mapping[int, Column],
    options: Options,
    missing: frozenset[str],
    warnings: list[str],
    guard: Guard,
) -> Records:
    table, roles, count = survey.table, survey.roles, survey.count
    check_labels(_labels(survey), schema, table.grid)
    numeric = [index for index, column in inputs.items() if column.kind == "number"]
    numeric += roles.labels if schema.layout.task == "regression" else []
    marks = decimal_marks({index: survey.profiles[index] for index in numeric}, table.grid)
    if roles.risk is not None:
        marks[roles.risk] = _check_risks(survey.profiles[roles.risk], table)
    encoder = Encoder(schema, inputs, roles, marks, options.date_format, missing, ClassIndex(schema.classes))

    def chunks() -> Iterator[Chunk]:
        start = 0
        for block in guard(table.blocks(chunk_records(schema.layout))):
            if start + len(block.lines) > count:  # the totals row
                block = block.part(slice(count - start))
            if block.lines:
                yield encoder.chunk(block, start)
            start += len(block.lines)

    return Records(schema, count, chunks, warnings, numbered=roles.id is None)


@dataclass(frozen=True)
class Encoder:
    schema: Schema
    inputs: Mapping[int, Column]
    roles: Roles
    decimal_marks: Mapping[int, str]
    date_format: str | None
    missing: frozenset[str]
    classes: ClassIndex

    def chunk(self, block: Block, start: int) -> Chunk:
        roles, count = self.roles, len(block.lines)
        ids = row_numbers(start, count) if roles.id is None else list(map(clean, block.columns[roles.id]))
        owners = ids if roles.owner is None else list(map(clean, block.columns[roles.owner]))
        risks = None if roles.risk is None else self._numbers(block, roles.risk)
        arrays = self._inputs(block)
        if target := self.schema.target:
            arrays[TARGET] = self._targets(block) if roles.labels else np.zeros((count, *target.shape))
        return Chunk(self.schema.layout.join(arrays), ids, owners, risks)

    def _numbers(self, block: Block, index: int) -> parse.Numbers:
        return parse.numbers(block.columns[index], self.decimal_marks[index], self.missing)

    def _inputs(self, block: Block) -> dict[str, NDArray[Any]]:
        stacks: dict[str, list[NDArray[Any]]] = {"numbers": [], "categories": []}
        texts: dict[str, NDArray[Any]] = {}
        for index, column in self.inputs.items():
            cells = block.columns[index]
            if column.kind == "number":
                stacks["numbers"].append(self._numbers(block, index))
            elif column.kind == "date":
                stacks["numbers"].append(parse.dates(cells, self.date_format, self.missing))
            elif column.kind == "category":
                encode = parse.category_hashes if self.schema.capacity else parse.categories
                stacks["categories"].append(encode(cells, column.name, self.missing))
            else:
                texts[f"text{len(texts)}"] = parse.ngram_counts(cells, self.missing)
        return {name: np.stack(stack, axis=1) for name, stack in stacks.items() if stack} | texts

    def _targets(self, block: Block) -> NDArray[Any]:
        task, labels = self.schema.layout.task, self.roles.labels
        if task == "regression":
            return np.stack([self._numbers(block, index) for index in labels], axis=1)
        return encode_classes([block.columns[index] for index in labels], task, self.classes, self.missing)
