"""A column that was learnt as true and false often comes back as 1 and 0, or the other way round."""

from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from poul.data import Records, Schema
from poul.data.tables.cells import category_hash
from poul.data.words import shown
from poul.engine.learner import Array
from poul.engine.model import Model
from poul.learners.family import Predictor
from poul.protocol.errors import InputError
from poul.protocol.hashing import Bytes
from poul.protocol.schema import Column

WORDS, DIGITS = ("false", "true"), ("0", "1")
CATEGORIES = ("categories", "scaling/categories/keys")  # what trees, linear models and networks know of them


class RespellingPredictor:
    def __init__(
        self, predictor: Predictor, place: slice, unknown: NDArray[np.int64], learnt: NDArray[np.int64]
    ) -> None:
        """`place` is that of a record's categories. The hashes are by truth value, and by column."""
        self._predictor, self._place, self._unknown, self._learnt = predictor, place, unknown, learnt

    def predict(self, rows: Bytes) -> Array:
        categories = rows[:, self._place].copy().view("<i8")
        for unknown, learnt in zip(self._unknown, self._learnt, strict=True):
            if (found := (categories == unknown) & (unknown != learnt)).any():
                categories, rows = np.where(found, learnt, categories), rows.copy()
                rows[:, self._place] = categories.view(np.uint8)
        return self._predictor.predict(rows)


def _hashes(column: Column, texts: Sequence[str]) -> list[int]:
    return [category_hash(column.name, text, exact=column.exact) for text in texts]


def learnt_truths(model: Model) -> dict[str, tuple[str, str]]:
    """The columns of a table's model that know only one spelling, and which."""
    held = [state[name] for state in model.shards.values() for name in CATEGORIES if name in state]
    if not held or not (schema := Schema.from_bytes(model.schema)).category_capacity:
        return {}
    known, learnt = set(np.concatenate(held).tolist()), {}
    for column in (column for column in schema.columns if column.kind == "category"):
        spellings = [own for own in (WORDS, DIGITS) if known.intersection(_hashes(column, own))]
        if len(spellings) == 1:
            learnt[column.name] = spellings[0]
    return learnt


class _Spellings(NamedTuple):
    """The hashes are by truth value, and by column. They are equal for a column that needs no respelling."""

    names: list[str]
    place: slice  # of a record's categories
    unknown: NDArray[np.int64]
    learnt: NDArray[np.int64]


def _spellings(model: Model) -> _Spellings | None:
    if not (truths := learnt_truths(model)):
        return None
    schema = Schema.from_bytes(model.schema)
    columns = [column for column in schema.columns if column.kind == "category"]
    learnt = [_hashes(column, truths.get(column.name, WORDS)) for column in columns]
    unknown = [_hashes(column, DIGITS if truths.get(column.name) == WORDS else WORDS) for column in columns]
    start = sum(f.nbytes for f in takewhile(lambda f: f.encoding != "vocabulary", schema.layout.fields))
    names, place = [column.name for column in columns], slice(start, start + 8 * len(columns))
    return _Spellings(names, place, np.array(unknown, np.int64).T, np.array(learnt, np.int64).T)


def with_either_spelling(predictor: Predictor, model: Model) -> Predictor:
    """By itself, the predictor would take the other spelling for unknown categories."""
    if own := _spellings(model):
        return RespellingPredictor(predictor, own.place, own.unknown, own.learnt)
    return predictor


def refuse_other_spelling(model: Model, records: Records) -> None:
    """Further records are stored as they are written, so that their owners can check them."""
    if not (own := _spellings(model)) or not records.count:
        return
    categories = next(iter(records.chunks())).rows[:, own.place].copy().view("<i8")
    for name, cells, unknown, learnt in zip(
        own.names, categories.T, own.unknown.T, own.learnt.T, strict=True
    ):
        if np.isin(cells, unknown).any() and not np.isin(cells, learnt).any():
            false, true = learnt_truths(model)[name]
            raise InputError(
                f"the run has learnt column {shown(name)} as {true} and {false}, and would take the new "
                f"records' spelling for other categories; write them as {true} and {false} too"
            )
