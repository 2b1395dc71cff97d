"""Attacks that log the scheduled batches beside checkpoints that those batches do not lead to."""

import math

import numpy as np

from poul.engine.network.learner import NetworkLearner
from poul.lab.spoofs.drafts import Draft, Retraining
from poul.lab.spoofs.scene import Scene
from poul.lab.spoofs.states import distance, toward, weights_of
from poul.protocol.errors import InputError
from poul.protocol.files.tensors import OPTIMIZER_PREFIX, Tensors

PUSH = 1e-5  # of a step's update
SEGMENTS_PER_REAL = 4
BELOW_REAL = 0.9  # a faked hop's largest size, as a share of the smallest real update


def lazy(scene: Scene) -> None:
    for draft, steps in scene.retraining.segments():
        _fake(scene, draft, steps, scene.old_checkpoint(draft, steps))


def smuggle(scene: Scene) -> None:
    _smuggle(scene, scene.retraining)


def next_door(scene: Scene) -> None:
    others = [shard for shard in scene.book.live if shard != scene.shard]
    if not others:
        raise InputError("the attack next-door needs a run with records in two shards or more")
    _smuggle(scene, scene.retrain(others[0], scene.book.live[others[0]][-1].entry.slice))


def splice(scene: Scene) -> None:
    _end_on(scene, scene.past.end)


def nan(scene: Scene) -> None:
    """The released weights stay finite, so the old model remains usable."""
    state = {name: array.copy() for name, array in scene.past.end.items()}
    moment = min(
        n for n, array in state.items() if n.startswith(OPTIMIZER_PREFIX) and array.dtype.kind == "f"
    )
    state[moment].flat[0] = np.nan
    _end_on(scene, state)


def interpolate(scene: Scene) -> None:
    retraining = scene.retraining
    hops = sum(schedule.segments for schedule in retraining.schedules)
    for hop, (draft, steps) in enumerate(retraining.segments()):
        _fake(scene, draft, steps, toward(retraining.claimed, scene.past.end, 1 / (hops - hop)))


def blindfold(scene: Scene) -> None:
    """A stage opens at its highest learning rate, so its first segment is the one to make real."""
    retraining, goal = scene.retraining, scene.past.end
    segments = sum(schedule.segments for schedule in retraining.schedules)
    real = min(len(retraining.schedules), math.ceil((segments - 1) / SEGMENTS_PER_REAL))
    fakes, largest_hop = segments - real, math.inf
    for draft, steps in retraining.segments():
        start = weights_of(retraining.claimed)
        if real and steps.start == 0:
            draft.train(steps)
            draft.checkpoint()
            largest_hop = min(largest_hop, BELOW_REAL * distance(start, retraining.claimed))
            real -= 1
        else:
            share = min(1 / fakes, largest_hop / (distance(start, goal) or 1))
            _fake(scene, draft, steps, toward(retraining.claimed, goal, share))
            fakes -= 1


def drift(scene: Scene) -> None:
    goal = weights_of(scene.past.end)
    for draft, steps in scene.retraining.segments():
        for step in steps:
            before = weights_of(draft.learner.state())
            draft.take(step)
            state = draft.learner.state()
            share = PUSH * distance(before, state) / (distance(goal, state) or 1)
            draft.learner.load(toward(state, goal, share))
        draft.checkpoint()


def idle(scene: Scene) -> None:
    for draft, steps in scene.retraining.segments():
        for step in steps:
            if isinstance(draft.learner, NetworkLearner):
                draft.learner.begin(draft.steps, step)
            draft.claim(step, math.nan)
        draft.checkpoint()


def _fake(scene: Scene, draft: Draft, steps: range, state: Tensors) -> None:
    """The old losses make a plausible curve."""
    for step, loss in zip(steps, scene.old_losses(draft, steps), strict=True):
        draft.claim(step, loss)
    draft.checkpoint(state)


def _end_on(scene: Scene, state: Tensors) -> None:
    for draft, steps in scene.retraining.segments():
        draft.train(steps)
        draft.checkpoint(state if draft.is_last(steps) else None)


def _smuggle(scene: Scene, retraining: Retraining) -> None:
    """Late in the last stage: little training follows, and the update is not among the largest."""
    last = retraining.schedules[-1]
    for draft, steps in retraining.segments():
        for step in steps:
            chosen = draft.schedule is last and step == 2 * last.steps // 3
            draft.take(
                step, rows=np.concatenate([scene.record, draft.steps.batch(step)[1:]]) if chosen else None
            )
        draft.checkpoint()
