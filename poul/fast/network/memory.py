"""Buffers for a script. Planning runs in the order of the calls, so an array that the planner no longer
holds is read by no later call, and its memory can hold the next array."""

import math
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]

LINE = 64  # bytes
SLACK = 2  # a free block may hold an array of at least its size divided by this


def address(x: Array) -> int:
    return int(x.__array_interface__["data"][0])


def filled_size(records: int) -> int:
    """A batch is filled up by less than a quarter, so that all sizes together need few scripts."""
    return records + -records % (1 << max(0, records.bit_length() - 3))


def lasting(shape: Sequence[int], dtype: DTypeLike = np.float32) -> Array:
    """Zeros that begin on a cache line, and are never reused."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    block = np.zeros(size + LINE, np.uint8)
    return block[-address(block) % LINE :][:size].view(dtype).reshape(shape)


class _Window:
    """Shows NumPy an array's memory, without keeping that array alive."""

    def __init__(self, x: Array) -> None:
        self.__array_interface__ = x.__array_interface__ | {"data": (address(x), False)}


class Memory:
    def __init__(self, derived: dict[object, Any] | None = None) -> None:
        self._blocks: list[Array] = []
        self._free: list[Array] = []
        self._inherited: set[int] = set()  # the ids of the blocks that earlier scripts made
        self._kept: dict[int, Any] = {}
        self.derived = {} if derived is None else derived  # from frozen weights, for all who share this

    def begin_script(self) -> None:
        """A script for shorter texts then fits into the blocks of one for longer texts, and adds none."""
        self._inherited = set(map(id, self._blocks))

    def empty(self, shape: Sequence[int], dtype: DTypeLike) -> Array:
        size = math.prod(shape) * np.dtype(dtype).itemsize
        fitting = [
            i
            for i, block in enumerate(self._free)
            if size <= len(block) and (len(block) <= SLACK * size or id(block) in self._inherited)
        ]
        if fitting:  # of equal blocks, the latest is likeliest to be in the cache
            block = self._free.pop(min(reversed(fitting), key=lambda i: len(self._free[i])))
        else:
            self._blocks.append(block := lasting((size,), np.uint8))
        lease = _Window(block)
        weakref.finalize(lease, self._free.append, block).atexit = False
        return np.asarray(lease)[:size].view(dtype).reshape(shape)

    def pin(self, x: Array) -> Array:
        """The same memory, valid as long as this object, though later arrays may reuse a block of it."""
        owner: Any = x
        while getattr(owner, "base", None) is not None:
            owner = owner.base
        if not isinstance(owner, _Window):
            self._kept[id(owner)] = owner
        return np.asarray(_Window(x))
