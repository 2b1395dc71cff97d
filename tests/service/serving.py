"""A service in this process, a controller that listens for callbacks, and the bodies that clients send."""

import datetime
import html
import json
import re
import threading
import time
import uuid
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from fastapi.testclient import TestClient
from prometheus_client.parser import text_string_to_metric_families

from poul.protocol.log.entries import Request
from poul.protocol.log.frames import read_log
from poul.service.service import Service
from poul.service.settings import Settings
from poul.service.web.app import application
from poul.support.deadlines import today
from tests.runs import cli

TOKEN = "a-token-for-the-tests"
BEARER = {"Authorization": f"Bearer {TOKEN}"}
STRANGER = {"Authorization": ""}
URL = "http://127.0.0.1:8080"  # only named in answers; the client calls the application itself


def settings_for(*runs, **options):
    paths = [getattr(run, "path", run) for run in runs]
    return Settings(paths, TOKEN, state=Path("state"), **{"url": URL} | options)


@contextmanager
def serving(*runs, **options):
    """A client with the token. Its `service` is the service itself."""
    service = Service(settings_for(*runs, **options))
    with TestClient(application(service), headers=BEARER, follow_redirects=False) as client:
        client.service = service
        yield client


def erasure(name, kind="controller_customer_id", format="raw", **fields):
    return {
        "regulation": "gdpr",
        "subject_request_id": str(uuid.uuid4()),
        "subject_request_type": "erasure",
        "submitted_time": f"{today()}T00:00:00Z",
        "subject_identities": [{"identity_type": kind, "identity_value": name, "identity_format": format}],
        "api_version": "2.0",
    } | fields


def identities(**values):
    """A body with several. A type that ends in `_sha256` is hashed already."""
    listed = [
        {
            "identity_type": kind.removesuffix("_sha256"),
            "identity_value": value,
            "identity_format": "sha256" if kind.endswith("_sha256") else "raw",
        }
        for kind, value in values.items()
    ]
    return erasure("", subject_identities=listed)


def days_ago(days):
    return str(today() - datetime.timedelta(days=days))


def forget(client, status=200, headers=None, **body):
    answer = client.post("/forget", json=body, headers=headers)
    assert answer.status_code == status, answer.text
    return answer.json()


def life_of(client, answer):
    return client.get(f"/v2/requests/{answer['subject_request_id']}").json()


def complete(client, *answers):
    """Starts a retraining, and waits until it is deployed."""
    client.post("/release")
    eventually(lambda: all(status_of(client, answer) == "completed" for answer in answers))


def page_text(client, query=""):
    body = client.get(f"/{query}").text.rpartition("</style>")[2]
    return html.unescape(" ".join(re.sub("<[^>]*>", " ", body).split()))


def metrics_of(client):
    """By name, or by name and labels."""
    families = text_string_to_metric_families(client.get("/metrics").text)
    samples = [sample for family in families for sample in family.samples]
    return {(own.name, *own.labels.values()) if own.labels else own.name: own.value for own in samples}


def ask(client, body, status=201):
    answer = client.post("/v2/requests", json=body)
    assert answer.status_code == status, answer.text
    return answer.json()


def status_of(client, answer):
    return life_of(client, answer)["request_status"]


def certify(run, name, *options, code=0):
    if not Path("auditor.key").exists():
        cli("keygen", "auditor.key")
    signing = ["--sign", "auditor.key", "--certificate", f"state/certificates/{name}"]
    cli("verify", run.path, *signing, *options, code=code)


def logged_requests(run):
    entries = read_log((run.path / "log.bin").read_bytes()).entries
    return {index: entry for index, entry in enumerate(entries) if isinstance(entry, Request)}


def saved(receipt, name="receipt.json"):
    Path(name).write_text(json.dumps(receipt["receipt"]))
    return Path(name)


def eventually(condition, seconds=120):
    """The limit only keeps a broken test from hanging."""
    end = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < end
        time.sleep(0.02)
    return result


@contextmanager
def controller():
    """It keeps each call's path, headers and body in `calls`, and answers `status` with `headers`."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body, status = self.rfile.read(int(self.headers.get("Content-Length", 0))), server.status
            server.calls.append((self.path, self.headers, body))
            self.send_response(status)
            for name, value in server.headers.items():
                self.send_header(name, value)
            self.end_headers()

        do_GET = do_POST

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.calls, server.status, server.headers = [], 200, {}
        server.host = f"127.0.0.1:{server.server_port}"
        server.url = f"http://{server.host}/opendsr"
        server.statuses = lambda: [json.loads(body)["request_status"] for _, _, body in server.calls]
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()
