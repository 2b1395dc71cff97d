"""How a column writes its numbers and dates, and the errors for what it leaves open or gets wrong."""

import shlex
from collections.abc import Mapping
from datetime import date
from itertools import islice

from poul.data.sources.base import Grid
from poul.data.tables.cells import EPOCH, parse_number
from poul.data.tables.columns import is_short_dated
from poul.data.tables.profile import Profile, amount_of
from poul.data.tables.written import PERCENT, working_patterns
from poul.data.words import clean, listed, shown
from poul.protocol.errors import InputError
from poul.protocol.layout import FLOAT32_MAX

POINT_CURRENCIES = frozenset("$£¥₹")  # where these stand first, a comma groups thousands


def type_option(profile: Profile, kind: str) -> str:
    return "--type " + shlex.quote(f"{profile.name}={kind}")


def date_advice(profile: Profile) -> str:
    """Empty if no pattern reads the cells that were sampled and the first that failed."""
    cells = [*profile.values, *([profile.dates.first_bad.text] if profile.dates.first_bad else [])]
    options = [f"--date-format {shlex.quote(pattern)}" for pattern in working_patterns(cells)]
    return f"Say how the dates are written: {' or '.join(options)}" if options else ""


def check_cells(profile: Profile, kind: str, grid: Grid, *, can_retype: bool) -> None:
    """Refuse the first cell that is not of the column's kind."""
    bad = {"number": profile.numbers.first_bad, "date": profile.dates.first_bad}.get(kind)
    if not bad:
        return _check_units(profile, grid) if kind == "number" else None
    remedies = ["Correct the cell", f"pass --na={shlex.quote(bad.text[:60])} if it means missing"]
    what = f"a number of {shown(profile.unit)}" if profile.unit else f"a {kind}"
    if kind == "date":
        remedies += filter(None, [date_advice(profile).replace("Say", "say", 1)])
    elif any(abs(parse_number(bad.text, mark) or 0) > FLOAT32_MAX for mark in ".,"):
        what = "within the range of float32"
    elif any(amount_of(bad.text, mark) is not None for mark in ".,"):
        what = "written with the same decimal mark as the others (--decimal)"
    if can_retype:
        remedies.append(f"pass {type_option(profile, 'category')}")
    raise InputError(
        f"{grid.place(bad.line)}: {shown(bad.text)} in column {shown(profile.name)} is not {what}. "
        f"{', '.join(remedies[:-1])}, or {remedies[-1]}"
    )


def refuse_infinity(profile: Profile, grid: Grid) -> None:
    if cell := profile.numbers.first_endless:
        raise InputError(
            f"{grid.place(cell.line)}: {shown(cell.text)} in column {shown(profile.name)} is not finite, "
            f"unlike the run's numbers. Correct the cell, or pass --na={shlex.quote(cell.text)}"
        )


def _check_units(profile: Profile, grid: Grid) -> None:
    units, start = profile.numbers.units, f"{grid.name}: column {shown(profile.name)} mixes"
    if len(units) > 1:
        examples = listed([clean(cell) for cell in units.values()])
        raise InputError(
            f"{start} units ({examples}). Convert them to one, or put the unit in another column"
        )
    if PERCENT in units and profile.percentages < profile.numbers.nonzero:
        raise InputError(
            f"{start} percentages such as {shown(clean(units[PERCENT]))} with plain numbers, which may or "
            "may not be percentages too. Write them all in one way"
        )


def decimal_marks(profiles: Mapping[int, Profile], grid: Grid, *, may_guess: bool) -> dict[int, str]:
    """A column whose cells leave its decimal mark open follows the other columns."""
    settled = {
        mark for p in profiles.values() if len(p.by_decimal.readings) == 1 for mark in p.by_decimal.readings
    }
    if may_guess and not settled and any(profile.typed_fractions for profile in profiles.values()):
        settled = {"."}
    return {index: _decimal_mark(profile, settled, grid, may_guess) for index, profile in profiles.items()}


def _decimal_mark(profile: Profile, settled: set[str], grid: Grid, may_guess: bool) -> str:
    cell, marks = profile.by_decimal.ambiguous, profile.by_decimal.readings
    if len(marks) == 1 or not cell:
        return next(iter(marks))
    comma = "," in cell.text
    is_bare = not comma and not set(profile.numbers.units) - {PERCENT}
    if is_bare and not grid.separator:  # it may be a typed cell of a workbook or of JSON
        if may_guess:
            return "."
    elif len(settled) == 1:
        return min(settled)
    elif may_guess:
        if cell.text.lstrip("-+(")[:1] in POINT_CURRENCIES and (comma or grid.separator != ";"):
            return "."
        if is_bare and grid.separator != ";" and not settled:
            return "."
    raise InputError(
        f"{grid.place(cell.line)}: {shown(cell.text)} in column {shown(profile.name)} may be "
        f"{amount_of(cell.text, '.'):g} or {amount_of(cell.text, ','):g}. "
        "Name the decimal mark with --decimal . or --decimal ,"
        + (", or give numbers in place of text" if grid.only_records else "")
    )


def date_orders(profiles: Mapping[int, Profile], grid: Grid) -> dict[int, str]:
    """A column whose cells leave the order of day and month open follows the other columns."""
    settled = {way for p in profiles.values() if len(p.by_order.readings) == 1 for way in p.by_order.readings}
    orders = {}
    for index, profile in profiles.items():
        ways, cell = list(profile.by_order.readings), profile.by_order.ambiguous
        if len(ways) > 1 and cell:
            if len(settled) != 1 or not settled.issubset(ways):
                advice = date_advice(profile) or _order_advice(ways)
                if grid.only_records:
                    advice = f"Give dates, or text such as 2024-03-31. {advice}"
                raise InputError(
                    f"{grid.place(cell.line)}: {shown(cell.text)} in column {shown(profile.name)} can be "
                    f"read as more than one date, and no other cell settles it. {advice}"
                )
            ways = list(settled)
        orders[index] = ways[0]
    return orders


def short_dated(profile: Profile) -> list[str]:
    """The sampled dates that have two digits for their year."""
    if not any(is_short_dated(cell, profile.date_format) for cell in islice(profile.values, 100)):
        return []
    return [cell for cell in profile.values if is_short_dated(cell, profile.date_format)]


def century_doubt(profile: Profile) -> str | None:
    """Two-digit years are read as 1969 to 2068, which would put a birth in 1952 into the future."""
    soon = date(date.today().year + 2, 1, 1) - EPOCH.date()
    if profile.dates.largest < soon.days or not short_dated(profile):
        return None
    return (
        f"column {shown(profile.name)} has years of two digits, such as {shown(short_dated(profile)[0])}, "
        "some of which would lie years ahead. Name the latest year that they can mean: "
        f"--last-year {date.today().year} for dates of birth, or --last-year 2068 for dates to come"
    )


def century_warnings(profile: Profile) -> list[str]:
    """For a column whose rules are settled already."""
    if century_doubt(profile) is None:
        return []
    return [f"The two-digit years of column {shown(profile.name)} are read as 1969 to 2068."]


def check_amounts(profile: Profile, grid: Grid, role: str, *, signed: bool) -> None:
    """For a weight, an offset or a regression's label, which every record needs."""
    numbers = profile.numbers
    unfit = numbers.first_bad or numbers.first_missing or numbers.first_endless
    if cell := unfit or (None if signed else numbers.first_negative):
        raise InputError(
            f"{grid.place(cell.line)}: the {role} {shown(cell.text)} in column {shown(profile.name)} is not "
            f"a finite number{'' if signed else ' from 0'}. Correct the cell, or delete the row"
        )
    if not signed and not numbers.nonzero:
        raise InputError(f"{grid.name}: every {role} in column {shown(profile.name)} is zero")


def _order_advice(orders: list[str]) -> str:
    options = [f"--date-format %{'/%'.join(order)}" for order in orders]
    return f"Say in which order the dates are written: {' or '.join(options)}"
