"""A trainer who releases an approximately unlearnt model beside an honest log."""

from poul.lab.spoofs.attacks.releases import release_weights
from poul.lab.spoofs.scene import Scene
from poul.lab.studies.amnesia import Updates


def subtract(scene: Scene) -> None:
    past, updates = scene.past, Updates()
    learner = past.shard.learner()
    past.shard.enter(learner, scene.slice)
    for index in [index for index in past.shard.schedules if index >= scene.slice]:
        steps = past.shard.steps(learner, index)
        for step in range(steps.schedule.steps):
            if past.member in steps.schedule.batch(step):
                updates.take(steps, step)
            else:
                steps.take(step)
    release_weights(scene, updates.subtracted_from(past.end))
