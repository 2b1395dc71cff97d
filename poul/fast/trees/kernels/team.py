"""Threads that share the jobs of a tree. A job has one task for each part, and whoever comes first does it.

So the leader waits only for a task that has begun, and a helper that gets no processor holds nothing up.
Sums of whole numbers are the same in any order, so no bit depends on the number of threads.
"""

import sys
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from poul.fast.compiling import element_address
from poul.fast.storing import task
from poul.fast.trees.kernels import histograms, splits, terms
from poul.fast.trees.space import (
    CLAIMED,
    COPY,
    DERIVE,
    DONE,
    FILL,
    LINE,
    MEASURE,
    PARTITION,
    POSTED,
    ROUND,
    SEARCH,
    SQUARES,
    Space,
)

SPINS = 256  # looks before the processor is offered to others
PATIENCE = 2000  # such offers before a helper ends
_YIELD = "SwitchToThread" if sys.platform == "win32" else "sched_yield"


@task
def share(space: Space, job: int) -> None:
    """Returns when all of the job is done."""
    space.rules[0].job = job
    number = _add(space.signals, POSTED, 1) + 1
    _work(space, number, 0)
    looks = 0
    while _load(space.signals, DONE) < number * len(space.ranges):
        looks += 1
        if looks % SPINS == 0:
            _yield()


@task
def help_out(space: Space, own: int) -> None:
    """Until no job has come for a few milliseconds."""
    seen = looks = 0
    while looks < SPINS * PATIENCE:
        number, looks = _load(space.signals, POSTED), looks + 1
        if number > seen:
            _work(space, number, own)
            seen, looks = number, 0
        elif looks % SPINS == 0:
            _yield()


@task
def _work(space: Space, number: int, own: int) -> None:
    """A thread tries its own part first, whose members are in its cache."""
    for turn in range(len(space.ranges)):
        part = (own + turn) % len(space.ranges)
        if not _claim(space.signals, CLAIMED + part * LINE, number):
            continue
        job = space.rules[0].job
        if job == DERIVE:
            terms.derive(space, part)
        elif job == MEASURE:
            terms.measure(space, part)
        elif job == ROUND:
            terms.round_terms(space, part)
        elif job == COPY:
            histograms.copy_codes(space, part)
        elif job == PARTITION:
            histograms.partition(space, part)
        elif job == FILL:
            histograms.fill(space, part)
        elif job == SEARCH:
            splits.search(space, part)
        elif job == SQUARES:
            terms.sum_squares(space, part)
        else:
            terms.add_values(space, part)
        _add(space.signals, DONE, 1)


def _atomic_load(_: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load_atomic(element_address(context, builder, signature, arguments), "acquire", 8)

    return numba.int64(array, numba.int64), generate


def _atomic_add(_: Any, array: Any, index: Any, amount: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        place = element_address(context, builder, signature, arguments)
        return builder.atomic_rmw("add", place, arguments[2], "acq_rel")

    return numba.int64(array, numba.int64, numba.int64), generate


def _atomic_claim(_: Any, array: Any, index: Any, number: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        place = element_address(context, builder, signature, arguments)
        return builder.icmp_signed(
            "<", builder.atomic_rmw("max", place, arguments[2], "acq_rel"), arguments[2]
        )

    return numba.boolean(array, numba.int64, numba.int64), generate


def _yield_processor(_: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        kind = ir.FunctionType(ir.IntType(32), [])
        builder.call(cgutils.get_or_insert_function(builder.module, kind, _YIELD), [])  # type: ignore[no-untyped-call]

    return numba.void(), generate


_load: Any = intrinsic(_atomic_load)
_add: Any = intrinsic(_atomic_add)  # returns the number before
_claim: Any = intrinsic(_atomic_claim)  # raises the element to that number, and says whether it was lower
_yield: Any = intrinsic(_yield_processor)
