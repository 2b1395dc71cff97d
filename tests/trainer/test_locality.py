"""What a command and its workers leave alone."""

import dataclasses

import pytest

from poul.protocol.errors import InputError
from poul.trainer.journal.writer import Access, writing
from poul.trainer.train.coordinator import shard_tasks
from poul.trainer.train.stages import ShardWork
from tests.runs import files_of, id_of, people


def test_forget_needs_neither_the_old_log_nor_other_shards_records(run):
    other = 1 - run.forget(ids=id_of(0), dry_run=True).matched[0].shard
    untouched = run.path / "evidence" / f"shard-{other}"
    for records in untouched.glob("records-*"):
        records.write_bytes(b"unreadable")
    log, head = (run.path / "log.bin").read_bytes(), run.status().head.encode()
    blanked = bytes(len(log) - len(head)) + head
    (run.path / "log.bin").write_bytes(blanked)
    before = {path: path.stat().st_mtime_ns for path in untouched.iterdir()}
    assert run.forget(ids=id_of(0)).records == 59
    assert {path: path.stat().st_mtime_ns for path in untouched.iterdir()} == before
    assert (run.path / "log.bin").read_bytes().startswith(blanked)


def test_a_task_that_outlives_its_command_writes_nothing_after_a_later_forget(run):
    run.forget(ids=id_of(0), defer=True)
    with writing(Access(run.path)) as writer:
        (task,) = shard_tasks(writer)
        stale = ShardWork(dataclasses.replace(task, log_bytes=writer.state.length))
    run.forget(ids=[id_of(number) for number in range(1, 20)])
    before = files_of(run.path)
    with pytest.raises(InputError, match="log has grown"):
        next(stale.recorders())
    assert files_of(run.path) == before


def test_more_records_than_a_roster_holds_are_refused_unread(run):
    before = files_of(run.path)
    with pytest.raises(InputError, match="poul add"):
        run.add(dataclasses.replace(people(), count=10**8, chunks=None))
    assert files_of(run.path) == before
