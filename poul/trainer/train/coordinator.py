"""The coordinator's side of training: hand out what the shards owe, then log it with a release."""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypedDict

import msgspec
import numpy as np

from poul.protocol.accounting import Budget
from poul.protocol.errors import InputError
from poul.protocol.files import evidence
from poul.protocol.files.model import model_commitment, model_digest
from poul.protocol.log.entries import Entry, Release
from poul.support.tasks import Progress, advance
from poul.support.wording import counted
from poul.support.workers import run_tasks
from poul.trainer.journal.ledger import Ledger
from poul.trainer.journal.settlement import last_stems, manifest_bytes
from poul.trainer.journal.spending import spent
from poul.trainer.journal.writer import Access, Writer, today, writing
from poul.trainer.operations.forget import Match
from poul.trainer.settings import refuse_unknown
from poul.trainer.store import evidence_files
from poul.trainer.train import relay
from poul.trainer.train.shard_task import ShardResult, ShardTask
from poul.trainer.train.stages import train_shard


class Compute(TypedDict, total=False):
    """Where training runs. Under `portable` none of it changes the weights."""

    workers: int
    device: str
    scheduler: str | None
    progress: Progress | None


@dataclass(frozen=True)
class Outcome:
    """What a call did, and where the run stands after it."""

    records: int  # remaining
    steps: int  # trained by this call
    owed_steps: int  # still to train before the next release
    live_steps: int
    pending: int  # requests that no release has honoured
    model_digest: str | None  # of the latest release's weights
    head: str
    train_seconds: float = 0.0
    matched: list[Match] = field(default_factory=list)  # by `forget`
    receipts: list[Path] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    privacy: Budget | None = None  # what a private plan's releases have spent


def outcome(writer: Writer, results: Sequence[ShardResult] = (), warnings: Iterable[str] = ()) -> Outcome:
    ledger, starts = writer.ledger, [result.started for result in results if result.started]
    seconds = time.time() - min(starts) if starts else 0.0
    warnings = list(warnings)
    if skipped := sum(result.skipped for result in results):
        cause = next((f": {result.skipped_because}" for result in results if result.skipped_because), "")
        warnings.append(f"{counted(skipped, 'step')} gave no finite result and changed no weight{cause}")
    return Outcome(
        records=ledger.records,
        steps=sum(result.steps for result in results),
        owed_steps=total_steps(ledger.owed()),
        live_steps=ledger.live_steps(),
        pending=len(writer.state.pending),
        model_digest=released_digest(ledger),
        head=writer.state.head,
        train_seconds=seconds,
        receipts=list(writer.receipts),
        warnings=warnings,
        privacy=spent(ledger),
    )


def total_steps(owed: dict[int, dict[int, int]]) -> int:
    return sum(sum(slices.values()) for slices in owed.values())


def released_digest(ledger: Ledger) -> str | None:
    released = ledger.state.released
    if released is None or not released.whole:
        return None
    last = {
        shard: evidence_files.read_opening(ledger.paths.root, stem)
        for shard, stem in last_stems(released.stages).items()
    }
    return model_digest({shard: opening.states[-1].weights for shard, opening in last.items()}).hex()


def shard_tasks(writer: Writer, device: str = "cpu") -> list[ShardTask]:
    """The costliest first, so that workers end together."""
    ledger = writer.ledger
    seed, owed = ledger.require_seed(), ledger.owed()
    writer.key  # noqa: B018 - a missing key should fail now, not after the training
    requested = np.array(sorted(ledger.requested()), np.int64)
    shards = ledger.index.take("places", requested)[:, 0]
    return [
        ShardTask(
            root=ledger.paths.root.resolve(),
            plan=ledger.plan,
            program=ledger.seal.program,
            seed=seed,
            entropy=ledger.entropy,
            device=device,
            shard=shard,
            slices=tuple(sorted(index for index, size in writer.state.sizes[shard].items() if size)),
            requested=tuple(requested[shards == shard].tolist()),
            first_owed=min(owed[shard]),
        )
        for shard in sorted(owed, key=lambda shard: -sum(owed[shard].values()))
    ]


def require_compute(compute: Compute) -> None:
    """Call it before anything is logged. A cluster's devices are for its workers to check."""
    refuse_unknown(list(compute), list(Compute.__annotations__))
    if compute.get("workers", 1) < 1:
        raise InputError("workers must be at least 1")
    if compute.get("device", "cpu") != "cpu" and not compute.get("scheduler"):
        from poul.engine.network.machine import open_device

        open_device(compute["device"])


@contextmanager
def working(access: Access, compute: Compute, receipts: Path | None = None) -> Iterator[Writer]:
    """`writing`, for a command that may train. If it fails with work owed, the error says how to go on."""
    require_compute(compute)
    with writing(access, receipts) as writer:
        before = writer.state.entries
        try:
            yield writer
        except BaseException as error:
            for receipt in writer.receipts[:1]:
                error.add_note(f"The request is logged, and its receipt is in {receipt.parent}.")
            if writer.state.entries > before or not isinstance(error, InputError):
                error.add_note(
                    f"Nothing that was logged is lost. `poul forget {access.root}` finishes the work."
                )
            raise


def serve(
    writer: Writer,
    *,
    workers: int = 1,
    device: str = "cpu",
    scheduler: str | None = None,
    progress: Progress | None = None,
) -> list[ShardResult]:
    """Train all that is owed and release it."""
    if not writer.state.owes_release:
        return []
    sized = relay.arrange(shard_tasks(writer, device), writer.ledger.owed(), 1 if scheduler else workers)
    finished = run_tasks(
        _train,
        [replace(task, log_bytes=writer.state.length) for task, _ in sized],
        workers=workers,
        scheduler=scheduler,
        shared=writer.paths.log,
        progress=progress,
        sizes=[steps for _, steps in sized],
    )
    results = relay.joined(list(finished))
    release(writer, results)
    return results


def _train(task: ShardTask) -> ShardResult:
    return train_shard(task, advance)


def release(writer: Writer, results: Sequence[ShardResult]) -> None:
    """Log the new stages and their release under one head. The model and the erasure follow from that."""
    writer.commit(release_entries(writer.ledger, results))


def release_entries(ledger: Ledger, results: Sequence[ShardResult]) -> list[Entry]:
    state = ledger.state
    tips = {shard: stages[max(stages)].index for shard, stages in enumerate(state.stages) if stages}
    last = {
        shard: evidence_files.read_opening(ledger.paths.root, stem)
        for shard, stem in last_stems(state.stages).items()
    }
    entries: list[Entry] = []
    for result in sorted(results, key=lambda result: result.shard):
        _check_members(ledger, result)
        for stage in result.stages:
            entries.append(msgspec.structs.replace(stage, parent=tips.get(result.shard)))
            tips[result.shard] = state.entries + len(entries) - 1
        if result.last:
            last[result.shard] = result.last
    manifest = manifest_bytes(ledger, [sum(sizes.values()) for sizes in state.sizes], last)
    commitment = model_commitment(
        manifest, {shard: opening.states[-1].weights for shard, opening in last.items()}
    )
    return [*entries, Release(tuple(tips[shard] for shard in sorted(tips)), commitment, today().isoformat())]


def _check_members(ledger: Ledger, result: ShardResult) -> None:
    """A stage trained on a damaged file would make the log fail every later audit."""
    members = result.members
    places = np.stack([np.full(len(members.slices), result.shard), members.slices], axis=1)
    if not (
        len(members.positions) == sum(ledger.state.sizes[result.shard].values())
        and members.positions.max() < sum(ledger.state.rosters)
        and np.array_equal(ledger.index.take("commitments", members.positions), members.commitments)
        and np.array_equal(ledger.index.take("places", members.positions), places)
    ):
        raise evidence_files.damaged(ledger.paths.root / evidence.shard_directory(result.shard) / "records-*")
