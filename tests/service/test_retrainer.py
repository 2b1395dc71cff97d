"""When the service retrains, and what follows."""

import sys
from contextlib import closing
from pathlib import Path

import pytest

import verifier
from poul.service import retrainer
from poul.service.service import Service
from poul.store.paths import Paths
from poul.store.writer import locked
from tests.service.serving import (
    TOKEN,
    ask,
    days_ago,
    erasure,
    eventually,
    life_of,
    metrics_of,
    page_text,
    saved,
    serving,
    settings_for,
    status_of,
)
from tests.service.shop import customer


def retrainer_of(service):
    [own] = service.retrainers.values()
    return own


def test_requests_wait_for_the_interval_and_share_one_retraining(run, retrainings):
    with serving(run) as client:
        answers = [ask(client, erasure(customer(number))) for number in range(3)]
        retrainer_of(client.service).work()
        assert retrainings == [] and status_of(client, answers[0]) == "in_progress"
    with serving(run, every=0.05) as client:
        eventually(lambda: all(status_of(client, answer) == "completed" for answer in answers))
    receipts = [saved(*answer["receipts"], f"{n}.json") for n, answer in enumerate(answers)]
    assert retrainings == ["run"] and verifier.verify(run.path, receipts=receipts).verdict == "accept"


def test_a_release_is_deployed_before_the_next_retraining(run, retrainings):
    with closing(Service(settings_for(run, after_release="echo >> deployments"))) as service:
        run.forget(owners=customer(1))
        run.forget(owners=customer(2), defer=True, received="2026-01-12")
        for _ in range(2):
            retrainer_of(service).work()
    assert retrainings == ["run"] and Path("deployments").read_text() == "\n\n"


def test_a_near_deadline_starts_the_retraining_early(run, retrainings):
    with serving(run) as client:
        calm = ask(client, erasure(customer(1), submitted_time=days_ago(10)))
        urgent = ask(client, erasure(customer(2), submitted_time=days_ago(26)))
        assert urgent["expected_completion_time"] < calm["expected_completion_time"]
        eventually(lambda: status_of(client, urgent) == status_of(client, calm) == "completed")


def test_a_retraining_waits_for_a_command_that_is_at_work(run, retrainings):
    with serving(run) as client:
        with locked(Paths(run.path)):
            answer = ask(client, erasure(customer(1)))
            assert client.post("/release").status_code == 202
            retrainer_of(client.service).work()
            assert retrainings == [] and not retrainer_of(client.service).failures
        eventually(lambda: status_of(client, answer) == "completed")


def test_the_command_holds_up_no_answer_but_must_succeed(run, retrainings, monkeypatch):
    monkeypatch.setenv("POUL_TOKEN", TOKEN)
    command = 'env > seen; until [ -e code ]; do sleep .1; done; cp "$POUL_MODEL" deployed; exit $(cat code)'
    with serving(run, after_release=command) as client:
        answer = ask(client, erasure(customer(1)))
        client.post("/release")
        eventually(Path("seen").exists)
        late = ask(client, erasure(customer(2)))
        Path("next").write_text("3")
        Path("next").rename("code")
        eventually(lambda: "exited with 3" in client.get("/").text)
        assert status_of(client, answer) == "in_progress"
        assert 'poul_run_failing{run="run"} 1.0' in client.get("/metrics").text
    Path("code").write_text("0")
    with serving(run, after_release=command) as client:
        eventually(lambda: status_of(client, answer) == "completed")
        assert status_of(client, late) == "in_progress" and retrainings == ["run"]
    assert Path("deployed").read_bytes() == (run.path / "model.safetensors").read_bytes()
    assert f"POUL_RUN={run.path}" in Path("seen").read_text() and TOKEN not in Path("seen").read_text()


def test_a_command_that_hangs_is_ended(run):
    with serving(run, after_release="sleep 600", command_timeout=0.1) as client:
        run.forget(owners=customer(1))
        eventually(lambda: "--command-timeout" in client.get("/").text)


def test_a_retraining_that_fails_is_shown_and_tried_again(run, monkeypatch):
    broken = Path("python").resolve()
    broken.write_text("#!/bin/sh\necho >> python.calls; echo 'Error: <full>' >&2; exit 2\n")
    broken.chmod(0o700)
    monkeypatch.setattr(sys, "executable", str(broken))
    monkeypatch.setattr(retrainer, "RETRY_SECONDS", 0.1)
    with serving(run, every=0.05) as client:
        answer = ask(client, erasure(customer(1)))
        eventually(lambda: "exited with 2" in page_text(client))
        assert "Error: <full>" in page_text(client) and client.get("/health").status_code == 503
        eventually(lambda: len(Path("python.calls").read_text()) > 1)
        assert status_of(client, answer) == "in_progress"


@pytest.mark.parametrize("command", ["echo 'no <route> to the cluster' >&2; exit 7", "sleep 600"])
def test_a_request_is_overdue_until_it_is_deployed(run, retrainings, command):
    with serving(run, after_release=command) as client:
        answer = ask(client, erasure(customer(1), submitted_time=days_ago(40)))
        eventually(lambda: life_of(client, answer)["state"] == "retrained")
        if "exit" in command:
            eventually(lambda: "exited with 7" in page_text(client))
            assert "The next try is at" in (text := page_text(client)) and "no <route> to the cluster" in text
            assert client.get("/health").status_code == 503
        assert page_text(client).startswith("1 request is overdue")
        metrics = metrics_of(client)
        assert metrics["poul_requests_overdue"] == metrics["poul_run_overdue_requests", "run"] == 1
        assert life_of(client, answer)["late"] and status_of(client, answer) == "in_progress"
    with serving(run, after_release="true") as client:
        eventually(lambda: status_of(client, answer) == "completed")
        assert life_of(client, answer)["late"] and metrics_of(client)["poul_requests_overdue"] == 0
        assert page_text(client).startswith("1 request was deployed late") and "was late" in page_text(client)


def test_a_restart_without_the_command_completes_nothing(run, retrainings):
    with serving(run, after_release="exit 1") as client:
        answer = ask(client, erasure(customer(1)))
        client.post("/release")
        eventually(lambda: "exited with 1" in page_text(client))
    with serving(run) as client:
        eventually(lambda: "had --after-release before" in page_text(client))
        assert life_of(client, answer)["state"] == "retrained" and client.get("/health").status_code == 503
    with serving(run, after_release="touch deployed") as client:
        eventually(lambda: status_of(client, answer) == "completed")
        assert Path("deployed").exists() and client.get("/health").status_code == 200


def test_a_retraining_that_a_command_holds_up_for_long_is_unhealthy(run, monkeypatch):
    monkeypatch.setattr(retrainer, "HOUR", 0.05)
    with serving(run, every=0.05) as client, locked(Paths(run.path)):
        ask(client, erasure(customer(1)))
        eventually(lambda: client.get("/health").status_code == 503)
        assert "is long due" in page_text(client)
