"""Check 6, model: the released file is exactly the live stages' ends and the sealed program."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from poul.engine.model import decode_model
from poul.protocol.commitments import schema_commitment
from poul.protocol.files.evidence import MODEL
from poul.protocol.files.model import Manifest, model_commitment
from poul.protocol.log.entries import Request
from verifier.core.evidence import Evidence
from verifier.core.history import History
from verifier.core.opened.stages import Setting
from verifier.result import Finding
from verifier.sources.bundle import Directory, check_header


@dataclass(frozen=True)
class Released:
    """A model file, by its digests."""

    manifest: Manifest
    weights: dict[int, bytes]
    commitment: bytes

    def opens_schema(self, history: History) -> bool:
        return schema_commitment(self.manifest.schema_salt, self.manifest.schema) == history.log.seal.schema


def read_released(setting: Setting, path: Path | None) -> Released:
    bundle, name = setting.bundle, MODEL
    if path:
        bundle, name = Directory(path.resolve().parent, bundle.limits), path.resolve().name
    most = (setting.plan.shards + 1) * setting.state_bytes + 4 * bundle.limits.document_bytes
    data = bundle.read(name, most)
    model = decode_model(data, bundle.limits)
    check_header(data, name)
    weights = model.weights()
    return Released(model.manifest, weights, model_commitment(model.manifest_bytes, weights))


def _left_by_a_crash(history: History, evidence: Evidence, model: Released) -> bool:
    """A release is logged, then its model is written, and only then is what it supersedes erased."""
    index = history.previous_release_index
    if not index or model.commitment != history.releases[index].model:
        return False
    since = history.log.entries[index : history.release_index]
    return evidence.erasure_unfinished or not any(isinstance(entry, Request) for entry in since)


def check_model(history: History, evidence: Evidence, model: Released) -> Iterator[Finding]:
    log, manifest = history.log, model.manifest
    if history.release is None or model.commitment != history.release.model:
        if _left_by_a_crash(history, evidence, model):
            message = (
                "the model is still that of the previous release; `poul forget RUN` finishes the new one"
            )
            yield Finding("model", message, "inconclusive")
            return
        earlier = any(model.commitment == release.model for release in history.releases.values())
        yield Finding(
            "model", f"the model is {'an earlier one, ' * earlier}not the one that the release commits to"
        )
    if (manifest.origin, manifest.plan, manifest.program) != (log.origin, history.plan, log.seal.program):
        yield Finding("model", "the model does not carry the seal's origin, plan and program")
    if not model.opens_schema(history):
        yield Finding("model", "the model's schema is not the sealed one")
    if manifest.sizes != tuple(history.sizes.get(shard, 0) for shard in range(history.plan.shards)):
        yield Finding("model", "the model's shards do not have the sizes of the records that remain")
    for shard, stages in history.live.items():
        last = stages[-1].entry.slice
        claim = evidence.claim(shard, last)
        if claim is None:
            message = "the shard's weights cannot be compared without its last stage's opening"
            yield Finding("model", message, "inconclusive", shard, last)
        elif model.weights.get(shard) != claim.opening.states[-1].weights:
            yield Finding(
                "model", "the shard's weights are not the end of its last stage", "reject", shard, last
            )
