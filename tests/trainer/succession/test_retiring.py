import shutil
from pathlib import Path

import pytest

import poul
from tests.orders import forget, log_of, record_orders, supersede
from tests.runs import cli, files_of


@pytest.fixture(autouse=True)
def _two_runs():
    record_orders()
    supersede("run", "next")


def is_erased(run):
    names = {name for name in files_of(Path(run)) if "lock" not in name and not name.startswith("earlier/")}
    return names == {"log.bin", "private/retired", "private/register", "private/spare/register"}


def reached(run, customer):
    outcome = cli("forget", run, "--owner", customer, "--json")
    return len(outcome["receipts"]), outcome["warnings"]


def test_a_retired_run_names_its_successor_and_takes_nothing_more():
    cli("export", "run", "--out", "old.zip")
    done = cli("retire", "run", "--json")
    closing, successor = log_of("run").entries[-1], log_of("next")
    assert (closing.successor, closing.key) == (successor.origin, successor.seal.key)
    assert is_erased("run") and "old.zip" in done["warnings"][0]
    assert reached("next", 17) == (1, [])
    assert [path.read_bytes() for path in Path("next/earlier").iterdir()] == [
        Path("run/log.bin").read_bytes()
    ]
    for command in (["forget", "run", "--owner", 3], ["status", "run"], ["export", "run", "--out", "x.zip"]):
        assert f"use its successor, {Path('next').resolve()}" in cli(*command, code=2).output
    assert "is retired" in supersede("run", "third", code=2).output
    cli("retire", "run")
    assert is_erased("run")


def test_a_trial_is_given_up():
    cli("retire", "next")
    assert is_erased("next") and log_of("next").entries[-1].successor is None
    assert reached("run", 17) == (1, [])
    assert "no model would be left" in cli("retire", "run", code=2).output
    cli("retire", "run", "--abandon")
    assert is_erased("run")


def test_a_trial_that_waits_for_its_nonce_is_given_up():
    supersede("next", "third", "--await-nonce")
    assert "has no release" in cli("retire", "next", code=2).output
    cli("retire", "third")
    assert is_erased("third")


def test_one_successor_must_be_left_and_up_to_date():
    supersede("run", "rival")
    assert "several successors" in cli("retire", "run", "--abandon", code=2).output
    cli("retire", "rival")
    forget("run", 17, "--defer")
    assert "1 pending request" in cli("retire", "run", code=2).output
    cli("sync", "next", "orders.csv")
    cli("retire", "run")


def test_the_middle_of_a_chain_may_go_first():
    supersede("next", "third")
    cli("retire", "next")
    cli("retire", "run")
    assert log_of("run").entries[-1].successor == log_of("next").origin


@pytest.mark.parametrize("place", ["run", "elsewhere"])
def test_a_backup_of_a_retired_run_erases_itself(place):
    shutil.copytree("run", "backup")
    cli("retire", "run")
    shutil.rmtree("run")
    Path("backup").rename(place)
    assert "is retired" in cli("forget", place, "--owner", 17, code=2).output
    assert is_erased(place) and reached("next", 17) == (1, [])


def test_a_deleted_run_is_dropped_from_the_register():
    register = poul.Run.open("next").register
    shutil.rmtree("next")
    assert f"next --register {register}`" in cli("forget", "run", "--owner", 17, code=2).output
    assert "give --register" in cli("retire", "next", code=2).output
    assert "waits for no run" in cli("retire", "nxet", "--register", register, code=2).output
    cli("retire", "next", "--register", register)
    assert reached("run", 18) == (1, [])


def test_a_lost_key_gives_a_one_sided_link_and_no_closing_entry():
    next(Path("next/private").glob("key-*")).unlink()
    refusal = cli("retire", "next", code=2).output
    assert "cannot be closed" in refusal and "name its file with --key" in refusal
    assert "only the new key signs" in supersede("next", "third")["warnings"][0]
    assert log_of("third").seal.supersedes.signature is None
    assert "no closing entry" in cli("retire", "next", "--json")["warnings"][0]
    assert is_erased("next") and reached("third", 17) == (2, [])
