"""A name selects only what was declared, and all of it."""

from pathlib import Path

import pytest

import poul
from tests.people.shop import ORDERS, gone, held, order, record, save
from tests.runs import cli, files_of, id_of, people
from tests.runs import record as record_arrays

NO_CONTACTS = ["--drop", "email", "--drop", "phone"]


def recorded(rows, *options):
    record(save("orders.csv", ORDERS, rows), "run", *options)


def test_a_run_without_owners_has_none_to_match():
    recorded(map(order, range(40)), "--id", "order", "--drop", "customer", *NO_CONTACTS)
    assert "has no owners" in cli("forget", "run", "--owner", 17, "--ignore-unknown", code=2).stderr
    assert not gone("run", 40) and not Path("receipts").exists()


def test_the_ids_own_column_as_owner_says_that_each_record_is_a_person():
    recorded(map(order, range(40)), "--id", "order", "--owner", "order", "--drop", "customer", *NO_CONTACTS)
    cli("forget", "run", "--owner", 17, "--id", 18)
    assert gone("run", 40) == {17, 18}
    assert cli("add", "run", save("more.csv", ORDERS, [order(18), order(40)]), "--json")["kept_out"] == 1


def test_ids_that_equal_the_owners_by_chance_are_no_people():
    recorded([order(n, n) for n in range(20)], "--id", "order", "--owner", "customer", *NO_CONTACTS)
    cli("add", "run", save("more.csv", ORDERS, [order(20, 21), order(21, 3)]))
    cli("forget", "run", "--id", 21)
    assert gone("run", 22) == {21}


def test_an_id_is_no_person_once_the_records_have_other_owners(tmp_path):
    run = record_arrays(tmp_path / "run", people(range(30), owner=id_of))
    run.add(people([30, 31], owner=lambda number: id_of(61 - number)))
    assert [match.records for match in run.forget(ids=id_of(30)).matched] == [1]


def test_a_place_in_a_table_is_selected_only_by_a_word_that_says_so():
    recorded(map(order, range(40)), "--owner", "customer", "--drop", "order", *NO_CONTACTS)
    assert "--row" in cli("forget", "run", "--id", 17, code=2).stderr
    cli("forget", "run", "--row", 17, "--owner", 2)
    assert gone("run", 40) == {4, 5, 17}


def test_a_place_in_a_table_is_not_its_successors_id():
    recorded(map(order, reversed(range(40))), "--owner", "customer", "--drop", "order", *NO_CONTACTS)
    cli("forget", "run", "--row", 3)
    successor = ["--supersedes", "run", "--id", "order", "--reset", "drop", *NO_CONTACTS]
    refused = cli("record", "orders.csv", "--out", "next", *successor, code=2)
    assert "--rows-removed" in refused.stderr and not Path("next/log.bin").exists()
    assert "stays in its successor" in record("orders.csv", "next", *successor, "--rows-removed").stderr
    cli("forget", "run", "--row", 5)
    cli("forget", "next", "--id", 7, "--owner", 10)
    assert (gone("run", 40), gone("next", 40)) == ({36, 34, 20, 21}, {7, 20, 21})


def test_a_person_stays_out_of_the_successor_of_a_run_without_ids():
    recorded(map(order, range(40)), "--owner", "customer", "--drop", "order", *NO_CONTACTS)
    cli("forget", "run", "--owner", 2)
    successor = ["--supersedes", "run", "--id", "order", "--reset", "drop", *NO_CONTACTS]
    assert "left out: 2 records" in record("orders.csv", "next", *successor).stderr


def test_row_is_refused_where_records_have_ids(shop):
    assert "--id" in cli("forget", "returns", "--row", 3, code=2).stderr


@pytest.mark.parametrize(
    ("first", "second", "asked"),
    [
        ("+44 20 7946 0007", "+442079460007", "tel:+44-20-7946-0007"),
        (
            "6f9619ff-8b86-d011-b42d-00c04fc964ff",
            "{6F9619FF-8B86-D011-B42D-00C04FC964FF}",
            "6f9619ff8b86d011b42d00c04fc964ff",
        ),
        ("Ann@Example.com", "mailto:ann@example.com", "Ann <ANN@example.com>"),
    ],
)
def test_one_person_has_one_name_however_it_is_spelt(first, second, asked):
    rows = [order(0, first), order(1, second), *map(order, range(2, 20))]
    recorded(rows, "--id", "order", "--owner", "customer", *NO_CONTACTS)
    assert len(cli("forget", "run", "--owner", asked, "--json")["receipts"]) == 1
    assert gone("run", 20) == {0, 1}


def test_a_national_number_is_asked_about_and_never_passed_over(shop):
    refused = cli("forget", "--register", "people", "--owner", "020 7946 0007", "--ignore-unknown", code=2)
    assert "--similar-names" in refused.stderr and not gone("returns", 60)
    cli("forget", "--register", "people", "--owner", "020 7946 0007", "--similar-names", "same")
    assert (gone("returns", 60), gone("fraud", 30)) == ({14, 15}, {0, 7})


@pytest.mark.parametrize("name", ["3.90898E+16", 2.0**60])
def test_a_rounded_name_in_a_request_is_refused(shop, name):
    with pytest.raises(poul.InputError, match="round"):
        poul.Register("people").forget(owners=name, ignore_unknown=True)


def test_records_without_an_owner_are_nobodys_unless_an_alias_says_whose():
    guests = [order(40, "", email="canary3@example.com", phone=""), order(41, "NULL"), order(42, "NULL")]
    recorded(
        [*map(order, range(40)), *guests],
        "--id",
        "order",
        "--owner",
        "customer",
        "--alias",
        "email",
        "--drop",
        "phone",
    )
    for name in ("NULL", 41):
        assert "no owner" in cli("forget", "run", "--owner", name, code=2).stderr
    cli("forget", "run", "--owner", 3, "--id", 42)
    assert gone("run", 43) == {6, 7, 40, 42}


def test_either_owners_request_removes_a_shared_record(shop):
    outcome = cli("forget", "fraud", "--owner", 8, "--owner", 1, "--json")
    assert gone("fraud", 30) == {1, 8, 24} and len(outcome["receipts"]) == 4
    for receipt in outcome["receipts"][:2]:
        assert cli("receipt", receipt, "--log", "fraud", "--json")["status"] == "honoured"
    assert cli("verify", "fraud", "--receipt", outcome["receipts"][0], "--json")["verdict"] == "accept"


def test_a_short_number_is_an_alias_only_if_the_request_says_so():
    rows = [order(n, phone=str(100 + n // 2)) for n in range(20)]
    recorded(rows, "--id", "order", "--owner", "customer", "--alias", "phone", "--drop", "email")
    assert "--alias" in cli("forget", "run", "--owner", 103, code=2).stderr
    assert "they have 'phone'" in cli("forget", "run", "--alias", "card=103", code=2).stderr
    cli("forget", "run", "--alias", "Phone=103")
    assert gone("run", 20) == {6, 7}
    assert cli("add", "run", save("more.csv", ORDERS, [order(20, 103, phone="200")]), "--json")["added"] == 1


def test_a_shared_alias_erases_nobody_also_after_one_of_its_owners_has_left():
    rows = [order(n, email="family@example.com" if n < 4 else None) for n in range(20)]
    recorded(rows, "--id", "order", "--owner", "customer", "--alias", "email", "--drop", "phone")
    asking = ("forget", "run", "--owner", "family@example.com", "--ignore-unknown")
    assert "2 owners have it" in cli(*asking, code=2).stderr
    assert "2 records with an alias that '0' also has" in cli("forget", "run", "--owner", 0).stderr
    assert "give the owner's own name" in cli(*asking, code=2).stderr and gone("run", 20) == {0, 1}
    cli("add", "run", save("more.csv", ORDERS, [order(20, 1, "family@example.com")]))
    assert 20 in held("run")


def test_lists_add_up_and_one_with_the_wrong_heading_is_refused(shop):
    lists = [save("a.txt", "customer", ["1"]), save("b.txt", "email", ["canary2@example.com"])]
    cli("forget", "returns", "--owners-from", lists[0], "--owners-from", lists[1])
    assert gone("returns", 60) == {2, 3, 4, 5}
    assert (
        "is headed 'owner'"
        in cli("forget", "returns", "--from", save("c.txt", "owner", ["9"]), code=2).stderr
    )


def test_a_ticket_without_a_name_is_refused_but_an_empty_list_is_a_success(shop):
    before = files_of(shop / "returns")["log.bin"]
    assert "nobody is named" in cli("forget", "returns", "--ticket", "T", code=2).stderr
    cli("forget", "returns", "--ticket", "T", "--owners-from", save("none.txt", "customer", []))
    assert files_of(shop / "returns")["log.bin"] == before


def test_python_takes_no_records_that_a_request_could_not_reach(tmp_path):
    run = record_arrays(tmp_path / "run", people(range(30), owner=str))
    with pytest.raises(poul.InputError, match="no request could reach them"):
        run.add(people([40]))


def test_pythons_warnings_are_python_warnings(shop):
    with pytest.warns(poul.PoulWarning, match="kept out from now on") as caught:
        poul.Run.open("returns").forget(owners=900, ignore_unknown=True)
    assert caught[0].filename == __file__
