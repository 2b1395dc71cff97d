import contextlib
import copy
import csv

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Subset, TensorDataset, WeightedRandomSampler, default_collate

import poul
from poul.engine.model import read_model
from tests.hooks.models import Net, create, honest, points, twin

L = pytest.importorskip("lightning")

import torchmetrics  # noqa: E402

from poul.hooks.lightning import fit, settings  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:lightning", "ignore::FutureWarning")


class Classifier(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = Net()
        self.accuracy = torchmetrics.Accuracy("multiclass", num_classes=3)

    def forward(self, x):
        return self.net(x)

    def training_step(self, batch, _):
        logits = self(batch[0])
        self.log("accuracy", self.accuracy(logits, batch[1]), on_epoch=True)
        return F.cross_entropy(logits, batch[1])

    def validation_step(self, batch, _):
        self.log("held_out", F.cross_entropy(self(batch[0]), batch[1]))

    test_step = validation_step

    def predict_step(self, batch, _):
        return self(batch[0]).softmax(1)

    def on_train_batch_end(self, *_):
        self.batches_seen = self.global_step  # no setting, though it looks like one

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), lr=0.01)


def trainer(**options):
    quiet = dict.fromkeys(
        ("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False
    )
    return L.Trainer(accelerator="cpu", **quiet | options)


@pytest.fixture(scope="module")
def sealed(tmp_path_factory):
    directory, module = tmp_path_factory.mktemp("sealed"), Classifier()
    run = create(directory / "run", model=module.net, optimizer=module.configure_optimizers())
    return run, twin(run, directory / "trained").train()


def test_fit_gives_the_weights_of_train_and_keeps_logs_metrics_and_callbacks(arithmetic, tmp_path):
    module = Classifier()
    options = {"arithmetic": arithmetic, "micro_batches": 2, "clip": 0.5}
    run = create(model=module, optimizer=module.configure_optimizers(), **options)
    other, held_out = twin(run), DataLoader(points(10, seed=2), batch_size=5)
    fitting = trainer(
        max_epochs=3,
        accumulate_grad_batches=2,
        gradient_clip_val=0.5,
        logger=L.pytorch.loggers.CSVLogger(tmp_path, name="", version="logs"),
        log_every_n_steps=1,
        callbacks=[L.pytorch.callbacks.LearningRateMonitor("step")],
    )
    outcome = fit(run, fitting, module, val_dataloaders=held_out)
    assert outcome.model_digest == other.train().model_digest
    assert fitting.global_step == outcome.steps
    with (tmp_path / "logs/metrics.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [sum(bool(row[name]) for row in rows) for name in ("held_out", "accuracy_epoch")] == [4, 4]
    assert max(float(row["lr-PlannedOptimizer"] or 0) for row in rows) == 0.01
    assert not vars(module).keys() & {"forward", "configure_optimizers", "train_dataloader"}

    run.forget(ids="p17", defer=True)
    assert fit(run, fitting, module).model_digest == other.forget(ids="p17").model_digest
    assert fit(run, fitting, module).steps == 0


def test_a_datamodule_validates_and_an_interrupted_run_goes_on(sealed):
    class Data(L.LightningDataModule):
        def val_dataloader(self):
            return DataLoader(points(10, seed=2), batch_size=5)

    run = twin(sealed[0])
    for stage in run.stages():
        honest(stage)
        break
    fitting = trainer()
    outcome = fit(run, fitting, Classifier(), datamodule=Data())
    assert (outcome.model_digest, outcome.steps) == (sealed[1].model_digest, sealed[1].steps - stage.steps)
    assert "held_out" in fitting.callback_metrics


def test_every_setting_that_cannot_be_replayed_is_refused_at_once(sealed):
    stopping = L.pytorch.callbacks.EarlyStopping("held_out")
    with pytest.raises(
        poul.InputError, match=r"(?s)precision.*max_steps.*limit_train_batches.*EarlyStopping"
    ):
        fit(
            sealed[0],
            trainer(precision="bf16-mixed", max_steps=5, limit_train_batches=1, callbacks=[stopping]),
            None,
        )
    with pytest.raises(poul.InputError, match=r"(?s)epochs=3.*clip=0.*micro_batches=1"):
        fit(sealed[0], trainer(max_epochs=9, gradient_clip_val=1, accumulate_grad_batches=2), Classifier())


class Scheduled(Classifier):
    def configure_optimizers(self):
        optimizer = super().configure_optimizers()
        return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1)]


class Faster(Classifier):
    def configure_optimizers(self):
        return {"optimizer": torch.optim.AdamW(self.parameters(), lr=0.5)}


class Wider(Classifier):
    def __init__(self):
        super().__init__()
        self.net.head = nn.Linear(16, 4)


class Rewired(Classifier):
    def __init__(self):
        super().__init__()
        self.net.drop = nn.Tanhshrink()


class Penalised(Classifier):
    def training_step(self, batch, number):
        return super().training_step(batch, number) + 1e-3 * self.net.head.weight.abs().sum()


class Noisy(Classifier):
    def on_after_batch_transfer(self, batch, _):
        return batch[0] + 0.01, batch[1]


class Skipping(Classifier):
    def training_step(self, batch, number):
        return None if number == 1 else super().training_step(batch, number)


class FrozenNorm(Classifier):
    def on_train_epoch_start(self):
        self.net.norm.eval()


def changing(hook, layer, name, value):
    return type(
        "Changing", (Classifier,), {hook: lambda self, *_: setattr(getattr(self.net, layer), name, value)}
    )


class Drifting(Classifier):
    """No single step's change shows, and it is undone before each stage."""

    def on_train_epoch_start(self):
        self.net.norm.eps = 1e-5

    def on_train_batch_end(self, *_):
        self.net.norm.eps = 1e-5 * 1.01**self.global_step if self.global_step < 4 else 1.0


class Hooked(Classifier):
    def on_train_epoch_end(self):
        self.net.head.register_forward_hook(lambda layer, x, y: y + 1)


class BuiltOtherwise(Classifier):
    def __init__(self):
        super().__init__()
        self.net.drop.p = 0.23


class Stopping(Classifier):
    def on_train_epoch_end(self):
        self.trainer.should_stop = True


@pytest.mark.parametrize(
    ("module", "cause"),
    [
        (Scheduled, "not the sealed schedule: seal the run with"),
        (changing("on_fit_start", "drop", "p", 0.201), "drop.p was changed"),
        (changing("on_train_batch_end", "drop", "p", 0.201), "step 1: drop.p was changed"),
        (changing("on_train_epoch_end", "norm", "eps", 1.0), "slice 1, step 0: norm.eps was changed"),
        (Drifting, "other outputs"),
        (Hooked, "slice 1, step 0: the module computes other outputs"),
        (BuiltOtherwise, "other outputs"),
        (Faster, "lr is 0.5, but the run was sealed with 0.01"),
        (Wider, "has the parameters that the run was sealed with"),
        (Rewired, "other outputs"),
        (Penalised, "extra loss term"),
        (Noisy, "another batch"),
        (Skipping, "after 0 of the step's 1 backward passes"),
        (FrozenNorm, "eval"),
        (Stopping, "training ended before this stage"),
    ],
)
def test_a_module_that_departs_is_stopped(module, cause, sealed):
    run = twin(sealed[0])
    with pytest.raises(poul.InputError, match=cause):
        fit(run, trainer(), module())
    assert run.train().model_digest == sealed[1].model_digest


def test_no_checkpoint_is_kept_and_a_trainer_then_evaluates_the_latest_release(sealed, tmp_path):
    run, module, fitting = twin(sealed[0]), Classifier(), trainer(enable_checkpointing=True)
    with pytest.warns(UserWarning, match="turned it off"):
        assert fit(run, fitting, module).model_digest == sealed[1].model_digest
    assert not list(tmp_path.rglob("*.ckpt"))
    held_out = DataLoader(points(10, seed=2), batch_size=10)
    x, y = held_out.dataset.tensors
    expected = F.nll_loss(poul.load(run.path)(x).log(), y).item()
    assert fitting.test(dataloaders=held_out, verbose=False) == [{"held_out": pytest.approx(expected)}]
    run.forget(ids="p17")
    torch.testing.assert_close(trainer().predict(module, held_out), [poul.load(run.path)(x)])
    with pytest.warns(UserWarning, match="holds one shard"):
        fitting.save_checkpoint("own.ckpt")
    other = copy.deepcopy(module)
    other.load_state_dict(Classifier().state_dict())
    torch.testing.assert_close(trainer().predict(other, held_out), [other.eval()(x).softmax(1)])


class Jittered(Subset):
    def __getitem__(self, index):
        x, y = self.dataset[index]
        return x + torch.randn(6), y

    __getitems__ = None


def mixed(items):
    x, y = default_collate(items)
    return (x + x.flip(0)) / 2, y


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"shuffle": True, "collate_fn": lambda items: tuple(default_collate(items))}, None),
        ({"sampler": WeightedRandomSampler(torch.ones(48), 48)}, "give it to Run.create too"),
        ({"collate_fn": mixed}, "collate_fn changes the batches"),
        ({"batch_size": 4}, "sealed with batch_size=8"),
        ({"dataset": Jittered(points(), range(48))}, "a random transform"),
    ],
)
def test_a_datamodules_loader_may_add_nothing(options, cause, sealed):
    class Data(L.LightningDataModule):
        def train_dataloader(self):
            return DataLoader(**{"dataset": points(), "batch_size": 8} | options)

    run = twin(sealed[0])
    with pytest.raises(poul.InputError, match=cause) if cause else contextlib.nullcontext():
        assert fit(run, trainer(), Classifier(), datamodule=Data()).model_digest == sealed[1].model_digest
    assert bool(list(run.path.glob("evidence/*/*.opening"))) == (cause is None)


@pytest.mark.parametrize("balancing", [False, True])
def test_a_weighted_sampler_and_early_stopping_give_the_weights_of_train(balancing, kernels):
    classes = points().tensors[1]
    sampler = WeightedRandomSampler(1 / classes.bincount()[classes] if balancing else torch.arange(48), 48)

    class Data(L.LightningDataModule):
        def train_dataloader(self):
            return DataLoader(points(), batch_size=8, sampler=sampler)

        def val_dataloader(self):
            return DataLoader(points(10, seed=2), batch_size=5)

    module, fitting = Classifier(), trainer(num_sanity_val_steps=0)
    stopping = {"epochs": 40, "patience": 1, "validation_fraction": 0.3, "slices": 1}
    run = create(model=module, optimizer=module.configure_optimizers(), weights=sampler, **stopping)
    other = twin(run)
    outcome = fit(run, fitting, module, datamodule=Data())
    assert outcome.model_digest == other.train().model_digest
    assert read_model(run.path).plan.balanced == balancing
    assert fitting.global_step < outcome.steps / 2 and "held_out" in fitting.callback_metrics


class Sampled(L.LightningDataModule):
    def __init__(self, weights, data=None):
        super().__init__()
        self.sampler, self.data = WeightedRandomSampler(weights, len(weights)), data or points()

    def train_dataloader(self):
        return DataLoader(self.data, batch_size=8, sampler=self.sampler)


RISING, CLASSES = torch.arange(1.0, 49), points().tensors[1]
BALANCING = 1 / CLASSES.bincount()[CLASSES]


@pytest.mark.parametrize(
    ("weights", "others"),
    [
        (RISING, [RISING.flip(0), torch.ones(48), RISING.index_fill(0, torch.tensor(40), 0), RISING**2]),
        (BALANCING, [BALANCING.flip(0), torch.ones(48), BALANCING.sqrt()]),
    ],
    ids=["weighted", "balanced"],
)
def test_a_samplers_weights_must_be_the_sealed_ones(weights, others):
    module = Classifier()
    run = create(model=module, optimizer=module.configure_optimizers(), weights=weights)
    for data in [*map(Sampled, others), Sampled(RISING, points(seed=5))]:
        with pytest.raises(poul.InputError, match=r"WeightedRandomSampler: .*remove it"):
            fit(run, trainer(), module, datamodule=data)
    backwards = TensorDataset(*(tensor.flip(0) for tensor in points().tensors))
    fit(run, trainer(), module, datamodule=Sampled(7 * weights.flip(0), backwards))
    run.forget(ids="p3", defer=True)
    assert fit(run, trainer(), module, datamodule=Sampled(weights)).pending == 0


def test_stages_without_any_weight_are_passed_over():
    module, weights = Classifier(), torch.tensor([1.0] + [0.0] * 47)
    run = create(model=module, optimizer=module.configure_optimizers(), weights=weights, shards=1, slices=8)
    other = twin(run)
    assert fit(run, trainer(), module, datamodule=Sampled(weights)).model_digest == other.train().model_digest
    run.forget(ids="p0", defer=True)
    with pytest.warns(poul.PoulWarning, match="no record left"):
        outcome = fit(run, trainer(), module)
        assert outcome.model_digest == other.forget(ids="p0").model_digest


class Cosine(Classifier):
    def configure_optimizers(self):
        optimizer = super().configure_optimizers()
        scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, self.trainer.max_epochs)
        return {"optimizer": optimizer, "lr_scheduler": scheduler}


class OneCycle(Classifier):
    def configure_optimizers(self):
        optimizer, steps = super().configure_optimizers(), self.trainer.estimated_stepping_batches
        scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, steps, cycle_momentum=False)
        return [optimizer], [{"scheduler": scheduler, "interval": "step"}]


@pytest.mark.parametrize(("kind", "steps", "points"), [(Cosine, None, 3), (OneCycle, 18, 18)])
def test_a_scheduler_stays_in_configure_optimizers(kind, steps, points):
    module, fitting = kind(), trainer(max_epochs=3, gradient_clip_val=1.0)
    if steps:
        with pytest.raises(poul.InputError, match="steps="):
            settings(module, fitting)
    run = create(model=module, **settings(module, fitting, steps=steps))
    other = twin(run)
    assert fit(run, fitting, module).model_digest == other.train().model_digest
    assert read_model(run.path).plan.curve[-1][0] + 1 == points


def test_validation_in_training_scales_its_inputs_as_the_shard_does():
    def stretched(data):
        return TensorDataset(data.tensors[0] * 40 + 100, data.tensors[1])

    module, fitting, held_out = Classifier(), trainer(), stretched(points(10, seed=2))
    options = {"data": stretched(points()), "shards": 1, "slices": 1, "standardize": True}
    run = create(model=module, optimizer=module.configure_optimizers(), **options)
    other, (x, y) = twin(run), held_out.tensors
    fit(run, fitting, module, val_dataloaders=DataLoader(held_out, batch_size=10))
    expected = F.nll_loss(poul.load(run.path)(x).log(), y).item()
    assert fitting.callback_metrics["held_out"].item() == pytest.approx(expected, abs=1e-4)
    for stage in other.stages():
        honest(stage)
        assert stage.loss(stage.model.eval()(x), y).item() == pytest.approx(expected, abs=1e-4)
