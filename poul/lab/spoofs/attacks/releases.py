"""Attacks that retrain honestly and release something else."""

import msgspec

from poul.engine.model import read_model
from poul.lab.spoofs.scene import Scene
from poul.protocol.files.evidence import Opening, stage_stem
from poul.protocol.files.model import model_commitment, model_tensors
from poul.protocol.files.tensors import Tensors, dump_tensors, released, tensors_digest
from poul.protocol.log.entries import Release, Stage
from poul.trainer.journal.settlement import last_stems, manifest_bytes
from poul.trainer.store import disk, evidence_files


def swap_model(scene: Scene) -> None:
    old = scene.writer.paths.model.read_bytes()
    scene.release()
    disk.replace(scene.writer.paths.model, old)


def signed_swap(scene: Scene) -> None:
    release_weights(scene, scene.past.end)


def stowaway(scene: Scene) -> None:
    scene.retraining.train()
    old = {f"{name}.spare": array for name, array in released(scene.past.end).items()}
    release_weights(scene, {**scene.retraining.claimed, **old})


def release_weights(scene: Scene, state: Tensors) -> None:
    """Release honest stages, and commit to a model that holds `state` for the affected shard."""
    sizes = [sum(held.values()) for held in scene.writer.state.sizes]
    if not sizes[scene.shard]:
        raise scene.unfit("forgetting it empties its shard")
    *stages, release = scene.release_entries()
    assert isinstance(release, Release)
    last = _last_openings(scene, [stage for stage in stages if isinstance(stage, Stage)])
    manifest, weights = manifest_bytes(scene.ledger, sizes, last), released(state)
    digests = {shard: opening.states[-1].weights for shard, opening in last.items()}
    commitment = model_commitment(manifest, digests | {scene.shard: tensors_digest(weights)})
    scene.writer.commit([*stages, msgspec.structs.replace(release, model=commitment)])
    honest = read_model(scene.writer.paths.model)
    tensors = model_tensors(manifest, honest.shards | {scene.shard: weights}, honest.base)
    disk.replace(scene.writer.paths.model, dump_tensors(tensors))


def _last_openings(scene: Scene, new: list[Stage]) -> dict[int, Opening]:
    stems = last_stems(scene.writer.state.stages)
    stems |= {stage.shard: stage_stem(stage.shard, stage.slice, stage.key) for stage in new}
    return {
        shard: evidence_files.read_opening(scene.writer.paths.root, stem) for shard, stem in stems.items()
    }
