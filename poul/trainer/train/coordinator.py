"""Handing out what the shards owe, or have lost, and releasing it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TypedDict, Unpack

from poul.engine.network.program.program import STEP_COUNT
from poul.engine.network.stopping import SINCE_LOWEST
from poul.engine.tables import LEARNERS
from poul.learners.settings import refuse_unknown
from poul.learners.table import family_of
from poul.protocol.errors import InputError
from poul.protocol.files import evidence
from poul.protocol.files.tensors import Tensors
from poul.protocol.hashing import Bytes
from poul.protocol.rulebook import LoggedStage
from poul.store.evidence import evidence_files
from poul.store.writer import Writer
from poul.support import disk
from poul.support.tasks import Progress, advance
from poul.support.workers import run_tasks
from poul.trainer.train import relay
from poul.trainer.train.releasing import release, still_called_for
from poul.trainer.train.shard_task import ShardResult, ShardTask
from poul.trainer.train.stages import train_shard

MOST_SKIPPED = 0.1  # of the steps of a first training
SAMPLED_RECORDS = 256  # of a shard, to judge the first release by
NO_WEIGHT = (
    "shard {} has no record to train on whose weight is above 0, so no model is released. Leave out the "
    "records of weight 0, or use fewer shards; then delete this run and record it again"
)
NO_WEIGHT_LEFT = (
    "shard {} has no record left to train on whose weight is above 0, so it answers untrained; "
    "add records, or retune with fewer shards"
)


class Compute(TypedDict, total=False):
    """Where training runs. Under `portable` none of it changes the weights."""

    workers: int
    threads: int | None  # by default the learner chooses
    device: str
    scheduler: str | None
    progress: Progress | None


def require_compute(compute: Compute) -> None:
    """Call it before anything is logged. A cluster's devices are for its workers to check."""
    refuse_unknown(list(compute), list(Compute.__annotations__))
    threads = 1 if (given := compute.get("threads")) is None else given
    if min(compute.get("workers", 1), threads) < 1:
        raise InputError("threads and workers must be at least 1")
    if compute.get("device", "cpu") != "cpu" and not compute.get("scheduler"):
        from poul.engine.network.context import open_device

        open_device(compute["device"])


def train_and_release(writer: Writer, **compute: Unpack[Compute]) -> list[ShardResult]:
    writer.state.require_seed()
    tasks = shard_tasks(writer, compute.get("device", "cpu")) if writer.state.owes_release else []
    return release_trained(writer, _run(writer, tasks, compute) if tasks else [], **compute)


def release_trained(
    writer: Writer, trained: Sequence[ShardResult], **compute: Unpack[Compute]
) -> list[ShardResult]:
    """Releases what `shard_tasks` gave, and erases. Only then does it see to files that this did not need."""
    is_first, results = not writer.book.release, list(trained)
    idle = _idle_shards(writer, trained) if writer.book.plan.weighted else []
    if is_first and not writer.book.pending:  # nothing may hold up an erasure
        _require_learning(trained)
        if idle:
            raise InputError(NO_WEIGHT.format(idle[0]))
        if writer.book.plan.patience:
            _require_judges(writer, trained)
    if writer.state.owes_release:
        release(writer, trained, writer.book.size)
    for result in trained:
        writer.inspection.trust_checkpoints(result.shard, result.written)
    results += mend(writer, **compute)
    writer.inspection.require_whole()
    writer.inspection.save()
    writer.warnings += map(NO_WEIGHT_LEFT.format, idle)
    if is_first:
        writer.warnings += _release_warnings(writer)
    return results


def _require_learning(trained: Sequence[ShardResult]) -> None:
    skipped, steps = sum(r.skipped for r in trained), sum(r.logged_steps for r in trained)
    if skipped > MOST_SKIPPED * steps:
        cause = next((f" ({result.skipped_because})" for result in trained if result.skipped_because), "")
        raise InputError(
            f"{skipped:,} of {steps:,} steps gave no finite result{cause}, so no model is released. Fill in "
            "any NaN in the records, or lower the learning rate; then delete this run and record it again"
        )


def _last_state(writer: Writer, result: ShardResult) -> Tensors | None:
    if result.last is None:
        return None
    stage, steps = result.stages[-1], len(result.last.loss_values())
    name = evidence.checkpoint_name(evidence.stage_stem(stage.shard, stage.slice, stage.key), steps)
    return evidence_files.find_tensors(writer.paths.root / name)


def _idle_shards(writer: Writer, trained: Sequence[ShardResult]) -> list[int]:
    """Those that never drew a batch. Each step of such a shard has the loss 0."""
    suspects = (result for result in trained if result.last and not result.last.loss_values().any())
    return sorted(r.shard for r in suspects if (state := _last_state(writer, r)) and not state[STEP_COUNT])


def _require_judges(writer: Writer, trained: Sequence[ShardResult]) -> None:
    """Early stopping must have had a held-out loss to go by, in the last stage of each shard."""
    for result in trained:
        state = _last_state(writer, result)
        if state is not None and not state[SINCE_LOWEST]:
            raise InputError(
                f"patience had no effect in shard {result.shard}, so no model is released: it has no owners "
                "on one side of validation_fraction, or the held-out loss was never finite. Change that "
                "fraction, use fewer shards, or fill in any NaN in the records; then delete this run and "
                "record it again"
            )


def mend(writer: Writer, **compute: Unpack[Compute]) -> list[ShardResult]:
    """Trains the latest release's stages again where a file of theirs is missing or damaged."""
    book, inspection = writer.book, writer.inspection
    damaged = {shard: stages for shard in book.live if (stages := inspection.damaged_stages(shard))}
    damaged = {shard: stages for shard, stages in damaged.items() if not any(inspection.losses([shard]))}
    if not damaged:
        return []
    firsts = {shard: stages[0].entry.slice for shard, stages in damaged.items()}
    _give_up(writer, (stage for stages in damaged.values() for stage in stages))
    results = _run(writer, tasks_from(writer, firsts, book.served, compute.get("device", "cpu")), compute)
    release(writer, results, book.served)
    return results


def shard_tasks(writer: Writer, device: str = "cpu") -> list[ShardTask]:
    """What the next release needs: the owed stages, and the damaged ones that it cannot do without."""
    book, inspection = writer.book, writer.inspection
    writer.state.require_seed()
    writer.unlock_key()  # a missing key should fail now, not after the training
    firsts = {shard: stages[0].slice for shard, stages in book.owed(book.size).items()}
    needed = []
    for shard, stages in still_called_for(book, book.size).items():
        if stages and (shard in firsts or inspection.opening(stages[-1]) is None):
            damaged = [stage for stage in stages if inspection.damaged_files(stage)]
            if damaged:
                firsts[shard] = damaged[0].entry.slice
            needed += damaged
    if firsts:
        inspection.require_whole(list(firsts))
    _give_up(writer, needed)
    return tasks_from(writer, firsts, book.size, device)


def _give_up(writer: Writer, stages: Iterable[LoggedStage]) -> None:
    """A worker would take an opening that it can read as the mark of a finished stage."""
    names = [name for stage in stages for name in writer.inspection.damaged_files(stage)]
    disk.remove_all(writer.paths.root / name for name in names if name.endswith(evidence.opening_name("")))
    writer.recomputed += names


def tasks_from(writer: Writer, firsts: Mapping[int, int], size: int, device: str) -> list[ShardTask]:
    """For each shard, its stages from that slice on.

    The costliest come first, so that workers end together.
    """
    book = writer.book
    tasks = [
        ShardTask(
            root=writer.paths.root.resolve(),
            plan=book.plan,
            program=book.seal.program,
            seed=book.seed,
            entropy=writer.state.entropy,
            device=device,
            shard=shard,
            members=book.membership.members(shard, size),
            steps={
                index: stage.steps for index, stage in book.called_for(shard, size).items() if index >= first
            },
            log_bytes=writer.state.log.reader.length,
            logged=frozenset(stage.entry.key for stage in book.live.get(shard, ())),
        )
        for shard, first in sorted(firsts.items())
    ]
    return sorted(tasks, key=lambda task: -sum(task.steps.values()))


def _run(writer: Writer, tasks: Sequence[ShardTask], compute: Compute) -> list[ShardResult]:
    workers, scheduler = compute.get("workers", 1), compute.get("scheduler")
    alone = LEARNERS[writer.book.plan.learner].default_threads(min(workers, len(tasks)))
    threads = compute.get("threads") or (1 if scheduler else alone)
    sized = relay.arrange(tasks, 1 if scheduler else workers)
    finished = run_tasks(
        _train,
        [replace(task, threads=threads) for task, _ in sized],
        workers=workers,
        scheduler=scheduler,
        shared=writer.paths.log,
        progress=compute.get("progress"),
        sizes=[steps for _, steps in sized],
    )
    return relay.joined(list(finished))


def _train(task: ShardTask) -> ShardResult:
    return train_shard(task, advance)


def _release_warnings(writer: Writer) -> list[str]:
    root, recipe, book = writer.paths.root, writer.state.recipe, writer.book

    def sample(shard: int) -> Bytes:
        members = book.membership.members(shard, book.served).commitments
        spread = members[:: -(-len(members) // SAMPLED_RECORDS)]
        return evidence_files.read_records(root, shard, spread, recipe.layout.record_bytes).rows

    return family_of(book.plan).release_warnings(recipe, root, sample)
