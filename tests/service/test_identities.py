"""A request is completed only if every identity in it could be looked up, and every run searched."""

import hashlib
import shutil
from pathlib import Path

import pytest

import poul
from poul.service.identities import Identities
from poul.store.writer import Access, Writer
from tests.runs import cli, files_of, people
from tests.service.serving import (
    STRANGER,
    ask,
    complete,
    erasure,
    eventually,
    forget,
    identities,
    life_of,
    logged_requests,
    metrics_of,
    page_text,
    serving,
    status_of,
)
from tests.service.shop import address, customer, phone, record_orders, sha256, write_orders

NOBODY = "nobody@example.com"


def rules(*declared, skipped=(), format="raw"):
    return Identities.parse(declared, skipped, format)


def supported(client):
    listed = client.get("/v2/discovery", headers=STRANGER).json()["supported_identities"]
    return {(own["identity_type"], own["identity_format"]) for own in listed}


def test_each_identity_finds_the_person_as_an_owner_or_an_alias(run):
    given = [
        {"email": address(0).upper()},
        {"phone_number": phone(1)},
        {"email": NOBODY, "user_id": {"label": "User", "value": ["c200", customer(2)]}},
        {"email": NOBODY, "user_id": [customer(3)], "phone_number": None},
        {"email": NOBODY, "customer_id": customer(4)},
        {"Card": 105},
        {"customer": customer(6), "work_email": NOBODY},
    ]
    hashed = [
        identities(controller_customer_id="c201", email_sha256=sha256(address(7))),
        identities(phone_number_sha256=sha256(phone(8)).upper()),
    ]
    with serving(run) as client:
        answers = [forget(client, identity=own) for own in given] + [ask(client, own) for own in hashed]
        assert {("email", "sha256"), ("controller_customer_id", "raw"), ("card", "raw")} <= supported(client)
    for number, answer in enumerate(answers):
        assert (answer["outcome"], answer["results_count"], answer["state"]) == ("logged", 2, "logged")
        assert "requested earlier" in run.forget(owners=customer(number), dry_run=True).warnings[0]


def test_a_hash_finds_an_owner_whose_name_is_an_address(mail):
    with serving(mail) as client:
        assert supported(client) == {("email", "raw"), ("email", "sha256")}
        assert ask(client, identities(email_sha256=sha256(address(1))))["results_count"] == 2
        assert ask(client, identities(email=address(1)))["outcome"] == "earlier"
        assert ask(client, identities(email=address(2)))["outcome"] == "logged"
        assert ask(client, identities(email_sha256=sha256(address(2))))["outcome"] == "earlier"
        ask(client, erasure(customer(3)), 400)
        ask(client, erasure(hashlib.md5(address(3).encode()).hexdigest(), "email", "md5"), 400)
        ask(client, erasure(sha256(address(3))[:-1], "email", "sha256"), 400)


def test_a_hash_finds_a_second_owner():
    rows = [f"p{n},{address(n)},{address(n + 20)},{n % 7},{'ab'[n % 2]}\n" for n in range(20)]
    Path("p.csv").write_text("payment,payer,payee,amount,fraud\n" + "".join(rows))
    roles = ["--label", "fraud", "--id", "payment", "--owner", "payer", "--owner", "payee"]
    cli("record", "p.csv", *roles, "--model", "linear", "--shards", 1, "--out", "paid")
    with serving(Path("paid")) as client:
        assert ask(client, identities(email_sha256=sha256(address(25))))["results_count"] == 1
        assert ask(client, identities(email=address(5)))["outcome"] == "unknown"  # the payer did not ask
    assert cli("sync", "paid", "p.csv", "--json")["kept_out"] == 1


@pytest.mark.parametrize("declared", [(), ("email",)])
def test_an_address_is_refused_by_a_run_of_customer_numbers(numbers, declared):
    before = files_of(numbers.path)
    with serving(numbers, identities=rules(*declared)) as client:
        assert not any(kind == "email" for kind, _ in supported(client))
        for body in (identities(email=address(1)), identities(email_sha256=sha256(address(1)))):
            message = ask(client, body, 400)["error"]["message"]
            assert "type 'email" in message and "--alias" in message and address(1) not in message
        forget(client, 400, owner=address(1))
        assert "was refused" in page_text(client) and metrics_of(client)["poul_troubles", "refusal"] == 2
    assert files_of(numbers.path) == before


def test_an_identity_that_no_run_can_look_up_holds_the_request_but_not_the_erasure(numbers, retrainings):
    with serving(numbers) as client:
        held = ask(client, identities(controller_customer_id=customer(1), email=address(1), android_id="a1"))
        assert (held["results_count"], held["not_looked_up"]) == (2, ["android_id", "email"])
        assert "--skip-identity" in held["message"]
        complete(client, ask(client, erasure(customer(2))))
        assert (life_of(client, held)["state"], status_of(client, held)) == ("received", "in_progress")
        assert page_text(client).startswith("1 request cannot be completed")
        assert metrics_of(client)["poul_requests_held"] == 1
    with serving(numbers, identities=rules(skipped=["email"])) as client:
        assert life_of(client, held)["not_looked_up"] == ["android_id"]
    with serving(numbers, identities=rules(skipped=["email", "android_id"])) as client:
        assert status_of(client, held) == "completed"
        ask(client, identities(email=address(3)), 400)


def test_two_kinds_of_customer_id_erase_no_stranger(run):
    identity = {"external_id": customer(1), "user_id": customer(2)}
    with serving(run) as client:
        forget(client, 400, identity=identity)
    with serving(run, identities=rules("user_id", "loyalty=card", skipped=["external_id"])) as client:
        assert forget(client, identity=identity)["state"] == "logged"
        assert forget(client, identity={"loyalty": 103})["results_count"] == 2
        assert forget(client, owner=customer(1))["outcome"] == "logged"


def test_a_run_that_no_identity_leads_to_holds_the_request(two_runs, retrainings):
    """Customer 99 is only in the run that has no addresses."""
    body = identities(email="user99@example.com")
    with serving(register=Path("people")) as client:
        for _ in range(2):
            held = ask(client, body)
            assert (held["request_status"], held["runs_not_searched"]) == ("in_progress", ["payments"])
        assert ask(client, identities(email="user99@example.com"))["runs_not_searched"] == ["payments"]
        body["subject_identities"] += erasure(customer(99))["subject_identities"]
        answer = ask(client, body)
        assert (answer["outcome"], answer["results_count"], answer["runs_not_searched"]) == ("logged", 1, [])
        complete(client, answer)


def test_a_blank_address_holds_the_request_and_its_repeats_whatever_other_names_there_are():
    rows = [f"o{n},c{n},{address(n) if n else ''},k{n},b{n},v{n},{n % 7},{'ab'[n % 2]}\n" for n in range(12)]
    Path("a.csv").write_text("order,customer,email,card,badge,voucher,price,label\n" + "".join(rows))
    aliases = [word for name in ("email", "card", "badge", "voucher") for word in ("--alias", name)]
    roles = ["--label", "label", "--id", "order", "--owner", "customer", *aliases]
    cli("record", "a.csv", *roles, "--model", "linear", "--register", "people", "--out", "orders")
    record_orders(Path("letters"), "--register", "people", owner="email")
    with serving(register=Path("people")) as client:
        for _ in range(2):
            assert forget(client, owner=customer(0))["runs_not_searched"] == ["letters"]
            assert forget(client, owner=customer(1))["runs_not_searched"] == []


def test_a_phone_number_without_its_country_is_no_customer_number():
    rows = [f"o{n},55501000{n:02},55501000{n + 1:02},{n % 7},{'ab'[n % 2]}\n" for n in range(12)]
    Path("a.csv").write_text("order,customer,mobile,price,label\n" + "".join(rows))
    roles = ["--label", "label", "--id", "order", "--owner", "customer", "--model", "linear"]
    cli("record", "a.csv", *roles, "--drop", "mobile", "--out", "without")
    cli("record", "a.csv", *roles, "--alias", "mobile", "--out", "with")
    with serving(Path("without")) as client:
        forget(client, 400, identity={"phone_number": "5550100003"})
    with serving(Path("with"), similar="different") as client:
        assert forget(client, identity={"phone_number": "5550100003"})["results_count"] == 1
    assert not poul.Run.open("without").status().requests
    assert poul.Run.open("with").forget(ids="o3", dry_run=True).matched
    assert not poul.Run.open("with").forget(ids="o2", dry_run=True).matched


def test_an_alias_does_not_lead_into_another_register(run, numbers):
    with serving(run, numbers) as client:
        assert ask(client, identities(email=address(1)))["runs_not_searched"] == ["numbers"]
        both = ask(client, identities(email=address(2), controller_customer_id=customer(2)))
    assert (both["state"], both["results_count"]) == ("logged", 4)


def test_a_shared_address_and_a_similar_name_are_refused_without_being_quoted(run):
    with serving(run) as client:
        for body in (identities(email=address(47)), identities(email_sha256=sha256(address(47)))):
            assert "several owners share" in ask(client, body, 400)["error"]["message"]
        similar = ask(client, erasure(customer(11).upper()), 400)["error"]["message"]
        assert "--similar-names" in similar and "C11" not in similar and not logged_requests(run)
        assert ask(client, identities(email=address(47), customer=customer(47)))["results_count"] == 2
    with serving(run, similar="same") as client:
        assert ask(client, erasure(customer(11).upper()))["outcome"] == "logged"


def test_a_run_that_does_not_know_its_kind_of_names_calls_nobody_unknown(mail):
    """As one of an earlier release."""
    writer = Writer(Access(mail.path))
    writer.state.index.declare(shapes=None)
    writer.state.index.relink(range(len(writer.state.index.rows)), writer.state.index.links[:0])
    writer.save_index()
    hashed = identities(email_sha256=sha256(address(2)))
    with serving(mail, identities=rules("email")) as client:
        assert ask(client, identities(email=NOBODY))["request_status"] == "completed"
        ask(client, hashed, 400)
        ask(client, erasure(customer(1)), 400)
        cli("sync", mail.path, write_orders(Path("orders.csv")))
        assert ask(client, hashed)["results_count"] == 2


def test_owners_that_are_hashes_are_found_by_the_hash_and_by_the_address():
    run = poul.Run.create(
        "hashed", data=people(range(12), owner=lambda n: sha256(address(n))), model="linear"
    )
    with serving(run, identities=rules("email", format="sha256")) as client:
        assert supported(client) == {("email", "raw"), ("email", "sha256")}
        assert ask(client, identities(email_sha256=sha256(address(1)).upper()))["state"] == "logged"
        assert ask(client, identities(email=" User2@example.com"))["state"] == "logged"
        assert ask(client, identities(email=NOBODY))["outcome"] == "unknown"
        ask(client, erasure(customer(3)), 400)


def test_a_run_that_is_out_of_reach_holds_the_request_until_it_is_back(two_runs, retrainings):
    with serving(register=Path("people")) as client:
        with client.service.registers[0]._lock:
            shutil.move("payments", "away")
        eventually(lambda: "is not there" in page_text(client))
        answer = forget(client, owner=customer(1))
        assert (answer["state"], len(answer["receipts"])) == ("received", 1)
        assert client.get("/health").status_code == 503
        shutil.move("away", "payments")
        eventually(lambda: life_of(client, answer)["results_count"] == 4)
        complete(client, answer)
        assert client.get("/health").status_code == 200


def test_a_run_that_is_no_longer_served_still_holds_its_requests(run, numbers, retrainings):
    with serving(run, numbers) as client:
        answer = forget(client, owner=customer(1))
    with serving(run) as client:
        complete(client, forget(client, owner=customer(2)))
        assert status_of(client, answer) == "in_progress" and "is not followed" in page_text(client)
