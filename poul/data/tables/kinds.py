"""Deciding what a column holds, and saying so when the file does not settle it."""

import re
import shlex
from collections import Counter
from collections.abc import Callable, Collection
from itertools import chain, islice
from typing import cast

from poul.data.sources.base import Grid
from poul.data.sources.objects import IN_MEMORY
from poul.data.tables.cells import DURATION_TEXT, MISSING, NULLS, keyword, parse_number
from poul.data.tables.notation import date_advice, type_option
from poul.data.tables.profile import Cell, Profile, amount_of
from poul.data.words import clean, fold, listed, lookalikes, shown
from poul.protocol.errors import InputError
from poul.protocol.schema import DURATION, Kind

ENOUGH_TO_JUDGE = 20
MANY_CODES, CODE_SHARE = 5, 0.1  # different codes among whole numbers, or their share of all cells
MANY_FIGURES, MANY_PHRASES = 20, 2000  # different ones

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
_WITH_UNIT = re.compile(
    r"([-+\u2212]?\d(?:[\d.,']*\d)?) ?(°?[^\W\d_]{1,12}[23]?(?:/[^\W\d_]{1,5}[23]?)?\.?|°)"
)
_MIXED_CODE = re.compile(r"(?=.*\d)(?=.*[a-z])(?=.+[A-Z])[\w+/=-]+")  # such as aB3
_CODE = re.compile(r"[^\W\d_].*\d|\d.*[^\W\d_]|\d{3}-\d{3}")
_SEVERAL_WORDS = re.compile(r"[^\W\d]\S* \S+ \S|[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]{5}")
_CODE_NAME = re.compile(
    r"(?:^|[\W_])(?:(?:(?:zip|post|postal|pin)code|postal|zip\d)$|(?:zip|plz|fips|phone|ssn|code)(?:$|[\W_]))"
)
_ID_NAME = re.compile(r"(?:^|[\W_])(?:id|uuid|key)$|^(?:row.?)?index$|^unnamed: \d+$|^__index_level_")


def decide_kind(profile: Profile, grid: Grid, warnings: list[str]) -> Kind | None:
    """None leaves the column out, with a warning."""
    name = shown(profile.name)
    if grid.path == IN_MEMORY:
        _refuse_merging(profile)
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
    _refuse_measures(profile, grid)
    seen, distinct = profile.values.total(), len(set(map(str.casefold, profile.values)))
    choices = (
        f"Pass --id or --owner if it names people, {type_option(profile, 'text')} for free text, "
        f"{type_option(profile, 'category')} to hash it, or --drop {shlex.quote(profile.name)}."
    )
    # The repeats in the sample tell how many other rows of the whole table share a row's value.
    if seen >= ENOUGH_TO_JUDGE and distinct > 0.8 * seen and 2 * (seen - distinct) * profile.cells < seen**2:
        warnings.append(f"Column {name} is left out: nearly every row has its own value. {choices}")
        return None
    if distinct > 2 and distinct > seen / 2 and seen < profile.room:
        warnings.append(
            f"Column {name} is hashed as a category, but has {distinct:,} different values. {choices}"
        )
    warnings += _doubts_about_categories(profile)
    return "category"


def _refuse_merging(profile: Profile) -> None:
    """A frame tells texts apart that a file may well use for one value."""
    as_numbers = not profile.kind and not profile.numbers.bad
    if not as_numbers and profile.kind not in (None, "category"):
        return
    first: dict[object, str] = {}
    for text in sorted({" ".join(clean(text).split()) for text in profile.different} - profile.missing):
        if (
            other := first.setdefault(amount_of(text, ".") or text if as_numbers else keyword(text), text)
        ) != text:
            remedy = (
                f"one number. If they are codes, pass {type_option(profile, 'category')}, and otherwise "
                f"{type_option(profile, 'number')}"
                if as_numbers
                else "one category. Write them alike if they are, and otherwise put a letter before each"
            )
            raise InputError(
                f"column {shown(profile.name)} holds {listed([other, text])}, which would be {remedy}"
            )


def is_prose(profile: Profile) -> bool:
    """Whether most cells are of several words, and few are repeated."""
    varied = 2 * len(profile.values) > profile.values.total() or len(profile.values) > MANY_PHRASES
    return not profile.kind and varied and _share(profile.values, _SEVERAL_WORDS.search) > 0.5


def are_proper_names(profile: Profile) -> bool:
    """Whether nearly all words are numbers or capitalised, as in names and addresses."""
    words = [word for value in islice(profile.values, 1000) for word in value.split()]
    shouted = sum(word.isupper() for word in words)
    proper = sum(word[0].isdigit() or (word[0].isupper() and not word.isupper()) for word in words)
    return proper > 0.7 * (len(words) - shouted) and 2 * shouted < len(words)


def unit_of(profile: Profile) -> str:
    """What follows the numbers of a column that is no column of numbers without it, as in `61.2 kg`."""
    values = [value for value in profile.values if parse_number(value, ".") is None]
    if profile.kind not in (None, "number") or not values or profile.dates.good > profile.dates.bad:
        return ""
    if _share(Counter(values), DURATION_TEXT.fullmatch) > 0.9 and any(":" in value for value in values):
        return DURATION
    units = _units(profile)
    if len(units) != 1 or units.total() < 0.9 * sum(profile.values[value] for value in values):
        return ""
    unit = min(units)
    is_code = len(unit) == 1 and not any(re.search("[ .,]", value) for value in values)  # such as 4G
    return "" if is_code and not profile.kind else unit


def _units(profile: Profile) -> Counter[str]:
    units: Counter[str] = Counter()
    for value, count in profile.values.items():
        if (match := _WITH_UNIT.fullmatch(value)) and all(amount_of(value, mark) is None for mark in ".,"):
            units[match[2]] += count
    return units


def _refuse_measures(profile: Profile, grid: Grid) -> None:
    units = _units(profile)
    figures = {match[1] for value in profile.values if (match := _WITH_UNIT.fullmatch(value))}
    measured = any(re.search("[.,]", figure) for figure in figures) or all(len(unit) > 1 for unit in units)
    if measured and len(figures) > MANY_FIGURES and units.total() > profile.values.total() / 2:
        raise InputError(
            f"{grid.name}: column {shown(profile.name)} holds numbers in the units {listed(units)}. "
            f"Convert them to one, or pass {type_option(profile, 'category')}"
        )


def needs_exact(profile: Profile, grid: Grid, declared_markers: Collection[str]) -> bool:
    """Whether the usual rules for categories would merge two that the source tells apart, now or later."""
    is_unseen = grid.has_nulls and len(profile.different) > profile.room
    has_codes = sum(map(bool, map(_MIXED_CODE.fullmatch, profile.values))) >= MANY_CODES
    return is_unseen or has_codes or any(merged_categories(profile, grid, declared_markers))


def merged_categories(
    profile: Profile, grid: Grid, declared_markers: Collection[str]
) -> tuple[list[str], list[str]]:
    """The values that the usual rules would merge with others: surely by mistake, and perhaps."""
    markers = {clean(text) for text in profile.different} & (MISSING - set(declared_markers))
    spellings: dict[str, set[str]] = {}
    for text in map(keyword, profile.different):
        spellings.setdefault(text.casefold(), set()).add(text)
    alike = [sorted(own) for _, own in sorted(spellings.items()) if len(own) > 1]
    surely = [text for own in alike if any(map(_MIXED_CODE.fullmatch, own)) for text in own]
    is_marked = "NA" in markers if grid.has_nulls else markers == {"", "NA"}
    if is_marked and _share(profile.values, re.compile("[A-Z]{2}").fullmatch) > 0.9:
        surely.append("NA")  # Namibia
    return surely, [*sorted(markers - NULLS), *chain(*alike)] if grid.has_nulls else []


def check_later_categories(profile: Profile, grid: Grid, declared_markers: Collection[str]) -> list[str]:
    """For more records of a column whose first table called for no exact rule. Returns warnings."""
    surely, perhaps = merged_categories(profile, grid, declared_markers)
    if not (surely or perhaps):
        return []
    cause = (
        f"{grid.name}: column {shown(profile.name)} holds {listed(surely or perhaps)}, but the run ignores "
        "letter case there, and reads markers such as 'NA' as missing. To keep them apart, record a new run "
        "with --supersedes"
    )
    if surely:
        raise InputError(f"{cause}; otherwise respell them, or pass --na for a marker")
    return [f"{cause}."]


def _share(values: Counter[str], test: Callable[[str], object]) -> float:
    return sum(count for value, count in values.items() if test(value)) / max(1, values.total())


def mostly_numbers(profile: Profile) -> bool:
    """By cells or by distinct values, since a marker such as `-` may fill most of a column."""
    words = Counter({v: n for v, n in profile.values.items() if all(amount_of(v, m) is None for m in ".,")})
    codes = [word for word in words if _CODE.search(word)]
    # One slip of the keyboard does not make a column of codes.
    slip = len(codes) == 1 and len(re.findall(r"\D", codes[0])) == 1
    common = sum(words[code] for code in codes) > CODE_SHARE * (profile.numbers.good + profile.numbers.bad)
    if (common and not slip) or (len(codes) >= MANY_CODES and profile.numbers.whole):
        return False
    return profile.numbers.good >= profile.numbers.bad or 2 * len(words) < len(profile.values)


def _refuse_dates(profile: Profile, grid: Grid) -> None:
    if profile.dates.first_bad and _share(profile.values, _DATE.match) >= 0.5:
        raise _unread(
            profile, grid, profile.dates.first_bad, "dates", date_advice(profile) or "Correct the cell"
        )


def refuse_amounts(profile: Profile, grid: Grid) -> None:
    cell = profile.numbers.first_bad
    if (
        cell
        and _share(profile.values, _AMOUNT.fullmatch) >= 0.5
        and not any(map(_CODE.search, profile.values))
    ):
        raise _unread(profile, grid, cell, "amounts", "Save them as plain numbers")


def _unread(profile: Profile, grid: Grid, cell: Cell, what: str, remedy: str) -> InputError:
    return InputError(
        f"{grid.place(cell.line)}: column {shown(profile.name)} seems to hold {what}, but {shown(cell.text)} "
        f"cannot be read as one. {remedy}; or pass {type_option(profile, 'category')}"
    )


def _words(profile: Profile) -> str:
    return fold(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", profile.name))


def is_named_like_id(profile: Profile) -> bool:
    return bool(_ID_NAME.search(_words(profile)))


def _doubts_about_numbers(profile: Profile) -> list[str]:
    start = f"Column {shown(profile.name)} is learnt as a number, but"
    words = _words(profile)
    if profile.numbers.whole and is_named_like_id(profile):
        return [
            f"{start} is named like an id. Pass --id, --owner, --drop or {type_option(profile, 'number')}."
        ]
    if profile.leading_zero or (profile.numbers.whole and _CODE_NAME.search(words)):
        sign = shown(profile.leading_zero) if profile.leading_zero else "its name"
        return [
            f"{start} {sign} looks like a code. "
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
    return doubts
