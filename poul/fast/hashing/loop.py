"""The kernel that has OpenSSL hash one message after another."""

from typing import Any

import numba
from llvmlite import ir
from numba.extending import intrinsic

from poul.fast.storing import task
from poul.protocol.hashing import Bytes


@task
def hash_each(
    update: int, final: int, states: Any, heads: Bytes, data: Bytes, starts: Any, digests: Bytes
) -> float:
    """`states[0]` has taken in the prefix. `update` and `final` are the addresses of OpenSSL's functions."""
    state, width = states[1].ctypes.data, heads.shape[1]
    for row in range(len(heads)):
        for word in range(states.shape[1]):
            states[1, word] = states[0, word]
        if width:
            _call(update, (state, heads[row].ctypes.data, width))
        _call(update, (state, data[starts[row] :].ctypes.data, starts[row + 1] - starts[row]))
        _call(final, (digests[row].ctypes.data, state))
    return 0.0


def _call_address(_: Any, address: Any, words: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        given = [builder.extract_value(arguments[1], place) for place in range(len(words))]
        kind = ir.FunctionType(ir.IntType(32), [own.type for own in given])
        builder.call(builder.inttoptr(arguments[0], kind.as_pointer()), given)

    return numba.void(address, words), generate


_call: Any = intrinsic(_call_address)
