"""From records to bins, on several threads."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from poul.engine.context import KERNEL_THREADS
from poul.engine.owners import FEWEST_OWNERS
from poul.engine.trees.columns import Integers, as_numbers, blocks, columns, frequent_categories
from poul.engine.trees.v2.bins import Bins, fit_edges
from poul.engine.trees.v2.program import TunedProgram
from poul.fast.stored import StoredKernel
from poul.fast.trees.space import IN_STEP, NARROW
from poul.protocol.hashing import Bytes
from poul.protocol.layout import Layout
from poul.protocol.schedule import Lots

Item = TypeVar("Item")
Result = TypeVar("Result")

CHUNK_BYTES = 1 << 19  # of records that are turned into columns together, within the cache
THREAD_BYTES = 1 << 20  # fewer do not repay starting threads

_search = StoredKernel("poul.fast.trees.kernels.binning:search")
_note_owners = StoredKernel("poul.fast.trees.kernels.binning:note_owners")


def on_threads(function: Callable[[Item], Result], items: Sequence[Item], rows: Bytes) -> list[Result]:
    if KERNEL_THREADS.get() == 1 or rows.nbytes < THREAD_BYTES:
        return list(map(function, items))
    with ThreadPoolExecutor(KERNEL_THREADS.get()) as pool:
        return list(pool.map(function, items))


def chunks(rows: Bytes) -> list[slice]:
    size = max(IN_STEP, CHUNK_BYTES // rows.shape[1])
    return [slice(first, first + size) for first in range(0, len(rows), size)]


def by_column(layout: Layout, rows: Bytes, kind: str, dtype: type) -> NDArray[Any]:
    parts = [np.empty((0, len(rows)), dtype), *(block.T for block in blocks(layout, rows, kind))]
    return np.concatenate(parts, out=np.empty((sum(map(len, parts)), len(rows)), dtype), casting="unsafe")


class Searcher:
    """Finds the bins of values, in several columns that each have an ascending list."""

    def __init__(self, lists: Sequence[NDArray[Any]], dtype: type) -> None:
        self._values = np.concatenate([np.empty(0, dtype), *lists])
        self._starts = np.cumsum([0, *map(len, lists)])

    def __call__(self, values: NDArray[Any]) -> NDArray[np.uint32]:
        codes = np.zeros(values.shape, np.uint32)
        if len(codes):
            _search(self._values, self._starts, values, values.dtype == np.int64, codes)
        return codes


def codes_of(layout: Layout, bins: Bins, rows: Bytes) -> tuple[NDArray[np.uint8], NDArray[np.uint16]]:
    """By column and record: of the columns whose codes fit a byte, and of the others."""
    is_narrow = np.array(bins.sizes) <= NARROW
    narrow = np.empty((is_narrow.sum(), len(rows)), np.uint8)
    wide = np.empty(((~is_narrow).sum(), len(rows)), np.uint16)
    numbers, categories = Searcher(bins.edges, np.float64), Searcher(bins.categories, np.int64)

    def fill(chunk: slice) -> None:
        codes = np.vstack(
            [
                numbers(by_column(layout, rows[chunk], "numbers", np.float64)),
                categories(by_column(layout, rows[chunk], "categories", np.int64)),
            ]
        )
        narrow[:, chunk], wide[:, chunk] = codes[is_narrow] if len(wide) else codes, codes[~is_narrow]

    on_threads(fill, chunks(rows), rows)
    return narrow, wide


def fit_bins(program: TunedProgram, rows: Bytes, owners: Lots) -> Bins:
    def edges(stored: NDArray[Any]) -> NDArray[Any]:
        return fit_edges(program, as_numbers(stored, np.float64))

    def categories(stored: NDArray[Any]) -> Integers:
        values = stored.astype(np.int64)
        frequent = frequent_categories(values, program.boosting.min_data_in_bin)
        seen = np.zeros((len(frequent) + 1, FEWEST_OWNERS + 1), np.uint64)
        _note_owners(Searcher([frequent], np.int64)(values[None])[0], np.ascontiguousarray(owners), seen)
        kept: Integers = frequent[seen[1:, 0] == FEWEST_OWNERS]
        return kept

    sample = rows[:: -(-len(rows) // program.bin_construct_sample_cnt)]
    return Bins(
        on_threads(edges, list(columns(program.layout, sample, "numbers")), rows),
        on_threads(categories, list(columns(program.layout, rows, "categories")), rows),
    )
