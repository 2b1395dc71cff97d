"""Many short hashes at once. A compiled loop calls the OpenSSL that `hashlib` uses."""

import _hashlib
import ctypes
from collections.abc import Callable
from functools import cache, partial

import numpy as np

from poul.protocol import hashing
from poul.protocol.hashing import DIGEST_BYTES, Bytes, Messages

FEWEST = 4096  # messages that repay loading the loop
STATE_WORDS = 16  # OpenSSL's SHA256_CTX has 14


def hash_many(messages: Messages) -> Bytes:
    """As `poul.protocol.hashing.hash_many`."""
    compiled = _compiled() if len(messages.heads) >= FEWEST else None
    return (compiled or hashing.hash_many)(messages)


@cache
def _compiled() -> Callable[[Messages], Bytes] | None:
    """None if this Python does not expose OpenSSL, or if the loop gives other digests than `hashlib`."""
    data = np.arange(210, dtype=np.uint8)
    trial = Messages(b"trial" * 14, data.reshape(21, 10)[:20], data, np.arange(21).cumsum())
    try:
        from poul.fast.stored import StoredKernel

        openssl = ctypes.CDLL(getattr(_hashlib, "__file__", None))
        compiled = partial(_hash_many, openssl, StoredKernel("poul.fast.hashing.loop:hash_each"))
        return compiled if np.array_equal(compiled(trial), hashing.hash_many(trial)) else None
    except Exception:  # numba and LLVM fail in many ways, and none may stop an erasure
        return None


def _hash_many(openssl: ctypes.CDLL, loop: Callable[..., float], messages: Messages) -> Bytes:
    states = np.zeros((2, STATE_WORDS), np.uint64)
    begun = ctypes.c_void_p(states.ctypes.data)
    openssl.SHA256_Init(begun)
    openssl.SHA256_Update(begun, messages.prefix, ctypes.c_size_t(len(messages.prefix)))
    update, final = (
        ctypes.cast(own, ctypes.c_void_p).value for own in (openssl.SHA256_Update, openssl.SHA256_Final)
    )
    heads, data, starts = map(np.ascontiguousarray, messages[1:])
    if (
        len(starts) != len(heads) + 1
        or starts[0] < 0
        or starts[-1] > len(data)
        or (np.diff(starts) < 0).any()
    ):
        raise ValueError("the messages do not lie within their data")
    digests = np.empty((len(heads), DIGEST_BYTES), np.uint8)
    loop(update, final, states, heads, data, starts, digests)
    return digests
