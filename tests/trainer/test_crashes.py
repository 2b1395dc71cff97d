import itertools
import os
import shutil

import pytest

import poul
import verifier
from poul.protocol.files.receipt import open_receipt
from poul.protocol.log.frames import read_log
from poul.support.documents import read_receipt
from poul.support.tasks import WorkerLost
from poul.support.workers import run_tasks
from poul.trainer.train.stages import StageRecorder
from tests.runs import SMALL_PLAN, files_of, id_of, people
from tests.trainer.faults import failing
from tests.trainer.traces import found, traces_of

TINY_PLAN = {"shards": 2, "slices": 2, "epochs": 1, "batch_size": 4, "segment": 2, "seed": 3}
pytestmark = pytest.mark.usefixtures("quick")


def record_or_resume(path):
    if (path / "log.bin").exists():
        return poul.Run.open(path).train()
    return poul.Run.create(path, data=people(range(24)), **TINY_PLAN).train()


COMMANDS = {
    "record": record_or_resume,
    "forget": lambda path: poul.Run.open(path).forget(
        ids=[id_of(1), id_of(2)], receipts=path.parent / "receipts"
    ),
    "add": lambda path: poul.Run.open(path).add(people(range(24, 30))),
}


@pytest.mark.parametrize("how", ["kill", "full"])
@pytest.mark.parametrize("name", COMMANDS)
def test_a_fault_at_every_write_sync_and_rename_loses_nothing(tmp_path, name, how):
    command, start, traces = COMMANDS[name], tmp_path / "start", {}
    start.mkdir()
    if name != "record":
        record_or_resume(start / "run")
    if name == "forget":
        traces = traces_of(start / "run", 1)
    undisturbed = shutil.copytree(start, tmp_path / "undisturbed")
    expected = command(undisturbed / "run").model_digest
    for at in itertools.count():
        place = shutil.copytree(start, tmp_path / "attempt")
        log = place / "run" / "log.bin"
        with failing(at, how) as calls:
            command(place / "run")
        if len(calls) <= at:
            break
        heads = [open_receipt(read_receipt(path)).head for path in place.glob("receipts/*.json")]
        if log.exists():
            heads.append(read_log(log.read_bytes()).head)
            assert verifier.verify(log).verdict != "reject", at
        assert command(place / "run").model_digest == expected, at
        assert all(read_log(log.read_bytes()).extends(head) for head in heads), at
        assert files_of(place).keys() == files_of(undisturbed).keys(), at
        assert found(place / "run", traces) == [], at
        assert verifier.verify(log, receipts=list(place.glob("receipts/*"))).verdict == "accept", at
        shutil.rmtree(place)
    assert at > 30


def test_an_interruption_loses_only_the_stage_in_progress(tmp_path, monkeypatch):
    run, real, finished = (
        poul.Run.create(tmp_path / "run", data=people(), **SMALL_PLAN),
        StageRecorder.record,
        [],
    )

    def interrupted(recorder, loss):
        if len(finished) == 4 and recorder.losses:
            raise KeyboardInterrupt
        real(recorder, loss)
        if recorder.opening:
            finished.append(len(recorder.losses))

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(StageRecorder, "record", interrupted)
        run.train()
    outcome = run.train()
    assert outcome.steps == outcome.live_steps - sum(finished)


def test_stages_that_were_never_logged_are_erased_too(run, monkeypatch):
    traces = traces_of(run.path, 2)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("poul.trainer.train.coordinator.release", lambda *_: 1 / 0)
        run.forget(ids=map(id_of, range(3, 30)))
    run.forget(ids=id_of(2))
    assert len(list(run.path.rglob("*.opening"))) == 6 and found(run.path, traces) == []


def test_a_dead_worker_gets_a_message():
    with pytest.raises(WorkerLost, match="run the command again"):
        list(run_tasks(os._exit, [1, 1], workers=2))
