"""What a script says is honoured or refused, and the defaults train on everyone."""

import copy
from collections import Counter
from functools import partial

import numpy as np
import pandas
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import TensorDataset

import poul
import verifier
from poul.engine.model import read_model
from poul.learners.network.settings import make_plan
from poul.learners.network.sizing import FROM_SCRATCH, sized
from poul.protocol.schedule import ShardMembers, schedules, shard_steps
from tests.protocol.stranger import Stranger
from tests.runs import arrays_of

X, Y = map(torch.from_numpy, arrays_of(range(100)).values())
SHORT = {"epochs": 2, "batch_size": 20}


def create(path, model, x=X, **options):
    return poul.Run.create(path, data=TensorDataset(x, Y), model=model, **SHORT | options)


def network():
    return nn.Sequential(nn.Linear(6, 8), nn.ReLU(), nn.Linear(8, 2))


def test_loaded_weights_are_refused_until_the_user_chooses(tmp_path):
    trained, loaded = network(), network()
    optimizer = torch.optim.Adam(trained.parameters(), 0.02)
    for _ in range(30):
        optimizer.zero_grad()
        F.cross_entropy(trained(X), Y).backward()
        optimizer.step()
    loaded.load_state_dict(trained.state_dict())
    for model in (loaded, copy.deepcopy(loaded)):
        with pytest.raises(poul.InputError, match=r"look trained.*base=True"):
            create(tmp_path / "run", model)
    create(tmp_path / "run", loaded, base=True, lr=0.0).train()
    assert torch.allclose(poul.load(tmp_path / "run")(X), trained(X).softmax(1), atol=1e-4)


def test_learnt_embeddings_are_refused_and_drawn_ones_are_not(tmp_path):
    def model(table):
        embedding = nn.Embedding.from_pretrained(table, freeze=False)
        return nn.Sequential(embedding, nn.Flatten(), nn.Linear(3 * 16, 2))

    words, drawn = torch.randint(200, (len(Y), 3)), 0.4 * torch.randn(200, 16)
    with pytest.raises(poul.InputError, match=r"look trained, as 0\.weight does"):
        create(tmp_path / "run", model(drawn + 0.2 * torch.randn(16)), words)
    create(tmp_path / "run", model(drawn), words)


def test_an_initialiser_is_not_taken_for_training(tmp_path):
    model = network()
    nn.init.kaiming_normal_(model[0].weight)
    nn.init.xavier_normal_(model[2].weight, gain=3)
    nn.init.constant_(model[2].bias, 2)
    assert "present weights are not used" in " ".join(create(tmp_path / "run", model).warnings)


def test_a_module_as_it_was_built_gets_no_warning_about_its_weights(tmp_path):
    def warnings(name, model):
        return " ".join(create(tmp_path / name, model, torch.randint(9, (len(Y), 3))).warnings)

    def model():
        return nn.Sequential(nn.Embedding(9, 2, padding_idx=0), nn.Flatten(), nn.LayerNorm(6), network())

    loaded = model()
    loaded[0].load_state_dict(model()[0].state_dict())
    assert "weights" not in warnings("fresh", model())
    assert "has set 0.weight" in warnings("loaded", loaded)


class Centred(nn.Linear):
    def __init__(self, mean):
        super().__init__(6, 2)
        self.mean = mean

    def forward(self, x):
        return super().forward(x - self.mean)


@pytest.mark.parametrize("mean", [nn.Buffer(X.mean(0)), nn.Buffer(X.mean()), X.mean(0)], ids=range(3))
def test_a_tensor_that_may_come_from_the_data_must_be_declared(tmp_path, mean):
    with pytest.raises(poul.InputError, match=r"public log.*init=\{'mean': 'present'\}"):
        create(tmp_path / "run", Centred(mean))
    assert not (tmp_path / "run").exists()
    create(tmp_path / "run", Centred(mean), init={"mean": "present"})


def test_nor_does_a_base_of_the_present_weights_take_it_along(tmp_path):
    model = nn.Sequential(Centred(nn.Buffer(X.mean(0))), nn.BatchNorm1d(2))
    model(X)
    with pytest.raises(poul.InputError, match=r"of '0.mean' would stay in every release"):
        create(tmp_path / "run", model, base=True)
    create(tmp_path / "run", model, base=True, init={"0.mean": "present"})
    assert X.mean(0).numpy().tobytes() not in (tmp_path / "run/log.bin").read_bytes()


CHOSEN, COUNTS = torch.tensor([1.0, 5.0]), Y.bincount()
LISTED = COUNTS.tolist()


@pytest.mark.parametrize(
    ("loss", "name"),
    [
        (nn.CrossEntropyLoss(CHOSEN), "loss.weight"),
        (partial(F.cross_entropy, weight=CHOSEN), "loss.weight"),
        (lambda logits, y: F.cross_entropy(logits, y, CHOSEN), "CHOSEN"),
    ],
    ids=range(3),
)
def test_a_tensor_of_the_loss_must_be_declared(tmp_path, loss, name):
    with pytest.raises(poul.InputError, match=f"of '{name}' would go into the public log.*balanced=True"):
        create(tmp_path / "run", network(), loss=loss)
    create(tmp_path / "run", network(), loss=loss, init={name: "present"})


@pytest.mark.parametrize(
    "options",
    [
        {"class_weights": (50 / COUNTS).tolist()},
        {
            "loss": lambda logits, y: F.cross_entropy(logits, y, torch.tensor(LISTED) ** -0.5),
            "init": {"LISTED": "present"},
        },
        {"loss": nn.CrossEntropyLoss(1 / COUNTS), "init": {"loss.weight": "present"}},
    ],
    ids=range(3),
)
def test_class_weights_that_follow_the_counts_never_reach_the_log(tmp_path, options):
    with pytest.raises(poul.InputError, match=r"follow the classes' counts.*balanced=True"):
        create(tmp_path / "run", network(), **options)
    assert not (tmp_path / "run").exists()


MEAN = X.mean(0)


class CentredFromOutside(nn.Linear):
    def forward(self, x):
        return super().forward(x - MEAN)


class CentredByNumpy(Centred):
    def forward(self, x):
        return nn.Linear.forward(self, x - torch.tensor(self.mean["x"]))


@pytest.mark.parametrize(
    ("model", "name"),
    [(CentredFromOutside(6, 2), "MEAN"), (CentredByNumpy({"x": X.numpy().mean(0)}), "mean")],
)
def test_so_must_a_global_variable_and_an_array_in_a_container(tmp_path, model, name):
    with pytest.raises(poul.InputError, match=f"the values of '{name}' would go into the public log"):
        create(tmp_path / "run", model)
    create(tmp_path / "run", model, init={name: "present"})


def test_a_second_result_must_be_chosen_or_left_out(tmp_path):
    class Both(nn.Linear):
        def forward(self, x):
            return super().forward(x), x * 2

    options = {"loss": lambda results, y: F.cross_entropy(results[0], y)}
    with pytest.raises(poul.InputError, match="leave out '1'"):
        create(tmp_path / "run", Both(6, 2), **options)
    create(tmp_path / "run", Both(6, 2), outputs=0, task="classification", **options).train()
    assert torch.allclose(poul.load(tmp_path / "run")(X).sum(1), torch.ones(100))


def test_many_skipped_steps_fail_a_first_training_and_no_erasure(tmp_path):
    x = X.clone()
    x[::10, 2] = torch.nan
    run = create(tmp_path / "run", network(), x, ids=list(map(str, range(100))))
    with pytest.raises(poul.InputError, match="of 10 steps gave no finite result"):
        run.train()
    assert run.forget(ids="1").pending == 0
    assert verifier.verify(run.path).verdict == "accept"


def test_a_data_set_s_classes_are_weighed_by_their_numbers(tmp_path):
    create(tmp_path / "run", network(), class_weights={0: 50}, lr=0.05).train()
    assert poul.load(tmp_path / "run")(X)[:, 0].mean() > 0.7
    with pytest.raises(poul.InputError, match="the classes are 0, 1"):
        create(tmp_path / "other", network(), class_weights={2: 50})


@pytest.mark.parametrize(
    "given",
    [
        {},
        {"epochs": 1},
        {"slices": 50},
        {"shards": 7},
        {"epochs": 1, "slices": 2},
        {"epochs": 1, "slices": 30},
    ],
    ids=str,
)
@pytest.mark.parametrize("records", [30, 6400, 60_000])
def test_every_member_is_trained_on(records, given):
    plan = make_plan(sized(given, records, 64, FROM_SCRATCH))
    count = records // plan.shards
    slices = np.sort(np.random.default_rng(0).integers(plan.slices + 1, size=count))  # one was added
    positions = np.arange(count, dtype=np.uint32)
    members = ShardMembers(positions, slices, np.zeros((count, 32), np.uint8), np.zeros(count, np.uint64))
    stages = list(schedules(plan, bytes(32), 0, members))
    batches = [stage.batch(step) for stage in stages for step in range(stage.steps)]
    assert len(np.unique(batches)) == count
    assert [s.steps for s in stages] == list(shard_steps(plan, Counter(slices.tolist())).values())
    assert plan.shards == given.get("shards", 3 if records == 60_000 else 1)


@pytest.mark.parametrize(
    ("shape", "given", "epochs"),
    [((1, 2, 3), {}, 20), ((6,), {}, 10), ((1, 2, 3), {"base": True}, 10), ((1, 2, 3), {"epochs": 3}, 3)],
)
def test_images_are_trained_for_longer(tmp_path, shape, given, epochs):
    data = TensorDataset(torch.rand(400, *shape), torch.arange(400) % 2)
    model = nn.Sequential(nn.Flatten(), nn.Linear(6, 2))
    run = poul.Run.create(tmp_path / "run", data=data, model=model, batch_size=4, **given)
    run.train()
    assert read_model(run.path).plan.epochs == epochs


def test_a_run_of_short_stages_trains_what_it_owes_and_verifies(tmp_path):
    run = create(
        tmp_path / "run", network(), epochs=1, slices=6, batch_size=4, ids=list(map(str, range(100)))
    )
    run.train()
    owed, outcome = run.forget(ids="1", dry_run=True).owed_steps, run.forget(ids="1")
    assert owed == outcome.steps
    assert read_model(run.path).plan.sampler == "permutations/2"
    assert Stranger(run.path).check_evidence() == outcome.model_digest
    assert verifier.verify(run.path).verdict == "accept"


def test_true_and_false_are_one_with_1_and_0(tmp_path):
    frame = pandas.DataFrame({"member": Y.bool(), "y": Y})
    run = poul.Run.create(tmp_path / "run", data=frame, targets="y", lr=0.05, **SHORT)
    run.train()
    model, respelt = poul.load(run.path), frame.astype(int)
    assert [answer["prediction"] for answer in model.predict(respelt)] == list(map(str, Y.tolist()))
    assert model.predict({"member": 1}) == model.predict({"member": True})
    with pytest.raises(poul.InputError, match="has learnt column 'member' as true and false"):
        run.add(respelt)
    assert run.add(frame[:9], defer=True).added == 9


def test_a_vocabulary_keeps_only_what_five_owners_share(tmp_path):
    owners = [f"p{number // 10}" for number in range(100)]
    shops = ["four"] * 40 + ["five"] * 50 + ["one"] * 10
    frame = pandas.DataFrame({"who": owners, "shop": shops, "x": X[:, 0], "y": Y})
    run = poul.Run.create(tmp_path / "run", data=frame, targets="y", owners="who", **SHORT)

    def kept():
        (shard,) = read_model(run.path).shards.values()
        return sum(np.count_nonzero(keys) for name, keys in shard.items() if name.endswith("/keys"))

    run.train()
    assert kept() == 1
    run.forget(owners="p5")
    assert kept() == 0
    assert verifier.verify(run.path).verdict == "accept"
