"""What a run of texts chooses by itself, and what it pins."""

import fnmatch
import shutil

import pytest
import torch
from torch import nn

import poul
import verifier
from poul.data import Options, read
from poul.engine.model import read_model
from poul.learners.family import ModelChoice
from poul.learners.network.family import FAMILY
from poul.support import pretrained
from poul.trainer.operations.proposal import RunOptions, first_records

transformers = pytest.importorskip("transformers")

from tests.texts.bases import messages  # noqa: E402

COMMIT = "0123456789" * 4


def test_a_text_is_cut_below_the_models_limit_only_on_request(encoder, monkeypatch):
    monkeypatch.setattr("poul.data.texts.tokenizer.DEFAULT_LENGTH", 4)
    options = {"text": "text", "label": "topic", "owner": "user", "base": encoder}
    with pytest.raises(poul.InputError, match="for more room, or --max-length 4 to cut"):
        read(messages(range(8)), Options(**options))
    assert "cut to 4" in " ".join(read(messages(range(8)), Options(**options, max_length=4)).warnings)


def test_nor_is_a_text_that_is_added_later(encoder, tmp_path, monkeypatch):
    monkeypatch.setattr("poul.data.texts.tokenizer.DEFAULT_LENGTH", 4)
    options = {"text": "text", "label": "topic", "owner": "user", "base": encoder}
    short = [row | {"text": "card"} for row in messages(range(8))]

    def added(name, **length):
        run = poul.Run.create(tmp_path / name, data=read(short, Options(**options, **length)), base=encoder)
        return run.add(messages(range(8, 12)), defer=True)

    with pytest.raises(poul.InputError, match=r"records hold 4\. Shorten"):
        added("unasked")
    assert "cut to 4" in " ".join(added("asked", max_length=4).warnings)


def groups(model, data, **options):
    choice = ModelChoice(model, {"lr": 0.002, "head_lr": 0.02}, **options)
    return FAMILY.plan(choice, first_records(data, RunOptions(choice))).groups


class HeadFirst(nn.Module):
    def __init__(self):
        super().__init__()
        self.head, self.aside = nn.Linear(4, 2), nn.Linear(4, 1)
        self.lora_A, self.hidden, self.unused = nn.Linear(4, 4), nn.Linear(4, 4), nn.Linear(4, 4)
        self.temperature = nn.Parameter(torch.ones(1))

    def forward(self, x):
        hidden = self.hidden(self.lora_A(x)).relu()
        logits = nn.functional.linear(hidden, self.head.weight, self.head.bias) / self.temperature
        return {"logits": logits, "aside": self.aside(hidden)}


@pytest.mark.parametrize(("outputs", "layers"), [(None, ["head"]), ("all", ["head", "aside"])])
def test_the_output_layer_is_the_one_that_gives_the_output(outputs, layers):
    _, head = groups(HeadFirst(), [(torch.ones(4), n % 2) for n in range(8)], outputs=outputs)
    assert list(head.parameters) == [f"{layer}.{own}" for layer in layers for own in ("weight", "bias")]


def test_only_the_output_layer_of_a_head_gets_the_high_rate():
    peft = pytest.importorskip("peft")
    config = transformers.DistilBertConfig(vocab_size=30, dim=8, hidden_dim=16, n_heads=2, n_layers=1)
    lora = peft.LoraConfig(task_type="SEQ_CLS", r=2, target_modules=["q_lin"])
    model = peft.get_peft_model(transformers.DistilBertForSequenceClassification(config), lora)
    others, head = groups(model, [{"input_ids": [1, 2, n], "label": n % 2} for n in range(8)])
    assert any(p.requires_grad for name, p in model.named_parameters() if "pre_classifier" in name)
    assert [name.split(".")[2] for name in head.parameters] == ["classifier"] * 2
    assert (others.lr, others.parameters, head.lr) == (0.002, (), 0.02)


def test_a_classifier_on_a_sharded_hub_model_has_its_revision_and_two_rates(encoder, tmp_path, monkeypatch):
    published, asked = shutil.copytree(encoder, tmp_path / "published"), []
    (published / "model.safetensors").unlink()
    transformers.AutoModel.from_pretrained(encoder).save_pretrained(published, max_shard_size="2KB")
    assert len(list(published.glob("model-*.safetensors"))) > 1

    def download(name, revision, allow_patterns):
        asked.append((name, revision))
        (snapshot := tmp_path / COMMIT).mkdir(exist_ok=True)
        for path in published.iterdir():
            if any(fnmatch.fnmatch(path.name, pattern) for pattern in allow_patterns):
                shutil.copy(path, snapshot)
        return snapshot

    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    monkeypatch.setattr(pretrained, "_download", pretrained._download.__wrapped__)
    base = "someone/encoder@v1"
    records = read(messages(range(8)), Options(text="text", label="topic", owner="user", base=base))
    run = poul.Run.create(tmp_path / "run", data=records, base=base, lora=2, epochs=1)
    run.train()
    model = read_model(run.path)
    assert set(asked) == {("someone/encoder", "v1")}
    assert (model.recipe.pretrained.revision, model.manifest.format, model.plan.shards) == (COMMIT, 3, 1)
    adapters, head = model.plan.groups
    assert (adapters.lr, head.lr) == (0.002, 0.02) and all("classifier" in name for name in head.parameters)
    assert f"someone/encoder@{COMMIT}" in " ".join(f.message for f in verifier.verify(run.path).findings)
    assert verifier.verify(run.path, base=f"someone/encoder@{COMMIT}").verdict == "accept"
