import json
import subprocess
from pathlib import Path

import pytest

import poul
from poul.service import callbacks
from poul.service.callbacks import Hosts
from poul.service.errors import Refused
from poul.service.service import Service
from tests.runs import files_of
from tests.service.opendsr import check_signature
from tests.service.serving import (
    ask,
    complete,
    controller,
    erasure,
    eventually,
    logged_requests,
    metrics_of,
    page_text,
    serving,
    settings_for,
)
from tests.service.shop import customer


def test_each_change_of_status_is_signed_with_the_operators_key_and_sent(run):
    make = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=privacy.example -keyout key.pem -out cert.pem"
    subprocess.run(make.split(), check=True, capture_output=True)
    keys = {"signing_key": Path("key.pem"), "signing_certificate": Path("cert.pem")}
    with controller() as platform, serving(run, callback_hosts=[platform.host], **keys) as client:
        url = f"{platform.url}?case=secret-case"
        answer = ask(client, erasure(customer(1), status_callback_urls=[url, url]))
        eventually(platform.statuses)
        run.forget()
        eventually(lambda: "completed" in platform.statuses())
        assert client.get("/v2/certificate.pem").content == Path("cert.pem").read_bytes()
    assert platform.statuses() == ["in_progress", "completed"]
    for path, headers, body in platform.calls:
        check_signature(Path("cert.pem").read_bytes(), headers["X-OpenDSR-Signature"], body)
        assert (path, json.loads(body)["status_callback_url"]) == ("/opendsr?case=secret-case", url)
        for field in ("controller_id", "subject_request_id", "expected_completion_time", "results_url"):
            assert json.loads(body)[field] == answer[field]
        assert b'"c1"' not in body and "Authorization" not in headers
    assert b"secret-case" not in b"".join(files_of(Path("state")).values())
    with serving(run):
        pass
    with pytest.raises(poul.InputError, match="not that of the key"):
        Service(settings_for(run, **keys | {"signing_key": Path("state/self-signed.pem")}))


def test_no_callback_reaches_an_unlisted_host_and_a_failed_one_outlasts_a_restart(run, monkeypatch):
    with controller() as listed, controller() as other:
        monkeypatch.setenv("http_proxy", f"http://{other.host}")
        listed.status, listed.headers = 307, {"Location": other.url}
        with serving(run, callback_hosts=[listed.host]) as client:
            refused = ask(client, erasure(customer(1), status_callback_urls=[listed.url, other.url]), 400)
            assert "--callback-host" in refused["error"]["message"] and not logged_requests(run)
            ask(client, erasure(customer(1), status_callback_urls=[listed.url]))
            eventually(lambda: "poul_callbacks_failing 1.0" in client.get("/metrics").text)
        listed.status, failed = 204, len(listed.calls)
        with serving(run) as client:  # which lists no host any more
            eventually(lambda: "does not list" in page_text(client))
            assert client.get("/health").status_code == 200
        assert len(listed.calls) == failed
        with serving(run, callback_hosts=[listed.host]) as client:
            eventually(lambda: not metrics_of(client)["poul_callbacks_failing"])
        assert len(listed.calls) == failed + 1 and other.calls == []


def test_a_callback_that_was_given_up_stays_on_the_page_until_it_gets_through(run, retrainings, monkeypatch):
    monkeypatch.setattr(callbacks, "MOST_FAILURES", 1)
    with controller() as platform, serving(run, callback_hosts=[platform.host]) as client:
        platform.status = 500
        complete(client, ask(client, erasure(customer(1), status_callback_urls=[platform.url])))
        eventually(lambda: "completed" in platform.statuses())
        client.service.callbacks.expire()
        eventually(lambda: "could not be sent in three days" in page_text(client))
        platform.status = 200
        eventually(lambda: client.post("/release") and not metrics_of(client)["poul_callbacks_failing"])


def test_which_addresses_a_list_allows():
    """Only the text is judged here; nothing connects."""
    hosts = Hosts(["Platform.example", "other.example:8443", "[::1]:9"])
    assert hosts.address("https://PLATFORM.example?a=b") == ("https", "platform.example", 443, "/?a=b")
    assert hosts.address("http://[::1]:9/x") == ("http", "::1", 9, "/x")
    assert hosts.address("https://other.example:8443/").port == 8443
    for url in (
        "https://platform.example:8443/",
        "https://other.example/",
        "https://platform.example.unlisted.example/",
        "https://platform.example@unlisted.example/",
        "https://platform.example\\@unlisted.example/",
        "https://unlisted.example/platform.example",
        "https://platform.example/a\r\nHost: b",
        "ftp://platform.example/",
    ):
        with pytest.raises(Refused):
            hosts.address(url)
