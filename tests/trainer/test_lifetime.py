"""Random years of a run, against a simple model of who remains."""

import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

import poul
import verifier
from poul.protocol.files.tensors import load_tensors
from tests.runs import LAYOUT, SMALL_PLAN, arrays_of, id_of, people
from tests.trainer.faults import WAYS, failing, fresh_copy

crashes = st.none() | st.tuples(st.integers(0, 90), st.sampled_from(WAYS))


def row_of(number):
    return LAYOUT.join(arrays_of([number])).tobytes()


@pytest.mark.usefixtures("quick")
def test_any_mix_of_commands_and_crashes_leaves_exactly_those_who_remain(recorded, tmp_path):
    class Lifetime(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.place = Path(tempfile.mkdtemp(dir=tmp_path))
            self.run = poul.Run.open(shutil.copytree(recorded, self.place / "run"))
            self.remaining, self.leaving, self.known, self.requests = set(range(60)), set(), 60, 0

        def twice(self, command, crash):
            if crash:
                with failing(*crash, self.place):
                    command()
            command()

        @rule(count=st.integers(1, 4), crash=crashes)
        def add(self, count, crash):
            numbers = range(self.known, self.known + count)
            self.twice(lambda: self.run.add(people(numbers)), crash)
            self.remaining, self.leaving, self.known = self.remaining | set(numbers), set(), numbers.stop

        @rule(back=st.sets(st.integers(1, 60), max_size=3), defer=st.booleans(), crash=crashes)
        def forget(self, back, defer, crash):
            numbers = {self.known - distance for distance in back}
            ids = [id_of(number) for number in sorted(numbers)]
            self.twice(lambda: self.run.forget(ids=ids, defer=defer, receipts=self.place / "receipts"), crash)
            self.requests += len(numbers & self.remaining)
            self.leaving = self.leaving | (numbers & self.remaining) if defer else set()
            self.remaining -= numbers

        @rule(crash=crashes)
        def rotate(self, crash):
            self.twice(self.run.rotate, crash)

        @rule(back=st.integers(1, 60), crash=crashes)
        def lose_the_run_after_a_request_and_restore_a_backup(self, back, crash):
            number, newest = self.known - back, self.place / "newest.bin"
            backup = fresh_copy(self.run.path, self.place / "backup")
            self.run.forget(ids=id_of(number), receipts=self.place / "receipts")
            shutil.copy(self.run.path / "log.bin", newest)
            fresh_copy(backup, self.run.path)
            with failing(*crash or (10**9, "kill"), self.place):
                self.run.restore(newest)
            if len(newest.read_bytes()) >= len((self.run.path / "log.bin").read_bytes()):
                self.run.restore(newest)
            self.run.train()
            self.requests += number in self.remaining
            self.remaining, self.leaving = self.remaining - {number}, set()

        @rule(crash=crashes)
        def supersede(self, crash):
            """From a source that still holds everyone."""
            place, old = Path(tempfile.mkdtemp(dir=tmp_path)), self.run.path
            options = SMALL_PLAN | {"supersedes": old, "forgotten": "skip"}

            def create():
                if not (place / "run" / "log.bin").exists():
                    poul.Run.create(place / "run", data=people(range(self.known)), **options)
                poul.Run.open(place / "run").train()

            self.place = place
            self.twice(create, crash)
            self.run, self.leaving, self.requests = poul.Run.open(place / "run"), set(), 0

        @rule(at=st.integers(0, 60))
        def crash_while_serving_and_walk_away(self, at):
            with failing(at, "kill"):
                self.run.forget(receipts=self.place / "receipts")
            assert verifier.verify(self.run.path / "log.bin").verdict != "reject"
            if not self.run.status().pending:
                self.leaving = set()

        @rule()
        def serve_and_verify(self):
            self.run.train()
            self.leaving = set()
            receipts = list(self.place.glob("receipts/*"))
            assert len(receipts) == self.requests
            assert verifier.verify(self.run.path / "log.bin", receipts=receipts).verdict == "accept"

        @invariant()
        def the_evidence_holds_those_who_remain_or_wait(self):
            status = self.run.status()
            assert (status.records, len(status.pending)) == (len(self.remaining), len(self.leaving))
            files = self.run.path.glob("evidence/*/records-*")
            held = [row.tobytes() for path in files for row in load_tensors(path.read_bytes(), "")["rows"]]
            assert sorted(held) == sorted(map(row_of, self.remaining | self.leaving))

    run_state_machine_as_test(
        Lifetime,
        settings=settings(
            max_examples=12,
            stateful_step_count=12,
            deadline=None,
            derandomize=True,
            database=None,
            suppress_health_check=list(HealthCheck),
        ),
    )
