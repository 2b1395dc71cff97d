"""Salted commitments to what the log may not show: records, names, the schema and the secret seed."""

from collections.abc import Sequence

import numpy as np

from poul.protocol.class_names import sealed_part
from poul.protocol.hashing import (
    SALT_BYTES,
    Bytes,
    HashMany,
    Messages,
    hash_many,
    length_bytes,
    prefix_of,
    tagged,
)


def record_commitments(salts: Bytes, rows: Bytes, using: HashMany = hash_many) -> Bytes:
    """`tagged("record", salt + row)` for each."""
    prefix = prefix_of("record") + length_bytes(SALT_BYTES + rows.shape[1])
    return using(Messages.of_rows(prefix, rows, salts))


def owner_tag(salt: bytes, owner: str) -> bytes:
    return tagged("owner", salt, owner)


def asker_commitment(salt: bytes, names: Sequence[str]) -> bytes:
    return tagged("asker", salt, *names)


def schema_commitment(salt: bytes, schema: bytes) -> bytes:
    return tagged("schema", salt, sealed_part(schema))


def secret_commitment(secret: bytes) -> bytes:
    return tagged("secret", secret)


def owner_tags(salts: Bytes, owners: Sequence[str], using: HashMany = hash_many) -> Bytes:
    """`owner_tag` for each salt and owner."""
    names = Messages.of_texts(prefix_of("owner") + length_bytes(SALT_BYTES), owners)
    lengths = np.diff(names.starts).astype("<u8")[:, None].view(np.uint8)
    return using(names._replace(heads=np.concatenate([salts, lengths], axis=1)))
