"""A shard as the latest release left it: its records and checkpoints, read or recomputed for an export."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from poul.engine.learner import Learner, Steps
from poul.engine.tables import load_recipe
from poul.protocol.commitments import record_commitments
from poul.protocol.errors import InputError, Invalid
from poul.protocol.files import evidence
from poul.protocol.files.challenge import needed_members
from poul.protocol.files.evidence import Opening, Slice, StateDigest
from poul.protocol.files.tensors import Tensors, dump_tensors
from poul.protocol.hashing import Bytes
from poul.protocol.log.entries import Stage
from poul.protocol.plan import NATIVE
from poul.protocol.schedule import Members, Schedule, schedules
from poul.trainer.journal.ledger import Ledger
from poul.trainer.store import evidence_files

# Slice -> challenged segment -> whether its single steps are wanted.
Asked = dict[int, dict[int, bool]]


@dataclass(frozen=True)
class _Stage:
    schedule: Schedule
    stem: str
    opening: Opening
    parent: "_Stage | None"

    def committed(self, done: int) -> StateDigest | None:
        """The state after that many steps, if a segment ends there."""
        segment = self.schedule.plan.segment
        return (
            self.opening.states[-(-done // segment)]
            if done % segment == 0 or done == self.schedule.steps
            else None
        )

    def is_stored(self, done: int) -> bool:
        kept = self.schedule.plan.keep == "segments" and done % self.schedule.plan.segment == 0
        return kept or done == self.schedule.steps


class ReleasedShard:
    def __init__(self, ledger: Ledger, shard: int, entries: list[Stage], device: str) -> None:
        self._ledger, self._root, self._shard, self._device = ledger, ledger.paths.root, shard, device
        self._keys = {entry.slice: entry.key for entry in entries}
        self.stems = {index: evidence.stage_stem(shard, index, key) for index, key in self._keys.items()}
        self._openings = {entry.slice: self._opening(entry) for entry in entries}
        self.records_sent = self.recomputed_steps = 0

    def segments(self, slice_index: int) -> int:
        return len(self._openings[slice_index].states) - 1 if slice_index in self.stems else 0

    def files(self, asked: Asked | None) -> Iterator[tuple[str, bytes]]:
        """The records and checkpoints that a replay of `asked` needs; with None, all."""
        names = {index: evidence.records_name(self._shard, index) for index in self.stems}
        slices = {
            i: evidence_files.read_slice(self._root, self._shard, i)
            for i in names
            if (self._root / names[i]).exists()
        }
        stages = self._stages(slices)
        rows = np.concatenate([part.rows for part in slices.values()])
        needed = np.full(len(rows), asked is None)
        for index, segments in (asked or {}).items():
            fits = (
                stages[index].parent is None
                or load_recipe(self._ledger.seal.program, self._ledger.plan).fits_each_stage
            )
            needed[needed_members(stages[index].schedule, segments, fits)] = True
        for index, part in slices.items():
            chosen, needed = needed[: len(part.positions)], needed[len(part.positions) :]
            if chosen.any():
                self.records_sent += int(chosen.sum())
                yield names[index], dump_tensors(part.select(chosen).tensors())
        for index, wanted in _wanted_steps(stages, asked).items():
            for done, state in self._checkpoints(stages[index], wanted, rows):
                yield evidence.checkpoint_name(stages[index].stem, done), dump_tensors(state)

    def _opening(self, entry: Stage) -> Opening:
        opening = evidence_files.read_opening(self._root, self.stems[entry.slice])
        with suppress(Invalid):
            if opening.commitments(self._ledger.plan.segment) == entry.checkpoints:
                return opening
        raise evidence_files.damaged(self._root / evidence.opening_name(self.stems[entry.slice]))

    def _stages(self, slices: Mapping[int, Slice]) -> dict[int, _Stage]:
        """Refuses damaged records here, where they can be restored, and not in the auditor's verdict."""
        found: list[Schedule] = []
        if slices:
            members = Members(
                np.concatenate([part.positions for part in slices.values()]),
                np.repeat(list(slices), [len(part.positions) for part in slices.values()]),
                np.concatenate([record_commitments(part.salts, part.rows) for part in slices.values()]),
            )
            secret = evidence_files.read_secret(self._root)
            found = list(
                schedules(self._ledger.plan, self._ledger.require_seed(), self._shard, members, secret)
            )
        by_slice, stages, parent = {schedule.slice: schedule for schedule in found}, {}, None
        for index, key in self._keys.items():
            if index not in by_slice or by_slice[index].key != key:
                raise evidence_files.damaged(self._root / evidence.records_name(self._shard, index))
            parent = stages[index] = _Stage(by_slice[index], self.stems[index], self._openings[index], parent)
        return stages

    def _checkpoints(self, stage: _Stage, wanted: set[int], rows: Bytes) -> Iterator[tuple[int, Tensors]]:
        for done in sorted(filter(stage.is_stored, wanted)):
            yield done, self._read(stage, done)
        if absent := {done for done in wanted if not stage.is_stored(done)}:
            yield from self._recompute(stage, absent, rows)

    def _read(self, stage: _Stage, done: int) -> Tensors:
        expected = stage.committed(done)
        assert expected
        return evidence_files.read_checkpoint(self._root, stage.stem, done, expected)

    def _recompute(self, stage: _Stage, wanted: set[int], rows: Bytes) -> Iterator[tuple[int, Tensors]]:
        """Whole segments are retrained, so that each can be compared with its commitment."""
        schedule, plan = stage.schedule, self._ledger.plan
        segments = {(done - 1) // plan.segment for done in wanted}
        recipe = load_recipe(self._ledger.seal.program, plan)
        with recipe.context(self._device):
            learner = recipe.learner(evidence_files.read_base(self._root), self._device)
            steps = Steps(learner, schedule, rows, fits=stage.parent is None)
            for segment in sorted(segments) if plan.keep == "segments" else range(max(segments) + 1):
                span = schedule.segment_steps(segment)
                if stage.is_stored(span.start) or not span.start:
                    self._start(learner, stage, span.start)
                for step in span:
                    steps.take(step)
                    if step + 1 in wanted:
                        yield step + 1, learner.state()
                self.recomputed_steps += len(span)
                if StateDigest.of(learner.state()) != stage.committed(span.stop):
                    raise self._irreproducible(stage, span)

    def _start(self, learner: Learner, stage: _Stage, done: int) -> None:
        if done:
            learner.load(self._read(stage, done))
        elif stage.parent:
            learner.load(self._read(stage.parent, stage.parent.schedule.steps))
        else:
            learner.initialise(self._ledger.require_seed(), self._shard)

    def _irreproducible(self, stage: _Stage, span: range) -> InputError:
        machine = stage.opening.machine
        remedy = "run `poul selftest` here, and `poul verify` on the run"
        if machine and self._ledger.plan.arithmetic == NATIVE:
            remedy = (
                f"native arithmetic repeats only on a like machine ({machine.device}; torch {machine.torch})"
            )
        return InputError(
            f"steps {span.start}-{span.stop - 1} of shard {self._shard}, slice {stage.schedule.slice} "
            f"do not give the logged checkpoint again; {remedy}"
        )


def _wanted_steps(stages: Mapping[int, _Stage], asked: Asked | None) -> dict[int, set[int]]:
    """Slice -> the counts of steps after which a checkpoint is sent. A stage starts at its parent's end."""
    wanted: dict[int, set[int]] = {index: set() for index in stages}
    for index, stage in stages.items():
        schedule = stage.schedule
        segments = dict.fromkeys(range(schedule.segments), False) if asked is None else asked.get(index, {})
        for segment, stepwise in segments.items():
            span = schedule.segment_steps(segment)
            wanted[index] |= {*(span if stepwise else [span.start]), span.stop} - {0}
            if not segment and stage.parent:
                wanted[stage.parent.schedule.slice].add(stage.parent.schedule.steps)
    return wanted
