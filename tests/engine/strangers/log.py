"""The hashes and the signed log, written from docs/spec/format.md alone.

Throughout the second verifier, a failed `assert` is a refusal. It does not tell `reject` from `inconclusive`.
"""

import base64
import hashlib

import msgpack
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

MAGIC = bytes.fromhex("89504F554C0D0A1A")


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
    try:
        Ed25519PublicKey.from_public_bytes(key).verify(signature, message)
    except InvalidSignature:
        return False
    return True


def root(leaves):
    if len(leaves) == 1:
        return sha(b"\0" + leaves[0])
    split = 2 ** ((len(leaves) - 1).bit_length() - 1)
    return sha(b"\1" + root(leaves[:split]) + root(leaves[split:]))


def origin_of(stored):
    return "poul/" + H("seal", stored[0]).hex()


def head_text(stored):
    return f"{origin_of(stored)}\n{len(stored)}\n{base64.b64encode(root(stored)).decode()}\n"


def key_id(origin, key):
    return sha(origin.encode() + b"\x0a\x01" + key)[:4]


def frames(data):
    assert data[:8] == MAGIC, "not a log"
    offset = 8
    while offset < len(data):
        kind, length = data[offset : offset + 1], int.from_bytes(data[offset + 1 : offset + 5], "little")
        start, offset = offset + 5, offset + 5 + length
        assert kind in (b"E", b"H") and offset <= len(data), "a broken frame"
        yield kind, data[start:offset]


class Log:
    """`heads` has the key that signed each head, by the head's size."""

    def __init__(self, data):
        self.stored, self.entries, self.heads = [], [], {}
        for kind, payload in frames(data):
            (self.read_entry if kind == b"E" else self.read_head)(payload)
        assert len(self.stored) in self.heads, "entries after the last head"

    def read_entry(self, payload):
        index, entry = len(self.stored), msgpack.unpackb(payload)
        self.stored.append(payload)
        self.entries.append(entry)
        assert (entry["kind"] == "seal") == (index == 0), "the seal is entry 0, and no other"
        if entry["kind"] == "seal":
            self.origin, self.key = origin_of(self.stored), entry["key"]
        elif entry["kind"] == "rotation":
            statement = H("rotation", self.origin, index, self.key, entry["key"])
            assert entry["index"] == index, "a rotation in another place"
            assert signed(self.key, entry["old_signature"], statement), "the old key signed no rotation"
            assert signed(entry["key"], entry["new_signature"], statement), "the new key signed no rotation"
            self.key = entry["key"]

    def read_head(self, payload):
        assert len(self.stored) > max(self.heads, default=0), "a head without a new entry"
        text, name = head_text(self.stored).encode(), f"\N{EM DASH} {self.origin} ".encode()
        assert payload.startswith(text + b"\n") and payload.endswith(b"\n"), "a head of other entries"
        lines = payload[len(text) + 1 :].splitlines()
        named = [base64.b64decode(line.removeprefix(name)) for line in lines if line.startswith(name)]
        own = [line[4:] for line in named if line[:4] == key_id(self.origin, self.key)]
        assert own and all(signed(self.key, line, text) for line in own), "a head that the key did not sign"
        self.heads[len(self.stored)] = self.key
