"""The operator's page, the health, the metrics and their alerts, and /docs."""

import csv
import errno
import io
import re
import shutil
import time
from pathlib import Path
from types import SimpleNamespace

import yaml

from poul.protocol.files import evidence
from poul.service import machine
from poul.service.web.described import FIELDS
from poul.store import timestamps
from poul.support import disk
from tests.authority import authority, needs_openssl
from tests.service.serving import (
    STRANGER,
    ask,
    certify,
    complete,
    days_ago,
    erasure,
    eventually,
    forget,
    life_of,
    logged_requests,
    metrics_of,
    page_text,
    serving,
)
from tests.service.shop import customer

NO_EARLY_START = {"margin": -1e10}


def test_every_request_is_listed_searched_paged_and_in_the_csv(run, retrainings):
    with serving(run, **NO_EARLY_START) as client:
        forget(client, owner="nobody", privacy_request_id="=HYPERLINK(1)")
        complete(
            client, forget(client, owner=customer(0), privacy_request_id="T-late", received=days_ago(50))
        )
        run.forget(owners=customer(1), defer=True, ticket="<b>by hand</b>", received=days_ago(40))
        for number in range(52):
            forget(client, owner=f"guest-{number}", privacy_request_id=f"T-{number:02}")
        first, second = page_text(client), page_text(client, "?page=2")
        assert "55 requests, page 1 of 2" in first and "T-51" in first and "T-01" not in first
        assert "T-01" in second and second == page_text(client, "?page=9")
        assert re.search(rf"T-late webhook deployed 2 records was late {days_ago(50)}", second)
        assert re.search(r"<b>by hand</b> command logged 2 records \d+ days overdue", second)
        assert "=HYPERLINK(1) webhook deployed in no run in time" in second and "guest-" not in first + second
        for query, count in (("search=t-4", 10), ("show=late", 2), ("show=overdue", 1), ("show=unknown", 53)):
            assert f"{count} request" in page_text(client, f"?{query}").partition("Search")[2][:20]
            assert client.get(f"/v2/requests?{query}").json()["count"] == count
        assert "<b>by" not in client.get("/?page=2").text and client.get("/?page=0").status_code == 400
        rows = list(csv.DictReader(io.StringIO(client.get("/requests.csv").content.decode("utf-8-sig"))))
    assert len(rows) == 55 and [(row["reference"], row["state"], row["late"]) for row in rows[-3:]] == [
        ("<b>by hand</b>", "logged", "overdue"),
        ("T-late", "deployed", "was late"),
        ("'=HYPERLINK(1)", "deployed", "no"),
    ]


def test_a_reference_is_only_text_and_finds_its_request(run):
    with serving(run) as client:
        forget(client, owner=customer(1), privacy_request_id="\0=1;=2\u202e")
        assert client.get("/requests.csv").text.splitlines()[1].startswith(r"\x00=1;'=2\u202e,")
        forget(client, owner=customer(2), privacy_request_id="DSR/2026/7")
        for path in ("DSR/2026/7", "DSR%2F2026%2F7", "DSR/2026/7/receipts", "DSR/2026/7/receipts/1"):
            assert client.get(f"/v2/requests/{path}").status_code == 200
        assert client.delete("/v2/requests/DSR/2026/7/receipts").status_code == 204


def test_one_request_in_two_runs_counts_once(two_runs):
    with serving(*two_runs, **NO_EARLY_START) as client:
        forget(client, owner=customer(1), received=days_ago(40))
        assert page_text(client).startswith("1 request is overdue")
        two_runs[0].forget(owners=customer(5), defer=True, received=days_ago(40))
        assert page_text(client).startswith("2 requests are overdue")
        assert metrics_of(client)["poul_requests_overdue"] == 2


def test_a_reject_on_the_day_of_an_accept_is_the_last_audit(run, retrainings):
    with serving(run) as client:
        shutil.copy(run.path / evidence.MODEL, "old-model")
        complete(client, answer := forget(client, owner=customer(1)))
        certify(run, "z.json")
        assert "accept , on" in page_text(client) and life_of(client, answer)["state"] == "confirmed"
        certify(run, "a.json", "--model", "old-model", code=1)
        assert page_text(client).startswith("The last audit rejected a run")
        assert 'id="verdict" data-answer="no"' in client.get("/").text
        assert life_of(client, answer)["state"] == "deployed"
        assert metrics_of(client)["poul_run_rejected", "run"] == 1
        assert (
            client.get("/public/run/certificate.json").text == Path("state/certificates/a.json").read_text()
        )


def test_stale_exports_are_shown(run):
    run.export("<i>audit.zip")
    with serving(run) as client:
        ask(client, erasure(customer(2)))
        assert "<i>audit.zip" in page_text(client) and "<i>" not in client.get("/").text
        assert metrics_of(client)["poul_run_stale_exports", "run"] == 1


def test_a_full_disk_is_unhealthy_before_and_after_a_request_fails(run, monkeypatch):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    def is_healthy():
        healthy = client.get("/health", headers=STRANGER).status_code == 200
        assert metrics_of(client)["poul_healthy"] == healthy == page_text(client).startswith("No request is")
        return healthy

    with serving(run) as client:
        eventually(Path("state/clock").exists)
        with monkeypatch.context() as patch:
            patch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=0))
            assert not is_healthy() and "is full" in page_text(client)
        assert is_healthy()
        with monkeypatch.context() as patch:  # as with a quota, which the free space does not show
            patch.setattr(disk, "write", full)
            assert "No space" in ask(client, erasure(customer(1)), 503)["error"]["message"]
            assert not is_healthy()
        ask(client, erasure(customer(1)))
        assert is_healthy()


def test_a_clock_that_was_set_back_is_no_fault_of_the_request(run, monkeypatch):
    with serving(run):
        eventually(Path("state/clock").exists)
    monkeypatch.setattr(machine, "time", SimpleNamespace(time=lambda: time.time() - 3 * 86_400))
    with serving(run) as client:
        tomorrow_and_more = erasure(customer(1), submitted_time=days_ago(-3))
        assert "clock" in ask(client, tomorrow_and_more, 503)["error"]["message"] and not logged_requests(run)
        assert client.get("/health").status_code == 503 and metrics_of(client)["poul_troubles", "clock"] == 1
        Path("state/clock").unlink()
        ask(client, erasure(customer(1)))


@needs_openssl
def test_a_timestamp_that_does_not_verify_is_shown_with_its_cause(run, tmp_path):
    with authority(tmp_path / "clock", with_rsa=True) as clock:
        clock.mode = clock.with_pss
        with serving(run, timestamp_url=clock.url) as client:
            eventually(lambda: "signed with RSASSA-PSS" in page_text(client))
            assert client.get("/public/").json()["runs"]["run"]["timestamps"] == []
        timestamps.finish()


def test_each_alert_reads_a_metric_that_the_service_has(run):
    with serving(run) as client:
        metrics, [group] = metrics_of(client), yaml.safe_load(client.get("/alerts.yml").text)["groups"]
    known = {key if isinstance(key, str) else key[0] for key in metrics}
    for rule in group["rules"][1:]:
        name, kind = re.match(r'(\w+)(?:\{kind="(\w+)"\})?', rule["expr"]).groups()
        assert ((name, kind) in metrics if kind else name in known) and rule["annotations"]["summary"]
    assert any(rule["expr"] == "poul_healthy == 0" for rule in group["rules"])


def test_the_docs_describe_every_answer_with_an_example_that_is_true(run):
    with serving(run) as client:
        api, docs, overview = (
            client.get("/openapi.json").json(),
            client.get("/docs").text,
            client.get("/").text,
        )
        for path in ("/forget", "/v2/requests"):
            operation = api["paths"][path]["post"]
            answer = client.post(
                path, json=operation["requestBody"]["content"]["application/json"]["example"]
            )
            described = operation["responses"][str(answer.status_code)]["content"]["application/json"]
            assert answer.is_success and answer.json().keys() == described["example"].keys()
        assert life_of(client, answer.json()).keys() == FIELDS.keys()
    for operation in (own for operations in api["paths"].values() for own in operations.values()):
        for status, response in operation["responses"].items():
            examples = [own["example"] for own in response.get("content", {}).values()]
            assert response["description"] and (examples or "no body" in response["description"]), status
    assert "POST /v2/requests" in docs and "<b>409</b>" in docs and "privacy_request_id" in docs
    for page in (overview, docs):
        assert "default-src 'none'" in page and not re.search('<script|src=|href="\\w+:', page)
