"""Adapters and model directories, against what PEFT and Transformers themselves make of the shards."""

import copy
import dataclasses
import hashlib
import json
import shutil
from pathlib import Path

import msgspec
import numpy as np
import pytest
import torch

import poul
import verifier
from poul.convert.conversions import check_converted, convert_to_directory
from poul.convert.tensors import tensor_file
from poul.engine.network.recipe import NetworkRecipe
from poul.learners.network.pretrained.weights import _plus_product
from poul.protocol import wire
from poul.protocol.errors import Invalid, Undecidable, Unsupported
from poul.protocol.pretrained import LoraUpdate, Pretrained
from poul.support.pretrained import open_model
from tests.convert.language import TOKENS, WORDS, logits, peft, record, transformers
from tests.runs import cli, files_of

pytestmark = pytest.mark.filterwarnings("ignore")


def mean_of_merged_shards(model, run):
    """PEFT merges each shard by itself, and the weights are averaged as the shards vote."""
    released, file = poul.load(run), open_model(Path(run))
    votes = {s: size if file.plan.vote_weights == "size" else 1 for s, size in file.sizes.items()}
    mean = {}
    for shard, vote in votes.items():
        own = copy.deepcopy(model)
        own.load_state_dict(released.shard(shard).state_dict())
        merged = own.merge_and_unload()
        for name, tensor in merged.state_dict().items():
            mean[name] = mean.get(name, 0) + tensor * vote / sum(votes.values())
    merged.load_state_dict(mean)
    return merged


def loaded_whole(kind, directory):
    model, report = kind.from_pretrained(directory, output_loading_info=True)
    assert not any(report.values())
    return model


def test_one_adapter_gives_the_mean_update_of_unequal_shards(adapted):
    assert len(set(open_model(adapted.run).sizes.values())) == 2
    shutil.copy(adapted.run / "model.safetensors", "alone")
    for target in ("peft", "transformers"):
        done = cli("convert", "alone", "--to", target, "--out", target, "--base", adapted.base, "--json")
        assert "mean of 2 shards' updates" in done["warnings"][-1]
    base = transformers.AutoModelForCausalLM.from_pretrained(adapted.base)
    expected = logits(mean_of_merged_shards(adapted.model, adapted.run))
    assert (logits(base) - expected).abs().max() > 0.1
    served = peft.PeftModel.from_pretrained(base, "peft"), loaded_whole(type(base), "transformers")
    for model, directory in zip(served, ("peft", "transformers"), strict=True):
        torch.testing.assert_close(logits(model), expected, atol=1e-5, rtol=0)
        prompt = transformers.AutoTokenizer.from_pretrained(directory)("w3 w7", return_tensors="pt").input_ids
        assert prompt.tolist() == [[3, 7]]
        assert model.generate(input_ids=prompt, min_new_tokens=3, max_new_tokens=3).shape == (1, 5)


def test_a_classifier_keeps_its_head_its_biases_and_its_labels():
    sizes = {"dim": 8, "hidden_dim": 8, "n_layers": 1, "n_heads": 2, "max_position_embeddings": 8}
    config = transformers.DistilBertConfig(vocab_size=WORDS, **sizes)
    transformers.DistilBertModel(config).save_pretrained("base")
    kind, names = transformers.AutoModelForSequenceClassification, {0: "low", 1: "mid", 2: "high"}
    lora = peft.LoraConfig(task_type="SEQ_CLS", r=2, target_modules=["v_lin"], bias="lora_only")
    model = peft.get_peft_model(kind.from_pretrained("base", id2label=names), lora)
    run = record("run", model, TOKENS[:, 0] % 3, base="base/model.safetensors", shards=2)
    for target in ("peft", "transformers"):
        assert "updates and heads" in cli("convert", "run", "--to", target, "--out", target).stderr
    expected, whole = logits(mean_of_merged_shards(model, "run")), loaded_whole(kind, "transformers")
    for served in (whole, peft.PeftModel.from_pretrained(kind.from_pretrained("base", num_labels=3), "peft")):
        torch.testing.assert_close(logits(served), expected, atol=1e-5, rtol=0)
    assert whole.config.id2label == names and whole.config.label2id["high"] == 2
    result = verifier.verify(run.path, model="transformers", base="base")
    assert result.verdict == "accept" and '"2":"high"' in result.choices.configuration
    file = open_model(run.path)
    first, second = (file.recipe.first_weights(bytes(32), shard, file.base) for shard in (0, 1))
    assert any("classifier" in name for name in first)
    assert all(np.array_equal(first[name], second[name]) for name in first)


def test_a_model_from_scratch_is_served_with_poul_s_own_answers():
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=WORDS, **sizes))
    record("run", model, shards=1)
    assert cli("convert", "run", "--to", "transformers", "--out", "served", "--json")["warnings"] == []
    served = loaded_whole(transformers.AutoModelForCausalLM, "served")
    torch.testing.assert_close(logits(served), poul.load("run")(input_ids=TOKENS), atol=1e-5, rtol=0)
    assert "no LoRA adapter" in cli("convert", "run", "--to", "peft", "--out", "adapter", code=2).stderr
    file = open_model(Path("run"))
    manifest = msgspec.structs.replace(file.manifest, sizes=(6, 6))
    two = dataclasses.replace(file, manifest=manifest, shards={0: file.shards[0], 1: file.shards[0]})
    with pytest.raises(Unsupported, match="one shard or with LoRA"):
        convert_to_directory(two, "transformers/1")


@pytest.mark.parametrize("target", ["peft", "transformers"])
def test_no_file_can_be_altered_removed_or_added(moved, target):
    cli("convert", "run", "--to", target, "--out", "served")
    model, served = open_model(moved.path), Path("served")
    files = files_of(served)
    assert check_converted(model, served).files == tuple(files) and "tokenizer.json" in files
    for name, data in files.items():
        (served / name).write_bytes(bytes([data[0] ^ 1]) + data[1:])
        with pytest.raises(Invalid, match=name):
            check_converted(model, served)
        (served / name).unlink()
        with pytest.raises(Invalid if name == "poul.json" else Undecidable):
            check_converted(model, served)
        (served / name).write_bytes(data)
    (served / "additional_chat_templates").mkdir()
    with pytest.raises(Undecidable, match="also holds 'additional_chat_templates'"):
        check_converted(model, served)


def test_the_verifier_accepts_only_the_latest_release_s_directory(moved):
    def verified(code):
        return cli("verify", "run", "--model", "served", "--base", "base", "--json", code=code)

    cli("convert", "run", "--to", "transformers", "--out", "served")
    moved.forget(ids="p3")
    assert "another release" in verified(1)["findings"][0]["message"]
    assert [stale.path for stale in moved.status().stale_exports] == [str(Path("served").resolve())]
    cli("convert", "run", "--to", "peft", "--out", "served")
    assert "are the company's word" in str(verified(0)) and not moved.status().stale_exports
    Path("served/README.md").touch()
    assert "README.md" in verified(3)["findings"][0]["message"]


def test_an_adapter_must_lead_to_the_base_that_the_auditor_named(adapted, monkeypatch):
    monkeypatch.setattr("poul.support.pretrained._download", lambda *_: adapted.base)
    record("run", adapted.model, base="trainer/tiny", shards=1, epochs=1)
    cli("convert", "run", "--to", "peft", "--out", "served")
    other = verifier.verify("run", model="served", base="publisher/tiny")
    assert other.verdict == "inconclusive" and "--base trainer/tiny" in other.findings[0].message
    assert verifier.verify("run", model="served", base="Trainer/tiny").verdict == "accept"


def test_the_command_overwrites_nothing_but_its_own(moved, recorded):
    cli("convert", "run", "--to", "peft", "--out", "served")
    Path("served/notes.txt").touch()
    shutil.copytree("base", "other")
    before = files_of(Path())
    causes = {"base": "the run's base", "other": "taken", "base/config.json": "taken", "served": "notes.txt"}
    for out, cause in (causes | {"run/served": "inside the run"}).items():
        assert cause in cli("convert", "run", "--to", "peft", "--out", out, code=2).stderr
    assert "taken" in cli("convert", "run", "--to", "onnx", "--out", "served", code=2).stderr
    assert "--to onnx" in cli("convert", recorded, "--to", "peft", "--out", "new", code=2).stderr
    assert files_of(Path()) == before


def resealed(model, tensors=None, **changes):
    program = model.recipe.program
    pretrained = msgspec.structs.replace(program.pretrained, **changes)
    program = msgspec.structs.replace(program, pretrained=pretrained, tensors=tensors or program.tensors)
    return dataclasses.replace(model, recipe=NetworkRecipe(program, model.plan))


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ('{"auto_map":{"AutoModel":"x--y.Z"}}', "auto_map"),
        ('{"text_config":{"_attn_implementation":"x/y"}}', "_attn_implementation"),
        ('{"transformers_weights":"old.safetensors"}', "transformers_weights"),
        ('{"attribute_map":{"x":"auto_map"},"x":{"AutoModel":"x--y.Z"}}', "attribute_map"),
        ('{"__dict__":{"x":1}}', "__dict__"),
        ('{"backbone":"x/y"}', "backbone"),
        ('{"a_later_versions_source":"x/y"}', "a_later_versions_source"),
        ('{"text_config":{"fetch_weights":true}}', "fetch_weights"),
        ('{"use_pretrained_backbone":1}', "use_pretrained_backbone"),
        ('{"num_labels":1000000000}', "number of labels"),
        ('{"id2label":{"x":"y"}}', "not numbered"),
        ("[1]", "JSON object"),
        ('{"a":' + "[" * 900 + "]" * 900 + "}", "JSON object"),
    ],
    ids=range(13),
)
def test_a_sealed_configuration_cannot_steer_what_is_loaded(adapted, config, cause):
    with pytest.raises(Unsupported, match=cause):
        convert_to_directory(resealed(open_model(adapted.run), config=config.encode()), "transformers/1")


def test_labels_keep_their_order_past_ten(adapted):
    files = convert_to_directory(
        resealed(open_model(adapted.run), config=b'{"num_labels":12}'), "transformers/1"
    )
    assert list(json.loads(files["config.json"])["id2label"].values()) == [f"LABEL_{n}" for n in range(12)]


def test_updates_must_fit_the_program(adapted):
    model = open_model(adapted.run)
    first, *rest = model.recipe.pretrained.updates
    for updates, cause in (
        (rest, "not those of its updates"),
        ((LoraUpdate(first.module, 1.0, False), *rest), "do not fit"),
        ((LoraUpdate(first.module, 1e300, True), *rest), "not be finite"),
    ):
        with pytest.raises(Unsupported, match=cause):
            convert_to_directory(resealed(model, updates=tuple(updates)), "peft/1")


def test_what_a_format_cannot_hold_is_refused(adapted):
    model, change = open_model(adapted.run), msgspec.structs.replace
    tensors = model.recipe.program.tensors
    drawn = [change(t, init=change(t.init, rule="normal")) if "ln_f.weight" in t.name else t for t in tensors]
    with pytest.raises(Unsupported, match=r"ln_f\.weight, which is drawn at random"):
        convert_to_directory(resealed(model, tuple(drawn)), "peft/1")
    tied = [change(t, aliases=("other.weight",)) if "wpe.base_layer" in t.name else t for t in tensors]
    with pytest.raises(Unsupported, match="tied weight"):
        convert_to_directory(resealed(model, tuple(tied)), "transformers/1")


@pytest.mark.parametrize(
    "fields",
    [
        {"outside": True, "files": [{"name": "../tokenizer.json", "digest": bytes(32)}]},
        {"outside": True, "files": [{"name": "vocab.txt", "digest": bytes(32)}] * 2},
        {"files": [{"name": "vocab.txt", "digest": bytes(32)}]},
        {"outside": True, "name": "a/\x1b[2J"},
        {"config": bytes(2049)},
        {"updates": [{"module": "(a+)+", "scale": 1.0}]},
    ],
)
def test_the_description_is_bounded(fields):
    with pytest.raises(Invalid):
        wire.decode(wire.encode(fields), Pretrained, "it")


def test_the_bytes_are_pinned():
    """Merging, against Python's own floats; and the file's layout, which a released name keeps."""
    weight, left, right = (
        (np.arange(a * b).reshape(a, b) % 13 / 7 - 0.9).astype(np.float32)
        for a, b in ((3, 4), (3, 40), (40, 4))
    )
    merged = _plus_product(weight, left, right)
    for (row, column), value in np.ndenumerate(merged):
        total = float(weight[row, column])
        for x, y in zip(left[row].tolist(), right[:, column].tolist(), strict=True):
            total += x * y
        assert value == np.float32(total)
    data = tensor_file({"b": merged, "c": np.arange(2), "a": np.array([True])}, {"format": "pt"})
    assert list(json.loads(data[8 : 8 + data[0]])) == ["__metadata__", "c", "b", "a"]
    assert hashlib.sha256(data).hexdigest()[:16] == "c5edcc6ff849c600"
