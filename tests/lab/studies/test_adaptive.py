import numpy as np
import pytest

from poul.data import Schema, from_arrays
from poul.lab.studies.adaptive import study_adaptive
from poul.lab.studies.estimates import proportion
from poul.protocol.layout import Field, Layout
from tests.runs import cli

CLASSES = 16
SMALL = {"trials": 20, "shard_records": 16, "test_records": 200}
SETTINGS = {"shards": 2, "epochs": 6, "batch_size": 16, "lr": 0.1}


def data(planted):
    """Planted: a shard knows just the classes that it has seen. Otherwise the inputs say nothing."""
    random = np.random.default_rng(0)
    layout = Layout(
        (Field("x", "float32", (32,)), Field("y", "int64", role="target")), "classification", CLASSES
    )
    y = random.integers(0, CLASSES, 2000)
    x = random.normal(size=(2000, 32)) * 0.3 + 3 * np.eye(32)[y] * planted
    return from_arrays({"x": x.astype(np.float32), "y": y}, Schema.for_arrays(layout))


def test_the_skew_is_found_where_it_is_planted_and_noise_removes_it():
    plain, private = study_adaptive(data(True), noises=[0, 30], settings=SETTINGS, **SMALL).arms
    assert plain.effect and plain.gap.low > 0 and plain.guessed.low > 0.5
    assert plain.skewed_before.low < 0.5 < plain.skewed_before.high
    assert not private.effect and private.guessed.low < 0.5
    assert private.accuracy_before.high < plain.accuracy_before.low


def test_no_skew_is_found_where_there_is_nothing_to_lose():
    (arm,) = study_adaptive(data(False), noises=[0], settings=SETTINGS, **SMALL).arms
    assert not arm.effect and arm.gap.low < 0 < arm.gap.high


@pytest.mark.parametrize(("hits", "count", "low", "high"), [(50, 100, 0.4038, 0.5962), (10, 10, 0.7225, 1)])
def test_wilson_intervals(hits, count, low, high):
    found = proportion([trial < hits for trial in range(count)])
    assert (found.low, found.high) == pytest.approx((low, high), abs=1e-4)


@pytest.fixture
def table(tmp_path):
    (tmp_path / "t.csv").write_text(
        "id,a,kind\n" + "".join(f"r{n},{n / 7},{'uv'[n > 30]}\n" for n in range(60))
    )
    small = ["--trials", 10, "--shard-records", 8, "--test-records", 10, "--epochs", 1]
    return ["study", "adaptive", "t.csv", "--label", "kind", "--id", "id", *small]


def test_the_command_reports_and_plots(table, tmp_path):
    pytest.importorskip("matplotlib")
    result = cli(*table, "--shards", 2, "--dp-noise", 2, "--dp-noise", 0, "--plot", "a.svg", "--json")
    assert [(arm["noise"], arm["delta"]) for arm in result["arms"]] == [(0, None), (2, 1e-5)]
    assert "<svg" in (tmp_path / "a.svg").read_text()
    assert "0.5 means no effect" in cli(*table, "--shards", 2, "--dp-noise", 0).stdout


@pytest.mark.parametrize(
    ("option", "message"),
    [(("--shards", 3), "even"), (("--shards", 8), "needs 74 records"), (("--dp-noise", -1), "dp_noise")],
)
def test_a_study_that_cannot_run_says_why(table, option, message):
    assert message in cli(*table, *option, code=2).stderr
