"""One task, wherever it runs: how it reports its progress, and what its process needs."""

import time
from collections.abc import Callable
from contextvars import ContextVar
from typing import TypeVar

from poul.protocol.errors import PoulError

Task = TypeVar("Task")
Result = TypeVar("Result")
Progress = Callable[[int, int], None]  # done, total
Report = Callable[[int, int], None]  # a task's number, and how much of it is done

# A step's temporaries are large. If glibc returns them to the system, each step faults their pages in again.
HEAP_BLOCK_BYTES, HEAP_SPARE_BYTES = 32 << 20, 64 << 20
POLL_SECONDS = 0.25

_advance: ContextVar[Callable[[int], None] | None] = ContextVar("advance", default=None)


class WorkerLost(PoulError):
    """A worker process ended before its task did."""


def advance(amount: int) -> None:
    """Called by a task that has done that much more of its size."""
    if listener := _advance.get():
        listener(amount)


def perform(
    function: Callable[[Task], Result], task: Task, tell: Callable[[int], None], pause: float = 0.0
) -> Result:
    """`tell` hears how much of the task is done, at most once in `pause` seconds."""
    done, told = 0, time.monotonic()

    def listener(amount: int) -> None:
        nonlocal done, told
        done += amount
        if time.monotonic() - told >= pause:
            told = time.monotonic()
            tell(done)

    token = _advance.set(listener)
    try:
        return function(task)
    finally:
        _advance.reset(token)
