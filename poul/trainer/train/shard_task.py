"""What the coordinator tells a worker about a shard, and what it gets back. Neither holds a record."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from poul.protocol.commitments import record_commitments
from poul.protocol.files.evidence import Opening
from poul.protocol.hashing import Bytes
from poul.protocol.log.entries import Stage
from poul.protocol.plan import Plan
from poul.protocol.schedule import Members
from poul.trainer.entropy import Entropy
from poul.trainer.store import evidence_files


@dataclass(frozen=True)
class ShardTask:
    root: Path
    plan: Plan
    program: bytes
    seed: bytes
    entropy: Entropy
    device: str
    shard: int
    slices: tuple[int, ...]  # that have remaining records
    requested: tuple[int, ...]  # positions that are still in the evidence, and must not be trained on
    first_owed: int
    log_bytes: int | None = None  # a task on a cluster may outlive its command, and this log
    stop: int | None = None  # a head start ends before this slice


@dataclass
class ShardResult:
    shard: int
    members: Members
    stages: list[Stage] = field(default_factory=list)
    last: Opening | None = None
    steps: int = 0  # trained by this task
    skipped: int = 0  # steps whose result was not finite
    skipped_because: str = ""
    started: float = 0.0

    def add(self, stage: Stage, opening: Opening) -> None:
        self.stages.append(stage)
        self.last = opening
        self.skipped += int(np.isnan(opening.loss_values()).sum())


def load_members(task: ShardTask) -> tuple[Members, Bytes]:
    """The shard's remaining records, and their rows."""
    parts = [evidence_files.read_slice(task.root, task.shard, index) for index in task.slices]
    for number, part in enumerate(parts):
        if task.requested and (requested := np.isin(part.positions, task.requested)).any():
            parts[number] = part.select(~requested)
    members = Members(
        np.concatenate([part.positions for part in parts]),
        np.repeat(task.slices, [len(part.positions) for part in parts]),
        np.concatenate([record_commitments(part.salts, part.rows) for part in parts]),
    )
    return members, np.concatenate([part.rows for part in parts])
