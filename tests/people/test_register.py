"""Once out, always out: in every run, in later data, and after a restore."""

import json
import os
import re
import shutil
import sqlite3
import stat
from contextlib import closing
from pathlib import Path

import pytest

import poul
import verifier
from poul.store.people.intake import Intake
from poul.store.register.directory import RegisterDirectory
from poul.store.register.journal import Asked, new_id
from poul.trainer.people import entries
from tests.people.histories import run_history
from tests.people.shop import (
    ORDERS,
    OWNED,
    PAYMENTS,
    forget,
    gone,
    held,
    log_of,
    order,
    payment,
    record,
    save,
)
from tests.places import ROOT
from tests.runs import cli, files_of
from tests.trainer.faults import Killed, failing
from verifier.reporting.receipt import check_receipt


def test_one_request_reaches_every_model_under_every_name_with_a_receipt_for_each(shop):
    runs = forget("--owner", "Canary7@example.com", "--json")["runs"]
    assert (gone("returns", 60), gone("fraud", 30)) == ({14, 15}, {0, 7})
    for run, outcome in runs.items():
        (receipt,) = outcome["receipts"]
        assert json.loads(Path(receipt).read_text())["asker"]["names"] == ["Canary7@example.com"]
        assert verifier.verify(run, receipts=[receipt]).verdict == "accept"
    status = cli("status", "--register", "people", "--json")
    assert (status["people"], [run["requests"] for run in status["runs"].values()]) == (1, [1, 1])
    assert "requested earlier" in forget("--owner", "+442079460007").stderr


def test_a_dry_run_shows_every_run_and_changes_none(shop):
    before = files_of(shop)
    runs = forget("--owner", "canary7@example.com", "--dry-run", "--json")["runs"]
    assert [run["matched"][0]["records"] for run in runs.values()] == [2, 2] and files_of(shop) == before


def test_an_id_belongs_to_its_own_table(shop):
    assert cli("forget", "returns", "--id", 17, "--json")["other_runs"] == []
    assert (gone("returns", 60), gone("fraud", 30)) == ({17}, set())
    assert cli("sync", "fraud", "payments.csv", "--json")["kept_out"] == 0


def test_someone_whom_no_run_held_stays_out_of_later_data_and_new_runs(shop):
    assert "--ignore-unknown" in forget("--owner", 900, code=2).stderr
    forget("--owner", 900, "--owner", "new@example.com", "--ignore-unknown")
    rows = [order(60, 900), order(62, 901, "new@example.com"), order(63, 901, "other@example.com"), order(64)]
    cli("add", "returns", save("more.csv", ORDERS, rows))
    assert held("returns") - set(range(60)) == {64}
    cli(
        "add",
        "fraud",
        save("more.csv", PAYMENTS, [payment(30, 1, 900), payment(31, 901, 2), payment(32, 1, 2)]),
    )
    assert held("fraud") - set(range(30)) == {32}
    record(save("all.csv", ORDERS, [*map(order, range(10)), *rows]), "third", *OWNED, "--register", "people")
    assert held("third") == {*range(10), 64}


def test_a_name_that_later_data_shows_to_be_theirs_takes_their_other_records_out(shop):
    forget("--owner", "new@example.com", "--ignore-unknown")
    added = cli("add", "returns", save("more.csv", ORDERS, [order(60, 3, "new@example.com", phone="")]))
    assert "fraud still holds someone who asked" in added.stderr
    forget()
    assert (gone("returns", 61), gone("fraud", 30)) == ({6, 7, 60}, {3, 26})


def test_they_stay_out_under_a_new_number_but_their_address_takes_no_other_customer_with_it(shop):
    forget("--owner", 3)
    cli("add", "returns", save("new.csv", ORDERS, [order(60, 903, phone="+44 20 7946 0003")]))
    cli("add", "returns", save("moved.csv", ORDERS, [order(61, 4, "canary3@example.com", phone="")]))
    assert gone("returns", 62) == {6, 7, 60}


@pytest.mark.parametrize("asked", [["--owner", 3], ["--owner", "canary3@example.com"]])
def test_their_address_keeps_barring_new_numbers_beside_their_old_rows(shop, asked):
    forget(*asked)
    again = [order(number, 900 + number, "canary3@example.com", phone="") for number in (60, 61)]
    table = save("all.csv", ORDERS, [*map(order, range(60)), *again, order(62, 960, phone="")])
    assert "let in" not in cli("sync", "returns", table).stderr
    record(table, "third", *OWNED, "--register", "people")
    assert gone("returns", 63) == gone("third", 63) == {6, 7, 60, 61, 62}


def test_a_successor_spares_a_customer_who_has_taken_over_their_address(shop):
    forget("--owner", 3)
    moved = order(60, 4, "canary3@example.com", phone="")
    record(save("all.csv", ORDERS, [*map(order, range(60)), moved]), "next", "--supersedes", "returns")
    assert gone("next", 61) == {6, 7} and cli("status", "fraud", "--json")["requests"] == 1


def test_taking_someone_back_names_them_and_is_logged_in_every_run(shop):
    receipts = cli("forget", "returns", "--owner", 7, "--owner", 8, "--json")["receipts"]
    assert cli("sync", "returns", "orders.csv", "--json")["kept_out"] == 4
    assert "did not ask" in cli("take-back", "returns", "--owner", 9, code=2).stderr
    cli("take-back", "--register", "people", "--owner", "canary7@example.com")
    cli("sync", "returns", "orders.csv")
    assert gone("returns", 60) == {16, 17}
    assert [poul.Run.open(run).status().returns for run in ("returns", "fraud")] == [1, 1]
    assert "took back 1 person" in cli("verify", "returns").stdout
    checked = [check_receipt(receipt, log="returns") for receipt in receipts[:2]]
    assert [check.status for check in checked] == ["returned", "honoured"]
    forget("--owner", 7)
    assert gone("returns", 60) == {14, 15, 16, 17}


def test_correcting_records_by_a_list_takes_nobody_back(shop):
    forget("--owner", 7)
    listed = save("changed.txt", "order", ["14", "20"])
    cli("forget", "returns", "--from", listed)
    assert "give --owner" in cli("take-back", "returns", "--from", listed, code=2).stderr
    cli("take-back", "returns", "--id", 20)
    cli("add", "returns", save("changed.csv", ORDERS, [order(14), order(20), order(60, 7)]))
    assert gone("returns", 61) == {14, 15, 60}


def test_neither_a_records_id_nor_a_shared_alias_takes_a_person_back(shop):
    cli("forget", "fraud", "--owner", 7, "--id", 12)
    assert "give --owner" in cli("take-back", "fraud", "--id", 7, code=2).stderr
    cli("add", "returns", save("moved.csv", ORDERS, [order(61, 4, "canary7@example.com", phone="")]))
    refused = cli("take-back", "returns", "--owner", "canary7@example.com", code=2)
    assert "does not say who is meant" in refused.stderr
    cli("take-back", "fraud", "--id", 12)
    cli("sync", "fraud", "payments.csv")
    assert gone("fraud", 30) == {0, 7}


@pytest.mark.parametrize("register", [["--register", "people"], []])
def test_a_backup_that_is_copied_over_the_run_catches_up_before_it_signs(register):
    record(save("orders.csv", ORDERS, map(order, range(40))), "run", *OWNED, *register)
    shutil.copytree("run", "backup")
    cli("forget", "run", "--owner", 3)
    cli("add", "run", save("more.csv", ORDERS, [order(40), order(42)]))
    cli("forget", "run", "--owner", 21)
    head = log_of("run").head
    shutil.copytree("backup", "run", dirs_exist_ok=True)
    assert "has caught up" in cli("forget", "run", "--owner", 4).stderr
    assert log_of("run").extends(head) and gone("run", 40) == {6, 7, 8, 9}
    cli("add", "run", "more.csv")
    assert held("run") - set(range(40)) == {40} and verifier.verify("run", since=head).verdict == "accept"


def test_a_second_copy_signs_nothing_but_erases_until_one_command_makes_it_live(shop):
    shutil.copytree("returns", "copy")
    forget("--owner", 3)
    assert "second copy" in cli("forget", "copy", "--owner", 4, code=2).stderr
    cli("forget", "copy")
    assert gone("copy", 60) == {6, 7} and cli("status", "copy", "--json")["copy_of"] == str(shop / "returns")
    cli("restore", "copy")
    forget("--owner", 4)
    assert gone("copy", 60) == {6, 7, 8, 9} and log_of("copy").extends(log_of("returns").head)
    assert "second copy" in cli("add", "returns", "orders.csv", code=2).stderr


def test_a_run_that_was_away_catches_up_and_tells_the_others_what_it_knows(shop):
    shutil.move("returns", "away")
    assert "is not there" in forget("--owner", "canary7@example.com", "--ignore-unknown", code=2).stderr
    assert "is not there" in forget(code=2).stderr
    assert not gone("fraud", 30)
    cli("forget", "away")
    assert (gone("away", 60), gone("fraud", 30)) == ({14, 15}, {0, 7})
    receipts = [json.loads(path.read_text()) for path in Path("receipts").iterdir()]
    assert [receipt["asker"]["names"] for receipt in receipts] == [["canary7@example.com"]] * 2


def test_a_run_whose_place_another_has_taken_is_given_up_by_its_origin(shop):
    origin = log_of("returns").origin
    shutil.rmtree("returns")
    record("orders.csv", "returns", *OWNED, "--register", "people")
    assert f"`poul retire {origin} --register" in forget("--owner", 7, code=2).stderr
    assert gone("returns", 60) == {14, 15} and list(Path("receipts").glob(".*"))
    cli("retire", origin, "--register", "people")
    assert not list(Path("receipts").glob(".*")) and "requested earlier" in forget("--owner", 7).stderr


@pytest.mark.parametrize(("addressed", "other"), [("first", "second"), ("second", "first")])
def test_an_earlier_releases_run_is_not_finished_until_its_relative_is_too(addressed, other):
    shutil.copytree(ROOT / "fixtures/successor-2", ".", dirs_exist_ok=True)
    assert f"{other}` brings it in" in cli("forget", addressed, "--owner", 3, code=2).stderr
    cli("forget", other)
    assert len(cli("forget", addressed, "--owner", 4, "--id", 10, "--json")["receipts"]) == 4
    assert gone("first", 20) == gone("second", 20) == {2, 3, 6, 7, 8, 9, 10}


def test_a_predecessor_that_was_deleted_is_given_up_once_and_for_all(monkeypatch, tmp_path):
    shutil.copytree(ROOT / "fixtures/successor-2/second", "second")
    refusal = cli("forget", "second", "--owner", 3, code=2).stderr
    cli(*re.search("`poul (retire .*?)`", refusal)[1].split())
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "another container"))
    cli("forget", "second", "--owner", 4)
    assert gone("second", 20) == {6, 7, 8, 9}


def test_a_successor_that_joins_another_register_alone_does_not_pass_over_its_predecessor():
    record(save("orders.csv", ORDERS, map(order, range(20))), "first", *OWNED)
    record("orders.csv", "second", "--supersedes", "first")
    cli("join", "second", "--register", "people")
    for run in ("first", "second"):
        assert "`poul join` both" in cli("forget", run, "--owner", 3, code=2).stderr
    cli("join", "first", "--register", "people")
    forget("--owner", 4)


def test_a_request_that_a_crash_cut_off_between_two_runs_is_finished_by_the_next_command(shop, monkeypatch):
    log_removals, calls = entries.log_removals, []

    def dies_at_the_second(*arguments):
        if calls:
            raise Killed
        calls.append(arguments)
        return log_removals(*arguments)

    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(entries, "log_removals", dies_at_the_second)
        poul.Run.open("returns").forget(owners="canary7@example.com", ticket="T-1")
    assert log_of("fraud").entries[-1].__class__.__name__ == "Release"
    cli("status", "returns")
    assert [request.ticket for request in poul.Run.open("fraud").status().pending] == ["T-1"]
    receipts = [json.loads(path.read_text()) for path in Path("receipts").iterdir()]
    assert [receipt["asker"]["names"] for receipt in receipts] == [["canary7@example.com"]] * 2


def test_one_damaged_run_holds_up_no_other_and_is_not_passed_over(shop):
    key = next(Path("fraud/private").glob("key-*"))
    shutil.move(key, "key.pem")
    assert "fraud is not finished" in forget("--owner", 7, code=2).stderr and gone("returns", 60) == {14, 15}
    shutil.move("key.pem", key)
    cli("forget", "fraud")
    assert gone("fraud", 30) == {0, 7}


def test_without_its_named_register_a_run_erases_but_takes_in_nothing_until_it_is_made_again(shop):
    forget("--owner", 3)
    shutil.rmtree("people")
    assert "has reached no other run" in cli("forget", "fraud", "--owner", 7, code=2).stderr
    assert "is missing" in cli("sync", "returns", "orders.csv", code=2).stderr
    assert "rollback" in cli("status", "fraud").stdout
    for run in ("returns", "fraud"):
        cli("join", run, "--register", "people")
    cli("sync", "returns", "orders.csv")
    assert gone("returns", 60) == {6, 7, 14, 15}


def test_without_its_default_register_a_run_goes_on_and_status_says_what_that_means(monkeypatch, tmp_path):
    record(save("orders.csv", ORDERS, map(order, range(40))), "run", *OWNED)
    cli("forget", "run", "--owner", 3)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "another container"))
    assert "would go unnoticed" in cli("status", "run").stdout
    assert cli("sync", "run", "orders.csv", "--json")["kept_out"] == 2


@pytest.mark.parametrize(("addressed", "state"), [("first", "new"), ("third", "new"), ("first", "old")])
def test_a_request_still_reaches_every_generation_after_they_moved_together(addressed, state, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(Path("old").resolve()))
    record(save("orders.csv", ORDERS, map(order, range(20))), "here/first", *OWNED)
    record("orders.csv", "here/second", "--supersedes", "here/first")
    record("orders.csv", "here/third", "--supersedes", "here/second")
    cli("retire", "here/second")
    shutil.move("here", "mounted")
    monkeypatch.setenv("XDG_STATE_HOME", str(Path(state).resolve()))
    assert len(cli("forget", f"mounted/{addressed}", "--owner", 3, "--json")["receipts"]) == 2
    assert gone("mounted/first", 20) == gone("mounted/third", 20) == {6, 7}


def test_a_request_that_reaches_no_run_is_refused(shop):
    for run in ("returns", "fraud"):
        shutil.move(run, f"{run}-moved")
    assert "returns is not there" in forget("--owner", 3, "--ignore-unknown", code=2).stderr


def test_a_run_with_a_key_of_its_own_says_that_it_could_not_follow_an_alias(shop):
    by_address = ["--id", "order", "--owner", "email", "--drop", "customer", "--drop", "phone"]
    record("orders.csv", "letters", *by_address)
    cli("join", "letters", "--register", "people")
    assert "letters has a key of its own, and no record under '7'" in forget("--owner", 7).stderr
    assert not forget("--owner", "canary8@example.com", "--owner", 8).stderr
    assert gone("letters", 60) == {16, 17}


def test_unrelated_runs_share_nobody_even_with_one_seed_and_a_temporary_run_leaves_nothing():
    save("orders.csv", ORDERS, map(order, range(40)))
    poul.Run.create("scratch", data=poul.data.digits()[0], model="linear", register=False).train()
    assert not list(Path(os.environ["XDG_STATE_HOME"]).iterdir())
    for run in ("one", "two"):
        record("orders.csv", run, *OWNED, "--seed", 1)
    cli("forget", "one", "--owner", 3)
    assert cli("sync", "two", "orders.csv", "--json")["kept_out"] == 0


def test_the_variable_names_the_register(shop, monkeypatch):
    monkeypatch.setenv("POUL_REGISTER", str(shop / "people"))
    record("orders.csv", "third", *OWNED)
    cli("forget", "--owner", 3)
    assert gone("third", 60) == gone("returns", 60) == {6, 7}


@pytest.mark.parametrize("is_decay", [False, True])
def test_damage_to_the_registers_tables_lets_nobody_in(shop, is_decay):
    forget("--owner", 3)
    before = (tables := Path("people/lookup.sqlite")).stat()
    with closing(sqlite3.connect(tables)) as database, database:
        database.execute("UPDATE OR IGNORE marks SET hash = randomblob(16)")
    if is_decay:
        os.utime(tables, ns=(before.st_atime_ns, before.st_mtime_ns))
        assert "lookup.sqlite is damaged" in cli("status", "returns", "--check", code=2).stdout
        cli("repair", "returns")
    assert cli("sync", "returns", "orders.csv", "--json")["kept_out"] == 2


def test_an_open_register_goes_on_after_another_process_has_made_its_tables_again(shop):
    people = RegisterDirectory(Path("people")).people()
    cli("repair", "returns")
    people.append([event := Asked(new_id())])
    assert people.knows(event.id)


def test_a_register_takes_only_runs_with_owners_and_lies_outside_them():
    save("orders.csv", ORDERS, map(order, range(40)))
    bare = ["--id", "order", "--drop", "customer", "--drop", "email", "--drop", "phone"]
    assert "without owners" in record("orders.csv", "run", *bare, "--register", "people", code=2).stderr
    assert "inside the run" in record("orders.csv", "run", *OWNED, "--register", "run/people", code=2).stderr
    assert "no register" in record("orders.csv", "run", *OWNED, "--register", ".", code=2).stderr
    assert not Path("run").exists()


def test_a_request_that_arrives_while_add_reads_the_file_is_honoured_there_too(shop, monkeypatch):
    read = Intake.read

    def read_while_someone_asks(intake, *arguments):
        read(intake, *arguments)
        poul.Run.open("fraud").forget(owners=3, defer=True)

    monkeypatch.setattr(Intake, "read", read_while_someone_asks)
    added = cli(
        "add", "returns", save("more.csv", ORDERS, [order(60, 3), order(62)]), "--skip-forgotten", "--json"
    )
    assert (added["added"], added["kept_out"], gone("returns", 63)) == (1, 1, {6, 7, 60, 61})


def test_an_add_on_a_full_disk_leaves_no_row_behind(shop):
    records = poul.data.read_as(save("more.csv", ORDERS, [order(60)]), poul.Run.open("returns").schema)
    size = log_of("returns").head.size
    for at in range(100):
        with failing(at, "full"):
            poul.Run.open("returns").add(records)
        if log_of("returns").head.size > size:
            break
        assert not list(Path("returns").glob("private/incoming*")), at
    assert 3 < at < 99


def test_no_file_of_the_register_or_the_runs_holds_a_name_and_others_may_read_only_the_log(shop):
    forget("--owner", "canary7@example.com", "--owner", "canary-unknown", "--ignore-unknown", "--defer")
    forget("--owner", "+44 20 7946 0008", "--receipts", "for-canary8")
    cli("take-back", "returns", "--owner", "canary7@example.com")
    for place in (shop / name for name in ("people", "returns", "fraud")):
        for name, data in files_of(place).items():
            assert b"canary" not in data.lower() and b"7946" not in data, name
            path = place / name
            is_open = all(
                stat.S_IMODE(p.stat().st_mode) & 0o044
                for p in (path, *path.parents)
                if place in (p, *p.parents)
            )
            assert not is_open or name == "log.bin" or not data, name


@pytest.mark.parametrize("seed", range(12))
def test_nobody_who_asked_is_in_a_later_release_and_nobody_else_is_missing(seed, tmp_path):
    assert run_history(seed, tmp_path)
