"""Trains the stages that a shard owes and writes their evidence. It needs neither the key nor private/."""

import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic

import filelock

from poul.engine.learner import AnyLearner, Recipe, Steps
from poul.engine.tables import load_recipe
from poul.protocol import wire
from poul.protocol.errors import InputError
from poul.protocol.files import evidence
from poul.protocol.files.evidence import Opening, StateDigest, pack_losses
from poul.protocol.files.tensors import dump_tensors
from poul.protocol.hashing import SALT_BYTES
from poul.protocol.log.entries import Stage
from poul.protocol.log.machine import Machine
from poul.protocol.plan import PORTABLE
from poul.protocol.schedule import Schedule, order_digest, schedules
from poul.trainer.store import disk, evidence_files
from poul.trainer.store.state import Paths
from poul.trainer.train.shard_task import ShardResult, ShardTask, load_members


def stem_of(schedule: Schedule) -> str:
    return evidence.stage_stem(schedule.shard, schedule.slice, schedule.key)


def stage_entry(schedule: Schedule, opening: Opening) -> Stage:
    """The coordinator fills in `parent`."""
    batches = schedule.batch_digests()
    checkpoints = opening.commitments(schedule.plan.segment)
    return Stage(
        schedule.shard,
        schedule.slice,
        schedule.key,
        order_digest(batches),
        batches,
        checkpoints,
        None,
        opening.machine,
    )


def stored_segments(schedule: Schedule) -> range:
    return range(schedule.segments - 1 if schedule.plan.keep == "stages" else 0, schedule.segments)


@dataclass
class StageRecorder(Generic[AnyLearner]):
    """Whoever advances `steps.learner` by a step tells `record`. The opening is written last."""

    root: Path
    steps: Steps[AnyLearner]
    salt: bytes
    states: list[StateDigest]
    machine: Machine | None
    losses: list[float] = field(default_factory=list)
    opening: Opening | None = None

    def record(self, loss: float) -> None:
        self.losses.append(loss)
        schedule, done = self.steps.schedule, len(self.losses)
        last = done == schedule.steps
        if done % schedule.plan.segment and not last:
            return
        checkpoint = self.steps.learner.state()
        self.states.append(StateDigest.of(checkpoint))
        if last or schedule.plan.keep == "segments":
            disk.write(
                self.root / evidence.checkpoint_name(stem_of(schedule), done), dump_tensors(checkpoint)
            )
        if last:
            self.opening = Opening(self.salt, tuple(self.states), pack_losses(self.losses), self.machine)
            disk.write(self.root / evidence.opening_name(stem_of(schedule)), wire.encode(self.opening))

    def train(self, advance: Callable[[int], None] | None = None) -> None:
        schedule = self.steps.schedule
        for segment in range(schedule.segments):
            for step in schedule.segment_steps(segment):
                self.record(self.steps.take(step))
            if advance:
                advance(len(schedule.segment_steps(segment)))


class ShardWork:
    """Finish each of `recorders()` in turn, then take the `result`."""

    def __init__(self, task: ShardTask, recipe: Recipe) -> None:
        if task.plan.arithmetic == PORTABLE and not recipe.passes_selftest(task.device):
            raise InputError(
                f"this machine does not compute {PORTABLE} on {task.device}, so an auditor would reject "
                "what it trained; `poul selftest` says what differs"
            )
        self.task, self._recipe = task, recipe
        self.members, self.rows = load_members(task)
        self.learner = recipe.learner(evidence_files.read_base(task.root), task.device)
        self.result = ShardResult(task.shard, self.members)
        self._end: tuple[Schedule, StateDigest] | None = None  # of the stage before the next
        self._learner_is_there = False

    def recorders(self) -> Generator[StageRecorder[Any], None, None]:
        task, written = self.task, []
        with filelock.FileLock(Paths(task.root).shard_lock(task.shard), thread_local=False):
            if task.log_bytes and Paths(task.root).log.stat().st_size > task.log_bytes:
                raise InputError("the log has grown since this task was made; its records may be forgotten")
            for schedule in self._owed():
                opening = self._finished_earlier(schedule)
                self._learner_is_there &= opening is None
                if opening is None:
                    recorder = self._begin(schedule)
                    yield recorder
                    opening = self._finish(recorder)
                self._end = schedule, opening.states[-1]
                self.result.add(stage_entry(schedule, opening), opening)
                written += _file_names(schedule)
            for name in [*written, evidence.shard_directory(task.shard)]:
                disk.sync(task.root / name)

    def _owed(self) -> Iterator[Schedule]:
        task, logged = self.task, None
        for schedule in schedules(
            task.plan, task.seed, task.shard, self.members, evidence_files.read_secret(task.root)
        ):
            if schedule.slice == task.stop:
                return
            if schedule.slice < task.first_owed:
                logged = schedule
                continue
            if logged and self._end is None:
                self._end = logged, evidence_files.read_opening(task.root, stem_of(logged)).states[-1]
            yield schedule

    def _finished_earlier(self, schedule: Schedule) -> Opening | None:
        """A stage that an interrupted command finished and did not log, if all of it reached the disk."""
        opening = evidence_files.find_opening(self.task.root, stem_of(schedule))
        if opening is None or len(opening.states) != schedule.segments + 1:
            return None
        if len(opening.losses) != 4 * schedule.steps or (self._end and opening.states[0] != self._end[1]):
            return None
        try:
            for segment in stored_segments(schedule):
                done = schedule.segment_steps(segment).stop
                evidence_files.read_checkpoint(
                    self.task.root, stem_of(schedule), done, opening.states[segment + 1]
                )
        except InputError:
            return None
        return opening

    def _begin(self, schedule: Schedule) -> StageRecorder[Any]:
        task = self.task
        if self._end is None:
            self.learner.initialise(task.seed, task.shard)
            start = StateDigest.of(self.learner.state())
        else:
            previous, start = self._end
            if not self._learner_is_there:
                self.learner.load(
                    evidence_files.read_checkpoint(task.root, stem_of(previous), previous.steps, start)
                )
        machine = self._recipe.machine(task.device)
        salt = task.entropy.draw("stage-salt", SALT_BYTES, schedule.key.hex())
        self.result.started = self.result.started or time.time()
        steps = Steps(self.learner, schedule, self.rows, fits=self._end is None)
        return StageRecorder(task.root, steps, salt, [start], machine)

    def _finish(self, recorder: StageRecorder[Any]) -> Opening:
        schedule = recorder.steps.schedule
        if recorder.opening is None:
            raise InputError(
                f"shard {schedule.shard}, slice {schedule.slice} was left after {len(recorder.losses)} "
                f"of its {schedule.steps} steps; train on every batch of a stage"
            )
        self._learner_is_there = True
        self.result.steps += schedule.steps
        self.result.skipped_because = self.learner.skipped_because
        return recorder.opening


def _file_names(schedule: Schedule) -> list[str]:
    stem = stem_of(schedule)
    ends = (schedule.segment_steps(segment).stop for segment in stored_segments(schedule))
    return [evidence.opening_name(stem), *(evidence.checkpoint_name(stem, done) for done in ends)]


def train_shard(task: ShardTask, advance: Callable[[int], None] | None = None) -> ShardResult:
    recipe = load_recipe(task.program, task.plan)
    with recipe.context(task.device):
        work = ShardWork(task, recipe)
        with closing(work.recorders()) as recorders:
            for recorder in recorders:
                recorder.train(advance)
    return work.result
