"""A second verifier, written from the specification alone, accepts the frozen runs of format 3."""

import base64
import csv
import json
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

import msgpack
import numpy as np
import pytest
import safetensors.numpy
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from tests.engine.strangers.audit import Audit
from tests.engine.strangers.cells import record_of
from tests.engine.strangers.history import History
from tests.engine.strangers.log import MAGIC, H, Log, head_text, key_id, origin_of, pieces
from tests.protocol.stranger import Stranger, commitments, halves, stem

ROOT = Path(__file__).parents[1]
FROZEN = ROOT / "fixtures/format-3"
EXPECTED = json.loads((FROZEN / "expected.json").read_text("utf-8"))
KINDS = ["trees", "tuned", "calibrated", "counts", "quantiles", "logistic", "ridge", "poisson", "upgraded"]


@cache
def audited(kind):
    return Audit(FROZEN / "kinds" / kind / "run")


def forgotten_record(kind):
    (cells,) = csv.DictReader((FROZEN / "kinds" / kind / "rows.csv").read_text("utf-8").splitlines())
    return record_of(audited(kind).schema, cells)


def copied(name):
    return Path(shutil.copytree(FROZEN / name, "run"))


def sign_again(run, changes):
    """As a lying trainer would, under one head. `changes` has the new entries by index."""
    log = Log((run / "log.bin").read_bytes())
    changed = dict(enumerate(log.stored)) | {index: msgpack.packb(entry) for index, entry in changes.items()}
    stored, (file,) = list(changed.values()), run.glob("private/key-*.pem")
    key, origin, text = load_pem_private_key(file.read_bytes(), None), origin_of(stored), head_text(stored)
    signature = key_id(origin, key.public_key().public_bytes_raw()) + key.sign(text.encode())
    head = f"{text}\n\N{EM DASH} {origin} {base64.b64encode(signature).decode()}\n".encode()
    frames = [*((b"E", payload) for payload in stored), (b"H", head)]
    (run / "log.bin").write_bytes(MAGIC + b"".join(k + len(p).to_bytes(4, "little") + p for k, p in frames))


def change_tensor(path, name):
    held = {name: tensor.copy() for name, tensor in safetensors.numpy.load(path.read_bytes()).items()}
    held[name].view(np.uint8).flat[0] ^= 1
    path.write_bytes(safetensors.numpy.save(held))
    return held


def test_it_imports_nothing_of_poul():
    script = "import sys, tests.engine.strangers.audit, tests.engine.strangers.cells; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True).split()
    assert not {"poul", "verifier"} & set(modules)


@pytest.mark.parametrize("kind", KINDS)
def test_it_trains_the_released_model_again(kind):
    assert audited(kind).digest == EXPECTED["kinds"][kind]["model_digest"]


@pytest.mark.parametrize("kind", KINDS)
def test_it_predicts_the_same_bits(kind):
    (expected,) = EXPECTED["kinds"][kind]["predictions"]["predictions"]
    audit, chances = audited(kind), expected.get("probabilities")
    answers = [chances[name] for name in audit.schema["classes"]] if chances else [expected["prediction"]]
    precision = np.float32 if audit.plan["learner"] == "trees/1" else np.float64
    assert audit.predict([forgotten_record(kind)]).tolist() == [precision(answers).tolist()]


@pytest.mark.parametrize("kind", KINDS)
def test_the_receipts_row_left_before_the_release(kind):
    audit, row = audited(kind), forgotten_record(kind)
    receipt = json.loads((FROZEN / "kinds" / kind / "receipt.json").read_text("utf-8"))
    request, asker, (salt,) = audit.entries[receipt["index"]], receipt["asker"], receipt["salts"]
    assert request["asker"] == H("asker", base64.b64decode(asker["salt"]), *asker["names"])
    assert request["records"] == H("record", base64.b64decode(salt) + row)
    assert not audit.pending() and row not in audit.rows.values()


@pytest.mark.parametrize("name", ["orders-2", "payments"])
def test_it_accepts_the_release_before_a_pending_request(name):
    audit = Audit(FROZEN / "company" / name)
    (index,) = audit.pending()
    asked = {audit.records[commitment].position for commitment in pieces(audit.entries[index]["records"])}
    assert asked and asked <= audit.rows.keys()


def test_it_follows_a_successor_back_to_the_retired_log():
    retired, successor = History(FROZEN / "company/orders/log.bin"), Stranger(FROZEN / "company/orders-2")
    assert [log.entries for log in successor.earlier] == [retired.entries]
    assert retired.entries[-1]["successor"] == successor.log.origin
    assert retired.indices("revision") and retired.indices("return") and retired.gone
    with pytest.raises(AssertionError, match="no model is released"):
        Audit(FROZEN / "company/orders")


def test_it_follows_a_nonce_added_records_and_a_change_of_key():
    network = Stranger(FROZEN / "run")
    assert network.check_evidence() == EXPECTED["model_digest"]
    assert network.indices("nonce") and network.indices("roster")[1:] and network.indices("rotation")


@pytest.mark.parametrize(
    ("forgery", "reason"),
    [
        ("late-restart", "continues another"),
        ("replace", "other batches"),
        ("perturb", "a changed record"),
        ("swap-model", "other weights"),
    ],
)
def test_it_refuses_a_frozen_forgery(forgery, reason):
    with pytest.raises(AssertionError, match=reason):
        Stranger(FROZEN / "forged" / forgery).check_evidence()


@pytest.mark.parametrize(
    ("file", "tensor", "reason"),
    [
        ("evidence/shard-0/records-0.safetensors", "rows", "a changed record"),
        ("evidence/shard-0/stage-0-*.safetensors", "value", "a changed checkpoint"),
        ("model.safetensors", "shard-1/value", "other weights"),
        ("model.safetensors", "manifest", "a model of no release"),
    ],
)
def test_it_refuses_one_changed_bit(file, tensor, reason):
    run = copied("kinds/trees/run")
    change_tensor(next(run.glob(file)), tensor)
    with pytest.raises(AssertionError, match=reason):
        Audit(run)


@pytest.mark.parametrize("reason", ["a head of other entries", "did not sign", "a broken frame"])
def test_it_refuses_a_changed_log(reason):
    data = (FROZEN / "kinds/ridge/run/log.bin").read_bytes()
    changed = {
        "a head of other entries": data.replace(b"received", b"Received"),
        "did not sign": data[:-20] + data[-20:-10].swapcase()[::-1] + data[-10:],
        "a broken frame": data[:-1],
    }
    with pytest.raises(AssertionError, match=reason):
        Log(changed[reason])


def test_it_refuses_a_signed_release_that_ignores_a_request():
    run, honest = copied("kinds/ridge/run"), audited("ridge")
    first, *_, last = honest.indices("release")
    sign_again(run, {last: honest.entries[first]})
    with pytest.raises(AssertionError, match="a release of other members"):
        Audit(run)


def test_it_refuses_a_signed_manifest_with_a_salt_of_the_trainers_choice():
    run, honest = copied("kinds/ridge/run"), audited("ridge")
    model = honest.load("model.safetensors")
    manifest = model["manifest"].tobytes()[:-16] + b"a hidden message"
    safetensors.numpy.save_file(
        model | {"manifest": np.frombuffer(manifest, np.uint8)}, run / "model.safetensors"
    )
    release = honest.release | {"model": H("model", manifest, bytes.fromhex(honest.digest))}
    sign_again(run, {honest.indices("release")[-1]: release})
    with pytest.raises(AssertionError, match="another manifest"):
        Audit(run)


@pytest.mark.parametrize(("kind", "tensor"), [("quantiles", "value"), ("ridge", "slope")])
def test_only_the_replay_refuses_a_weight_that_everything_commits_to(kind, tensor):
    run, honest = copied(f"kinds/{kind}/run"), audited(kind)
    (index,) = honest.release["stages"]
    stage, opening = honest.entries[index], honest.opening(honest.entries[index])
    opening["states"][-1] = state = halves(
        change_tensor(next(run.glob(f"{stem(stage)}.*.safetensors")), tensor)
    )
    (run / f"{stem(stage)}.opening").write_bytes(msgpack.packb(opening))
    manifest = change_tensor(run / "model.safetensors", f"shard-0/{tensor}")["manifest"].tobytes()
    stage = stage | {"checkpoints": commitments(opening, honest.plan["segment"])}
    release = honest.release | {"model": H("model", manifest, H("weights", 0, state["weights"]))}
    sign_again(run, {index: stage, honest.indices("release")[-1]: release})
    assert Stranger(run).check_evidence() != honest.digest
    with pytest.raises(AssertionError, match="the replay gives other checkpoints"):
        Audit(run)
