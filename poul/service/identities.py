"""From the identities in a request to the names under which the runs know their owners."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from poul.data import normalise_id
from poul.protocol.errors import InputError
from poul.service.errors import Refused

RAW = "raw"


@dataclass(frozen=True)
class Identity:
    kind: str
    value: str
    format: str = RAW


@dataclass(frozen=True)
class Identities:
    """What the runs' owners are, and whether they are written as they are or as hexadecimal hashes.

    A run keeps only keyed hashes of its owners. So a hashed identity is found only if the owners were
    hashed in that way before they were recorded.
    """

    kinds: Sequence[str] = ("controller_customer_id", "email")
    format: str = RAW

    @property
    def formats(self) -> list[str]:
        return list(dict.fromkeys([RAW, self.format]))

    def usable(self, identity: Identity) -> bool:
        return identity.kind in self.kinds and identity.format in self.formats

    def names(self, identities: Iterable[Identity]) -> tuple[str, ...]:
        """Platforms send every identity that they have, so those that cannot be used are passed over."""
        names = {self._name(identity) for identity in identities if self.usable(identity)}
        if not names:
            raise Refused(
                f"the request has no identity that can be looked up: give a {' or '.join(self.kinds)}, "
                f"in the format {' or '.join(self.formats)}"
            )
        return tuple(sorted(names))

    def _name(self, identity: Identity) -> str:
        value = owner_name(identity.value)
        if self.format == RAW:
            return value
        digest = hashlib.new(self.format, usedforsecurity=False)
        if identity.format == RAW:
            digest.update((value.lower() if identity.kind == "email" else value).encode())
            return digest.hexdigest()
        if len(value) != 2 * digest.digest_size or value.lower().strip("0123456789abcdef"):
            raise Refused(f"a {self.format} identity must have {2 * digest.digest_size} hexadecimal digits")
        return value.lower()


def owner_name(text: str) -> str:
    try:
        name = normalise_id(text)
    except InputError:
        raise Refused("an identity is not valid Unicode") from None
    if not name:
        raise Refused("an identity is empty")
    return name
