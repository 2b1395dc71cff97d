"""The fast path gives the reference's bits, and poul goes on without it."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch

from poul.engine.network.portable import functions
from poul.engine.trees.answers import exp
from poul.fast.trees import grower, recipe
from poul.protocol.files.tensors import tensors_digest
from poul.protocol.layout import Field
from poul.selftest import trees as selftest
from tests.engine.trees.support import arrays_of, layout_of, predict, recipe_of, reference_of, stage, train
from tests.runs import cli

CHOICES = {
    "max_delta_step": (0.0, 0.0, 0.3),
    "boost_from_average": (True, True, False),
    "bin_construct_sample_cnt": (200_000, 200_000, 50),
    "early_stopping_round": (0, 0, 1),
    "validation_fraction": (0.3,),
    "metric": (None, None, "l1", "l2"),
    "alpha": (0.2, 0.9),
    "num_leaves": (2, 5, 12),
    "max_depth": (-1, -1, 1, 3),
    "learning_rate": (0.1, 1.0, 100.0),
    "min_data_in_leaf": (1, 1, 4),
    "min_sum_hessian_in_leaf": (0.0, 1e-3, 0.5),
    "min_gain_to_split": (0.0, 0.0, 0.2),
    "lambda_l1": (0.0, 0.0, 0.4),
    "lambda_l2": (0.0, 1.5),
    "feature_fraction": (1.0, 0.5),
    "bagging_fraction": (1.0, 1.0, 0.6, 0.05),
    "bagging_freq": (1, 2),
    "max_bin": (2, 7, 255, 400),
    "min_data_in_bin": (1, 3),
    "max_cat_to_onehot": (1, 4),
    "max_cat_threshold": (1, 3, 32),
    "min_data_per_group": (1, 6),
    "cat_l2": (0.0, 2.0),
    "cat_smooth": (0.5, 3.0),
}
TASKS = [
    ("classification", 2),
    ("classification", 4),
    ("multilabel", 2),
    ("regression", 1),
    ("regression", 2),
]
AWKWARD = [np.nan, np.inf, -np.inf, 0.0, 1e-45, -1e-45, 3.4e38, -3.4e38, 1.0, 1.0000001]


def drawn_case(seed):
    """Ties, missing values and extremes are far more frequent here than in life."""
    rng = np.random.default_rng(seed)

    def pick(options):
        return options[rng.integers(len(options))]

    def numbers(shape, awkward):
        plain = rng.normal(size=shape).round(pick((0, 1, 6)))
        return np.where(rng.random(shape) < pick((0, 0.1, 0.9)), rng.choice(awkward, shape), plain)

    (task, outputs), count = pick(TASKS), pick((1, 2, 9, 64, 64, 200, 200, 1500 if seed % 4 else 11_000))
    scores = 1 if (task, outputs) == ("classification", 2) else outputs
    more = [Field("weight", "float32", role="weight"), Field("offset", "float64", (scores,), role="offset")]
    shape, dtype = pick([(3, 0), (0, 2), (2, 2), (2, 2), (19, 2)]), pick(("float32", "float64"))
    layout = layout_of(task, outputs, *shape, dtype, [field for field in more if rng.random() < 0.3])
    widths = {field.name: field.shape for field in layout.fields}
    arrays = {
        "numbers": numbers((count, *widths.get("numbers", ())), AWKWARD),
        "categories": rng.integers(-1, pick((2, 12, 400)), (count, 2)) * (2**54 + 1),
        "y": rng.integers(0, outputs, (count, *widths["y"])),
        "weight": np.abs(numbers(count, AWKWARD)),
        "offset": numbers((count, scores), AWKWARD),
    }
    if task == "regression":
        arrays["y"] = numbers((count, outputs), AWKWARD) + pick((0, 3))
    weights = (
        ()
        if task == "regression" or seed % 2
        else tuple(rng.choice([1e-6, 0.3, 1, 7, 1e6], outputs).tolist())
    )
    settings = {name: pick(options) for name, options in CHOICES.items()}
    if task == "regression":
        settings["objective"] = pick(("l2", "l1", "huber", "quantile", "poisson", "gamma", "tweedie"))
    elif outputs == 2 and not seed % 3:
        settings |= {"is_unbalance": True, "metric": "auc"}
    settings["calibrate"] = settings.get("objective", "gamma") in ("gamma", "poisson") and rng.random() < 0.3
    if settings.get("objective") not in ("l1", "quantile") and rng.random() < 0.4:
        settings["monotone_constraints"] = [*rng.integers(-1, 2, shape[0]), *[0] * shape[1]]
    return recipe_of(layout, weights, num_iterations=3, **settings), layout.join(arrays)


def outcome(recipe, rows, threads=1):
    known = rows[: max(1, len(rows) * 9 // 10)]
    owners = np.random.default_rng(0).integers(0, 2**64, len(known) // 3 + 1, np.uint64).repeat(3)
    learner, step_losses = train(recipe, known, threads=threads, owners=owners[: len(known)])
    recipe.check_state(learner.state())
    more = {"losses": np.array(step_losses), "predictions": predict(recipe, rows, learner)}
    assert all(np.isfinite(array).all() for array in more.values())
    return learner.state() | more


def test_both_paths_give_the_same_bits_on_any_number_of_threads(monkeypatch):
    monkeypatch.setattr(grower, "PART_CELLS", 1)
    assert recipe.kernels_work()
    splits = 0
    for seed in range(int(os.environ.get("POUL_TREE_CASES", "250"))):
        fast, rows = drawn_case(seed)
        ours, specified = (
            outcome(fast, rows, threads=(1, 1, 2, 3, 1)[seed % 5]),
            outcome(reference_of(fast), rows),
        )
        assert tensors_digest(ours) == tensors_digest(specified), seed
        splits += len(ours["column"])
    assert splits > 1000


@pytest.mark.parametrize("reference", [False, True])
def test_a_checkpoint_continues_to_the_same_bits(reference):
    trees, rows = recipe_of(layout_of(), bagging_fraction=0.7), layout_of().join(arrays_of())
    trees = reference_of(trees) if reference else trees
    whole, expected = train(trees, rows)
    learner, found = trees.learner(), []
    for step in range(4):
        with trees.context():
            found.append(stage(learner, rows).take(step))
        state, learner = learner.state(), trees.learner()
        learner.load(state)
    assert found == expected and tensors_digest(learner.state()) == tensors_digest(whole.state())


def test_the_exponential_is_that_of_portable_arithmetic():
    x = np.linspace(-60, 60, 100_001, dtype=np.float32)
    assert np.array_equal(exp(x.astype(np.float64)), functions.exp(torch.from_numpy(x)).numpy())


def test_the_selftest_covers_both_paths():
    result = cli("selftest", "--json")
    assert result["fast_path"] and result["checks"]["trees, regression"]


def test_kernels_that_give_other_bits_are_not_used(monkeypatch):
    monkeypatch.setattr(grower, "curvature", lambda program: 1.1)
    monkeypatch.setattr(selftest, "passes", selftest.passes.__wrapped__)
    with pytest.warns(UserWarning, match="fail `poul selftest`"):
        assert not recipe.kernels_work.__wrapped__()


def test_without_numba_the_reference_takes_over(monkeypatch):
    trees, rows = recipe_of(layout_of()), layout_of().join(arrays_of())
    expected = tensors_digest(outcome(trees, rows))
    monkeypatch.setitem(sys.modules, "poul.fast.trees.grower", None)
    monkeypatch.setattr(selftest, "passes", selftest.passes.__wrapped__)
    monkeypatch.setattr(recipe, "kernels_work", recipe.kernels_work.__wrapped__)
    with pytest.warns(UserWarning, match="kernels cannot be used"):
        assert tensors_digest(outcome(trees, rows)) == expected


def test_a_kernel_that_cannot_be_cached_still_runs():
    """numba has no place to cache a function that is in no file."""
    script = "from poul.fast.compiling import kernel; print(kernel(eval('lambda x: x + 1'))(2))"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert done.stdout == "3\n" and "NUMBA_CACHE_DIR" in done.stderr
