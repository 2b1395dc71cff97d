"""A witness's Ed25519 cosignatures on heads (c2sp.org/tlog-cosignature), and its key as text."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from poul.protocol.errors import InputError, Invalid
from poul.protocol.log.signing import (
    KEY_NAME,
    Head,
    SignatureLine,
    SigningKey,
    from_base64,
    is_signed,
    is_weak,
    key_id,
    to_base64,
)

COSIGNATURE = b"\x04"  # the type of the signature
TIME_BYTES, KEY_BYTES = 8, 32
LONGEST_NAME = 255  # bytes
LAST_SECOND = 253_402_300_799  # of the year 9999


def _message(head: Head, time: int) -> bytes:
    return f"cosignature/v1\ntime {time}\n{head.text}".encode()


@dataclass(frozen=True)
class WitnessKey:
    name: str
    key: bytes

    def __post_init__(self) -> None:
        plain = re.fullmatch(KEY_NAME, self.name) and self.name.isprintable()
        if not plain or len(self.name.encode()) > LONGEST_NAME:
            raise InputError(
                f"a witness's name has 1 to {LONGEST_NAME} bytes, and no space or +, like audit.example/w1"
            )

    @classmethod
    def parse(cls, text: str) -> "WitnessKey":
        """From a verifier key of c2sp.org/signed-note: NAME+ID+KEY."""
        match = re.fullmatch(f"({KEY_NAME})\\+([0-9a-fA-F]{{8}})\\+([A-Za-z0-9+/=]+)", text.strip())
        if not match:
            raise Invalid("it does not have the form NAME+ID+KEY")
        typed = from_base64(match[3])
        if typed[:1] != COSIGNATURE or len(typed) != 1 + KEY_BYTES or is_weak(typed[1:]):
            raise Invalid("it is not a key for Ed25519 cosignatures, the only kind that poul checks")
        witness = cls(match[1], typed[1:])
        if witness.id != bytes.fromhex(match[2]):
            raise Invalid("its id does not fit its name and key, so it was changed")
        return witness

    def __str__(self) -> str:
        return f"{self.name}+{self.id.hex()}+{to_base64(COSIGNATURE + self.key)}"

    @property
    def id(self) -> bytes:
        return key_id(self.name, COSIGNATURE, self.key)

    def cosign(self, head: Head, time: int, key: SigningKey) -> SignatureLine:
        return SignatureLine(self.name, self.id, time.to_bytes(TIME_BYTES) + key.sign(_message(head, time)))

    def seen(self, head: Head) -> int | None:
        """The earliest second at which this witness cosigned the head. None if it has no line there."""
        times = []
        for line in head.lines_of(self.name, COSIGNATURE, self.key):
            time = int.from_bytes(line.signature[:TIME_BYTES])
            signed = is_signed(self.key, _message(head, time), line.signature[TIME_BYTES:])
            if not signed or not 0 < time <= LAST_SECOND:
                raise Invalid(f"the cosignature of {self.name} on the head of {head.size:,} entries is false")
            times.append(time)
        return min(times, default=None)


def read_notes(text: str) -> Iterator[Head]:
    """Heads that stand one after another. Space around a line, and empty lines, do not matter."""
    note: list[str] = []
    for line in filter(None, (line.strip() for line in text.split("\n"))):
        if len(note) > 3 and not line.startswith("\N{EM DASH}"):
            yield _note(note)
            note = []
        note.append(f"{line}\n")
    if note:
        yield _note(note)


def _note(lines: list[str]) -> Head:
    return Head.parse("".join([*lines[:3], "\n", *lines[3:]]))
