"""Whether float32 would lose a column's differences. The answer does not depend on the order of the rows."""

import numpy as np
from numpy.typing import NDArray

from poul.data.sources.base import Numbers

EXACT_WHOLE = 2**24  # float32 holds every whole number up to here
COMPARED = 1024
KEPT_APART = 0.9  # the share of different numbers that float32 must tell apart
_SCATTER = np.uint64(0x9E3779B97F4A7C15)  # odd, so no two numbers share a rank


class NumberSample:
    """The different numbers of the lowest ranks, apart from small whole ones."""

    def __init__(self) -> None:
        self._values, self._last_rank = np.zeros(0), np.uint64(2**64 - 1)

    def add(self, values: Numbers) -> None:
        new = values[_ranks(values) <= self._last_rank]
        new = new[(new != np.rint(new)) | (np.abs(new) > EXACT_WHOLE)]
        if not len(new):
            return
        self._values = np.union1d(self._values, new)
        if len(self._values) > COMPARED:
            ranks = _ranks(self._values)
            self._last_rank = np.partition(ranks, COMPARED - 1)[COMPARED - 1]
            self._values = self._values[ranks <= self._last_rank]

    @property
    def needs_float64(self) -> bool:
        steps = np.diff(self._values.astype(np.float32))
        return bool(np.count_nonzero(steps) < KEPT_APART * len(steps))


def _ranks(values: Numbers) -> NDArray[np.uint64]:
    return values.view(np.uint64) * _SCATTER
