import gc
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import TensorDataset

import poul
import verifier
from tests.hooks.models import IDS, Net, create, digest, honest, loop, points, twin
from tests.runs import record


def assert_exact(run):
    result = verifier.verify(run.path / "log.bin")
    assert (result.verdict, result.assurance) == ("accept", "exact"), result.findings


def test_own_loop_gives_the_weights_of_train_through_a_runs_life(arithmetic):
    run = create(arithmetic=arithmetic, optimizer="adamw", lr=1e-2, warmup=0.2)
    other = twin(run)
    assert loop(run) == other.train().model_digest
    run.forget(ids=["p17"], defer=True)
    assert loop(run) == other.forget(ids=["p17"]).model_digest
    more = {"data": points(8, seed=1), "ids": range(100, 108)}
    run.add(**more, defer=True)
    assert loop(run) == other.add(**more).model_digest
    assert list(run.stages()) == []
    assert_exact(run)


def test_accumulation_with_the_loops_own_loss_and_clipping(arithmetic):
    def body(stage):
        for x, y in stage:
            (F.cross_entropy(stage.model(x.clone()), y) / stage.micro_batches).backward()
            if stage.ends_step:
                nn.utils.clip_grad_norm_(stage.model.parameters(), 0.5)
                stage.optimizer.step()
                stage.optimizer.zero_grad(set_to_none=False)

    run = create(arithmetic=arithmetic, batch_size=12, micro_batches=3, clip=0.5, optimizer="sgd")
    other = twin(run)
    assert loop(run, body) == other.train().model_digest


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.fixed, self.first, self.second = nn.Linear(6, 3), nn.Linear(3, 3), nn.Linear(3, 3)
        self.second.weight = self.first.weight

    def forward(self, x):
        hidden = self.first(self.fixed(x)).tanh()
        return self.second(hidden), hidden


def test_groups_frozen_and_tied_parameters_and_a_custom_loss():
    model = Tied()
    groups = [{"params": model.first.parameters()}, {"params": [model.second.bias], "lr": 0.5}]
    run = create(
        model=model,
        optimizer=torch.optim.SGD(groups, lr=0.1, momentum=0.8, nesterov=True),
        loss=lambda result, y: F.cross_entropy(result[0], y) + 0.1 * result[1].pow(2).mean(),
        outputs=0,
        task="classification",
        base=True,
        schedule="constant",
    )
    other = twin(run)

    def body(stage):
        assert [(g["lr"], g["momentum"]) for g in stage.optimizer.param_groups] == [(0.1, 0.8), (0.5, 0.8)]
        honest(stage)

    assert loop(run, body) == other.train().model_digest
    assert model.fixed.weight.requires_grad
    served = Tied()
    served.load_state_dict(poul.load(run.path).shard(0).state_dict())
    assert torch.equal(served.fixed.weight, model.fixed.weight)
    assert not torch.equal(served.second.weight, model.second.weight)
    assert not any(b"fixed" in path.read_bytes() for path in run.path.glob("evidence/*/stage-*"))


def test_flips_and_crops():
    images = torch.randint(256, (48, 1, 6, 6), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))

    class Scaled(nn.Sequential):
        def forward(self, x):
            return super().forward(x.float() / 255)

    model = Scaled(poul.RandomFlip(), poul.RandomCrop(1), nn.Conv2d(1, 2, 3), nn.Flatten(), nn.Linear(32, 3))
    run = create(model=model, data=TensorDataset(images, points().tensors[1]))
    other = twin(run)
    assert loop(run) == other.train().model_digest
    assert poul.load(run.path)(images).shape == (48, 3)
    assert_exact(run)


def test_a_run_recorded_from_a_file_takes_a_loop_too():
    run = record("run", seed=1, register=False)
    other = twin(run)
    run.forget(ids="person-00003", defer=True)
    assert loop(run) == other.forget(ids="person-00003").model_digest


def test_evaluating_between_steps_changes_nothing():
    run, (held_x, held_y) = create(), points(5, seed=3).tensors
    other, served = twin(run), Net().eval()

    def body(stage):
        for x, y in stage:
            stage.model.train()
            stage.optimizer.zero_grad()
            stage.loss(stage.model(x), y).backward()
            stage.optimizer.step()
            stage.model.eval()
            served.load_state_dict(stage.model.state_dict())
            expected = F.cross_entropy(served(held_x), held_y)
            assert stage.loss(stage.model(held_x), held_y).item() == pytest.approx(expected.item(), abs=1e-4)

    assert loop(run, body) == other.train().model_digest


def test_steps_that_are_not_finite_are_skipped_as_train_skips_them(monkeypatch):
    monkeypatch.setattr("poul.trainer.train.coordinator.MOST_SKIPPED", 1)
    run = create(optimizer="sgd", lr=1e30, clip=1e30)
    other = twin(run)
    with pytest.warns(UserWarning, match="no finite result"):
        assert loop(run) == other.train().model_digest


def test_an_abandoned_loop_frees_the_run_and_keeps_its_finished_stages():
    torch.set_num_threads(2)
    run = create()
    expected = twin(run).train()
    gc.disable()
    try:
        for number, stage in enumerate(run.stages()):
            if number == 1:
                next(iter(stage))
                break
            honest(stage)
            first = stage
        assert torch.get_num_threads() == 2
        resumed = run.train()
    finally:
        gc.enable()
        torch.set_num_threads(1)
    assert (resumed.model_digest, resumed.steps) == (expected.model_digest, expected.steps - first.steps)
    with pytest.raises(poul.InputError, match="has ended"):
        honest(first)


def test_the_nonce_goes_to_stages():
    run = create(await_nonce=True)
    with pytest.raises(poul.InputError, match="nonce"):
        next(run.stages())
    for stage in run.stages(nonce="from the auditor"):
        honest(stage)
    assert digest(run)


def test_a_private_plan_refuses_a_loop():
    run = create(model="mlp", dp_noise=1.0)
    with pytest.raises(poul.InputError, match=r"run\.train\(\)"):
        next(run.stages())


def test_load_joins_the_shards_that_the_users_class_reproduces():
    run, x = create(owners=[name[:2] for name in IDS]), points().tensors[0]
    run.train()
    model, answers = poul.load(run.path / "model.safetensors"), []
    for number in model.shards:
        served = Net().eval()
        served.load_state_dict(model.shard(number).state_dict())
        assert torch.allclose(served(x), model.shard(number)(x), atol=1e-4)
        answers.append(served(x).softmax(1))
    assert isinstance(model, nn.Module)
    assert torch.allclose(model(x), torch.stack(answers).mean(0), atol=1e-4)
    with pytest.raises(poul.InputError, match="no shard 7"):
        model.shard(7)
    with pytest.raises(poul.InputError, match=r"batch of rows of \(6,\)"):
        model(x[0])


def test_a_shard_applies_the_scales_that_it_fitted(recorded):
    model, x = poul.load(recorded), 3 * points().tensors[0]
    answers = [model.shard(number)(x).softmax(1) for number in model.shards]
    assert torch.allclose(model(x), torch.stack(answers).mean(0), atol=1e-5)


def test_the_package_loads_neither_the_trainer_nor_torch_until_asked():
    code = (
        "import sys, poul; assert 'poul.run' not in sys.modules\n"
        "poul.Run, poul.Outcome, poul.Departure; assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
    assert all(getattr(poul, name).__name__ == name for name in poul.__all__)


@pytest.mark.parametrize("segment", [3, 100])
@pytest.mark.parametrize("on_kernels", [False, True])
def test_a_stage_gives_no_more_batches_once_it_has_stopped(on_kernels, segment, request):
    if on_kernels:
        request.getfixturevalue("kernels")
    run = create(epochs=30, patience=1, validation_fraction=0.3, lr=0.1, ema=0.5, segment=segment)
    other, taken = twin(run), []

    def counting(stage):
        with stage.optimizer.register_step_post_hook(lambda *_: taken.append(stage.shard)):
            honest(stage)

    outcome = other.train()
    assert loop(run, counting) == outcome.model_digest and 0 < len(taken) < outcome.steps / 2


def test_a_stage_without_any_weight_is_not_handed_out(kernels):
    run = create(weights=[1.0] + [0.0] * 47, shards=1, slices=8)
    other, handed = twin(run), []
    assert loop(run, lambda stage: (handed.append(stage.slice), honest(stage))) == other.train().model_digest
    assert 0 < len(handed) < 8
