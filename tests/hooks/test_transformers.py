import subprocess
import sys
from pathlib import Path

import pytest
import torch

import poul
import verifier
from tests.hooks.models import loop, twin

transformers = pytest.importorskip("transformers")
peft = pytest.importorskip("peft")

from poul.hooks.transformers import Trainer, settings  # noqa: E402

PLAN = {"shards": 2, "slices": 2, "segment": 2, "seed": 1, "register": False}
WITHOUT_FRAMEWORKS = """
import sys
sys.modules.update(dict.fromkeys(["transformers", "peft", "accelerate", "lightning", "poul.hooks"]))
import verifier
result = verifier.verify(sys.argv[1], base=sys.argv[2:])
print(result.verdict, result.assurance)
"""


def sentences(count=24):
    tokens = torch.randint(1, 30, (count, 6), generator=torch.Generator().manual_seed(0)).tolist()
    return [
        {
            "text": "…",
            "id": f"p{n}",
            "label": n % 2,
            "input_ids": row,
            "attention_mask": [1] * 4 + [n % 2] * 2,
        }
        for n, row in enumerate(tokens)
    ]


def arguments(**options):
    usual = {"num_train_epochs": 2, "per_device_train_batch_size": 4, "learning_rate": 0.01}
    quiet = {"save_strategy": "no", "report_to": "none", "disable_tqdm": True, "use_cpu": True}
    return transformers.TrainingArguments("out", dataloader_pin_memory=False, **usual | quiet | options)


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    directory = tmp_path_factory.mktemp("published")
    config = transformers.DistilBertConfig(
        vocab_size=30, dim=8, hidden_dim=16, n_heads=2, n_layers=1, max_position_embeddings=8
    )
    torch.manual_seed(0)
    transformers.DistilBertForMaskedLM(config).save_pretrained(directory)
    return directory / "model.safetensors"


def adapted(published):
    model = transformers.AutoModelForSequenceClassification.from_pretrained(published.parent)
    lora = peft.LoraConfig(task_type="SEQ_CLS", r=2, lora_dropout=0.1, target_modules=["q_lin", "v_lin"])
    return peft.get_peft_model(model, lora)


TUNED = {"gradient_accumulation_steps": 2, "weight_decay": 0.1, "warmup_steps": 0.2, "max_grad_norm": 0.05}


@pytest.fixture(scope="module")
def sealed(published, tmp_path_factory):
    directory, model = tmp_path_factory.mktemp("sealed"), adapted(published)
    plan = PLAN | settings(model, arguments(**TUNED))
    run = poul.Run.create(directory / "run", data=sentences(), ids="id", model=model, base=published, **plan)
    trained = twin(run, directory / "trained")
    return run, trained, trained.train()


def test_lora_with_the_trainer_gives_the_weights_of_train(sealed, published, kernels):
    run, other, model = twin(sealed[0]), twin(sealed[1], "other"), adapted(published)
    trainer = Trainer(
        model,
        arguments(**TUNED, eval_strategy="epoch", logging_steps=1),
        run=run,
        eval_dataset=sentences(6),
        compute_metrics=lambda result: {"right": (result.predictions.argmax(1) == result.label_ids).mean()},
    )
    assert trainer.train().global_step == sealed[2].steps
    assert trainer.outcome.model_digest == sealed[2].model_digest
    history = trainer.state.log_history
    assert [entry["epoch"] for entry in history if "eval_right" in entry] == [1, 2, 3, 4]
    assert 0 < max(entry.get("learning_rate", 0) for entry in history) <= 0.01

    run.forget(ids="p7", defer=True)
    trainer.train()
    assert trainer.outcome.model_digest == other.forget(ids="p7").model_digest
    command = [sys.executable, "-c", WITHOUT_FRAMEWORKS, run.path, published]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout == "accept exact\n"
    assert verifier.verify(run.path).verdict == "inconclusive"


def test_the_trainer_stops_early_as_train_does(published, kernels):
    model, args = adapted(published), arguments(num_train_epochs=30, learning_rate=0.3)
    plan = PLAN | settings(model, args) | {"slices": 1, "patience": 1, "validation_fraction": 0.4}
    run = poul.Run.create("run", data=sentences(), ids="id", model=model, base=published, **plan)
    other, trainer = twin(run), Trainer(model, args, run=run)
    assert trainer.train().global_step < trainer.outcome.steps / 2
    assert trainer.outcome.model_digest == other.train().model_digest


def accumulating(stage):
    for batch in stage:
        (stage.model(**batch).loss / stage.micro_batches).backward()
        if stage.ends_step:
            stage.optimizer.step()
            stage.optimizer.zero_grad()


def test_a_plain_loop_takes_dicts_and_the_models_own_loss(sealed):
    assert loop(twin(sealed[0]), accumulating) == sealed[2].model_digest


def test_the_base_stays_out_of_checkpoints_and_a_shard_loads_into_the_peft_model(sealed, published):
    checkpoints = [path.read_bytes() for path in sealed[1].path.glob("evidence/*/stage-*.safetensors")]
    assert checkpoints
    assert all(b"lora_A" in data and b"word_embeddings" not in data for data in checkpoints)
    shard, model = poul.load(sealed[1].path).shard(1), adapted(published).eval()
    model.load_state_dict(shard.state_dict())
    batch = {
        name: torch.tensor([item[name] for item in sentences()]) for name in ("input_ids", "attention_mask")
    }
    assert torch.allclose(model(**batch).logits, shard(**batch), atol=1e-5)


def test_a_whole_bert_trains_natively_from_scratch_with_a_loss_of_its_own():
    config = transformers.BertConfig(
        vocab_size=30, hidden_size=8, intermediate_size=16, num_attention_heads=2, num_hidden_layers=1
    )
    model, args = transformers.BertForSequenceClassification(config), arguments(save_strategy="epoch")
    data = [item | {"token_type_ids": [0] * 6} for item in sentences()]

    def smoothed(outputs, labels, **_):
        return torch.nn.functional.cross_entropy(outputs.logits, labels, label_smoothing=0.1)

    plan = PLAN | settings(model, args)
    run = poul.Run.create("run", data=data, model=model, loss=smoothed, arithmetic="native", **plan)
    assert "does not take text, id" in run.warnings[0]
    other = twin(run)
    with pytest.warns(UserWarning, match="turned it off"):
        trainer = Trainer(model, args, run=run, compute_loss_func=smoothed)
    trainer.train()
    assert trainer.outcome.model_digest == other.train().model_digest
    assert not list(Path("out").glob("*"))


def test_pretrained_weights_are_not_dropped_in_silence(published):
    with pytest.raises(poul.InputError, match="base="):
        poul.Run.create("run", data=sentences(), model=adapted(published), **PLAN)


def test_settings_that_cannot_be_replayed_are_refused_at_the_start(sealed, published):
    model = adapted(published)
    odd = arguments(label_smoothing_factor=0.1, max_steps=9, warmup_steps=5, optim="adafactor")
    for start in (lambda: settings(model, odd), lambda: Trainer(model, odd, run=sealed[0])):
        with pytest.raises(poul.InputError, match=r"(?s)label_smoothing.*max_steps.*warmup_steps.*adafactor"):
            start()
    sampling = type("Sampling", (Trainer,), {"_get_train_sampler": lambda self: None})
    with pytest.raises(poul.InputError, match=r"(?s)group_by_length.*_get_train_sampler"):
        sampling(model, arguments(train_sampling_strategy="group_by_length"), run=sealed[0])
    other = Trainer(model, arguments(**TUNED, learning_rate=0.5, num_train_epochs=3), run=sealed[0])
    with pytest.raises(poul.InputError, match=r"(?s)epochs=3.*lr is 0.5"):
        other.train()
    with pytest.raises(poul.InputError, match="last finished stage"):
        other.train(resume_from_checkpoint=True)

    def masking(items):
        batch = transformers.default_data_collator(items)
        return batch | {"input_ids": batch["input_ids"].clamp(max=3)}

    with pytest.raises(poul.InputError, match="collator"):
        Trainer(model, arguments(**TUNED), run=twin(sealed[0]), data_collator=masking).train()


def test_an_interrupted_trainer_goes_on_from_the_last_finished_stage(sealed, published):
    class Interrupt(transformers.TrainerCallback):
        def on_epoch_end(self, args, state, control, **_):
            if state.epoch == 3:
                raise KeyboardInterrupt

    trainer = Trainer(adapted(published), arguments(**TUNED), run=twin(sealed[0]), callbacks=[Interrupt()])
    with pytest.raises(KeyboardInterrupt):
        trainer.train()
    done = trainer.state.global_step
    trainer.train()
    assert (trainer.outcome.model_digest, trainer.outcome.steps) == (
        sealed[2].model_digest,
        sealed[2].steps - done,
    )


def test_a_subclass_with_an_extra_loss_term_is_stopped(sealed, published):
    class Penalising(Trainer):
        def compute_loss(self, model, inputs, **_):
            outputs = model(**inputs)
            return outputs.loss + outputs.logits.pow(2).mean()

    with pytest.raises(poul.Departure, match="extra term"):
        Penalising(adapted(published), arguments(**TUNED), run=twin(sealed[0])).train()


def as_batch(items):
    return {name: torch.tensor([item[name] for item in items]) for name in ("input_ids", "attention_mask")}


def test_evaluating_and_saving_give_the_vote_of_two_shards(sealed, published):
    run, items = twin(sealed[1]), sentences(6)
    trainer = Trainer(adapted(published), arguments(**TUNED), run=run)
    found, expected = trainer.predict(items), poul.load(run.path)(**as_batch(items))
    torch.testing.assert_close(torch.tensor(found.predictions).softmax(1), expected)
    loss = torch.nn.functional.nll_loss(expected.log(), torch.tensor(found.label_ids))
    assert found.metrics["test_loss"] == pytest.approx(loss.item(), abs=1e-6)
    with pytest.warns(UserWarning, match="poul.load"):
        trainer.save_model("saved")
    assert torch.equal(poul.load("saved")(**as_batch(items)), expected)
    run.forget(ids="p7")
    assert [Path(copy.path).name for copy in run.status().stale_exports] == ["saved"]
    with pytest.raises(poul.InputError, match="inside the run"):
        trainer.save_model(run.path / "saved")


def test_one_shard_is_saved_as_transformers_does_it_with_its_moving_average(published):
    model = transformers.AutoModelForSequenceClassification.from_pretrained(published.parent)
    plan = PLAN | settings(model, arguments()) | {"shards": 1, "slices": 1, "ema": 0.9}
    run = poul.Run.create("run", data=sentences(), ids="id", model=model, base=published, **plan)
    trainer = Trainer(model, arguments(), run=run)
    trainer.train()
    run.forget(ids="p7")
    trainer.save_model("saved")
    saved, batch = type(model).from_pretrained("saved"), as_batch(sentences())
    torch.testing.assert_close(saved(**batch).logits, poul.load("run").shard(0)(**batch))


def test_a_callback_may_not_change_a_dropout(sealed, published):
    class Annealing(transformers.TrainerCallback):
        def on_step_begin(self, args, state, control, model, **_):
            model.get_submodule(path).p = 0.1 + 1e-3 * state.global_step

    model = adapted(published)
    path = next(name for name, _ in model.named_modules() if name.endswith("lora_dropout.default"))
    with pytest.raises(poul.Departure, match=f"{path}.p was changed"):
        Trainer(model, arguments(**TUNED), run=twin(sealed[0]), callbacks=[Annealing()]).train()


def test_a_sampler_that_is_set_on_the_trainer_itself_is_refused(sealed, published):
    trainer = Trainer(adapted(published), arguments(**TUNED), run=twin(sealed[0]))
    trainer._get_train_sampler = lambda *_: torch.utils.data.WeightedRandomSampler(range(24), 24)
    with pytest.raises(poul.InputError, match="your own _get_train_sampler"):
        trainer.train()


def test_stages_without_any_weight_are_passed_over(published):
    model, args = adapted(published), arguments()
    plan = PLAN | settings(model, args) | {"shards": 1, "slices": 6, "weights": [1] + [0] * 23}
    run = poul.Run.create("run", data=sentences(), ids="id", model=model, base=published, **plan)
    other, trainer = twin(run), Trainer(model, args, run=run)
    assert trainer.train().global_step < trainer.outcome.steps
    assert trainer.outcome.model_digest == other.train().model_digest
    run.forget(ids="p0", defer=True)
    with pytest.warns(poul.PoulWarning, match="no record left"):
        trainer.train()
        assert trainer.outcome.model_digest == other.forget(ids="p0").model_digest
