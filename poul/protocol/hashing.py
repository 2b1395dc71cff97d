"""Domain-separated hashes and the keyed stream that all randomness comes from."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]
Part = bytes | memoryview | str | int

DIGEST_BYTES = 32
SALT_BYTES = 16


class Messages(NamedTuple):
    """Message i is the prefix, then `heads[i]`, then `data[starts[i] : starts[i + 1]]`."""

    prefix: bytes
    heads: Bytes
    data: Bytes
    starts: NDArray[np.int64]

    @classmethod
    def of_rows(cls, prefix: bytes, rows: Bytes, heads: Bytes | None = None) -> "Messages":
        starts = np.arange(len(rows) + 1) * rows.shape[1]
        return cls(prefix, rows[:, :0] if heads is None else heads, rows.reshape(-1), starts)

    @classmethod
    def of_texts(cls, prefix: bytes, texts: Sequence[str]) -> "Messages":
        joined = "".join(texts)
        lengths = map(len, texts if joined.isascii() else map(str.encode, texts))
        starts = np.fromiter(chain([0], lengths), np.int64, len(texts) + 1).cumsum()
        return cls(
            prefix, np.empty((len(texts), 0), np.uint8), np.frombuffer(joined.encode(), np.uint8), starts
        )


HashMany = Callable[[Messages], Bytes]


def hash_many(messages: Messages) -> Bytes:
    """The SHA-256 of each. `poul.fast.hashing` gives the same, sooner."""
    begun, width, digests = hashlib.sha256(messages.prefix), messages.heads.shape[1], []
    heads, data = messages.heads.tobytes(), raw_bytes(messages.data)
    for row, (start, end) in enumerate(pairwise(messages.starts.tolist())):
        state = begun.copy()
        state.update(heads[row * width : (row + 1) * width])
        state.update(data[start:end])
        digests.append(state.digest())
    return np.frombuffer(bytearray().join(digests), np.uint8).reshape(-1, DIGEST_BYTES)


def _pieces(tag: str, parts: Sequence[Part]) -> Iterator[bytes | memoryview]:
    """The tag and the parts, each preceded by its length."""
    for part in (f"poul/1/{tag}", *parts):
        if isinstance(part, str):
            part = part.encode()
        elif isinstance(part, int):
            part = length_bytes(part)
        yield length_bytes(len(part))
        yield part


def length_bytes(length: int) -> bytes:
    return length.to_bytes(8, "little")


def prefix_of(tag: str, *parts: Part) -> bytes:
    """What `tagged` hashes."""
    return b"".join(_pieces(tag, parts))


def hasher(tag: str, *parts: Part) -> "hashlib._Hash":
    state = hashlib.sha256()
    for piece in _pieces(tag, parts):
        state.update(piece)
    return state


def tagged(tag: str, *parts: Part) -> bytes:
    return hasher(tag, *parts).digest()


def tagged_rows(tag: str, rows: Bytes, *parts: Part, using: HashMany = hash_many) -> Bytes:
    """`tagged(tag, *parts, row)` for every row, as an array of digests."""
    return using(Messages.of_rows(prefix_of(tag, *parts) + length_bytes(rows.shape[1]), rows))


def keyed_blocks(key: bytes, blocks: Bytes) -> Bytes:
    """AES-256 of each row of 16 bytes, as a keyed function of that row."""
    encrypted = Cipher(algorithms.AES(key), modes.ECB()).encryptor().update(raw_bytes(blocks))
    return np.frombuffer(encrypted, np.uint8).reshape(-1, 16)


def raw_bytes(array: NDArray[np.generic]) -> memoryview:
    """An array's bytes in C order, without a copy where it is contiguous."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def stream(key: bytes, purpose: str, step: int, name: str, length: int) -> Bytes:
    """`length` bytes of AES-256-CTR keystream; each address gives an independent stream."""
    cipher = Cipher(algorithms.AES(tagged("stream", key, purpose, step, name)), modes.CTR(bytes(16)))
    output = np.empty(length + 15, np.uint8)  # update_into wants a spare block
    cipher.encryptor().update_into(bytes(length), output.data)
    return output[:length]
