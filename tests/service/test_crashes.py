"""A request that was cut off anywhere is logged once when it is sent again, and gets its receipt."""

import shutil
from contextlib import closing
from pathlib import Path

import msgspec
import pytest

from poul.protocol.files import evidence
from poul.protocol.files.receipt import Receipt, open_receipt
from poul.service.group import Arrival
from poul.service.identities import OWNER, Identity
from poul.service.service import Service
from poul.support.deadlines import ONE_MONTH, today
from tests.runs import files_of
from tests.service.serving import (
    logged_requests,
    settings_for,
)
from tests.service.shop import address, customer
from tests.trainer.faults import failing, fresh_copy


def send(service, *arrivals):
    """As one group. Returns each one's refusal, or None."""
    futures = [service.arrivals.submit(arrival) for arrival in arrivals]
    while not all(future.done() for future in futures):
        service.arrivals.work()
    return [future.exception() for future in futures]


def arrival(request, *names):
    return Arrival(request, [Identity(OWNER, name) for name in names], today(), ONE_MONTH.due(today()))


def askers_in(service, request):
    receipts = [msgspec.json.decode(own.text, type=Receipt) for own in service.receipts.of(request)]
    assert all(map(open_receipt, receipts))
    return [receipt.asker.names for receipt in receipts]


@pytest.mark.parametrize("way", ["kill", "full"])
def test_a_fault_at_any_write(two_runs, tmp_path, way):
    """The family's address bars nobody, so it cannot be what finds the request again."""
    names, seen, folders = (customer(47), address(47)), set(), ["orders", "payments", "people"]
    for folder in folders:
        shutil.copytree(folder, f"saved/{folder}")
    for at in range(way == "full", 1000, 3):
        for folder in folders:
            fresh_copy(f"saved/{folder}", Path(folder))
        shutil.rmtree("state", ignore_errors=True)
        with closing(Service(settings_for(register=Path("people")))) as service, failing(at, way) as calls:
            send(service, arrival("cut", *names))
        seen.add(sum(len(logged_requests(run)) for run in two_runs))
        if at % 2:
            two_runs[0].forget(defer=True)  # a command finishes it, and leaves the receipts as files
        with closing(Service(settings_for(register=Path("people")))) as service:
            assert send(service, arrival("other", customer(2)), arrival("cut", *names)) == [None, None]
            assert askers_in(service, "cut") == [names, names]
            lives = {life.taken.id: (life.stage, life.taken.outcome) for life in service.lives.all()}
            assert lives == dict.fromkeys(["cut", "other"], ("logged", "logged"))
        assert [len(logged_requests(run)) for run in two_runs] == [2, 2]
        assert not files_of(Path("state/receipts"))
        if len(calls) <= at:
            break
    assert seen == {0, 1, 2}


def test_the_receipt_is_still_given_if_the_release_came_before_the_repeat(run, monkeypatch):
    with closing(Service(settings_for(run))) as service:
        monkeypatch.setattr(service.lives, "save", lambda *_: 1 / 0)
        [refusal] = send(service, arrival("cut", customer(1)))
        assert refusal.status == 503 and "ZeroDivisionError" in str(refusal)
    run.forget()
    with closing(Service(settings_for(run))) as service:
        assert [life.stage for life in service.lives.all()] == ["retrained"]  # even if nobody sends it again
        next(iter(service.retrainers.values())).work()
        assert send(service, arrival("cut", customer(1))) == [None]
        [life] = service.lives.all()
        assert askers_in(service, "cut") == [(customer(1),)] and life.status == "completed"


def test_a_group_has_one_head_and_each_request_its_own_answer(run):
    group = [arrival(str(n), customer(n)) for n in range(5)]
    group += [group[0], arrival("twin", address(1)), arrival("similar", customer(9).upper())]
    group += [arrival("none", "nobody")]
    heads = (run.path / "log.bin").read_bytes().count("\N{EM DASH} poul/".encode())
    with closing(Service(settings_for(run))) as service:
        assert [bool(refusal) for refusal in send(service, *group)] == [False] * 7 + [True, False]
        assert [askers_in(service, own) for own in ("0", "twin", "none")] == [
            [(customer(0),)],
            [(customer(1), address(1))],
            [("nobody",)],
        ]
    assert (run.path / "log.bin").read_bytes().count("\N{EM DASH} poul/".encode()) == heads + 1
    assert len(logged_requests(run)) == 6


def test_one_persons_lost_records_do_not_hold_up_the_group(run):
    shards = {run.forget(owners=customer(n), dry_run=True).matched[0].shard: n for n in range(8)}
    for path in (run.path / evidence.shard_directory(0)).glob("records-*"):
        path.unlink()
    with closing(Service(settings_for(run))) as service:
        refusal, none = send(service, *(arrival(str(shard), customer(shards[shard])) for shard in (0, 1)))
    assert (refusal.status, none, len(logged_requests(run))) == (503, None, 1) and "backup" in str(refusal)
