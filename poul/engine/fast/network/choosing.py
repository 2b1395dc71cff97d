"""Whether a program gets the fast path here. numba is imported only when that is asked."""

import warnings
from collections.abc import Callable
from typing import NamedTuple

from poul.engine.context import controlled, controlled_numpy
from poul.engine.learner import NO_BASE, Base
from poul.engine.network.program.program import Program
from poul.engine.network.stepping import Stepping
from poul.engine.network.vectors import vectors
from poul.protocol.plan import Plan


class FastPath(NamedTuple):
    learner: Callable[[Program, Plan, Base], Stepping | None]
    borrows: bool  # some operators run on their reference kernels, with torch


def fast_path(program: Program, plan: Plan) -> FastPath | None:
    """If the kernels that the program needs compile here, and pass the selftest."""
    try:
        from poul.engine.fast.network import planner, selftest

        with controlled_numpy():
            cause = selftest.failure(program, plan)
        if not cause:
            return FastPath(_planned_learner, planner.borrows(program, plan))
    except ImportError as error:
        cause = str(error)[:200]
    _warn(cause)
    return None


def _planned_learner(program: Program, plan: Plan, base: Base) -> Stepping | None:
    from poul.engine.fast.network.learner import FastLearner

    learner = FastLearner(program, plan, base)
    try:
        learner.micro_batch(plan.batch_size // plan.micro_batches)
    except Exception as error:  # whatever keeps a step from being planned, it may not stop an erasure
        _warn(f"{type(error).__name__}: {str(error)[:200]}")
        return None
    return learner


def _warn(cause: str) -> None:
    warnings.warn(f"poul's kernels cannot be used ({cause}), so networks take longer", stacklevel=1)


def passes_every_check() -> bool:
    """All the kernels' own runs, and on the fast path those that define the arithmetic."""
    from poul.engine.network.selftest import outcome

    own = vectors(__name__.rpartition(".")[0])
    if not all(fast_path(vector.program, vector.plan) for vector in own):
        return False
    with controlled():
        learners = [(vector, _planned_learner(vector.program, vector.plan, NO_BASE)) for vector in vectors()]
        return all(
            learner and outcome(vector, learner=learner) == vector.digest for vector, learner in learners
        )
