import json
import shutil
import subprocess
import sys

import pytest

from tests.receipts import receipt_json
from tests.scene import poul, poul_json, table


def test_a_person_needs_only_the_receipt_the_log_and_their_rows(scene, tmp_path):
    log, rows = shutil.copy(scene.run / "log.bin", tmp_path), table(tmp_path / "mine.csv", [7, 6])
    without_torch = "import sys; sys.modules['torch'] = None; from poul.cli import main; main()"
    arguments = ["receipt", scene.receipt, "--log", log, "--data", rows, "--key", f"{scene.key}.pub"]
    done = subprocess.run([sys.executable, "-c", without_torch, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for answer in ("Genuine: yes", "'p3'", "Covers your data: yes", "Honoured: yes"):
        assert answer in done.stdout
    assert receipt_json(scene.receipt, log, rows, f"{scene.key}.pub")["covers"]


def test_what_was_not_given_is_not_claimed(scene):
    check = receipt_json(scene.receipt)
    assert (check["genuine"], check["key_pinned"], check["covers"], check["status"]) == (
        True,
        False,
        None,
        None,
    )
    shown = poul("receipt", scene.receipt).stdout
    assert shown.startswith("Signer not checked") and "Genuine" not in shown
    assert "Covers your data: not checked" in shown and "Honoured: not checked" in shown
    assert "Exit code 0 says only that no fault was found" in shown


def test_equal_values_do_not_make_it_your_receipt(scene, tmp_path):
    mine = table(tmp_path / "mine.csv", [6, 7])
    mine.write_text(mine.read_text().replace("p3", "p77"))
    for own in (["--data", mine], ["--name", "p77"]):
        shown = poul("receipt", scene.receipt, "--log", scene.run, *own, code=1).stdout
        assert shown.startswith("No: this receipt is someone else's")
    assert poul_json("receipt", scene.receipt, "--name", "p77", "--name", " p3")["named"]


def test_a_decoy_fails_against_the_person_s_rows(own_scene, tmp_path):
    [decoy] = own_scene.forget("--id", "r20")
    check = receipt_json(decoy, own_scene.run, table(tmp_path / "r.csv", [30]), code=1)
    assert (check["genuine"], check["status"], check["covers"]) == (True, "honoured", False)


@pytest.mark.parametrize(
    ("rows", "uncovered"), [([6], []), ([6, 8, 7], [2]), ([6, 6], [2]), ([8, 9], [1, 2])]
)
def test_every_row_needs_a_record_of_its_own(scene, tmp_path, rows, uncovered):
    arguments = ["receipt", scene.receipt, "--data", table(tmp_path / "mine.csv", rows)]
    assert (
        receipt_json(scene.receipt, data=arguments[-1], code=int(bool(uncovered)))["uncovered"] == uncovered
    )
    assert (": NO" in poul(*arguments, code=int(bool(uncovered))).stdout) == bool(uncovered)


def test_a_request_is_pending_until_a_release_follows(own_scene):
    [receipt] = own_scene.forget("--owner", "p9", "--defer")
    assert receipt_json(receipt, own_scene.run, code=3)["status"] == "pending"
    assert receipt_json(own_scene.receipt, own_scene.run)["status"] == "honoured"
    own_scene.forget()
    assert receipt_json(receipt, own_scene.run)["status"] == "honoured"


def test_a_log_without_the_request_contradicts_the_receipt(scene, own_scene, tmp_path, monkeypatch):
    fork = type(scene)(shutil.copytree(scene.home, tmp_path / "fork"))
    [receipt] = own_scene.forget("--owner", "p9")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "another register"))
    fork.forget("--owner", "p10")
    assert receipt_json(receipt, fork.run, code=1)["status"] == "contradicted"


def test_an_older_log_or_a_stranger_s_accuses_nobody(scene, own_scene, recorded):
    [receipt] = own_scene.forget("--owner", "p9")
    for log in (scene.run, recorded):
        assert receipt_json(receipt, log, code=3)["status"] == "undecided"


def test_a_torn_log_decides_nothing(scene, tmp_path):
    (tmp_path / "log.bin").write_bytes((scene.run / "log.bin").read_bytes() + b"E")
    assert receipt_json(scene.receipt, tmp_path, code=3)["status"] == "undecided"


def test_an_altered_receipt_or_another_key_is_not_genuine(scene, tmp_path):
    fields = json.loads(scene.receipt.read_text())
    (tmp_path / "altered").write_text(json.dumps(fields | {"owner": fields["owner"] | {"name": "p4"}}))
    assert "Genuine: NO" in poul("receipt", tmp_path / "altered", code=1).stdout
    assert not receipt_json(tmp_path / "altered", code=1)["genuine"]
    for log in (None, scene.run):
        assert not receipt_json(scene.receipt, log, key="ab" * 32, code=1)["genuine"]


def test_a_key_that_took_over_later_is_known_from_the_log(own_scene, tmp_path):
    newer = poul_json("keygen", tmp_path / "newer.key")["key"]
    poul("rotate", own_scene.run, "--new-key", tmp_path / "newer.key", "--key", own_scene.key)
    assert "add --log" in poul("receipt", own_scene.receipt, "--key", newer, code=1).stdout
    assert not receipt_json(own_scene.receipt, key=newer, code=1)["genuine"]
    assert receipt_json(own_scene.receipt, own_scene.run, key=newer)["key_pinned"]
