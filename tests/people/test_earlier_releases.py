"""Runs of earlier releases in a register."""

import json
import shutil
from pathlib import Path

import pytest

import poul
from poul.store.writer import Access, Writer
from tests.people.shop import (
    ORDERS,
    OWNED,
    forget,
    held,
    log_of,
    order,
    record,
    save,
)
from tests.places import ROOT
from tests.runs import cli, more_digits


@pytest.mark.parametrize("frozen", ["format-1", "format-2"])
def test_an_earlier_releases_run_keeps_its_list_and_joins_once_its_ids_are_declared_people(shop, frozen):
    expected = json.loads((ROOT / "fixtures" / frozen / "expected.json").read_text())
    old = poul.Run.open(shutil.copytree(ROOT / "fixtures" / frozen / "run", "old"))
    shutil.copytree("old", "backup")
    assert "--ids-are-people" in cli("forget", "old", "--owner", expected["next"], code=2).stderr
    assert "--ids-are-people" in cli("join", "old", "--register", "people", code=2).stderr
    cli("join", "old", "--register", "people", "--ids-are-people")
    assert forget("--owner", expected["next"], "--json")["runs"][str(shop / "old")]["matched"]
    assert "key of its own" in forget("--owner", "canary7@example.com", code=2).stderr
    names = [expected["forgotten"], expected["next"]]
    cli("add", "returns", save("more.csv", ORDERS, [order(60, names[0]), order(62, names[1])]))
    assert held("returns") == set(range(60))
    head = log_of("old").head
    shutil.rmtree("old")
    shutil.copytree("backup", "old")  # from before it joined
    assert old.sync(more_digits(0, 66)).kept_out == 2 and log_of("old").extends(head)


def test_two_runs_of_an_earlier_release_do_not_share_their_ids():
    for run in ("trees", "categories"):  # each has the ids m0 to m59
        writer = Writer(Access(shutil.copytree(ROOT / "fixtures/format-2/kinds" / run / "run", Path(run))))
        writer.state.index.declare(ownership="owners")  # as if it had a column of owners
        writer.save_index()
        cli("join", run, "--register", "people")
    head = log_of("categories").head
    assert cli("forget", "trees", "--id", "m17", "--defer", "--json")["matched"]
    assert log_of("categories").head == head
    assert cli("forget", "categories", "--id", "m17", "--dry-run", "--json")["matched"]


def test_a_run_that_joins_is_told_of_those_whom_an_earlier_release_forgot():
    shutil.copytree(ROOT / "fixtures/format-2/run", "old")
    cli("join", "old", "--register", "people", "--ids-are-people")
    record(save("orders.csv", ORDERS, map(order, range(20))), "run", *OWNED)
    (warning,) = cli("join", "run", "--register", "people", "--json")["warnings"]
    assert "cannot look up those who asked before it joined" in warning


def test_a_record_that_an_earlier_release_forgot_stays_out_until_it_is_taken_back():
    old = poul.Run.open(shutil.copytree(ROOT / "fixtures/format-2/run", "old"))
    name = json.loads((ROOT / "fixtures/format-2/expected.json").read_text())["forgotten"]
    assert old.sync(more_digits(0, 66), dry_run=True).kept_out == 1
    old.take_back(ids=name)
    assert old.sync(more_digits(0, 66), dry_run=True).kept_out == 0
