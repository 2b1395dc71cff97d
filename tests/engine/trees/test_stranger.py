import numpy as np
import pytest

import poul
from poul.data import Schema, from_arrays
from poul.engine.model import read_model
from poul.learners.table import predictor_of
from poul.protocol.layout import Field, Layout
from tests.engine.strangers.audit import Audit
from tests.engine.trees.support import record_as_release_2

INPUTS = (
    Field("kinds", "int64", (2,), encoding="vocabulary", buckets=64),
    Field("numbers", "float32", (3,), encoding="columns", flag_missing=True),
    Field("flag", "bool"),
)
TASKS = {
    "binary": ("classification", 2, Field("y", "int64", role="target")),
    "multiclass": ("classification", 3, Field("y", "int64", role="target")),
    "multilabel": ("multilabel", 2, Field("y", "uint8", (2,), role="target")),
    "regression": ("regression", 2, Field("y", "float32", (2,), role="target", encoding="columns")),
}
SMALL = {
    "num_iterations": 4,
    "num_leaves": 6,
    "min_data_in_leaf": 3,
    "min_data_per_group": 5,
    "cat_smooth": 3,
}
CASES = [
    ("binary", {"class_weights": [0.7, 3], "max_bin": 12}),
    ("binary", {"shards": 2, "slices": 2, "vote_weights": "size", "lambda_l1": 0.3, "lambda_l2": 1.5}),
    (
        "binary",
        {
            "num_iterations": 12,
            "bagging_fraction": 0.02,
            "min_data_in_leaf": 1,
            "learning_rate": 90,
            "min_data_in_bin": 1,
        },
    ),
    ("multiclass", {"class_weights": [1, 2.5, 0.3], "feature_fraction": 0.5, "max_cat_threshold": 2}),
    ("multiclass", {"slices": 3, "bagging_fraction": 0.7, "max_depth": 2, "min_sum_hessian_in_leaf": 2}),
    ("multilabel", {"class_weights": [2, 0.5], "min_gain_to_split": 4, "max_cat_to_onehot": 20}),
    ("regression", {"bagging_fraction": 0.6, "bagging_freq": 2, "feature_fraction": 0.75, "cat_l2": 0.5}),
]


def table(task, first, count):
    random = np.random.default_rng(first)
    numbers = random.normal(size=(count, 3)).astype(np.float32)
    numbers[:, 1] = np.maximum(numbers[:, 1].round(1), 0)  # one value takes half of the records
    kinds = np.stack([random.integers(-1, 2, count), random.geometric(0.2, count) - 3], axis=1)
    signal = numbers[:, 0] + numbers[:, 1] + kinds[:, 0] + 2 * (kinds[:, 1] % 2) - 1.4
    other = numbers[:, 2] * kinds[:, 0]
    numbers[random.random(count) < 0.2 + 0.2 * (signal > 0), 0] = np.nan
    y = {
        "binary": signal > 0,
        "multiclass": np.digitize(signal, [-1, 1]),
        "multilabel": np.stack([signal > 0, other > 0], axis=1),
        "regression": np.stack([signal * 1000, other / 1000], axis=1),
    }[task]
    kind, outputs, target = TASKS[task]
    arrays = {"kinds": kinds << 55, "numbers": numbers, "flag": other > 0.3, "y": y.astype(target.dtype)}
    schema = Schema.for_arrays(Layout((*INPUTS, target), kind, outputs, joined=True))
    return from_arrays(arrays, schema, ids=[f"p{first + n}" for n in range(count)])


@pytest.mark.parametrize(("task", "settings"), CASES)
def test_the_specification_alone_gives_the_same_trees(task, settings, monkeypatch):
    record_as_release_2(monkeypatch)
    run = poul.Run.create("run", data=table(task, 0, 110), model="trees", seed=4, **SMALL | settings)
    run.train()
    if "slices" in settings:
        run.add(table(task, 200, 20))
        run.forget(ids=["p7"])
    audit, unseen = Audit(run.path), table(task, 500, 30).rows()
    assert audit.plan["learner"] == "trees/1"
    assert audit.shards[0].checkpoint()["splits"].any()
    found = audit.predict([row.tobytes() for row in unseen])
    assert found.tolist() == predictor_of(read_model(run.path)).predict(unseen).tolist()
