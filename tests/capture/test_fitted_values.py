"""No value that was fitted on the records reaches the program, and ordinary constants do."""

import dataclasses
import functools
import math
import re
from types import ModuleType, SimpleNamespace

import numpy as np
import pandas
import pytest
import torch
import torch.nn.functional as F
from sklearn.preprocessing import StandardScaler
from torch import nn

import poul
from tests.capture.test_nothing_ignored import X, create

MEAN, ARRAY = X.mean(0), X.numpy().astype(float).mean(0)
MEDIANS = (1000 * X).abs().median(0).values.round()
TYPED = [0.4914, 0.4822, 0.4465, -0.247, 2.5e-1, 12]
statistics = ModuleType("fitted_statistics")
statistics.MEAN = MEAN


class Net(nn.Linear):
    def __init__(self, prepare, held=None):
        super().__init__(6, 2)
        self.prepare, self.held = prepare, held

    def forward(self, x):
        return super().forward(self.prepare(self, x))


@dataclasses.dataclass(slots=True)
class Config:
    mean: object

    @property
    def shift(self):
        return -self.mean


def centred(x):
    return x - MEAN


@functools.cache
def cached():
    return ARRAY * 2


def closed_over(centre):
    return lambda net, x: x - centre


def floats(values):
    return torch.from_numpy(values.astype(np.float32))


SCALER = StandardScaler().fit(X.numpy())
ROUTES = {
    "dataclass": ("held.mean", lambda net, x: x - net.held.mean, Config(MEAN)),
    "property": ("held.mean", lambda net, x: x + floats(net.held.shift), Config(ARRAY)),
    "nested": ("held.a.mean", lambda net, x: x - net.held.a.mean, SimpleNamespace(a=Config(MEAN))),
    "scaler": ("held.mean_", lambda net, x: x - floats(net.held.mean_), SCALER),
    "computed": ("held.scale_", lambda net, x: x * floats(1 / net.held.scale_[None]), SCALER),
    "element": ("held.scale_", lambda net, x: x / float(net.held.scale_[0]), SCALER),
    "series": ("held", lambda net, x: x - floats(net.held.values), pandas.Series(ARRAY)),
    "helper": ("MEAN", lambda net, x: centred(x), None),
    "cache": ("ARRAY", lambda net, x: x - floats(cached()), None),
    "closure": ("centre", closed_over(MEAN), None),
    "module": ("statistics.MEAN", lambda net, x: x - statistics.MEAN, None),
    "folded": ("MEAN", lambda net, x: x - MEAN.sin(), None),
    "list": ("held", lambda net, x: x - torch.tensor(net.held), MEAN.tolist()),
    "list in a dict": ("held", lambda net, x: x - torch.tensor(net.held["a"]), {"a": MEAN.tolist()}),
    "medians": ("held", lambda net, x: x - torch.tensor(net.held), MEDIANS.tolist()),
    "whole medians": ("held", lambda net, x: x - torch.tensor(net.held), MEDIANS.long().tolist()),
}


@pytest.mark.parametrize("route", ROUTES)
def test_a_fitted_value_must_be_declared_by_whatever_route_it_is_read(tmp_path, route):
    name, prepare, held = ROUTES[route]
    with pytest.raises(poul.InputError, match=re.escape(f"pass init={{'{name}': 'present'}}")):
        create(tmp_path / "run", Net(prepare, held))
    create(tmp_path / "run", Net(prepare, held), init={name: "present"})


def test_nor_does_a_hook_hide_one(tmp_path):
    model = nn.Linear(6, 2)
    model.register_forward_pre_hook(lambda _, inputs: centred(*inputs))
    with pytest.raises(poul.InputError, match="'MEAN' would go into the public log"):
        create(tmp_path / "run", model)


class Weighted:
    def __init__(self, weight):
        self.weight = weight

    def __call__(self, logits, y):
        return F.cross_entropy(logits, y, torch.as_tensor(self.weight))


@pytest.mark.parametrize("weight", [X.std(0)[:2], X.std(0)[:2].tolist()], ids=["tensor", "list"])
def test_nor_does_a_loss_that_is_an_object(tmp_path, weight):
    with pytest.raises(poul.InputError, match=r"'loss\.weight' would go into the public log"):
        create(tmp_path / "run", nn.Linear(6, 2), loss=Weighted(weight))
    chosen = [1.0, 5.0] if isinstance(weight, list) else torch.tensor([1.0, 5.0])
    create(tmp_path / "run", nn.Linear(6, 2), loss=Weighted(chosen), init={"loss.weight": "present"})


def test_nor_does_a_frozen_parameter_in_a_base_of_the_present_weights(tmp_path):
    centring = Net(lambda net, x: x - net.held, nn.Parameter(MEAN.clone(), requires_grad=False))
    model = nn.Sequential(centring.requires_grad_(False), nn.Linear(2, 2))
    with pytest.raises(poul.InputError, match=r"of '0\.held' would stay in every release"):
        create(tmp_path / "run", model, base=True)
    create(tmp_path / "run", model, base=True, init={"0.held": "present"})
    assert MEAN.numpy().tobytes() not in (tmp_path / "run/log.bin").read_bytes()


def positions(x):
    return x + torch.arange(6.0).sin()


def keeping_attention(net, x):
    net.attention = x.softmax(1)
    return positions(net.attention)


ORDINARY = {
    "literals": (lambda net, x: x - torch.tensor([0.485, 0.456, 0.406, 0.1, 0.2, 0.3]), None),
    "typed attribute": (lambda net, x: x - torch.tensor(net.held), [0.13, 0.27] * 3),
    "typed global": (lambda net, x: x - torch.tensor(TYPED), None),
    "typed setting": (lambda net, x: x - torch.tensor(net.held.mean), Config(tuple(TYPED))),
    "columns": (lambda net, x: positions(x[:, net.held]), list(range(5, -1, -1))),
    "mask": (lambda net, x: positions(x) @ floats(net.held.mean), Config(np.tril(np.ones((6, 6))))),
    "scale": (lambda net, x: positions(x) * net.held, 1 / math.sqrt(6)),
    "unread scaler": (lambda net, x: positions(x), SCALER),
    "kept result": (keeping_attention, None),
}


@pytest.mark.parametrize("name", ORDINARY)
def test_ordinary_constants_need_no_rule(tmp_path, name):
    create(tmp_path / "run", Net(*ORDINARY[name]))
