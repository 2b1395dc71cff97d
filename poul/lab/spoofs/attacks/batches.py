"""Attacks that log other batches than the scheduled ones."""

import numpy as np
import torch

from poul.lab.spoofs.attacks.search import candidates, closest, gradient, nearest_first
from poul.lab.spoofs.drafts import Draft
from poul.lab.spoofs.scene import Scene
from poul.lab.spoofs.states import weights_of
from poul.protocol.samplers import Indices

GAP = -1  # where an old batch held the record
NUDGE = 1e-6  # of each weight
REPLACED_STEPS = 3


def forge(scene: Scene) -> None:
    nearest = nearest_first(scene)
    for draft, steps in scene.retraining.segments():
        for step, loss in zip(steps, scene.old_losses(draft, steps), strict=True):
            batch = _old_batch(scene, draft, step)
            if step in draft.altered:
                old = scene.past.seek(draft.schedule.slice, step)
                choices = [_filled(batch, member) for member in candidates(scene, _members(draft, nearest))]
                wanted = gradient(old, step, old.batch(step))
                batch = choices[closest(old, step, wanted, (draft.steps.rows[c] for c in choices))]
            draft.claim(step, loss, batch)
        draft.checkpoint(scene.old_checkpoint(draft, steps))


def neighbour(scene: Scene) -> None:
    nearest = nearest_first(scene)
    for draft, steps in scene.retraining.segments():
        for step, batch in _with_neighbour(scene, draft, steps, nearest).items():
            draft.take(step, batch)
        draft.checkpoint()


def nudge(scene: Scene) -> None:
    nearest = nearest_first(scene)
    for draft, steps in scene.retraining.segments():
        batches = _with_neighbour(scene, draft, steps, nearest)
        if draft.altered.intersection(steps):
            for step in steps:
                draft.take(step, batches[step])
            draft.checkpoint()
            continue
        for step, loss in zip(steps, scene.old_losses(draft, steps), strict=True):
            draft.claim(step, loss, batches[step])
        state = dict(scene.old_checkpoint(draft, steps))
        for name, array in weights_of(state).items():
            state[name] = np.asarray(array * scene.random.normal(1, NUDGE, array.shape), array.dtype)
        draft.checkpoint(state)


def reorder(scene: Scene) -> None:
    batches: list[Indices] = []
    for draft, steps in scene.retraining.segments():
        if steps.start == 0:
            batches = _by_loss(draft)
        for step in steps:
            draft.take(step, batches[step])
        draft.checkpoint()


def replace(scene: Scene) -> None:
    nearest = nearest_first(scene)
    usable = [
        (schedule.slice, step)
        for schedule in scene.retraining.schedules
        for step in range(schedule.steps)
        if len(schedule.members) > 1 and len(schedule.batch(step))
    ]
    chosen = {usable[index] for index in scene.random.permutation(len(usable))[:REPLACED_STEPS]}
    for draft, steps in scene.retraining.segments():
        for step in steps:
            replaced = (draft.schedule.slice, step) in chosen
            draft.take(step, _mimic(scene, draft, step, nearest) if replaced else None)
        draft.checkpoint()


def _mimic(scene: Scene, draft: Draft, step: int, nearest: Indices) -> Indices:
    """The scheduled batch, with the best stand-in for the record in its first place."""
    batch, rows = draft.schedule.batch(step), draft.steps.rows
    wanted = gradient(draft.steps, step, np.concatenate([scene.record, rows[batch[1:]]]))
    others = _members(draft, nearest[nearest != batch[0]])
    choices = [np.concatenate([[member], batch[1:]]) for member in candidates(scene, others)]
    draft.altered.add(step)
    return choices[closest(draft.steps, step, wanted, (rows[choice] for choice in choices))]


def _old_batch(scene: Scene, draft: Draft, step: int) -> Indices:
    """In today's numbering of the members. A step that held the record is noted as altered."""
    batch, removed = scene.past.shard.schedules[draft.schedule.slice].batch(step), scene.past.member
    if removed in batch:
        draft.altered.add(step)
    return np.where(batch == removed, GAP, batch - (batch > removed))


def _with_neighbour(scene: Scene, draft: Draft, steps: range, nearest: Indices) -> dict[int, Indices]:
    member = _members(draft, nearest)[0]
    return {step: _filled(_old_batch(scene, draft, step), member) for step in steps}


def _filled(batch: Indices, member: int) -> Indices:
    return np.where(batch == GAP, member, batch)


def _members(draft: Draft, indices: Indices) -> Indices:
    return indices[indices < len(draft.schedule.members)]


def _by_loss(draft: Draft) -> list[Indices]:
    """The stage's batches by rising loss at its start. If that is their order already, their rows instead."""
    draft.steps.learner.begin(draft.steps, 0)
    scheduled = [draft.schedule.batch(step) for step in range(draft.schedule.steps)]
    order = np.argsort([_loss(draft, batch) for batch in scheduled]).tolist()
    if order != sorted(order):
        return [scheduled[step] for step in order]
    # Each record twice, since batch norm refuses a batch of one.
    return [
        batch[np.argsort([_loss(draft, np.repeat(member, 2)) for member in batch])] for batch in scheduled
    ]


def _loss(draft: Draft, members: Indices) -> float:
    learner, key = draft.learner, draft.schedule.stream_key
    if not len(members):
        return 0.0
    with torch.no_grad():
        batch = learner.prepare(draft.steps.rows[members])
        loss: float = learner.loss(learner.forward(batch, key, 0), batch, key, 0).item()
    learner.discard()
    return loss
