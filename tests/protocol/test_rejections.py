"""Malformed content is refused for its own fault. `make rejections` lists any fault that no test names."""

import math

import msgspec
import numpy as np
import pytest
from msgspec.structs import replace

from poul.protocol import wire
from poul.protocol.class_names import ClassOpening, CoveredSchema
from poul.protocol.errors import Invalid
from poul.protocol.files.challenge import Challenge
from poul.protocol.files.evidence import Opening, Slice, StateDigest
from poul.protocol.files.fork import Branch, Fork, open_fork
from poul.protocol.files.model import decode_model_file
from poul.protocol.files.tensors import dump_tensors, load_tensors
from poul.protocol.layout import JOINED, Field, Layout, check_layout
from poul.protocol.limits import DEFAULT_LIMITS
from poul.protocol.log.cosigning import WitnessKey
from poul.protocol.log.entries import Nonce, Request, Retirement, Revision, Roster, Rotation, Seal, Upgrade
from poul.protocol.log.frames import HEAD, frame, read_log
from poul.protocol.log.signing import SignatureLine, public_key, to_base64
from poul.protocol.plan import DRAWN, NATIVE, POISSON, ROUNDS, TREES, Plan
from poul.protocol.pretrained import Pretrained
from poul.protocol.schema import Schema
from tests.protocol.handmade import KEY, OTHER_KEY, PLAN, Scribe, seal

X, Y = Field("x", "float32", (2,), encoding="columns"), Field("y", "int64", role="target")
LAYOUT = Layout((X, Y), "classification", 2)
PRIVATE = {"sampler": POISSON, "privacy": {"noise": 1.0, "clip": 1.0, "delta": 1e-5}}
STOPPING = {"sampler": DRAWN, "patience": 1, "holdout": 0.25}
ONE, TWO = ({"shard": 0, "slice": 0, "segment": number} for number in range(2))
LINK = {"origin": f"poul/{'0' * 64}", "size": 1, "root": bytes(32)}
PINNED = {"name": "config.json", "digest": bytes(32)}


def plain(message):
    return msgspec.to_builtins(message, builtin_types=(bytes,))


WELL_FORMED = {
    Plan: plain(PLAN),
    Seal: plain(seal()),
    Roster: plain(Roster(bytes(32), bytes(32))),
    Request: plain(Request(bytes(32), "2026-03-01")),
    Revision: plain(Revision("2026-03-01", bytes(32))),
    Retirement: plain(Retirement("2026-03-01")),
    Upgrade: {"kind": "upgrade", "requires": ["format/2"]},
    Layout: plain(LAYOUT),
    Pretrained: {},
    Challenge: {"format": "poul-challenge/1", "head": "", "segments": [ONE], "drawn": 1, "population": 2},
}


@pytest.mark.parametrize(
    ("kind", "change", "reason"),
    [
        (Plan, {"curve": [[1, 1.0]]}, "do not ascend from 0"),
        (Plan, {"micro_batches": 3}, "not a multiple of micro_batches"),
        (Plan, {"accumulation": "tokens/1"}, "there is only one"),
        (Plan, {"sampler": POISSON}, "exactly when the plan has"),
        (Plan, PRIVATE | {"arithmetic": NATIVE}, "needs portable arithmetic"),
        (Plan, PRIVATE | {"micro_batches": 2}, "has no micro-batches"),
        (Plan, {"segment": 0}, "is missing, empty or 0"),
        (Plan, {"sampler": ROUNDS}, "does not take the sampler"),
        (Plan, {"learner": TREES}, "trees have no `batch_size`"),
        (Plan, {"balanced": True}, "exactly when a network has `patience` or is `balanced`"),
        (Plan, {"sampler": DRAWN, "balanced": True, "weighted": True}, "weights or `balanced`, not both"),
        (Plan, PRIVATE | STOPPING, "neither early stopping nor balanced"),
        (Plan, {"holdout": 0.25}, "has `holdout` exactly when"),
        (Plan, STOPPING | {"arithmetic": NATIVE}, "early stopping needs portable"),
        (Seal, {"secret": bytes(32)}, "has a `secret` exactly when"),
        (Seal, {"supersedes": LINK}, "of format 1"),
        (Seal, {"format": 3, "supersedes": LINK | {"key": bytes(32)}}, "a link has a `key` exactly when"),
        (
            Seal,
            {"format": 2, "supersedes": LINK | {"key": bytes(32), "signature": bytes(64)}},
            "only a seal of format 3",
        ),
        (Retirement, {"key": bytes(32)}, "a retirement has a `key` exactly when"),
        (Roster, {"commitments": bytes(33)}, "not a multiple of 32 bytes"),
        (Roster, {"placement": bytes(3)}, "does not cover the records"),
        (Request, {"records": b""}, "names no record"),
        (Revision, {"removes": b""}, "a revision changes nothing"),
        (Upgrade, {"requires": []}, "an upgrade requires"),
        (Layout, {"fields": plain([X, X])}, "two fields have one name"),
        (Pretrained, {"updates": [{"module": "a", "scale": math.inf}]}, "scale is not finite"),
        (Pretrained, {"outside": True, "files": [PINNED, PINNED]}, "each go once"),
        (Pretrained, {"revision": "a" * 40}, "only a base with a name"),
        (Pretrained, {"files": [PINNED]}, "only a base outside the run"),
        (Challenge, {"drawn": 2}, "do not fit each other"),
        (Challenge, {"segments": [TWO, ONE]}, "segments do not ascend"),
        (Challenge, {"windows": [TWO]}, "a window is not among"),
    ],
)
def test_a_message_that_contradicts_itself(kind, change, reason):
    wire.convert(WELL_FORMED[kind], kind, "it")
    with pytest.raises(Invalid, match=reason):
        wire.convert(WELL_FORMED[kind] | change, kind, "it")


def with_input(**changes):
    return replace(LAYOUT, fields=(replace(X, **changes), Y))


@pytest.mark.parametrize(
    ("layout", "reason"),
    [
        (replace(LAYOUT, fields=(Y,)), "have no input"),
        (replace(LAYOUT, fields=(X, replace(Y, name=JOINED)), joined=True), "a target is named"),
        (replace(LAYOUT, task="regression"), "2 outputs but 1 targets"),
        (with_input(buckets=4), "must have buckets or not use them"),
        (with_input(encoding="vocabulary", buckets=4), "has a vocabulary, but"),
        (with_input(encoding="buckets", buckets=4), "does not hold integers"),
        (with_input(mean=(0.0, 0.0)), "mean and scale together"),
        (with_input(mean=(0.0,), scale=(1.0,)), "must declare 2 means"),
        (with_input(mean=(0.0, 1e39), scale=(1.0, 1.0)), "a mean out of range"),
        (with_input(mean=(0.0, 0.0), scale=(1.0, 0.0)), "a scale out of range"),
    ],
)
def test_a_layout_that_no_records_have(layout, reason):
    check_layout(LAYOUT, DEFAULT_LIMITS)
    with pytest.raises(Invalid, match=reason):
        check_layout(layout, DEFAULT_LIMITS)


OURS, THEIRS = Scribe(seal(), Nonce("ours")), Scribe(seal(), Nonce("theirs"))
FORK = Fork(
    format="poul-fork/1",
    key=public_key(KEY),
    shorter=Branch(OURS.head.note),
    longer=Branch(THEIRS.head.note),
    root=THEIRS.head.root,
    proof=(),
)


@pytest.mark.parametrize(
    ("change", "signer", "reason"),
    [
        ({}, OTHER_KEY, "not signed by the key that you gave"),
        ({"longer": Branch(Scribe(seal(seeded=True)).head.note)}, KEY, "belong to two logs"),
        ({"root": bytes(32)}, KEY, "does not lead to the longer head"),
        ({"shorter": FORK.longer}, KEY, "continues the shorter"),
        ({"key": public_key(OTHER_KEY)}, OTHER_KEY, "not signed by the log's key"),
    ],
)
def test_a_false_proof_of_a_fork(change, signer, reason):
    assert open_fork(FORK, public_key(KEY)) == (OURS.head, THEIRS.head)
    with pytest.raises(Invalid, match=reason):
        open_fork(replace(FORK, **change), public_key(signer))


WITNESS = WitnessKey("audit.example/w", public_key(OTHER_KEY))
FALSELY_COSIGNED = OURS.head.with_lines([SignatureLine(WITNESS.name, WITNESS.id, bytes(72))])
TENSORS = dump_tensors({"a": np.zeros(2, np.float32)})
STATE = StateDigest(bytes(32), bytes(32))
MISPLACED_ROTATION = Scribe(seal()).append(Rotation.sign(OURS.origin, 2, KEY, OTHER_KEY), key=OTHER_KEY)
TABLE = replace(Schema.for_arrays(LAYOUT), source="table")
RENAMED = CoveredSchema(
    4, wire.encode({"classes": [ClassOpening("cat", bytes(16)).digest()]}), (ClassOpening("dog", bytes(16)),)
)

REFUSED = {
    "not well-formed msgpack": lambda: wire.unpack(b"\xc1", "it"),
    "a key appears twice": lambda: wire.unpack(b"\x82\xa1a\x01\xa1a\x02", "it"),
    "the JSON is malformed": lambda: wire.decode_json("{", Fork, "the JSON"),
    "a head is not text": lambda: read_log(OURS.data + frame(b"E", b"\0") + frame(HEAD, b"\xff")),
    "not those that their head signs": lambda: read_log(OURS.data.replace(b"ours", b"sour")),
    "signed for another place": lambda: read_log(MISPLACED_ROTATION.data),
    "does not have the form": lambda: WitnessKey.parse(WITNESS.name),
    "not a key for Ed25519": lambda: WitnessKey.parse(f"w+00000000+{to_base64(bytes(33))}"),
    "so it was changed": lambda: WitnessKey.parse(f"another.{WITNESS}"),
    "the cosignature of .* is false": lambda: WITNESS.seen(FALSELY_COSIGNED),
    "not a readable safetensors file": lambda: load_tensors(TENSORS[:-1], "it"),
    "not as safetensors writes it": lambda: load_tensors(
        TENSORS.replace(b'"dtype":"F32","shape":[2]', b'"shape":[2],"dtype":"F32"'), "it"
    ),
    "does not hold positions, salts and rows": lambda: Slice.from_tensors({"rows": np.zeros(1)}, 8, "it"),
    "losses and checkpoints differ in number": lambda: Opening(bytes(16), (STATE, STATE), b"").commitments(4),
    "the model has no manifest": lambda: decode_model_file(TENSORS),
    "class names are not the sealed ones": lambda: CoveredSchema.read(wire.encode(RENAMED)),
    "do not fit its layout": lambda: Schema.from_bytes(TABLE.to_bytes()),
}


@pytest.mark.parametrize("reason", REFUSED)
def test_malformed_bytes(reason):
    with pytest.raises(Invalid, match=reason):
        REFUSED[reason]()
