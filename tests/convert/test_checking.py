import hashlib
import shutil
from pathlib import Path

import pytest
from msgspec.structs import replace

import poul
from poul.convert.conversions import ENCODER, check_converted, convert_to_file, encoder_source
from poul.convert.description import is_converted
from poul.engine.model import read_model
from poul.lab.spoofs.spoofing import spoof
from poul.protocol.errors import Invalid, Unsupported
from poul.protocol.hashing import tagged
from poul.support.keys import write_key_pair
from poul.support.pretrained import open_model
from tests.convert.tables import TREES, train
from tests.places import ROOT
from tests.runs import cli

FORMAT_1 = ROOT / "fixtures/format-1/run"
TREES_1 = ROOT / "fixtures/format-2/kinds/trees"
PINNED = ["9ce9431c08bcd93a", "515d9cbf05747f33"]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return train(tmp_path_factory.mktemp("trees") / "run", "multiclass", **TREES).path


@pytest.fixture
def trees(trained):
    return Path(shutil.copytree(trained, "run"))


@pytest.fixture(params=["onnx", "lightgbm"])
def converted(trees, request):
    return Path(cli("convert", trees, "--to", request.param, "--out", "served/model", "--json")["path"])


def test_a_released_conversion_keeps_its_bytes():
    """Files that were handed out must go on verifying. Other bytes need a new name in the table."""
    for name in ("onnx", "lightgbm"):
        frozen = (TREES_1 / f"converted/model.{name}").read_bytes()
        assert convert_to_file(read_model(TREES_1 / "run"), f"{name}/1") == frozen
    files = [encoder_source(), convert_to_file(read_model(FORMAT_1), "onnx/1")]
    assert [hashlib.sha256(file).hexdigest()[:16] for file in files] == PINNED


def test_the_first_conversions_hold_only_the_first_trees(trained):
    with pytest.raises(Unsupported, match="is no conversion of trees"):
        convert_to_file(read_model(trained), "lightgbm/1")


@pytest.mark.parametrize(
    ("kind", "target", "weights"),
    [
        ("trees", "lightgbm", ""),
        ("categories", "onnx", ""),
        ("lora", "peft", "adapter_model.safetensors"),
        ("lora", "transformers", "model.safetensors"),
    ],
)
def test_every_new_file_of_weights_is_salted(kind, target, weights):
    home = TREES_1.with_name(kind)
    base = ["--base", home / "base"] if weights else []
    run = shutil.copytree(home / "run", "run")
    cli("convert", run, "--to", target, "--out", "served", *base)
    salt = tagged("conversion-salt", open_model(Path(run), *base[1:]).manifest.salt).hex()
    assert salt.encode() in Path("served", weights).read_bytes()
    assert cli("verify", run, "--model", "served", *base, "--json")["verdict"] == "accept"


def test_a_file_cannot_be_guessed_from_the_weights_and_the_log(trained, monkeypatch):
    model = read_model(trained)
    public, files = model.commitment(), []
    monkeypatch.setattr(type(model), "commitment", lambda _: public)
    for salt in (model.manifest.salt, bytes(len(model.manifest.salt))):
        object.__setattr__(model, "manifest", replace(model.manifest, salt=salt))
        files += [convert_to_file(model, name) for name in ("onnx/2", "lightgbm/2")]
    assert len(set(files)) == 4


def test_a_file_and_its_encoder_are_recognised(trees, converted):
    assert is_converted(converted) and not is_converted(trees / "model.safetensors")
    assert check_converted(read_model(trees), converted).encoder == Path("served", ENCODER)
    Path("served", ENCODER).unlink()
    assert check_converted(read_model(trees), converted).encoder is None


def test_any_change_is_found(trees, converted):
    data, model = converted.read_bytes(), read_model(trees)
    places = range(0, len(data) - 30, len(data) // 12)  # another name at the end would be no lie
    flipped = [data[:place] + bytes([data[place] ^ 1]) + data[place + 1 :] for place in places]
    for changed in (*flipped, data + b"\n", b"\n" + data, data[:-9], data.replace(b'"-999"', b'"-998"')):
        converted.write_bytes(changed)
        with pytest.raises(Invalid):
            check_converted(model, converted)
    converted.write_bytes(data)
    Path("served", ENCODER).write_bytes(encoder_source().replace(b"127", b"128"))
    with pytest.raises(Invalid, match=ENCODER):
        check_converted(model, converted)


def test_a_newer_conversion_accuses_nobody(trees, converted):
    converted.write_bytes(converted.read_bytes().replace(b'/2"}\n', b'/9"}\n'))
    with pytest.raises(Unsupported, match="newer poul"):
        check_converted(read_model(trees), converted)


def test_a_file_from_before_a_request_fails_even_under_the_new_commitment(trees, converted):
    old = read_model(trees).commitment().hex()
    poul.Run.open(trees).forget(ids="p5")
    model = read_model(trees)
    with pytest.raises(Invalid, match="another release"):
        check_converted(model, converted)
    converted.write_bytes(converted.read_bytes().replace(old.encode(), model.commitment().hex().encode()))
    with pytest.raises(Invalid, match="is not the"):
        check_converted(model, converted)


def test_the_command_refuses_what_would_do_harm(trees):
    Path("people.csv").write_text("id\n")
    for out, cause in ((trees / "model.onnx", "inside the run"), ("people.csv", "taken"), (ENCODER, "taken")):
        assert cause in cli("convert", trees, "--to", "onnx", "--out", out, code=2).stderr
    assert "--to onnx" in cli("convert", FORMAT_1, "--to", "lightgbm", "--out", "model.txt", code=2).stderr
    assert sorted(path.name for path in Path().iterdir()) == ["people.csv", "run"]


def test_status_lists_a_file_that_holds_someone_who_has_left(trees, converted):
    run = poul.Run.open(trees)
    assert not run.status().stale_exports
    run.forget(ids="p5")
    assert [stale.path for stale in run.status().stale_exports] == [str(converted.resolve())]
    cli("convert", trees, "--to", "onnx", "--out", converted)
    assert not run.status().stale_exports
    shutil.copy(trees / "model.safetensors", "alone")
    assert "cannot say" in cli("convert", "alone", "--to", "onnx", "--out", "alone.onnx").stderr


def test_the_verifier_accepts_only_its_own_conversion_and_says_so(trees, converted):
    def verified(code=0, log=trees):
        return cli("verify", log, "--model", converted, "--json", code=code)

    poul.Run.open(trees).export("audit.zip")
    assert "byte for byte" in str(verified(log="audit.zip")) and "So is the encoder" in str(verified())
    data = converted.read_bytes()
    converted.write_bytes(data.replace(b'"-999"', b'"-998"'))
    assert verified(code=1)["checks"]["model"] == "rejected" and "byte for byte" not in str(verified(code=1))
    converted.write_bytes(data.replace(b'/2"}\n', b'/9"}\n'))
    assert verified(code=3)["verdict"] == "inconclusive"
    converted.write_bytes(data.replace(b"\n", b"\r\n"))
    assert "line ends" in verified(code=3)["findings"][0]["message"]
    converted.write_bytes(data)
    cli("verify", trees, "--model", converted, "--log-only", code=2)
    poul.Run.open(trees).forget(ids="p5")
    assert "another release" in verified(code=1)["findings"][0]["message"]


def test_a_true_conversion_of_a_false_model_is_rejected(trees):
    spoof(trees, "signed-swap", "p5", Path("forged"))
    cli("convert", "forged", "--to", "onnx", "--out", "model.onnx")
    verdict = cli("verify", "forged", "--model", "model.onnx", "--json", code=1)
    assert verdict["checks"]["model"] == "rejected"


def test_converting_needs_no_signing_key():
    write_key_pair(Path("trainer.key"), "secret")
    run = train("run", "binary", key="trainer.key", passphrase="secret", **TREES).path
    Path("trainer.key").unlink()
    assert cli("convert", run, "--to", "lightgbm", "--out", "model.txt", "--json")["warnings"] == []
