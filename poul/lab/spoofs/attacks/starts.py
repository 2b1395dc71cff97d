"""Attacks that retrain from the wrong place."""

from collections.abc import Iterable

from poul.engine.network.program.program import MODEL_PREFIX
from poul.lab.spoofs.drafts import Forged
from poul.lab.spoofs.scene import Scene
from poul.lab.spoofs.states import weights_of


def tainted_init(scene: Scene) -> None:
    if not any(scene.writer.state.sizes[scene.shard].values()):
        raise scene.unfit("forgetting it empties its shard")
    retraining = scene.retrain(scene.shard, 0)
    retraining.claimed = {**retraining.claimed, **weights_of(scene.past.end)}
    retraining.learner.load(retraining.claimed)
    retraining.train()
    scene.forged.append(Forged(scene.shard, retraining.schedules[0].slice, [0], []))


def tainted_state(scene: Scene) -> None:
    """The log claims the clean checkpoint as the start, or the evidence alone would give it away."""
    retraining = scene.retraining
    names = [MODEL_PREFIX + name for name in retraining.learner.parameters]
    retraining.learner.load({**scene.past.end, **{name: retraining.claimed[name] for name in names}})
    retraining.train()


def late_restart(scene: Scene) -> None:
    old, owed = scene.past.shard, scene.ledger.owed().get(scene.shard, {})
    _keep_stages(scene, [scene.slice])
    if later := [index for index in owed if index > scene.slice]:
        retraining = scene.retrain(scene.shard, min(later), start=old.end_of(scene.slice))
        retraining.train()


def skip_shard(scene: Scene) -> None:
    _keep_stages(scene, (index for index in scene.old_stages if index >= scene.slice))


def _keep_stages(scene: Scene, slices: Iterable[int]) -> None:
    """Take back into the trainer's books stages that the request outdated."""
    for index in slices:
        scene.writer.state.stages[scene.shard][index] = scene.old_stages[index]
        steps = range(scene.past.shard.schedules[index].steps)
        scene.forged.append(Forged(scene.shard, index, list(steps), []))
