"""Trains the stages that a shard owes and writes their evidence. It needs neither the key nor private/."""

import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, nullcontext
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Generic

import filelock

from poul.engine.learner import AnyLearner, Recipe, Steps
from poul.engine.network.stepping import Stepping
from poul.engine.tables import load_recipe
from poul.fast.recipes import fastest, passes_selftest
from poul.protocol import wire
from poul.protocol.errors import InputError
from poul.protocol.files import evidence
from poul.protocol.files.evidence import Opening, StateDigest, pack_losses
from poul.protocol.files.tensors import Tensors
from poul.protocol.hashing import SALT_BYTES
from poul.protocol.log.entries import Machine, Release, Stage, decode_entry
from poul.protocol.log.frames import ENTRY, frames_in
from poul.protocol.plan import PORTABLE
from poul.protocol.schedule import Schedule, order_digest, schedules
from poul.store.evidence import evidence_files
from poul.store.evidence.evidence_files import kept_steps, stem_of
from poul.store.evidence.features import FeatureFiles
from poul.store.evidence.tensor_files import file_parts
from poul.store.paths import Paths
from poul.support import disk
from poul.trainer.train.scribe import Scribe, background_scribe
from poul.trainer.train.shard_task import ShardResult, ShardTask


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


@dataclass
class StageRecorder(Generic[AnyLearner]):
    """Whoever advances `steps.learner` by a step tells `record`. The opening is written last."""

    root: Path
    steps: Steps[AnyLearner]
    salt: bytes
    states: list[StateDigest]
    machine: Machine | None
    opening_name: str
    losses: list[float] = field(default_factory=list)
    opening: Opening | None = None
    written: dict[str, tuple[int, int]] = field(default_factory=dict)  # as in `ShardResult`
    scribe: Scribe = field(default_factory=Scribe)  # it fills in `states` and `opening`

    def record(self, loss: float) -> None:
        self.losses.append(loss)
        schedule, done = self.steps.schedule, len(self.losses)
        if done % schedule.plan.segment == 0 or done == schedule.steps:
            self.scribe.wait()  # so that only one copy of the state is in memory
            self.scribe.do(partial(self._write, self.steps.learner.state(), done))

    def _write(self, checkpoint: Tensors, done: int) -> None:
        schedule = self.steps.schedule
        last = done == schedule.steps
        self.states.append(StateDigest.of(checkpoint))
        if last or schedule.plan.keep == "segments":
            name = evidence.checkpoint_name(stem_of(schedule), done)
            disk.write(self.root / name, file_parts(checkpoint), mode=disk.OWNER_ONLY)
            status = (self.root / name).stat()
            self.written[name] = status.st_size, status.st_mtime_ns
        if last:
            self.opening = Opening(self.salt, tuple(self.states), pack_losses(self.losses), self.machine)
            disk.write(self.root / self.opening_name, wire.encode(self.opening), mode=disk.OWNER_ONLY)

    def discard(self) -> None:
        """The opening goes first: it is what marks a stage as finished."""
        opening, stem = self.root / self.opening_name, self.root / stem_of(self.steps.schedule)
        for path in [opening, *opening.parent.glob(f"{stem.name}*")]:
            disk.remove(path)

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
        if task.plan.arithmetic == PORTABLE and not passes_selftest(recipe, task.device):
            raise InputError(
                f"this machine does not compute {PORTABLE} on {task.device}, so an auditor would reject "
                "what it trained; `poul selftest` says what differs"
            )
        self.task, self._recipe = task, recipe
        width = recipe.layout.record_bytes
        self.rows = evidence_files.read_records(task.root, task.shard, task.members.commitments, width).rows
        self.learner = recipe.learner(evidence_files.read_base(task.root, recipe), task.device)
        self.result = ShardResult(task.shard)
        self._end: tuple[Schedule, Opening] | None = None  # of the stage before the next
        self._learner_is_there = False
        self._scribe = Scribe()  # it sets `_end` and adds to `result`
        self._passed: list[Schedule] = []  # the shard's stages, up to the one in training

    def recorders(self, *, background: bool = False) -> Generator[StageRecorder[Any], None, None]:
        """With `background`, a stage's files may be written after the next has begun."""
        task = self.task
        with (
            filelock.FileLock(Paths(task.root).shard_lock(task.shard), thread_local=False),
            background_scribe() if background else nullcontext(Scribe()) as self._scribe,
        ):
            if _has_release_after(Paths(task.root).log, task.log_bytes):
                raise InputError(
                    "the log has grown by a release since this task was made; its records may be forgotten"
                )
            features = self._feature_files()
            for schedule in self._owed():
                if opening := self._finished_earlier(schedule):
                    self._learner_is_there = False
                    self._add(schedule, opening)
                    continue
                recorder = self._begin(schedule)
                yield recorder
                self._finish(recorder)
                if features:
                    self._scribe.wait()
                    self._keep(features)
            self._scribe.do(partial(self._sync, [evidence.shard_directory(task.shard)]))

    def _add(self, schedule: Schedule, opening: Opening | None) -> None:
        assert opening, "the scribe has written the stage's end"
        self._end = schedule, opening
        self.result.add(stage_entry(schedule, opening), opening)
        self._sync(_file_names(schedule))

    def _sync(self, names: list[str]) -> None:
        for name in names:
            if (self.task.root / name).exists():  # an opening has one of its two names
                disk.sync(self.task.root / name)

    def _feature_files(self) -> FeatureFiles | None:
        task, learner = self.task, self.learner
        if isinstance(learner, Stepping) and learner.features:
            return FeatureFiles(Paths(task.root), task.shard, task.program, learner)
        return None

    def _keep(self, features: FeatureFiles) -> None:
        """Those of earlier stages too, in case their files were lost."""
        for schedule in self._passed:
            features.keep(stem_of(schedule), self.rows[self.task.members.slices == schedule.slice])

    def _owed(self) -> Iterator[Schedule]:
        task, logged = self.task, None
        for schedule in schedules(
            task.plan, task.seed, task.shard, task.members, evidence_files.read_secret(task.root)
        ):
            if schedule.slice == task.stop:
                return
            self._passed.append(schedule)
            if schedule.slice < min(task.steps):
                logged = schedule
                continue
            if logged:
                self._end, logged = (logged, evidence_files.read_opening(task.root, stem_of(logged))), None
            yield schedule

    def _finished_earlier(self, schedule: Schedule) -> Opening | None:
        """A stage that is logged, or that an interrupted command finished, if all of it is on the disk."""
        root = self.task.root
        opening = evidence_files.newest_opening(root, stem_of(schedule))
        if opening is None or len(opening.states) != schedule.segments + 1:
            return None
        self._scribe.wait()
        if len(opening.losses) != 4 * schedule.steps or (
            self._end and opening.states[0] != self._end[1].states[-1]
        ):
            return None
        whole = all(
            evidence_files.find_checkpoint(root, schedule, opening, done) for done in kept_steps(schedule)
        )
        return opening if whole else None

    def _begin(self, schedule: Schedule) -> StageRecorder[Any]:
        """A stage that only lost a checkpoint keeps its salt, so that the same bits need no new entry."""
        task = self.task
        is_first, states = not self._learner_is_there and self._end is None, list[StateDigest]()
        if is_first:
            self.learner.initialise(task.seed, task.shard)
            states.append(StateDigest.of(self.learner.state()))
        elif self._end and not self._learner_is_there:
            self.learner.load(evidence_files.read_checkpoint(task.root, *self._end, self._end[0].steps))
        self._scribe.do(lambda: states.extend(self._end[1].states[-1:] if self._end else ()))
        earlier = evidence_files.newest_opening(task.root, stem_of(schedule))
        salt = earlier.salt if earlier else task.entropy.draw("stage-salt", SALT_BYTES, schedule.key.hex())
        self.result.started = self.result.started or time.time()
        steps = Steps(self.learner, schedule, self.rows, fits=is_first)
        name = evidence.opening_name(stem_of(schedule))
        unlogged = evidence_files.unlogged_name(stem_of(schedule))
        if schedule.key in task.logged:
            self._scribe.wait()
            disk.remove_all([task.root / name, task.root / unlogged])
            name = unlogged
        machine = self._recipe.machine(task.device)
        return StageRecorder(
            task.root, steps, salt, states, machine, name, written=self.result.written, scribe=self._scribe
        )

    def _finish(self, recorder: StageRecorder[Any]) -> None:
        schedule = recorder.steps.schedule
        if len(recorder.losses) < schedule.steps:
            raise InputError(
                f"shard {schedule.shard}, slice {schedule.slice} was left after {len(recorder.losses)} "
                f"of its {schedule.steps} steps; train on every batch of a stage"
            )
        self._learner_is_there = True
        self.result.steps += schedule.steps
        self.result.skipped_because = self.learner.skipped_because
        self._scribe.do(lambda: self._add(schedule, recorder.opening))


def _file_names(schedule: Schedule) -> list[str]:
    stem = stem_of(schedule)
    checkpoints = (evidence.checkpoint_name(stem, done) for done in kept_steps(schedule))
    return [evidence.opening_name(stem), evidence_files.unlogged_name(stem), *checkpoints]


def _has_release_after(log: Path, length: int) -> bool:
    """Requests may arrive during a training. Only a release erases."""
    if log.stat().st_size <= length:
        return False
    with log.open("rb") as file:
        file.seek(length)
        entries = (stored for kind, stored in frames_in(file.read()) if kind == ENTRY)
        return any(
            isinstance(decode_entry(stored, "an entry", evidence_files.OWN_FILES), Release)
            for stored in entries
        )


def train_shard(task: ShardTask, advance: Callable[[int], None] | None = None) -> ShardResult:
    recipe = fastest(load_recipe(task.program, task.plan))
    with recipe.context(task.device, task.threads):
        work = ShardWork(task, recipe)
        with closing(work.recorders(background=True)) as recorders:
            for recorder in recorders:
                recorder.train(advance)
    return work.result
