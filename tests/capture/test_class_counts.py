"""Weights that were computed from the classes' counts, in everyday spellings, and what replaces them."""

import numpy as np
import pandas
import pytest
import torch
import torch.nn.functional as F
from sklearn.utils.class_weight import compute_class_weight, compute_sample_weight
from torch import nn
from torch.utils.data import TensorDataset, WeightedRandomSampler

import poul
import verifier
from poul.engine.model import read_model

X = torch.randn(211, 4, generator=torch.Generator().manual_seed(0))
Y = torch.tensor([0] * 151 + [1] * 43 + [2] * 17)
RARE = (Y == 2).float()[:, None]
N, RATIO = np.array([151.0, 43, 17]), 194 / 17
FOLLOW = "follow the classes' counts"
BALANCING = {
    "1/n": 1 / N,
    "sklearn": compute_class_weight("balanced", classes=np.arange(3), y=Y.numpy()),
    "sum of 1": (1 / N) / (1 / N).sum(),
    "mean of 1, in float32": ((1 / N) / (1 / N).mean()).astype(np.float32),
    "float16": (211 / N).astype(np.float16),
    "printed": (211 / (3 * N)).round(2),
    "smoothed a little": 1 / (N + 0.3),
    "with an epsilon": 1 / (N + 0.01),
}
SPELLINGS = BALANCING | {
    "1/sqrt(n)": N**-0.5,
    "printed root": (N**-0.5).round(3),
    "smoothed": 1 / (N + 1),
    "a power": N**-0.75,
    "a logarithm": 1 / np.log(1.02 + N / 211),
    "effective number": 0.01 / (1 - 0.99**N),
    "the others' share": 1 - N / 211,
    "before a split": 1 / np.array([187, 59, 19]),
}


def create(path, y=Y, outputs=3, **options):
    given = {"data": TensorDataset(X[: len(y)], y), "model": nn.Linear(4, outputs), "epochs": 1}
    return poul.Run.create(path / "run", **given | options)


def refused(path, *arguments, **options):
    with pytest.raises(poul.InputError, match=FOLLOW) as error:
        create(path, *arguments, **options)
    assert not (path / "run").exists()
    return str(error.value)


@pytest.mark.parametrize("name", SPELLINGS)
def test_class_weights_in_any_spelling_are_refused(tmp_path, name):
    assert "balanced=True" in refused(tmp_path, class_weights=SPELLINGS[name].tolist())


@pytest.mark.parametrize("name", SPELLINGS)
def test_a_samplers_weights_balance_the_classes_or_are_refused(tmp_path, name):
    sampler = WeightedRandomSampler(SPELLINGS[name][Y.numpy()].tolist(), len(Y))
    if name in BALANCING:
        run = create(tmp_path, weights=sampler)
        assert not run.schema.layout.field_of("weight")
    else:
        refused(tmp_path, weights=sampler)


def test_round_counts_and_a_class_without_records_hide_nothing(tmp_path):
    tenth = (torch.arange(200) < 20).long()
    refused(tmp_path, tenth, 2, class_weights=[200 / 360, 200 / 40])
    refused(tmp_path, Y, 4, class_weights=[*1 / N, 1])
    halves = create(tmp_path, torch.arange(200) % 2, 2, weights=[1 / 100] * 200)
    assert not halves.schema.layout.field_of("weight")


def test_a_tables_column_of_balancing_weights_is_refused(tmp_path):
    frame = pandas.DataFrame({"x": X[:, 0], "y": Y, "w": compute_sample_weight("balanced", Y)})
    refused(tmp_path, data=frame, model="mlp", targets="y", weights="w")


class OwnLoss(nn.Linear):
    def __init__(self, weights):
        super().__init__(4, 3)
        self.register_buffer("shares", torch.tensor(weights, dtype=torch.float32))

    def forward(self, x, y=None):
        logits = super().forward(x)
        return {"logits": logits} | ({} if y is None else {"loss": F.cross_entropy(logits, y, self.shares)})


@pytest.mark.parametrize("base", [False, True])
def test_so_are_those_of_a_model_that_computes_its_own_loss(tmp_path, base):
    refused(tmp_path, model=OwnLoss(1 / N), init={"shares": "present"}, base=base)
    create(tmp_path, model=OwnLoss([1, 3.5, 9]), init={"shares": "present"}, base=base)


def test_and_those_of_a_label_for_each_position(tmp_path):
    loss = nn.CrossEntropyLoss(torch.tensor(1 / N).float())
    model = nn.Sequential(nn.Linear(4, 6), nn.Unflatten(1, (3, 2)))
    remedy = refused(tmp_path, Y[:, None].repeat(1, 2), model=model, loss=loss, init={"loss.*": "present"})
    assert "balanced" not in remedy


def by_function(ratio):
    return lambda out, y: F.binary_cross_entropy_with_logits(out, y, pos_weight=torch.tensor(ratio))


def by_hand(ratio):
    return lambda out, y: (ratio * y * F.softplus(-out) + (1 - y) * F.softplus(out)).mean()


@pytest.mark.parametrize("ratio", [RATIO, round(RATIO, 2), RATIO**0.5, 211 / 34], ids=str)
def test_the_weight_of_the_positives_is_refused_wherever_it_stands(tmp_path, ratio):
    module = nn.BCEWithLogitsLoss(pos_weight=torch.tensor([ratio]))
    assert "balanced=True" in refused(tmp_path, RARE, 1, loss=module, init={"loss.pos_weight": "present"})
    refused(tmp_path, RARE, 1, loss=by_function(ratio))
    refused(tmp_path, RARE, 1, loss=by_hand(ratio))
    refused(tmp_path, RARE, 1, task="multilabel", class_weights=[ratio])


def test_with_several_labels_the_remedy_is_round_weights(tmp_path):
    labels, declared = F.one_hot(Y)[:, 1:].float(), {"init": {"loss.pos_weight": "present"}}
    for weights in (211 / N[1:] - 1, (211 / N[1:] - 1).round(2), [422 / 60 - 1]):
        loss = nn.BCEWithLogitsLoss(pos_weight=torch.tensor(weights).float())
        assert "balanced" not in refused(tmp_path, labels, 2, loss=loss, **declared)
    with pytest.raises(poul.InputError, match=r"one class for each record.*class_weights"):
        create(tmp_path, labels, 2, loss=nn.BCEWithLogitsLoss(), balanced=True)


@pytest.mark.parametrize(
    "options",
    [
        {"class_weights": [1, 3.5, 8.9]},
        {"class_weights": [1, 12.5, 125]},
        {"class_weights": [1 / 3, 1, 2]},
        {"weights": torch.tensor([1, 3.5, 20])[Y]},
        {"weights": X[:, 0].abs()},
        {"loss": nn.CrossEntropyLoss(label_smoothing=0.1)},
        {"y": RARE, "outputs": 1, "loss": by_function(11.0)},
        {"y": RARE, "outputs": 1, "loss": by_hand(12.5)},
    ],
    ids=range(8),
)
def test_weights_that_a_person_chose_are_sealed(tmp_path, options):
    create(tmp_path, **options)


def squeezed(out, y):
    return F.binary_cross_entropy_with_logits(out.squeeze(1), y.float())


@pytest.mark.parametrize(
    ("y", "loss"),
    [(RARE, nn.BCEWithLogitsLoss()), (RARE[:, 0].long(), squeezed), (RARE[:, 0].bool(), squeezed)],
    ids=["column", "whole numbers", "flags"],
)
@pytest.mark.parametrize("by_sampler", [False, True])
def test_one_logit_is_trained_on_balanced_batches(tmp_path, y, loss, by_sampler):
    options = {"weights": torch.where(Y == 2, 1 / 17, 1 / 194)} if by_sampler else {"balanced": True}
    run = create(tmp_path, y, 1, loss=loss, **options | {"epochs": 10, "slices": 1})
    drawn = []
    for stage in run.stages():
        for x, own in stage:
            stage.optimizer.zero_grad()
            stage.loss(stage.model(x), own).backward()
            stage.optimizer.step()
            drawn.append(own.float().mean())
    assert np.mean(drawn) == pytest.approx(0.5, abs=0.05) and read_model(run.path).plan.balanced
    assert verifier.verify(run.path).verdict == "accept"


def test_amounts_are_no_classes(tmp_path):
    for loss in (nn.MSELoss(), lambda out, y: (out - y).abs().mean()):
        with pytest.raises(poul.InputError, match="one class for each record"):
            create(tmp_path, X[:, :1], 1, loss=loss, balanced=True)
