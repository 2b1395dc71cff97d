"""A second verifier, written from docs/spec. It imports nothing of poul, and does all but the replay.

`tests/engine/strangers/` has its log and history, and the replay of trees and linear models.
"""

import base64
import json

import msgpack
import safetensors.numpy

from tests.engine.strangers.history import History, earlier_logs
from tests.engine.strangers.log import H, pieces, signed

PLAN_ORDER = """shards slices epochs batch_size segment arithmetic sampler optimizer groups schedule
aggregation warmup clip micro_batches vote_weights keep privacy curve ema accumulation learner holdout
patience balanced weighted"""


def tensors(named):
    digests = {name: H("tensor", t.dtype.name, t.ndim, *t.shape, t.tobytes()) for name, t in named.items()}
    return H("tensors", *(part for name in sorted(named, key=str.encode) for part in (name, digests[name])))


def under(prefix, named, keep=True):
    return {name: tensor for name, tensor in named.items() if name.startswith(prefix) == keep}


def halves(checkpoint):
    return {
        "weights": tensors(under("optimizer/", checkpoint, keep=False)),
        "optimizer": tensors(under("optimizer/", checkpoint)),
    }


def commitments(opening, segment):
    losses = [b"", *pieces(opening["losses"], 4 * segment)]
    return b"".join(
        H("checkpoint", opening["salt"], i, state["weights"], state["optimizer"], its_losses)
        for i, (state, its_losses) in enumerate(zip(opening["states"], losses, strict=True))
    )


def packed_plan(plan):
    fields = [msgpack.packb(name) + msgpack.packb(plan[name]) for name in PLAN_ORDER.split() if name in plan]
    return b"\xde" + len(plan).to_bytes(2, "big") + b"".join(fields)


def stem(stage):
    return f"evidence/shard-{stage['shard']}/stage-{stage['slice']}-{stage['key'][:8].hex()}"


class Stranger(History):
    """Of a run's directory, and its latest release."""

    def __init__(self, run):
        super().__init__(run / "log.bin")
        self.run, self.earlier, self.opened = run, earlier_logs(self, run / "earlier"), set()
        assert self.released() and not self.indices("retirement"), "no model is released"
        self.release, self.size = self.entries[self.indices("release")[-1]], self.released()
        shards = [record.shard for record in self.remaining(self.size)]
        self.sizes = [shards.count(shard) for shard in range(self.plan["shards"])]

    def check_evidence(self):
        """Returns the model digest."""
        self.rows = self.open_records()
        ends = {self.entries[i]["shard"]: self.open_stage(i)["weights"] for i in self.release["stages"]}
        files = {path for path in (self.run / "evidence").rglob("*") if path.is_file()}
        assert files <= self.opened, "a stray file"
        return self.check_model(ends)

    def open_records(self):
        """Returns the rows by position. Those of pending requests are among them."""
        files, rows = {}, {}
        for record in self.records.values():
            if record.removed >= self.size:
                name = f"evidence/shard-{record.shard}/records-{self.slice_at(record, self.size)}.safetensors"
                files.setdefault(name, []).append(record)
        for name, records in files.items():
            held = self.load(name)
            assert held["positions"].tolist() == [record.position for record in records], "other records"
            for record, salt, row in zip(records, held["salts"], held["rows"], strict=True):
                assert H("record", salt.tobytes() + row.tobytes()) == record.commitment, "a changed record"
                rows[record.position] = row.tobytes()
        return rows

    def open_stage(self, index):
        """And its ancestors. Returns the digests of its last state."""
        stage, segment = self.entries[index], self.plan["segment"]
        opening, steps = self.opening(stage), len(stage["batches"]) // 16
        assert commitments(opening, segment) == stage["checkpoints"], "a changed opening"
        states = opening["states"]
        for i in range(len(states) - 1 if self.plan.get("keep") == "stages" else 1, len(states)):
            checkpoint = self.load(f"{stem(stage)}.{min(i * segment, steps)}.safetensors")
            assert halves(checkpoint) == states[i], "a changed checkpoint"
        assert "parent" not in stage or states[0] == self.open_stage(stage["parent"]), "another start"
        return states[-1]

    def check_model(self, ends):
        model, parts = self.load("model.safetensors"), []
        stored = model.pop("manifest").tobytes()
        for shard, digest in ends.items():
            prefix = f"shard-{shard}/"
            weights = {name.removeprefix(prefix): model.pop(name) for name in under(prefix, model)}
            assert tensors(weights) == digest, "a model of other weights"
            parts += [shard, digest]
        assert not model, "a model with further tensors"
        assert H("model", stored, H("weights", *parts)) == self.release["model"], "a model of no release"
        given = msgpack.unpackb(stored)
        assert stored == self.manifest(given["schema"], given["schema_salt"]), "another manifest"
        self.open_schema(given["schema"], given["schema_salt"])
        return H("weights", *parts).hex()

    def manifest(self, schema, schema_salt):
        salts = [self.opening(self.entries[index])["salt"] for index in self.release["stages"]]
        fields = {
            "format": self.seal["format"],
            "origin": self.log.origin,
            "plan": self.plan,
            "program": self.seal["program"],
            "schema": schema,
            "schema_salt": schema_salt,
            "sizes": self.sizes,
            "salt": H("model-salt", schema_salt, *salts)[:16],
        }
        return msgpack.packb(fields).replace(msgpack.packb(self.plan), packed_plan(self.plan), 1)

    def open_schema(self, stored, salt):
        given = msgpack.unpackb(stored)
        sealed = given.get("sealed", stored)
        assert H("schema", salt, sealed) == self.seal["schema"], "another schema"
        self.schema, program = msgpack.unpackb(sealed), msgpack.unpackb(self.seal["program"])
        assert self.schema["layout"] == program["layout"], "a schema of another program"
        for place, opening in enumerate(given.get("names", [])):  # records.md, "Class names"
            digest = self.schema["classes"][place]
            assert not opening or H("class", opening["salt"], opening["name"]).hex() == digest, (
                "another class"
            )
            self.schema["classes"][place] = opening["name"] if opening else f"(withdrawn {place})"

    def opening(self, stage):
        return msgpack.unpackb(self.read(f"{stem(stage)}.opening"))

    def load(self, name):
        return safetensors.numpy.load(self.read(name))

    def read(self, name):
        self.opened.add(path := self.run / name)
        assert path.exists(), f"{name} is missing"
        return path.read_bytes()


def certified_statement(text):
    certificate = json.loads(text)
    compact = json.dumps(certificate["statement"], sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    key = bytes.fromhex(certificate["key"])
    assert signed(key, base64.b64decode(certificate["signature"]), H("certificate", key, compact))
    return certificate["statement"]
