"""Turns raw columns into the inputs of a model that `poul convert` wrote. Needs Python 3.11 and NumPy.

    encode = Encoder("model.onnx")
    onnxruntime.InferenceSession("model.onnx").run(None, encode(rows))[0]

    encode = Encoder("model.txt")
    lightgbm.Booster(model_file="model.txt").predict(encode(rows))

`poul verify --model` compares this file byte for byte, so do not edit or reformat it.
"""

import hashlib
import json
import math
import re
import unicodedata
from collections.abc import Mapping, Sequence
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from functools import partial
from itertools import pairwise
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

MISSING = {"", "NA", "N/A", "n/a", "#N/A", "?", "NaN", "nan", "NULL", "null", "<NA>", "NaT", "\\N"}
INVISIBLE = "\ufeff\u200b\u2060\u200e\u200f\u202a\u202c\0"
TRUTHS = ("false", "true", "0", "1")
LARGEST = 3.4028234663852886e38
TEXT_BUCKETS = 2048

NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)
THOUSANDS = re.compile(r"(?<=\d)[, '\u2019](?=\d{3}(?!\d))")
GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}\.\d{3}(?![\deE])", re.ASCII)
DATE = re.compile(r"(\d{4})([-/.])(\d\d?)\2(\d\d?)([T ].+)?")
INFINITY = re.compile(r"[+-]?inf(inity)?", re.IGNORECASE)
DURATION = re.compile(r"(?:(-?\d+) days?,? )?([-+]?)(\d+):([0-5]\d):([0-5]\d(?:\.\d+)?)", re.ASCII)
ENDING = re.compile(rb'"conversion":"(onnx|lightgbm)/[12]"}')
WHOLE = re.compile(r"(-?\d+)[.,]00?")
TOKEN = re.compile("[^\\W\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]+|\\S")


class Encoder:
    """`outputs` names the model's classes, labels or values. `commitment` names its release."""

    def __init__(self, model_file: str | PathLike[str]) -> None:
        data = Path(model_file).read_bytes().rstrip()
        if not ENDING.search(data[-30:]):
            raise ValueError(f"{model_file} is not a file that `poul convert` wrote with this encoder")
        self._model = json.loads(data[data.rindex(b"\n") :])
        self.outputs: list[str] = self._model["outputs"]
        self.commitment: str = self._model["model"]
        self._declared = {"", "nan", "<NA>", "NaT", *map(clean, self._model["na"])}
        self._missing = MISSING | self._declared
        markers = [THOUSANDS.sub("", marker.replace("\u2212", "-")) for marker in self._missing]
        self._missing_numbers = {float(marker) for marker in markers if NUMBER.fullmatch(marker)}
        self._codes = [{c: n for n, c in enumerate(own, 1)} for own in self._model.get("categories", [])]

    def __call__(self, rows: Any) -> Any:
        """Takes a dict of cells, a list of such dicts, a dict of columns, or a pandas or Polars frame.

        A model that was trained on arrays takes a dict with a batch of each. The result is ONNX's feed, or
        LightGBM's matrix. A cell that this encoder cannot read as poul does raises ValueError.
        """
        given = self._fields(rows) if self._model["columns"] else rows
        inputs = self._model["inputs"]
        fields = {name: np.asarray(given[name], kind).reshape(-1, *shape) for name, kind, shape, _ in inputs}
        return fields if self._model["conversion"].startswith("onnx") else self._matrix(fields)

    def _fields(self, rows: Any) -> dict[str, Any]:
        table, encodings = Table(rows), [field[3] for field in self._model["inputs"]]
        numbers, categories = [], []
        fields: dict[str, Any] = {}
        for name, kind, *more in self._model["columns"]:
            rules = more[0] if more else {}
            missing = self._declared if rules.get("exact") else self._missing
            texts = self._texts(table, name, kind)
            cells = [None if text in missing else text for text in texts]
            if kind == "text":
                fields[f"text{len(fields)}"] = [ngram_counts(cell or "") for cell in cells]
            elif kind == "category":
                wide, exact = "vocabulary" in encodings, rules.get("exact", False)
                code = partial(category, name, wide=wide, exact=exact)
                codes = {cell: code(cell) for cell in set(cells)}
                truths = self._model.get("truths", {}).get(name, [])
                learnt = dict(zip(map(code, TRUTHS), map(code, 2 * truths), strict=False))
                categories.append([learnt.get(codes[cell], codes[cell]) for cell in cells])
            else:
                read = days_since_1970 if kind == "date" else partial(self._number, rules=rules)
                values = [math.nan if cell is None else read(cell, name) for cell in cells]
                numbers.append(np.array(values, np.float64 if rules.get("precise") else np.float32))
        if name := self._model.get("offset"):
            fields["offset"] = [self._number(text, name, {}) for text in self._texts(table, name, "number")]
        return {"numbers": np.array(numbers).T, "categories": np.array(categories, np.int64).T, **fields}

    def _texts(self, table: "Table", column: str, kind: str) -> list[str]:
        cells = table.column(column)
        for cell in cells if kind == "number" and self._model.get("decimal_commas") else ():
            if isinstance(cell, str) and GROUPED.match(clean(cell)):
                raise ValueError(f"the point of {cell!r} in {column!r} may group thousands; give a number")
        return [clean(text_of(cell, column)) for cell in cells]

    def _number(self, text: str, column: str, rules: Mapping[str, Any]) -> float:
        if rules.get("infinite") and INFINITY.fullmatch(text):
            return float(text)
        unit = rules.get("unit", "")
        if unit == "h:m:s" and (match := DURATION.fullmatch(text)):
            days, sign, hours, minutes, seconds = match.groups("0")
            clock = int(hours) * 3600 + int(minutes) * 60 + float(seconds)
            return int(days) * 86_400 + (-clock if sign == "-" else clock)
        figure = text.removesuffix(unit).rstrip()
        if not NUMBER.fullmatch(figure) or abs(float(figure)) > LARGEST:
            raise ValueError(f"{text!r} in column {column!r} is not a plain number of float32, like -1200.5")
        return math.nan if float(figure) in self._missing_numbers else float(figure) + 0.0

    def _matrix(self, fields: Mapping[str, Any]) -> Any:
        """The numbers, each category's code, and zeros that keep LightGBM from taking a raw frame."""
        numbers, categories = [], []
        for name, _, shape, encoding in self._model["inputs"]:
            columns = fields[name].reshape(-1, math.prod(shape)).T
            if encoding in ("vocabulary", "buckets"):
                categories += columns.tolist()
            else:
                numbers += list(columns.astype(np.float64).clip(-LARGEST, LARGEST))
        coded = [[own.get(c, 0) for c in cells] for own, cells in zip(self._codes, categories, strict=True)]
        matrix = np.array([*numbers, *coded], np.float64).T
        return np.pad(matrix, [(0, 0), (0, self._model.get("padding", 0))])


class Table:
    def __init__(self, rows: Any) -> None:
        if isinstance(rows, Mapping) and all(
            np.isscalar(c) or not hasattr(c, "__len__") for c in rows.values()
        ):
            rows = [rows]
        if isinstance(rows, Sequence) and all(isinstance(row, Mapping) for row in rows):
            names = dict.fromkeys(name for row in rows for name in row)
            rows = {name: [row.get(name) for row in rows] for name in names}
        if not isinstance(rows, Mapping) and not hasattr(rows, "dtypes"):
            raise ValueError("give a dict of cells, a list of such dicts, a dict of columns, or a frame")
        self._rows = rows
        self._names: dict[str, list[Any]] = {}
        for name in getattr(rows, "columns", rows):
            self._names.setdefault(fold(str(name)), []).append(name)

    def column(self, name: str) -> Any:
        """Letter case matters only between two columns that differ in nothing else."""
        found = self._names.get(fold(name), [])
        if len(found) > 1:
            found = [given for given in found if " ".join(clean(str(given)).split()) == name]
        if len(found) != 1:
            raise ValueError(f"the rows need exactly one column {name!r}")
        cells = self._rows[found[0]]
        # A frame would widen each float32, and so change its digits.
        dtype = getattr(cells, "dtype", "")
        if str(getattr(getattr(dtype, "categories", None), "dtype", "")) == "float32":
            return np.asarray(cells, np.float32)
        return np.asarray(cells) if str(dtype).lower() == "float32" else cells


def text_of(cell: Any, column: str) -> str:
    if cell is None or type(cell).__name__ in ("NAType", "NaTType"):
        return ""
    if isinstance(cell, bool | np.bool_):
        return str(cell).lower()
    if isinstance(cell, float | np.float32):
        return repr(float(str(cell)))
    if isinstance(cell, Decimal):
        return f"{cell:f}"
    if isinstance(cell, timedelta):
        return repr(cell.total_seconds())
    if isinstance(cell, datetime):
        moment = cell.astimezone(UTC).replace(tzinfo=None) if cell.tzinfo else cell
        text = moment.isoformat(" ", "microseconds").rstrip("0").removesuffix(".")
        return text + ("+00" if cell.tzinfo else "")
    if isinstance(cell, str | int | np.integer | date | np.datetime64):
        return str(cell)
    raise ValueError(f"column {column!r} holds a {type(cell).__name__}; give text, a number or a date")


def clean(text: str) -> str:
    return unicodedata.normalize("NFKC", text).strip().strip(INVISIBLE).strip()


def fold(text: str) -> str:
    return " ".join(clean(text).casefold().split())


def days_since_1970(text: str, column: str) -> float:
    try:
        year, _, month, day, time = DATE.fullmatch(text).groups("")  # type: ignore[union-attr]
        moment = datetime.fromisoformat(f"{year}-{month:0>2}-{day:0>2}{time}")
    except (AttributeError, ValueError):
        raise ValueError(
            f"{text!r} in column {column!r} is not a date like 2024-03-01 or 2024-03-01 14:30"
        ) from None
    since = moment.replace(tzinfo=moment.tzinfo or UTC) - datetime(1970, 1, 1, tzinfo=UTC)
    return since.total_seconds() / 86_400


def hashed(tag: str, *texts: str) -> bytes:
    parts = [text.encode() for text in (f"poul/1/{tag}", *texts)]
    return hashlib.sha256(b"".join(len(part).to_bytes(8, "little") + part for part in parts)).digest()[:8]


def category(column: str, cell: str | None, wide: bool, exact: bool) -> int:
    if cell is None:
        return 0
    text = " ".join(cell.split())
    text = match[1] if (match := WHOLE.fullmatch(text)) else text
    digest = hashed("category", fold(column), text if exact else text.casefold())
    if wide:
        return int.from_bytes(digest, "little", signed=True) or 1
    return 1 + int.from_bytes(digest, "little") % 127


def ngram_counts(cell: str) -> Any:
    tokens = TOKEN.findall(fold(cell))
    grams = [*tokens, *map(" ".join, pairwise(tokens))]
    buckets = [int.from_bytes(hashed("ngram", gram), "little") % TEXT_BUCKETS for gram in grams]
    return np.bincount(np.array(buckets, np.int64), minlength=TEXT_BUCKETS).clip(max=255).astype(np.uint8)
