import subprocess
import sys

import numpy as np
import pytest

import poul
import verifier
from poul.protocol.log.frames import read_log
from tests.runs import SMALL_PLAN, cli, files_of, id_of, people, record

SMALL = ["--shards", 2, "--slices", 2, "--epochs", 2, "--batch-size", 8]


@pytest.fixture
def table(tmp_path):
    rows = [f"p{n},{x:.3f},{'ab'[n % 2]},{'yes' if x > 0 else 'no'}" for n, x in enumerate(np.sin(range(60)))]
    (tmp_path / "data.csv").write_text("\n".join(["person,size,kind,label", *rows]))
    return ["data.csv", "--label", "label", "--id", "person"]


def sealed_plan(path):
    return read_log((path / "log.bin").read_bytes()).seal.plan


def test_record_reports_the_keys_that_scripts_rely_on(table):
    result = cli("record", *table, "--out", "run", *SMALL, "--json")
    assert result["records"] == 60 and result["steps"] == result["live_steps"] > 0
    assert (
        len(result["model_digest"]) == 64
        and result["head"].startswith("poul/")
        and result["train_seconds"] > 0
    )
    assert any("too few to learn" in warning for warning in result["warnings"])
    assert cli("verify", "run/log.bin", "--json")["assurance"] == "exact"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--drop", "sise"], "sise"),
        (["--shards", 61], "61 shards are more than the 60 records"),
        (["--shards", 0], "shards"),
        (["--lr", -1], "lr"),
        (["--lr", "nan"], "lr"),
        (["--model", "perceptron"], "perceptron"),
        (["--class-weight", "maybe=2"], "no class 'maybe'"),
        (["--dp-clip", 1], "--dp-noise"),
        (["--nonce", "abc"], "--await-nonce"),
        (["--device", "abacus"], "abacus"),
        (["--supersedes", "absent"], "not a run"),
    ],
)
def test_a_bad_argument_is_named_and_leaves_nothing(table, tmp_path, arguments, cause):
    assert cause in cli("record", *table, "--out", "run", *arguments, code=2).stderr
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(("text", "cause"), [("", "empty"), ("person,x,label\na,1,y\na,2,n\n", "'a'")])
def test_a_bad_file_is_named_and_leaves_nothing(table, tmp_path, text, cause):
    (tmp_path / "data.csv").write_text(text)
    assert cause in cli("record", *table, "--out", "run", code=2).stderr
    assert not (tmp_path / "run").exists()


def test_an_existing_run_or_a_users_directory_is_left_alone(table, run, tmp_path):
    (tmp_path / "mine" / "private").mkdir(parents=True)
    (tmp_path / "mine" / "private" / "diary.txt").write_text("keep")
    files = files_of(tmp_path)
    assert "holds a run already" in cli("record", *table, "--out", run.path, code=2).stderr
    assert "is not empty" in cli("record", *table, "--out", "mine", code=2).stderr
    assert files_of(tmp_path) == files


def test_flags_win_over_the_config_file(table, tmp_path):
    config = "\ufeffshards = 3\r\nslices = 2\r\nbatch-size = 8\r\n"
    config += 'optimizer = "sgd"\r\n[class_weights]\r\nyes = 3\r\n'
    (tmp_path / "plan.toml").write_text(config, newline="")
    cli("record", *table, "--out", "run", "--config", "plan.toml", "--shards", 2)
    plan = sealed_plan(tmp_path / "run")
    assert (plan.shards, plan.slices, plan.batch_size, plan.optimizer) == (2, 2, 8, "sgd/1")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("shard = 3", "did you mean 'shards'"),
        ("shards: 3", "not TOML"),
        ("shards = 2.5", "shards"),
        ("momentum = 0.5", "adam has no momentum"),
        ("model = 3", "model"),
        ("class_weights = 3", "class_weights"),
    ],
)
def test_a_bad_config_is_named(table, tmp_path, text, cause):
    (tmp_path / "plan.toml").write_text(text)
    assert cause in cli("record", *table, "--out", "run", "--config", "plan.toml", code=2).stderr


def test_the_weights_follow_the_seed_and_not_the_workers(recorded, tmp_path):
    expected = poul.Run.open(recorded).train().model_digest
    parallel = poul.Run.create(tmp_path / "a", data=people(), seed=1, **SMALL_PLAN).train(workers=2)
    assert parallel.model_digest == expected
    assert record(tmp_path / "b").train().model_digest != expected


def test_the_auditors_nonce_comes_between_the_seal_and_the_training(table, tmp_path):
    head = cli("record", *table, "--out", "run", *SMALL, "--await-nonce", "--json")["head"]
    assert files_of(tmp_path / "run" / "evidence") == {}
    for command in (["forget", "run", "--id", "p1"], ["record", "--out", "run", "--resume"]):
        assert "waits for the auditor's nonce" in cli(*command, code=2).stderr
    (tmp_path / "head.txt").write_text(head)
    for _ in range(2):
        cli("record", "--out", "run", "--resume", "--nonce", "7 owls")
    cli("record", "--out", "run", "--resume", "--nonce", "8 owls", code=2)
    assert verifier.verify("run/log.bin", nonce="7 owls", since="head.txt").verdict == "accept"
    assert verifier.verify("run/log.bin", nonce="8 owls").verdict == "inconclusive"


def test_steps_without_a_finite_result_do_not_block_a_request(tmp_path):
    run = poul.Run.create(tmp_path / "run", data=people(), optimizer="sgd", lr=1e30, **SMALL_PLAN)
    with pytest.raises(poul.InputError, match="no finite result"):
        run.train()
    for number in (1, 2):
        served = run.forget(ids=id_of(number))
        assert served.pending == 0 and "no finite result" in " ".join(served.warnings)
    assert verifier.verify(run.path / "log.bin").verdict == "accept"


def test_status_and_a_deferred_request_need_no_torch(run):
    commands = [["status", str(run.path)], ["forget", str(run.path), "--id", id_of(1), "--defer"]]
    script = f"""
import sys
from poul.cli import main
for command in {commands!r}:
    assert not main(command, standalone_mode=False)
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)


def test_a_machine_that_fails_the_selftest_logs_no_stage(run, monkeypatch):
    monkeypatch.setattr("poul.selftest.network.computes_portable", lambda device: False)
    message = cli("forget", run.path, "--id", id_of(1), code=2).stderr
    assert "poul selftest" in message and "The request is logged" in message
    assert len(run.status().pending) == 1


@pytest.mark.parametrize("is_trained", [False, True])
def test_the_way_on_from_an_existing_run_fits_its_state_and_the_caller(table, is_trained):
    made = poul.Run.create("made", data=people(), model="linear")
    if is_trained:
        made.train()
    with pytest.raises(poul.InputError, match=r"poul\.Run\.open\('made'\)") as raised:
        poul.Run.create("made", data=people(), model="linear")
    python, command = str(raised.value), cli("record", *table, "--out", "made", code=2).stderr
    assert "--resume" not in python and "Run.open" not in command
    assert [".train()" in python, "--resume" in command] == [not is_trained] * 2
    assert ["finish it" in python, "finish it" in command] == [not is_trained] * 2
