"""Attacks that retrain from the wrong place."""

from poul.engine.network.program.program import MODEL_PREFIX
from poul.lab.spoofs.drafts import Forged
from poul.lab.spoofs.scene import Scene
from poul.lab.spoofs.states import weights_of


def tainted_init(scene: Scene) -> None:
    if not scene.book.called_for(scene.shard, scene.book.size):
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
    old, owed = scene.past.shard, scene.book.owed(scene.book.size).get(scene.shard, [])
    _keep_stages(scene, [scene.slice])
    if later := [stage.slice for stage in owed if stage.slice > scene.slice]:
        retraining = scene.retrain(scene.shard, min(later), start=old.end_of(scene.slice))
        retraining.train()


def skip_shard(scene: Scene) -> None:
    _keep_stages(scene, [s.entry.slice for s in scene.old_stages if s.entry.slice >= scene.slice])


def _keep_stages(scene: Scene, slices: list[int]) -> None:
    """Have the release keep stages that the request outdated."""
    scene.kept = [stage for stage in scene.old_stages if stage.entry.slice in slices]
    scene.forged += [Forged(scene.shard, s.entry.slice, list(range(s.entry.steps)), []) for s in scene.kept]
