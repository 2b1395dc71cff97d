import base64
import hashlib
import json
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from poul.protocol.log.cosigning import WitnessKey, read_notes
from poul.protocol.log.entries import Nonce, Rotation
from poul.protocol.log.signing import public_key
from poul.witness.folder import open_folder
from tests.authority import local_server
from tests.protocol.handmade import KEY, OTHER_KEY
from tests.runs import cli


def cosigned(log):
    key = WitnessKey.parse(Path("state/witness.vkey").read_text())
    return [head.size for head in read_notes(log.file("cosignatures").read_text("utf-8")) if key.seen(head)]


def rotate(log):
    return log.append(Rotation.sign(log.origin, log.tree.size, KEY, OTHER_KEY), key=OTHER_KEY)


def test_a_cosignature_is_that_of_c2sp(company, look):
    log = company("a")
    look()
    name, key_id, typed = Path("state/witness.vkey").read_text().strip().split("+", 2)
    *text, _, own, line, _ = log.file("checkpoint").read_text("utf-8").split("\n")
    key, signed = base64.b64decode(typed), base64.b64decode(line.split(" ")[2])
    assert own in log.head.note and line.startswith(f"\N{EM DASH} {name} ") and name == "audit.example/w"
    assert key[0] == 4 and signed[:4].hex() == key_id
    assert signed[:4] == hashlib.sha256(name.encode() + b"\n" + key).digest()[:4]
    message = "\n".join(["cosignature/v1", f"time {int.from_bytes(signed[4:12], 'big')}", *text, ""])
    Ed25519PublicKey.from_public_bytes(key[1:]).verify(signed[12:], message.encode())


def test_each_head_is_cosigned_once_across_restarts_and_a_change_of_key(company, look):
    log = company("a")
    assert [look()["new_heads"], look()["new_heads"]] == [2, 0]
    rotate(log).say("b", key=OTHER_KEY)
    assert look()["entries"] == 4
    log.append({"kind": "of a later poul", "requires": ["format/9"]}, key=OTHER_KEY).publish()
    assert look()["problem"] is None and cosigned(log) == [1, 2, 3, 4, 5]


def test_a_head_of_a_retired_or_foreign_key_is_not_cosigned(company, look):
    log = rotate(company("a")).say("by the old key").say("b", key=OTHER_KEY)
    for _ in range(2):
        assert "its key did not sign" in look(code=3)["problem"] and cosigned(log) == [1, 2, 3]


def test_a_log_that_is_being_written_is_followed_to_its_last_whole_head(company, look):
    log = company("a", "b")
    Path("log.bin").write_bytes(log.data[:-5])
    assert look()["entries"] == 2
    log.publish()
    assert look()["entries"] == 3


def test_a_crash_loses_no_cosignature_and_leaves_no_torn_one(company, look):
    log = company("a", "b")
    look()
    whole = log.file("cosignatures").read_bytes()
    for cut in (1, 3, 60, 130, 350, len(whole) - 1):
        log.file("cosignatures").write_bytes(whole[:-cut])
        look()
        assert cosigned(log) == [1, 2, 3]


@pytest.mark.parametrize(
    "other", [("x",), ("a", "x", "y"), ("a", "b", "x"), ("a", "x", "c", "d", "e")], ids=len
)
def test_a_fork_is_kept_as_a_proof_that_anyone_can_check(company, look, other):
    log = company("a", "b", "c")
    look()
    company(*other)
    proof = look(code=1)["fork"]
    checked = cli("fork", proof, "--key", log.key, "--json")
    assert checked["proven"] and log.head.note in checked["heads"]
    assert "not signed by the key" in cli("fork", proof, "--key", public_key(OTHER_KEY).hex(), code=1).stdout
    log.say("d")
    assert look(code=1)["fork"] == proof and cosigned(log) == [1, 2, 3, 4]


def test_a_fork_across_a_change_of_key(company, look):
    rotate(company("a")).say("b", key=OTHER_KEY)
    look()
    company("a", "x", "y", "z")
    checked = cli("fork", look(code=1)["fork"], "--key", public_key(OTHER_KEY).hex(), "--json")
    assert checked["keys"] == [public_key(OTHER_KEY).hex(), company.key]


def test_no_fork_can_be_made_of_an_honest_log(company, look):
    honest = company("a", "x").head
    company("a", "b")
    look()
    longer = company("a", "x", "y")
    fork = json.loads(Path(look(code=1)["fork"]).read_text("utf-8"))
    stranger = company("a").say("b", key=OTHER_KEY).head
    framings = {
        "continues the shorter": {"shorter": {"head": honest.note}},
        "does not lead": {"shorter": {"head": honest.note}, "root": base64.b64encode(bytes(32)).decode()},
        "not signed by the log's key": {"shorter": {"head": stranger.note}},
        "two logs": {"shorter": {"head": company("a", "b", random=b"r" * 32).head.note}},
    }
    for reason, changes in framings.items():
        Path("fork.json").write_text(json.dumps(fork | changes))
        assert reason in cli("fork", "fork.json", "--key", longer.key, code=1).stdout


def test_an_old_copy_or_another_log_is_no_fork_and_is_not_cosigned(company, look):
    log = company("a", "b")
    look()
    company("a")
    assert "old copy" in look(code=3)["problem"]
    other = company("a", "b", "c", random=b"r" * 32)
    assert "another log has taken the place" in look(code=3)["problem"] and not other.file("").exists()
    log.say("c")
    assert look()["entries"] == 4


def test_only_the_pinned_key_is_followed(company):
    company("a")
    options = ["log.bin", "--state", "state", "--once"]
    assert (
        "no key that you gave"
        in cli("witness", *options, "--key", public_key(OTHER_KEY).hex(), code=3).stdout
    )
    assert "no --key" in cli("witness", *options).stderr


@pytest.mark.parametrize("ranges", [True, False])
def test_a_log_is_followed_at_its_url(company, look, monkeypatch, ranges):
    sent, log = [], company("a", "b", "c")

    def answer(request):
        if request.headers["Authorization"] != "Bearer secret":
            return 401, b""
        data, asked = Path("log.bin").read_bytes(), request.headers["Range"] if ranges else None
        sent.append(data[int(asked[6:-1]) if asked else 0 :])
        return (200 if not asked else 206 if sent[-1] else 416), sent[-1]

    with local_server(answer) as url:
        assert "401" in look(url, code=3)["problem"]
        monkeypatch.setenv("POUL_LOG_TOKEN", "secret")
        look(url)
        log.append(Nonce("d")).publish()
        assert look(url)["entries"] == 5 and (len(sent[-1]) < len(log.data) / 2) == ranges
        company("x")
        assert look(url, code=1)["fork"]
    assert "did not answer" in look(url, code=1)["problem"]


def test_a_folder_has_one_witness(company, look):
    company("a")
    look()
    cli("keygen", "other.key")
    start = ["witness", "log.bin", "--once", "--state"]
    for options in (["--name", "other"], ["--sign", "other.key"]):
        assert "belongs to the witness" in cli(*start, "state", *options, code=2).stderr
    assert "no space" in cli(*start, "new", "--name", "Example Audit", code=2).stderr
    assert "not empty" in cli(*start, ".", code=2).stderr
    with open_folder(Path("state"), None, None):
        assert "is using" in cli(*start, "state", code=2).stderr
