"""What an attack works with: a copy of the run, the record, and the shard as it was."""

from functools import cached_property
from pathlib import Path

import numpy as np

from poul.lab.spoofs.drafts import Draft, Forged, Retraining
from poul.lab.spoofs.shards import Past, Shard
from poul.protocol.errors import InputError
from poul.protocol.files.tensors import Tensors
from poul.protocol.log.entries import Entry
from poul.support.tasks import Progress
from poul.trainer.journal.writer import Writer
from poul.trainer.operations import forget
from poul.trainer.train import coordinator
from poul.trainer.train.stages import train_shard


class Scene:
    """When an attack returns, whatever is still owed is trained honestly, released and erased."""

    def __init__(self, source: Path, writer: Writer, record_id: str, progress: Progress | None) -> None:
        self.source, self.writer, self.record_id, self._progress = source, writer, record_id, progress
        self.ledger, self.plan = writer.ledger, writer.ledger.plan
        self.scratch = writer.paths.root.parent
        self.shown = writer.paths.root  # the run that the auditor gets
        self.matches = forget.Matches(self.ledger, [record_id], ())
        if not self.matches.positions:
            cause = "has forgotten" if self.matches.repeated["id"] else "has no"
            raise InputError(f"the run {cause} id {record_id!r}; give the id of a record that it still holds")
        (self.position,) = self.matches.positions
        self.shard, self.slice = map(int, self.ledger.index.take("places", [self.position])[0])
        self.past = Past(Shard.read(self.ledger, self.shard), self.position)
        self.record = self.past.shard.rows[[self.past.member]]
        self.old_stages = dict(writer.state.stages[self.shard])
        self.random = np.random.default_rng(list(self.ledger.require_seed()))
        self.retrainings: list[Retraining] = []
        self.forged: list[Forged] = []  # beyond those that the retrainings find

    def log_request(self) -> None:
        received = forget.received_date(None)
        forget.log_requests(self.writer, self.matches, received, "", self.scratch / "receipts")

    @cached_property
    def retraining(self) -> Retraining:
        """Of the stages that the request calls for."""
        owed = self.ledger.owed().get(self.shard)
        if not owed:
            raise self.unfit("forgetting it leaves no stage to retrain")
        return self.retrain(self.shard, min(owed))

    def retrain(self, shard: int, first: int, start: Tensors | None = None) -> Retraining:
        """Of any shard, from any slice on. Stages that are logged already will be logged again."""
        self.retrainings.append(Retraining(Shard.read(self.ledger, shard), first, start, self._progress))
        logged = self.writer.state.stages[shard]
        for index in [index for index in logged if index >= first]:
            del logged[index]
        return self.retrainings[-1]

    def old_checkpoint(self, draft: Draft, steps: range) -> Tensors:
        """The old run's state at the end of this segment. A stage may now be a step shorter."""
        if draft.is_last(steps):
            return self.past.end
        old = self.past.shard.schedules[draft.schedule.slice]
        done = old.steps if steps.stop == draft.schedule.steps else steps.stop
        return self.past.seek(old.slice, done).learner.state()

    def old_losses(self, draft: Draft, steps: range) -> list[float]:
        losses = self.past.shard.opening(draft.schedule.slice).loss_values()
        return [float(losses[step]) for step in steps]

    def release_entries(self) -> list[Entry]:
        """The stages, then the release. Hand them, changed or not, to `writer.commit`."""
        results = [retraining.result for retraining in self.retrainings]
        drafted = {result.shard for result in results}
        tasks = coordinator.shard_tasks(self.writer)
        results += [train_shard(task) for task in tasks if task.shard not in drafted]
        return coordinator.release_entries(self.ledger, results)

    def release(self) -> None:
        self.writer.commit(self.release_entries())

    def unfit(self, reason: str) -> InputError:
        return InputError(f"this attack does not apply to id {self.record_id!r}: {reason}; choose another id")
