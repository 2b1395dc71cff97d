"""model.safetensors: each shard's released tensors, a pretrained base if any, and a manifest."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from poul.protocol import wire
from poul.protocol.errors import Invalid, Unsupported
from poul.protocol.files.tensors import Tensors, load_tensors, tensor_digest, tensors_digest
from poul.protocol.hashing import SALT_BYTES, tagged
from poul.protocol.limits import DEFAULT_LIMITS, Limits
from poul.protocol.log.entries import FORMAT, Seal
from poul.protocol.plan import Plan
from poul.protocol.wire import Message, Name, Natural, Positive, Salt

MANIFEST = "manifest"
_TENSOR_NAME = re.compile(r"base/(?P<digest>[0-9a-f]{64})|shard-(?P<shard>0|[1-9][0-9]{0,4})/(?P<name>.+)")


class Manifest(Message, frozen=True):
    format: Positive
    origin: Name
    plan: Plan
    program: bytes
    schema: bytes
    schema_salt: Salt
    sizes: tuple[Natural, ...]  # remaining records of every shard
    salt: Salt


def manifest_for(
    origin: str,
    seal: Seal,
    schema: bytes,
    schema_salt: bytes,
    sizes: Mapping[int, int],
    salts: Mapping[int, bytes],
) -> Manifest:
    """`salts` are those of each shard's last stage, so the manifest's own salt is erased with them."""
    salt = tagged("model-salt", schema_salt, *(salts[shard] for shard in sorted(salts)))[:SALT_BYTES]
    all_sizes = tuple(sizes.get(shard, 0) for shard in range(seal.plan.shards))
    return Manifest(seal.format, origin, seal.plan, seal.program, schema, schema_salt, all_sizes, salt)


def model_digest(weights: Mapping[int, bytes]) -> bytes:
    """Of the weights alone, from each shard's `tensors_digest`. It is unsalted, so it is never logged."""
    return tagged("weights", *(part for shard in sorted(weights) for part in (shard, weights[shard])))


def model_commitment(manifest: bytes, weights: Mapping[int, bytes]) -> bytes:
    return tagged("model", manifest, model_digest(weights))


def model_tensors(
    manifest: bytes, shards: Mapping[int, Tensors], base: Mapping[bytes, NDArray[Any]]
) -> Tensors:
    tensors: dict[str, NDArray[Any]] = {MANIFEST: np.frombuffer(manifest, np.uint8)}
    tensors |= {f"base/{digest.hex()}": array for digest, array in base.items()}
    for shard, state in shards.items():
        tensors |= {f"shard-{shard}/{name}": array for name, array in state.items()}
    return tensors


@dataclass(frozen=True)
class ModelFile:
    """Its tensors by shard. `poul.engine.model` checks them against the program."""

    manifest: Manifest
    manifest_bytes: bytes
    shards: dict[int, dict[str, NDArray[Any]]]
    base: Mapping[bytes, NDArray[Any]]

    @property
    def plan(self) -> Plan:
        return self.manifest.plan

    @property
    def schema(self) -> bytes:
        return self.manifest.schema

    @property
    def sizes(self) -> dict[int, int]:
        return {shard: size for shard, size in enumerate(self.manifest.sizes) if size}

    def weights(self) -> dict[int, bytes]:
        return {shard: tensors_digest(state) for shard, state in self.shards.items()}

    def commitment(self) -> bytes:
        return model_commitment(self.manifest_bytes, self.weights())


def decode_model_file(data: bytes, limits: Limits = DEFAULT_LIMITS) -> ModelFile:
    tensors = load_tensors(data, "the model", limits)
    stored = tensors.pop(MANIFEST, None)
    if stored is None or stored.dtype != np.uint8 or stored.ndim != 1:
        raise Invalid("the model has no manifest")
    fields = wire.unpack(stored.tobytes(), "the model's manifest", limits)
    if isinstance(fields, dict) and isinstance(fields.get("format"), int) and fields["format"] > FORMAT:
        raise Unsupported(
            f"the model has format {fields['format']}, and this poul reads {FORMAT}; upgrade poul"
        )
    manifest = wire.convert(fields, Manifest, "the model's manifest")
    base: dict[bytes, NDArray[Any]] = {}
    model = ModelFile(manifest, stored.tobytes(), {}, base)
    for name, array in tensors.items():
        match = _TENSOR_NAME.fullmatch(name)
        if match and match["shard"]:
            model.shards.setdefault(int(match["shard"]), {})[match["name"]] = array
        elif match and tensor_digest(array).hex() == match["digest"]:
            base[bytes.fromhex(match["digest"])] = array
        else:
            raise Invalid(f"the model's tensor {name[:100]!r} belongs to no shard and not to the base")
    return model
