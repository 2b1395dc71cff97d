"""The page turns a person's rows into the bytes that poul does."""

import random
import sys
import unicodedata
from pathlib import Path

import msgspec
import numpy as np
import pytest

from poul.data import read_as
from poul.data.words import clean, fold
from tests.browser import ask_page, needs_browser, on_page
from tests.receipts import receipt_json
from tests.runs import LAYOUT, cli
from tests.verifier.reporting.page.handmade import receipt_for, table_schema
from tests.verifier.reporting.page.spelling import KINDS, Speller

pytestmark = needs_browser

SCHEMA = table_schema({"pay": "number", "day": "date", "job": "category"})
PLAIN = {"pay": "1234", "day": "2024-02-01", "job": "cook", "label": "low"}


def receipt_of(schema, rows):
    return receipt_for(schema.to_bytes(), read_as(rows, schema, ids="any").rows())


def saved(content, name="mine.csv"):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


@pytest.mark.parametrize("seed", range(20))
def test_fifty_rows_in_everyday_spellings(seed):
    """The receipt is for the plain rows, less five that are somebody else's."""
    speller = Speller(draw := random.Random(seed))
    plain, spelled = zip(*(speller.row() for _ in range(50)), strict=True)
    others = sorted(draw.sample(range(1, 51), 5))
    named = [dict(zip([*KINDS, *speller.labels], row, strict=True)) for row in plain]
    receipt = receipt_of(speller.schema, [row for n, row in enumerate(named, 1) if n not in others])
    name, content = speller.file(spelled)
    assert receipt_json(receipt, data=saved(content, name), code=1)["uncovered"] == others


def test_every_character_is_cleaned_and_folded_alike():
    known = [chr(code) for code in range(sys.maxunicode + 1) if unicodedata.category(chr(code))[0] != "C"]
    changed = [
        c
        for c in [*known, *"\0\t\x1c\x85\ufeff\u200b\xad"]
        if fold(c) != c or c.upper() != c or not c.isprintable()
    ]
    texts = [f"{c}a{c} {c}" for c in changed]
    forms = on_page(
        "(texts) => JSON.parse(texts).map((text) => clean(text) + fold(text)).join()",
        msgspec.json.encode(texts).decode(),
    )
    assert forms.split(",") == ",".join(clean(text) + fold(text) for text in texts).split(",")


@pytest.mark.parametrize(
    ("row", "choice", "right", "wrong"),
    [("1.234;2024-02-01", "decimal", ",", "."), ("1234;01/02/2024", "order", "dmy", "mdy")],
)
def test_a_cell_with_two_readings_is_left_to_the_person(row, choice, right, wrong):
    receipt, rows = receipt_of(SCHEMA, [PLAIN]), saved(f"pay;day;job;label\n{row};cook;low\n")
    cli("receipt", receipt, "--data", rows, code=2)
    seen = ask_page(receipt, rows)
    assert (seen.facts["covers"], seen.facts["choice"]) == (None, choice) and "How are the" in seen.text
    receipt_json(receipt, data=rows, **{choice: right})
    receipt_json(receipt, data=rows, **{choice: wrong}, code=1)


@pytest.mark.parametrize(
    "content",
    [
        "sep=;\npay;day;job;label\n1234;1 Feb 2024;cook;low\n2;1 Feb 2024;cook;low",
        '"pay","day","job","label"\n"1",1234,"2024-02-01","cook","low"\n"2",2,"2024-02-01","cook","low"\n',
        "pay,day,job,label,\r1234,2024-02-01,cook,low,\r,,,,\r2,2024-02-01,cook,low,\r1236,,Total,,\r",
    ],
    ids=["a named separator", "row names", "totals"],
)
def test_what_programs_add_is_no_row(content):
    assert receipt_json(receipt_of(SCHEMA, [PLAIN, PLAIN | {"pay": "2"}]), data=saved(content))["rows"] == 2


@pytest.mark.parametrize(
    ("content", "says"),
    [
        (b"PK\x03\x04\x14\0", "a workbook"),
        ("pay,day,job,label\n", "no rows"),
        ("pay,day,label\n1234,2024-02-01,low\n", "no column “job”"),
        ("pay,day,job,label\n1234,2024-02-01,low\n", "3 cells for 4"),
        ('pay,day,job,label\n1234,2024-02-01,"cook,low\n', "not closed"),
        ("pay,day,job,label\nmuch,2024-02-01,cook,low\n", "“much” in the column “pay” is not a number"),
        ("pay,day,job,label\n1e39,2024-02-01,cook,low\n", "is not a number"),
        ("pay,day,job,label\n1234,2023-02-29,cook,low\n", "is not a date"),
        ("pay,day,job,label\n1234,2024-02-01,cook,\n", "not one of the model's answers"),
        ("pay,day,job,label\n$1,2024-02-01,cook,low\n1 €,2024-02-01,cook,low\n", "mixes units"),
    ],
)
def test_rows_that_neither_can_read_are_no_no(content, says):
    receipt = receipt_of(SCHEMA, [PLAIN])
    cli("receipt", receipt, "--data", saved(content), code=2)
    seen = ask_page(receipt, "mine.csv")
    assert seen.facts["covers"] is None and says in seen.text and "Cannot tell" in seen.text


@pytest.mark.parametrize(
    ("schema", "says"),
    [
        ({"format": 1, "source": "fields", "layout": LAYOUT}, "images or arrays"),
        ({"format": 3, "source": "table", "tokens": {}}, "as tokens"),
        ({"format": 9}, "newer than this page"),
        (msgspec.structs.replace(SCHEMA, columns=SCHEMA.columns[1:]), "contradicts itself"),
    ],
)
def test_records_that_the_page_cannot_build_are_no_no(schema, says):
    receipt = receipt_for(msgspec.msgpack.encode(schema), np.zeros((1, 4), np.uint8))
    seen = ask_page(receipt, saved("pay,day,job,label\n1234,2024-02-01,cook,low\n"))
    assert (seen.facts["genuine"], seen.facts["covers"]) == (True, None)
    assert says in seen.facts["unread"]["schema"] and "type your values" not in seen.text


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8-sig"])
def test_each_of_excel_s_encodings_is_read(encoding):
    receipt = receipt_of(SCHEMA, [PLAIN | {"job": "München €"}])
    rows = saved("pay,day,job,label\r\n1234,2024-02-01,München €,low\r\n".encode(encoding))
    assert ask_page(receipt, rows).facts["covers"]


@pytest.mark.parametrize(
    ("row", "hint"),
    [
        ("1234,2024-02-01 09:32:59,2134", "02134 becomes 2134. Look at the column “job”"),
        ("1234,2024-02-01 09:32,02134", "the seconds of a time. Look at the column “day”"),
    ],
)
def test_what_a_spreadsheet_drops_gets_a_hint(row, hint):
    receipt = receipt_of(SCHEMA, [PLAIN | {"job": "02134", "day": "2024-02-01 09:32:59"}])
    seen = ask_page(receipt, saved(f"pay,day,job,label\n{row},low\n"))
    assert seen.facts["covers"] is False and hint in seen.text and seen.text.count("Look at the column") == 1


def test_after_decimal_commas_a_point_is_left_to_the_person_too():
    receipt = receipt_of(SCHEMA.with_decimal_commas(), [PLAIN])
    rows = saved("pay,day,job,label\n1.234,2024-02-01,cook,low\n")
    cli("receipt", receipt, "--data", rows, code=2)
    assert ask_page(receipt, rows).facts["choice"] == "decimal"
    receipt_json(receipt, data=rows, decimal=",")
