"""Audits and receipts across a chain of logs."""

import json
import os
import shutil
import zipfile
from datetime import date
from pathlib import Path
from types import SimpleNamespace

import msgspec
import pytest

import poul
from poul.protocol import wire
from poul.protocol.log.entries import Predecessor, Request, Retirement, Revision
from poul.protocol.log.frames import MAGIC, origin_of, signed_frames
from poul.protocol.log.merkle import MerkleTree
from poul.protocol.log.signing import Head, SigningKey, public_key
from poul.store.writer import Access, Writer
from tests.orders import forget, log_of, order, orders, record_orders, supersede
from tests.protocol.handmade import Scribe
from tests.protocol.handmade import seal as handmade_seal
from tests.receipts import receipt_json
from tests.runs import cli, id_of, people, record
from tests.sites import web_server
from verifier import verify

pytestmark = pytest.mark.filterwarnings("ignore::poul.PoulWarning")
AUDITOR = ["--auditor-key", "auditor.key.pub"]


@pytest.fixture
def first():
    """A run in which customer 17 has left, with the auditor's certificate of that."""
    record_orders()
    receipt, key = forget("run", 17), log_of("run").keys[0].hex()
    cli("keygen", "auditor.key")
    certify("run", "first.json", "--key", key)
    return SimpleNamespace(receipt=receipt, key=key)


def certify(run, path, *options, code=0):
    return cli("verify", run, "--sign", "auditor.key", "--certificate", path, *options, "--json", code=code)


def retune(old, new):
    supersede(old, new)
    cli("retire", old)


def append(run, *entries):
    """Signs without asking the rulebook, and leaves the run's other files alone."""
    log, key = log_of(run), Writer(Access(Path(run))).unlock_key()
    with Path(run, "log.bin").open("ab") as file:
        file.writelines(signed_frames(entries, log.origin, log.tree, key))
    return key


def copy_of(run):
    return next(Path(run, "earlier").iterdir())


def test_an_export_carries_the_chain_and_since_key_and_receipt_reach_across_it(first):
    retune("run", "second")
    retune("second", "third")
    assert cli("export", "third", "--out", "third.zip", "--json")["warnings"] == []
    brought = ["--since", "first.json", *AUDITOR, "--key", first.key, "--receipt", first.receipt]
    result = certify("third.zip", "third.json", *brought)
    assert (result["verdict"], result["key_pinned"], result["request"]) == ("accept", True, "released")
    assert (result["inherited_steps"], result["qualifiers"], result["anchored"]) == (0, [], False)
    assert [(log["requests"], log["signed"]) for log in result["earlier"]] == [(0, True), (1, True)]
    assert any("only that a pseudonym stayed out" in note["text"] for note in result["notes"])
    assert cli("verify", "third", "--since", "third.json", *AUDITOR, "--json")["inherited_steps"]
    assert cli("receipt", first.receipt, "--log", "third.zip", "--json")["status"] == "honoured"


def test_a_receipt_is_honoured_after_several_retunings_until_its_person_is_taken_back(first):
    retune("run", "second")
    retune("second", "third")
    answer = receipt_json(first.receipt, "third", key=log_of("third").keys[0].hex())
    assert (answer["status"], answer["successor"]) == ("honoured", log_of("third").origin)
    audited = receipt_json(first.receipt, "third", certificate="first.json", auditor_key="auditor.key.pub")
    assert audited["standing"]["headline"]["reason"] == "replaced"
    assert receipt_json(first.receipt, "run", code=3)["moved"]
    cli("take-back", "third", "--owner", 17)
    assert receipt_json(first.receipt, "third", code=1)["status"] == "returned"
    assert verify("third", receipts=[first.receipt]).exit_code == 1


def test_the_site_answers_an_old_receipt_from_the_chain():
    with web_server("site") as site:
        record_orders()
        cli("publish", "run", "--url", site.url)
        receipt = forget("run", 17, "--defer")
        retune("run", "second")
        retune("second", "third")
        cli("publish", "third", "--out", "site")
        answer = receipt_json(receipt)
        assert (answer["status"], answer["successor"]) == ("honoured", log_of("third").origin)
        cli("take-back", "third", "--owner", 17)
        cli("publish", "third", "--out", "site")
        assert receipt_json(receipt, code=1)["status"] == "returned"
        shutil.rmtree(Path("site", log_of("third").origin.removeprefix("poul/")))
        assert receipt_json(receipt, code=3)["status"] == "undecided"


def test_the_newest_certificate_lists_the_returns_of_the_earlier_logs(first):
    cli("take-back", "run", "--owner", 17)
    retune("run", "next")
    certify("next", "next.json")
    listed = json.loads(Path("next.json").read_text())["statement"]["earlier_returns"]
    assert [len(own) for own in listed.values()] == [1] and list(listed) == [log_of("run").origin]


def test_a_rejection_of_the_successor_reaches_an_old_receipt(first):
    retune("run", "second")
    supersede("second", "other")
    certify("second", "second.json", "--model", "other/model.safetensors", code=1)
    answer = receipt_json(
        first.receipt, "second", certificate="second.json", auditor_key="auditor.key.pub", code=1
    )
    assert answer["standing"]["headline"]["reason"] == "rejected"


def test_a_request_is_pending_until_both_live_runs_have_served_it(first):
    supersede("run", "second")
    receipt = forget("run", 18, "--defer")
    cli("sync", "run", "orders.csv")
    cli("export", "second", "--out", "second.zip")
    assert cli("receipt", receipt, "--log", "second.zip", "--json", code=3)["status"] == "pending"
    assert "still pending" in verify("second.zip", receipts=[receipt]).first_reason
    cli("forget", "second")
    assert receipt_json(receipt, "second")["status"] == "honoured"


def test_a_certificate_of_the_old_run_vouches_for_no_later_model(first):
    shutil.copy("run/model.safetensors", "old.safetensors")
    retune("run", "second")
    for log in ("run", "second"):
        cli("certificate", "first.json", "--log", log, "--model", "old.safetensors", code=3)
    assert "was retired" in verify("run").first_reason
    assert verify("run", log_only=True).verdict == "consistent"


def test_findings_carry_over_until_they_are_checked_again_and_the_run_is_retired(first):
    cli("add", "run", orders(order(33, 900) | {"order": 61}, path="back.csv", count=0))
    rows = ["--absent", orders(order(33), path="rows.csv", count=0)]
    certify("run", "caught.json", *rows, code=1)
    supersede("run", "second")
    since = ["second", "--since", "caught.json", *AUDITOR]
    assert "that run's retirement" in cli("verify", *since, *rows, code=3).output
    cli("retire", "run")
    assert "--absent with the same rows" in " ".join(cli("verify", *since, code=3).output.split())
    cli("verify", *since, *rows)


def test_no_release_is_credited_before_an_audit_that_found_its_request_overdue(first, monkeypatch):
    forget("run", 18, "--defer", "--received", "2026-01-01")
    certify("run", "overdue.json")
    with monkeypatch.context() as patch:
        patch.setattr("poul.trainer.train.releasing.today", lambda: date(2026, 1, 5))
        supersede("run", "second")
    assert verify("second", since="overdue.json", deadline=30).standing.headline.reason == "disputed"


def test_a_one_sided_link_is_said_to_be(first):
    next(Path("run/private").glob("key-*")).unlink()
    supersede("run", "second")
    result = verify("second", since="first.json")
    assert result.qualifiers == ["across a link that the earlier log's key did not sign"]
    assert any("one-sided" in note.text for note in verify("second").notes)
    assert "not by the key that you pinned" in verify("second", key=first.key).first_reason
    assert cli("receipt", first.receipt, "--log", "second", "--json", code=3)["moved"]


@pytest.mark.parametrize("damage", ["missing", "flipped", "cut", "older"])
def test_a_damaged_chain_accuses_nobody_and_an_export_mends_it(first, damage):
    older = Path("run/log.bin").read_bytes()
    forget("run", 18)
    supersede("run", "second")
    path = copy_of("second")
    data = path.read_bytes()
    flipped = data[:900] + bytes([data[900] ^ 1]) + data[901:]
    path.write_bytes({"flipped": flipped, "cut": data[:-5], "older": older}.get(damage, b""))
    if damage == "missing":
        path.unlink()
    for brought in ({"since": "first.json"}, {"receipts": [first.receipt]}):
        result = verify("second", **brought)
        assert result.verdict == "inconclusive" and "without --since" not in result.first_reason
    cli("export", "second", "--out", "second.zip")
    assert verify("second.zip", since="first.json").verdict == "accept"
    with zipfile.ZipFile("second.zip", "a") as archive:
        archive.writestr(f"earlier/{'0' * 64}.bin", b"a hidden record")
    assert verify("second.zip").verdict == "inconclusive"


def resealed(run, link, key=None):
    """Its log up to the roster, with another link."""
    log, key = log_of(run), key or Writer(Access(Path(run))).unlock_key()
    seal = msgspec.structs.replace(log.seal, key=public_key(key))
    seal = msgspec.structs.replace(seal, supersedes=link(seal))
    frames = signed_frames([seal, log.entries[1]], origin_of(wire.encode(seal)), MerkleTree(), key)
    Path(run, "log.bin").write_bytes(b"".join([MAGIC, *frames]))


def signed_link(head, key, claimed=None):
    link = Predecessor(head.origin, head.size, head.root)
    return lambda seal: msgspec.structs.replace(
        link, key=claimed or public_key(key), signature=key.sign(link.statement(seal))
    )


@pytest.mark.parametrize("cause", ["is forged: its key did not sign it", "is forged: another key signed it"])
def test_a_strangers_link_is_rejected_and_accuses_no_company(first, cause):
    supersede("run", "second")
    stranger, claimed = SigningKey.generate(), bytes.fromhex(first.key) if "its key" in cause else None
    resealed("second", signed_link(log_of("run").head, stranger, claimed), stranger)
    result = verify("second")
    assert result.verdict == "reject" and cause in result.first_reason
    assert verify("second", key=first.key).verdict == "inconclusive"
    assert cli("receipt", first.receipt, "--log", "second", "--json", code=3)["status"] == "undecided"


def test_a_link_to_a_history_that_the_old_log_lacks(first):
    supersede("run", "second")
    head = SimpleNamespace(origin=log_of("run").origin, size=3, root=bytes(32))
    resealed("second", signed_link(head, Writer(Access(Path("run"))).unlock_key()))
    result = verify("second")
    assert result.verdict == "reject" and "the link is forked: it names a history" in result.first_reason


def test_a_trial_is_not_the_successor(first):
    supersede("run", "trial")
    cli("export", "trial", "--out", "trial.zip")
    shutil.unpack_archive("trial.zip", "shown")
    cli("retire", "trial")
    retune("run", "second")
    shutil.copy("run/log.bin", copy_of("shown"))
    assert "retired in favour of another successor" in verify("shown", since="first.json").first_reason


def test_a_forgotten_pseudonym_in_a_successor(first):
    supersede("run", "second")
    (tag,) = (entry.owner for entry in log_of("run").entries if isinstance(entry, Request))
    append("second", Revision("2026-01-01", commitments=os.urandom(32), owners=tag, slice=0))
    result = verify("second", log_only=True)
    assert result.verdict == "reject" and "brings back the owner who left by" in result.first_reason
    assert cli("receipt", first.receipt, "--log", "second", "--json", code=1)["status"] == "contradicted"


def test_a_request_that_never_reached_the_successor(first):
    supersede("run", "second")
    shutil.copytree("second", "shown")
    receipt = forget("run", 18)
    shutil.copy("run/log.bin", copy_of("shown"))
    assert "has not reached this run" in verify("shown").first_reason
    assert cli("receipt", receipt, "--log", "shown", "--json", code=3)["status"] == "pending"


def test_a_request_for_a_record_that_never_reached_the_successor_is_in_the_first_line():
    (run := poul.Run.create("run", data=people(), model="linear")).train()
    poul.Run.create("second", data=people(), supersedes="run").train()
    shutil.copytree("second", "shown")
    run.forget(ids=id_of(3))
    shutil.copy("run/log.bin", copy_of("shown"))
    assert verify("shown").qualifiers == ["though 1 earlier request never reached a successor"]
    shutil.copy("run/log.bin", copy_of("second"))
    assert verify("second").qualifiers == []


def test_a_request_need_not_reach_a_run_that_was_retired_before_it(first):
    supersede("run", "second")
    retune("second", "third")
    receipt = forget("run", 18)
    cli("export", "third", "--out", "third.zip")
    result = verify("third.zip", receipts=[receipt])
    assert (result.verdict, result.request, result.qualifiers) == ("accept", "released", [])


def test_a_head_that_nobody_signed_accuses_no_successor(first):
    supersede("run", "second")
    copy_of("second").unlink()
    link = log_of("second").seal.supersedes
    forked = Head.sign(link.origin, link.size, bytes(32), Writer(Access(Path("run"))).unlock_key())
    assert "supersedes another history" in verify("second", since=forked).first_reason
    forged = Head.sign(link.origin, link.size, bytes(32), SigningKey.generate())
    assert verify("second", since=forged).verdict == "inconclusive"


def test_a_stranger_s_faulty_log_spoils_no_certificate_and_no_receipt(first):
    supersede("run", "second")
    stranger = SigningKey.generate()
    resealed("second", signed_link(log_of("run").head, stranger), stranger)
    cli("certificate", "first.json", "--log", "second", code=3)
    Path("faulty.bin").write_bytes(Scribe(handmade_seal(), handmade_seal()).data)
    assert verify("faulty.bin").verdict == "reject"
    cli("certificate", "first.json", "--log", "faulty.bin", code=3)
    assert cli("receipt", first.receipt, "--log", "faulty.bin", "--json", code=3)["status"] == "undecided"


def test_a_successor_that_drops_a_deadline(first, monkeypatch):
    forget("run", 18, "--defer")
    monkeypatch.setattr("poul.trainer.people.runs._log_carried", lambda writer: None)
    supersede("run", "second")
    assert "was pending, and its successor does not log it" in verify("second").first_reason


def test_nothing_follows_a_retirement(first):
    append("run", Retirement("2026-01-01"), Request(b"", "2026-01-01", asker=bytes(32)))
    result = verify("run", log_only=True)
    assert result.verdict == "reject" and "follows the log's retirement" in result.first_reason


def test_epsilon_is_spent_over_the_whole_chain():
    pytest.importorskip("dp_accounting")
    plan = {"dp_noise": 1.0, "epochs": 1, "shards": 1, "slices": 1}
    alone = record("run", **plan).train().privacy
    both = poul.Run.create("second", data=people(), supersedes="run").train().privacy
    assert both == verify("second").privacy and "1 earlier run" in both.describe()
    assert alone.epsilon == both.latest_epsilon < both.epsilon < 2 * alone.epsilon
    copy_of("second").unlink()
    assert "leaves out an earlier run" in verify("second").privacy.describe()
