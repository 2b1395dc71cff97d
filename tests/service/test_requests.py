"""OpenDSR and the webhook, from the request to its receipt."""

import base64
import datetime
import hashlib
import json
import logging
from pathlib import Path

import pytest

from poul.service.identities import Identities
from tests.runs import cli, files_of, id_of, people, record
from tests.service.serving import (
    STRANGER,
    URL,
    ask,
    check_signature,
    erasure,
    eventually,
    logged_requests,
    saved,
    serving,
    status_of,
)

MAIL = "user3@example.com"


def test_a_request_is_logged_and_answered_with_a_signature_and_its_receipt(run):
    yesterday = datetime.datetime.now(datetime.UTC).date() - datetime.timedelta(days=1)
    body = json.dumps(erasure(id_of(1), submitted_time=f"{yesterday}T01:00:00+02:00")).encode()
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
        assert signed.headers["X-OpenDSR-Processor-Domain"] == "privacy.example"
        check_signature(certificate, signed.headers["X-OpenDSR-Signature"], signed.content)
    without = response.content.partition(b',"processor_signature"')[0] + b"}"
    check_signature(certificate, answer["processor_signature"], without)
    assert (response.status_code, answer["controller_id"], answer["outcome"]) == (201, "shop", "logged")
    assert base64.b64decode(answer["encoded_request"]) == body
    assert answer["received_time"] < answer["expected_completion_time"]
    assert (status.json()["request_status"], status.json()["results_count"]) == ("in_progress", 1)
    assert cancelled.status_code == 400 and "no longer be cancelled" in cancelled.json()["error"]["message"]
    checked = cli("receipt", saved(*answer["receipts"]), "--log", run.path, "--json", code=3)
    assert (checked["genuine"], checked["status"]) == (True, "pending")
    assert checked["received"] == str(yesterday - datetime.timedelta(days=1))


def test_the_routes_and_headers_of_opengdpr_are_honoured(run):
    with serving(run) as client:
        answer = client.post("/v1/opengdpr_requests", json=erasure(id_of(1)))
        status = client.get(f"/v1/opengdpr_requests/{answer.json()['subject_request_id']}")
        assert client.get("/v1/discovery").json() == client.get("/v2/discovery").json()
    assert status.json()["request_status"] == "in_progress" and "X-OpenGDPR-Signature" in answer.headers


def test_a_request_reaches_every_run_and_ends_with_the_last_release(run, by_mail):
    body = erasure(id_of(1))
    body["subject_identities"] += erasure(MAIL.upper(), "email")["subject_identities"]
    with serving(run, by_mail) as client:
        answer = ask(client, body)
        assert sorted(own["run"] for own in answer["receipts"]) == ["mail", "run"]
        assert answer["results_count"] == 3
        run.forget()
        origin = client.service.runs["run"].origin
        eventually(lambda: client.service.state.run(origin).served > max(logged_requests(run)))
        assert status_of(client, answer) == "in_progress"
        by_mail.forget()
        eventually(lambda: status_of(client, answer) == "completed")


def test_repeating_a_request_logs_nothing_more(run):
    body = erasure(id_of(1))
    with serving(run) as client:
        first = ask(client, body)
        before = files_of(run.path)
        again, other = ask(client, body), ask(client, erasure(id_of(1)))
        reused = ask(client, body | {"subject_identities": erasure(id_of(2))["subject_identities"]}, 400)
    assert again | {"processor_signature": ""} == first | {"processor_signature": ""}
    assert (other["outcome"], other["request_status"]) == ("earlier", "in_progress")
    assert other["receipts"] == first["receipts"] and "new id" in reused["error"]["message"]
    assert files_of(run.path) == before


def test_an_old_request_does_not_erase_someone_who_came_back(run):
    body = erasure(id_of(1))
    with serving(run) as client:
        ask(client, body)
        run.add(people([1, 70]), forgotten="readmit")
        ask(client, body, 400)
        assert len(logged_requests(run)) == 1
        for number in (1, 70):
            [receipt] = ask(client, erasure(id_of(number)))["receipts"]
            assert receipt["entry"] == max(logged_requests(run))
    assert len(logged_requests(run)) == 3


def test_someone_whom_the_command_line_forgot_is_completed_only_with_the_release(run):
    with serving(run) as client:
        run.forget(ids=id_of(1), defer=True)
        waiting = ask(client, erasure(id_of(1)))
        assert (waiting["outcome"], waiting["request_status"]) == ("earlier", "in_progress")
        run.forget()
        eventually(lambda: status_of(client, waiting) == "completed")
        assert ask(client, erasure(id_of(1)))["request_status"] == "completed"


def test_an_unknown_person_gets_a_clear_answer_and_a_similar_name_a_refusal(run):
    before = files_of(run.path)
    with serving(run) as client:
        unknown, similar = ask(client, erasure("nobody")), ask(client, erasure(id_of(1).upper()), 400)
    assert (unknown["outcome"], unknown["request_status"]) == ("unknown", "completed")
    assert (unknown["results_count"], unknown["receipts"]) == (0, []) and "No run holds" in unknown["message"]
    assert "--similar-names" in similar["error"]["message"] and files_of(run.path) == before
    with serving(run, similar="same") as client:
        assert ask(client, erasure(id_of(1).upper()))["outcome"] == "logged"


def test_a_hash_that_cannot_be_looked_up_is_never_called_unknown(by_mail):
    hashed = erasure(hashlib.sha256(MAIL.encode()).hexdigest(), "email", "sha256")
    with serving(by_mail) as client:
        formats = {
            own["identity_format"] for own in client.get("/v2/discovery").json()["supported_identities"]
        }
        assert formats == {"raw"} and "format raw" in ask(client, hashed, 400)["error"]["message"]
        hashed["subject_identities"] += erasure("c9")["subject_identities"]
        assert "passed over" in ask(client, hashed)["message"]


def test_owners_that_are_hashes_are_found_by_the_hash_and_by_the_address(tmp_path):
    def digest(number):
        return hashlib.sha256(f"user{number}@example.com".encode()).hexdigest()

    run = record(tmp_path / "hashed", people(range(12), owner=digest), epochs=1)
    with serving(run, identities=Identities(["email"], "sha256")) as client:
        assert len(client.get("/v2/discovery").json()["supported_identities"]) == 2
        assert ask(client, erasure(digest(1).upper(), "email", "sha256"))["outcome"] == "logged"
        assert ask(client, erasure(" User2@example.com", "email"))["outcome"] == "logged"
        ask(client, erasure(digest(3)[:-1], "email", "sha256"), 400)
        ask(client, erasure(digest(3)[:32], "email", "md5"), 400)


def test_the_webhook_takes_a_plain_body_and_that_of_fides(by_mail):
    fides = {
        "privacy_request_id": "pri_1",
        "privacy_request_status": "in_processing",
        "direction": "two_way",
        "callback_type": "post",
        "identity": {"email": MAIL, "phone_number": None, "loyalty": {"label": "Card", "value": 7}},
        "policy_action": "erasure",
    }
    with serving(by_mail) as client:
        for other in ({"policy_action": "access"}, {"callback_type": "pre_approval"}):
            assert client.post("/forget", json=fides | other).status_code == 400
        assert not logged_requests(by_mail)
        first, again = (client.post("/forget", json=fides).json() for _ in range(2))
        assert first == again and (first["halt"], first["results_count"]) == (False, 2)
        assert status_of(client, first) == "in_progress"
        typed = '\ufeff{"owner": " user4@example.com",\r\n "received": "2026-01-12"}\r\n'
        plain = client.post("/forget", content=typed.encode(), headers={"Content-Type": "application/json"})
    assert logged_requests(by_mail)[plain.json()["receipts"][0]["entry"]].received == "2026-01-12"


@pytest.mark.parametrize("way", ["collected", "expired"])
def test_no_name_or_salt_outlasts_the_receipt(by_mail, caplog, way):
    caplog.set_level(logging.INFO, "poul.service")
    with serving(by_mail) as client:
        answer = client.post(f"/forget?who={MAIL}", json={"owner": MAIL, "privacy_request_id": MAIL}).json()
        twin, path = ask(client, erasure(MAIL, "email")), answer["results_url"].removeprefix(URL)
        for stray in (f"/v2/requests/{MAIL}", f"/public/{MAIL}/head", f"/{MAIL}"):
            assert client.get(stray).status_code == 404
        receipt = client.get(f"{path}/1").json()
        assert receipt == answer["receipts"][0]["receipt"] and client.get(f"{path}/2").status_code == 404
        salts = [*receipt["salts"], receipt["owner"]["salt"]]
        person = client.service.state.request(twin["subject_request_id"]).person
        traces = [MAIL.encode(), person, *map(str.encode, salts), *map(base64.b64decode, salts)]

        def found():
            stored = b"".join(files_of(Path("state")).values()) + caplog.text.encode()
            return [trace for trace in traces if trace in stored]

        assert len(found()) == 2 + len(salts)
        if way == "collected":
            assert client.delete(path).status_code == 204 and found() == []
    with serving(by_mail, keep_receipts=0.05 if way == "expired" else 1e6) as client:
        eventually(lambda: not client.service.state.counts()["requests_with_receipts"])
        assert found() == [] and "POST /forget 200" in caplog.text
        assert [client.get(own).status_code for own in (path, f"{path}/1")] == [410, 410]
        assert status_of(client, twin) == "in_progress" and client.delete(path).status_code == 204
