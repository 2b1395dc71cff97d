import datetime
import shutil

import pytest
from safetensors.numpy import load_file, save_file

import poul
import verifier
from poul.data import Schema, from_arrays
from poul.protocol.files.receipt import open_receipt
from poul.protocol.log.entries import Release, Request, Stage
from poul.protocol.log.frames import read_log
from poul.support.documents import read_receipt
from tests.orders import orders, record_orders
from tests.runs import LAYOUT, SMALL_PLAN, arrays_of, cli, files_of, id_of, people, record
from tests.trainer.traces import place_of


def entries(run):
    return read_log((run.path / "log.bin").read_bytes()).entries


def accepted(run):
    return verifier.verify(run.path / "log.bin").verdict == "accept"


@pytest.mark.parametrize("first", range(SMALL_PLAN["slices"]))
def test_only_the_stages_from_the_records_slice_on_are_retrained(run, first):
    number = next(n for n in range(60) if place_of(run.path, n)[2] == first)
    shard, before, files = place_of(run.path, number)[1], len(entries(run)), files_of(run.path / "evidence")
    outcome = run.forget(ids=[id_of(number)])
    request, *stages, release = entries(run)[before:]
    assert isinstance(request, Request) and isinstance(release, Release)
    assert [(s.shard, s.slice) for s in stages] == [(shard, r) for r in range(first, SMALL_PLAN["slices"])]
    assert outcome.steps == sum(stage.steps for stage in stages) and outcome.records == 59
    after = files_of(run.path / "evidence")
    assert all(after[name] == data for name, data in files.items() if not name.startswith(f"shard-{shard}/"))
    assert accepted(run)


def test_the_public_files_alone_verify_elsewhere(run, tmp_path):
    run.forget(ids=id_of(3))
    copy = shutil.copytree(run.path, tmp_path / "audit", ignore=shutil.ignore_patterns("private", ".locks"))
    shutil.rmtree(run.path)
    assert verifier.verify(copy / "log.bin").verdict == "accept"
    assert "lacks its private/" in cli("forget", copy, "--id", id_of(4), code=2).stderr


def test_a_slice_a_shard_and_the_whole_run_can_be_emptied(run):
    places = {number: place_of(run.path, number)[1:] for number in range(60)}
    for chosen in (lambda p: p == (0, 1), lambda p: p == (1, 0), lambda p: p[0] == 0, lambda p: True):
        run.forget(ids=[id_of(number) for number, place in places.items() if chosen(place)])
        assert accepted(run)
    assert run.status().records == 0 and files_of(run.path / "evidence") == {}
    assert run.add(people(range(60, 70))).records == 10 and accepted(run)


def test_an_owner_has_one_request_and_one_receipt(tmp_path):
    run = record(tmp_path / "run", people(owner=lambda number: f"Zoë {number % 20}"))
    outcome = run.forget(owners="Zoe\u0308 3", ids=[id_of(23), id_of(4), id_of(24)])
    assert sorted(match.records for match in outcome.matched) == [2, 3] and outcome.records == 55
    receipts = [read_receipt(path) for path in outcome.receipts]
    assert [receipt.owner and receipt.owner.name for receipt in receipts] == ["Zoë 3", None]
    assert all(open_receipt(receipt).head.size < len(entries(run)) for receipt in receipts)
    run.forget(ids=id_of(44))
    assert len(run.forget(owners="Zoë 4").receipts) == 1  # with no record left
    assert "requested earlier" in run.forget(owners="Zoë 4").warnings[0]
    assert accepted(run)


def test_a_repeated_request_changes_nothing(run):
    first = cli("forget", run.path, "--id", id_of(5), "--json")
    files = files_of(run.path)
    again = cli("forget", run.path, "--id", id_of(5), "--json")
    assert (again["steps"], again["receipts"], again["model_digest"]) == (0, [], first["model_digest"])
    assert files_of(run.path) == files


def test_an_unknown_id_changes_nothing_unless_ignored(run, tmp_path):
    (tmp_path / "list.txt").write_text(f"\ufeff{id_of(1)}\r\n nobody \r\n\r\n", newline="")
    files = files_of(run.path)
    assert "no id 'nobody'" in cli("forget", run.path, "--from", "list.txt", code=2).stderr
    assert files_of(run.path) == files and not (tmp_path / "receipts").exists()
    assert cli("forget", run.path, "--from", "list.txt", "--ignore-unknown", "--json")["records"] == 59


def test_a_dry_run_names_the_true_cost_and_changes_nothing(run):
    files = files_of(run.path)
    planned = run.forget(ids=[id_of(1), id_of(2)], dry_run=True)
    assert files_of(run.path) == files and len(planned.matched) == 2
    assert run.forget(ids=[id_of(1), id_of(2)]).steps == planned.owed_steps


def test_a_deferred_request_has_its_receipt_and_its_deadline(run):
    outcome = run.forget(ids=id_of(9), defer=True, received="2026-01-31", ticket="T-17")
    assert (outcome.steps, outcome.pending, len(outcome.receipts)) == (0, 1, 1) and accepted(run)
    [request] = run.status().pending
    assert (request.due, request.overdue, request.ticket) == (datetime.date(2026, 2, 28), True, "T-17")
    assert "OVERDUE since 2026-02-28" in cli("status", run.path).stdout
    assert b"T-17" not in (run.path / "log.bin").read_bytes() + outcome.receipts[0].read_bytes()
    assert verifier.verify(run.path / "log.bin", receipts=outcome.receipts).verdict == "inconclusive"
    assert run.forget().steps == outcome.owed_steps
    assert verifier.verify(run.path / "log.bin", receipts=outcome.receipts).verdict == "accept"


@pytest.mark.parametrize("received", ["31/01/2026", "2999-01-01", "2026-02-30"])
def test_a_bad_date_is_refused(run, received):
    assert "date" in cli("forget", run.path, "--id", id_of(1), "--received", received, code=2).stderr


def test_identical_rows_under_other_ids_are_pointed_out(run):
    run.add(from_arrays(arrays_of([5, 70]), Schema.for_arrays(LAYOUT), ids=["twin", "other"]))
    assert "1 record with the same content" in run.forget(ids=id_of(5)).warnings[0]
    assert run.forget(ids="twin").warnings == []


def test_receipts_stay_out_of_the_run(run):
    with pytest.raises(poul.InputError, match="inside the run"):
        run.forget(ids=id_of(1), receipts=run.path / "receipts")
    assert run.status().requests == 0


def test_status_lists_exports_that_hold_someone_forgotten(run):
    cli("export", run.path, "--out", "audit.zip")
    run.add(people([80]))
    run.forget(ids=id_of(80))
    assert run.status().stale_exports == []
    run.forget(ids=id_of(1))
    assert [export.requests for export in run.status().stale_exports] == [1]


def test_a_damaged_record_is_never_logged(run):
    _, shard, _ = place_of(run.path, 1)
    run.forget(ids=id_of(1), defer=True)
    path = run.path / f"evidence/shard-{shard}/records-2.safetensors"
    intact = path.read_bytes()
    path.write_bytes(intact[:-1] + bytes([intact[-1] ^ 1]))
    with pytest.raises(poul.InputError, match="damaged"):
        run.forget()
    assert not isinstance(entries(run)[-1], Stage | Release)
    path.write_bytes(intact)
    run.forget()
    assert accepted(run)


def test_a_damaged_checkpoint_of_another_shard_never_reaches_the_model(run):
    other = (place_of(run.path, 1)[1] + 1) % SMALL_PLAN["shards"]
    ends = (run.path / f"evidence/shard-{other}").glob("stage-2-*.safetensors")
    path = max(ends, key=lambda path: int(path.name.split(".")[1]))
    intact = path.read_bytes()
    (run.path / "model.safetensors").unlink()
    save_file({name: array + array for name, array in load_file(path).items() if array.ndim}, path)
    assert path.name in run.forget(ids=id_of(1)).warnings[0]
    assert path.read_bytes() == intact
    assert accepted(run)


def test_owners_can_come_from_a_list(run, tmp_path):
    run.join(ids_are_people=True)
    (tmp_path / "owners.txt").write_text(f"{id_of(1)}\n{id_of(2)}\n")
    matched = cli("forget", run.path, "--owners-from", "owners.txt", "--defer", "--json")["matched"]
    assert [match["owner"] for match in matched] == [id_of(1), id_of(2)]


def test_status_tells_an_export_s_revised_records_from_people_who_asked():
    record_orders(out="shop")
    cli("export", "shop", "--out", "audit.zip")

    def told():
        return cli("status", "shop").stdout.partition("still holds ")[2].strip()

    cli("sync", "shop", orders(count=58))
    revised = "2 records that a revision has removed since"
    assert told() == f"{revised}."
    cli("forget", "shop", "--owner", 17)
    assert told().startswith(f"the people of 1 request, and {revised}: delete it")
    cli("forget", "shop", "--owner", 30, "--ignore-unknown")
    assert f"of 1 request, and {revised}, perhaps of the people of 1 later request: delete it" in told()
