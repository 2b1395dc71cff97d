"""The frozen runs that share a register open and go on, after they have moved to another machine together.

fixtures/company.py tells their history.
"""

import json
import shutil
from pathlib import Path

import pytest

from poul.store.own_log import origin_in
from tests.places import ROOT
from tests.receipts import receipt_json
from tests.runs import cli
from tests.service.serving import complete, forget, serving

LIVE = ("orders-2", "payments")


@pytest.fixture(
    autouse=True, params=sorted(ROOT.glob("fixtures/format-*/company")), ids=lambda p: p.parent.name
)
def expected(request):
    shutil.copytree(request.param, ".", dirs_exist_ok=True)
    return json.loads((request.param.parent / "expected.json").read_text())["company"]


def settle_in():
    for run in LIVE:
        cli("join", run, "--register", "people")


def records_of(run):
    return cli("status", run, "--check", "--json")["records"]


def test_its_runs_and_its_export_verify():
    for run in (*LIVE, "payments.zip"):
        assert cli("verify", run, "--reference", "--json")["assurance"] == "exact"
    assert "retired" in cli("verify", "orders", code=3).output


def test_a_successors_first_line_counts_whoever_an_earlier_log_took_back():
    cli("keygen", "new.key")
    audit = cli("verify", "orders-2", "--sign", "new.key", "--certificate", "new.json")
    for answer in (audit, cli("certificate", "new.json", "--key", "new.key.pub")):
        assert "1 person taken back" in answer.stdout.splitlines()[0]


def test_its_certificate_holds_across_the_chain():
    cli("certificate", "certificate.json", "--key", "auditor.key.pub", "--log", "orders/log.bin")
    since = ["--since", "certificate.json", "--auditor-key", "auditor.key.pub"]
    assert "The chain continues the auditor's earlier head" in cli("verify", "orders-2", *since).output


@pytest.mark.parametrize(("person", "answer"), [("c1", "honoured"), ("c2", "returned"), ("c3", "honoured")])
def test_its_receipts_keep_their_answers(person, answer):
    answers = []
    for receipt in Path("receipts", person).iterdir():
        run = "payments" if origin_in(Path("payments/log.bin"))[-8:] in receipt.name else "orders-2"
        answers.append(receipt_json(receipt, run, code=int(answer == "returned"))["status"])
    assert answers == [answer] * 2


def test_a_request_by_address_reaches_both_runs(expected):
    settle_in()
    cli("forget", "--register", "people", "--owner", "U5@example.com")
    assert {run: cli("verify", run, "--json")["model_digest"] for run in LIVE} == expected


def test_those_who_asked_stay_out_of_the_next_table():
    settle_in()
    with Path("orders.csv").open("a") as table:
        table.write("o900,c900,u3@example.com,5,north,False\no901,c1,new@example.com,5,west,False\n")
        table.write("o902,c2,u2@example.com,5,west,False\n")
    before = records_of("orders-2")
    cli("sync", "orders-2", "orders.csv")
    assert records_of("orders-2") == before + 1


def test_its_service_finishes_the_waiting_request():
    settle_in()
    with serving(register=Path("people"), margin=-1e10, keep_receipts=1e10) as client:
        waiting = forget(client, owner="c4", privacy_request_id="waiting")
        assert (waiting["state"], len(waiting["receipts"])) == ("logged", 2)
        complete(client, waiting)
    assert not any(cli("status", run, "--json")["pending"] for run in LIVE)


def test_its_site_is_continued():
    published = {path: path.read_bytes() for path in Path("site").glob("*/tile/0/*/*")}
    settle_in()
    cli("forget", "orders-2")
    cli("publish", "orders-2", "--out", "site")
    assert published.keys() < set(Path("site").glob("*/tile/0/*/*"))
    assert all(path.read_bytes() == data for path, data in published.items())
