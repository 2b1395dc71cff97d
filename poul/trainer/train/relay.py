"""Keeping every worker busy to the end: five shards on two workers should not take as long as six.

A shard's first stages can be trained early, as a task of their own. The shard's whole task comes last,
and finds them finished, as it would after a crash.
"""

import heapq
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate

from poul.trainer.train.shard_task import ShardResult, ShardTask

Sized = tuple[ShardTask, int]  # and its steps

WORTH = 0.95  # of the time without head starts


def arrange(tasks: Sequence[ShardTask], workers: int) -> list[Sized]:
    """`tasks` come costliest first."""
    whole = [(task, sum(task.steps.values())) for task in tasks]
    early, late = [], whole[: len(whole) - len(whole) % workers]
    for task, steps in whole[len(late) :]:
        slices = sorted(task.steps)
        before = dict(zip(slices, accumulate((task.steps[i] for i in slices), initial=0), strict=False))
        stop = min(slices, key=lambda index: abs(2 * before[index] - steps))
        if before[stop]:
            early.append((replace(task, stop=stop), before[stop]))
        late.append((task, steps - before[stop]))
    relayed = [*early, *late]
    pays = len(whole) > workers and _duration(relayed, workers) < WORTH * _duration(whole, workers)
    return relayed if pays else whole


def joined(results: Sequence[ShardResult]) -> list[ShardResult]:
    """One result for each shard. That of its whole task holds every stage."""
    by_shard: dict[int, ShardResult] = {}
    for result in results:
        if early := by_shard.get(result.shard):
            result.steps += early.steps
            result.started = min(filter(None, (early.started, result.started)), default=0.0)
            result.skipped_because = result.skipped_because or early.skipped_because
        by_shard[result.shard] = result
    return list(by_shard.values())


def _duration(tasks: Sequence[Sized], workers: int) -> int:
    """In steps, if each task goes to the worker that is free first."""
    free, ends = [0] * workers, dict[int, int]()
    for task, steps in tasks:
        ends[task.shard] = max(free[0], ends.get(task.shard, 0)) + steps
        heapq.heapreplace(free, ends[task.shard])
    return max(free)
