"""A list of calls that is written once and run at every step."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, cached_property, partial
from itertools import groupby
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from poul.fast.network.kernels.calling import COUNTERS, ROW, Kernel, executor
from poul.fast.network.memory import Array, Memory, address, lasting

PIECE_ELEMENTS = 2**13  # less work than this does not repay handing it to another thread
PIECES_PER_THREAD = 4

Action = Callable[[], object]


class KernelCall(NamedTuple):
    kernel: Kernel
    row: list[int]


class Script:
    def __init__(self, threads: int = 1, memory: Memory | None = None) -> None:
        """Scripts may share a memory if each runs to its end before another starts."""
        self.threads, self.memory = threads, memory or Memory()
        self.memory.begin_script()
        self.calls: list[KernelCall | Action] = []

    def empty(self, shape: Sequence[int], dtype: DTypeLike = np.float32) -> Array:
        return self.memory.empty(shape, dtype)

    def call(self, kernel: Kernel, items: int, work: int, *arguments: Array | int | None) -> None:
        """`work` is about as long as writing so many elements. The caller answers for the kernel's bounds."""
        pieces = (
            min(items, work // PIECE_ELEMENTS, PIECES_PER_THREAD * self.threads) if self.threads > 1 else 1
        )
        row = [kernel.address, items, max(1, pieces)]
        for element, argument in zip(kernel.elements[2:], arguments, strict=True):
            if isinstance(argument, np.ndarray):
                assert argument.dtype.name == str(element), f"{kernel.name} is given {argument.dtype}"
                row.append(address(self.memory.pin(argument)))
            else:
                assert (argument is None) == (element is not None), f"{kernel.name} is given {argument}"
                row.append(argument or 0)
        self.calls.append(KernelCall(kernel, row + [0] * (ROW - len(row))))

    def python(self, function: Callable[..., object], *arrays: Array | None) -> None:
        """`function` must reach the script's arrays through its arguments alone."""
        self.calls.append(partial(function, *(x if x is None else self.memory.pin(x) for x in arrays)))

    def run(self) -> None:
        for action in self._actions:
            action()

    @cached_property
    def _actions(self) -> list[Action]:
        """Adjacent kernels run without coming back to Python."""
        actions: list[Action] = []
        for compiled, group in groupby(self.calls, lambda call: isinstance(call, KernelCall)):
            calls = list(group)
            if compiled:
                actions.append(
                    _Table([call.row for call in calls if isinstance(call, KernelCall)], self.threads)
                )
            actions += [call for call in calls if not isinstance(call, KernelCall)]
        return actions


class Once(Script):
    """For values that no step changes: they are computed while the step is planned, and they last."""

    def empty(self, shape: Sequence[int], dtype: DTypeLike = np.float32) -> Array:
        return lasting(shape, dtype)


class _Table:
    def __init__(self, rows: list[list[int]], threads: int) -> None:
        self._rows = np.array(rows, np.int64)
        self._helpers = min(threads, int(self._rows[:, 2].max())) - 1
        self._execute, self._threads = partial(executor(), address(self._rows), len(rows)), threads

    def __call__(self) -> None:
        if not self._helpers:
            return self._execute(0, 0)
        # Each run has its own counters, so a helper that comes after the end finds nothing to take.
        counters = np.zeros(len(self._rows) * COUNTERS, np.int64)
        for helper in range(1, 1 + self._helpers):
            _pool(self._threads - 1, os.getpid()).submit(self._work, counters, helper % 2)
        return self._work(counters, 0)

    def _work(self, counters: Array, end: int) -> None:
        self._execute(address(counters), end)


@cache
def _pool(helpers: int, process: int) -> ThreadPoolExecutor:
    """Threads take the processor's settings from the one that starts them, inside poul's context."""
    return ThreadPoolExecutor(helpers, "poul-kernels")
