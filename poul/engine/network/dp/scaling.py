"""Means and scales for a private plan, fitted from noisy counts and sums. See docs/spec/privacy.md.

No range is known, so each pass first finds how far a column's values lie from a centre, then measures them
within that radius. The second pass starts from the first one's mean.
"""

import math
from collections.abc import Callable, Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from poul.engine.draws import Reals
from poul.engine.network.dp.noise import gaussian
from poul.engine.network.inputs.scaling import MEAN_STEPS, Scaling
from poul.protocol.accounting import FIT_PASSES, fit_deviation
from poul.protocol.hashing import Bytes
from poul.protocol.layout import Field, Layout
from poul.protocol.plan import Privacy

Chunks = Callable[[], Iterable[Bytes]]

BINS = 48  # bin k holds the distances from 4**(k - 1) to 4**k times SMALLEST_RADIUS
SMALLEST_RADIUS = 2.0**-32
CLEAR, LIKELY = 4.0, 2.0  # counts, in standard deviations of their noise
LEVELS = 2**10
BLOCK_VALUES = 2**16


def fit_privately(scaling: Scaling, chunks: Chunks, privacy: Privacy, key: bytes) -> None:
    layout = scaling.layout
    deviation = fit_deviation(privacy, layout)
    for number, field in enumerate(layout.fields):
        if field.scales and not field.mean:
            columns = _Columns(layout, field, chunks, deviation, key, f"fit/{number}")
            mean, variance = np.zeros(field.scales), np.ones(field.scales)
            for fit_pass in range(FIT_PASSES):
                mean, variance = columns.improve(mean, variance, fit_pass)
            scale = np.ldexp(1.0, np.frexp(variance)[1] // 2)
            coarse = np.rint(mean * MEAN_STEPS / scale) * scale / MEAN_STEPS
            scaling.fitted[f"scaling/{field.name}/mean"][:] = coarse
            scaling.fitted[f"scaling/{field.name}/scale"][:] = scale


class _Columns:
    """The columns or channels of one field. A record's values in one of them weigh 1 together."""

    def __init__(
        self, layout: Layout, field: Field, chunks: Chunks, deviation: float, key: bytes, purpose: str
    ) -> None:
        self._layout, self._field, self._chunks = layout, field, chunks
        self._deviation, self._key, self._purpose = deviation, key, purpose
        self._width = math.prod(field.shape) // field.scales

    def improve(self, mean: Reals, variance: Reals, fit_pass: int) -> tuple[Reals, Reals]:
        """A column that does not stand out from the noise keeps what it had."""
        counts = self.noisy(self._histogram(mean), 2 * fit_pass, self._deviation)
        radius, deviation = self._radius(counts), math.sqrt(3) * self._deviation
        count, first, second = self.noisy(self._moments(mean, radius), 2 * fit_pass + 1, deviation)
        count = np.maximum(count, deviation)
        shift = np.clip(first / count, -1, 1)
        spread = np.clip(second / count - shift * shift, deviation / count, 1)
        found = counts.max(axis=1) > CLEAR * self._deviation
        return np.where(found, mean + shift * radius, mean), np.where(
            found, spread * radius * radius, variance
        )

    def noisy(self, statistic: Reals, number: int, deviation: float) -> Reals:
        noise = gaussian(self._key, self._purpose, number, statistic.size)
        return statistic + noise.reshape(statistic.shape) * deviation

    def _histogram(self, centre: Reals) -> Reals:
        """By column and bin. A record adds a vector no longer than 1 to each column."""
        counts = np.zeros(len(centre) * BINS, np.int64)
        for distances, finite in self._distances(centre):
            bins = np.clip((np.frexp(distances / SMALLEST_RADIUS)[1] + 1) // 2, 0, BINS - 1)
            cells = bins + BINS * np.arange(len(centre))[:, None]
            counts += np.bincount(cells[finite & (distances != 0)], minlength=len(counts))
        return counts.reshape(-1, BINS) / self._width

    def _moments(self, centre: Reals, radius: Reals) -> Reals:
        """Each column's count, sum and sum of squares. A record adds at most 1 to each."""
        sums = np.zeros((3, len(centre)), np.int64)
        for distances, finite in self._distances(centre):
            levels = np.rint(np.clip(distances / radius[:, None], -1, 1) * LEVELS).astype(np.int64)
            sums += [part.sum(axis=(0, 2)) for part in (finite, levels, levels * levels)]
        moments: Reals = sums / (self._width * np.array([[1.0], [LEVELS], [LEVELS * LEVELS]]))
        return moments

    def _radius(self, counts: Reals) -> Reals:
        """The end of the fullest bin, or of the run of likely bins that follows it."""
        ends = (np.arange(BINS) > counts.argmax(axis=1)[:, None]) & (counts <= LIKELY * self._deviation)
        last = np.where(ends.any(axis=1), ends.argmax(axis=1), BINS) - 1
        radius: Reals = np.ldexp(SMALLEST_RADIUS, 2 * last)
        return radius

    def _distances(self, centre: Reals) -> Iterator[tuple[Reals, NDArray[np.bool_]]]:
        size = max(1, BLOCK_VALUES // (self._width * len(centre)))
        for rows in self._chunks():
            for start in range(0, len(rows), size):
                array = self._layout.split(rows[start : start + size])[self._field.name]
                if self._field.dtype == "bool":
                    array = array.view(np.uint8) != 0
                values = array.astype(np.float32).reshape(len(array), len(centre), -1)
                finite = np.isfinite(values)
                yield np.where(finite, np.where(finite, values, 0) - centre[:, None], 0.0), finite
