"""Plans whose evidence has files beyond the shards'."""

import pytest
from torch import nn

import verifier
from poul.protocol.files.tensors import dump_tensors
from tests.runs import cli, id_of, record


@pytest.mark.parametrize("kind", ["private", "pretrained"])
def test_an_export_and_an_answer_verify(kind, tmp_path):
    if kind == "private":
        options, base = {"dp_noise": 1.0}, []
    else:
        model = nn.Sequential(nn.Linear(6, 5).requires_grad_(False), nn.ReLU(), nn.Linear(5, 2))
        published = {name: tensor.numpy() for name, tensor in model[0].state_dict().items()}
        (tmp_path / "base.safetensors").write_bytes(dump_tensors(published))
        options, base = {"model": model, "base": "base.safetensors"}, ["base.safetensors"]
    run = record(tmp_path / "run", keep="stages", **options)
    run.forget(ids=id_of(1))
    assert verifier.verify(run.export("all.zip").path, base=base).verdict == "accept"
    cli("challenge", run.path, "--sample", 2, "--out", "challenge.json")
    answer = run.export("answer.zip", challenge="challenge.json").path
    assert verifier.verify(answer, base=base, challenge="challenge.json").verdict == "accept"
