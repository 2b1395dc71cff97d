"""`poul plan --measure`: train each setting, and the two baselines of Bourtoule et al., in temporary runs."""

import dataclasses
from collections.abc import Iterator
from itertools import compress, groupby
from pathlib import Path
from typing import Any

import numpy as np

from poul.data import Chunk, Records
from poul.data.metrics import evaluate
from poul.learners.table import predictor_of
from poul.planning.estimates import training_rounds, units
from poul.planning.planner import Comparison, Measured, Planner, Setting, cheapest
from poul.protocol.errors import InputError
from poul.run import Run
from poul.support.pretrained import open_model
from poul.support.scratch import Scratch
from poul.support.tasks import Progress
from poul.trainer.session import Compute

SEED = 0


def shortlist(settings: list[Setting], all_shards: bool, all_slices: bool, max_bytes: float) -> list[Setting]:
    """What is worth training, where the user gave no range: the best slices for each likely S."""
    if not all_shards:
        thick = max((setting.shards for setting in settings if not setting.thin), default=1)
        settings = [setting for setting in settings if setting.shards <= max(10, 2.5 * thick)]
    if all_slices:
        return settings
    chosen = []
    for _, group in groupby(settings, lambda setting: setting.shards):
        alike = list(group)
        chosen.append(
            cheapest([setting for setting in alike if setting.storage_bytes <= max_bytes] or alike[:1])
        )
    return chosen


def measure(planner: Planner, table: Comparison, test: Records, compute: Compute, progress: Progress) -> None:
    """Fills in the table. One real `forget` gives the time of a step, which the expected steps multiply."""
    if planner.records.layout.task == "custom":
        raise InputError("the model has a loss of its own, so poul cannot score it; leave out --measure")
    rng = np.random.default_rng(SEED)
    requesters, order = planner.requesters(rng), rng.permutation(table.records)
    parts = sorted({setting.shards for setting in table.settings} - {1})
    others = [setting for setting in table.settings if (setting.shards, setting.slices) != (1, 1)]
    total = 1 + len(others) + len(parts)

    def trial(records: Records, shards: int, slices: int, steps: float | None) -> Measured:
        """Without `steps`, the time to retrain is that of training."""
        settings: dict[str, Any] = planner.settings | {"shards": shards, "slices": slices}
        with Scratch() as directory:
            run = Run.create(Path(directory, "run"), data=records, seed=SEED, register=False, **settings)
            trained = served = run.train(**compute)
            score = score_of(run.path, test)[table.metric]
            if steps is not None and planner.in_rounds:  # rounds differ in size, so a sample of them misleads
                share = steps / training_rounds(planner.plan(shards, slices))
                return Measured(score, trained.train_seconds, share * trained.train_seconds)
            if steps is not None:
                served = run.forget(owners=requesters, receipts=Path(directory, "receipts"), **compute)
        timed = served if served.steps else trained
        return Measured(
            score, trained.train_seconds, timed.train_seconds * (steps or timed.steps) / timed.steps
        )

    progress(0, total)
    everyone = subset(planner.records, np.ones(table.records, bool))
    table.whole = trial(everyone, 1, 1, None)
    for setting in table.settings:
        setting.measured = table.whole
    for done, setting in enumerate(others, 1):
        progress(done, total)
        setting.measured = trial(everyone, setting.shards, setting.slices, setting.expected_steps)
    for done, shards in enumerate(parts, 1 + len(others)):
        progress(done, total)
        alone = trial(subset(planner.records, order % shards == 0), 1, 1, None)
        reached = 1 - (1 - 1 / shards) ** table.requests
        table.fractions[shards] = dataclasses.replace(alone, retrain_seconds=reached * alone.train_seconds)


def score_of(run: Path, test: Records) -> dict[str, float | None]:
    model = open_model(run)
    with model.recipe.context():
        ensemble = predictor_of(model)
        return evaluate(test, ensemble.predict)


def subset(records: Records, kept: np.typing.NDArray[np.bool_]) -> Records:
    """With one owner for each record, under the name that the planner's requests have."""

    def chunks() -> Iterator[Chunk]:
        start = 0
        for chunk in records.chunks():
            mask, start = kept[start : start + len(chunk.rows)], start + len(chunk.rows)
            if mask.any():
                ids, owners = (list(compress(names, mask)) for names in (chunk.ids, units(chunk)))
                yield Chunk(chunk.rows[mask], ids, owners, None if chunk.risks is None else chunk.risks[mask])

    schema = records.schema.with_people(records.schema.owners[:1], ())
    return Records(schema, int(kept.sum()), chunks, has_owners=True)
