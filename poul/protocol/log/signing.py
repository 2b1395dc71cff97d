"""Ed25519 signatures, and heads as C2SP signed notes (c2sp.org/signed-note, c2sp.org/tlog-checkpoint)."""

import base64
import hashlib
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from poul.protocol.errors import Invalid

SigningKey = Ed25519PrivateKey

_FIELD = 2**255 - 19
_ORDER_8 = 0x05FC536D880238B13933C6D305ACDFD5F098EFF289F4C345B027B2C28F95E826  # y of such a point

LONGEST_HEAD = 131_072  # bytes: room for sixteen post-quantum signatures of 5 kB
MOST_SIGNATURES = 100
KEY_ID_BYTES = 4
ED25519 = b"\x01"  # the type of the log's own signature

KEY_NAME = r"[^\s+\x00-\x1f\ud800-\udfff]+"  # no space, plus or control character, and valid UTF-8
_NOTE = re.compile(
    "(?P<origin>poul/[0-9a-f]{64})\n(?P<size>[1-9][0-9]{0,17})\n(?P<root>[A-Za-z0-9+/]{43}=)\n"
    f"\n(?:\N{EM DASH} {KEY_NAME} [A-Za-z0-9+/=]+\n){{1,{MOST_SIGNATURES}}}"
)


def public_key(key: SigningKey) -> bytes:
    return key.public_key().public_bytes_raw()


def is_weak(key: bytes) -> bool:
    """Anyone can sign for a point of small order, so its signatures bind nobody. RFC 8032 allows them."""
    y = int.from_bytes(key, "little") % 2**255  # the top bit is the sign of x
    return y >= _FIELD or y in (0, 1, _FIELD - 1, _ORDER_8, _FIELD - _ORDER_8)


def is_signed(key: bytes, message: bytes, signature: bytes) -> bool:
    try:
        Ed25519PublicKey.from_public_bytes(key).verify(signature, message)
    except (InvalidSignature, ValueError):
        return False
    return not is_weak(key)


def to_base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def from_base64(text: str) -> bytes:
    """Empty unless the text is the one spelling of its bytes."""
    try:
        data = base64.b64decode(text)
    except ValueError:
        return b""
    return data if to_base64(data) == text else b""


def key_id(name: str, kind: bytes, key: bytes) -> bytes:
    return hashlib.sha256(name.encode() + b"\n" + kind + key).digest()[:KEY_ID_BYTES]


class SignatureLine(NamedTuple):
    name: str
    key_id: bytes
    signature: bytes

    def __str__(self) -> str:
        return f"\N{EM DASH} {self.name} {to_base64(self.key_id + self.signature)}\n"


@dataclass(frozen=True)
class Head:
    """The trainer's word that the log of `origin` has `size` entries with this Merkle `root`."""

    origin: str
    size: int
    root: bytes
    note: str

    @classmethod
    def sign(cls, origin: str, size: int, root: bytes, key: SigningKey) -> "Head":
        text = f"{origin}\n{size}\n{to_base64(root)}\n"
        line = SignatureLine(origin, key_id(origin, ED25519, public_key(key)), key.sign(text.encode()))
        return cls(origin, size, root, f"{text}\n{line}")

    @classmethod
    def parse(cls, note: str) -> "Head":
        """Reads the note; `is_signed_by` checks it."""
        match = _NOTE.fullmatch(note) if len(note) <= LONGEST_HEAD else None
        if match and len(note.encode()) <= LONGEST_HEAD:
            head = cls(match["origin"], int(match["size"]), from_base64(match["root"]), note)
            if head.root and all(line.signature for line in head.lines):
                return head
        raise Invalid("a head is not a well-formed signed note")

    @property
    def text(self) -> str:
        """The three lines that are signed."""
        return self.note[: self.note.index("\n\n") + 1]

    @property
    def lines(self) -> list[SignatureLine]:
        fields = (line.split(" ") for line in self.note[len(self.text) + 1 : -1].split("\n"))
        decoded = ((name, from_base64(encoded)) for _, name, encoded in fields)
        return [SignatureLine(name, data[:KEY_ID_BYTES], data[KEY_ID_BYTES:]) for name, data in decoded]

    def lines_of(self, name: str, kind: bytes, key: bytes) -> list[SignatureLine]:
        """A line of any other key is ignored, even if it shares the name or the id."""
        known = (name, key_id(name, kind, key))
        return [line for line in dict.fromkeys(self.lines) if line[:2] == known]

    def with_lines(self, lines: Iterable[SignatureLine]) -> "Head":
        return replace(self, note=f"{self.text}\n{''.join(map(str, lines))}")

    def is_signed_by(self, key: bytes) -> bool:
        own = self.lines_of(self.origin, ED25519, key)
        return bool(own) and all(is_signed(key, self.text.encode(), line.signature) for line in own)

    def signed_only_by(self, key: bytes) -> "Head":
        """Without the lines that nothing has checked, which are free text."""
        return self.with_lines(self.lines_of(self.origin, ED25519, key)[:1])
