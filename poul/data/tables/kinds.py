"""Deciding what a column holds, and saying so when the file does not settle it."""

import re
import shlex
from collections import Counter
from collections.abc import Callable, Collection
from typing import cast

from poul.data.tables.cells import LARGEST, category_bucket, parse_number
from poul.data.tables.grid import Grid
from poul.data.tables.profile import DISTINCT_KEPT, Cell, Profile
from poul.data.words import fold, listed, shown
from poul.protocol.errors import InputError
from poul.protocol.schema import CATEGORY_BUCKETS, Kind

ENOUGH_TO_JUDGE = 20
FEW_CATEGORIES = 4

_MONTH = (
    r"(?:jan(?:uary?)?|feb(?:ruary?)?|mar(?:ch)?|märz?|apr(?:il)?|ma[yi]|jun[ei]?|jul[yi]?|aug(?:ust)?"
    r"|sep(?:t|tember)?|o[ck]t(?:ober)?|nov(?:ember)?|de[cz](?:ember)?)\.?"
)
_DATE = re.compile(
    rf"\d{{1,4}}([-/.]) ?\d\d?\1 ?\d{{2,4}}(?![.\d])|\d{{4}}[-/](?:0\d|1[0-2])$|\d\d?/\d{{4}}$|\d\d?:\d\d"
    rf"|\d{{4}}[年년]|(?:\w+, )?(?:\d{{1,4}}(?:st|nd|rd|th|\.)?[-/ ]?{_MONTH}(?:\W|\d|$)|{_MONTH}[-/ ]\d)",
    re.IGNORECASE,
)
_FIGURE = r"[-+(]?\d[\d.,' ]*\)?"
_AMOUNT = re.compile(rf"[-(]?[A-Z]{{0,2}}[$€£¥₹] ?{_FIGURE}|{_FIGURE}[%$€£¥₹]|{_FIGURE}")
_MEASURE = re.compile(rf"{_FIGURE}[^\W\d]{{1,8}}|[A-Z]{{3}} {_FIGURE}")
_ID_NAME = re.compile(r"(?:^|[\W_])(?:id|index|uuid|key)$|^unnamed: \d+$|^__index_level_")


def type_option(profile: Profile, kind: str) -> str:
    return "--type " + shlex.quote(f"{profile.name}={kind}")


def decide_kind(profile: Profile, grid: Grid, warnings: list[str]) -> Kind | None:
    """None leaves the column out, with a warning."""
    name = shown(profile.name)
    if profile.kind:
        return cast(Kind, profile.kind)
    if not profile.numbers.good + profile.numbers.bad:
        warnings.append(f"Column {name} has no values and is left out.")
        return None
    if profile.dates.good > profile.dates.bad:
        return "date"
    if not profile.numbers.bad:
        warnings += _doubts_about_numbers(profile)
        return "number"
    if mostly_numbers(profile):
        return "number"  # check_cells names the cell that is not one
    _refuse_dates(profile, grid)
    refuse_amounts(profile, grid)
    seen, distinct = profile.values.total(), len(set(map(str.casefold, profile.values)))
    choices = (
        f"Pass --id or --owner if it names people, {type_option(profile, 'text')} for free text, "
        f"{type_option(profile, 'category')} to hash it, or --drop {shlex.quote(profile.name)}."
    )
    if seen >= ENOUGH_TO_JUDGE and distinct > 0.8 * seen:
        warnings.append(f"Column {name} is left out: nearly every row has its own value. {choices}")
        return None
    if distinct > CATEGORY_BUCKETS or (distinct > 2 and distinct > seen / 2):
        many = f"over {DISTINCT_KEPT:,}" if distinct > DISTINCT_KEPT else distinct
        warnings.append(f"Column {name} is hashed as a category, but has {many} different values. {choices}")
    warnings += _doubts_about_categories(profile)
    return "category"


def _share(values: Counter[str], test: Callable[[str], object]) -> float:
    return sum(count for value, count in values.items() if test(value)) / max(1, values.total())


def mostly_numbers(profile: Profile) -> bool:
    """By cells or by distinct values, since a marker such as `-` may fill most of a column."""
    numeric = sum(any(parse_number(v, mark) is not None for mark in ".,") for v in profile.values)
    return profile.numbers.good >= profile.numbers.bad or 2 * numeric > len(profile.values)


def _refuse_dates(profile: Profile, grid: Grid) -> None:
    if profile.dates.first_bad and _share(profile.values, _DATE.match) >= 0.5:
        remedy = "Say how they are written, such as --date-format %d/%m/%Y"
        raise _unread(profile, grid, profile.dates.first_bad, "dates", remedy)


def refuse_amounts(profile: Profile, grid: Grid) -> None:
    if profile.numbers.first_bad and _share(profile.values, _AMOUNT.fullmatch) >= 0.5:
        remedy = "Save them as plain numbers, without signs such as $ or %"
        raise _unread(profile, grid, profile.numbers.first_bad, "amounts", remedy)


def _unread(profile: Profile, grid: Grid, cell: Cell, what: str, remedy: str) -> InputError:
    return InputError(
        f"{grid.place(cell.line)}: column {shown(profile.name)} seems to hold {what}, but {shown(cell.text)} "
        f"cannot be read as one. {remedy}; or pass {type_option(profile, 'category')}"
    )


def _doubts_about_numbers(profile: Profile) -> list[str]:
    start = f"Column {shown(profile.name)} is learnt as a number, but"
    if profile.numbers.whole and _ID_NAME.search(fold(re.sub(r"(?<=[a-z])I[Dd]$", " id", profile.name))):
        return [
            f"{start} is named like an id. Pass --id, --owner, --drop or {type_option(profile, 'number')}."
        ]
    if profile.leading_zero:
        return [
            f"{start} {shown(profile.leading_zero)} looks like a code. "
            f"Pass --id, {type_option(profile, 'category')} or {type_option(profile, 'number')}."
        ]
    return []


def _doubts_about_categories(profile: Profile) -> list[str]:
    name, doubts = shown(profile.name), []
    values = {value.casefold(): value for value in profile.values}
    if profile.numbers.good or _share(profile.values, _MEASURE.fullmatch) > 0.9:
        doubts.append(
            f"Column {name} is hashed as a category, but holds numbers ({listed(values.values(), 4)}). "
            f"Save plain numbers to learn them as such, or pass {type_option(profile, 'category')}."
        )
    if alike := lookalikes(values):
        doubts.append(f"Column {name} holds {listed(alike)}, which count as different categories.")
    buckets = {category_bucket(profile.name, value) for value in values}
    if len(buckets) < len(values) <= FEW_CATEGORIES:
        doubts.append(
            f"Two of the {len(values)} categories of column {name} share a hash bucket, so the model cannot "
            "tell them apart. Renaming the column changes the buckets."
        )
    return doubts


def lookalikes(values: Collection[str]) -> list[str]:
    """Two values that differ only in letter case or a final period."""
    seen: dict[str, str] = {}
    for value in values:
        if (other := seen.setdefault(value.casefold().rstrip("."), value)) != value:
            return [other, value]
    return []


def check_cells(profile: Profile, kind: str, grid: Grid, *, can_retype: bool) -> None:
    """Refuse the first cell that is not of the column's kind."""
    bad = {"number": profile.numbers.first_bad, "date": profile.dates.first_bad}.get(kind)
    if not bad:
        return
    remedies = ["Correct the cell", f"pass --na={shlex.quote(bad.text[:60])} if it means missing"]
    what = f"a {kind}"
    if kind == "date":
        remedies.append("say how dates are written, such as --date-format %d/%m/%Y")
    elif any(abs(parse_number(bad.text, mark) or 0) > LARGEST for mark in ".,"):
        what = "within the range of float32"
    elif any(parse_number(bad.text, mark) is not None for mark in ".,"):
        what = "written with the same decimal mark as the others (--decimal)"
    if can_retype:
        remedies.append(f"pass {type_option(profile, 'category')}")
    raise InputError(
        f"{grid.place(bad.line)}: {shown(bad.text)} in column {shown(profile.name)} is not {what}. "
        f"{', '.join(remedies[:-1])}, or {remedies[-1]}"
    )


def decimal_marks(profiles: dict[int, Profile], grid: Grid) -> dict[int, str]:
    """A column whose cells leave its decimal mark open follows the other columns."""
    settled = {mark for p in profiles.values() if len(p.by_decimal) == 1 for mark in p.by_decimal}
    marks = {}
    for index, profile in profiles.items():
        cell = profile.ambiguous
        if len(profile.by_decimal) == 1 or not cell:
            marks[index] = next(iter(profile.by_decimal))
        elif "," not in cell.text and not grid.separator:
            marks[index] = "."  # a typed cell of a workbook or Parquet
        elif len(settled) == 1:
            marks[index] = min(settled)
        elif "," not in cell.text and grid.separator != ";" and not settled:
            marks[index] = "."
        else:
            raise InputError(
                f"{grid.place(cell.line)}: {shown(cell.text)} in column {shown(profile.name)} may be "
                f"{parse_number(cell.text, '.'):g} or {parse_number(cell.text, ','):g}. "
                "Name the decimal mark with --decimal . or --decimal ,"
            )
    return marks
