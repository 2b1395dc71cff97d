"""A table as people save it gives the digest of the clean one."""

import csv
import gzip
import unicodedata
from datetime import date

import duckdb
import pytest

from poul.data import Options, read
from poul.protocol.errors import InputError

pytestmark = pytest.mark.usefixtures("either_path")


def digest(path, **options):
    return read(path, Options(label="income", id="person", **options)).digest()


def cells(change, column=None):
    def changed(rows):
        body = [[change(c) if column in (None, i) else c for i, c in enumerate(row)] for row in rows[1:]]
        return [rows[0], *body]

    return changed


def grouped(thousands, decimal):
    return cells(lambda c: f"{float(c):,.2f}".translate({ord(","): thousands, ord("."): decimal}), 2)


def totals(rows, name):
    age, wage = (sum(float(row[column] or 0) for row in rows[1:]) for column in (1, 2))
    return [*rows, [name, f"{age:g}", f"{wage:.2f}", "", "", ""]]


FORMS = {
    "semicolons": (list, {"delimiter": ";"}),
    "tabs": (list, {"delimiter": "\t"}),
    "bars": (list, {"delimiter": "|"}),
    "byte-order mark": (list, {"encoding": "utf-8-sig", "quoting": csv.QUOTE_ALL}),
    "windows line ends": (list, {"lineterminator": "\r\n"}),
    "old mac line ends": (list, {"lineterminator": "\r"}),
    "decimal commas": (grouped("", ","), {"delimiter": ";"}),
    "quoted decimal commas": (grouped("", ","), {}),
    "thousands commas": (grouped(",", "."), {}),
    "thousands points": (grouped(".", ","), {"delimiter": ";"}),
    "thousands spaces": (grouped("\u202f", ","), {"delimiter": ";"}),
    "exponents": (cells(lambda c: f"{float(c):e}", 2), {}),
    "whole numbers with a point": (cells(lambda c: c and f"{c}.0", 1), {}),
    "padding": (lambda rows: [[f" {c}\u00a0" for c in row] for row in rows], {}),
    "capital names": (lambda rows: [[c.upper() for c in rows[0]], *rows[1:]], {}),
    "capital categories": (cells(str.upper, 3), {}),
    "decomposed accents": (cells(lambda c: unicodedata.normalize("NFD", c)), {}),
    "NA": (cells(lambda c: c or "NA"), {}),
    "question marks": (cells(lambda c: c or " ?"), {}),
    "dates with slashes": (cells(lambda c: c.replace("-", "/"), 4), {}),
    "the day first": (cells(lambda c: "/".join(c.split("-")[::-1]), 4), {}),
    "the month first": (cells(lambda c: f"{c[5:]}-{c[:4]}", 4), {}),
    "the month's name": (cells(lambda c: f"{date.fromisoformat(c):%d %b %Y}", 4), {}),
    "dollars": (cells(lambda c: f"${float(c):,.2f}", 2), {}),
    "euros": (cells(lambda c: f"{c.replace('.', ',')}\u00a0€", 2), {"delimiter": ";"}),
    "R's row names": (lambda rows: [rows[0], *([n, *row] for n, row in enumerate(rows[1:], 1))], {}),
    "R's quoted row names": (
        lambda rows: [rows[0], *([f"row {row[0]}", *row] for row in rows[1:])],
        {"quoting": csv.QUOTE_ALL},
    ),
    "empty rows": (lambda rows: [[], *rows[:5], [], [" "], *rows[5:], [""] * 6, []], {}),
    "a title": (lambda rows: [["Income"], ["Exported", "today"], [], *rows], {"delimiter": ";"}),
    "a title from a spreadsheet": (lambda rows: [["Staff, 2024", *[""] * 5], *rows], {}),
    "a separator line": (lambda rows: [["sep=", ""], *rows], {"delimiter": ";"}),
    "reversed columns": (lambda rows: [row[::-1] for row in rows], {}),
    "a final separator": (lambda rows: [[*row, ""] for row in rows], {}),
    "an unnamed index": (lambda rows: [[n or "", *row] for n, row in enumerate(rows)], {}),
    "a totals row": (lambda rows: totals(rows, "Total"), {}),
    "an unnamed totals row": (lambda rows: totals(rows, ""), {}),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_saved_form_gives_the_clean_digest(people, save, form):
    change, dialect = FORMS[form]
    assert digest(save(change(people), "saved.csv", **dialect)) == digest(save(people))


@pytest.mark.parametrize("column", range(6))
def test_the_digest_depends_on_every_column(people, save, column):
    before = digest(save(people))
    people[1][column] = ["x", "1", "1", "Oslo", "2000-01-01", {"low": "high", "high": "low"}[people[1][5]]][
        column
    ]
    assert digest(save(people)) != before


def test_gzip_mixed_line_ends_and_padded_quotes(people, save):
    lines = [" , ".join(f'"{c}"' for c in row) + " \r\n"[: 3 - n % 2] for n, row in enumerate(people)]
    assert digest(save(gzip.compress("".join(lines).encode()), "T.CSV.GZ")) == digest(save(people))


def test_parquet_with_typed_columns(people, save, tmp_path):
    clean, parquet = save(people), tmp_path / "city=x [1].parquet"
    duckdb.read_csv(str(clean), dtype={"person": "VARCHAR", "wage": "FLOAT"}).write_parquet(str(parquet))
    assert digest(parquet) == digest(clean)


def test_a_workbook(people, save, save_workbook):
    typed = [[row[0], row[1] and int(row[1]), float(row[2]), *row[3:]] for row in people[1:]]
    book = save_workbook(staff=[["Staff"], [""], people[0], *typed], blank=[])
    assert digest(book) == digest(save(people))


def test_a_workbook_needs_a_choice_between_like_sheets(people, save, save_workbook):
    assert digest(save_workbook(notes=[["income"]], staff=people)) == digest(save(people))
    book = save_workbook(former=people[:9], staff=people)
    with pytest.raises(InputError, match=r"'former', 'staff'.*--sheet"):
        digest(book)
    assert digest(book, sheet="Staff") == digest(save(people))


@pytest.mark.parametrize(
    ("change", "saving", "option", "settled"),
    [
        (list, {"encoding": "cp1252"}, "--encoding", {"encoding": "cp1252"}),
        (list, {"encoding": "utf-16"}, "--encoding", {"encoding": "utf-16"}),
        (list, {"delimiter": "~"}, "--separator", {"separator": "~"}),
        (cells(lambda c: c or "-"), {}, "--na=-", {"na": ("-",)}),
        (
            cells(lambda c: "/".join(c[2:].split("-")[::-1]), 4),
            {},
            "--date-format",
            {"date_format": "%d/%m/%y"},
        ),
        (
            lambda rows: rows[1:],
            {},
            "--columns",
            {"columns": ("person", "age", "wage", "city", "joined", "income")},
        ),
    ],
)
def test_an_ambiguous_form_names_the_option_that_settles_it(people, save, change, saving, option, settled):
    path = save(change(people), "saved.csv", **saving)
    with pytest.raises(InputError, match=option):
        digest(path)
    assert digest(path, **settled) == digest(save(people))


@pytest.mark.parametrize(
    ("text", "decimal", "value"),
    [
        ("x;y\n1.234;a\n5;b", ",", 1234),
        ("x;y\n1.234;a\n5;b", ".", 1.234),
        ('x,y\n"1,234",a\n5,b', ".", 1234),
    ],
)
def test_an_open_decimal_mark_is_not_guessed(save, text, decimal, value):
    with pytest.raises(InputError, match=r"line 2.*--decimal"):
        read(save(text), Options(label="y"))
    records = read(save(text), Options(label="y", decimal=decimal))
    assert records.layout.split(records.rows())["numbers"][0, 0] == pytest.approx(value)


def test_another_column_settles_the_decimal_mark(save):
    records = read(save("a;b;y\n1.234;0,5;p\n5;2;q"), Options(label="y"))
    assert records.layout.split(records.rows())["numbers"].tolist() == [[1234, 0.5], [5, 2]]


def test_plain_tsv_with_quotes_in_its_text(save):
    rows = [["note", "y"], ['"Hi", she said', "a"], ['5" wide', "b"]]
    plain, options = (
        save("\n".join(map("\t".join, rows)), "plain.tsv"),
        {"label": "y", "types": {"note": "text"}},
    )
    with pytest.raises(InputError, match="--no-quotes"):
        read(plain, Options(**options))
    assert (
        read(plain, Options(no_quotes=True, **options)).digest()
        == read(save(rows), Options(**options)).digest()
    )
