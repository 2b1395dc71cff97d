"""The part of check 4 that reads one shard's records and checkpoints. It needs no torch."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import numpy as np

from poul.engine.network.program.program import Tensor
from poul.protocol.errors import Invalid, Missing, Undecidable
from poul.protocol.files.challenge import Segment
from poul.protocol.files.evidence import StateDigest
from poul.protocol.files.tensors import Tensors
from poul.protocol.hashing import Bytes
from verifier.core.opened.records import Listed, RecordsFile, open_records
from verifier.core.opened.stages import Claim, Setting
from verifier.result import Finding


@dataclass(frozen=True)
class ShardTask:
    setting: Setting
    shard: int
    slices: list[Listed]
    claims: list[Claim]
    names: frozenset[str]  # of the files in the shard's directory
    partial: bool  # an answer to a challenge holds only what was asked for
    absent: Bytes | None
    measures_updates: bool


@dataclass
class ShardEvidence:
    shard: int
    findings: list[Finding] = field(default_factory=list)
    files: list[RecordsFile] = field(default_factory=list)
    claims: dict[int, Claim] = field(default_factory=dict)  # by slice
    known_names: set[str] = field(default_factory=set)
    windows: set[Segment] = field(default_factory=set)
    not_finite: set[Segment] = field(default_factory=set)  # they end on a state that training cannot give
    updates: dict[Segment, float] = field(default_factory=dict)
    obstructed: bool = False  # a file may be there, but could not be judged


def check_shard(task: ShardTask) -> ShardEvidence:
    return _ShardCheck(task).run()


class _ShardCheck:
    def __init__(self, task: ShardTask) -> None:
        self.task, self.found = task, ShardEvidence(task.shard)
        self._previous: tuple[StateDigest, Tensors] | None = None

    def run(self) -> ShardEvidence:
        first_member = 0
        for listed in self.task.slices:
            with self._guard(listed.slice):
                self._check_records(listed, first_member)
            first_member += int(listed.members.sum())
        for claim in self.task.claims:
            self._check_checkpoints(claim)
        return self.found

    @contextmanager
    def _guard(self, slice_index: int) -> Iterator[None]:
        try:
            yield
        except (Invalid, Undecidable) as error:
            self.found.obstructed |= not isinstance(error, Invalid | Missing)
            self.found.findings.append(Finding.of("evidence", error, self.task.shard, slice_index))

    def _check_records(self, listed: Listed, first_member: int) -> None:
        required = bool(listed.members.any()) and not self.task.partial
        if not required and listed.name not in self.task.names:
            return
        self.found.known_names.add(listed.name)
        file = open_records(self.task.setting, listed, first_member, self.task.absent)
        self.found.files.append(file)
        if file.unwanted:
            raise Invalid(f"{file.name} holds {file.unwanted:,} of the rows that should be absent")
        if file.unerased:
            raise Missing(
                f"erasure unfinished: {file.name} still holds {file.unerased:,} of the forgotten records"
            )
        if required and file.opened < file.members:
            raise Missing(f"{file.name} lacks {file.members - file.opened:,} of its {file.members:,} records")

    def _check_checkpoints(self, claim: Claim) -> None:
        schedule, states = claim.schedule, dict(claim.states)
        stored = {0} if claim.is_first or self._has_start(claim) else set()
        lacking = []
        for number in range(schedule.segments):
            steps, segment = schedule.segment_steps(number), Segment(schedule.shard, schedule.slice, number)
            if claim.checkpoint_name(steps.stop) in self.task.names:
                with self._guard(schedule.slice):
                    self._check_end(claim, segment, steps)
                    stored.add(steps.stop)
            elif schedule.plan.keep == "segments" or steps.stop == schedule.steps:
                lacking.append(claim.checkpoint_name(steps.stop))
            if {steps.start, steps.stop} <= stored and self._is_window(claim, steps):
                with self._guard(schedule.slice):
                    states |= {done: StateDigest.of(self._read(claim, done)) for done in steps[1:]}
                    stored.update(steps)
                    self.found.windows.add(segment)
        if lacking and not self.task.partial:
            others = f", and so are {len(lacking) - 1:,} more of the stage's checkpoints" * (len(lacking) > 1)
            with self._guard(schedule.slice):
                raise Missing(f"{lacking[0]} is missing{others}")
        self.found.claims[schedule.slice] = replace(claim, states=states, stored=frozenset(stored))

    def _has_start(self, claim: Claim) -> bool:
        parent = next(reversed(self.found.claims.values()), None)
        if parent is None or parent.checkpoint_name(parent.schedule.steps) != claim.start_name:
            return False
        return parent.schedule.steps in parent.stored

    def _is_window(self, claim: Claim, steps: range) -> bool:
        return len(steps) > 1 and all(claim.checkpoint_name(done) in self.task.names for done in steps[1:])

    def _read(self, claim: Claim, steps_done: int) -> Tensors:
        name = claim.checkpoint_name(steps_done)
        self.found.known_names.add(name)
        return self.task.setting.checkpoint(name)

    def _check_end(self, claim: Claim, segment: Segment, steps: range) -> None:
        state = self._read(claim, steps.stop)
        if StateDigest.of(state) != claim.states[steps.stop]:
            raise Invalid(
                f"{claim.checkpoint_name(steps.stop)} is not the checkpoint that the log commits to"
            )
        if not all(np.isfinite(array).all() for array in state.values()):
            self.found.not_finite.add(segment)
        elif self.task.measures_updates:
            if claim.is_first and not steps.start:
                self._previous = claim.states[0], _initial_parameters(self.task.setting, self.task.shard)
            if self._previous and self._previous[0] == claim.states[steps.start]:
                self.found.updates[segment] = _distance(self.task.setting, self._previous[1], state)
            self._previous = claim.states[steps.stop], state


def _parameters(setting: Setting) -> dict[str, Tensor]:
    """By their names in a checkpoint."""
    return {
        f"model/{tensor.name}": tensor for tensor in setting.program.tensors if tensor.kind == "parameter"
    }


def _initial_parameters(setting: Setting, shard: int) -> Tensors:
    from poul.engine.draws import initial

    base = setting.base()
    return {
        name: initial(tensor, setting.seed, shard, base.get) for name, tensor in _parameters(setting).items()
    }


def _distance(setting: Setting, before: Tensors, after: Tensors) -> float:
    """Between the parameters of two states. A state that lacks one lies infinitely far away."""
    squares = 0.0
    for name, tensor in _parameters(setting).items():
        if any(name not in s or (s[name].dtype.name, s[name].shape) != tensor.type for s in (before, after)):
            return math.inf
        with np.errstate(over="ignore"):
            squares += float(np.square(after[name] - before[name]).sum())
    return math.sqrt(squares)
