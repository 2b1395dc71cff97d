"""Delimited text, workbooks and Parquet, each as numbered rows of text cells."""

import csv
import glob
import io
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from poul.data.files import open_bytes, opening, readable
from poul.data.options import Options
from poul.data.words import fold, listed, shown
from poul.protocol.errors import InputError

if TYPE_CHECKING:
    from python_calamine import CalamineSheet

Row = tuple[int, Sequence[str]]
Quoting = Literal[0, 3]  # csv.QUOTE_MINIMAL or csv.QUOTE_NONE

SAMPLE_ROWS = 60
MAX_CELL = 2**24
SEPARATORS = "\t;,|"  # a tie goes to the earlier: commas are common inside cells
WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
UNSUPPORTED = re.compile(r"\.(jsonl?|pkl|pickle|pt|h5|feather|arrow|zip|bz2|xz)", re.IGNORECASE)


@dataclass(frozen=True)
class Grid:
    """`rows` leaves out the empty ones. `unit` is what their numbers are called."""

    path: Path
    rows: Callable[[], Iterator[Row]]
    unit: str = "row"
    separator: str | None = None
    warnings: tuple[str, ...] = ()

    def place(self, number: int) -> str:
        return f"{self.path.name}, {self.unit} {number}"


def open_grid(
    path: Path, options: Options, wanted: Collection[str] = (), separators: str = SEPARATORS
) -> Grid:
    """`wanted` are column names that the caller expects; they pick the sheet of a workbook."""
    start = opening(path)
    if UNSUPPORTED.fullmatch(path.suffix):
        raise InputError(f"poul does not read {path.suffix} files; save {path.name} as CSV, Parquet or .xlsx")
    if start.startswith(WORKBOOKS):
        return _workbook(path, options.sheet, {fold(name) for name in wanted})
    options.refuse(f"{path.name}, which is not a workbook", "sheet")
    if start.startswith(b"PAR1\x15") or path.suffix.lower() == ".parquet":
        options.refuse("Parquet, which names its own columns", "columns")
        return Grid(path, lambda: _filled(_parquet(path)))
    return _delimited(path, options, separators)


def _filled(rows: Iterable[Row]) -> Iterator[Row]:
    return (row for row in rows if any(map(str.strip, row[1])))


def _lines(path: Path, encoding: str | None) -> Iterator[str]:
    try:
        with readable(path), open_bytes(path) as stream:
            text = io.TextIOWrapper(stream, encoding or "utf-8", newline="")  # type: ignore[type-var]
            yield text.readline().removeprefix("\ufeff")
            yield from text
    except LookupError:
        raise InputError(f"--encoding {encoding} is unknown; try utf-8, cp1252 or utf-16") from None
    except UnicodeError as error:
        raise _not_text(path, encoding) from error


def _not_text(path: Path, encoding: str | None) -> InputError:
    return InputError(
        f"{path} is not {encoding or 'UTF-8'} text. Save it as UTF-8, or name its encoding: "
        "--encoding cp1252 for Excel's Western CSV, --encoding utf-16 for its Unicode text"
    )


def _delimited(path: Path, options: Options, separators: str) -> Grid:
    csv.field_size_limit(MAX_CELL)
    sample = list(islice(filter(str.strip, _lines(path, options.encoding)), SAMPLE_ROWS))
    if sample and sample[0].count("\0") > 1:
        raise _not_text(path, options.encoding)
    hint = re.fullmatch(r'"?sep=([^"\r\n])"?[,;\s]*', sample[0]) if sample else None
    quoting: Quoting = csv.QUOTE_NONE if options.no_quotes else csv.QUOTE_MINIMAL
    separator = options.separator or (
        hint[1] if hint else max(separators, key=lambda s: _fit(sample, s, quoting))
    )

    def rows() -> Iterator[Row]:
        lines = _lines(path, options.encoding)
        if hint:
            lines = chain([""], islice(lines, 1, None))
        return _filled(_split(path, lines, separator, quoting))

    return Grid(path, rows, "line", separator)


def _fit(sample: list[str], separator: str, quoting: Quoting) -> int:
    """How many rows agree on a width above one. A single column is read as if commas separated it."""
    widths: Counter[int] = Counter()
    with suppress(csv.Error):
        widths.update(
            map(len, csv.reader(sample, delimiter=separator, quoting=quoting, skipinitialspace=True))
        )
    agreeing = max((count for width, count in widths.items() if width > 1), default=0)
    return agreeing if 4 * agreeing > widths.total() else int(separator == ",") - 1


def _split(path: Path, lines: Iterable[str], separator: str, quoting: Quoting) -> Iterator[Row]:
    # Strict, because an open quote would swallow the rows after it. Padding after a quote is harmless.
    padding = re.compile(f'" +(?={re.escape(separator)}|\r|$)')
    unpadded = (padding.sub('"', line) if '" ' in line else line for line in lines)
    reader = csv.reader(unpadded, delimiter=separator, quoting=quoting, skipinitialspace=True, strict=True)
    line = 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{path.name}, line {line}: a quoted cell does not end properly ({error}). "
            'Close the quote, and write a quote inside a quoted cell as ""; '
            "or pass --no-quotes if the file does not quote its cells"
        ) from error


def _workbook(path: Path, chosen: str | None, wanted: set[str]) -> Grid:
    sheets = _sheets(path, chosen)
    if len(sheets) < 2:
        return Grid(path, lambda: _filled(chain.from_iterable(map(_sheet_rows, sheets))))

    def likeness(sheet: "CalamineSheet") -> int:
        rows = islice(_sheet_rows(sheet), SAMPLE_ROWS)
        return max((len(wanted.intersection(map(fold, cells))) for _, cells in rows), default=0)

    best, *others = sorted(sheets, key=likeness, reverse=True)
    if likeness(best) == likeness(others[0]):
        raise InputError(f"{path} has the sheets {listed([s.name for s in sheets])}; choose one with --sheet")
    warning = f"Only the sheet {shown(best.name)} is read, not {listed([s.name for s in others])} (--sheet)."
    return Grid(path, lambda: _filled(_sheet_rows(best)), warnings=(warning,))


def _sheets(path: Path, chosen: str | None) -> list["CalamineSheet"]:
    """The chosen sheet, or else the visible ones; empty sheets are left out."""
    import python_calamine as calamine

    try:
        with path.open("rb") as stream:
            book = calamine.CalamineWorkbook.from_filelike(stream)
        visible = [s.name for s in book.sheets_metadata if s.visible == calamine.SheetVisibleEnum.Visible]
        names = [name for name in book.sheet_names if fold(name) == fold(chosen)] if chosen else visible
        if chosen and not names:
            raise InputError(f"{path} has no sheet {shown(chosen)}; it has {listed(book.sheet_names)}")
        return [sheet for sheet in map(book.get_sheet_by_name, names) if sheet.start]
    except calamine.CalamineError as error:
        raise InputError(f"{path} is not a readable workbook ({error}); save it again as .xlsx") from error


def _sheet_rows(sheet: "CalamineSheet") -> Iterator[Row]:
    return enumerate((list(map(_cell_text, cells)) for cells in sheet.iter_rows()), 1)


def _cell_text(cell: object) -> str:
    # A spreadsheet keeps 15 digits, so a longer whole number stays in exponent form, as in its CSV.
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell)) if abs(cell) < 1e15 else f"{cell:.14E}"
    return str(cell)


def _parquet(path: Path) -> Iterator[Row]:
    import duckdb

    settings: dict[str, str | bool | int | float | list[str]] = {
        "temp_directory": "",  # never spill users' data to disk
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "enable_external_file_cache": False,
        "threads": 1,
    }
    query = "SELECT coalesce(CAST(COLUMNS(*) AS VARCHAR), '') FROM read_parquet(?, hive_partitioning = false)"
    try:
        with duckdb.connect(config=settings) as connection:
            connection.execute("SET enable_progress_bar = false")
            result = connection.execute(query, [glob.escape(str(path.absolute()))])
            yield 0, [column[0] for column in result.description]
            yield from enumerate(chain.from_iterable(iter(lambda: result.fetchmany(256), [])), 1)
    except duckdb.Error as error:
        raise InputError(f"{path} is not a readable Parquet file ({str(error).splitlines()[0]})") from error
