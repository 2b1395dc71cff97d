"""Ed25519 signatures, and heads as C2SP signed notes (c2sp.org/signed-note, c2sp.org/tlog-checkpoint)."""

import base64
import hashlib
import re
from dataclasses import dataclass

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from poul.protocol.errors import Invalid

SigningKey = Ed25519PrivateKey

_FIELD = 2**255 - 19
_ORDER_8 = 0x05FC536D880238B13933C6D305ACDFD5F098EFF289F4C345B027B2C28F95E826  # y of such a point

_SIGNATURE_LINE = "\N{EM DASH} [^\\s+]{1,200} [A-Za-z0-9+/=]{8,400}\n"
NOTE = re.compile(
    "(?P<text>(?P<origin>poul/[0-9a-f]{64})\n(?P<size>[1-9][0-9]{0,17})\n(?P<root>[A-Za-z0-9+/]{43}=)\n)"
    f"\n(?P<signatures>(?:{_SIGNATURE_LINE}){{1,16}})"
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


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _key_id(origin: str, key: bytes) -> bytes:
    return hashlib.sha256(origin.encode() + b"\n\x01" + key).digest()[:4]


@dataclass(frozen=True)
class Head:
    """The trainer's word that the log of `origin` has `size` entries with this Merkle `root`."""

    origin: str
    size: int
    root: bytes
    note: str

    @classmethod
    def sign(cls, origin: str, size: int, root: bytes, key: SigningKey) -> "Head":
        text = f"{origin}\n{size}\n{_base64(root)}\n"
        signature = _key_id(origin, public_key(key)) + key.sign(text.encode())
        return cls(origin, size, root, f"{text}\n\N{EM DASH} {origin} {_base64(signature)}\n")

    @classmethod
    def parse(cls, note: str) -> "Head":
        """Reads the note; `is_signed_by` checks it."""
        match = NOTE.fullmatch(note)
        if not match or _base64(base64.b64decode(match["root"])) != match["root"]:
            raise Invalid("a head is not a well-formed signed note")
        return cls(match["origin"], int(match["size"]), base64.b64decode(match["root"]), note)

    def is_signed_by(self, key: bytes) -> bool:
        """Signatures under other names, such as witnesses', are allowed and not checked."""
        text, _, lines = self.note.partition("\n\n")
        own = [line.split(" ")[2] for line in lines.splitlines() if line.split(" ")[1] == self.origin]
        if len(own) != 1 or not re.fullmatch("[A-Za-z0-9+/]{91}=", own[0]):
            return False
        signature = base64.b64decode(own[0])
        return (
            _base64(signature) == own[0]
            and signature[:4] == _key_id(self.origin, key)
            and is_signed(key, f"{text}\n".encode(), signature[4:])
        )
