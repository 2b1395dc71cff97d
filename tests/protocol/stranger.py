"""A second verifier, written from docs/spec/format.md.

It imports nothing of poul, and does all but the replay.
"""

import base64
import hashlib
import json
import struct

import msgpack
import safetensors.numpy
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes


def sha(data):
    return hashlib.sha256(data).digest()


def sized(part):
    if isinstance(part, int):
        part = part.to_bytes(8, "little")
    part = part.encode() if isinstance(part, str) else part
    return len(part).to_bytes(8, "little") + part


def H(tag, *parts):
    return sha(b"".join(map(sized, ["poul/1/" + tag, *parts])))


def pieces(blob, width=32):
    return [blob[start : start + width] for start in range(0, len(blob), width)]


def signed(key, signature, message):
    Ed25519PublicKey.from_public_bytes(key).verify(signature, message)


def root(leaves):
    if len(leaves) == 1:
        return sha(b"\0" + leaves[0])
    split = 2 ** ((len(leaves) - 1).bit_length() - 1)
    return sha(b"\1" + root(leaves[:split]) + root(leaves[split:]))


def tensors(named):
    digests = {name: H("tensor", t.dtype.name, t.ndim, *t.shape, t.tobytes()) for name, t in named.items()}
    return H("tensors", *(part for name in sorted(named, key=str.encode) for part in (name, digests[name])))


def under(prefix, named, keep=True):
    return {name: tensor for name, tensor in named.items() if name.startswith(prefix) == keep}


def read_log(data):
    assert data[:8] == bytes.fromhex("89504F554C0D0A1A")
    stored, offset = [], 8
    while offset < len(data):
        kind, length = struct.unpack_from("<cI", data, offset)
        payload, offset = data[offset + 5 : offset + 5 + length], offset + 5 + length
        if kind == b"E":
            stored.append(payload)
            entry, origin = msgpack.unpackb(payload), "poul/" + H("seal", stored[0]).hex()
            if entry["kind"] == "seal":
                key = entry["key"]
            elif entry["kind"] == "rotation":
                statement = H("rotation", origin, len(stored) - 1, key, entry["key"])
                signed(key, entry["old_signature"], statement)
                key = entry["key"]
                signed(key, entry["new_signature"], statement)
            continue
        text = f"{origin}\n{len(stored)}\n{base64.b64encode(root(stored)).decode()}\n"
        signature = base64.b64decode(payload.decode().removeprefix(f"{text}\n\N{EM DASH} {origin} "))
        assert signature[:4] == sha(origin.encode() + b"\x0a\x01" + key)[:4]
        signed(key, signature[4:], text.encode())
    return origin, [msgpack.unpackb(payload) for payload in stored]


def batches(key, members, steps, size, newest=None):
    """`newest` counts the members of the stage's own slice, under permutations/2."""
    keystream = Cipher(algorithms.AES(H("stream", key, "order", 0, "")), modes.CTR(bytes(16))).encryptor()
    width, order = len(members).bit_length(), []
    while len(order) < steps * size:
        draws = struct.unpack(f"<{len(members)}Q", keystream.update(bytes(8 * len(members))))
        if newest is not None and not order:
            draws = [draw % 2**63 + 2**63 * (i < len(members) - newest) for i, draw in enumerate(draws)]
        order += [members[i] for _, i in sorted((draw >> width, i) for i, draw in enumerate(draws))]
    return pieces(order[: steps * size], size)


class Stranger:
    def __init__(self, run):
        self.run = run
        self.origin, self.entries = read_log((run / "log.bin").read_bytes())
        self.seal, self.plan = self.entries[0], self.entries[0]["plan"]
        self.seed = H("seed", self.origin, self.entries[2]["value"] if self.seal.get("awaits_nonce") else "")
        self.commitments, self.places, self.shard_of, self.rosters = [], {}, {}, 0
        first = self.entries[1]
        assert self.seal["roster"] == H("roster", first["commitments"], first["owners"], b"")
        for entry in self.entries:
            if entry["kind"] in ("roster", "request", "stage"):
                getattr(self, entry["kind"])(entry)

    def roster(self, entry):
        cipher = Cipher(algorithms.AES(H("placement", self.seed)), modes.ECB()).encryptor()
        for commitment, tag in zip(pieces(entry["commitments"]), pieces(entry["owners"]), strict=True):
            a, b = struct.unpack("<QQ", cipher.update(tag[:16]))
            index = self.plan["slices"] + self.rosters - 1 if self.rosters else b % self.plan["slices"]
            index = entry.get("slice", index)
            self.places[len(self.commitments)] = self.shard_of.setdefault(tag, a % self.plan["shards"]), index
            self.commitments.append(commitment)
        self.rosters += 1

    def request(self, entry):
        for commitment in pieces(entry["records"]):
            del self.places[self.commitments.index(commitment)]

    def members(self, shard, last):
        held = sorted((index, position) for position, (s, index) in self.places.items() if s == shard)
        return [position for index, position in held if index <= last]

    def stage(self, entry):
        members, size = self.members(entry["shard"], entry["slice"]), self.plan["batch_size"]
        digest = sha(sized("poul/1/members") + b"".join(self.commitments[position] for position in members))
        key = H("stage", self.seed, entry["shard"], entry["slice"], digest)
        steps = -(-2 * self.plan["epochs"] * len(members) // ((self.plan["slices"] + 1) * size))
        newest = None
        if self.plan["sampler"] == "permutations/2":
            newest = len(members) - len(self.members(entry["shard"], entry["slice"] - 1))
            steps = max(steps, -(-newest // size))
        drawn = batches(key, members, steps, size, newest)
        digests = b"".join(H("batch", key, struct.pack(f"<{size}I", *batch))[:16] for batch in drawn)
        assert (entry["key"], entry["batches"], entry["order"]) == (key, digests, H("order", digests))

    def check_evidence(self):
        """For a log that ends in a release. Returns the model digest."""
        for shard, index in set(self.places.values()):
            held = self.load(f"evidence/shard-{shard}/records-{index}.safetensors")
            assert held["positions"].tolist() == [p for p, at in self.places.items() if at == (shard, index)]
            for position, salt, row in zip(held["positions"], held["salts"], held["rows"], strict=True):
                assert H("record", salt.tobytes() + row.tobytes()) == self.commitments[position]
        model, release, parts = self.load("model.safetensors"), self.entries[-1], []
        for entry in (self.entries[index] for index in release["stages"]):
            prefix = f"shard-{entry['shard']}/"
            weights = tensors({name.removeprefix(prefix): t for name, t in under(prefix, model).items()})
            assert weights == self.last_state(entry)["weights"]
            parts += [entry["shard"], weights]
        manifest = msgpack.unpackb(model["manifest"].tobytes())
        assert (manifest["origin"], manifest["plan"]) == (self.origin, self.plan)
        schema = manifest["schema"]
        if "sealed" in (covered := msgpack.unpackb(schema)):  # records.md, "Class names"
            schema = covered["sealed"]
            for opening, digest in zip(covered["names"], msgpack.unpackb(schema)["classes"], strict=True):
                assert (
                    opening is None or H("class", opening["salt"], opening["name"].encode()).hex() == digest
                )
        assert H("schema", manifest["schema_salt"], schema) == self.seal["schema"]
        assert H("model", model["manifest"].tobytes(), H("weights", *parts)) == release["model"]
        return H("weights", *parts).hex()

    def last_state(self, entry):
        stem = f"evidence/shard-{entry['shard']}/stage-{entry['slice']}-{entry['key'][:8].hex()}"
        opening, segment = msgpack.unpackb((self.run / f"{stem}.opening").read_bytes()), self.plan["segment"]
        states, losses = opening["states"], [b"", *pieces(opening["losses"], 4 * segment)]
        for i, (state, commitment) in enumerate(zip(states, pieces(entry["checkpoints"]), strict=True)):
            assert commitment == H(
                "checkpoint", opening["salt"], i, state["weights"], state["optimizer"], losses[i]
            )
            if i:
                held = self.load(f"{stem}.{min(i * segment, len(entry['batches']) // 16)}.safetensors")
                assert state["optimizer"] == tensors(under("optimizer/", held))
                assert state["weights"] == tensors(under("optimizer/", held, keep=False))
        assert "parent" not in entry or states[0] == self.last_state(self.entries[entry["parent"]])
        return states[-1]

    def load(self, name):
        return safetensors.numpy.load((self.run / name).read_bytes())


def certified_statement(text):
    certificate = json.loads(text)
    compact = json.dumps(certificate["statement"], sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    key = bytes.fromhex(certificate["key"])
    signed(key, base64.b64decode(certificate["signature"]), H("certificate", key, compact))
    return certificate["statement"]
