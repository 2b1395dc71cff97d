"""Columns that a careless reader would garble, drop or learn though they name people."""

from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

import poul
from poul import InputError
from poul.convert.encoder_2 import Encoder
from poul.data import Options, read, read_as
from poul.data.sources.arrow import TextCells, strings
from poul.data.sources.base import Cells
from poul.data.tables.single import RowEncoder
from poul.learners.network.narrowing import narrowed
from tests.runs import cli

N = 300
random = np.random.default_rng(0)
LEVEL = random.uniform(0, 100, N)
HIGH = LEVEL > 50
NOISE = random.normal(size=N)


def saved(frame):
    frame.to_csv("table.csv", index=False)
    return Path("table.csv")


def read_frame(source=lambda frame: frame, options=None, **columns):
    frame = pd.DataFrame({"noise": NOISE, "y": HIGH} | columns)
    return read(source(frame), Options(label="y", **options or {}))


def field(records, name):
    return records.layout.split(records.rows())[name]


def names(records):
    return [column.name for column in records.schema.columns]


either_source = pytest.mark.parametrize("source", [lambda frame: frame, saved], ids=["frame", "file"])


@either_source
def test_large_numbers_keep_their_differences(source):
    records = read_frame(source, at=1.7e9 + LEVEL, y=1e9 + 10 * LEVEL)
    assert np.array_equal(field(records, "numbers"), np.c_[1.7e9 + LEVEL, NOISE.astype(np.float32)])
    assert np.array_equal(field(records, "y")[:, 0], 1e9 + 10 * LEVEL)
    with pytest.raises(InputError, match="column 'at' are so large beside their differences"):
        narrowed(records)
    assert not read_frame(source, at=LEVEL, y=1e4 + LEVEL).layout.needs_format_3


@either_source
@pytest.mark.parametrize(
    "values",
    [
        np.repeat(20240101 + np.arange(8), 1100),
        np.repeat(1.7e9 + np.arange(2), 20_000),
        np.r_[np.zeros(1100), 1.7e9 + LEVEL],
    ],
    ids=["days", "two", "late"],
)
def test_large_numbers_keep_their_differences_in_a_sorted_table(source, values):
    records = read(source(pd.DataFrame({"at": values, "y": values})), Options(label="y", task="regression"))
    assert np.array_equal(field(records, "numbers")[:, 0], values)
    assert np.array_equal(field(records, "y")[:, 0], values)


def test_a_point_is_never_guessed_at_after_a_table_with_decimal_commas():
    prices = [f"{round(level) + 1}.{n + 100}{',50' * (n % 2)}" for n, level in enumerate(LEVEL)]
    table = pd.DataFrame({"price": prices, "y": HIGH})
    cli("record", saved(table), "--label", "y", "--out", "run")
    cli("convert", "run", "--to", "onnx", "--out", "model.onnx")
    model, first = poul.load("run"), saved(table[:1])
    for command in ("predict", "add"):
        assert "--decimal" in cli(command, "run", first, code=2).output
    for rows in ({"price": prices[0]}, table[:1]):
        with pytest.raises(InputError, match="may be"):
            model.predict(rows)
        with pytest.raises(ValueError, match="may group thousands"):
            Encoder("model.onnx")(rows)
    right = float(prices[0].replace(".", ""))
    assert model.predict(table[:2])[0] == model.predict({"price": right}) != model.predict({"price": 0.125})
    assert Encoder("model.onnx")({"price": 1.234})["numbers"] == np.float32(1.234)
    cli("add", "run", first, "--decimal", ",")


def test_an_open_date_in_a_row_to_predict_has_a_remedy_in_python():
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(LEVEL.round(), "D")
    poul.Run.create("run", data=read_frame(saved, day=days.strftime("%d.%m.%Y"))).train()
    model = poul.load("run")
    with pytest.raises(InputError, match="Give dates, or text such as 2024-03-31"):
        model.predict({"day": "05.03.2024", "noise": 0})
    plain, settled = (model.predict({"day": day, "noise": 0}) for day in ("2024-03-25", "25.03.2024"))
    assert plain == settled


def test_the_bands_of_pd_cut_are_categories():
    records = read_frame(band=pd.cut(LEVEL, [0, 30, 50, 100]))
    codes = field(records, "categories")[:, 0]
    assert len(set(codes)) == len(set(zip(codes, np.digitize(LEVEL, [30, 50]), strict=True))) == 3


@pytest.mark.parametrize("model", ["linear", "trees"])
def test_large_numbers_are_learnt_and_predicted(model):
    table = pd.DataFrame({"at": 1.7e9 + LEVEL, "y": 1e9 + 10 * LEVEL})
    cli("record", saved(table), "--label", "y", "--model", model, "--out", "run")
    figures = cli("evaluate", "run", "table.csv", "--json")
    assert figures["rmse"] < 0.1 * figures["baseline_rmse"]
    assert poul.load("run").predict({"at": 1.7e9 + 50})["prediction"] == pytest.approx(1e9 + 500, abs=30)


def test_a_network_gets_float32_where_that_loses_nothing_it_could_use():
    moments = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(N) // 3 * 86_400 + np.arange(N) % 3, "s")
    wide = read_frame(at=moments)
    narrow = narrowed(wide)
    assert wide.schema.format == 4 and narrow.schema.format == 1
    assert np.array_equal(
        narrow.rows(), read_as(pd.DataFrame({"at": moments, "noise": NOISE, "y": HIGH}), narrow.schema).rows()
    )


@pytest.mark.parametrize(
    ("values", "in_frame", "in_file"),
    [
        (["NA", None, "DE", "FR"], 4, 4),
        (["NA", None, "Berlin", "Paris"], 4, 3),
        (["aB3", "Ab3"], 2, 2),
        (["Red", "red", "RED"], 3, 1),
    ],
)
def test_categories_that_the_source_tells_apart(values, in_frame, in_file):
    column = [values[n % len(values)] for n in range(N)]
    found = [
        len(np.unique(field(read_frame(source, c=column), "categories"))) for source in (pd.DataFrame, saved)
    ]
    assert found == [in_frame, in_file]


@either_source
def test_a_later_table_merges_no_categories_in_silence(source):
    def later(first, values):
        schema = read_frame(source, c=np.resize(first, N)).schema
        frame = pd.DataFrame({"noise": NOISE, "y": HIGH, "c": np.resize(np.array(values, object), N)})
        return read_as(source(frame), schema)

    with pytest.raises(InputError, match=r"column 'c' holds 'NA'.*--supersedes"):
        later(["DE", "FR"], ["DE", "NA", None])
    with pytest.raises(InputError, match=r"column 'c' holds 'Ab3'.* 'aB3'"):
        later(["x", "y"], ["aB3", "Ab3"])
    codes = later([f"aB{n}" for n in range(5)], ["aB3", "Ab3"])
    assert len(np.unique(field(codes, "categories"))) == 2
    warnings = later(["red", "blue"], ["red", "Red"]).warnings
    assert any("ignores letter case" in warning for warning in warnings) == (source is not saved)


@pytest.mark.parametrize("respelt", ["High risk", "high risk.", "high_risk", "high-risk"])
def test_a_respelt_label_is_warned_about(respelt):
    records = read_frame(saved, y=np.resize(["high risk", "low risk", respelt], N))
    assert any(f"{respelt!r}" in warning and "count as different" in warning for warning in records.warnings)


def test_serial_numbers_and_dates_never_pass_for_each_other():
    serials = 45_000 + np.arange(N)
    dates = pd.Timestamp("1899-12-30") + pd.to_timedelta(serials, "D")
    for first, later in ((serials, dates), (dates, serials)):
        schema = read_frame(saved, day=first).schema
        with pytest.raises(InputError, match="in column 'day' is not a"):
            read_as(saved(pd.DataFrame({"day": later, "noise": 0, "y": HIGH})), schema)


@either_source
def test_a_unit_is_sealed(source):
    records = read_frame(source, mass=[f"{level:.1f} kg" for level in LEVEL])
    assert field(records, "numbers")[:, 0] == pytest.approx(LEVEL, abs=0.051)
    with pytest.raises(InputError, match="'135 lb' in column 'mass' is not a number of 'kg'"):
        read_as([{"mass": "135 lb", "noise": 0}], records.schema, labelled=False)
    with pytest.raises(InputError, match=r"holds numbers in the units 'kg'.* 'lb'"):
        read_frame(
            source, mass=[f"{level:.1f} {'lb' if n % 3 == 1 else 'kg'}" for n, level in enumerate(LEVEL)]
        )
    seats = read_frame(source, seat=[f"{n % 30}{'ABC'[n % 7 % 3]}" for n in range(N)])
    assert seats.schema.columns[1].kind == "category"


@either_source
def test_durations_and_infinities_are_numbers(source):
    waits, ratios = pd.to_timedelta((LEVEL * 3600).round() - 9000, "s"), np.where(HIGH, np.inf, -np.inf)
    numbers = field(read_frame(source, a=waits, b=np.where(LEVEL < 20, LEVEL, ratios)), "numbers")
    assert np.array_equal(numbers[:, 0], waits.total_seconds())
    assert np.array_equal(numbers[LEVEL >= 20, 1], ratios[LEVEL >= 20])
    with pytest.raises(InputError, match="the label 'inf' in column 'y' is not a finite number"):
        read_frame(source, y=np.where(HIGH, np.inf, LEVEL))


def test_two_digit_years_that_would_lie_ahead_are_asked_about():
    births = pd.Timestamp("1935-01-01") + pd.to_timedelta((LEVEL * 250).round(), "D")
    with pytest.raises(InputError, match=r"'born' has years of two digits.*--last-year"):
        read_frame(saved, born=births.strftime("%d-%b-%y"))
    short = read_frame(saved, {"last_year": 2010}, born=births.strftime("%d-%b-%y"))
    assert np.array_equal(short.rows(), read_frame(saved, born=births).rows())


def test_text_beside_numbers_is_learnt_but_names_are_not():
    words = random.choice(["parcel", "came", "late", "again", "today", "box", "was", "fine"], (N, 5))
    texts = [" ".join([*own, "awful" if high else "lovely"]) for own, high in zip(words, HIGH, strict=True)]
    homes = [f"{n} Mill Lane, Leeds" for n in range(N)]
    records = read_frame(review=texts, home=homes, full_name=[text + " jr" for text in texts])
    assert [(c.name, c.kind) for c in records.schema.columns] == [("noise", "number"), ("review", "text")]
    poul.Run.create("run", data=records, num_iterations=5, model="trees").train()
    assert poul.load("run").predict({"noise": 0, "review": "an awful box"})["prediction"] == "true"


def test_a_column_that_identifies_people_is_not_learnt():
    person = np.arange(N) // 3
    columns = {
        "customer": person,
        "email": [f"u{n}@example.com" for n in person],
        "card": [f"card-{n * 7919}" for n in person],
        "phone": 4_420_794_000 + person,
        "salary": 30_000 + 17 * person,
        "shop": [f"s{n % 40}" for n in range(N)],
    }
    records = read_frame(options={"owner": "customer"}, **columns)
    assert names(records) == ["noise", "salary", "shop"]
    assert sum("its values identify people" in warning for warning in records.warnings) == 3
    assert "email" in names(
        read_frame(options={"owner": "customer", "types": {"email": "category"}}, **columns)
    )


def test_thousands_of_categories_are_no_ids():
    shops = np.char.add("s", random.integers(45_000, size=200_000).astype(str))
    table = pd.DataFrame({"shop": shops, "y": np.arange(200_000) % 2})
    assert names(read(table, Options(label="y"))) == ["shop"]


def test_weights_and_offsets_are_checked_and_sealed():
    options = {"weight": "w", "offset": "o"}
    records = read_frame(options=options, w=LEVEL, o=-LEVEL)
    assert names(records) == ["noise"] and field(records, "weight") == pytest.approx(
        -field(records, "offset")[:, 0]
    )
    for weights, reason in (
        (-LEVEL, "from 0"),
        (0 * LEVEL, "is zero"),
        (np.where(HIGH, np.nan, 1), "finite"),
    ):
        with pytest.raises(InputError, match=reason):
            read_frame(options=options, w=weights, o=LEVEL)
    with pytest.raises(InputError, match="no column 'o'"):
        read_as([{"noise": 1}], records.schema, labelled=False)
    with pytest.raises(InputError, match="no column 'w'"):
        read_as([{"noise": 1, "o": 0, "y": True}], records.schema)
    with pytest.raises(InputError, match="a network takes no --offset"):
        narrowed(records)


COLUMNS = {
    "whole": np.arange(N) * 100_003,
    "single": LEVEL.astype(np.float32),
    "gaps": np.where(HIGH, np.nan, LEVEL),
    "nullable": pd.array([None if high else 3 for high in HIGH], "Int64"),
    "city": [["Oslo", None, "NA", " rome"][n % 4] for n in range(N)],
    "code": pd.Categorical(np.arange(N) % 3),
    "flag": HIGH,
    "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(N), "D"),
    "mass": [f"{level:.1f} kg" for level in LEVEL],
}


@pytest.mark.parametrize(
    ("more", "options"),
    [
        ({}, {}),
        ({"at": 1.7e9 + LEVEL, "single": LEVEL}, {}),
        ({"single": LEVEL}, {"na": ("3",), "offset": "noise"}),
    ],
)
def test_rows_to_predict_get_the_same_bytes_without_a_survey(more, options):
    columns = COLUMNS | more
    schema = read_frame(options={"types": {"code": "category"}} | options, **columns).schema
    frame, encoder = pd.DataFrame({"noise": NOISE, "spare": 1} | columns), RowEncoder(schema)
    expected = read_as(frame, schema, labelled=False).rows()
    assert np.array_equal(encoder.encode_frame(frame), expected)
    assert np.array_equal(encoder.encode_frame(frame[7:8]), expected[7:8])
    assert np.array_equal(encoder.encode(frame[:9].to_dict("records")), expected[:9])
    if not options:
        assert np.array_equal(encoder.encode_frame(pl.from_pandas(frame.astype({"code": int}))), expected)
    assert encoder.encode_frame(frame.drop(columns="city")) is None
    assert encoder.encode_frame(frame.assign(gaps=1e39)) is None


def test_a_frames_texts_never_merge_in_silence():
    y = [0, 1] * 30
    versions, codes = (pd.DataFrame({"x": texts * 30, "y": y}) for texts in (["1.1", "1.10"], ["1", "1.0"]))
    with pytest.raises(InputError, match=r"'1.1', '1.10', which would be one number.*x=category"):
        read(versions, Options(label="y"))
    assert (
        len(np.unique(field(read(versions, Options(label="y", types={"x": "category"})), "categories"))) == 2
    )
    assert len(np.unique(field(read(versions, Options(label="y", types={"x": "number"})), "numbers"))) == 1
    with pytest.raises(InputError, match="which would be one category"):
        read(codes, Options(label="y", types={"x": "category"}))


def test_a_price_index_is_no_id():
    frame = pd.DataFrame({"price_index": range(900, 960), "index": range(60), "y": [0, 1] * 30})
    assert names(read(frame, Options(label="y"))) == ["price_index"]


@pytest.mark.parametrize("last", ["0", "10", "", " 7", "0.5", "007", "  01 "])
def test_both_kinds_of_cells_find_the_same_leading_zeros(last):
    texts = ["00", "1", "20", last]
    found = TextCells(strings(texts)).part(slice(1, None)).with_leading_zero().tolist()
    assert found == Cells(texts[1:]).with_leading_zero().tolist() == [False, False, last in ("007", "  01 ")]
