"""Fides' calls. These bodies need nothing of it, and the last test holds them to what its own code sends."""

import datetime
import json
from pathlib import Path

import pytest

from tests.authority import local_server
from tests.runs import files_of
from tests.service.fides import fides, needs_fides
from tests.service.serving import (
    complete,
    controller,
    days_ago,
    eventually,
    forget,
    life_of,
    logged_requests,
    metrics_of,
    page_text,
    serving,
)
from tests.service.shop import address, customer, phone

EMPTY = dict.fromkeys(
    ["phone_number", "email", "ga_client_id", "ljt_readerID", "fides_user_device_id", "external_id"]
)
CAN_WAIT = {"reply-to": "/privacy-request/pri_1/resume", "reply-to-token": "a.token.of.fides"}


def call(identity, rules=("erasure",), asked=0, days=30, id="pri_1", **fields):
    return {
        "privacy_request_id": id,
        "privacy_request_status": "in_processing",
        "direction": "two_way",
        "callback_type": "pre",
        "identity": EMPTY | identity,
        "policy_action": rules[0],
        "privacy_request": {
            "id": id,
            "requested_at": f"{days_ago(asked)}T09:30:00+00:00",
            "due_date": f"{days_ago(asked - days)}T09:30:00+00:00",
            "policy": {"execution_timeframe": days, "rules": [{"action_type": rule} for rule in rules]},
        },
        "timestamp": "2026-01-12T09:31:00.123456",
    } | fields


@pytest.mark.parametrize("days, due", [(14, days_ago(-11)), (45, None)])
def test_its_dates_count_but_never_lengthen_the_month(run, days, due):
    with serving(run) as client:
        answer = forget(client, **call({"email": address(1)}, asked=3, days=days))
    assert answer["received"] == next(iter(logged_requests(run).values())).received == days_ago(3)
    assert answer["due"] == due if due else days_ago(-25) <= answer["due"] <= days_ago(-28)


def test_its_own_deadline_starts_a_retraining(run, retrainings):
    with serving(run) as client:
        answer = forget(client, **call({"email": address(1)}, days=5))
        eventually(lambda: life_of(client, answer)["state"] == "deployed")


def test_any_erasure_among_the_policys_rules_is_served(run):
    with serving(run) as client:
        forget(client, 400, **call({"email": address(1)}, ["access"], id="pri_access"))
        forget(client, 400, **call({"email": address(1)}, callback_type="pre_approval"))
        assert not logged_requests(run) and "pri_access" in page_text(client)
        answer = forget(client, **call({"phone_number": phone(1)}, ["access", "erasure"]))
        assert (answer["results_count"], answer["halt"]) == (2, False)
        assert "'pri_1'" not in page_text(client)  # its refusal is mended


def test_its_own_id_finds_the_request(run):
    with serving(run) as client:
        answer = forget(client, **call({"email": address(1)}))
        assert client.get("/v2/requests/pri_1/receipts").json()["receipts"] == answer["receipts"]
        assert client.get("/v2/requests/pri_1").json()["subject_request_id"] == answer["subject_request_id"]
        assert [own["reference"] for own in client.get("/v2/requests").json()["requests"]] == ["pri_1"]


def test_it_is_halted_until_the_deployment_and_resumed_even_after_a_restart(run, retrainings):
    body = call({"email": address(1)})
    with serving(run) as client:
        answer = forget(client, headers=CAN_WAIT, **body)
        assert answer["halt"] and "has no --fides-url" in page_text(client)
        complete(client, answer)
    with controller() as api:
        api.status = 400  # as while it has not yet noted the halt
        with serving(run, fides_url=f"http://{api.host}/api/v1/") as client:
            eventually(lambda: "answered 400" in page_text(client))
            api.status = 200
            eventually(lambda: client.post("/release") and not metrics_of(client)["poul_callbacks_failing"])
            assert not forget(client, headers=CAN_WAIT, **body)["halt"]
    path, headers, sent = api.calls[-1]
    assert (path, json.loads(sent)) == ("/api/v1/privacy-request/pri_1/resume", {})
    assert headers["Authorization"] == "Bearer a.token.of.fides"
    assert b"a.token.of.fides" not in b"".join(files_of(Path("state")).values())


@needs_fides
def test_these_bodies_are_what_its_own_code_sends(monkeypatch):
    sent = []

    def note(request):
        sent.append((request.headers, json.loads(request.rfile.read(int(request.headers["Content-Length"])))))
        return 200, b'{"halt": false}'

    def holds(real, ours):
        if isinstance(ours, dict):
            return all(holds(real[key], value) for key, value in ours.items())
        if isinstance(ours, list):
            return len(real) == len(ours) and all(map(holds, real, ours))
        return real == ours

    identity = {"email": address(1), "user_id": {"label": "User", "value": [customer(1), 7]}}
    with fides(monkeypatch) as platform, local_server(note) as platform.webhook_url:
        asked = datetime.datetime.fromisoformat(f"{days_ago(3)}T09:30:00Z")
        request = platform.submit(identity, ["access", "erasure"], asked, 14)
    [(headers, real)] = sent
    ours = call(identity, ["access", "erasure"], 3, 14, request.id)
    assert real.keys() == ours.keys() and real["identity"] == ours["identity"]
    assert holds(real, ours | {"timestamp": real["timestamp"]})
    assert (headers["reply-to"], headers["reply-to-token"]) == (
        f"/privacy-request/{request.id}/resume",
        request.token,
    )
