"""Tables as records: one pass to check and decide, then one for each use."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from poul.data.files import guard_against_change, guard_with
from poul.data.ids import NUMBERED
from poul.data.options import IdRule, Options
from poul.data.records import Chunk, Records, checked_layout, chunk_records
from poul.data.sources.base import Block
from poul.data.sources.objects import IN_MEMORY
from poul.data.tables import cells as parse
from poul.data.tables.capacity import default_capacity, overflow_warnings
from poul.data.tables.encoder import BlockEncoder, Notation
from poul.data.tables.expiry import Expiry
from poul.data.tables.grid import is_database, is_location, open_grid
from poul.data.tables.inputs import decide_inputs
from poul.data.tables.kinds import check_later_categories, unit_of
from poul.data.tables.notation import (
    century_warnings,
    check_amounts,
    check_cells,
    date_orders,
    decimal_marks,
    refuse_infinity,
)
from poul.data.tables.profile import Profile
from poul.data.tables.roles import Roles, declared_roles, later_roles
from poul.data.tables.survey import Survey
from poul.data.tables.table import Table
from poul.data.tables.targets import LabelProfile, check_labels, decide_target
from poul.data.tables.undeclared import are_addresses, is_named_for_people, undeclared_people
from poul.data.texts.profile import TextProfile
from poul.data.texts.tokenizer import Tokenizer
from poul.data.words import fold, shown
from poul.protocol.errors import InputError
from poul.protocol.layout import Layout
from poul.protocol.schema import (
    TOKENS_FORMAT,
    Column,
    Schema,
    format_for,
    loss_fields,
    table_fields,
    target_fields,
    token_layout,
)

Guard = Callable[[Iterator[Block]], Iterator[Block]]


def read_table(source: Any, options: Options, *, labelled: bool) -> Records:
    """`source` is what `open_grid` takes."""
    guard = _guard(source)
    named = [*options.label_columns, *options.name_columns, options.risk, *options.drop, *options.types]
    table = _open(source, options, [*named, options.text, options.weight, options.offset])
    roles, dropped = declared_roles(table, options, labelled and options.text is None)
    kinds = {table.require(name, "--type"): kind for name, kind in options.types.items()}
    taken = {*roles.positions, *dropped}
    candidates = [index for index, name in enumerate(table.names) if name and index not in taken]
    candidates.sort(key=lambda index: (fold(table.names[index]), table.names[index]))
    tokenizer = None
    if options.text is not None:
        options.refuse("--text, which is the only input", "category_capacity", "weight", "offset")
        candidates = [table.require(options.text, "--text")]
        if candidates[0] in taken:
            raise InputError(f"column {shown(options.text)} is named twice, once by --text")
        tokenizer = Tokenizer.choose(options)
    if options.task == "regression":
        kinds.update(dict.fromkeys(roles.labels, "number"))
    missing = parse.missing_markers(options.na)
    surveyed = partial(
        _survey, table, roles, candidates, kinds, options, options.task, missing, "distinct", tokenizer
    )
    survey = surveyed({})
    if not tokenizer and (units := {i: unit for i in candidates if (unit := unit_of(survey.profiles[i]))}):
        survey = surveyed(units)

    warnings = survey.warnings
    if not roles.owners and (advice := _undeclared_people(survey, {*taken, *kinds}, options, missing)):
        if labelled:
            raise InputError(advice)
        warnings.append(f"`poul record` would stop: {advice}.")
    inputs = decide_inputs(survey, candidates, options, warnings)
    task, classes = decide_target(_labels(survey), options.task, table.grid, warnings)
    columns = tuple(inputs.values())
    categories = sum(column.kind == "category" for column in columns)
    capacity = options.category_capacity or default_capacity(survey.count, categories)
    if tokenizer:
        layout = token_layout(tokenizer.length, task, len(classes))
    else:
        precise = task == "regression" and any(label.numbers.precise for label in _labels(survey))
        fields = table_fields(columns, capacity) + target_fields(task, len(classes), precise=precise)
        fields += loss_fields(weight=roles.weight is not None, offset=roles.offset is not None)
        layout = checked_layout(Layout(tuple(fields), task, len(classes), joined=True))
    schema = Schema(
        format=TOKENS_FORMAT if tokenizer else format_for(layout),
        source="table",
        layout=layout,
        classes=classes,
        columns=columns,
        labels=tuple(table.names[index] for index in roles.labels),
        id=None if roles.id is None else table.names[roles.id],
        na=tuple(sorted(missing - parse.MISSING)),
        weight=None if roles.weight is None else table.names[roles.weight],
        offset=None if roles.offset is None else table.names[roles.offset],
        tokens=tokenizer.tokens if tokenizer else None,
    ).with_people([table.names[i] for i in roles.owners], [table.names[i] for i in roles.aliases.values()])
    if roles.id is None:
        warnings.append(f"{NUMBERED} Name a column of lasting ids with --id.")
    return _records(survey, schema, inputs, options, missing, warnings, guard, is_first=True)


def read_table_as(source: Any, schema: Schema, options: Options, labelled: bool, rule: IdRule) -> Records:
    guard = _guard(source)
    wanted = [*(column.name for column in schema.columns), *schema.labels, options.id or schema.id]
    table = _open(source, options, wanted)
    inputs = {table.require(column.name, "an input of the model"): column for column in schema.columns}
    if len(inputs) < len(schema.columns):
        raise InputError(f"{table.grid.path} lacks one of two columns whose names differ only in letter case")
    roles, lacking = later_roles(table, schema, options, labelled, rule)
    kinds: dict[int, str] = {index: column.kind for index, column in inputs.items()}
    kinds.update(dict.fromkeys(roles.labels, "number" if schema.layout.task == "regression" else "category"))
    missing = parse.missing_markers([*schema.na, *options.na])
    tokenizer = Tokenizer.sealed(schema, options.base) if schema.tokens else None
    task, units = schema.layout.task, {index: column.unit for index, column in inputs.items() if column.unit}
    survey = _survey(table, roles, list(inputs), kinds, options, task, missing, rule, tokenizer, units)
    for index, column in inputs.items():
        check_cells(survey.profiles[index], column.kind, table.grid, can_retype=False)
        if not column.infinite and not (rule == "any" and table.grid.has_nulls):
            refuse_infinity(survey.profiles[index], table.grid)
    warnings = [*survey.warnings, *lacking]
    for index, column in inputs.items():
        warnings += [] if column.last_year else century_warnings(survey.profiles[index])
        if rule != "any" and column.kind == "category" and not column.exact:
            warnings += check_later_categories(survey.profiles[index], table.grid, [*schema.na, *options.na])
    records = _records(survey, schema, inputs, options, missing, warnings, guard, is_first=False)
    explained = [*options.drop, *schema.labels, schema.id, schema.weight, options.date_column]
    known = {fold(name) for name in explained if name}
    unused = [name for name in records.unused if fold(name) not in known]
    cuts = (profile.longest_cut for profile in survey.profiles.values() if isinstance(profile, TextProfile))
    return replace(records, unused=unused, longest_cut=max(cuts, default=0))


def _guard(source: Any) -> Guard:
    if is_location(source):
        return guard_with(source.require_unchanged)
    return guard_against_change(source) if isinstance(source, Path) and not is_database(source) else iter


def _open(source: Any, options: Options, names: Sequence[str | None]) -> Table:
    wanted = list(filter(None, names))
    return Table(open_grid(source, options, wanted), options, wanted)


def _survey(
    table: Table,
    roles: Roles,
    inputs: Sequence[int],
    kinds: Mapping[int, str],
    options: Options,
    task: str | None,
    missing: frozenset[str],
    rule: IdRule,
    tokenizer: Tokenizer | None,
    units: Mapping[int, str],
) -> Survey:
    width = len(table.names)
    profiles = {
        index: Profile(table.names[index], kinds.get(index), options, missing, width) for index in inputs
    }
    if tokenizer:
        profiles = {inputs[0]: TextProfile(table.names[inputs[0]], tokenizer, options)}
    for profile in profiles.values():
        profile.notes_spellings = table.grid.path == IN_MEMORY
    for index, unit in units.items():
        profiles[index].unit = unit
    for amount in (roles.risk, roles.weight, roles.offset):
        if amount is not None:
            profiles[amount] = Profile(table.names[amount], "number", options, missing, width)
    tagged = task == "multilabel" and len(roles.labels) == 1
    for index in roles.labels:
        kind = kinds.get(index) if len(roles.labels) == 1 or task else None
        profiles[index] = LabelProfile(table.names[index], kind, options, missing, tagged=tagged)
    survey = Survey(table, roles, profiles, rule, Expiry(table, options, missing) if options.expire else None)
    survey.run()
    return survey


def _undeclared_people(
    survey: Survey, settled: set[int], options: Options, missing: frozenset[str]
) -> str | None:
    table, profiles = survey.table, survey.profiles
    suspects = [
        index
        for index, name in enumerate(table.names)
        if index not in settled
        and (is_named_for_people(name) or (index in profiles and are_addresses(profiles[index].values)))
        and fold(name) != fold(options.text or "")
    ]
    return undeclared_people(table, suspects, missing, options.id)


def _unused(survey: Survey, inputs: Mapping[int, Column]) -> list[str]:
    used = {*inputs, *survey.roles.positions}
    return [name for index, name in enumerate(survey.table.names) if name and index not in used]


def _labels(survey: Survey) -> list[LabelProfile]:
    return [profile for profile in survey.profiles.values() if isinstance(profile, LabelProfile)]


def _check_risks(profile: Profile, table: Table) -> str:
    """Returns the decimal mark, which the range settles: a chance has no thousands."""
    mark, reading = min(profile.by_decimal.readings.items(), key=lambda item: bool(item[1].first_not_chance))
    if (
        cell := reading.first_bad
        or reading.first_missing
        or reading.first_endless
        or reading.first_not_chance
    ):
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
    *,
    is_first: bool,
) -> Records:
    table, roles, count = survey.table, survey.roles, survey.count
    check_labels(_labels(survey), schema, table.grid)

    def profiles(kind: str) -> dict[int, Profile]:
        return {index: survey.profiles[index] for index, column in inputs.items() if column.kind == kind}

    targets = {index: survey.profiles[index] for index in roles.labels if schema.layout.task == "regression"}
    for index, role in ((roles.weight, "weight"), (roles.offset, "offset")):
        if index is not None:
            targets[index] = survey.profiles[index]
            check_amounts(targets[index], table.grid, role, signed=role == "offset")
    marks = decimal_marks(profiles("number") | targets, table.grid, may_guess=not schema.decimal_commas)
    if is_first and "," in marks.values():
        schema = schema.with_decimal_commas()
    if roles.risk is not None:
        marks[roles.risk] = _check_risks(survey.profiles[roles.risk], table)
    orders = date_orders(profiles("date"), table.grid)
    if survey.expiry:
        survey.expiry.settle(warnings)
    if survey.rule != "any":  # records to learn from
        warnings += overflow_warnings(list(profiles("category").values()), schema.category_capacity)
    tokenizer = None
    if isinstance(texts := survey.profiles[min(inputs)], TextProfile):
        tokenizer = texts.tokenizer
        if survey.rule != "any":
            texts.check(table.grid)
        warnings += texts.warnings(table.grid, sealed=options.text is None)
    notation = Notation(missing, marks, orders, options.date_format)
    encoder = BlockEncoder(schema, inputs, roles, notation, tokenizer)

    plain = [i for i in profiles("number") if marks[i] == "." and not (inputs[i].precise or inputs[i].unit)]

    def chunks() -> Iterator[Chunk]:
        start = 0
        for block in guard(survey.blocks(chunk_records(schema.layout), plain)):
            if start + len(block.lines) > count:  # the totals row
                block = block.part(slice(count - start))
            if len(block.lines):
                chunk = encoder.chunk(block, start)
                yield replace(chunk, expired=survey.expiry.expired(block)) if survey.expiry else chunk
            start += len(block.lines)

    return Records(
        schema,
        count,
        chunks,
        warnings,
        numbered=roles.id is None,
        has_owners=bool(roles.owners),
        unused=_unused(survey, inputs),
    )
