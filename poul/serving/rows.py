"""From rows of a table to answers, for a model of any learner."""

from collections.abc import Iterable, Mapping
from typing import Any

from poul.data import Schema, read_as
from poul.data.metrics import Predict
from poul.data.predictions import answers_to, as_dict
from poul.data.tables.grid import is_table
from poul.data.tables.single import RowEncoder
from poul.engine.model import Model
from poul.protocol.errors import InputError
from poul.protocol.hashing import Bytes

FEW_ROWS = 64  # more are read sooner a column at a time


class RowPredictor:
    def __init__(self, model: Model, predict: Predict) -> None:
        self.schema = Schema.from_bytes(model.schema)
        self._fits = self.schema.stores_like(model.recipe.layout)
        self._encoder, self._predict = RowEncoder(self.schema), predict

    def __call__(self, rows: Any) -> Any:
        if self.schema.source != "table":
            raise InputError("this model was not trained on a table; call it on a batch of tensors")
        if not self._fits:
            raise InputError("the model is damaged: its schema does not fit its program")
        if isinstance(rows, Mapping):
            if column := next((name for name, cell in rows.items() if _is_column(cell)), None):
                raise InputError(
                    f"a dict is one row, but {column!r} holds several values; give a list of dicts"
                )
            return self([rows])[0]
        if hasattr(rows, "__len__") and not len(rows):
            return []
        outputs = (self._predict(part) for part in self._encode(rows))
        return [as_dict(answer) for part in outputs for answer in answers_to(self.schema, part)]

    def _encode(self, rows: Any) -> Iterable[Bytes]:
        if not is_table(rows):
            raise InputError("predict takes a dict, a list of dicts, or a pandas, Polars or Arrow table")
        few = isinstance(rows, list | tuple) and len(rows) <= FEW_ROWS
        if few and (encoded := self._encoder.encode(rows)) is not None:
            return [encoded]
        return (chunk.rows for chunk in read_as(rows, self.schema, labelled=False, ids="any").chunks())


def _is_column(cell: object) -> bool:
    return isinstance(cell, list | tuple) or bool(getattr(cell, "ndim", 0))
