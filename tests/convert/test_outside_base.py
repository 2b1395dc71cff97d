"""A base that is kept outside its run."""

import json
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

import poul
import verifier
from poul.engine.model import read_model
from poul.support.pretrained import hub_name, published_digests
from tests.convert.language import COUNT, TOKENS, publish_gpt2
from tests.runs import cli, files_of, people
from verifier.core.opened.base import base_digest

BARRED = """
import sys
sys.modules.update(dict.fromkeys(["transformers", "peft", "tokenizers", "huggingface_hub"]))
import verifier
result = verifier.verify("audit.zip", model="served", base="base")
print(result.verdict, result.assurance, result.base)
"""


def said(result):
    return " ".join(finding.message for finding in result.findings)


def test_no_copy_is_kept_and_an_auditor_needs_no_transformers(moved):
    moved.export("audit.zip")
    weights = load_file("base/model.safetensors")["transformer.wte.weight"].numpy().tobytes()
    assert not any(
        weights in data for data in [*files_of(moved.path).values(), Path("audit.zip").read_bytes()]
    )
    assert not any("base" in name for name in zipfile.ZipFile("audit.zip").namelist())
    cli("convert", "run", "--to", "transformers", "--out", "served")
    assert weights in Path("served/model.safetensors").read_bytes()
    barred = f"import sys; sys.path.insert(0, {str(Path(poul.__file__).parents[1])!r}){BARRED}"
    done = subprocess.run([sys.executable, "-c", barred], capture_output=True, text=True, check=False)
    assert done.stdout.split() == ["accept", "exact", "published"], done.stderr


def test_a_request_is_logged_without_the_base_and_served_once_it_is_found(moved):
    Path("base").rename("elsewhere")
    moved.forget(ids="p1", defer=True)
    moved.export("audit.zip")
    failed = cli("forget", "run", "--id", "p2", code=2).stderr
    assert "no longer at" in failed and "--base" in failed and "The request is logged" in failed
    assert "no longer at" in moved.status(check=True).damage[0].describe()
    assert cli("forget", "run", "--base", "elsewhere", "--json")["records"] == COUNT - 2
    assert not moved.status(check=True).damage and poul.load("run")(input_ids=TOKENS).isfinite().all()


def test_erasing_a_whole_shard_needs_no_base(moved):
    ids = [f"p{n}" for n in range(COUNT)]
    first = [name for name in ids if moved.forget(ids=name, dry_run=True).matched[0].shard == 0]
    shutil.rmtree("base")
    assert moved.forget(ids=first).records == COUNT - len(first)
    assert not any(Path("run/evidence/shard-0").glob("*"))
    assert "no longer at" in cli("repair", "run", code=2).stderr


def test_another_base_is_refused_by_its_digests(moved):
    publish_gpt2("other", seed=1)
    assert "of the 1" in cli("repair", "run", "--base", "other", code=2).stderr
    assert Path("run/base.path").read_text() == str(Path("base").resolve())
    shutil.copy("run/model.safetensors", "alone")
    with pytest.raises(poul.InputError, match="kept outside this model"):
        poul.load("alone")
    with pytest.raises(poul.InputError, match="is not the run's base"):
        poul.load("alone", base="other")
    assert torch.equal(poul.load("alone", base="base")(TOKENS), poul.load("run")(TOKENS))
    assert "not in the base that you gave" in said(verifier.verify("run", base="other"))


def test_pinned_files_are_the_trainer_s_word_until_they_are_compared(moved):
    unaccepted = verifier.verify("run")
    assert unaccepted.verdict == "inconclusive" and not unaccepted.replayed_steps
    digest = unaccepted.findings[0].message.split()[-1]
    unseen = verifier.verify("run", base=digest)
    assert (unseen.verdict, unseen.base) == ("accept", "unseen") and "tokenizer.json" in str(unseen.notes)
    shutil.copytree("base", "published")
    Path("published/tokenizer.json").write_text(
        json.dumps(json.loads(Path("base/tokenizer.json").read_text()))
    )
    differing = verifier.verify("run", base="published")
    assert differing.verdict == "inconclusive" and "another tokenizer.json" in said(differing)
    assert verifier.verify("run", base=["published", digest]).base == "unseen"
    assert (
        "tokenizer.json"
        in cli("convert", "run", "--to", "peft", "--out", "x", "--base", "published", code=2).stderr
    )


@pytest.mark.parametrize("pointer", ["junk", "x" * 300, "\ufeff{}\r\n"], ids=["junk", "long", "edited"])
def test_whatever_the_run_remembers_ends_in_a_verdict(moved, pointer):
    Path("junk").mkdir()
    Path("junk/model.safetensors").write_bytes(b"junk")
    Path("run/base.path").write_bytes(pointer.format(Path("base").resolve()).encode())
    verdict = verifier.verify("run", base=base_digest(read_model(moved.path).recipe)).verdict
    assert verdict == ("accept" if "{}" in pointer else "inconclusive")


def test_a_frozen_weight_that_the_base_lacks_is_named():
    model = torch.nn.Sequential(torch.nn.Linear(6, 3), torch.nn.Linear(3, 2))
    Path("base").mkdir()
    save_file({"bias": model[0].requires_grad_(False).bias.data}, "base/model.safetensors")
    with pytest.warns(UserWarning, match="'0.weight' are not in the base"):
        poul.Run.create("run", data=people(), model=model, base="base", shards=1, slices=1)


def test_an_auditor_who_lacks_the_base_fails_no_challenge(moved):
    cli("challenge", "run/log.bin", "--sample", 1, "--out", "challenge.json")
    moved.export("answer.zip", challenge="challenge.json")
    assert verifier.verify("answer.zip", challenge="challenge.json").verdict == "inconclusive"
    assert verifier.verify("answer.zip", challenge="challenge.json", base="base").verdict == "accept"


def test_a_base_may_be_in_several_files_of_any_float_type():
    Path("parts").mkdir()
    values = {"a": torch.arange(4.0), "b": torch.arange(6.0).reshape(2, 3)}
    save_file(values, "whole.safetensors")
    save_file({"x": values["a"].half()}, "parts/model-1.safetensors")
    save_file({"y": values["b"].bfloat16()}, "parts/model-2.safetensors")
    Path("parts/._model-1.safetensors").write_bytes(b"\0\5")
    assert published_digests(Path("parts")) == published_digests(Path("whole.safetensors"))


def test_a_path_is_never_taken_for_a_name_on_the_hub():
    Path("models").mkdir()
    assert hub_name("distilbert/distilgpt2") == "distilbert/distilgpt2"
    assert not any(
        map(hub_name, ["models/gone", "gpt2", "./a/b", "a/b/c", "a/b.safetensors", Path("a/b"), True])
    )
