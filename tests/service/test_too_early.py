"""Ways in which a person could be in a deployed model while their request looks completed."""

import shutil
from pathlib import Path

import pytest

import poul
from poul.data import read_as
from tests.runs import cli
from tests.service import shop
from tests.service.serving import complete, eventually, forget, life_of, page_text, serving, status_of
from tests.service.shop import address, customer

PEOPLE = Path("people")


def listed(client):
    client.service.follow()
    return [own["state"] for own in client.get("/v2/requests").json()["requests"]]


def test_a_commands_request_waits_for_a_run_that_is_away(two_runs, retrainings):
    orders, _ = two_runs
    with serving(register=PEOPLE) as client:
        Path("payments").rename("away")
        with pytest.raises(poul.InputError, match="is not there"):
            orders.forget(owners=customer(1))
        client.service.follow()
        eventually(lambda: not any(map(client.service.progress.waiting, client.service.runs)))
        assert listed(client) == ["received"]
        Path("away").rename("payments")
        assert listed(client) == ["logged"]
        client.post("/release")
        eventually(lambda: listed(client) == ["deployed"])


def test_a_name_that_one_run_teaches_waits_for_another_that_is_away(two_runs, tmp_path, retrainings):
    shop.record_orders(tmp_path / "mail", "--register", PEOPLE, owner="email")
    with serving(register=PEOPLE) as client:
        Path("orders").rename("away")
        answer = forget(client, identity={"customer": customer(1), "email": "old@example.com"})
        Path("mail").rename("further")
        Path("away").rename("orders")  # only this one knows the address under which `mail` holds them
        client.service.follow()
        client.post("/release")
        eventually(lambda: not any(map(client.service.progress.waiting, client.service.runs)))
        assert life_of(client, answer)["state"] == "received"
        Path("further").rename("mail")
        client.service.follow()
        complete(client, answer)
    assert "mail" in retrainings


def test_a_run_that_joined_while_the_service_was_down_is_deployed_first(run, numbers, retrainings):
    run.join(PEOPLE)
    options = {"register": PEOPLE, "after_release": 'test -e "$POUL_RUN.may"'}
    Path("run.may").touch()
    with serving(**options) as client:
        complete(client, forget(client, owner=customer(1)))
    numbers.join(PEOPLE)
    numbers.forget(owners=customer(1))
    with serving(**options) as client:
        again = forget(client, owner=customer(1))
        assert again["state"] == "retrained"
        Path("numbers.may").touch()
        complete(client, again)


def test_an_open_request_is_held_by_a_run_that_joins_and_cannot_look_it_up(run, numbers, retrainings):
    run.join(PEOPLE)
    body = {"owner": customer(1), "privacy_request_id": "T-1"}
    with serving(register=PEOPLE) as client:
        answer = forget(client, **body)
        numbers.join(PEOPLE)
        assert "No identity could be looked up in 'numbers'" in page_text(client)
        assert life_of(client, answer)["state"] == "received"
        assert forget(client, **body)["results_count"] == 4
        complete(client, answer)


def test_a_blank_address_leads_into_no_run_that_knows_people_by_theirs(tmp_path, monkeypatch, retrainings):
    shop.record_orders(tmp_path / "mail", "--register", PEOPLE, owner="email")
    monkeypatch.setattr(shop, "address", lambda number: "" if number == 1 else address(number))
    shop.record_orders(tmp_path / "orders", "--register", PEOPLE, *shop.ALIASES)
    body = {"identity": {"customer": customer(1)}, "privacy_request_id": "T-1"}
    with serving(register=PEOPLE) as client:
        complete(client, forget(client, owner=customer(2)))
        for _ in range(2):
            assert life_of(client, forget(client, **body))["state"] == "received"
        assert "No identity could be looked up in 'mail'" in page_text(client)
        body["identity"]["email"] = address(1)
        answer = forget(client, **body)
        assert answer["results_count"] == 4
        complete(client, answer)


def test_a_named_run_that_moves_to_another_register_is_not_left_out(run, numbers):
    with serving(run, numbers) as client:
        numbers.join(PEOPLE)
        assert "again" in forget(client, 503, owner=customer(99))["error"]["message"]
        assert client.get("/health").status_code == 503
    with serving(run, numbers) as client:
        assert len(forget(client, owner=customer(1))["receipts"]) == 2


def test_a_register_without_a_run_is_unhealthy(run):
    with serving(run) as client:
        cli("retire", run.path, "--abandon")
        assert "Something has failed" in page_text(client) and client.get("/health").status_code == 503


def test_a_restored_backup_is_not_deployed_without_its_model(run, retrainings):
    backup = shutil.copytree(run.path, "backup")
    command = 'test -e "$POUL_MODEL" || touch missing'
    with serving(run, after_release=command) as client:
        answer = forget(client, owner=customer(1))
    run.forget()
    shutil.rmtree(run.path)
    shutil.copytree(backup, run.path)
    with serving(run, after_release=command) as client:
        eventually(lambda: status_of(client, answer) == "completed")
    assert not Path("missing").exists()


def test_an_address_that_a_sync_reveals_opens_the_request_again(run, retrainings):
    with serving(run) as client:
        answer = forget(client, owner="new@example.com")
        assert answer["request_status"] == "completed"
        table = Path("now.csv")
        table.write_text(shop.write_orders(table).read_text().replace(address(5), "new@example.com"))
        run.sync(read_as(table, run.schema), defer=True)
        client.service.follow()
        assert status_of(client, answer) == "in_progress"
        complete(client, answer)


def test_a_backup_that_is_restored_after_the_deployment_is_mended_at_once(run, retrainings):
    backup = shutil.copytree(run.path, "backup")
    with serving(run) as client:
        complete(client, forget(client, owner=customer(1)))
    shutil.rmtree(run.path)
    shutil.copytree(backup, run.path)
    with serving(run):
        eventually(lambda: retrainings == ["run", "run"])
    cli("verify", run.path)


def test_a_run_that_awaits_its_nonce_holds_the_request_and_is_shown(run, tmp_path):
    run.join(PEOPLE)
    with serving(register=PEOPLE) as client:
        shop.record_payments(tmp_path / "payments", "--register", PEOPLE, "--await-nonce")
        answer = forget(client, owner=customer(99))
        assert "before it has its nonce" in page_text(client)
        assert life_of(client, answer)["state"] == "received"
