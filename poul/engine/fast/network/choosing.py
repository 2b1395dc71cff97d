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
    learner: Callable[[Program, Plan, Base], Stepping]
    borrows: bool  # some operators run on their reference kernels, with torch


def fast_path(program: Program, plan: Plan) -> FastPath | None:
    """If the kernels that the program needs compile here, and pass the selftest."""
    try:
        from poul.engine.fast.network import learner, planner, selftest

        with controlled_numpy():
            cause = selftest.failure(program, plan)
        if not cause:
            return FastPath(learner.FastLearner, planner.borrows(program, plan))
    except ImportError as error:
        cause = str(error)[:200]
    warnings.warn(f"poul's kernels cannot be used ({cause}), so networks take longer", stacklevel=1)
    return None


def passes_every_check() -> bool:
    """All the kernels' own runs, and on the fast path those that define the arithmetic."""
    from poul.engine.network.selftest import outcome

    own = vectors(__name__.rpartition(".")[0])
    if not all(fast_path(vector.program, vector.plan) for vector in own):
        return False
    with controlled():
        paths = ((vector, fast_path(vector.program, vector.plan)) for vector in vectors())
        return all(
            fast
            and outcome(vector, learner=fast.learner(vector.program, vector.plan, NO_BASE)) == vector.digest
            for vector, fast in paths
        )
