"""A served register follows its runs as they appear and retire."""

import shutil
from pathlib import Path

from poul.protocol.files.site import CHECKPOINT, folder_of
from tests.runs import cli
from tests.service.serving import (
    STRANGER,
    complete,
    eventually,
    forget,
    life_of,
    page_text,
    serving,
    status_of,
)
from tests.service.shop import CUSTOMERS, customer, write_orders

DEPLOY = 'test -e "$POUL_RUN.may"'


def succeed(run, numbers=range(2 * CUSTOMERS)):
    cli("record", write_orders(Path("now.csv"), numbers), "--supersedes", run.path, "--out", "next")


def test_a_successor_takes_requests_beside_its_run_and_then_alone(run, retrainings):
    with serving(run) as client:
        [origin] = client.service.runs
        succeed(run)
        both = forget(client, owner=customer(1))
        assert [own["run"] for own in both["receipts"]] == ["next", "run"]
        complete(client, both)
        eventually(lambda: not any(own.doing for own in client.service.retrainers.values()))
        cli("retire", run.path)
        later = forget(client, owner=customer(2))
        assert [own["run"] for own in later["receipts"]] == ["next"]
        complete(client, later)
    with serving(run) as client:  # by the name of the retired one, as before
        assert [own.name for own in client.service.runs.values()] == ["next"]
        assert status_of(client, both) == "completed" and client.get("/health").status_code == 200
        checkpoint = f"/public/{folder_of(origin)}/{CHECKPOINT}"
        closed = client.get(checkpoint, headers=STRANGER).text
        shutil.rmtree(run.path)
        assert closed.startswith(origin) and client.get(checkpoint, headers=STRANGER).text == closed


def test_a_retired_model_counts_as_in_use_until_its_successor_is_deployed(run):
    with serving(run, after_release=DEPLOY) as client:
        before = forget(client, owner=customer(5))
        succeed(run, range(2, 2 * CUSTOMERS))
        cli("retire", run.path)
        only_in_the_old = forget(client, owner=customer(0))
        eventually(lambda: "Deploying next failed" in page_text(client))
        assert [life_of(client, own)["state"] for own in (before, only_in_the_old)] == ["retrained"] * 2
        Path("next.may").touch()
        complete(client, before, only_in_the_old)


def test_a_deleted_run_holds_requests_only_until_it_is_retired(two_runs, retrainings):
    shutil.rmtree("payments")
    with serving(register=Path("people")) as client:
        answer = forget(client, owner=customer(1))
        assert answer["state"] == "received" and "poul retire" in page_text(client)
        cli("retire", "payments", "--register", "people")
        assert "poul retire" not in page_text(client)
        complete(client, forget(client, owner=customer(1)))
        eventually(lambda: status_of(client, answer) == "completed")
