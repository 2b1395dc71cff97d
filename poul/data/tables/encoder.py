"""A block of a table that has been checked, as a chunk of records."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from poul.data.ids import row_numbers
from poul.data.labels import ClassIndex
from poul.data.records import Chunk
from poul.data.sources.base import Block
from poul.data.tables import columns
from poul.data.tables.cells import ngram_counts
from poul.data.tables.kept import StoredNumbers
from poul.data.tables.roles import Roles
from poul.data.tables.targets import encode_classes
from poul.data.texts.tokenizer import Tokenizer
from poul.data.words import shown
from poul.protocol.errors import InputError
from poul.protocol.schema import OFFSET, TARGET, WEIGHT, Column, Schema


@dataclass(frozen=True)
class Notation:
    """How a file writes its cells. Marks and orders are by the column's position."""

    missing: frozenset[str]
    decimal_marks: Mapping[int, str]
    date_orders: Mapping[int, str]
    date_format: str | None


class BlockEncoder:
    def __init__(
        self,
        schema: Schema,
        inputs: Mapping[int, Column],
        roles: Roles,
        notation: Notation,
        tokenizer: Tokenizer | None,
    ) -> None:
        self.schema, self.inputs, self.roles, self.notation = schema, inputs, roles, notation
        self._classes, self._tokenizer = ClassIndex(schema.classes), tokenizer
        self._categories = {
            index: columns.CategoryEncoder(column, schema, notation.missing)
            for index, column in inputs.items()
            if column.kind == "category"
        }

    def chunk(self, block: Block, start: int) -> Chunk:
        roles, count = self.roles, len(block.lines)
        ids = row_numbers(start, count) if roles.id is None else block.columns[roles.id].names
        owners, *further = [roles.people(block.columns[index]) for index in roles.owners] or [ids]
        aliases = {kind: roles.people(block.columns[index]) for kind, index in roles.aliases.items()}
        risks = None if roles.risk is None else self._numbers(block, roles.risk, precise=True)
        arrays = self._inputs(block)
        if (target := self.schema.target) and not self.schema.causal:
            arrays[TARGET] = self._targets(block) if roles.labels else np.zeros((count, *target.shape))
        for name, index, default in ((WEIGHT, roles.weight, 1.0), (OFFSET, roles.offset, 0.0)):
            arrays[name] = np.full(count, default) if index is None else self._numbers(block, index)
        return Chunk(self.schema.layout.join(arrays), ids, owners, risks, further, aliases)

    def _numbers(self, block: Block, index: int, unit: str = "", *, precise: bool = False) -> NDArray[Any]:
        if isinstance(cells := block.columns[index], StoredNumbers):
            return cells.values
        cells = columns.without_unit(cells, unit)
        cells = columns.as_written(cells) if precise else cells
        values = columns.numbers(cells, self.notation.decimal_marks[index], self.notation.missing)
        return columns.stored(values, precise=precise)

    def _inputs(self, block: Block) -> dict[str, NDArray[Any]]:
        stacks: dict[str, list[NDArray[Any]]] = {"numbers": [], "categories": []}
        texts: dict[str, NDArray[Any]] = {}
        notation = self.notation
        for index, column in self.inputs.items():
            cells = block.columns[index]
            if self._tokenizer:
                texts |= self._tokenizer.arrays(list(cells))
            elif column.kind == "number":
                stacks["numbers"].append(self._numbers(block, index, column.unit, precise=column.precise))
            elif column.kind == "date":
                order = notation.date_orders[index]
                days = columns.dates(cells, notation.date_format, order, notation.missing, column.last_year)
                if np.isinf(days).any():  # the survey read two-digit years as 1969 to 2068
                    raise InputError(f"column {shown(column.name)} has a 29 February in a year that has none")
                stacks["numbers"].append(columns.stored(days, precise=column.precise))
            elif column.kind == "category":
                stacks["categories"].append(self._categories[index](cells))
            else:
                texts[f"text{len(texts)}"] = ngram_counts(list(cells), notation.missing)
        return {name: np.stack(stack).T for name, stack in stacks.items() if stack} | texts

    def _targets(self, block: Block) -> NDArray[Any]:
        task, labels = self.schema.layout.task, self.roles.labels
        if task == "regression":
            precise = self.schema.target is not None and self.schema.target.dtype == "float64"
            return np.stack([self._numbers(block, index, precise=precise) for index in labels], axis=1)
        cells = [block.columns[index] for index in labels]
        return encode_classes(cells, task, self._classes, self.notation.missing)
