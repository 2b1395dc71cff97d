import math

import numpy as np
import pytest

from poul.engine.network.dp import scaling
from poul.engine.network.dp.scaling import fit_privately
from poul.engine.network.inputs.scaling import Scaling
from poul.protocol.accounting import FIT_NOISE
from poul.protocol.layout import Field, Layout
from poul.protocol.plan import Privacy
from tests.engine.network.dp.learners import KEY

TABLE = Layout((Field("x", "float32", (5,), encoding="columns"),), "custom", 0)
IMAGES = Layout((Field("x", "uint8", (2, 4, 4), encoding="channels"),), "custom", 0)
MEANS, DEVIATIONS = np.array([0, 40, -2e5, 3e-4, 1990]), np.array([1, 13, 1e5, 1e-4, 30])


def fitted(layout, x, key=KEY, parts=1):
    scaling = Scaling(layout)
    fit_privately(scaling, lambda: np.array_split(layout.join({"x": x}), parts), Privacy(1.0, 1.0, 1e-5), key)
    return scaling.fitted["scaling/x/mean"], scaling.fitted["scaling/x/scale"]


def table(count):
    return np.random.default_rng(0).normal(MEANS, DEVIATIONS, (count, 5))


def test_columns_of_any_magnitude_come_out_near_standard():
    x = table(2000)
    x[:20], x[20:200, 0], x[200] = 3e38, math.nan, math.inf
    mean, scale = fitted(TABLE, x)
    assert (np.abs(mean - MEANS) < DEVIATIONS).all()
    assert (np.abs(np.log2(scale / DEVIATIONS)) < 2).all()
    np.testing.assert_equal((mean, scale), fitted(TABLE, x[::-1], parts=7))


def test_channels_are_fitted_from_all_their_pixels():
    x = np.random.default_rng(0).integers(0, [[[256]], [[16]]], (1000, 2, 4, 4))
    mean, scale = fitted(IMAGES, x)
    np.testing.assert_allclose(mean, [127.5, 7.5], rtol=0.2)
    np.testing.assert_allclose(scale, [74, 4.6], rtol=0.75)


def test_a_few_records_leave_no_trace_in_the_scales():
    np.testing.assert_equal(fitted(TABLE, table(3)), (np.zeros(5), np.ones(5)))


@pytest.mark.parametrize("layout", [TABLE, IMAGES])
def test_the_worst_record_costs_what_the_accountant_is_told(layout, monkeypatch):
    """Adds up, over everything that the fit draws noise for, the record's effect in units of that noise."""
    columns, effects = scaling._Columns, []
    noisy = columns.noisy

    def watched(self, statistic, *rest):
        with monkeypatch.context() as patch:
            patch.setattr(scaling, "gaussian", lambda key, purpose, step, count: np.ones(count))
            effects.append(statistic / noisy(self, np.zeros_like(statistic), *rest))
        return noisy(self, statistic, *rest)

    monkeypatch.setattr(columns, "noisy", watched)
    monkeypatch.setattr(columns, "_radius", lambda self, counts: np.ones(len(counts)))
    fitted(layout, np.full((1, *layout.fields[0].shape), 200))
    assert math.sqrt(sum(np.square(effect).sum() for effect in effects)) == pytest.approx(1 / FIT_NOISE)
