import numpy as np
import pytest

import poul
from poul.data import Schema, from_arrays
from poul.engine.model import read_model
from poul.learners.table import predictor_of
from poul.protocol.layout import Field, Layout
from tests.engine.strangers.audit import Audit

INPUTS = (
    Field("kinds", "int64", (2,), encoding="vocabulary", buckets=64),
    Field("numbers", "float32", (3,), encoding="columns", flag_missing=True),
    Field("times", "float64", (1,), encoding="columns"),
    Field("words", "uint8", (2,), encoding="counts"),
    Field("flag", "bool"),
)
TASKS = {
    "binary": ("classification", 2, Field("y", "int64", role="target")),
    "multiclass": ("classification", 3, Field("y", "int64", role="target")),
    "multilabel": ("multilabel", 2, Field("y", "uint8", (2,), role="target")),
    "regression": ("regression", 2, Field("y", "float32", (2,), role="target", encoding="columns")),
    "amount": ("regression", 1, Field("y", "float64", (1,), role="target", encoding="columns")),
}
EXTRAS = {
    "weight": Field("weight", "float32", role="weight"),
    "offset": Field("offset", "float32", (1,), role="offset"),
}
SMALL = {
    "num_iterations": 3,
    "num_leaves": 5,
    "min_data_in_leaf": 4,
    "min_data_per_group": 5,
    "cat_smooth": 3,
    "max_bin": 12,
}
STOPS = {"num_iterations": 6, "early_stopping_round": 1, "validation_fraction": 0.3, "learning_rate": 0.9}
SHARDED = {"shards": 2, "slices": 2, "vote_weights": "size"}
DIRECTIONS = [1, -1, 1, 0, 0, 0, 0, 0, 0]
TREES = [
    ("binary", "weight", {"class_weights": [0.7, 3], "max_bin": 255, "bin_construct_sample_cnt": 50}),
    ("binary", "", SHARDED | {"lambda_l1": 0.3, "lambda_l2": 1.5, "max_cat_to_onehot": 3}),
    ("binary", "offset", STOPS | {"is_unbalance": True, "calibrate": True}),
    ("binary", "weight", STOPS | {"metric": "auc", "slices": 2}),
    ("binary", "", {"monotone_constraints": DIRECTIONS, "num_leaves": 9, "max_delta_step": 1.7}),
    (
        "binary",
        "",
        {"bagging_fraction": 0.05, "min_data_in_leaf": 1, "learning_rate": 90, "num_iterations": 8},
    ),
    ("multiclass", "weight", STOPS | {"class_weights": [1, 2.5, 0.3], "calibrate": True, "max_depth": 2}),
    ("multiclass", "", {"shards": 2, "averaging": "scores", "feature_fraction": 0.3, "max_cat_threshold": 2}),
    ("multilabel", "", STOPS | {"class_weights": [2, 0.5], "min_gain_to_split": 4, "metric": "l2"}),
    ("regression", "weight", STOPS | {"bagging_fraction": 0.6, "bagging_freq": 2, "cat_l2": 0.5}),
    ("amount", "weight", STOPS | {"objective": "l1", "min_sum_hessian_in_leaf": 15}),
    ("amount", "weight", STOPS | {"objective": "quantile", "alpha": 0.3}),
    ("amount", "", STOPS | {"objective": "huber", "alpha": 1.5, "boost_from_average": False}),
    ("amount", "weight offset", STOPS | {"objective": "poisson", "monotone_constraints": DIRECTIONS}),
    ("amount", "", STOPS | {"objective": "gamma", "calibrate": True}),
    ("amount", "weight", STOPS | {"objective": "tweedie", "tweedie_variance_power": 1.2}),
]
LINEAR = [
    ("binary", "weight offset", {"class_weights": [0.7, 3]}),
    ("binary", "", SHARDED | {"lambda_l2": 0, "max_iter": 25}),
    ("multiclass", "weight", {"class_weights": [1, 2.5, 0.3], "shards": 2}),
    ("multilabel", "weight", {"class_weights": [2, 0.5], "lambda_l2": 0.1}),
    ("regression", "weight", {}),
    ("amount", "offset", {"lambda_l2": 30}),
    ("amount", "weight offset", {"objective": "poisson"}),
]


def table(task, extras, first, count):
    """Each owner has two records, so five records of a category are not yet five owners."""
    random = np.random.default_rng(first)
    numbers = random.normal(size=(count, 3)).astype(np.float32)
    numbers[:, 1] = np.maximum(numbers[:, 1].round(1), 0)  # one value takes half of the records
    kinds = np.stack([random.integers(-1, 2, count), random.geometric(0.2, count // 2).repeat(2) - 3], axis=1)
    times, words = random.random((count, 1)), random.poisson([1, 0.02], (count, 2)).astype(np.uint8)
    signal = numbers[:, 0] + numbers[:, 1] + kinds[:, 0] + 2 * (kinds[:, 1] % 2) + 3 * times[:, 0] - 3
    signal += random.normal(size=count)
    other = numbers[:, 2] * kinds[:, 0]
    numbers[random.random(count) < 0.1 + 0.3 * (signal > 0), 0] = np.nan
    numbers[:2, 2] = np.nan
    kind, outputs, target = TASKS[task]
    y = {
        "binary": signal > 0,
        "multiclass": np.digitize(signal, [-1, 1]),
        "multilabel": np.stack([signal > 0, other > 0], axis=1),
        "regression": np.stack([signal * 1000, other / 1000], axis=1),
        "amount": np.exp(signal / 2)[:, None],
    }[task]
    arrays = {
        "kinds": kinds << 55,
        "numbers": numbers,
        "times": 1.7e9 + times,
        "words": words,
        "flag": other > 0.3,
        "y": y.astype(target.dtype),
        "weight": np.maximum(random.normal(1, 0.7, count), 0).astype(np.float32),
        "offset": random.normal(0, 0.3, (count, 1)).astype(np.float32),
    }
    fields = (*INPUTS, target, *(EXTRAS[name] for name in extras.split()))
    return from_arrays(
        {field.name: arrays[field.name] for field in fields},
        Schema.for_arrays(Layout(fields, kind, outputs, joined=True)),
        ids=[f"r{first + n}" for n in range(count)],
        owners=[f"p{(first + n) // 2}" for n in range(count)],
    )


def replayed(task, extras, settings, count=140):
    """Records a run, and returns the stranger's shards once they have given the same bits."""
    run = poul.Run.create("run", data=table(task, extras, 0, count), seed=3, **settings)
    run.train()
    if "slices" in settings:
        run.add(table(task, extras, 200, 20))
        run.forget(ids=["r7"])
    audit, unseen = Audit(run.path), table(task, extras, 500, 30).rows()
    found = audit.predict([row.tobytes() for row in unseen])
    assert found.tolist() == predictor_of(read_model(run.path)).predict(unseen).tolist()
    return audit.shards


@pytest.mark.parametrize(("task", "extras", "settings"), TREES)
def test_the_specification_alone_gives_the_same_trees(task, extras, settings):
    shards = replayed(task, extras, SMALL | settings | {"model": "trees"})
    assert shards[0].checkpoint()["splits"].any()


@pytest.mark.parametrize(("task", "extras", "settings"), LINEAR)
def test_the_specification_alone_gives_the_same_linear_model(task, extras, settings):
    shards = replayed(task, extras, settings | {"model": "linear"})
    assert shards[0].checkpoint()["effect"].any()


def test_the_sums_of_a_linear_model_are_cut_at_the_same_members():
    replayed("binary", "", {"model": "linear", "max_iter": 5}, count=4200)
