"""Rows of text as a block of columns: in Python if they are few, and otherwise in Arrow."""

from collections.abc import Sequence

import numpy as np

from poul.data.sources import base
from poul.data.sources.base import Block, Cells, Row


def block_of(rows: Sequence[Row]) -> Block:
    """The rows have one length."""
    lines = np.array([line for line, _ in rows], np.int64)
    columns = list(zip(*(cells for _, cells in rows), strict=True))
    if len(rows) * len(columns) < base.MANY_CELLS or len(rows) < base.MANY_ROWS:
        return Block(lines, [Cells(column) for column in columns])
    from poul.data.sources.arrow import TextCells, strings

    return Block(lines, [TextCells(strings(column)) for column in columns])
