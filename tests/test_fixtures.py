"""Files that earlier releases wrote keep their verdicts, and their runs can be continued."""

import csv
import json
import shutil

import pytest
import torch

import poul
from poul.data import digits
from poul.protocol.log.frames import read_log
from poul.store.writer import Access
from poul.support.deadlines import today
from poul.trainer.session import Asking, Session
from tests.places import ROOT
from tests.receipts import check_receipt, receipt_json
from tests.runs import cli, more_digits

FORMATS = sorted((ROOT / "fixtures").glob("format-*"))
FORGERIES = [forged for frozen in FORMATS for forged in sorted(frozen.glob("forged/*"))]
KINDS = [kind for frozen in FORMATS for kind in sorted(frozen.glob("kinds/*"))]


def expectations(frozen):
    return json.loads((frozen / "expected.json").read_text())


def receipt_for(frozen, run):
    """From format 3 on, a request has a random salt, so each forgery has a receipt of its own."""
    return run / "receipt.json" if (run / "receipt.json").exists() else frozen / "receipt.json"


def audit(frozen, run, *options, code=0):
    anchors = ["--key", expectations(frozen)["key"], "--since", frozen / "head.txt"]
    anchors += ["--receipt", receipt_for(frozen, run)]
    return cli("verify", run, *anchors, *options, "--json", code=code)


def new_records(kind):
    """Arguments of `Run.add`, for a frozen run whose folder is `kind`."""
    if kind.name == "recommender":
        return {"data": [(torch.tensor(1), torch.tensor(2), torch.tensor(0.9))], "ids": ["new"]}
    if not (kind / "rows.csv").exists():
        return {"data": more_digits(66, 70)}
    (row,) = csv.DictReader((kind / "rows.csv").read_text().splitlines())
    changed = {"text": "cash fee"} if "text" in row else {"colour": "pink"}
    return {"data": [row | changed | {"id": "new"}]}


def add_and_export(kind, run, *options):
    """Returns the audit of an export, made after an addition."""
    base = {"base": kind / "base"} if (kind / "base").exists() else {}
    outcome = poul.Run.open(run, **base).add(**new_records(kind))
    cli("export", run, "--out", run.parent / "export.zip")
    result = cli("verify", run.parent / "export.zip", *options)
    assert outcome.steps and result["model_digest"] == outcome.model_digest
    return result


def steps_of(places):
    return {(place["shard"], place["slice"], step) for place in places for step in place["steps"]}


@pytest.fixture(params=FORMATS, ids=lambda path: path.name)
def frozen(request):
    return request.param


def test_the_honest_run_is_accepted(frozen):
    expected = expectations(frozen)
    result = audit(frozen, frozen / "run", "--nonce", expected["nonce"])
    assert (result["verdict"], result["assurance"], result["anchored"]) == ("accept", "exact", True)
    assert result["replayed_steps"] == result["live_steps"]
    assert result["model_digest"] == expected["model_digest"]


def test_the_receipt_is_genuine_and_honoured(frozen):
    result = receipt_json(frozen / "receipt.json", frozen / "run", key=expectations(frozen)["key"])
    assert (result["genuine"], result["status"]) == (True, "honoured")


def test_each_check_has_a_forgery(frozen):
    forged = expectations(frozen)["forged"]
    assert forged.keys() == {path.name for path in frozen.glob("forged/*")}
    assert len({forgery["check"] for forgery in forged.values()}) == 6


@pytest.mark.parametrize("forged", FORGERIES, ids=lambda path: f"{path.parents[1].name}-{path.name}")
def test_a_forgery_fails_at_its_check(forged):
    """Another seal may be a stranger's. Without a signed list, a wrong file may be damage."""
    expected = expectations(forged.parents[1])["forged"][forged.name]
    unsigned = ("log",) if (forged / "contents.json").exists() else ("log", "evidence", "model")
    signed = expected["check"] not in unsigned
    findings = audit(forged.parents[1], forged, code=1 if signed else 3)["findings"]
    assert findings[0]["check"] == expected["check"]
    if expected["check"] == "log":
        return
    shown_by_log = expected["check"] in ("history", "schedule")
    status = check_receipt(receipt_for(forged.parents[1], forged), log=forged).status
    assert status == ("contradicted" if shown_by_log else "honoured")
    if signed and expected["forged"]:
        assert steps_of(findings) == steps_of(expected["forged"])


def test_the_honest_run_takes_a_request_an_addition_and_an_export(frozen, tmp_path):
    expected, run = expectations(frozen), shutil.copytree(frozen / "run", tmp_path / "run")
    again = cli("forget", run, "--id", expected["forgotten"], "--json")
    assert (again["steps"], again["model_digest"]) == (0, expected["model_digest"])
    outcome = cli("forget", run, "--id", expected["next"], "--json")
    assert outcome["model_digest"] == expected["next_model_digest"] != expected["model_digest"]
    assert audit(frozen, run, "--receipt", outcome["receipts"][0])["verdict"] == "accept"
    anchors = ["--key", expected["key"], "--receipt", frozen / "receipt.json", "--json"]
    assert add_and_export(frozen, run, *anchors)["verdict"] == "accept"


@pytest.mark.parametrize("frozen", FORMATS[1:], ids=lambda path: path.name)
def test_what_others_signed_still_holds(frozen):
    root, witness = frozen / "timestamp-root.pem", frozen / "witness/witness.vkey"
    assert audit(frozen, frozen / "run", "--timestamp-root", root)["run"]["released_by"]
    assert audit(frozen, frozen / "run", "--witness", witness)["run"]["released_by"]
    certificate, auditor = frozen / "certificate.json", frozen / "auditor.key.pub"
    cli("certificate", certificate, "--key", auditor, "--log", frozen / "run/log.bin")
    again = cli("verify", frozen / "run", "--since", certificate, "--auditor-key", auditor, "--json")
    assert (again["verdict"], again["replayed_steps"]) == ("accept", 0)


@pytest.mark.parametrize("kind", KINDS, ids=lambda path: f"{path.parents[1].name}-{path.name}")
def test_each_kind_of_run_verifies_predicts_and_goes_on(kind, tmp_path):
    expected, run = expectations(kind.parents[1])["kinds"][kind.name], tmp_path / "run"
    shutil.copytree(kind / "run", run)
    base = ["--base", kind / "base"] if (kind / "base").exists() else []
    options = [*base, "--receipt", kind / "receipt.json", "--json"]
    result = cli("verify", run, "--reference", *options)
    assert (result["assurance"], result["model_digest"]) == ("exact", expected["model_digest"])
    for converted in kind.glob("converted/model.*"):
        assert cli("verify", run, "--model", converted, *options)["verdict"] == "accept"
    if (rows := kind / "rows.csv").exists():
        cli("receipt", kind / "receipt.json", "--log", run, "--data", rows, *base)
        assert cli("predict", run, rows, *base, "--json") == expected["predictions"]
    if link := read_log((run / "log.bin").read_bytes()).seal.supersedes:  # that run is not among the files
        cli("forget", run)
        cli("retire", link.origin, "--register", poul.Run.open(run).register)
    outcome = cli("forget", run, "--id", expected["next"], *base, "--json")
    assert outcome["model_digest"] == expected["next_model_digest"] != expected["model_digest"]
    assert cli("verify", run, *options)["verdict"] == "accept"
    assert add_and_export(kind, run, *options)["verdict"] == "accept"


def test_a_seed_gives_the_models_that_release_1_gave(tmp_path):
    run = poul.Run.create(tmp_path / "run", data=digits()[0], seed=7, shards=2, slices=2, epochs=2)
    assert run.train().model_digest == "b33979fc8c5d64506735ec74d70fd673258baadc99c028e48a77d3dd488d27f3"
    after = run.forget(ids="d0003").model_digest
    assert after == "68350dd0e02f41999d9c0b4c931afb9cdc6f1381b12ed15b68579175b8af72a3"


@pytest.mark.parametrize("asks_again", [False, True])
def test_an_old_receipt_never_hides_that_its_person_was_taken_back(tmp_path, asks_again):
    frozen = ROOT / "fixtures/format-2"
    run, name = shutil.copytree(frozen / "run", tmp_path / "run"), expectations(frozen)["forgotten"]
    if asks_again:
        with Session.open(Access(run)).requests(tmp_path / "receipts") as desk:
            desk.log(desk.match([Asking(today(), ids=(name,))]), tmp_path / "receipts")
    cli("take-back", run, "--id", name)
    assert check_receipt(frozen / "receipt.json", log=run).request == "maybe-returned"
