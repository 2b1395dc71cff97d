"""OpenDSR and the webhook, from the request to its receipt."""

import base64
import datetime
import json
import logging
from pathlib import Path

import pytest

from tests.runs import cli, files_of
from tests.service.opendsr import check_signature
from tests.service.serving import (
    STRANGER,
    URL,
    ask,
    certify,
    complete,
    days_ago,
    erasure,
    eventually,
    forget,
    identities,
    life_of,
    logged_requests,
    metrics_of,
    page_text,
    saved,
    serving,
    status_of,
)
from tests.service.shop import CUSTOMERS, ORDERS, address, customer, sha256, write_orders

MAIL = address(3)


def test_a_request_is_logged_and_answered_with_a_signature_and_its_receipt(run):
    yesterday = datetime.datetime.now(datetime.UTC).date() - datetime.timedelta(days=1)
    body = json.dumps(erasure(customer(1), submitted_time=f"{yesterday}T01:00:00+02:00")).encode()
    with serving(run, controller_id="shop") as client:
        discovery = client.get("/v2/discovery", headers=STRANGER).json()
        certificate = client.get(
            discovery["processor_certificate"].removeprefix(URL), headers=STRANGER
        ).content
        response = client.post("/v2/requests", content=body, headers={"Content-Type": "application/json"})
        answer = response.json()
        status = client.get(f"/v2/requests/{answer['subject_request_id']}")
        cancelled = client.delete(f"/v2/requests/{answer['subject_request_id']}")
        assert client.get(answer["results_url"].removeprefix(URL)).json()["receipts"] == answer["receipts"]
    assert (discovery["api_version"], discovery["supported_subject_request_types"]) == ("2.0", ["erasure"])
    assert b"PRIVATE" not in certificate
    for signed in (response, status, cancelled):
        assert signed.headers["X-OpenDSR-Processor-Domain"] == "127.0.0.1"
        check_signature(certificate, signed.headers["X-OpenDSR-Signature"], signed.content)
    without = response.content.partition(b',"processor_signature"')[0] + b"}"
    check_signature(certificate, answer["processor_signature"], without)
    assert (response.status_code, answer["controller_id"], answer["outcome"]) == (201, "shop", "logged")
    assert base64.b64decode(answer["encoded_request"]) == body
    assert answer["received_time"] < answer["expected_completion_time"]
    assert (status.json()["request_status"], status.json()["results_count"]) == ("in_progress", 2)
    assert cancelled.status_code == 400 and "no longer be cancelled" in cancelled.json()["error"]["message"]
    checked = cli("receipt", saved(*answer["receipts"]), "--log", run.path, "--json", code=3)
    assert (checked["genuine"], checked["status"]) == (True, "pending")
    assert checked["received"] == str(yesterday - datetime.timedelta(days=1))


def test_the_routes_and_headers_of_opengdpr_are_honoured(run):
    with serving(run) as client:
        answer = client.post("/v1/opengdpr_requests", json=erasure(customer(1)))
        status = client.get(f"/v1/opengdpr_requests/{answer.json()['subject_request_id']}")
        assert client.get("/v1/discovery").json() == client.get("/v2/discovery").json()
    assert status.json()["request_status"] == "in_progress" and "X-OpenGDPR-Signature" in answer.headers


def test_a_request_lives_through_five_stages_and_each_needs_every_run(two_runs):
    with serving(register=Path("people"), after_release='test -e "$POUL_RUN.may"') as client:
        answer = forget(client, owner=MAIL)
        assert [own["run"] for own in answer["receipts"]] == ["orders", "payments"]
        assert (answer["state"], answer["results_count"]) == ("logged", 4)

        def is_at(state):
            return lambda: page_text(client) and life_of(client, answer)["state"] == state

        two_runs[0].forget()
        eventually(is_at("retrained"))
        Path("orders.may").touch()
        client.post("/release")
        eventually(lambda: metrics_of(client)["poul_run_pending_requests", "orders"] == 0)
        assert is_at("retrained")() and status_of(client, answer) == "in_progress"
        Path("payments.may").touch()
        eventually(lambda: client.post("/release") and is_at("deployed")())
        certify(two_runs[0], "orders.json")
        assert is_at("deployed")()
        certify(two_runs[1], "payments.json")
        assert is_at("confirmed")()
        life = life_of(client, answer)
    assert [life[day] for day in ("received", "retrained", "deployed", "confirmed")] == [days_ago(0)] * 4
    assert (life["request_status"], life["late"]) == ("completed", False)


def test_repeating_a_request_logs_nothing_more(run):
    body = erasure(customer(1))
    with serving(run) as client:
        first = ask(client, body)
        before = files_of(run.path)
        again, other = ask(client, body), ask(client, erasure(address(1), "email"))
    assert again | {"processor_signature": ""} == first | {"processor_signature": ""}
    assert (other["outcome"], other["request_status"]) == ("earlier", "in_progress")
    assert other["receipts"] == first["receipts"] and files_of(run.path) == before


def test_a_used_id_with_another_owner_is_a_conflict_for_ever(run, retrainings):
    with serving(run) as client:
        first = forget(client, owner=customer(1), privacy_request_id="T-1")
        for other in (customer(2), "nobody"):
            assert "new id" in forget(client, 409, owner=other, privacy_request_id="T-1")["error"]["message"]
        complete(client, first)
        assert client.delete("/v2/requests/T-1/receipts").status_code == 204
    with serving(run) as client:
        forget(client, 409, owner=customer(2), privacy_request_id="T-1")
        ask(client, erasure(customer(2), subject_request_id=first["subject_request_id"]), 409)
        assert forget(client, owner=customer(1), privacy_request_id="T-1")["request_status"] == "completed"
    assert len(logged_requests(run)) == 1


@pytest.mark.parametrize("again", ["T-1", "T-2"])
def test_a_repeat_with_an_earlier_date_has_that_date(run, again):
    with serving(run, margin=-1e10) as client:  # so that no deadline starts a retraining
        forget(client, owner=customer(1), privacy_request_id="T-1")
        for _ in range(2):
            answer = forget(client, owner=customer(1), privacy_request_id=again, received=days_ago(40))
        assert (answer["received"], answer["late"]) == (days_ago(40), True)
        assert forget(client, owner=customer(1), privacy_request_id=again)["received"] == days_ago(40)
    assert [own.received for own in logged_requests(run).values()] == [days_ago(0), days_ago(40)]


def test_an_old_request_does_not_erase_someone_who_came_back(run, retrainings):
    body = erasure(customer(1))
    with serving(run) as client:
        complete(client, ask(client, body))
        run.take_back(owners=customer(1))
        cli("sync", run.path, write_orders(Path("orders.csv")))
        assert "taken back" in ask(client, body)["message"] and len(logged_requests(run)) == 1
        again = ask(client, erasure(customer(1)))
    assert (again["outcome"], again["results_count"], again["state"]) == ("logged", 2, "logged")


def test_someone_whom_the_command_line_forgot_is_completed_only_with_the_release(run):
    with serving(run) as client:
        run.forget(owners=customer(1), defer=True)
        waiting = ask(client, erasure(customer(1)))
        assert (waiting["outcome"], waiting["request_status"]) == ("earlier", "in_progress")
        run.forget()
        eventually(lambda: status_of(client, waiting) == "completed")
        assert ask(client, erasure(customer(1)))["request_status"] == "completed"


def test_a_person_whom_nobody_holds_is_kept_out(run):
    with serving(run) as client:
        answers = [
            ask(client, erasure(customer(60))),
            ask(client, identities(email_sha256=sha256("new@example.com"))),
        ]
    for answer in answers:
        assert (answer["outcome"], answer["request_status"], answer["results_count"]) == (
            "unknown",
            "completed",
            0,
        )
        assert "kept out from now on" in answer["message"] and len(answer["receipts"]) == 1
    rows = ["n1,c60,,,,1,2,no", "n2,c61,New@example.com,,,1,2,no", "n3,c62,other@example.com,,,1,2,no"]
    Path("new.csv").write_text(ORDERS + "\n".join(rows))
    assert cli("add", run.path, "new.csv", "--json")["records"] == 2 * CUSTOMERS + 1


def test_a_person_whose_rows_only_left_the_table_is_completed_with_that_release(
    run, retrainings, monkeypatch
):
    with monkeypatch.context() as patch:
        patch.setattr("poul.trainer.operations.sync.train_and_release", lambda *_, **__: [])
        cli("sync", run.path, write_orders(Path("orders.csv"), range(2, 2 * CUSTOMERS)))
    with serving(run) as client:
        answer = ask(client, erasure(customer(0)))
        assert (answer["results_count"], answer["request_status"]) == (0, "in_progress")
        complete(client, answer)
    assert retrainings == ["run"]


@pytest.mark.parametrize("way", ["collected", "expired"])
def test_no_name_salt_or_reference_outlasts_the_receipt(mail, caplog, way):
    caplog.set_level(logging.INFO, "poul.service")
    reference = "the request of Ann Smith"
    with serving(mail) as client:
        answer = client.post(
            f"/forget?who={MAIL}", json={"owner": MAIL, "privacy_request_id": reference}
        ).json()
        twin = forget(client, owner=MAIL, privacy_request_id=f"{reference} again")
        path = answer["results_url"].removeprefix(URL)
        for stray in (f"/v2/requests/{MAIL}", f"/public/{MAIL}/head", f"/{MAIL}"):
            assert client.get(stray).status_code == 404
        receipt = client.get(f"/v2/requests/{reference}/receipts/1").json()
        assert receipt == answer["receipts"][0]["receipt"] and client.get(f"{path}/2").status_code == 404
        salts = [*receipt["salts"], receipt["owner"]["salt"], receipt["asker"]["salt"]]
        traces = [MAIL.encode(), reference.encode(), *map(str.encode, salts)]
        traces += [*map(base64.b64decode, salts), sha256(MAIL).encode(), bytes.fromhex(sha256(MAIL))]

        def found():
            stored = b"".join(files_of(Path("state")).values()) + caplog.text.encode()
            return [trace for trace in traces if trace in stored]

        assert len(found()) == 2 + len(salts) and reference in page_text(client)
        if way == "collected":
            assert client.delete(path).status_code == 204 and found() == []
    with serving(mail, keep_receipts=0.05 if way == "expired" else 1e6) as client:
        eventually(lambda: not found())
        assert "POST /forget 200" in caplog.text and reference not in page_text(client)
        assert [client.get(own).status_code for own in (path, f"{path}/1")] == [410, 410]
        assert status_of(client, twin) == "in_progress" and client.delete(path).status_code == 204
        assert client.get("/v2/requests", params={"search": reference}).json()["count"] == 1
