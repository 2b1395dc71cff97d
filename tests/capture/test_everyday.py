"""Balanced and weighted batches, a scaler and early stopping, which all depend on the members."""

from contextlib import suppress

import numpy as np
import pandas
import pytest
import torch
from torch import nn
from torch.utils.data import TensorDataset, WeightedRandomSampler

import poul
import verifier
from poul.engine.learner import Steps
from poul.engine.model import read_model
from poul.engine.network.drawing import Batches
from poul.engine.network.program.loading import load_program
from poul.engine.network.stopping import LOWEST_LOSS
from poul.engine.tables import load_recipe
from poul.learners.network.settings import drawing_by_weight, make_plan
from poul.protocol.errors import LimitExceeded
from poul.protocol.layout import Field, Layout
from poul.protocol.limits import Limits
from poul.protocol.schedule import Schedule
from poul.trainer.session import Session
from tests.runs import LAYOUT, arrays_of, record

ARRAYS = arrays_of(range(200))
X, Y = map(torch.from_numpy, ARRAYS.values())


def stage(learner=None, y=ARRAYS["y"], **settings):
    plan = make_plan({"shards": 1, "slices": 1, "batch_size": 20} | settings)
    schedule = Schedule(plan, 0, 0, bytes(32), np.arange(200, dtype=np.uint32))
    return Steps(learner, schedule, LAYOUT.join({"x": ARRAYS["x"], "y": y}), True)


def test_balanced_batches_draw_a_rare_class_half_the_time():
    rare = np.arange(200) % 20 == 7
    batches = Batches(stage(y=rare, balanced=True), LAYOUT)
    drawn = np.concatenate([batches(step) for step in range(200)])
    assert abs(rare[drawn].mean() - 0.5) < 0.03 and len(set(drawn)) == 200


def weighted_batches(weights, **settings):
    layout = Layout((*LAYOUT.fields, Field("w", "float32", role="weight")), "classification", 2)
    plan = drawing_by_weight(stage(**settings).schedule.plan)
    schedule = Schedule(plan, 0, 0, bytes(32), np.arange(200, dtype=np.uint32))
    return Batches(Steps(None, schedule, layout.join(ARRAYS | {"w": weights}), True), layout)


def test_members_are_drawn_and_judge_in_proportion_to_their_weights():
    weights = np.tile([0, 1e-3, 3e-3, np.nan, -1], 40)
    batches = weighted_batches(weights)
    drawn = np.concatenate([batches(step) for step in range(200)])
    assert np.bincount(drawn % 5, minlength=5) / len(drawn) == pytest.approx([0, 0.25, 0.75, 0, 0], abs=0.02)
    assert set(drawn % 5) == {1, 2}
    stopping = weighted_batches(weights, patience=1, validation_fraction=0.5)
    sound = np.where(stopping.schedule.held_out & (weights > 0), weights, 0)
    expected = sound / sound.sum() * stopping.schedule.held_out.sum()
    assert np.abs(np.bincount(stopping.judges, minlength=200) - expected).max() < 1.001


def test_a_samplers_weights_are_part_of_the_records(tmp_path):
    """Half of the labels are wrong, and have next to no weight."""
    wrong, ids = torch.arange(200) % 2 == 1, [f"p{number}" for number in range(200)]
    data, weights = TensorDataset(X, Y ^ wrong), torch.where(wrong, 0.01, 1.0)
    options = {"model": nn.Linear(6, 2), "epochs": 10, "lr": 0.1, "slices": 2, "seed": 1, "register": False}
    run = poul.Run.create(
        tmp_path / "run", data=data, ids=ids, weights=WeightedRandomSampler(weights, 200), **options
    )
    run.forget(ids="p4")
    more = TensorDataset(X[:2] + 1, Y[:2])
    with pytest.raises(poul.InputError, match="give weights= for these too"):
        run.add(more, ids=["a", "b"])
    run.add(more, ids=["a", "b"], weights=[0.5, 0])
    assert (poul.load(run.path)(X).argmax(1) == Y).float().mean() > 0.9
    assert verifier.verify(run.path).verdict == "accept"
    for given, cause in [
        (weights[1:], "200 numbers"),
        (-weights, "not negative"),
        (WeightedRandomSampler(weights, 200, replacement=False), "replacement=True"),
        (WeightedRandomSampler(weights, 50), "num_samples"),
    ]:
        with pytest.raises(poul.InputError, match=cause):
            poul.Run.create(tmp_path / "other", data=data, weights=given, **options)


def test_weights_that_only_balance_the_classes_store_no_count(tmp_path):
    y = (torch.arange(200) % 7 == 0).long()
    items = [{"x": x, "y": own, "share": 1 / (y == own).sum()} for x, own in zip(X, y, strict=True)]
    run = poul.Run.create(tmp_path / "run", data=items, weights="share", epochs=1)
    run.train()
    assert read_model(run.path).plan.balanced and [f.name for f in run.schema.layout.fields] == ["x", "y"]


def test_a_tables_column_of_weights_drives_the_sampling(tmp_path):
    frame = pandas.DataFrame({"x": X[:, 0], "y": np.arange(200) % 2, "w": np.arange(200) % 2 * 8.0 + 1})
    run = poul.Run.create(tmp_path / "run", data=frame, targets="y", weights="w", epochs=20, lr=0.01, seed=1)
    run.train()
    answers = poul.load(run.path).predict(frame[["x"]])
    assert np.mean([answer["probabilities"]["1"] for answer in answers]) == pytest.approx(0.9, abs=0.04)
    assert verifier.verify(run.path).verdict == "accept"


@pytest.mark.parametrize("settings", [{}, {"slices": 40, "epochs": 1}], ids=str)
@pytest.mark.parametrize("share", [0.1, 0.6, 0.99])
def test_the_checks_take_at_most_twice_the_stages_own_steps(share, settings):
    steps = stage(patience=1, validation_fraction=share, batch_size=2, **settings)
    batches, count = Batches(steps, LAYOUT), steps.schedule.steps
    checks = -(-count // batches.steps_between_checks)
    assert 0 < checks * -(-len(batches.judges) // 2) <= 2 * count


def test_a_pass_has_every_member_once_but_those_who_are_held_out():
    steps = stage(patience=1, validation_fraction=0.3)
    batches, trained = Batches(steps, LAYOUT), np.flatnonzero(~steps.schedule.held_out)
    drawn = np.concatenate([batches(step) for step in range(20)])
    first, second = drawn[: 2 * len(trained)].reshape(2, -1)
    assert 120 < len(trained) < 160 and sorted(first) == sorted(second) == list(trained)
    assert list(first) != list(second)


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    run = record(tmp_path_factory.mktemp("program") / "run", epochs=1, slices=1)
    return read_model(run.path).manifest.program


def test_the_checks_count_toward_an_auditors_limit(program):
    def loads(flops, **settings):
        with suppress(LimitExceeded):
            return load_program(program, stage(**settings).schedule.plan, Limits(step_flops=flops))

    enough = next(filter(loads, (2**power for power in range(40))))
    assert not loads(enough, patience=1) and loads(3 * enough, patience=1)


def test_training_stops_and_ends_on_its_best_weights(program):
    settings = {"epochs": 30, "patience": 2, "validation_fraction": 0.3, "lr": 0.03}
    noisy = np.where(np.arange(200) % 4, ARRAYS["y"], 1 - ARRAYS["y"])
    recipe = load_recipe(program, stage(**settings).schedule.plan)
    with recipe.context():
        learner = recipe.learner()
        learner.initialise(bytes(32), 0)
        steps, first_states = stage(learner, noisy, **settings), {}
        for step in range(steps.schedule.steps):
            loss = steps.take(step)
            first_states.setdefault(float(learner.state()[LOWEST_LOSS]), learner.state())
    last = learner.state()
    assert loss == 0 and last["optimizer/steps"] < steps.schedule.steps / 2
    best = first_states[min(filter(None, first_states))]
    assert best["optimizer/steps"] < last["optimizer/steps"]
    assert all(np.array_equal(last[name], best[name]) for name in last if name.startswith("model/"))


def test_with_a_moving_average_that_is_what_is_judged(program):
    """Both trainings move the same weights. The average lags, so it has the higher loss at first."""

    def first_loss(**settings):
        steps = stage(patience=1, validation_fraction=0.3, lr=0.01, **settings)
        recipe = load_recipe(program, steps.schedule.plan)
        with recipe.context():
            learner = recipe.learner()
            learner.initialise(bytes(32), 0)
            steps = Steps(learner, steps.schedule, steps.rows, True)
            for step in range(Batches(steps, LAYOUT).steps_between_checks):
                steps.take(step)
        return learner.state()

    raw, averaged = first_loss(), first_loss(ema=0.99)
    assert all(np.array_equal(raw[name], averaged[name]) for name in raw if name.startswith("model/"))
    assert averaged[LOWEST_LOSS] > 1.1 * raw[LOWEST_LOSS] > 0


def test_the_kernels_and_the_reference_agree_on_such_a_run(tmp_path, monkeypatch):
    monkeypatch.setattr("poul.fast.network.recipe.FAST_FROM", 0)
    run = record(
        tmp_path / "run", balanced=True, patience=1, validation_fraction=0.3, lr=0.1, ema=0.5, seed=1
    )
    run.forget(ids="person-00003")
    monkeypatch.setattr("poul.fast.network.recipe.FAST_FROM", 2**62)
    result = verifier.verify(run.path)
    assert (result.verdict, result.assurance) == ("accept", "exact")


def test_a_scaler_is_fitted_from_the_members_and_fills_in_nan(tmp_path):
    x = 1000 + 50 * X
    x[::10, 3] = torch.nan
    options = {"model": nn.Linear(6, 2), "standardize": True, "balanced": True, "epochs": 10, "lr": 0.1}
    run = poul.Run.create(tmp_path / "run", data=TensorDataset(x, Y), **options)
    for own in run.stages():
        for inputs, classes in own:
            own.optimizer.zero_grad()
            own.loss(own.model(inputs), classes).backward()
            own.optimizer.step()
    assert (poul.load(run.path)(x).argmax(1) == Y).float().mean() > 0.9
    assert verifier.verify(run.path).verdict == "accept"


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"patience": 1, "dp_noise": 1.0}, "a private plan has neither"),
        ({"patience": 1, "arithmetic": "native"}, "needs portable"),
        ({"patience": 1, "validation_fraction": 0.0}, "between 0 and 1"),
        ({"validation_fraction": 0.2}, "give patience too"),
    ],
)
def test_what_cannot_stop_early_is_refused(settings, cause):
    with pytest.raises(poul.InputError, match=cause):
        make_plan(settings)


class Rater(nn.Module):
    def __init__(self, bare):
        super().__init__()
        self.users = nn.Parameter(torch.zeros(20, 2)) if bare else nn.Embedding(20, 2)

    def forward(self, x):
        return self.users(x[:, 0]) if callable(self.users) else self.users[x[:, 0]]


@pytest.mark.parametrize("bare", [False, True])
def test_nor_can_a_model_that_looks_up_its_owners(tmp_path, bare):
    users = torch.arange(200) % 20
    options = {"data": TensorDataset(users[:, None], Y), "patience": 1, "init": {"users*": "zeros"}}
    with pytest.raises(poul.InputError, match=r"rows of their own in 'users.*Leave out patience"):
        poul.Run.create(tmp_path / "run", model=Rater(bare), owners=users.tolist(), **options)
    poul.Run.create(tmp_path / "run", model=Rater(bare), owners=[n // 4 for n in range(200)], **options)


@pytest.mark.parametrize(("share", "spoilt"), [(1e-12, False), (1 - 1e-12, False), (0.9, True)])
def test_patience_without_a_held_out_loss_fails_a_first_training_and_no_erasure(
    tmp_path, monkeypatch, share, spoilt
):
    monkeypatch.setattr("poul.trainer.train.coordinator.MOST_SKIPPED", 1)  # who is held out is chance
    x = X.clone()
    x[:12, 0] = torch.nan if spoilt else 0
    options = {"patience": 1, "validation_fraction": share, "epochs": 1, "batch_size": 2}
    run = poul.Run.create(tmp_path / "run", data=TensorDataset(x, Y), model=nn.Linear(6, 2), **options)
    for _ in range(2):
        with pytest.raises(poul.InputError, match="patience had no effect in shard 0"):
            run.train()
    assert run.forget(ids=[50]).pending == 0
    assert verifier.verify(run.path).verdict == "accept"


def sparsely_weighed(path, y=Y, weights=(1.0,) + (0.0,) * 199, **options):
    small = {"model": nn.Linear(6, 2), "epochs": 2, "slices": 8, "seed": 1, "register": False}
    return poul.Run.create(path, data=TensorDataset(X, y), weights=weights, **small | options)


@pytest.mark.parametrize("fast_from", [0, 2**62])
def test_a_stage_without_any_weight_changes_no_parameter(monkeypatch, tmp_path, fast_from):
    monkeypatch.setattr("poul.fast.network.recipe.FAST_FROM", fast_from)
    run = sparsely_weighed(tmp_path / "run")
    assert not any("no record" in text for text in run.train().warnings)
    before = poul.load(run.path)(X)
    with pytest.warns(poul.PoulWarning, match="shard 0 has no record left to train on"):
        assert run.forget(ids=[0]).pending == 0
    assert verifier.verify(run.path).verdict == "accept"
    model = read_model(run.path)
    with model.recipe.context():
        (learner := model.recipe.learner()).initialise(run_seed(run), 0)
    assert np.array_equal(
        poul.load(run.path).shard(0).state_dict()["weight"], learner.state()["model/weight"]
    )
    assert not torch.equal(before, poul.load(run.path)(X))


def run_seed(run):
    return Session.open(run._access).book.seed


def test_nor_does_a_record_without_weight_judge():
    batches = weighted_batches(np.zeros(200), patience=1, validation_fraction=0.5)
    assert batches.are_empty and not len(batches.judges)


def test_a_shard_without_any_weight_fails_a_first_training_and_no_erasure(tmp_path):
    run = sparsely_weighed(tmp_path / "run", shards=2)
    with pytest.raises(
        poul.InputError, match=r"has no record to train on.*Leave out the records of weight 0"
    ):
        run.train()
    with pytest.warns(poul.PoulWarning, match="no record left to train on"):
        assert run.forget(ids=[50]).pending == 0
